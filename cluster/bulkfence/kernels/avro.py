"""Avro's binary encoding.

A word is a number's bits, the span of some bytes, or how many items an array or a map has. A plan has a step for each
place in the schema, in the order in which they are written.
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
    multiply,
    shift_right,
    store_1,
    store_8,
    trailing_zeros,
    word_at,
)
from bulkfence.kernels.spans import length_of, span_of, start_of

# A step's row in `plan`. NULL_BRANCH is -1 unless it is a union with null. The encoder has only the first three.
KIND, WIDTH, NULL_BRANCH, LEVEL, JUMP, FIRST = range(6)
# BITS and FIXED have WIDTH bytes. Only the encoder has DECIMAL, the span of Arrow's 16 bytes.
LONG, BITS, SIZED, FIXED, DECIMAL = range(5)
# Only the decoder has these. The steps of a record's fields follow it. Those of an array's item, or of a map's key and
# value, stand between ITEMS and NEXT_ITEM, whose JUMP leads back to them. Any other JUMP leads past all that is nested.
RECORD, ITEMS, NEXT_ITEM = range(5, 8)
# A level's row in `levels`. The records are the rows of level 0, and the items of each ITEMS those of another.
ROOM, ROWS, _LEFT_IN_BLOCK, _OUTER_ROW = range(4)
LEVEL_SLOTS = 4
MOST_OVERHEAD = 11
"""The bytes that a value can take besides those of its span."""


@kernel
def decode_records(
    buffer: Bytes, end: int, plan: Int64s, levels: Int64s, words: Int64s, valid: Bytes, edges: Int64s
) -> int:
    """Decodes from `edges[0]` until a level is full. Returns how many records are whole, or -1 if they are damaged.

    `words` and `valid` start as zeros. A step has its level's rows in them from its FIRST on.
    """
    at = edges[0]
    for record in range(levels[0, ROOM]):
        step, row, levels[0, ROWS] = 0, record, record + 1
        while step < len(plan):
            kind, size = plan[step, KIND], plan[step, WIDTH]
            if kind == NEXT_ITEM:
                level = levels[plan[step, LEVEL]]
                if not level[_LEFT_IN_BLOCK]:
                    level[_LEFT_IN_BLOCK], at = _read_count(buffer, at)
                    if at > end or not below(level[_LEFT_IN_BLOCK], end - at + 1):  # each item takes a byte or more
                        return -1
                    words[plan[plan[step, JUMP] - 1, FIRST] + level[_OUTER_ROW]] += level[_LEFT_IN_BLOCK]
                if not level[_LEFT_IN_BLOCK]:
                    step, row = step + 1, level[_OUTER_ROW]
                elif level[ROWS] == level[ROOM]:
                    return record
                else:
                    step, row = plan[step, JUMP], level[ROWS]
                    level[ROWS], level[_LEFT_IN_BLOCK] = row + 1, level[_LEFT_IN_BLOCK] - 1
                continue
            if plan[step, NULL_BRANCH] >= 0:
                branch, at = byte_at(buffer, at), at + 1
                if branch & ~2 or at > end:
                    return -1
                if branch >> 1 == plan[step, NULL_BRANCH]:
                    step = plan[step, JUMP]
                    continue
            place, value = plan[step, FIRST] + row, 0
            if kind == LONG or kind == SIZED:
                value, at = _read_long(buffer, at)
            if kind == ITEMS:
                step = plan[step, JUMP] - 2
                levels[plan[step + 1, LEVEL], _OUTER_ROW] = row
            elif kind != LONG and kind != RECORD:
                size = value if kind == SIZED else size
                if not below(size, end + 1):
                    return -1
                value, at = word_at(buffer, at) if kind == BITS else span_of(at, at + size), at + size
            if at > end:
                return -1
            words[place], valid[place], step = value, 1, step + 1
        edges[record + 1] = at
    return int(levels[0, ROOM])


@inlined
def _read_count(buffer: Bytes, at: int) -> tuple[int, int]:
    """How many items a block has. If that is written as negative, its size in bytes follows."""
    count, at = _read_long(buffer, at)
    return (count, at) if count >= 0 else (multiply(count, -1), _read_long(buffer, at)[1])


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
    """Returns their size. `words` has a row for each field and a column for each record. A union has null first."""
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
