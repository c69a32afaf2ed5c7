r"""Refuses a file that seems to escape with backslashes, when no option says whether it does.

Such a file has \N for a field somewhere, and a backslash in some text. The two may be far apart. So whoever meets the
first looks through all of the file for the second, and a file without \N costs next to nothing.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.formats.io.shared_cache import SharedCache
from bulkfence.formats.io.streams import Content, read_at
from bulkfence.formats.source import Source
from bulkfence.formats.text.lookahead import FIRST_WINDOW, scan_ahead
from bulkfence.formats.text.scanner import Scanner
from bulkfence.formats.text.window import Window
from bulkfence.kernels import backslashes as k
from bulkfence.kernels.arrays import Int64s
from bulkfence.tables.definition import Column

_cleared = SharedCache[Hashable, bool](size=64, seconds=600)


class BackslashWatch:
    """Is shown a file's records as they are scanned."""

    def __init__(self, content: Content, source: Source, scanner: Scanner, columns: Sequence[Column]) -> None:
        self._content, self._source, self._scanner = content, source, scanner
        kinds = {
            column.name: k.BINARY if column.type.kind == "VARBINARY" else k.TEXT
            for column in columns
            if column.type.holds_bytes
        }
        self._kinds = np.array([kinds.get(name or "", 0) for name in source.layout.fields], np.uint8)
        self._delimiter = source.layout.delimiter.encode()
        self.is_cleared = not self._kinds.any()

    def look(self, window: Window, spans: Int64s, records: Int64s, first: int, count: int) -> None:
        """Takes a block as `Scanner.scan` filled it."""
        edges = self._delimiter[-1], self._delimiter[0]
        if self.is_cleared or k.first_null(window.buffer, spans, records, first, count, *edges) < 0:
            return
        self._require_none(window, spans, records, first, count)
        source = self._source
        key = source.file, source.begin.offset, source.end, self._delimiter, self._kinds.tobytes()
        if not _cleared.get(key):
            for block in scan_ahead(self._content, source.begin.offset, self._scanner):
                self._require_none(block.window, block.spans, block.records, 0, block.size)
            _cleared.put(key, True)
        self.is_cleared = True

    def _require_none(self, window: Window, spans: Int64s, records: Int64s, first: int, count: int) -> None:
        field, record = k.first_in_text(window.buffer, spans, records, first, count, self._kinds)
        if record >= 0:
            value = window.text(int(spans[field, record]))
            shown = value[max(value.index("\\") - 30, 0) :][:60]
            raise Refused(
                f"{self._source.file.url} has \\N for a field, and a backslash in column "
                f'{self._source.layout.fields[field]}: "{shown}". That may be an escape, or plain text. '
                "Pass --dialect postgres, mysql, redshift or hive if that program wrote the file. If backslashes are "
                "plain, pass --null '\\N' to make just that NULL, or --dialect csv to keep it as text."
            )


def with_doubts(content: Content, source: Source, scanner: Scanner, columns: Sequence[Column]) -> Source:
    r"""The source, marked for its readers to watch, unless its first records have \N and so settle it at once."""
    watch = BackslashWatch(content, source, scanner, columns)
    may_show_null = not watch.is_cleared and b"\\" in read_at(content, source.begin.offset, FIRST_WINDOW)
    if may_show_null and (block := next(scan_ahead(content, source.begin.offset, scanner), None)):
        watch.look(block.window, block.spans, block.records, 0, block.size)
    return source if watch.is_cleared else replace(source, layout=replace(source.layout, doubts_backslashes=True))
