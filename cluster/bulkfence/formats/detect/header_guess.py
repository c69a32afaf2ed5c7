"""Finds a delimited file's delimiter and column names when there is no table to go by."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import groupby
from typing import NamedTuple

from bulkfence.errors import Refused
from bulkfence.formats.detect.sample import Sample, samples_of
from bulkfence.formats.io.streams import Content
from bulkfence.formats.names import column_names, usable_names
from bulkfence.formats.source import Source
from bulkfence.storage import FileInfo
from bulkfence.tables.evidence import Evidence
from bulkfence.tables.parse_options import ParseOptions

_VALUE = re.compile(r"[-+]?[$€£¥]?[\d.,:/ TZ+-]*\d[\d.,:/ TZ+-]*(e[-+]?\d+)?|true|false", re.IGNORECASE)
_NO_VALUE = re.compile(r"na|n/a|null|\\n|nan|[-+]?inf(inity)?|[-\u2013\u2014.:*?]+", re.IGNORECASE)
_DIGITS = re.compile(r"\d[\d.,]*|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_MOST_PAIRS, _MOST_UNNAMED = 12, 50
_YEAR_OR_DATE = re.compile(r"(19|20)\d\d(-\d\d){0,2}")


def guess_layout(content: Content, file: FileInfo, parse_options: ParseOptions) -> Source:
    """The layout of a file that a table is to be inferred from."""
    samples = [sample for sample in samples_of(content, file, parse_options, 2) if sample.size]
    if not samples:
        raise Refused(f"{file.url} has no records to infer a table from. Use a file that has some, or pass --ddl.")
    sample = max(samples, key=_rank)
    first, width = _start_of_table(sample)
    cells = sample.fields(first)
    width = max(width, min(sample.count(first), width + _MOST_UNNAMED))  # later records may fill these
    has_header = parse_options.header
    if not (_is_header(sample, first, file.url, parse_options.null) if has_header is None else has_header):
        return sample.source(file, usable_names([""] * width), header=None)
    names = column_names(usable_names([*sample.names(first), *[""] * (width - len(cells))]), parse_options.map)
    return sample.source(file, names, header=first)


def without_padding(found: dict[str, Evidence], source: Source) -> dict[str, Evidence]:
    """The columns, less the last ones if they have neither a name nor a value."""
    names = list(found)
    while names[-1] == f"column_{len(names)}" and len(names) > 1:
        if found[names[-1]].values or names[-1].encode() in source.layout.header:
            break
        names.pop()
    return {name: found[name] for name in names}


def _start_of_table(sample: Sample) -> tuple[int, int]:
    """The first line that is no title, and the width of the table that starts there."""
    width = _shape(sample).width
    # A title that a spreadsheet has padded with delimiters is as wide as the header, but mostly empty.
    filled = [sum(map(bool, sample.fields(record))) for record in range(sample.size)]
    is_unnamed_first = width == 2 and [bool(cell) for cell in sample.fields(0)] == [False, True]
    if is_unnamed_first and sample.size > 1 and any(map(_VALUE.fullmatch, sample.fields(1)[:1])):
        return 0, width  # pandas leaves its index unnamed
    is_full = [
        sample.has_count(record, width) and count > min(width // 2, max(filled) - 1)
        for record, count in enumerate(filled)
    ]
    full = is_full.index(True) if any(is_full) else 0
    for (count, _), lines in groupby(range(full), key=lambda record: (sample.count(record), min(filled[record], 2))):
        run = list(lines)
        rows = [sample.fields(record) for record in run]
        if _look_like_records(rows, is_padded=count >= width):
            return run[0], width if count >= width else count
    return full, width


def _look_like_records(rows: list[list[str]], is_padded: bool) -> bool:
    """Whether lines with one number of fields are part of a table, unlike titles or pairs such as `Account,1234`."""
    cells = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    if not cells[0]:
        return False
    if len(cells[0]) > 1 and (len(rows) > _MOST_PAIRS or sum(len(row) > 2 for row in cells) > 1):
        return True
    if is_padded and any(len(row) > 1 and _VALUE.fullmatch(row[0]) for row in cells):
        return True
    below = zip(*cells[1:], strict=False) if len(rows) > 2 and not cells[0][0].endswith(":") else ()
    return any(
        all(map(_VALUE.fullmatch, column)) and (len(column) > 2 or place == 0) for place, column in enumerate(below)
    )


class _Shape(NamedTuple):
    records: int
    """How many records have the usual number of fields, or 0 if the delimiter does not split them."""
    width: int
    """That number, less the fields that are always empty."""


def _shape(sample: Sample) -> _Shape:
    counts = Counter(sample.count(record) for record in range(sample.size) if sample.fields(record))
    usual = max((count for count in counts if count > 1), key=lambda count: (counts[count], count), default=1)
    if counts[usual] * 4 <= counts[1]:
        usual = 1
    widths = (len(sample.fields(record)) for record in range(sample.size) if sample.count(record) == usual)
    return _Shape(records=counts[usual] if usual > 1 else 0, width=max(widths, default=1))


def _rank(sample: Sample) -> tuple[int, int]:
    """The best delimiter splits the most records alike. A comma loses a tie, since numbers and text have commas too."""
    shape = _shape(sample)
    return shape.records, 0 if sample.delimiter == "," else shape.width


def _is_header(sample: Sample, record: int, url: str, nulls: Collection[str]) -> bool:
    """Whether a record's cells are names, going by what they look like and by the values below them."""

    def says_something(cell: str) -> bool:
        return bool(cell) and cell not in nulls and not _NO_VALUE.fullmatch(cell)

    rows = [[cell.strip() for cell in sample.fields(later)] for later in range(record, sample.size)]
    values, headings = [], 0  # headings are words at the top of columns of numbers
    for index, cell in enumerate(rows[0]):
        column = [row[index] for row in rows[1:] if len(row) > index and says_something(row[index])]
        if _VALUE.fullmatch(cell) or _is_like(cell, column):
            values.append(cell)
        elif says_something(cell) and column and all(map(_VALUE.fullmatch, column)):
            headings += 1
    if sample.is_exported:  # it has a header only on request
        return record == 0 and headings > 0 and not values
    if headings >= len(values):
        return True
    if len(values) > 1 and values == sorted(set(values)) and all(map(_YEAR_OR_DATE.fullmatch, values)):
        raise Refused(
            f"{url}: line {sample.line(record)} may be a header of years or dates. Pass --header or --no-header."
        )
    return False


def _is_like(cell: str, column: list[str]) -> bool:
    """Whether a cell is no word, and differs from those below only in digits and months, as 31-JAN-2026 would."""
    shape = _DIGITS.sub("9", cell)
    is_word = shape[:1].isalpha() or not any(map(str.isdigit, cell))
    return not is_word and {_DIGITS.sub("9", value) for value in column} == {shape}
