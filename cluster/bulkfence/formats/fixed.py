"""Fixed-width text. Positions count characters, and the spaces that pad a field are not part of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.errors import Refused
from bulkfence.formats.base import FindsColumns, WritesFiles
from bulkfence.formats.detect.inference import count_all_values
from bulkfence.formats.detect.preamble import read_preamble
from bulkfence.formats.io.streams import Content
from bulkfence.formats.names import NameMatcher, loosely
from bulkfence.formats.shapes import holding
from bulkfence.formats.source import Layout, Source
from bulkfence.formats.text.scanner import LineScanner
from bulkfence.formats.text.window import Window
from bulkfence.formats.text.writer import as_field, cannot_write, require_none, write_lines
from bulkfence.formats.text_format import TextFormat
from bulkfence.kernels.arrays import Int64s
from bulkfence.kernels.fixed import scan_fixed
from bulkfence.kernels.spans import MAX_RECORD_BYTES
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.evidence import Evidence
from bulkfence.tables.faults import Fault
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.types import Type


class FixedScanner(LineScanner):
    """Without positions, a record's one field is its whole line."""

    def __init__(self, positions: Sequence[tuple[int, int]] = (), shortest: int = 0) -> None:
        places = [(first - 1, last, field) for field, (first, last) in enumerate(positions)]
        places = sorted([*places, *((low, high, -1) for low, high in _uncovered(positions))])
        self._filled = np.zeros(len(places), np.uint8)
        self._places, self._shortest = np.array(places, np.int64).reshape(-1, 3), shortest
        self.fields = max(len(positions), 1)

    def scan(
        self, window: Window, stop: int, cursor: Int64s, spans: Int64s, records: Int64s, first: int, room: int
    ) -> int:
        return scan_fixed(
            window.buffer, stop, window.end, window.final, self._places, self._shortest, self._filled, cursor, spans,
            records, first, room,
        )  # fmt: skip

    def explain(self, fault: Fault, detail: int) -> str:
        return f"The line has {detail} characters, and its fields need {self._shortest}"

    def left_out(self) -> Iterable[str]:
        for low, high, _ in self._places[self._filled != 0].tolist():
            yield f"characters from {low + 1}" if high == MAX_RECORD_BYTES else f"characters {low + 1}-{high}"


def _uncovered(positions: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """The stretches of a line, counted from 0, that belong to no field."""
    covered = 0
    for first, last in sorted(positions):
        if first - 1 > covered:
            yield covered, first - 1
        covered = max(covered, last)
    if positions:
        yield covered, MAX_RECORD_BYTES


class FixedWidth(TextFormat, FindsColumns, WritesFiles):
    def detect_layout(
        self, content: Content, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions
    ) -> Source:
        if not parse_options.positions:
            raise Refused(f"Fixed-width text such as {file.url} needs positions, as in id=1-6,name=7-26.")
        fields = NameMatcher(columns, parse_options.map).match(list(parse_options.positions), "positions")
        left_out = tuple(name for name, field in zip(parse_options.positions, fields, strict=True) if field is None)
        head = read_preamble(content, file.url, parse_options)
        rest = head.without_first_line()
        line = head.data[: len(head.data) - len(rest.data)]
        text = line.decode(errors="replace")
        cells = {name: loosely(text[first - 1 : last]) for name, (first, last) in parse_options.positions.items()}
        # A name that is wider than its field is cut.
        is_named = all(cell and loosely(name).startswith(cell) for name, cell in cells.items())
        is_named = is_named and any(loosely(name) == cell for name, cell in cells.items())
        has_header = is_named if parse_options.header is None else parse_options.header
        # Editors drop trailing spaces, which can only have belonged to text. A number that is cut short is a fault.
        is_text = {column.name for column in columns if column.type.holds_bytes}
        needs = (
            first - 1 if name in is_text else last
            for name, (first, last) in zip(fields, parse_options.positions.values(), strict=True)
            if name
        )
        layout = Layout(
            "fixed",
            "",
            fields,
            line * has_header,
            left_out,
            shortest_line=0 if parse_options.pad else max(needs, default=0),
        )
        return Source(file, layout, (rest if has_header else head).begin, title_lines=head.begin.lines)

    def scanner(self, source: Source, parse_options: ParseOptions) -> FixedScanner:
        return FixedScanner(list(parse_options.positions.values()), source.layout.shortest_line)

    def find_columns(self, content: Content, file: FileInfo, parse_options: ParseOptions) -> dict[str, Evidence]:
        source = self.detect_layout(
            content, file, [Column(name, Type("VARCHAR")) for name in parse_options.positions], parse_options
        )
        return count_all_values(content, source, self.scanner(source, parse_options), parse_options)

    def write(self, path: str, tables: Iterable[pa.Table], table: Table) -> None:
        parse_options, columns = table.parse_options, table.stored_columns
        filled = NameMatcher(columns, parse_options.map).match(list(parse_options.positions), "positions")
        places = sorted(
            (*parse_options.positions[name], name, field)
            for name, field in zip(parse_options.positions, filled, strict=True)
            if field
        )
        if missing := [column.name for column in columns if column.name not in filled]:
            cannot_write(f"column {missing[0]}", "it has no position")
        if any(before[1] >= after[0] for before, after in pairwise(places)):
            cannot_write(f"table {table.name}", "its positions overlap")

        def joined(cell: Callable[[str, str, int], pa.Array]) -> pa.Array:
            ends = [0, *(last for _, last, _, _ in places)]
            parts = [
                (" " * (first - 1 - end), cell(name, field, last - first + 1))
                for (first, last, name, field), end in zip(places, ends, strict=False)
            ]
            return pc.binary_join_element_wise(*(part for pair in parts for part in pair), "")

        def lines(batch: pa.RecordBatch) -> pa.Array:
            return joined(lambda _, field, width: _padded(batch[field], table.column(field), width, parse_options))

        names = joined(lambda name, _, width: pa.array([name[:width].ljust(width)]))[0].as_py()
        write_lines(path, tables, table, f"{names}\n".encode() * bool(parse_options.header), lines)


def _padded(values: pa.Array, column: Column, width: int, parse_options: ParseOptions) -> pa.Array:
    raw = as_field(values, parse_options)
    try:
        text = raw.cast(pa.string())
    except pa.ArrowInvalid:
        cannot_write(f"column {column.name}", "fixed-width text has no place for bytes that are not UTF-8")
    require_none(pc.greater(pc.utf8_length(text), width), raw, column, f"its field has {width} characters")
    flaws = [pc.equal(pc.binary_length(text), 0), pc.ends_with(text, " "), holding(text, b"\r\n")]
    for unfit in (*flaws, *(pc.equal(text, marker) for marker in parse_options.null)):
        require_none(unfit, raw, column, "it would not read back the same from fixed-width text")
    pad = pc.utf8_rpad if column.type.holds_bytes or column.type.is_nested else pc.utf8_lpad
    return pad(text.fill_null(""), width, " ")
