"""The scanner for delimited text. It visits only the bytes that can mean something, found 64 at a time."""

from bulkfence.kernels.arrays import Bytes, Int64s
from bulkfence.kernels.compiler import inlined, kernel, routine
from bulkfence.kernels.lines import blank_until, end_of_line, is_spaces, keep_record, line_end_size
from bulkfence.kernels.machine import add, byte_at, copy_64, matches, store_1, store_8, trailing_zeros
from bulkfence.kernels.spans import (
    CR,
    FIELD_START,
    IN_BAD_LINE,
    IN_FIELD,
    IN_QUOTES,
    LF,
    LINES,
    MAX_RECORD_BYTES,
    MULTILINE,
    POSITION,
    QUOTED,
    REACHED,
    SCRATCH,
    SKIPPED,
    STARVED,
    length_of,
    span_of,
    start_of,
)
from bulkfence.tables.faults import Fault

# The slots of `dialect`. The delimiter's bytes come last.
QUOTE, ESCAPE, SINGLE_LINE, PAD, DELIMITER = range(5)
UNUSED = LF
"""Stands for no quote or no escape: a line feed is always taken for a line end first."""

_WHOLE, _UNFINISHED, _BAD_QUOTE = range(3)


@kernel
def scan_delimited(
    buffer: Bytes,
    stop: int,
    end: int,
    final: bool,
    dialect: Int64s,
    cursor: Int64s,
    spans: Int64s,
    records: Int64s,
    first: int,
    room: int,
) -> int:
    """Scan up to `room` records that start before `stop`, and return how many.

    `buffer[end]` holds a line feed, so that every search ends. `final` says that the file ends there too.
    `spans` has a row for each field and a column for each record; `records` is filled from column `first`.
    """
    delimiter, width = dialect[DELIMITER], len(dialect) - DELIMITER
    quote, escape = dialect[QUOTE], dialect[ESCAPE]
    fields, stride = spans.shape[0], 8 * spans.shape[1]
    position, line, count, content_at = cursor[POSITION], cursor[LINES], 0, 0

    while count < room and position < stop:
        base, mask = position, _marks(buffer, position, delimiter, quote, escape)
        start, field, slot, surplus, breaks = position, 0, 8 * count, 0, 0
        outcome, escaped, in_quotes, scratch = _WHOLE, False, False, cursor[SCRATCH]
        while True:
            at, base, mask = _next_mark(buffer, base, mask, delimiter, quote, escape)
            byte = byte_at(buffer, at)
            span = span_of(start, at)
            if byte != delimiter or width > 1:
                if at < start:
                    continue
                if byte == LF or byte == CR or _is_delimiter(buffer, at, dialect):
                    pass
                elif byte == quote and at == start:
                    while True:
                        at, base, mask = _next_mark(buffer, base, mask, delimiter, quote, escape)
                        byte = byte_at(buffer, at)
                        if at >= end - width and (at >= end or not final):
                            outcome, in_quotes = (_BAD_QUOTE if final else _UNFINISHED), True
                            break
                        if byte == LF or byte == CR:
                            breaks += line_end_size(buffer, at, end) == 1
                            if dialect[SINGLE_LINE]:
                                outcome = _BAD_QUOTE
                                break
                        elif byte == quote or byte == escape:
                            following = byte_at(buffer, at + 1)
                            if byte == quote and following != quote:
                                break
                            if following == quote or following == escape != UNUSED:
                                at, base, mask = _next_mark(buffer, base, mask, delimiter, quote, escape)
                            escaped = True
                    if outcome != _WHOLE:
                        break
                    span = span_of(start + 1, at) | QUOTED
                    at += 1
                    byte = byte_at(buffer, at)
                    if byte != LF and byte != CR and not _is_delimiter(buffer, at, dialect):
                        outcome = _BAD_QUOTE
                        break
                    at, base, mask = _next_mark(buffer, base, mask, delimiter, quote, escape)
                else:
                    if byte == escape:
                        following = byte_at(buffer, at + 1)
                        if at + 1 >= end and not final:
                            outcome = _UNFINISHED
                            break
                        if following == delimiter or following == escape:
                            at, base, mask = _next_mark(buffer, base, mask, delimiter, quote, escape)
                        escaped = True
                    continue
            if escaped:
                span, scratch = _unescape(buffer, span, scratch, dialect)
                escaped = False
            if field < fields:
                store_8(spans, slot, span)
            else:
                surplus |= length_of(span)
            field += 1
            slot += stride
            if byte != delimiter:
                break
            start = at + width

        if outcome == _BAD_QUOTE:
            at, breaks, scratch = end_of_line(buffer, position), 0, cursor[SCRATCH]
        # A carriage return at the very end may be half of a line end.
        if outcome == _UNFINISHED or (not final and at + (byte_at(buffer, at) == CR) >= end):
            cursor[STARVED] = IN_BAD_LINE if outcome == _BAD_QUOTE else IN_QUOTES if in_quotes else IN_FIELD
            cursor[FIELD_START], cursor[REACHED] = start, at
            break
        after = at + line_end_size(buffer, at, end)

        fault = 0
        if outcome == _BAD_QUOTE:
            fault = Fault.BAD_QUOTE.value
        elif fields == 1 and at == position:
            # A blank line is a one-column file's NULL, except among the blank lines at its end.
            content_at = max(content_at, position)
            content_at = blank_until(buffer, content_at, end)
            if content_at == end and end - position < MAX_RECORD_BYTES:
                if not final:
                    cursor[STARVED] = IN_FIELD
                    break
                fault = -1
        elif at - position == (field - 1) * width or (field < fields and is_spaces(buffer, position, at)):
            fault = -1
        elif surplus or (field < fields and not dialect[PAD]):
            fault = Fault.FIELD_COUNT.value
        if fault < 0:
            cursor[SKIPPED] += 1
        else:
            for missing in range(0 if fault else field, fields):
                spans[missing, count] = 0
            keep_record(records, first + count, position, at, after, line, fault, field)
            cursor[MULTILINE] += breaks > 0
            cursor[SCRATCH] = scratch
            count += 1
        position, line = after, line + 1 + breaks

    cursor[POSITION], cursor[LINES] = position, line
    return count


@inlined
def _marks(buffer: Bytes, at: int, delimiter: int, quote: int, escape: int) -> int:
    line_ends = matches(buffer, at, LF) | matches(buffer, at, CR)
    return line_ends | matches(buffer, at, delimiter) | matches(buffer, at, quote) | matches(buffer, at, escape)


@inlined
def _next_mark(buffer: Bytes, base: int, mask: int, delimiter: int, quote: int, escape: int) -> tuple[int, int, int]:
    while mask == 0:
        base += 64
        mask = _marks(buffer, base, delimiter, quote, escape)
    return base + trailing_zeros(mask), base, mask & add(mask, -1)


@inlined
def _is_delimiter(buffer: Bytes, at: int, dialect: Int64s) -> bool:
    for index in range(len(dialect) - DELIMITER):
        if byte_at(buffer, at + index) != dialect[DELIMITER + index]:
            return False
    return True


@routine
def _unescape(buffer: Bytes, span: int, scratch: int, dialect: Int64s) -> tuple[int, int]:
    """An escape character makes a quote, a delimiter or itself plain. Before anything else it is text."""
    quote, escape = dialect[QUOTE], dialect[ESCAPE]
    at, target = start_of(span), scratch
    end = at + length_of(span)
    while at < end:
        run = min(trailing_zeros(matches(buffer, at, quote) | matches(buffer, at, escape)), end - at)
        copy_64(buffer, target, buffer, at)
        at, target = at + run, target + run
        if run == 64 or at == end:
            continue
        byte, following = byte_at(buffer, at), byte_at(buffer, at + 1)
        doubled = byte == quote and span & QUOTED != 0
        special = following == quote != UNUSED or following == escape or following == dialect[DELIMITER]
        if at + 1 < end and (doubled or (byte == escape != UNUSED and special)):
            at, byte = at + 1, following
        store_1(buffer, target, byte)
        at, target = at + 1, target + 1
    return span_of(scratch, target) | span & QUOTED, target
