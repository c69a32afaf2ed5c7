"""One split of a load: decode it, check it, and write its data files."""

import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

import numpy as np
import pyarrow as pa

from bulkfence import failpoints
from bulkfence.formats.batch import REJECTS, Want
from bulkfence.formats.faults import FIRST_APPLICATION_FAULT
from bulkfence.formats.source import Piece, Source
from bulkfence.ledger.records import DataFile, PieceResult
from bulkfence.tables.arrow import default_value
from bulkfence.tables.reading import Reading
from bulkfence.work.data_files import Destination
from bulkfence.work.request import Context
from bulkfence.work.rows import PieceRows

STAGED_REJECTS = REJECTS.append(pa.field("source", pa.int32()))
GOOD_RECORDS_NOTED = 10


class RejectSink(Protocol):
    def keep(self, name: str, rejects: bytes) -> None:
        """Returns once they are durable."""


@dataclass(frozen=True)
class SplitOutput:
    pieces: list[PieceResult]
    data_files: list[DataFile]
    reject_files: list[str]
    unsent: bytes | None
    """The last reject file. The partition sends it, so that the engine need not wait for the sink."""
    prepare_seconds: float
    execute_seconds: float


@dataclass(frozen=True)
class LoadSplit:
    index: int
    pieces: list[tuple[int, Source, Piece]]
    reading: Reading
    started: datetime
    destination: Destination
    sink: RejectSink
    dry_run: bool = False

    def describe(self) -> str:
        _, source, piece = self.pieces[0]
        return f"loading {source.file.url} from byte {piece.low:,}" + " and the files after it" * (len(self.pieces) > 1)

    def run(self, context: Context) -> SplitOutput:
        began, decoding = time.perf_counter(), _Decoding(self, context)
        rows = decoding.rows()
        if self.dry_run:
            rows = (table.slice(0, 0) for table in rows)
        failpoints.reach("before-data-files")
        files = self.destination.write(context, rows, f"{self.pieces[0][0]:05}-{self.index:05}")
        failpoints.reach("after-data-files")
        unsent = decoding.take_rejects()
        executing = time.perf_counter() - began - decoding.seconds
        return SplitOutput(decoding.results, files, decoding.reject_files, unsent, decoding.seconds, executing)


class _Decoding:
    def __init__(self, split: LoadSplit, context: Context) -> None:
        self._split, self._context = split, context
        self._attempt = secrets.token_hex(6)
        self._rejects: list[pa.Table] = []
        self._reject_bytes = 0
        self.results: list[PieceResult] = []
        self.reject_files: list[str] = []
        self.seconds = 0.0

    def rows(self) -> Iterator[pa.Table]:
        split, context, table = self._split, self._context, self._split.destination.table
        want = Want(
            table.columns,
            split.reading,
            table.reading.format == "parquet" and not table.partitioned_by,
            context.batch_bytes,
            checksums=True,
        )
        defaults = {column.name: default_value(column, split.started) for column in table.columns}
        resumed = time.perf_counter()
        for number, source, piece in split.pieces:
            piece_rows = PieceRows(context.storage, source, piece, want, defaults, table.partitioned_by)
            total, refused, first_good = 0, 0, list[int]()
            for batch in piece_rows:
                first_good += batch.seqs[: GOOD_RECORDS_NOTED - len(first_good)].tolist()
                if batch.rejects:
                    rejects = batch.sorted_rejects()
                    total += len(rejects)
                    refused += int(np.count_nonzero(rejects["fault"].to_numpy() >= FIRST_APPLICATION_FAULT))
                    self._hold(rejects.append_column("source", pa.repeat(pa.scalar(number, pa.int32()), len(rejects))))
                self.seconds += time.perf_counter() - resumed
                yield batch.rows
                resumed = time.perf_counter()
            self.results.append(PieceResult(number, piece_rows.extent, total - refused, refused, tuple(first_good)))
        self.seconds += time.perf_counter() - resumed

    def _hold(self, rejects: pa.Table) -> None:
        self._rejects.append(rejects)
        self._reject_bytes += rejects.get_total_buffer_size()
        if self._reject_bytes >= self._context.batch_bytes and (data := self.take_rejects()):
            self._split.sink.keep(self.reject_files[-1], data)

    def take_rejects(self) -> bytes | None:
        """Close the next reject file."""
        if not self._rejects:
            return None
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, STAGED_REJECTS) as writer:
            writer.write_table(pa.concat_tables(self._rejects).combine_chunks())
        self._rejects, self._reject_bytes = [], 0
        self.reject_files.append(f"{self._attempt}-{len(self.reject_files)}.arrows")
        return bytes(stream.getvalue())
