"""Correctly rounded floating-point numbers.

Three steps, each for what the one before cannot prove: one exact multiplication or division (Clinger),
a 128-bit product with a power of five (Eisel and Lemire), and the C library.
"""

import math

import numpy as np

from bulkfence.kernels.arrays import Bytes
from bulkfence.kernels.compiler import inlined, routine
from bulkfence.kernels.machine import (
    add,
    below,
    byte_at,
    c_double,
    c_single,
    double_bits,
    from_bits,
    leading_zeros,
    matches,
    multiply,
    multiply_high,
    shift_right,
    single_bits,
    store_1,
    trailing_zeros,
)
from bulkfence.kernels.numbers import MINUS, PLUS, POWERS_OF_TEN, ZERO, digits, next_significant, read_number
from bulkfence.kernels.spans import VALUE
from bulkfence.kernels.text import folded, word
from bulkfence.tables.faults import Fault

_DECIDING_DIGITS = 770  # past these, only whether any digit is non-zero can change a double
WORKSPACE_BYTES = _DECIDING_DIGITS + 16

_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_LEAST_POWER, _MOST_POWER = -342, 308
_SMALLEST_NORMAL_SINGLE = 2.0**-126
_LARGEST_SINGLE = float(np.finfo(np.float32).max)
_INF, _INFINITY, _NAN = word("inf"), word("infinity"), word("nan")


def _top_128_bits(power: int) -> tuple[int, int]:
    scaled: int = 5**power << 128 if power >= 0 else (1 << 1024) // 5**-power
    top = scaled >> scaled.bit_length() - 128
    return divmod(top, 1 << 64)


_FIVES = np.array([_top_128_bits(power) for power in range(_LEAST_POWER, _MOST_POWER + 1)], np.uint64)
_FIVES = _FIVES.view(np.int64)


@inlined
def plain_float(buffer: Bytes, start: int, length: int, mark: int, single: bool) -> tuple[bool, int]:
    """The usual spelling: an optional minus, and up to 19 digits around the mark. False sends it to `floating`."""
    negative = byte_at(buffer, start) == MINUS
    start, length = start + negative, length - negative
    whole = min(trailing_zeros(matches(buffer, start, mark)), length)
    places = max(length - whole - 1, 0)
    significand, fraction = (
        digits(buffer, start, whole),
        digits(buffer, start + whole + 1, places) if whole < length else 0,
    )
    if significand | fraction < 0 or whole + places > 19:
        return False, 0
    significand = add(multiply(significand, POWERS_OF_TEN[places]), fraction)
    value = _nearest(significand, -places) if significand else 0.0
    if value < 0 or (single and significand != 0 and not _narrows_safely(value)):
        return False, 0
    return True, _bits(-value if negative else value, single)


@inlined
def _bits(value: float, single: bool) -> int:
    return single_bits(value) if single else double_bits(value)


@inlined
def floating(buffer: Bytes, start: int, end: int, single: bool, workspace: Bytes) -> tuple[int, int]:
    """(status, the number's IEEE bits)."""
    well_formed, negative, significand, count, exponent = read_number(buffer, start, end)
    if not well_formed:
        signed = negative or byte_at(buffer, start) == PLUS
        name = folded(buffer, start + signed, end)
        if name != _INF and name != _INFINITY and name != _NAN:
            return Fault.BAD_CHARACTER.value, 0
        value = math.nan if name == _NAN else math.inf
    else:
        value = 0.0 if count == 0 else _nearest(significand, exponent) if count <= 19 else -1.0
        if value < 0 or (single and count > 0 and not _narrows_safely(value)):
            value = _by_the_c_library(buffer, start, count, exponent, single, workspace)
            if value == math.inf:
                return Fault.NUMERIC_OVERFLOW.value, 0
    return VALUE, _bits(-value if negative else value, single)


@inlined
def _nearest(digits: int, power: int) -> float:
    """The double nearest to digits * 10**power, or -1 where that takes more than 128 bits to tell."""
    # Printed doubles have 16 or 17 digits, on either side of 2**53 at random. They all take the same way.
    if below(digits, 10**14) and -22 <= power <= 22:
        return _by_one_operation(digits, power)
    value = _by_product(digits, power)
    return value if value >= 0 else _by_one_operation(digits, power)


@inlined
def _by_one_operation(digits: int, power: int) -> float:
    if not (below(digits, 1 << 53) and -22 <= power <= 22):
        return -1.0
    return float(digits * _EXACT_POWERS[power] if power >= 0 else digits / _EXACT_POWERS[-power])


@inlined
def _by_product(digits: int, power: int) -> float:
    if not _LEAST_POWER <= power <= _MOST_POWER:
        return -1.0
    shift = leading_zeros(digits)
    digits <<= shift
    five_high, five_low = _FIVES[power - _LEAST_POWER, 0], _FIVES[power - _LEAST_POWER, 1]
    partial = multiply(digits, five_high)
    low = add(partial, multiply_high(digits, five_low))
    high = add(multiply_high(digits, five_high), below(low, partial))
    # The true product lies less than two units of `low` above this one. Give up near any rounding edge.
    tail = high & 0x1FF
    if below(add(low, 2), 3) and tail == (0x1FF if low else 0):
        return -1.0
    top = shift_right(high, 63)
    mantissa = (shift_right(high, 9 + top) + 1) >> 1
    biased = (217_706 * power >> 16) + 1086 + top - shift  # 217706 / 2**16 is log2(10)
    if not 0 < biased < 2046:
        return -1.0
    return from_bits((biased - 1 << 52) + mantissa)


@inlined
def _narrows_safely(value: float) -> bool:
    """Rounding twice goes wrong only where the double lies exactly between two singles."""
    halfway = double_bits(value) & 0x1FFFFFFF == 0x10000000
    return not halfway and _SMALLEST_NORMAL_SINGLE <= value <= _LARGEST_SINGLE


@routine
def _by_the_c_library(buffer: Bytes, at: int, count: int, exponent: int, single: bool, workspace: Bytes) -> float:
    """Spelled again as digits and an exponent: without a decimal point, the locale has no say."""
    size = 0
    for index in range(count):
        at = next_significant(buffer, at, index == 0) + 1
        if index < _DECIDING_DIGITS or (size == _DECIDING_DIGITS and buffer[at - 1] != ZERO):
            workspace[size] = buffer[at - 1]
            size += 1
    exponent += count - size
    store_1(workspace, size, ord("e"))
    store_1(workspace, size + 1, MINUS if exponent < 0 else PLUS)
    magnitude = min(abs(exponent), 9999)
    for place in range(4):
        store_1(workspace, size + 5 - place, ZERO + magnitude % 10)
        magnitude //= 10
    store_1(workspace, size + 6, 0)
    return c_single(workspace, 0) if single else c_double(workspace, 0)
