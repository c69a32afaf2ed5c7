"""Reads on through a text file, counting what its values look like."""

from collections.abc import Iterator

import numpy as np

from bulkfence.formats.convert.columns import null_markers
from bulkfence.formats.io.streams import Content
from bulkfence.formats.source import Source
from bulkfence.formats.text.lookahead import scan_ahead
from bulkfence.formats.text.scanner import Scanner
from bulkfence.kernels import value_counts as k
from bulkfence.kernels.arrays import Int64s
from bulkfence.kernels.convert import RESPELLED_BYTES
from bulkfence.tables.parse_options import ParseOptions


class ValueCounts:
    """For each field, how many values so far fit each way of spelling numbers and dates."""

    def __init__(
        self, content: Content, source: Source, scanner: Scanner, parse_options: ParseOptions, sought: Int64s
    ) -> None:
        """`sought` has a row for each field, which says what to look for in it."""
        self._content, self._source, self._scanner = content, source, scanner
        self._markers = null_markers(parse_options)
        self._sought = sought
        self.counts = np.zeros((scanner.fields, k.COUNTS), np.int64)
        self.examples: dict[int, str] = {}
        self.records = 0
        self._records_by_shown = np.zeros(2 * k.SHOWS_MONTH_FIRST, np.int64)

    def records_showing(self, bit: int) -> int:
        """How many records so far have a witness of this kind, in any field."""
        return sum(count for shown, count in enumerate(self._records_by_shown.tolist()) if shown & bit)

    def steps(self) -> Iterator[int]:
        """Counts on through the file, and yields how many bytes have been seen after each window but the last."""
        workspace, is_json = np.empty(RESPELLED_BYTES, np.uint8), self._scanner.is_json
        for block in scan_ahead(self._content, self._source.begin.offset, self._scanner):
            buffer, shown = block.window.buffer, np.zeros(block.size, np.uint8)
            k.count_block(
                buffer,
                block.spans,
                block.records,
                block.size,
                self._sought,
                self._markers,
                is_json,
                self.counts,
                shown,
                workspace,
            )
            self.records += block.size
            self._records_by_shown += np.bincount(shown, minlength=len(self._records_by_shown))
            for field in self.counts[:, k.EXAMPLE].nonzero()[0].tolist():
                self.examples.setdefault(field, block.window.text(int(self.counts[field, k.EXAMPLE])))
                self.counts[field, k.EXAMPLE] = 0
            if block.ends_window and not block.window.final:
                yield block.window.offset + block.window.end
