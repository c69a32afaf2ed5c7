"""Avro's binary encoding, for records whose fields are not nested.

`words` has a row for each field and a column for each record. It holds a number's bits, or the span of some bytes.
"""

from bulkfence.kernels.arrays import Bytes, Int64s
from bulkfence.kernels.compiler import inlined, kernel
from bulkfence.kernels.machine import (
    HIGH_BITS,
    below,
    byte_at,
    byte_swap,
    copy,
    leading_zeros,
    shift_right,
    store_1,
    store_8,
    trailing_zeros,
    word_at,
)
from bulkfence.kernels.spans import length_of, span_of, start_of

# A field's row in `plan`. NULL_BRANCH is -1 unless the field is a union with null.
KIND, WIDTH, NULL_BRANCH = range(3)
# BITS and FIXED have WIDTH bytes. Only the encoder has DECIMAL, the span of Arrow's 16 bytes.
LONG, BITS, SIZED, FIXED, DECIMAL = range(5)
MOST_OVERHEAD = 11
"""The bytes that a value can take besides those of its span."""


@kernel
def decode_records(buffer: Bytes, at: int, end: int, plan: Int64s, words: Int64s, valid: Bytes) -> int:
    """Returns where the records end, or -1 if the bytes are not such records."""
    for row in range(words.shape[1]):
        for field in range(len(plan)):
            kind, size, value, is_valid = plan[field, KIND], plan[field, WIDTH], 0, True
            if plan[field, NULL_BRANCH] >= 0:
                branch, at = byte_at(buffer, at), at + 1
                if branch & ~2:
                    return -1
                is_valid = branch >> 1 != plan[field, NULL_BRANCH]
            if is_valid:
                if kind == LONG or kind == SIZED:
                    value, at = _read_long(buffer, at)
                if kind != LONG:
                    size = value if kind == SIZED else size
                    if not below(size, end + 1):
                        return -1
                    value, at = word_at(buffer, at) if kind == BITS else span_of(at, at + size), at + size
            if at > end:
                return -1
            words[field, row], valid[field, row] = value, is_valid
    return at


@inlined
def _read_long(buffer: Bytes, at: int) -> tuple[int, int]:
    word = word_at(buffer, at)
    bits = min(trailing_zeros(~word & HIGH_BITS) + 1, 64)
    value = word & shift_right(~HIGH_BITS, 64 - bits)
    value = value & 0x007F007F007F007F | (value & 0x7F007F007F007F00) >> 1
    value = value & 0x00003FFF00003FFF | (value & 0x3FFF00003FFF0000) >> 2
    value, at = value & 0x0FFFFFFF | (value >> 32) << 28, at + (bits >> 3)
    if not ~word & HIGH_BITS:
        ninth, at = byte_at(buffer, at), at + 1
        value |= (ninth & 127) << 56
        if ninth > 127:
            value, at = value | byte_at(buffer, at) << 63, at + 1
    return shift_right(value, 1) ^ -(value & 1), at


@kernel
def decode_decimals(buffer: Bytes, spans: Int64s, target: Int64s) -> bool:
    """From big-endian bytes to Arrow's two words. False if one needs more."""
    for row in range(len(spans)):
        start, size = start_of(spans[row]), length_of(spans[row])
        word = byte_swap(word_at(buffer, start)) if size else 0
        low, high = word >> 64 - 8 * min(max(size, 1), 8), word >> 63
        for at in range(start + 8, start + size):
            if high << 8 >> 8 != high:
                return False
            low, high = low << 8 | byte_at(buffer, at), high << 8 | shift_right(low, 56)
        target[2 * row], target[2 * row + 1] = low, high
    return True


@kernel
def encode_records(buffer: Bytes, plan: Int64s, words: Int64s, valid: Bytes, target: Bytes) -> int:
    """Returns their size. A union has null first."""
    at = 0
    for row in range(words.shape[1]):
        for field in range(len(plan)):
            kind, word = plan[field, KIND], words[field, row]
            if plan[field, NULL_BRANCH] >= 0:
                store_1(target, at, 2 * valid[field, row])
                at += 1
            if not valid[field, row]:
                continue
            if kind == LONG:
                at = _write_long(target, at, word)
            elif kind == BITS:
                store_8(target, at, word)
                at += plan[field, WIDTH]
            elif kind == SIZED:
                at = _write_long(target, at, length_of(word))
                copy(target, at, buffer, start_of(word), length_of(word))
                at += length_of(word)
            else:
                at = _write_decimal(target, at, word_at(buffer, start_of(word)), word_at(buffer, start_of(word) + 8))
    return at


@inlined
def _write_long(target: Bytes, at: int, value: int) -> int:
    value = value << 1 ^ value >> 63
    while not below(value, 128):
        store_1(target, at, value | 128)
        at, value = at + 1, shift_right(value, 7)
    store_1(target, at, value)
    return at + 1


@inlined
def _write_decimal(target: Bytes, at: int, low: int, high: int) -> int:
    is_wide = high != low >> 63
    first = high if is_wide else low
    size = (64 - leading_zeros(first ^ first >> 63) >> 3) + 1
    store_1(target, at, 2 * (size + 8 * is_wide))
    store_8(target, at + 1, byte_swap(first << 64 - 8 * size))
    store_8(target, at + 1 + size, byte_swap(low))
    return at + 1 + size + 8 * is_wide
