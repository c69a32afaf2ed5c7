"""One split of a load: read it, check it, and write its data files."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pyarrow as pa

from bulkfence import failpoints
from bulkfence.errors import AccessFailed, Error
from bulkfence.formats.batch import Batch, ReadSpec
from bulkfence.formats.io.stored_bytes import in_turn
from bulkfence.formats.registry import spec_of
from bulkfence.formats.source import Extent, Piece, Source
from bulkfence.ledger.work_documents import DataFile, PieceResult, Segment
from bulkfence.tables.arrow import constant, default_value
from bulkfence.tables.definition import Column
from bulkfence.tables.faults import Fault
from bulkfence.tables.filters import Check
from bulkfence.tables.key_fields import column_behind
from bulkfence.tables.lineage import SOURCE_LINE, lineage_name
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.work.load.exclusions import ExcludedRecords, SplitExclusions
from bulkfence.work.load.piece_counts import PieceCounts
from bulkfence.work.load.reject_files import RejectFiles, RejectSink
from bulkfence.work.load.small_files import OpenPiece, ReadFiles, read_small_files
from bulkfence.work.read.blame import blaming
from bulkfence.work.read.piece_rows import PieceRows
from bulkfence.work.read.stamps import Stamps
from bulkfence.work.request import Context, and_later_files
from bulkfence.work.shape.formulas import Formulas
from bulkfence.work.shape.shaper import Shaper
from bulkfence.work.staging import Staging
from bulkfence.work.write.data_files import SMALL_BYTES, Destination

_RUNS_PER_BATCH = 8


@dataclass(frozen=True)
class SplitOutput:
    """What an engine made of a split."""

    pieces: list[PieceResult]
    data_files: list[DataFile]
    work_segments: list[Segment]
    """The records that it staged, or the rows that it spilled."""
    reject_files: list[str]
    unsent: bytes | None
    """The last reject file. The split worker sends it, so that the engine need not wait for the sink."""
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
    formulas: Formulas | None = None

    def fields(self, source: Source) -> tuple[Column, ...]:
        """What is read of a source to make the columns."""
        return self.formulas.fields_as(source.layout.own_types) if self.formulas else self.columns

    def stamped(self, source: Source) -> list[Column]:
        """The lineage columns that the source has no field for."""
        return [column for column in self.fields(source) if lineage_name(column) and column.name not in source.present]

    def numbers_lines(self, source: Source) -> bool:
        """Whether rows get the numbers of the source's own lines."""
        has_lines = source.layout.is_text and not source.corrects
        return has_lines and SOURCE_LINE in map(lineage_name, self.stamped(source))


@dataclass(frozen=True)
class LoadSplit:
    """The request that reads one split, and gives its good rows to the output and its rejects to the sink."""

    index: int
    pieces: list[tuple[int, Source, Piece]]
    """Each with the number of its source in the load."""
    input_schema: InputSchema
    output: Destination | Staging | None
    """Data files, the staged records of a first read, or nothing if only the rejects are wanted."""
    sink: RejectSink
    exclusions: SplitExclusions | None = None
    goes_on: bool = False
    """Whether a file that is at fault is only noted in its piece's result, so that one pass finds all of those."""
    stamps: Stamps | None = None
    """For the lineage columns that a source lacks."""
    lines_before: int | None = None
    """If the rows get `_source_line`, the line ends before the first piece's `low`."""

    def describe(self) -> str:
        _, source, piece = self.pieces[0]
        return f"loading {source.file.url} from byte {piece.low:,}{and_later_files(len(self.pieces))}"

    def run(self, context: Context) -> SplitOutput:
        began = time.perf_counter()
        rejects = RejectFiles(self.sink, context.batch_bytes)
        reader = _SplitReader(self, context, rejects)

        failpoints.reach("before-data-files")
        data_files, segments = self._write(context, reader.rows())
        failpoints.reach("after-data-files")

        unsent = rejects.close_file()
        return SplitOutput(
            pieces=reader.results,
            data_files=data_files,
            work_segments=segments,
            reject_files=rejects.names,
            unsent=unsent,
            prepare_seconds=reader.seconds,
            execute_seconds=time.perf_counter() - began - reader.seconds,
        )

    def _write(self, context: Context, rows: Iterator[pa.Table]) -> tuple[list[DataFile], list[Segment]]:
        if isinstance(self.output, Destination):
            first_source = self.pieces[0][0]
            return self.output.write_or_spill(context, rows, order=f"{first_source:05}-{self.index:05}")
        if self.output:
            return [], self.output.write(context, rows)
        for _ in rows:
            pass
        return [], []


class _SplitReader:
    """Reads a split's pieces in turn. `seconds` counts its own time, without that of whoever takes the rows."""

    def __init__(self, split: LoadSplit, context: Context, rejects: RejectFiles) -> None:
        self._split, self._context, self._rejects = split, context, rejects
        self._schema = split.input_schema
        self._key_fields = {column.name: name for column in self._schema.columns if (name := column_behind(column))}
        self._records_before = 0
        self._resumed = 0.0
        self.results: list[PieceResult] = []
        self.seconds = 0.0

    def rows(self) -> Iterator[pa.Table]:
        """The good rows, as the split's output takes them."""
        self._resumed = time.perf_counter()
        pieces, exclusions, storage = self._split.pieces, self._split.exclusions, self._context.storage
        excluded = exclusions.read(storage) if exclusions else None
        contents = in_turn(storage, (source.file for _, source, _ in pieces), self._context.batch_bytes, whole=True)
        opened = (OpenPiece(*piece, stored) for piece, stored in zip(pieces, contents, strict=True))
        for part in self._joining_small_files(opened):
            if isinstance(part, ReadFiles):
                yield from self._handing_over(part.rows)
                self.results += part.results
            else:
                ahead = excluded.after(self._records_before) if excluded and len(excluded.seqs) else None
                yield from self._read_or_blame(part, ahead)
                self._records_before += self.results[-1].extent.records
        if exclusions:
            for (_, source, _), first, again in zip(pieces, exclusions.extents, self.results, strict=True):
                if (first.records, first.checksum) != (again.extent.records, again.extent.checksum):
                    url = source.file.url
                    raise AccessFailed(
                        f"{url} gave other records on its second reading. If it was being changed, "
                        "load it again once it is finished.",
                        source=url,
                    )
        self.seconds += time.perf_counter() - self._resumed

    def _joining_small_files(self, opened: Iterable[OpenPiece]) -> Iterable[OpenPiece | ReadFiles]:
        """Only where a row does not have to say which file or record it came from."""
        split = self._split
        is_stamped = any(map(lineage_name, self._schema.fields(split.pieces[0][1])))
        is_plain = isinstance(split.output, Destination) and not (split.exclusions or self._key_fields or is_stamped)
        if len(split.pieces) < 2 or not is_plain:
            return opened
        return read_small_files(
            opened,
            lambda run: self._rows_of(run, replace(self._read_spec(run.source, None), compact=False)),
            self._context.batch_bytes // _RUNS_PER_BATCH,
        )

    def _handing_over(self, rows: pa.Table) -> Iterator[pa.Table]:
        self.seconds += time.perf_counter() - self._resumed
        yield rows
        self._resumed = time.perf_counter()

    def _read_or_blame(self, opened: OpenPiece, excluded: ExcludedRecords | None) -> Iterator[pa.Table]:
        try:
            yield from self._read_piece(opened, excluded)
        except Error as error:
            if not (self._split.goes_on and error.source == opened.source.file.url):
                raise
            cause, low = self._context.storage.redact(error.message), opened.piece.low
            self.results.append(PieceResult(opened.number, Extent(low, low, is_last=True), fault=cause))

    def _rows_of(self, opened: OpenPiece, read_spec: ReadSpec) -> PieceRows:
        source, formulas, stamps = opened.source, self._schema.formulas, self._stamps(opened.source)
        return PieceRows(
            opened.stored,
            source,
            opened.piece,
            read_spec,
            constants=self._constants(source) | stamps,
            partitioned_by=self._schema.partitioned_by,
            checks=self._schema.checks,
            stamped=stamps.keys(),
            lines_before=self._lines_before(source),
            shaper=Shaper(formulas, source, read_spec) if formulas else None,
        )

    def _read_piece(self, opened: OpenPiece, excluded: ExcludedRecords | None) -> Iterator[pa.Table]:
        number, source, output = opened.number, opened.source, self._split.output
        batches = self._rows_of(opened, self._read_spec(source, excluded))
        counts = PieceCounts(number, source, counts_keys=bool(self._key_fields))
        for batch in _blamed_on(source, batches):
            counts.ignored += batch.ignored
            if source.passed_over:
                counts.ignored += batch.pass_over(np.array(source.passed_over))
            if excluded:
                counts.ignored += excluded.apply_to(batch)
            counts.add_good(batch)
            if batch.rejects:
                rejects = batch.sorted_rejects()
                counts.add_rejects(rejects)
                self._rejects.add(rejects, number)
            if isinstance(output, Staging):
                yield from self._handing_over(
                    output.rows_to_stage(batch, self._records_before, number, source.known_as)
                )
            else:
                yield from self._handing_over(batch.rows)
        self.results.append(counts.result(batches.extent, batches.lines_before))

    def _stamps(self, source: Source) -> dict[str, pa.Scalar]:
        """The values of the lineage columns that the source lacks."""
        stamps = self._split.stamps
        if stamps is None:
            return {}
        return {column.name: stamps.constant(column, source) for column in self._schema.stamped(source)}

    def _lines_before(self, source: Source) -> int | None:
        if not (self._split.stamps and self._schema.numbers_lines(source)):
            return None
        is_first = source is self._split.pieces[0][1]
        return self._split.lines_before if is_first else source.begin.lines  # any later piece is a whole source

    def _constants(self, source: Source) -> dict[str, pa.Scalar | Fault]:
        """The values of the columns that the file lacks."""
        present, given = set(source.present), source.folder_fields
        values = {
            column.name: constant(given[column.name], column.type)
            if column.name in given
            else default_value(column, self._schema.started)
            for column in self._schema.fields(source)
            if column.name in given or column.name not in present
        }
        if self._schema.formulas:
            present = set(self._schema.formulas.shaping.filled(present))
        return values | {field: pa.scalar(name in present) for field, name in self._key_fields.items()}

    def _read_spec(self, source: Source, excluded: ExcludedRecords | None) -> ReadSpec:
        schema, output = self._schema, self._split.output
        if isinstance(output, Destination):
            needed = None
            compact = output.writer.takes_compact and source.file.size > SMALL_BYTES
        else:
            checked = [column.name for check in schema.checks for column in check.filter.columns]
            used = (*schema.formulas.used, *schema.formulas.primary_key) if schema.formulas else ()
            needed = frozenset([*(output.needed if output else ()), *checked, *used, *schema.partitioned_by])
            compact = output is None or output.takes_compact
        return ReadSpec(
            schema.fields(source),
            schema.parse_options,
            compact=compact,
            batch_bytes=self._context.batch_bytes,
            needed=needed,
            skipped_records=excluded.seqs if excluded and len(excluded.seqs) else None,
            checksums=not spec_of(source.layout.format).is_internal,
            notes_keys=bool(self._key_fields) or source.layout.same_keys,
        )


def _blamed_on(source: Source, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Only what goes wrong in reading is the file's fault, and not what then happens to its rows and rejects."""
    with blaming(source.file.url, "loading"):
        yield from batches
