"""Finds a delimited file's delimiter and header from the table's columns, or says why it cannot."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.formats.convert.columns import ColumnBuilder
from bulkfence.formats.detect.preamble import Preamble, read_preamble
from bulkfence.formats.io.streams import Content, read_at
from bulkfence.formats.names import NameMatcher
from bulkfence.formats.source import Layout, Position, Source
from bulkfence.formats.text.scanner import DelimitedScanner, new_cursor
from bulkfence.formats.text.window import Window
from bulkfence.kernels import spans as s
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import MAX_COLUMNS, Column
from bulkfence.tables.faults import Fault
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.spelling import Spelling

DELIMITERS = (",", ";", "\t", "|")
RECORDS_SEARCHED = 50
_LONGEST_OPENING = 1 << 20
_SPELLINGS = (Spelling(".", True, "mdy", short_years=True), Spelling(",", True, "dmy", short_years=True))
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n"])"?[,;\t|]*[\r\n]', re.IGNORECASE)


class Sample:
    """The first records of a file, as one delimiter splits them."""

    def __init__(self, head: Preamble, delimiter: str, parse_options: ParseOptions, width: int) -> None:
        self.head, self.delimiter, self._parse_options = head, delimiter, parse_options
        self._window = window = Window(head, 0)
        window.slide(0, len(head.data) + head.final)
        width = min(max(head.data.count(delimiter.encode()) + 2, width), 2 * MAX_COLUMNS)
        self._spans = np.zeros((width, RECORDS_SEARCHED), np.int64)
        self._records = np.empty((s.RECORD_ROWS, RECORDS_SEARCHED), np.int64)
        scanner, cursor = DelimitedScanner(delimiter, width, replace(parse_options, pad=True)), new_cursor(window)
        self.size = scanner.scan(window, window.end, cursor, self._spans, self._records, 0, RECORDS_SEARCHED)
        self._lines = [*self._records[s.LINE, : self.size].tolist(), int(cursor[s.LINES])]

    def fields(self, record: int) -> list[str]:
        """Without the empty ones at the end. A record that cannot be split has none."""
        if self._records[s.FAULT, record]:
            return []
        spans = self._spans[: self._records[s.FIELDS, record], record].tolist()
        while spans and not spans[-1] >> 32:
            spans.pop()
        starts = [span & s.QUOTED - 1 for span in spans]
        buffer = self._window.buffer.data
        return [str(buffer[at : at + (span >> 32)], errors="replace") for at, span in zip(starts, spans, strict=True)]

    def count(self, record: int) -> int:
        return int(self._records[s.FIELDS, record])

    def has_count(self, record: int, count: int) -> bool:
        enough = self._parse_options.pad or self._records[s.FIELDS, record] >= count
        return bool(enough and 0 < len(self.fields(record)) <= count)

    def typed_fit(self, record: int, columns: Sequence[Column | None]) -> tuple[int, int]:
        """How many of a record's values fit a column that is not text, and how many do not."""
        fitting = failing = 0
        for field, column in enumerate(columns):
            if column and not column.type.holds_bytes and self._spans[field, record] >> 32:
                fits = any(self._fits(record, field, column, spelling) for spelling in _SPELLINGS)
                fitting, failing = fitting + fits, failing + (not fits)
        return fitting, failing

    def _fits(self, record: int, field: int, column: Column, spelling: Spelling) -> bool:
        builder = ColumnBuilder([column.type], [0], self._parse_options, compact=False)
        builder.spell(0, spelling)
        builder.begin(1)
        records = self._records[:, record : record + 1].copy()
        builder.convert(self._window.buffer, self._spans[field, record].reshape(1, 1), records, 0, 1)
        return records[s.FAULT, 0] not in (Fault.BAD_CHARACTER, Fault.BAD_DATETIME, Fault.BAD_ENCODING)

    def line(self, record: int) -> int:
        return self.head.begin.lines + int(self._lines[record]) + 1

    def text(self, record: int) -> bytes:
        return self.head.data[self._records[s.START, record] : self._records[s.END, record]]

    def after(self, record: int) -> Position:
        lines = self.line(record) - 1 + max(len(self.text(record).splitlines()), 1)
        return Position(self.head.begin.offset + int(self._records[s.END, record]), 0, lines)


@dataclass(frozen=True)
class _Candidate:
    sample: Sample
    record: int
    named: int


def samples_of(content: Content, file: FileInfo, parse_options: ParseOptions, width: int) -> list[Sample]:
    """One for each delimiter that the file may have."""
    head = read_preamble(content, file.url, parse_options)
    delimiters: Sequence[str] = [parse_options.delimiter] if parse_options.delimiter else DELIMITERS
    if hint := _EXCEL_HINT.match(head.data):
        head, delimiters = head.without_first_line(), [parse_options.delimiter or hint[1].decode("latin-1")]
    present = [each for each in delimiters if each.encode() in head.data] or delimiters[:1]
    return [Sample(head, each, parse_options, width) for each in present]


class _Precedent(NamedTuple):
    """A file whose header named every column. One that opens with the same bytes has the same layout."""

    columns: Sequence[Column]
    parse_options: ParseOptions
    opening: bytes
    source: Source


_precedent: _Precedent | None = None


def find_layout(content: Content, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions) -> Source:
    global _precedent
    last = _precedent
    if (
        last
        and (last.columns, last.parse_options) == (columns, parse_options)
        and read_at(content, 0, len(last.opening)) == last.opening
    ):
        return replace(last.source, file=file)
    finder = _Finder(file, columns, parse_options, samples_of(content, file, parse_options, len(columns) + 1))
    source = finder.find()
    if finder.has_every_name and source.layout.header.endswith(b"\n") and source.begin.offset < _LONGEST_OPENING:
        _precedent = _Precedent(columns, parse_options, read_at(content, 0, source.begin.offset), source)
    return source


class _Finder:
    def __init__(
        self, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions, samples: list[Sample]
    ) -> None:
        self._file, self._columns, self._parse_options, self._samples = file, columns, parse_options, samples
        self._matcher = NameMatcher(columns, parse_options.map)
        self.has_every_name = False

    def find(self) -> Source:
        total = len(self._columns)
        for count in range(len(self._columns), (self._parse_options.least_fields or len(self._columns)) - 1, -1):
            if any(sample.size and sample.has_count(0, count) for sample in self._samples):
                best = self._most_names()
                if not (best and self._is_header(best)):
                    self._columns = self._columns[:count]
                break
        if not any(sample.size for sample in self._samples):
            return self._positional(self._samples[0])
        best = self._most_names() if self._parse_options.header is not False else None
        if best and self._is_header(best):
            self.has_every_name = best.named == total > 1  # one name alone does not show the delimiter
            return self._named(best)
        sample = self._by_field_count()
        if self._parse_options.header:
            return self._positional(sample, header=True)
        if self._parse_options.header is None and not self._parse_options.hive:
            self._require_data_first(sample)
        return self._positional(sample)

    def _most_names(self) -> _Candidate | None:
        best = None
        for record in range(RECORDS_SEARCHED):
            for sample in self._samples:
                named = self._matcher.count(sample.fields(record)) if record < sample.size else 0
                if named > (best.named if best else 0):
                    best = _Candidate(sample, record, named)
            if best and best.named == len(self._columns):
                break
        return best

    def _is_header(self, candidate: _Candidate) -> bool:
        """A value may happen to equal a column's name, so one name among data makes no header."""
        sample, record = candidate.sample, candidate.record
        if candidate.named == len(self._columns):
            return True
        if (self._parse_options.hive and not self._parse_options.header) or any(
            self._is_data(sample, earlier, self._columns) for earlier in range(record)
        ):
            return False
        if record == 0 and self._parse_options.header:
            return True
        return not (sample.has_count(record, len(self._columns)) and sample.typed_fit(record, self._columns)[0])

    def _is_data(self, sample: Sample, record: int, columns: Sequence[Column | None]) -> bool:
        if not sample.has_count(record, len(columns)):
            return False
        fitting, failing = sample.typed_fit(record, columns)
        # A spreadsheet pads its title with delimiters, which leaves one value in a line of the right width.
        is_title = len(sample.fields(record)) < len(columns) and sum(map(bool, sample.fields(record))) == 1
        return not is_title and not failing and (fitting > 0 or len(sample.fields(record)) == len(columns))

    def _named(self, header: _Candidate) -> Source:
        sample, names = header.sample, header.sample.fields(header.record)
        fields = self._matcher.match(names, self._file.url)
        by_name = {column.name: column for column in self._columns}
        for earlier in range(header.record):
            if self._is_data(sample, earlier, [by_name.get(field or "") for field in fields]):
                raise Refused(
                    f"{self._file.url}: line {sample.line(header.record)} names the columns, but line "
                    f"{sample.line(earlier)} above it looks like a record. Pass --skip "
                    f"{sample.line(header.record) - 1} to drop what is above, or --no-header to keep it."
                )
        left_out = tuple(name for name, field in zip(names, fields, strict=True) if field is None)
        layout = Layout("csv", sample.delimiter, fields, sample.text(header.record), left_out)
        return Source(self._file, layout, sample.after(header.record), title_lines=sample.line(header.record) - 1)

    def _by_field_count(self) -> Sample:
        count = len(self._columns)
        scores = [sum(each.has_count(record, count) for record in range(each.size)) for each in self._samples]
        best = [sample for sample, score in zip(self._samples, scores, strict=True) if score == max(scores)]
        if len(best) > 1:  # as when semicolons part numbers that have decimal commas
            fits = [
                sum(each.typed_fit(record, self._columns)[0] for record in range(min(each.size, 5))) for each in best
            ]
            best = [sample for sample, fit in zip(best, fits, strict=True) if fit == max(fits)]
        if self._parse_options.pad:
            best = [max(best, key=lambda each: sum(len(each.fields(record)) for record in range(each.size)))]
        if count == 1 and not self._parse_options.delimiter:
            return Sample(self._samples[0].head, DELIMITERS[0], self._parse_options, 2)
        if self._parse_options.delimiter and (self._parse_options.header is not None or self._parse_options.hive):
            return best[0]
        if max(scores) == 0:
            raise Refused(
                f"{self._file.url}: no line names the table's columns, and no delimiter gives their number, "
                f"{count}. Pass --delimiter, or --map SOURCE=COLUMN if the header has other names."
            )
        if len(best) > 1:
            options = " or ".join(repr(sample.delimiter) for sample in best)
            raise Refused(f"{self._file.url}: the delimiter could be {options}. Pass --delimiter.")
        return best[0]

    def _require_data_first(self, sample: Sample) -> None:
        count = len(self._columns)
        first = next((record for record in range(sample.size) if sample.has_count(record, count)), 0)
        fitting, failing = sample.typed_fit(first, self._columns)
        values = sample.fields(first)
        wordy = len(set(values)) == count and all(value.strip()[:1].isalpha() for value in values)
        if failing > fitting or (failing and wordy) or (wordy and not fitting):
            raise Refused(
                f"{self._file.url}: line {sample.line(first)} names none of the table's columns, but may be a "
                "header in other words. Pass --map SOURCE=COLUMN or --header if it is one, and --no-header if not."
            )

    def _positional(self, sample: Sample, header: bool = False) -> Source:
        fields = tuple(column.name for column in self._columns)
        layout = Layout("csv", sample.delimiter, fields, sample.text(0) if header else b"")
        begin = sample.after(0) if header else sample.head.begin
        return Source(self._file, layout, begin, title_lines=sample.line(0) - 1 if header else begin.lines)
