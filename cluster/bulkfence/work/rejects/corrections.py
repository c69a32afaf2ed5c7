"""A resubmit's corrections: the Parquet file that says which delivered records it took, and what became of each.

A delivered record keeps one id through all of its corrections. That id is the place of its first reject.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from bulkfence import liveness
from bulkfence.errors import Error
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.io.streams import seekable
from bulkfence.kernels.arrays import Int64s
from bulkfence.storage import FileInfo, Storage

LANDED = 0
"""In place of the number of an error table."""
_VERSION, _VERSION_KEY = 1, b"bulkfence.corrections"
CORRECTIONS = pa.schema(
    [
        ("record_id", pa.int64()),
        ("source", pa.string()),  # where the record was delivered, as is `line`
        ("line", pa.int64()),
        ("values", pa.uint64()),  # a hash; NULL, as `record` is, for a reject that was joined to another
        ("record", pa.binary()),
        ("error_table", pa.int8()),
        ("error_row", pa.int64()),  # in the resubmit's own error file
    ],
    metadata={_VERSION_KEY: str(_VERSION)},
)


def first_id(generation: str, error_table: int) -> int:
    """The id of the first row of a load's error file, or with LANDED, of the first record that corrects no reject."""
    return xxhash.xxh3_64_intdigest(f"{generation} {error_table}".encode()) >> 2


def write_corrections(path: str, tables: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(path, CORRECTIONS, compression="zstd") as writer:
        for table in tables:
            writer.write_table(table)


def read_columns(storage: Storage, file: FileInfo, names: Sequence[str]) -> pa.Table:
    """Some columns of an error file, or of corrections."""
    parquet = pq.ParquetFile(seekable(StoredContent(storage, file), file))
    version = int((parquet.schema_arrow.metadata or {}).get(_VERSION_KEY, _VERSION))
    if version > _VERSION:
        raise Error(f"{file.url} has format version {version}: upgrade bulkfence to open it.")
    liveness.beat()
    return parquet.read(list(names), use_threads=False)


def rows_of(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches(max_chunksize=10_000):
        liveness.beat()
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


@dataclass(frozen=True)
class ErrorFile:
    """The rows that one load has in one error table."""

    file: FileInfo
    generation: str
    error_table: int
    corrections: FileInfo | None = None
    """That load's own, if it is a resubmit."""

    def records(self, storage: Storage) -> tuple[Int64s, pa.ChunkedArray]:
        """For each row, the id of its delivered record, and the name of the source that delivered it."""
        if self.corrections is None:
            sources = read_columns(storage, self.file, ["SourceFile"]).column(0).cast(pa.string())
            return first_id(self.generation, self.error_table) + np.arange(len(sources)), sources
        taken = read_columns(storage, self.corrections, ["record_id", "source", "error_table", "error_row"])
        rejected = taken.filter(pc.equal(taken["error_table"], self.error_table)).sort_by("error_row")
        return rejected["record_id"].to_numpy(), rejected["source"]
