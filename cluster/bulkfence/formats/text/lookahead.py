"""Scans a text file's records before it is loaded, without converting them, for as long as the caller needs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bulkfence.formats.io.streams import Content
from bulkfence.formats.text.scanner import WINDOW_BYTES, Scanner, new_cursor
from bulkfence.formats.text.window import Window
from bulkfence.kernels import spans as s
from bulkfence.kernels.arrays import Int64s
from bulkfence.sizes import KIB, MIB

FIRST_WINDOW, _USUAL_WINDOW = 64 * KIB, 4 * MIB
_BLOCK_FIELDS = 1 << 14


class Block(NamedTuple):
    """Some scanned records.

    The first `size` columns of `spans` and `records` are filled, until the next block is asked for.
    """

    window: Window
    spans: Int64s
    records: Int64s
    size: int
    ends_window: bool


def scan_ahead(content: Content, offset: int, scanner: Scanner) -> Iterator[Block]:
    """Scans the records from `offset` on.

    Windows start small, since most callers stop early. A record over the size limit is passed over.
    """
    room = max(_BLOCK_FIELDS // scanner.fields, 16)
    spans, records = np.empty((scanner.fields, room), np.int64), np.empty((s.RECORD_ROWS, room), np.int64)
    window, position, size = Window(content, offset), 0, FIRST_WINDOW
    while not window.is_exhausted:
        window.slide(position, size)
        cursor, ends_window = new_cursor(window), window.end == 0
        while not ends_window:
            count = scanner.scan(window, window.end, cursor, spans, records, 0, room)
            ends_window = bool(cursor[s.POSITION] >= window.end or cursor[s.STARVED])
            if count:
                yield Block(window, spans, records, count, ends_window)
        position = int(cursor[s.POSITION])
        if position == 0 and window.end == WINDOW_BYTES:
            if (oversized := scanner.follow(content, window.offset)) is None:
                return
            window = Window(content, oversized.end)
        size = min(4 * size, _USUAL_WINDOW if position else WINDOW_BYTES)
