"""Dates and timestamps in ISO 8601, in the years 1 to 9999."""

import numpy as np

from bulkfence.formats.arrays import Bytes
from bulkfence.formats.faults import Fault
from bulkfence.formats.kernels.compiler import inlined, routine
from bulkfence.formats.kernels.machine import HIGH_BITS, add, below, byte_at, shift_right, word_at
from bulkfence.formats.kernels.numbers import MINUS, PLUS, POINT, POWERS_OF_TEN, ZERO, few_digits
from bulkfence.formats.kernels.spans import SPACE, VALUE
from bulkfence.formats.kernels.text import folded, word

NO_DAY = 1 << 40
MICROS_PER_DAY = 86_400_000_000
FIRST_DAY, LAST_DAY = -719_162, 2_932_896

_COLON, _COMMA, _LOWER_T = b":,t"
_Z, _UTC, _GMT = word("z"), word("utc"), word("gmt")
_BAD = Fault.BAD_DATETIME.value

_NEW_YEARS = np.arange("0000", "10001", dtype="datetime64[Y]").astype("datetime64[D]").astype(np.int32)
_MONTH_STARTS = np.array(
    [np.cumsum([0, 31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]) for february in (28, 29)], np.int32
)
_ISO_DATE = int.from_bytes(b"0000-00-", "little")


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
def plain_date(buffer: Bytes, start: int) -> int:
    """Ten bytes as YYYY-MM-DD, or NO_DAY."""
    head = word_at(buffer, start) ^ _ISO_DATE
    day = shift_right(word_at(buffer, start + 2), 48) ^ 0x3030
    if (add(head, 0x7F76767F76767676) | head | (day + 0x7676) | day) & HIGH_BITS:
        return NO_DAY
    pairs = head * 10 + (head >> 8)
    return day_number((pairs & 255) * 100 + (pairs >> 16 & 255), pairs >> 40 & 255, (day & 255) * 10 + (day >> 8))


@routine
def moment(buffer: Bytes, at: int, end: int, rounds: bool) -> tuple[int, int, int, int]:
    """(status, day, microseconds into it, microseconds east of UTC)."""
    day = plain_date(buffer, at) if end - at >= 10 else NO_DAY
    at += 10
    if day == NO_DAY:
        return _BAD, 0, 0, 0
    if at == end:
        return VALUE, day, 0, 0
    if byte_at(buffer, at) != SPACE and byte_at(buffer, at) | 32 != _LOWER_T:
        return _BAD, 0, 0, 0
    status, micros, at = _time_of_day(buffer, at + 1, end, rounds)
    well_formed, offset = _offset(buffer, at, end)
    return status if well_formed else _BAD, day, micros, offset


@inlined
def _two_digits(buffer: Bytes, at: int, end: int, limit: int) -> int:
    """A value under the limit, or -1."""
    value = few_digits(buffer, at, 2) if at + 2 <= end else -1
    return value if value < limit else -1


@inlined
def _time_of_day(buffer: Bytes, at: int, end: int, rounds: bool) -> tuple[int, int, int]:
    hour, minute = _two_digits(buffer, at, end, 24), _two_digits(buffer, at + 3, end, 60)
    if hour | minute < 0 or byte_at(buffer, at + 2) != _COLON:
        return _BAD, 0, end
    status, micros, at = VALUE, (hour * 60 + minute) * 60_000_000, at + 5
    if at == end or byte_at(buffer, at) != _COLON:
        return status, micros, at
    second = _two_digits(buffer, at + 1, end, 60)
    if second < 0:
        return _BAD, 0, end
    micros, at = micros + second * 1_000_000, at + 3
    if at < end and (byte_at(buffer, at) == POINT or byte_at(buffer, at) == _COMMA):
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
        return True, 0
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
