"""What scanners hand to converters.

A span is one field in one integer: its start in the buffer, a flag for "was quoted", and its length.
An empty span without the flag is NULL. A scanner writes a field that has escapes again, without them,
into the buffer's scratch half, so that converters only ever see plain bytes.
"""

from bulkfence.kernels.compiler import inlined

MAX_RECORD_BYTES = 16 << 20
QUOTED = 1 << 31

# The rows of `records`, which has a column for each record of a batch.
START, BODY_END, END, LINE, FAULT, FAULT_COLUMN, FAULT_SPAN, FIELDS = range(8)
RECORD_ROWS = 8

# The slots of `cursor`, a scanner's state between calls.
POSITION, LINES, SKIPPED, MULTILINE, SCRATCH, STARVED, FIELD_START, REACHED = range(8)
CURSOR_SLOTS = 8

# Where a scanner was when its bytes ran out in mid-record: the values of `cursor[STARVED]`.
IN_FIELD, IN_QUOTES, IN_BAD_LINE = 1, 2, 3

# What a converter returns instead of a fault.
VALUE, NULL = 0, -1

LF, CR, TAB, SPACE = 10, 13, 9, 32


@inlined
def span_of(start: int, end: int) -> int:
    return start | (end - start) << 32


@inlined
def start_of(span: int) -> int:
    return span & (QUOTED - 1)


@inlined
def length_of(span: int) -> int:
    return span >> 32


@inlined
def is_null(span: int) -> bool:
    return span < QUOTED
