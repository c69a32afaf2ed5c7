"""What a Parquet footer tells of the column chunks of a row group: how large they may get, and where they are."""

from collections.abc import Iterable

import pyarrow.parquet as pq

from bulkfence.formats.io.streams import Content
from bulkfence.sizes import KIB

_SHARING_ENCODINGS = {"PLAIN_DICTIONARY", "RLE_DICTIONARY", "DELTA_BYTE_ARRAY"}
_LARGEST_GAP = 8 * KIB


def shares_bytes(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether it stores bytes once for many values, so that each value may be about as long as the whole chunk."""
    return chunk.physical_type == "BYTE_ARRAY" and not _SHARING_ENCODINGS.isdisjoint(chunk.encodings)


def has_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether pyarrow can read it as a dictionary, which it cannot if any page has a delta encoding."""
    return bool(chunk.has_dictionary_page) and not any("DELTA" in encoding for encoding in chunk.encodings)


def is_small_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether it is best read as a dictionary."""
    return has_dictionary(chunk) and bool(chunk.total_uncompressed_size < 3 * chunk.num_values)


class FetchedChunks:
    """A remote file with some chunks fetched ahead, in one request for each run of neighbours.

    pyarrow's own pre-buffering serves one reader only, and a row group's columns may be shared among several.
    """

    def __init__(self, content: Content, chunks: Iterable[pq.ColumnChunkMetaData]) -> None:
        self._content = content
        self._by_offset: dict[int, memoryview] = {}
        runs: list[list[range]] = []
        for span in sorted(map(_span, chunks), key=lambda span: span.start):
            if not runs or not 0 <= span.start - runs[-1][-1].stop <= _LARGEST_GAP:
                runs.append([])
            runs[-1].append(span)
        for run in runs:
            start = run[0].start
            data = memoryview(bytearray(run[-1].stop - start))
            data = data[: content.read_into(start, data)]
            self._by_offset |= {span.start: data[span.start - start : span.stop - start] for span in run}

    def read_into(self, offset: int, buffer: memoryview) -> int:
        chunk = self._by_offset.pop(offset, None)  # a reader keeps its own copy
        if chunk is None or len(chunk) < len(buffer):
            return self._content.read_into(offset, buffer)
        buffer[:] = chunk[: len(buffer)]
        return len(buffer)

    def stored_offset(self, offset: int) -> int:
        return offset


def _span(chunk: pq.ColumnChunkMetaData) -> range:
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return range(start, start + chunk.total_compressed_size)
