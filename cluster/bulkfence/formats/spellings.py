"""Settles how each column of a file spells its numbers or dates, once and from its values.

What a column's own values show counts first, then what the file's other columns show, then what the table remembers.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.formats.kernels import survey as k
from bulkfence.formats.scanner import Scanner
from bulkfence.formats.source import Source
from bulkfence.formats.streams import Content
from bulkfence.formats.survey import Survey
from bulkfence.sizes import MIB
from bulkfence.tables.definition import Column
from bulkfence.tables.evidence import NEARLY_ALL
from bulkfence.tables.reading import Reading
from bulkfence.tables.spelling import Spelling, from_format
from bulkfence.tables.types import INTEGER_BYTES, Type

_CLEAR_MAJORITY = 4
_SEARCH_FOR_A_FIRST_VALUE = 4 * MIB
_PLAIN = Spelling()
_SOUGHT = {
    **dict.fromkeys(("DATE", "TIMESTAMP", "TIMESTAMPTZ"), k.DATES),
    **dict.fromkeys((*INTEGER_BYTES, "DECIMAL", "REAL", "DOUBLE"), k.NUMBERS),
}

Counts = Sequence[int]


def with_spellings(
    content: Content, source: Source, scanner: Scanner, columns: Sequence[Column], reading: Reading
) -> Source:
    by_name = {column.name: column for column in columns}
    typed = {
        field: by_name[name] for field, name in enumerate(source.layout.fields) if name and _sought(by_name[name].type)
    }
    given = {field: each for field, column in typed.items() if (each := _given(column.type, reading))}
    open_ = {field: column for field, column in typed.items() if field not in given}
    sought = [_sought(open_[field].type) if field in open_ else 0 for field in range(scanner.fields)]
    survey, settled = Survey(content, source, scanner, reading, sought), dict[int, Spelling | None]()
    for seen in survey.steps() if open_ else ():
        settled = settle(counts := survey.counts.tolist(), open_, source.layout.delimiter, reading, is_all=False)
        is_empty = seen < _SEARCH_FOR_A_FIRST_VALUE and not all(counts[field][k.VALUES] for field in open_)
        if None not in settled.values() and not is_empty:
            break
    else:
        settled = settle(survey.counts.tolist(), open_, source.layout.delimiter, reading, is_all=True)
    require_settled(settled, open_, survey, source.file.url)
    spellings = {typed[field].name: each for field, each in (given | settled).items() if each and each != _PLAIN}
    return replace(source, layout=replace(source.layout, spellings=spellings)) if spellings else source


def require_settled(
    settled: Mapping[int, Spelling | None], columns: Mapping[int, Column], survey: Survey, url: str
) -> None:
    for field, spelling in settled.items():
        if spelling is None:
            column, example = columns[field], survey.examples.get(field)
            what = (
                f'{url}, column {column.name}: "{example[:40]}"' if example else f"{url}, column {column.name}: a value"
            )
            option = "--date-format" if column.type.kind == "DATE" else "--timestamp-format"
            if _sought(column.type) == k.NUMBERS:
                raise Refused(f"{what} may have a fraction or thousands. Pass --decimal-separator with . or ,")
            if survey.counts[field, k.SHORT_YEARS]:
                raise Refused(
                    f"{what} has a year of two digits. Pass {option}, such as %d/%m/%y, to read 69 as 1969 and 68 as 2068."
                )
            raise Refused(f"{what} may have the day or the month first. Pass {option} with %d/%m/%Y or %m/%d/%Y.")


def settle(
    counts: Sequence[Counts], columns: Mapping[int, Column], delimiter: str, reading: Reading, is_all: bool
) -> dict[int, Spelling | None]:
    """By field. None where the values so far leave two readings."""
    numbers = [field for field, column in columns.items() if _sought(column.type) == k.NUMBERS]
    dates = [field for field, column in columns.items() if _sought(column.type) != k.NUMBERS]
    marks = {_mark_shown(counts[field]) for field in numbers} - {None}
    orders = {_order_shown(counts[field]) for field in dates} - {None}
    mark, order = marks.pop() if len(marks) == 1 else None, orders.pop() if len(orders) == 1 else None
    settled: dict[int, Spelling | None] = {}
    for field, column in columns.items():
        given, known = _given(column.type, reading), reading.remembered.get(column.name)
        if given:
            settled[field] = given
        elif _sought(column.type) == k.NUMBERS:
            settled[field] = _number(counts[field], column.type, mark, known, delimiter, is_all)
        else:
            settled[field] = _date(counts[field], order, known, is_all)
    return settled


def _sought(type_: Type) -> int:
    return _SOUGHT.get(type_.kind, 0)


def _given(type_: Type, reading: Reading) -> Spelling | None:
    if not (reading.decimal_separator or reading.date_format or reading.timestamp_format):
        return None
    if _sought(type_) == k.NUMBERS:
        return Spelling(reading.decimal_separator, groups=True) if reading.decimal_separator else None
    formats = [reading.date_format, reading.timestamp_format][:: 1 if type_.kind == "DATE" else -1]
    return next((from_format(each) for each in formats if each), None)


def _mark_shown(counts: Counts) -> Literal[".", ","] | None:
    point, comma = counts[k.WITH_POINT + k.ONLY], counts[k.WITH_COMMA + k.ONLY]
    return "." if point > _CLEAR_MAJORITY * comma else "," if comma > _CLEAR_MAJORITY * point else None


def _order_shown(counts: Counts) -> Literal["dmy", "mdy"] | None:
    day, month = counts[k.ONLY_DAY_FIRST], counts[k.ONLY_MONTH_FIRST]
    return "dmy" if day > _CLEAR_MAJORITY * month else "mdy" if month > _CLEAR_MAJORITY * day else None


def _number(
    counts: Counts,
    type_: Type,
    elsewhere: Literal[".", ","] | None,
    known: Spelling | None,
    delimiter: str,
    is_all: bool,
) -> Spelling | None:
    point, comma = counts[k.WITH_POINT :], counts[k.WITH_COMMA :]
    is_integer, against = type_.kind in INTEGER_BYTES, {".": comma[k.ONLY], ",": point[k.ONLY]}
    own = _mark_shown(counts)
    remembered = (
        known.mark if known and known.mark and against[known.mark] <= (1 - NEARLY_ALL) * counts[k.VALUES] else None
    )
    mark = remembered if remembered and (own or elsewhere in (None, remembered)) else own or elsewhere
    if mark is None and not (point[k.EITHER] or comma[k.EITHER]):
        if comma[k.ONLY] > point[k.ONLY]:
            mark = ","
        elif delimiter == ";" and not (point[k.ONLY] or point[k.PARTED]):  # where commas are usual, a point needs proof
            return Spelling(mark="")
    elif mark is None:
        if is_integer and comma[k.EITHER] > comma[k.EITHER_WHOLE] and not point[k.EITHER] and is_all:
            mark = "."  # as fractions they would not fit
        elif (
            is_integer
            and point[k.EITHER] > point[k.EITHER_WHOLE]
            and not comma[k.EITHER]
            and delimiter == ";"
            and is_all
        ):
            mark = "," if point[k.EITHER] > counts[k.UNPARTED] else "."
        elif comma[k.EITHER] > counts[k.UNPARTED] * is_integer or (point[k.EITHER] and delimiter == ";"):
            return None
    parted = (comma if mark == "," else point)[k.PARTED]
    is_likely = mark is not None and not counts[k.UNPARTED] and (mark == "," or bool(known and known.groups))
    return Spelling(mark or ".", groups=parted > counts[k.UNPARTED] or is_likely)


def _date(
    counts: Counts, elsewhere: Literal["dmy", "mdy"] | None, known: Spelling | None, is_all: bool
) -> Spelling | None:
    own, against = _order_shown(counts), {"dmy": counts[k.ONLY_MONTH_FIRST], "mdy": counts[k.ONLY_DAY_FIRST], "ymd": 0}
    fits = known and known.order and against[known.order] <= (1 - NEARLY_ALL) * counts[k.VALUES]
    if known and fits and (own or elsewhere in (None, known.order)):
        return known
    # A stray date among those that show their own order is a reject, and no reason to refuse the file.
    if counts[k.UNORDERED] * 2 <= counts[k.ANY_DATE] and counts[k.ANY_DATE]:
        return _PLAIN
    if counts[k.SHORT_YEARS] * 2 > counts[k.ANY_DATE]:
        return None
    order = own or elsewhere or ("dmy" if counts[k.DOTTED] == counts[k.UNORDERED] > 0 else None)
    if order is None and counts[k.UNORDERED]:
        is_same_either_way = is_all and not (
            counts[k.EITHER_ORDER] or counts[k.ONLY_DAY_FIRST] or counts[k.ONLY_MONTH_FIRST]
        )
        return Spelling(order="dmy", is_guess=True) if is_same_either_way else None
    return Spelling(order=order or "")
