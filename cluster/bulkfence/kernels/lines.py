"""Lines, as every scanner sees them: LF, CRLF and CR each end one."""

from bulkfence.kernels.arrays import Bytes, Int64s
from bulkfence.kernels.compiler import inlined, kernel, routine
from bulkfence.kernels.machine import bit_count, byte_at, matches, trailing_zeros
from bulkfence.kernels.spans import (
    BODY_END,
    CR,
    END,
    FAULT,
    FAULT_COLUMN,
    FIELDS,
    IN_FIELD,
    LF,
    LINE,
    SPACE,
    START,
    STARVED,
    TAB,
)


@inlined
def end_of_line(buffer: Bytes, at: int) -> int:
    while True:
        mask = matches(buffer, at, LF) | matches(buffer, at, CR)
        if mask:
            return at + trailing_zeros(mask)
        at += 64


@inlined
def line_end_size(buffer: Bytes, at: int, end: int) -> int:
    if at >= end:
        return 0
    return 2 if byte_at(buffer, at) == CR and at + 1 < end and byte_at(buffer, at + 1) == LF else 1


@routine
def blank_until(buffer: Bytes, at: int, end: int) -> int:
    while at < end and (buffer[at] == LF or buffer[at] == CR):
        at += 1
    return at


@inlined
def keep_record(
    records: Int64s, index: int, start: int, body_end: int, end: int, line: int, fault: int, fields: int
) -> None:
    records[START, index], records[BODY_END, index], records[END, index] = start, body_end, end
    records[LINE, index], records[FIELDS, index] = line, fields
    records[FAULT, index], records[FAULT_COLUMN, index] = fault, -1


@inlined
def next_line(buffer: Bytes, start: int, end: int, final: bool, cursor: Int64s) -> tuple[int, int]:
    """(where the line's text ends, where the next begins). The second is -1 if more bytes are needed to tell."""
    at = end_of_line(buffer, start)
    if not final and at + (byte_at(buffer, at) == CR) >= end:
        cursor[STARVED] = IN_FIELD
        return at, -1
    return at, at + line_end_size(buffer, at, end)


@routine
def is_spaces(buffer: Bytes, start: int, end: int) -> bool:
    for at in range(start, end):
        if buffer[at] != SPACE and buffer[at] != TAB:
            return False
    return True


@kernel
def line_ends_in(buffer: Bytes, size: int) -> int:
    """How many line ends have their last byte among the first `size`. The buffer also holds the byte after those."""
    count, whole = 0, size - size % 64
    for at in range(0, whole, 64):
        count += bit_count(matches(buffer, at, LF) | (matches(buffer, at, CR) & ~matches(buffer, at + 1, LF)))
    for at in range(whole, size):
        count += buffer[at] == LF or (buffer[at] == CR and buffer[at + 1] != LF)
    return count
