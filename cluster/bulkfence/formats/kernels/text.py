"""Text: checking it, coding repeated values, and copying it into Arrow's buffers."""

from bulkfence.formats.arrays import Bytes, Int32s, Int64s
from bulkfence.formats.kernels.compiler import inlined, kernel, routine
from bulkfence.formats.kernels.machine import (
    HIGH_BITS,
    below,
    byte_at,
    copy,
    copy_64,
    differences,
    multiply,
    shift_right,
    word_at,
)
from bulkfence.formats.kernels.spans import length_of, start_of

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
def characters(buffer: Bytes, at: int, end: int) -> int:
    """How many characters the bytes hold, or -1 unless they are UTF-8."""
    count = 0
    while at < end:
        if word_at(buffer, at) & HIGH_BITS == 0:
            step = min(8, end - at)
            at, count = at + step, count + step
            continue
        lead = byte_at(buffer, at)
        size = 1 + (lead >= 0xC2) + (lead >= 0xE0) + (lead >= 0xF0)
        if lead >= 0x80:
            # The second byte's range rules out overlong forms, surrogates and code points past U+10FFFF.
            least = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
            most = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
            if size == 1 or lead > 0xF4 or at + size > end or not least <= byte_at(buffer, at + 1) <= most:
                return -1
            for index in range(2, size):
                if byte_at(buffer, at + index) & 0xC0 != 0x80:
                    return -1
        at, count = at + size, count + 1
    return count


@inlined
def same_bytes(buffer: Bytes, first: int, second: int, length: int) -> bool:
    while length > 32:
        if differences(buffer, first, second):
            return False
        first, second, length = first + 32, second + 32, length - 32
    return differences(buffer, first, second) & ((1 << length) - 1) == 0


@routine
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
