"""Writes a field of delimited text again, without its escapes and doubled quotes."""

from bulkfence.kernels.arrays import Bytes, Int64s
from bulkfence.kernels.compiler import inlined, routine
from bulkfence.kernels.machine import add, below, byte_at, copy_64, matches, shift_right, store_1, trailing_zeros
from bulkfence.kernels.spans import LF, QUOTED, length_of, span_of, start_of
from bulkfence.kernels.syntax import (
    DELIMITER,
    ESCAPE,
    ESCAPES,
    ESCAPES_ALL,
    ESCAPES_MARKS,
    IS_EXPORTER,
    IS_POSTGRES,
    LETTERS,
    MARKERS,
    QUOTE,
    UNUSED,
    has_text,
)

_N, _X, _ZERO, _A = b"Nx0a"


@routine
def unescape(buffer: Bytes, span: int, scratch: int, syntax: Int64s) -> tuple[int, int]:
    """The field's new span, and where the free scratch space then starts."""
    quote, escape = syntax[QUOTE], syntax[ESCAPE]
    at, target = start_of(span), scratch
    end = at + length_of(span)
    if syntax[IS_EXPORTER] and not span & QUOTED and _spells_null(buffer, at, end, syntax):
        return 0, scratch
    for base in range(at, end, 64):
        stop, marks = min(base + 64, end), matches(buffer, base, quote) | matches(buffer, base, escape)
        marks &= shift_right(-1, base + 64 - stop)
        while marks:
            mark, marks = base + trailing_zeros(marks), marks & add(marks, -1)
            if mark >= at:
                copy_64(buffer, target, buffer, at)
                target += mark - at
                byte, at = _meaning(buffer, mark, end, span & QUOTED != 0, syntax)
                store_1(buffer, target, byte)
                at, target = at + 1, target + 1
        if at < stop:
            copy_64(buffer, target, buffer, at)
            at, target = stop, target + stop - at
    # Scratch space is checked for UTF-8 as a whole, so the halves of a character must not meet across two fields.
    store_1(buffer, target, LF)
    # As in quotes, what an exporter has escaped is no marker of NULL.
    return span_of(scratch, target) | span & QUOTED | QUOTED * syntax[IS_EXPORTER], target + 1


@inlined
def _meaning(buffer: Bytes, at: int, end: int, is_quoted: bool, syntax: Int64s) -> tuple[int, int]:
    """The byte that a quote or an escape stands for, and the last of the bytes that spell it."""
    quote, byte, following = syntax[QUOTE], byte_at(buffer, at), byte_at(buffer, at + 1)
    if at + 1 == end or byte == UNUSED:
        return byte, at
    if byte == quote:
        return byte, at + is_quoted
    if syntax[ESCAPES] == ESCAPES_ALL:
        return _escaped_byte(buffer, at + 1, end, syntax)
    is_delimiter = following == syntax[DELIMITER + 1] and syntax[ESCAPES] == ESCAPES_MARKS
    if following == quote != UNUSED or following == syntax[ESCAPE] or is_delimiter:
        return following, at + 1
    return byte, at


@inlined
def _spells_null(buffer: Bytes, start: int, end: int, syntax: Int64s) -> bool:
    is_pair = end - start == 2 and byte_at(buffer, start) == syntax[ESCAPE]
    if is_pair and byte_at(buffer, start + 1) == _N and syntax[ESCAPES] == ESCAPES_ALL:
        return True
    slot = MARKERS
    while slot < len(syntax):
        if syntax[slot] == end - start and has_text(buffer, start, end, syntax, slot):
            return True
        slot += 1 + syntax[slot]
    return False


@inlined
def _escaped_byte(buffer: Bytes, at: int, end: int, syntax: Int64s) -> tuple[int, int]:
    """What the bytes after an escape stand for, and where the last of them is. PostgreSQL has octal and hex."""
    byte = byte_at(buffer, at)
    if syntax[IS_POSTGRES]:
        first, base = (at + 1, 16) if byte == _X else (at, 8)
        value, after = 0, first
        while after < min(at + 3, end) and _digit(byte_at(buffer, after)) < base:
            value, after = value * base + _digit(byte_at(buffer, after)), after + 1
        if after > first:
            return value & 0xFF, after - 1
    return syntax[LETTERS + byte], at


@inlined
def _digit(byte: int) -> int:
    if below(byte - _ZERO, 10):
        return byte - _ZERO
    return (byte | 32) - _A + 10 if below((byte | 32) - _A, 6) else 16
