"""Counts what each column's values look like, from which its spelling is settled or its type inferred."""

from bulkfence.formats.arrays import Bytes, Int64s
from bulkfence.formats.faults import Fault
from bulkfence.formats.kernels.compiler import inlined, kernel, routine
from bulkfence.formats.kernels.convert import NULL_WORDS, blank_markers, trimmed
from bulkfence.formats.kernels.machine import below, byte_at
from bulkfence.formats.kernels.numbers import COMMA, MINUS, PLUS, POINT, ZERO, digits, read_number, respell
from bulkfence.formats.kernels.spans import FAULT, QUOTED, VALUE, length_of
from bulkfence.formats.kernels.text import folded, word
from bulkfence.formats.kernels.times import DAY_FIRST, MONTH_FIRST, NO_OFFSET, moment

NUMBERS, DATES = 1, 2
"""What to look for in a field, as bits."""

# A field's counts. EXAMPLE is the span of a value that can be read in two ways.
VALUES, BOOLEANS, NESTED, EXAMPLE, UNPARTED, EXPONENTS, SIGNIFICANT, CODES, QUOTED_NUMBERS = range(9)
ANY_DATE, ONLY_DAY_FIRST, ONLY_MONTH_FIRST, EITHER_ORDER, UNORDERED, DOTTED, SHORT_YEARS, TIMES, OFFSETS = range(9, 18)
# These come twice: from WITH_POINT for a decimal point, and from WITH_COMMA for a decimal comma.
FITS, ONLY, EITHER, EITHER_WHOLE, PARTED, WHOLE_DIGITS, PLACES = range(7)
WITH_POINT, WITH_COMMA = 18, 25
COUNTS = 32

_BOOLEANS = tuple(word(text) for text in ("true", "false", "yes", "no"))
_OPEN_OBJECT, _LOWER_E = b"{e"


@kernel
def survey_block(
    buffer: Bytes, spans: Int64s, records: Int64s, count: int, sought: Int64s, markers: Bytes, is_json: bool,
    counts: Int64s, workspace: Bytes,
) -> None:  # fmt: skip
    for field in range(len(sought)):
        if not sought[field]:
            continue
        for row in range(count):
            spans[field, row] *= not records[FAULT, row]
        blank_markers(buffer, spans[field, :count], markers, False, False)
        for row in range(count):
            span, tally = spans[field, row], counts[field]
            start, end = trimmed(buffer, span)
            name = folded(buffer, start, end)
            if start == end or name in NULL_WORDS:
                continue
            is_bare = is_json and not span & QUOTED
            tally[VALUES] += 1
            tally[BOOLEANS] += name in _BOOLEANS and is_bare == is_json
            tally[NESTED] += is_bare and byte_at(buffer, start) | 32 == _OPEN_OBJECT
            is_unclear, is_number = False, False
            if sought[field] & NUMBERS:
                is_number, is_unclear = _note_number(buffer, start, end, is_bare, tally, workspace)
                tally[QUOTED_NUMBERS] += is_number and is_json and not is_bare
            if sought[field] & DATES and not is_number:
                is_unclear = _note_date(buffer, start, end, tally)
            if is_unclear and not length_of(tally[EXAMPLE]):
                tally[EXAMPLE] = span


@inlined
def _note_number(
    buffer: Bytes, start: int, end: int, is_bare: bool, tally: Int64s, workspace: Bytes
) -> tuple[bool, bool]:
    """(whether it is a number, whether it is another with each decimal mark)."""
    first = start + (byte_at(buffer, start) == MINUS)
    is_zero_padded = byte_at(buffer, first) == ZERO and first + 1 < end and below(byte_at(buffer, first + 1) - ZERO, 10)
    if digits(buffer, first, end - first) >= 0:
        for base in (WITH_POINT, WITH_COMMA):
            tally[base + FITS] += 1
            tally[base + WHOLE_DIGITS] = max(tally[base + WHOLE_DIGITS], end - first)
        tally[UNPARTED] += end - first > 3
        tally[CODES] += is_zero_padded
        tally[SIGNIFICANT] = max(tally[SIGNIFICANT], end - first)
        return True, False
    point, point_places, point_head = _note_reading(buffer, start, end, POINT, tally, WITH_POINT, workspace)
    comma, comma_places, comma_head = False, 0, 0
    if not is_bare:
        comma, comma_places, comma_head = _note_reading(buffer, start, end, COMMA, tally, WITH_COMMA, workspace)
    tally[CODES] += (point or comma) and (is_zero_padded or byte_at(buffer, start) == PLUS)
    if point != comma and not is_bare:
        tally[(WITH_POINT if point else WITH_COMMA) + ONLY] += 1
    is_unclear = point and comma and point_places != comma_places
    if is_unclear:
        base, head = (WITH_POINT, point_head) if point_places > comma_places else (WITH_COMMA, comma_head)
        tally[base + EITHER] += 1
        tally[base + EITHER_WHOLE] += head % 1000 == 0
    return point or comma, is_unclear


@routine
def _note_reading(
    buffer: Bytes, start: int, end: int, mark: int, tally: Int64s, base: int, workspace: Bytes
) -> tuple[bool, int, int]:
    """(whether it is a number with this decimal mark, its decimal places, its digits)."""
    size, parted = respell(buffer, start, end, mark, True, workspace)
    if size <= 0:
        return False, 0, 0
    well_formed, _, head, count, exponent = read_number(workspace, 0, size)
    if well_formed:
        tally[base + FITS] += 1
        tally[base + PARTED] += parted > 0
        is_bigint = count == 19 and exponent == 0 and head > 0  # counts with the 18 digits that always fit one
        tally[base + WHOLE_DIGITS] = max(tally[base + WHOLE_DIGITS], count + exponent - is_bigint)
        tally[base + PLACES] = max(tally[base + PLACES], -exponent)
        tally[UNPARTED] += count + exponent > 3 and not parted
        tally[SIGNIFICANT] = max(tally[SIGNIFICANT], count)
        for at in range(size):
            tally[EXPONENTS] += workspace[at] | 32 == _LOWER_E
    return well_formed, -exponent, head


@inlined
def _note_date(buffer: Bytes, start: int, end: int, tally: Int64s) -> bool:
    """Whether it is another day in each order."""
    status, day, micros, offset = moment(buffer, start, end, DAY_FIRST, True, False)
    other_status, other_day, other_micros, other_offset = moment(buffer, start, end, MONTH_FIRST, True, False)
    fits, other_fits = status == VALUE, other_status == VALUE
    if not (fits or other_fits):
        return False
    order = DAY_FIRST if fits else MONTH_FIRST
    micros, offset = (micros, offset) if fits else (other_micros, other_offset)
    tally[ANY_DATE] += 1
    tally[TIMES] += micros != 0
    tally[OFFSETS] += offset != NO_OFFSET
    if moment(buffer, start, end, 0, False, False)[0] == VALUE:
        return False
    is_short = moment(buffer, start, end, order, False, False)[0] == Fault.BAD_DATETIME.value
    tally[SHORT_YEARS] += is_short
    tally[UNORDERED] += 1
    tally[DOTTED] += byte_at(buffer, start + 1) == POINT or byte_at(buffer, start + 2) == POINT
    tally[ONLY_DAY_FIRST] += not other_fits
    tally[ONLY_MONTH_FIRST] += not fits
    tally[EITHER_ORDER] += fits and other_fits and day != other_day
    return is_short or (fits and other_fits and day != other_day)
