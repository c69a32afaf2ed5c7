"""Text: checking it, coding repeated values, and copying it into Arrow's buffers."""

from bulkfence.kernels.arrays import Bytes, Int32s, Int64s
from bulkfence.kernels.compiler import inlined, kernel, routine
from bulkfence.kernels.machine import (
    HIGH_BITS,
    below,
    bit_count,
    byte_at,
    copy,
    copy_64,
    differences,
    matches,
    multiply,
    shift_right,
    under,
    word_at,
)
from bulkfence.kernels.spans import length_of, start_of

DICTIONARY_ENTRIES = 1024
_SLOT_BITS = 12
DICTIONARY_SLOTS = 1 << _SLOT_BITS
_MOST_PROBES = 16
_ODD_MULTIPLIER = 0x2545F4914F6CDD1D


def word(text: str) -> int:
    """What `folded` returns for this lower-case word."""
    return int.from_bytes(text.encode(), "big")


@routine
def folded(buffer: Bytes, start: int, end: int) -> int:
    """A word of up to 8 ASCII characters as one number, whatever its letter case. -1 for anything else."""
    if end - start > 8:
        return -1
    packed = 0
    for at in range(start, end):
        byte = byte_at(buffer, at)
        if not 0 < byte < 128:
            return -1
        packed = packed << 8 | (byte | 32 if below(byte - 65, 26) else byte)
    return packed


@inlined
def is_ascii(buffer: Bytes, start: int, end: int) -> bool:
    """May say no because of the 7 bytes after `end`."""
    seen = 0
    for index in range((end - start + 7) >> 3):
        seen |= word_at(buffer, start + 8 * index)
    return seen & HIGH_BITS == 0


@routine
def characters(buffer: Bytes, start: int, end: int) -> int:
    """How many characters the bytes hold, or -1 unless they are UTF-8. Each mask has a bit for each of 64 bytes."""
    count, owed = end - start, 0
    for at in range(start, end, 64):
        inside = shift_right(-1, max(at + 64 - end, 0))
        high = ~under(buffer, at, 0x80) & inside
        if not high | owed:
            continue
        two, three = ~under(buffer, at, 0xC2) & inside, ~under(buffer, at, 0xE0) & inside
        four, following = ~under(buffer, at, 0xF0) & inside, high & under(buffer, at, 0xC0)
        wrong = following ^ (owed | two << 1 | three << 2 | four << 3) | high & ~following & ~two
        if three:
            # The second byte's range rules out overlong forms, surrogates and code points past U+10FFFF.
            low, lower = under(buffer, at + 1, 0xA0), under(buffer, at + 1, 0x90)
            odd = matches(buffer, at, 0xE0) & low | matches(buffer, at, 0xED) & ~low | ~under(buffer, at, 0xF5)
            wrong |= (odd | matches(buffer, at, 0xF0) & lower | matches(buffer, at, 0xF4) & ~lower) & inside
        if wrong:
            return -1
        count, owed = (
            count - bit_count(following),
            shift_right(two, 63) | shift_right(three, 62) | shift_right(four, 61),
        )
    return -1 if owed else count


@inlined
def same_bytes(buffer: Bytes, first: int, second: int, length: int) -> bool:
    while length > 32:
        if differences(buffer, first, second):
            return False
        first, second, length = first + 32, second + 32, length - 32
    return differences(buffer, first, second) & ((1 << length) - 1) == 0


@kernel
def encode(buffer: Bytes, spans: Bytes, codes: Int32s, slots: Int32s, entries: Int64s, size: int) -> int:
    """Number each span by its value in a dictionary of `size` entries. Returns the new size, or -1 when full."""
    for row in range(len(codes)):
        span = word_at(spans, 8 * row)
        start, length = start_of(span), length_of(span)
        short = min(length, 8)
        head = word_at(buffer, start) & ~(-1 << 4 * short << 4 * short)
        tail = word_at(buffer, start + length - short) & -(length >= 8)
        mixed = multiply(multiply(head ^ length, _ODD_MULTIPLIER) ^ tail, _ODD_MULTIPLIER)
        slot, probes = shift_right(mixed, 64 - _SLOT_BITS), 0
        while True:
            code = slots[slot & DICTIONARY_SLOTS - 1]
            known = entries[code & DICTIONARY_ENTRIES - 1]
            if code < 0 or (length_of(known) == length and same_bytes(buffer, start_of(known), start, length)):
                break
            slot, probes = slot + 1, probes + 1
        if code < 0:
            if size == DICTIONARY_ENTRIES or probes > _MOST_PROBES:
                return -1
            code, entries[size], slots[slot & DICTIONARY_SLOTS - 1] = size, span, size
            size += 1
        codes[row] = code
    return size


@kernel
def measure(spans: Int64s, offsets: Int32s) -> int:
    """Fill in Arrow's offsets for these spans, and return their total length."""
    total = offsets[0] = 0
    for row in range(len(spans)):
        total += length_of(spans[row])
        offsets[row + 1] = total
    return total


@kernel
def gather(buffer: Bytes, spans: Int64s, target: Bytes) -> None:
    at = 0
    for span in spans:
        if length_of(span) <= 64:
            copy_64(target, at, buffer, start_of(span))
        else:
            copy(target, at, buffer, start_of(span), length_of(span))
        at += length_of(span)
