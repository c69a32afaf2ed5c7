"""Dates and timestamps, in the years 1 to 9999."""

import numpy as np

from bulkfence.kernels.arrays import Bytes
from bulkfence.kernels.compiler import inlined, routine
from bulkfence.kernels.machine import HIGH_BITS, add, below, byte_at, multiply, shift_right, word_at
from bulkfence.kernels.numbers import COMMA, MINUS, PLUS, POINT, POWERS_OF_TEN, ZERO, few_digits
from bulkfence.kernels.spans import SPACE, VALUE
from bulkfence.kernels.text import folded, word
from bulkfence.tables.faults import Fault

NO_DAY = NO_OFFSET = 1 << 40
OWN_ORDER, DAY_FIRST, MONTH_FIRST, YEAR_FIRST = range(4)
SHORT_YEARS, PACKED = 1, 2
"""The bits of `forms`: years may have two digits; a date without separators follows the order."""
MICROS_PER_DAY = 86_400_000_000
FIRST_DAY, LAST_DAY = -719_162, 2_932_896

_COLON, _LOWER_T = b":t"
_AM, _PM = (int.from_bytes(text, "little") for text in (b"am", b"pm"))
_MONTH, _WEEKDAY = -1, -2
_FIRST_LIKELY_CENTURY = 17
_NAMES = (
    np.array(
        """january february march april may june july august september october november december
    monday tuesday wednesday thursday friday saturday sunday""".split(),  # noqa: SIM905
        "S10",
    )
    .view(np.uint8)
    .reshape(-1, 10)
)
_Z, _UTC, _GMT = word("z"), word("utc"), word("gmt")
_BAD = Fault.BAD_DATETIME.value

_NEW_YEARS = np.arange("0000", "10001", dtype="datetime64[Y]").astype("datetime64[D]").astype(np.int32)
_MONTH_STARTS = np.array(
    [np.cumsum([0, 31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]) for february in (28, 29)], np.int32
)
_ISO_DATE, _ISO_TIME = int.from_bytes(b"0000-00-", "little"), int.from_bytes(b"00:00:00", "little")


@inlined
def day_number(year: int, month: int, day: int) -> int:
    """Days since 1970, or NO_DAY if the calendar has no such day."""
    if not (below(year - 1, 9999) and below(month - 1, 12)):
        return NO_DAY
    leap = (_NEW_YEARS[year + 1] - _NEW_YEARS[year] - 365) & 1
    first = _MONTH_STARTS[leap, month - 1]
    if not below(day - 1, _MONTH_STARTS[leap, month] - first):
        return NO_DAY
    return int(_NEW_YEARS[year] + first + day - 1)


@inlined
def plain_date(buffer: Bytes, start: int, order: int) -> int:
    """Ten bytes as YYYY-MM-DD or, by the order, as DD.MM.YYYY or MM/DD/YYYY. Otherwise NO_DAY."""
    head, day = word_at(buffer, start), shift_right(word_at(buffer, start + 2), 48)
    if order == DAY_FIRST or order == MONTH_FIRST:
        separator, first, second = head >> 16 & 255, head & 0xFFFF, head >> 24 & 0xFFFF
        if separator != head >> 40 & 255 or not below(separator - MINUS, 3):  # one of - . /
            return NO_DAY
        month, day = (second, first) if order == DAY_FIRST else (first, second)
        head = word_at(buffer, start + 6) & 0xFFFFFFFF | month << 40 | MINUS << 32 | MINUS << 56
    head, day = head ^ _ISO_DATE, day ^ 0x3030
    if (add(head, 0x7F76767F76767676) | head | (day + 0x7676) | day) & HIGH_BITS:
        return NO_DAY
    pairs = head * 10 + (head >> 8)
    year, month = (pairs & 255) * 100 + (pairs >> 16 & 255), pairs >> 40 & 255
    return day_number(year, month, (day & 255) * 10 + (day >> 8))


@inlined
def plain_time(buffer: Bytes, start: int, length: int) -> int:
    """Microseconds from a space or T, HH:MM:SS, and up to six places. Otherwise -1."""
    clock, places, before = word_at(buffer, start + 1) ^ _ISO_TIME, length - 10, byte_at(buffer, start)
    if (add(clock, 0x76767F76767F7676) | clock) & HIGH_BITS or (before != SPACE and before | 32 != _LOWER_T):
        return -1
    pairs = multiply(clock, 10) + (clock >> 8)
    hour, minute, second, fraction = pairs & 255, pairs >> 24 & 255, pairs >> 48 & 255, -(length != 9)
    if below(places - 1, 6) and byte_at(buffer, start + 9) == POINT:
        fraction = few_digits(buffer, start + 10, places) * POWERS_OF_TEN[6 - places]
    if hour > 23 or minute > 59 or second > 59 or fraction < 0:
        return -1
    return (hour * 3600 + minute * 60 + second) * 1_000_000 + fraction


@routine
def moment(buffer: Bytes, at: int, end: int, order: int, forms: int, rounds: bool) -> tuple[int, int, int, int]:
    """(status, day, microseconds into it, microseconds east of UTC or NO_OFFSET)."""
    day = plain_date(buffer, at, order) if end - at >= 10 else NO_DAY
    day, at = (day, at + 10) if day != NO_DAY else _any_date(buffer, at, end, order, forms)
    if day == NO_DAY:
        return _BAD, 0, 0, 0
    if at == end:
        return VALUE, day, 0, NO_OFFSET
    at += byte_at(buffer, at) == COMMA
    if byte_at(buffer, at) != SPACE and byte_at(buffer, at) | 32 != _LOWER_T:
        return _BAD, 0, 0, 0
    status, micros, at = _time_of_day(buffer, _after_spaces(buffer, at + 1, end), end, rounds)
    well_formed, offset = _offset(buffer, at, end)
    return status if well_formed else _BAD, day, micros, offset


@routine
def _any_date(buffer: Bytes, at: int, end: int, order: int, forms: int) -> tuple[int, int]:
    """(day, where the date ends). A four-digit year at the front or a month's name shows the order by itself."""
    a, a_size, at = _part(buffer, at, end)
    if a_size == _WEEKDAY:
        a, a_size, at = _part(buffer, _after_separator(buffer, at, end), end)
    if a_size == 8 or (a_size == 6 and forms == SHORT_YEARS | PACKED):
        wide = 10 ** (a_size - 4)
        # Where a century follows four digits, as in 31012026, they cannot be a year with its month after it.
        ends_in_year = forms & PACKED != 0 or a // 100 % 100 >= _FIRST_LIKELY_CENTURY
        if ends_in_year and (order == DAY_FIRST or order == MONTH_FIRST):
            a, b, c, a_size, b_size, c_size = a // wide // 100, a // wide % 100, a % wide, 2, 2, a_size - 4
        else:
            a, b, c, a_size, b_size, c_size = a // 10_000, a // 100 % 100, a % 100, a_size - 4, 2, 2
    else:
        b, b_size, at = _part(buffer, _after_separator(buffer, at, end), end)
        c, c_size, at = _part(buffer, _after_separator(buffer, at, end), end)
    if a_size == 4 or (order == YEAR_FIRST and a_size == 2 and c_size != 4):
        year, month, day, year_size, month_size, day_size = a, b, c, a_size, b_size, c_size
    elif a_size == _MONTH or (order == MONTH_FIRST and b_size != _MONTH):
        year, month, day, year_size, month_size, day_size = c, a, b, c_size, a_size, b_size
    elif b_size == _MONTH or order == DAY_FIRST:
        year, month, day, year_size, month_size, day_size = c, b, a, c_size, b_size, a_size
    else:
        return NO_DAY, at
    if year_size == 2 and forms & SHORT_YEARS:
        year, year_size = year + (1900 if year >= 69 else 2000), 4
    is_whole = year_size == 4 and 0 < day_size <= 2 and (0 < month_size <= 2 or month_size == _MONTH)
    return day_number(year, month, day) if is_whole else NO_DAY, at


@routine
def _part(buffer: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """(value; how many digits it has, or _MONTH, _WEEKDAY or 0; where it ends)."""
    start, value = at, 0
    while at < min(end, start + 9) and below(byte_at(buffer, at) - ZERO, 10):
        at, value = at + 1, value * 10 + byte_at(buffer, at) - ZERO
    if at > start:
        return value, at - start, at
    while at < end and below((byte_at(buffer, at) | 32) - 97, 26):
        at += 1
    for index in range(len(_NAMES) if at - start >= 3 else 0):
        same = 0
        while same < min(at - start, _NAMES.shape[1]) and byte_at(buffer, start + same) | 32 == _NAMES[index, same]:
            same += 1
        if same == at - start:
            return index + 1, _MONTH if index < 12 else _WEEKDAY, at
    return 0, 0, at


@inlined
def _after_separator(buffer: Bytes, at: int, end: int) -> int:
    return _after_spaces(buffer, at + (at < end and below(byte_at(buffer, at) - COMMA, 4)), end)  # one of , - . /


@inlined
def _after_spaces(buffer: Bytes, at: int, end: int) -> int:
    while at < end and byte_at(buffer, at) == SPACE:
        at += 1
    return at


@inlined
def _two_digits(buffer: Bytes, at: int, end: int, limit: int) -> int:
    """A value under the limit, or -1."""
    value = few_digits(buffer, at, 2) if at + 2 <= end else -1
    return value if value < limit else -1


@inlined
def _time_of_day(buffer: Bytes, at: int, end: int, rounds: bool) -> tuple[int, int, int]:
    size = 1 if byte_at(buffer, at + 1) == _COLON else 2
    hour, minute = few_digits(buffer, at, size), _two_digits(buffer, at + size + 1, end, 60)
    if hour | minute < 0 or hour > 23 or byte_at(buffer, at + size) != _COLON:
        return _BAD, 0, end
    status, micros, at = VALUE, minute * 60_000_000, at + size + 3
    if at < end and byte_at(buffer, at) == _COLON:
        status, seconds, at = _seconds(buffer, at + 1, end, rounds)
        micros += seconds
    # Newer systems put a narrow no-break space before AM and PM.
    mark = at + (3 if word_at(buffer, at) & 0xFFFFFF == 0xAF80E2 else byte_at(buffer, at) == SPACE)
    half = word_at(buffer, mark) & 0xFFFF | 0x2020
    if mark + 2 <= end and (half == _AM or half == _PM):
        status = status if 1 <= hour <= 12 else _BAD
        hour, at = hour % 12 + 12 * (half == _PM), mark + 2
    return status, hour * 3_600_000_000 + micros, at


@inlined
def _seconds(buffer: Bytes, at: int, end: int, rounds: bool) -> tuple[int, int, int]:
    second = _two_digits(buffer, at, end, 60)
    if second < 0:
        return _BAD, 0, end
    status, micros, at = VALUE, second * 1_000_000, at + 2
    if at < end and (byte_at(buffer, at) == POINT or byte_at(buffer, at) == COMMA):
        at, places = at + 1, 0
        while at < end and below(byte_at(buffer, at) - ZERO, 10):
            digit = byte_at(buffer, at) - ZERO
            if places < 6:
                micros += digit * POWERS_OF_TEN[5 - places]
            elif rounds:
                micros += places == 6 and digit >= 5
            elif digit:
                status = Fault.PRECISION_LOSS.value
            at, places = at + 1, places + 1
        if places == 0:
            return _BAD, 0, end
    return status, micros, at


@inlined
def _offset(buffer: Bytes, at: int, end: int) -> tuple[bool, int]:
    if at == end:
        return True, NO_OFFSET
    at += byte_at(buffer, at) == SPACE
    sign = byte_at(buffer, at)
    if sign != PLUS and sign != MINUS:
        name = folded(buffer, at, end)
        return name == _Z or name == _UTC or name == _GMT, 0
    hours, minutes, at = _two_digits(buffer, at + 1, end, 24), 0, at + 3
    if at < end:
        at += byte_at(buffer, at) == _COLON
        minutes, at = _two_digits(buffer, at, end, 60), at + 2
    micros = (hours * 60 + minutes) * 60_000_000
    return hours | minutes >= 0 and at == end, -micros if sign == MINUS else micros
