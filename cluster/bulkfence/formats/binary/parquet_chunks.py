"""What a Parquet footer tells of the column chunks of a row group: how large they may get, and where they are."""

import re
from collections.abc import Iterable

import pyarrow.parquet as pq

from bulkfence.formats.io.streams import Content
from bulkfence.sizes import KIB

_SHARING_ENCODINGS = {"PLAIN_DICTIONARY", "RLE_DICTIONARY", "DELTA_BYTE_ARRAY"}
_LARGEST_GAP = 64 * KIB
_HEADER_WITH_CHECKSUM = re.compile(rb"(?:\x15[\x80-\xff]*[\x00-\x7f]){4}")
"""In Thrift's compact form, a page's header starts with its type and two sizes. A fourth number is its checksum."""
_EARLY_WRITER = re.compile(r"parquet-cpp version|parquet-mr(?! version (1\.\d\d|[2-9]))")


def has_misordered_statistics(footer: pq.FileMetaData, leaf: int) -> bool:
    """Early writers compared texts and decimals as signed bytes, so their least and greatest values may be neither."""
    return (
        bool(_EARLY_WRITER.match(footer.created_by or "")) and "BYTE_ARRAY" in footer.schema.column(leaf).physical_type
    )


def shares_bytes(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether it stores bytes once for many values, so that each value may be about as long as the whole chunk."""
    return chunk.physical_type == "BYTE_ARRAY" and not _SHARING_ENCODINGS.isdisjoint(chunk.encodings)


def has_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether pyarrow can read it as a dictionary, which it cannot if any page has a delta encoding."""
    return bool(chunk.has_dictionary_page) and not any("DELTA" in encoding for encoding in chunk.encodings)


def is_small_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether it is best read as a dictionary."""
    return has_dictionary(chunk) and bool(chunk.total_uncompressed_size < 3 * chunk.num_values)


def spans_of(chunks: Iterable[pq.ColumnChunkMetaData]) -> list[range]:
    """The bytes to fetch for these chunks, with one span for each run of neighbours."""
    runs: list[range] = []
    for span in sorted(map(_span, chunks), key=lambda span: span.start):
        if runs and 0 <= span.start - runs[-1].stop <= _LARGEST_GAP:
            span = range(runs.pop().start, span.stop)
        runs.append(span)
    return runs


def has_checksums(content: Content, chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether its first page has one, which the footer does not say."""
    header = bytearray(32)
    content.read_into(_span(chunk).start, memoryview(header))
    return bool(_HEADER_WITH_CHECKSUM.match(header))


def _span(chunk: pq.ColumnChunkMetaData) -> range:
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return range(start, start + chunk.total_compressed_size)
