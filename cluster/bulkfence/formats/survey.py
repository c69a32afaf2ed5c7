"""Reads on through a text file, counting what its values look like."""

from collections.abc import Iterator, Sequence

import numpy as np

from bulkfence.formats.columns import null_markers
from bulkfence.formats.kernels import spans as s
from bulkfence.formats.kernels import survey as k
from bulkfence.formats.kernels.convert import RESPELLED_BYTES
from bulkfence.formats.scanner import WINDOW_BYTES, Scanner, new_cursor
from bulkfence.formats.source import Source
from bulkfence.formats.streams import Content
from bulkfence.formats.window import Window
from bulkfence.sizes import KIB, MIB
from bulkfence.tables.reading import Reading

FIRST_LOOK = 64 * KIB
_BLOCK_FIELDS = 1 << 14


class Survey:
    def __init__(
        self, content: Content, source: Source, scanner: Scanner, reading: Reading, sought: Sequence[int]
    ) -> None:
        """`sought` says, for each field, what to look for. It may be changed between steps."""
        self._content, self._source, self._scanner, self._markers = content, source, scanner, null_markers(reading)
        self.sought = np.array(sought, np.int64)
        self.counts = np.zeros((scanner.fields, k.COUNTS), np.int64)
        self.examples: dict[int, str] = {}

    def steps(self) -> Iterator[int]:
        """Each covers more than the last, and gives how many bytes have been seen."""
        source, block = self._source, max(_BLOCK_FIELDS // self._scanner.fields, 16)
        spans, records = np.empty((self._scanner.fields, block), np.int64), np.empty((s.RECORD_ROWS, block), np.int64)
        workspace, is_json = np.empty(RESPELLED_BYTES, np.uint8), source.layout.format == "jsonl"
        window, position, size = Window(self._content, source.begin.offset), 0, FIRST_LOOK
        while not window.final:
            window.slide(position, size)
            cursor = new_cursor(window)
            while cursor[s.POSITION] < window.end and not cursor[s.STARVED]:
                count = self._scanner.scan(window, window.end, cursor, spans, records, 0, block)
                k.survey_block(
                    window.buffer, spans, records, count, self.sought, self._markers, is_json, self.counts, workspace
                )
            for field in self.counts[:, k.EXAMPLE].nonzero()[0].tolist():
                span, self.counts[field, k.EXAMPLE] = int(self.counts[field, k.EXAMPLE]), 0
                start = span & s.QUOTED - 1
                self.examples.setdefault(field, str(window.buffer[start : start + (span >> 32)].data, errors="replace"))
            position = int(cursor[s.POSITION])
            if position:
                yield window.offset + position
            elif size == WINDOW_BYTES:
                window = Window(self._content, self._scanner.follow(self._content, window.offset).end)
            size = min(4 * size, 4 * MIB if position else WINDOW_BYTES)
