"""Lines, as every scanner sees them: LF, CRLF and CR each end one."""

from bulkfence.formats.arrays import Bytes, Int64s
from bulkfence.formats.kernels.compiler import inlined, routine
from bulkfence.formats.kernels.machine import byte_at, matches, trailing_zeros
from bulkfence.formats.kernels.spans import BODY_END, CR, END, FAULT, FAULT_COLUMN, FIELDS, LF, LINE, START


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
