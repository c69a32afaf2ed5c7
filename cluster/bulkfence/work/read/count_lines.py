"""Counts a source's line ends, so that a piece can number its lines before those ahead of it have been read."""

from dataclasses import dataclass

import numpy as np

from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.io.streams import Content, open_content
from bulkfence.formats.source import Source
from bulkfence.sizes import KIB
from bulkfence.work.hashing import kernels
from bulkfence.work.read.blame import blaming
from bulkfence.work.request import Context

_BLOCK_BYTES = 512 * KIB  # it stays in the second-level cache while it is looked at


def count_line_ends(content: Content, start: int, end: int) -> int | None:
    """How many of LF, CRLF and CR have their last byte in this range. None if the file ends before the range does."""
    block, count = np.empty(min(_BLOCK_BYTES, end - start) + 1, np.uint8), 0
    for offset in range(start, end, _BLOCK_BYTES):
        size = min(_BLOCK_BYTES, end - offset)
        block[size] = 0  # the byte after the block, unless the file has none
        if content.read_into(offset, block[: size + 1].data) < size:
            return None
        count += kernels("lines").line_ends_in(block, size)
    return count


@dataclass(frozen=True)
class CountLines:
    """The request that counts line ends from `start` to the first cut, and from each cut to the next."""

    source: Source
    start: int
    cuts: range

    def describe(self) -> str:
        return f"counting the lines of {self.source.file.url} from byte {self.start:,}"

    def run(self, context: Context) -> list[int]:
        """A count for each cut that the file reaches."""
        source, start, counts = self.source, self.start, []
        stored = StoredContent(context.storage, source.file)
        stored.expect(range(source.file.size) if source.is_stream else range(start, self.cuts[-1]), context.batch_bytes)
        with blaming(source.file.url, "loading"), open_content(stored, start, source.layout.encoding) as content:
            for cut in self.cuts:
                if (count := count_line_ends(content, start, cut)) is None:
                    break
                counts.append(count)
                start = cut
        return counts
