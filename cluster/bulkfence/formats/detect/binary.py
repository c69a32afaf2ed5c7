"""Refuses a file whose binary columns do not show how they are spelled."""

import re
from collections.abc import Sequence

from bulkfence.errors import Refused
from bulkfence.formats.io.streams import Content
from bulkfence.formats.source import Source
from bulkfence.formats.text.lookahead import scan_ahead
from bulkfence.formats.text.scanner import Scanner
from bulkfence.kernels.spans import FAULT
from bulkfence.tables.definition import Column
from bulkfence.tables.parse_options import ParseOptions

_RECORDS_SEARCHED = 200
_PREFIX = re.compile(r"[\\0][xX]")
_ESCAPE_PREFIX = re.compile(r"\\[xX]")
"""MySQL writes bytes as they are, so there 0x may be the start of a value."""
_NO_VALUE = ("", "na", "n/a", "null", "\\n")


def require_prefixes(
    content: Content, source: Source, scanner: Scanner, columns: Sequence[Column], parse_options: ParseOptions
) -> None:
    """DEADBEEF is hex, base64 and eight bytes of its own. A stray value without a prefix is only a reject."""
    fields = source.layout.fields
    names = [column.name for column in columns if column.type.kind == "VARBINARY" and column.name in fields]
    block = next(scan_ahead(content, source.begin.offset, scanner), None) if names else None
    if block is None:
        return
    size = min(block.size, _RECORDS_SEARCHED)
    is_mysql = parse_options.dialect == "mysql"
    prefix = _ESCAPE_PREFIX if is_mysql else _PREFIX
    for name in names:
        spans = block.spans[fields.index(name), :size][block.records[FAULT, :size] == 0].tolist()
        texts = (block.window.text(span).strip() for span in spans)
        values = [text for text in texts if text.lower() not in _NO_VALUE and text not in parse_options.null]
        bare = [value for value in values if not prefix.match(value)]
        if len(bare) * 2 > len(values):
            raise Refused(
                f'{source.file.url}, column {name}: "{bare[0][:40]}" does not show how it spells its bytes. '
                f"Pass --binary with {'raw, or hex if the export used HEX()' if is_mysql else 'hex, base64 or raw'}."
            )
