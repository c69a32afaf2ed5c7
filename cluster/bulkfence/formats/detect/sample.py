"""The first records of a delimited file, among which its header is looked for."""

import re
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.formats.convert.columns import ColumnBuilder
from bulkfence.formats.convert.time_steps import given_time_spelling
from bulkfence.formats.detect.preamble import Preamble, read_preamble
from bulkfence.formats.io.streams import Content
from bulkfence.formats.source import DELIMITERS, Layout, Position, Source
from bulkfence.formats.text.delimited_scanner import DelimitedScanner
from bulkfence.formats.text.headings import is_rule, unwrapped
from bulkfence.formats.text.line_ends import line_end_of
from bulkfence.formats.text.scanner import new_cursor
from bulkfence.formats.text.window import Window
from bulkfence.kernels import spans as s
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import MAX_COLUMNS, Column
from bulkfence.tables.faults import Fault
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.spelling import EVERY_CURRENCY, Spelling

RECORDS_SEARCHED = 50
_SPELLINGS = (Spelling(".", True, "mdy", short_years=True), Spelling(",", True, "dmy", short_years=True))
_CONTROL, _SIGNS_OF_NOISE = re.compile(rb"[\x00-\x08\x0e-\x1f]"), 12
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n"])"?[,;\t|]*[\r\n]', re.IGNORECASE)


class Sample:
    """The first records of a file, as one delimiter splits them."""

    def __init__(self, preamble: Preamble, delimiter: str, parse_options: ParseOptions, width: int) -> None:
        self.preamble, self.delimiter, self._parse_options = preamble, delimiter, parse_options
        self.is_exported = parse_options.rules.is_exporter
        self._window = window = Window(preamble, 0)
        # Asking for a byte too many is how a window learns that the file ends.
        window.slide(0, len(preamble.data) + 1 if preamble.final else len(preamble.data))
        width = min(max(preamble.data.count(delimiter.encode()) + 2, width), 2 * MAX_COLUMNS)
        self._spans = np.zeros((width, RECORDS_SEARCHED), np.int64)
        self._records = np.empty((s.RECORD_ROWS, RECORDS_SEARCHED), np.int64)
        scanner = DelimitedScanner(delimiter, width, replace(parse_options, pad=True), preamble.line_end)
        cursor = new_cursor(window)
        self.size = scanner.scan(window, window.end, cursor, self._spans, self._records, 0, RECORDS_SEARCHED)
        self._lines = [*self._records[s.LINE, : self.size].tolist(), int(cursor[s.LINES])]

    def fields(self, record: int) -> list[str]:
        """A record's values. Without the empty ones at the end. A record that cannot be split has none."""
        if self._records[s.FAULT, record]:
            return []
        spans = self._spans[: self._records[s.FIELDS, record], record].tolist()
        while spans and not spans[-1] >> 32:
            spans.pop()
        return [self._window.text(span) for span in spans]

    def names(self, record: int) -> list[str]:
        """A record's values, taken as the names of a header."""
        return [unwrapped(name, self._parse_options.quote) for name in self.fields(record)]

    def count(self, record: int) -> int:
        """How many fields a record has, empty ones included."""
        return int(self._records[s.FIELDS, record])

    def has_count(self, record: int, count: int) -> bool:
        """Whether a record would load into this many columns."""
        enough = self._parse_options.pad or self._records[s.FIELDS, record] >= count
        return bool(enough and 0 < len(self.fields(record)) <= count)

    def typed_fit(self, record: int, columns: Sequence[Column | None]) -> tuple[int, int]:
        """How many of a record's values fit a column that is not text, and how many do not."""
        fitting = failing = 0
        for field, column in enumerate(columns):
            if column and not column.type.holds_bytes and self._spans[field, record] >> 32:
                if column.type.is_nested and not self.fields(record)[field].lstrip().startswith(("[", "{")):
                    continue  # nested values are parsed only later, so any word would seem to fit
                given = given_time_spelling(column.name, column.type, self._parse_options)
                if any(self._fits(record, field, column, spelling) for spelling in (given, *_SPELLINGS) if spelling):
                    fitting += 1
                else:
                    failing += 1
        return fitting, failing

    def _fits(self, record: int, field: int, column: Column, spelling: Spelling) -> bool:
        builder = ColumnBuilder([column.type], [0], self._parse_options, compact=False)
        builder.spell(0, spelling)
        builder.take_currency(0, EVERY_CURRENCY)
        builder.begin(1)
        records = self._records[:, record : record + 1].copy()
        builder.convert(self._window.buffer, self._spans[field, record].reshape(1, 1), records, 0, 1)
        return records[s.FAULT, 0] not in (Fault.BAD_CHARACTER, Fault.BAD_DATETIME, Fault.BAD_ENCODING)

    def line(self, record: int) -> int:
        """The line that a record starts on, from 1."""
        return self.preamble.begin.lines + int(self._lines[record]) + 1

    def text(self, record: int) -> bytes:
        return self.preamble.data[self._records[s.START, record] : self._records[s.END, record]]

    def after(self, record: int) -> Position:
        """Where the next record starts."""
        lines = self.line(record) - 1 + self.preamble.lines_in(self.text(record))
        return Position(self.preamble.begin.offset + int(self._records[s.END, record]), 0, lines)

    def source(
        self, file: FileInfo, fields: Sequence[str | None], *, header: int | None, left_out: tuple[str, ...] = ()
    ) -> Source:
        """The file as this delimiter splits it. `header` is the number of the record that is its header, if any."""
        layout = Layout("csv", self.delimiter, tuple(fields), line_end=self.preamble.line_end)
        if header is None:
            return Source(file, layout, self.preamble.begin, title_lines=self.preamble.begin.lines)
        last = header + self._is_underlined(header)
        if self._parse_options.is_wary and not self._parse_options.dialect:
            self._require_known_quotes(header, file)
        layout = replace(layout, header=self.text(header), left_out=left_out)
        return Source(file, layout, self.after(last), title_lines=self.line(header) - 1)

    def _is_underlined(self, header: int) -> bool:
        if header + 1 == self.size or not self._parse_options.is_wary:
            return False
        line = self.preamble.data[self._records[s.START, header + 1] : self._records[s.BODY_END, header + 1]]
        return is_rule(line.decode(errors="replace"), self.delimiter, self.names(header))

    def _require_known_quotes(self, header: int, file: FileInfo) -> None:
        """Refuses a file whose values stand in the same quotes as its names, which they would keep."""
        quote = self._parse_options.quote
        marks = {name.strip()[0] for name in self.fields(header) if unwrapped(name, quote) != name}
        for record in range(header + 1, self.size if marks else 0):
            for value in self.fields(record):
                if unwrapped(value, quote) != value and (mark := value.strip()[0]) in marks:
                    has_spaces = any(cell != cell.strip() for cell in (value, *self.fields(header)))
                    options = ['--quote "\'"'] * (mark != quote) + ["--trim"] * has_spaces
                    raise Refused(
                        f"{file.url}: line {self.line(record)} has {value.strip()[:60]}, in quotes like those of the "
                        f"header. Pass {' '.join(options)} to drop them, or --dialect csv to keep them as text."
                    )


def _is_noise(start: bytes) -> bool:
    """Text in the wrong encoding also has bytes that are not UTF-8, but it has few kinds of control character."""
    undecodable = start[:64].decode(errors="replace").count("\ufffd")
    return undecodable >= _SIGNS_OF_NOISE and len(set(_CONTROL.findall(start))) >= _SIGNS_OF_NOISE


def samples_of(content: Content, file: FileInfo, parse_options: ParseOptions, width: int) -> list[Sample]:
    """A sample for each delimiter that the file may have."""
    line_end = line_end_of(content, file, parse_options)
    preamble = read_preamble(content, file.url, parse_options, line_end=line_end, comment=parse_options.comment)
    if not parse_options.delimiter and _is_noise(preamble.data[:4096]):
        raise Refused(
            f"{file.url} is not text, nor in a format that its first bytes show. It may be encrypted or damaged. "
            "Get the file again, or pass --delimiter if it really is text."
        )
    delimiters: Sequence[str] = [parse_options.delimiter] if parse_options.delimiter else DELIMITERS
    if not parse_options.rules.is_exporter and (hint := _EXCEL_HINT.match(preamble.data)):
        preamble, delimiters = preamble.without_first_line(), [parse_options.delimiter or hint[1].decode("latin-1")]
    present = [delimiter for delimiter in delimiters if delimiter.encode() in preamble.data] or delimiters[:1]
    return [Sample(preamble, delimiter, parse_options, width) for delimiter in present]
