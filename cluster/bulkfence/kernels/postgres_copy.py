"""PostgreSQL's binary COPY format, a column at a time. `ends` has where each row has been written up to."""

from bulkfence.kernels.arrays import Bytes, Int32s, Int64s
from bulkfence.kernels.compiler import inlined, kernel
from bulkfence.kernels.machine import byte_swap, copy, store_2, store_4, store_8
from bulkfence.kernels.numbers import POWERS_OF_TEN

_NEGATIVE = 0x4000


@inlined
def _put_length(target: Bytes, at: int, length: int) -> None:
    store_4(target, at, byte_swap(length << 32))


@inlined
def _put_short(target: Bytes, at: int, value: int) -> None:
    store_2(target, at, byte_swap(value << 48))


@kernel
def put_words(target: Bytes, ends: Int64s, valid: Bytes, words: Int64s, width: int) -> None:
    for row in range(len(ends)):
        at, swapped = ends[row], byte_swap(words[row] << 64 - 8 * width)
        _put_length(target, at, width if valid[row] else -1)
        if valid[row] and width == 8:
            store_8(target, at + 4, swapped)
        elif valid[row]:
            for index in range(width):
                target[at + 4 + index] = swapped >> 8 * index
        ends[row] = at + 4 + width * valid[row]


@kernel
def put_bytes(target: Bytes, ends: Int64s, valid: Bytes, offsets: Int32s, data: Bytes) -> None:
    for row in range(len(ends)):
        length = (offsets[row + 1] - offsets[row]) * valid[row]
        _put_length(target, ends[row], length if valid[row] else -1)
        copy(target, ends[row] + 4, data, offsets[row], length)
        ends[row] += 4 + length


@kernel
def put_numerics(target: Bytes, ends: Int64s, valid: Bytes, words: Int64s, scale: int, whole: int, places: int) -> None:
    """Each has `whole` and then `places` digits in base 10,000. The server drops the zeros at either end."""
    size, odd = 8 + 2 * (whole + places), POWERS_OF_TEN[scale % 4]
    for row in range(len(ends)):
        at = ends[row]
        _put_length(target, at, size if valid[row] else -1)
        ends[row] = at + 4 + size * valid[row]
        if valid[row]:
            _put_short(target, at + 4, whole + places)
            _put_short(target, at + 6, whole - 1)
            _put_short(target, at + 8, _NEGATIVE * (words[row] < 0))
            _put_short(target, at + 10, scale)
            rest, place = abs(words[row]), at + 2 + size
            if odd > 1:
                _put_short(target, place, rest % odd * (10_000 // odd))
                rest, place = rest // odd, place - 2
            while place >= at + 12:
                _put_short(target, place, rest % 10_000)
                rest, place = rest // 10_000, place - 2
