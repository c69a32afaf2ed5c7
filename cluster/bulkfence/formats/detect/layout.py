"""Finds a delimited file's delimiter and header from the table's columns, or says why it cannot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.formats.detect.sample import RECORDS_SEARCHED, Sample, samples_of
from bulkfence.formats.io.shared_cache import SharedCache
from bulkfence.formats.io.streams import Content, read_at
from bulkfence.formats.names import NameMatcher, unmatched
from bulkfence.formats.source import DELIMITERS, Source
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column
from bulkfence.tables.parse_options import ParseOptions

_LONGEST_OPENING = 1 << 20
_LOOK_FOR_A_RULE = 256


@dataclass(frozen=True)
class _Candidate:
    """A record that may be the header, and how many columns it names."""

    sample: Sample
    record: int
    named: int


class _KnownOpening(NamedTuple):
    """A file whose header named every column. One that opens with the same bytes has the same layout."""

    parse_options: ParseOptions
    opening: bytes
    source: Source


_known_openings = SharedCache[tuple[Column, ...], _KnownOpening](size=4)


def find_layout(content: Content, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions) -> Source:
    """The layout of a file that is to fill these columns."""
    known = _known_openings.get(tuple(columns))
    if known and known.parse_options == parse_options and _opens_with(content, known.opening):
        return replace(known.source, file=file)
    finder = _Finder(file, columns, parse_options, samples_of(content, file, parse_options, len(columns) + 1))
    source = finder.find()
    # Only the lines below show what ends a record in some dialects, and whether values are quoted as the names are.
    header = source.layout.header
    is_plain = header.endswith(b"\n") and not (source.layout.line_end or parse_options.comment or finder.has_unwrapped)
    if finder.has_every_name and is_plain and source.begin.offset < _LONGEST_OPENING:
        opening = read_at(content, 0, source.begin.offset)
        _known_openings.put(tuple(columns), _KnownOpening(parse_options, opening, source))
    return source


def _opens_with(content: Content, opening: bytes) -> bool:
    """Whether a file starts with these bytes, and has no rule of dashes after them."""
    start = read_at(content, 0, len(opening) + _LOOK_FOR_A_RULE)
    return start.startswith(opening) and not start[len(opening) :].lstrip().startswith(b"-")


def _least_fields(columns: Sequence[Column]) -> int:
    """A file without a header may end before the columns that loads have added."""
    needed = (place for place, column in enumerate(columns, 1) if not (column.is_optional or column.generated))
    return max(needed, default=len(columns))


class _Finder:
    """Looks for a header that names the columns, and failing that for a delimiter that gives their number."""

    def __init__(
        self, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions, samples: list[Sample]
    ) -> None:
        self._file, self._columns, self._parse_options, self._samples = file, columns, parse_options, samples
        self._matcher = NameMatcher(columns, parse_options.map)
        self.has_every_name = self.has_unwrapped = False
        self._expects_header = not (parse_options.hive or parse_options.rules.is_exporter)
        self._orders = self._fitting_orders()

    def _fitting_orders(self) -> list[Sequence[Column]]:
        """What the fields may be if no header names them. There are several only if their number does not decide."""
        by_name = {column.name: column for column in self._columns}
        whole = [tuple(by_name[name] for name in order if name in by_name) for order in self._parse_options.orders]
        shorter = (order[:count] for order in whole for count in range(_least_fields(order), len(order)))
        orders = [*whole, *(order for order in dict.fromkeys(shorter) if order not in whole)]
        votes = [max(self._records_with(len(order))) for order in orders]
        return [order for order, count in zip(orders, votes, strict=True) if count == max(votes)]

    def _records_with(self, count: int) -> list[int]:
        """For each sample, how many of its records would load into this many columns."""
        return [sum(sample.has_count(record, count) for record in range(sample.size)) for sample in self._samples]

    @property
    def _by_position(self) -> Sequence[Column]:
        return self._orders[0] if self._orders else self._columns

    def find(self) -> Source:
        total = len(self._columns)
        for count in range(total, (self._parse_options.least_fields or _least_fields(self._columns)) - 1, -1):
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
        self._require_one_order()
        self._columns = self._by_position
        sample = self._by_field_count()
        self._require_settled(sample, self._columns)
        if self._parse_options.header:
            return self._positional(sample, header=True)
        if self._parse_options.header is None and self._expects_header:
            self._require_data_first(sample)
        return self._positional(sample)

    def _most_names(self) -> _Candidate | None:
        best = None
        for record in range(RECORDS_SEARCHED):
            for sample in self._samples:
                named = self._matcher.count(self._names(sample, record)) if record < sample.size else 0
                if named > (best.named if best else 0):
                    best = _Candidate(sample, record, named)
            if (best and best.named == len(self._columns)) or self._starts_rows(record):
                break
        return best

    def _starts_rows(self, record: int) -> bool:
        """Whether an exporter's rows have begun, so that no later line is a header. It writes no titles."""
        sample, columns = self._samples[0], self._by_position
        if self._expects_header or self._parse_options.header or record >= sample.size:
            return False
        least = min(self._parse_options.least_fields or _least_fields(columns), len(columns))
        return least <= sample.count(record) <= len(columns) and not sample.typed_fit(record, columns)[1]

    def _names(self, sample: Sample, record: int) -> list[str]:
        """A record's values without the quotes that some headers have, unless those are part of a column's name."""
        pairs = zip(sample.fields(record), sample.names(record), strict=True)
        return [name if name == value or not self._matcher.count([value]) else value for value, name in pairs]

    def _is_header(self, candidate: _Candidate) -> bool:
        """Whether the candidate is the header.

        A value may happen to equal a column's name, so one name among data makes no header.
        """
        sample, record = candidate.sample, candidate.record
        if candidate.named == len(self._columns):
            return True
        if (self._parse_options.hive and not self._parse_options.header) or any(
            self._is_data(sample, earlier, self._by_position) for earlier in range(record)
        ):
            return False
        if record == 0 and self._parse_options.header:
            return True
        if sample.is_exported and (record or 2 * candidate.named <= sample.count(record)):
            return False
        columns = self._by_position
        return not (sample.has_count(record, len(columns)) and sample.typed_fit(record, columns)[0])

    def _require_one_order(self) -> None:
        first = self._by_position
        for other in self._orders[1:]:
            if len(other) != len(first) and other[: len(first)] != first and max(self._records_with(len(first))):
                choices = " or ".join(f"({', '.join(column.name for column in order)})" for order in (first, other))
                raise Refused(f"{self._file.url} has no header, and its fields could be {choices}. Pass --fields.")

    def _is_data(self, sample: Sample, record: int, columns: Sequence[Column | None]) -> bool:
        if not sample.has_count(record, len(columns)):
            return False
        fitting, failing = sample.typed_fit(record, columns)
        # A spreadsheet pads its title with delimiters, which leaves one value in a line of the right width.
        is_title = len(sample.fields(record)) < len(columns) and sum(map(bool, sample.fields(record))) == 1
        return not is_title and not failing and (fitting > 0 or len(sample.fields(record)) == len(columns))

    def _named(self, header: _Candidate) -> Source:
        sample, names = header.sample, self._names(header.sample, header.record)
        self.has_unwrapped = names != sample.fields(header.record)
        fields = self._matcher.match(names, self._file.url)
        by_name = {column.name: column for column in self._columns}
        for place in range(len(fields) + 1, sample.count(header.record) + 1):  # the last fields may be unnamed too
            if f"column_{place}" not in by_name.keys() - fields:
                break
            names, fields = [*names, ""], (*fields, f"column_{place}")
        columns = [by_name.get(field or "") for field in fields]
        if header.named < len(self._columns):
            self._require_settled(sample, columns)
        for earlier in range(header.record):
            if self._is_data(sample, earlier, columns):
                raise Refused(
                    f"{self._file.url}: line {sample.line(header.record)} names the columns, but line "
                    f"{sample.line(earlier)} above it looks like a record. Pass --skip "
                    f"{sample.line(header.record) - 1} to drop what is above, or --no-header to keep it."
                )
        return sample.source(self._file, fields, header=header.record, left_out=unmatched(names, fields))

    def _require_settled(self, sample: Sample, columns: Sequence[Column | None]) -> None:
        """Refuse a growing file whose lines so far may all be titles, above a header that is still to come."""
        may_come = self._parse_options.is_growing and self._parse_options.header is not False
        if may_come and sample.size < RECORDS_SEARCHED:
            first = 1 if self._parse_options.header else 0
            if not any(self._is_data(sample, record, columns) for record in range(first, sample.size)):
                raise Refused(f"{self._file.url} is still being written, and has no line yet that looks like a record.")

    def _by_field_count(self) -> Sample:
        """The sample whose records most often have the table's number of fields."""
        count = len(self._columns)
        scores = self._records_with(count)
        best = [sample for sample, score in zip(self._samples, scores, strict=True) if score == max(scores)]
        if len(best) > 1:  # as when semicolons part numbers that have decimal commas
            fits = [
                sum(sample.typed_fit(record, self._columns)[0] for record in range(min(sample.size, 5)))
                for sample in best
            ]
            best = [sample for sample, fit in zip(best, fits, strict=True) if fit == max(fits)]
        if self._parse_options.pad:
            best = [max(best, key=lambda sample: sum(len(sample.fields(record)) for record in range(sample.size)))]
        if count == 1 and not self._parse_options.delimiter:
            return Sample(self._samples[0].preamble, DELIMITERS[0], self._parse_options, 2)
        if self._parse_options.delimiter and (self._parse_options.header is not None or not self._expects_header):
            return best[0]
        if max(scores) == 0:
            raise Refused(
                f"{self._file.url} does not fit the table: no line names its columns, and no usual delimiter gives "
                f"their number, {count}. If it is the right file, pass --delimiter, or --map SOURCE=COLUMN "
                "if its header has other names, or --fields if it has no header and other fields."
            )
        if len(best) > 1:
            options = " or ".join(repr(sample.delimiter) for sample in best)
            raise Refused(f"{self._file.url}: the delimiter could be {options}. Pass --delimiter.")
        return best[0]

    def _require_data_first(self, sample: Sample) -> None:
        """Refuse a file whose first record may be a header with other names."""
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
        return sample.source(self._file, [column.name for column in self._columns], header=0 if header else None)
