"""One split of a load: decode it, check it, and write its data files."""

import collections
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Protocol

import numpy as np
import pyarrow as pa

from bulkfence import failpoints
from bulkfence.errors import AccessFailed, Error
from bulkfence.formats.batch import Batch, ReadSpec, assemble_rejects
from bulkfence.formats.io.stored_bytes import StoredContent, in_turn
from bulkfence.formats.source import Piece, Source
from bulkfence.kernels.arrays import Int64s
from bulkfence.ledger.records import DataFile, PieceResult, Segment
from bulkfence.tables.arrow import default_value
from bulkfence.tables.definition import Column
from bulkfence.tables.faults import FIRST_APPLICATION_FAULT
from bulkfence.tables.filters import Check
from bulkfence.tables.key_fields import column_behind
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.work.keys.staging import Staging
from bulkfence.work.keys.verdicts import IGNORED, VERDICTS
from bulkfence.work.read.piece_rows import PieceRows
from bulkfence.work.request import Context
from bulkfence.work.work_files import WorkFolder, as_stream, checked_name
from bulkfence.work.write.data_files import SMALL_BYTES, Destination

GOOD_RECORDS_NOTED = 10


class RejectSink(Protocol):
    def keep(self, name: str, rejects: bytes) -> None:
        """Returns once they are durable."""


@dataclass(frozen=True)
class SplitOutput:
    pieces: list[PieceResult]
    data_files: list[DataFile]
    staged: list[Segment]
    reject_files: list[str]
    unsent: bytes | None
    """The last reject file. The partition sends it, so that the engine need not wait for the sink."""
    prepare_seconds: float
    execute_seconds: float


@dataclass(frozen=True)
class InputSchema:
    """How a load takes in its sources."""

    columns: tuple[Column, ...]
    parse_options: ParseOptions
    started: datetime
    partitioned_by: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()


@dataclass(frozen=True)
class SplitExclusions:
    """The verdicts on one split's records, for its second reading to carry out."""

    folder: WorkFolder
    segments: list[Segment]
    base: int
    """How many of the load's records precede the split."""
    records: list[int]
    """How many each piece had on the first reading."""
    digest: str


@dataclass(frozen=True)
class LoadSplit:
    index: int
    pieces: list[tuple[int, Source, Piece]]
    input_schema: InputSchema
    output: Destination | Staging | None
    sink: RejectSink
    exclusions: SplitExclusions | None = None

    def describe(self) -> str:
        _, source, piece = self.pieces[0]
        return f"loading {source.file.url} from byte {piece.low:,}" + " and the files after it" * (len(self.pieces) > 1)

    def run(self, context: Context) -> SplitOutput:
        began, decoding = time.perf_counter(), _Decoding(self, context)
        files: list[DataFile] = []
        staged: list[Segment] = []
        failpoints.reach("before-data-files")
        if isinstance(self.output, Destination):
            files, staged = self.output.write_or_shelve(
                context, decoding.rows(), f"{self.pieces[0][0]:05}-{self.index:05}"
            )
        elif self.output:
            staged = self.output.write(context, decoding.rows())
        else:
            collections.deque(decoding.rows(), maxlen=0)
        failpoints.reach("after-data-files")
        unsent = decoding.take_rejects()
        executing = time.perf_counter() - began - decoding.seconds
        return SplitOutput(decoding.results, files, staged, decoding.reject_files, unsent, decoding.seconds, executing)


class _Decoding:
    def __init__(self, split: LoadSplit, context: Context) -> None:
        self._split, self._context = split, context
        self._attempt = secrets.token_hex(6)
        self._rejects: list[pa.Table] = []
        self._reject_bytes = 0
        self.results: list[PieceResult] = []
        self.reject_files: list[str] = []
        self.seconds = 0.0
        self._resumed = 0.0

    def rows(self) -> Iterator[pa.Table]:
        split, exclusions, self._resumed = self._split, self._split.exclusions, time.perf_counter()
        verdicts, seqs, before = VERDICTS.empty_table(), np.empty(0, np.int64), 0
        if exclusions:
            batches = exclusions.folder.read(self._context.storage, exclusions.segments, VERDICTS)
            verdicts = pa.Table.from_batches(list(batches), VERDICTS).sort_by("ordinal")
            seqs = verdicts["ordinal"].to_numpy() - exclusions.base
        contents = in_turn(self._context.storage, (source.file for _, source, _ in split.pieces), whole=True)
        for (number, source, piece), stored in zip(split.pieces, contents, strict=True):
            if passed := len(seqs) and int(np.searchsorted(seqs, before)):
                verdicts, seqs = verdicts.slice(passed), seqs[passed:]
            yield from self._piece(number, stored, source, piece, before, verdicts, seqs - before)
            before += self.results[-1].extent.records
        if exclusions and exclusions.records != [result.extent.records for result in self.results]:
            raise AccessFailed(f"{split.pieces[0][1].file.url} gave other records on its second reading.")
        self.seconds += time.perf_counter() - self._resumed

    def _piece(
        self,
        number: int,
        stored: StoredContent,
        source: Source,
        piece: Piece,
        before: int,
        verdicts: pa.Table,
        skipped_records: Int64s,
    ) -> Iterator[pa.Table]:
        input_schema, output = self._split.input_schema, self._split.output
        present = set(source.layout.present)
        lacking = (column for column in input_schema.columns if column.name not in present)
        defaults = {column.name: default_value(column, input_schema.started) for column in lacking}
        key_fields = {column.name: name for column in input_schema.columns if (name := column_behind(column))}
        defaults |= {field: pa.scalar(name in present) for field, name in key_fields.items()}
        notes_keys = bool(key_fields) or source.layout.same_keys
        read_spec = replace(
            self._read_spec(source),
            skipped_records=skipped_records if len(skipped_records) else None,
            notes_keys=notes_keys,
        )
        rows = PieceRows(stored, source, piece, read_spec, defaults, input_schema.partitioned_by, input_schema.checks)
        total, refused, ignored, good, done, first_good = 0, 0, 0, 0, 0, list[int]()
        key_counts = np.zeros(len(source.layout.fields) if key_fields and source.layout.keys else 0, np.int64)
        for batch in rows:
            if len(skipped_records) and (due := int(np.searchsorted(skipped_records, batch.reach))) > done:
                ignored += _apply_exclusions(batch, verdicts.slice(done, due - done), skipped_records[done:due])
                done = due
            first_good += batch.seqs[: GOOD_RECORDS_NOTED - len(first_good)].tolist()
            good += len(batch.seqs)
            if key_fields and batch.has_keys:
                key_counts += batch.has_keys(batch.seqs).sum(axis=1)
            if batch.rejects:
                rejects = batch.sorted_rejects()
                total += len(rejects)
                refused += int(np.count_nonzero(rejects["fault"].to_numpy() >= FIRST_APPLICATION_FAULT))
                self._hold(rejects.append_column("source", pa.repeat(pa.scalar(number, pa.int32()), len(rejects))))
            self.seconds += time.perf_counter() - self._resumed
            yield output.staged(batch, before, number, source.known_as) if isinstance(output, Staging) else batch.rows
            self._resumed = time.perf_counter()
        if good + total + ignored != rows.extent.records:
            raise Error(f"The records of {source.file.url} do not add up, which is a fault in bulkfence.")
        self.results.append(
            PieceResult(
                number, rows.extent, total - refused, refused, ignored, tuple(first_good), tuple(key_counts.tolist())
            )
        )

    def _read_spec(self, source: Source) -> ReadSpec:
        input_schema, output = self._split.input_schema, self._split.output
        is_file = source.layout.format != "arrow"  # an INSERT's rows cannot come again, so nothing need know them
        read_spec = ReadSpec(
            input_schema.columns, input_schema.parse_options, batch_bytes=self._context.batch_bytes, checksums=is_file
        )
        if isinstance(output, Destination):
            return replace(read_spec, compact=output.writer.takes_compact and source.file.size > SMALL_BYTES)
        checked = [column.name for check in input_schema.checks for column in check.filter.columns]
        needed = frozenset([*(output.needed if output else ()), *checked, *input_schema.partitioned_by])
        return replace(read_spec, needed=needed, compact=not (output and output.fields))

    def _hold(self, rejects: pa.Table) -> None:
        self._rejects.append(rejects)
        self._reject_bytes += rejects.get_total_buffer_size()
        if self._reject_bytes >= self._context.batch_bytes and (data := self.take_rejects()):
            self._split.sink.keep(self.reject_files[-1], data)

    def take_rejects(self) -> bytes | None:
        """Close the next reject file."""
        if not self._rejects:
            return None
        data = bytes(as_stream(pa.concat_tables(self._rejects).combine_chunks()))
        self._rejects, self._reject_bytes = [], 0
        self.reject_files.append(checked_name(f"{self._attempt}-{len(self.reject_files)}", data))
        return data


def _apply_exclusions(batch: Batch, verdicts: pa.Table, seqs: Int64s) -> int:
    """Take the judged records out of a batch, if its reader has not, and return how many were only ignored."""

    if (still_there := np.isin(batch.seqs, seqs, kind="table")).any():
        batch.remove(still_there)
    faults = verdicts["fault"].to_numpy()
    if (is_reject := faults != IGNORED).any():
        field, message, *dml = (each.combine_chunks() for each in verdicts.filter(is_reject).columns[2:])
        batch.rejects.append(
            assemble_rejects(batch.origin(seqs[is_reject]), faults[is_reject], message, field, dml=dml)
        )
    return int(np.count_nonzero(~is_reject))
