"""Judges one bucket of a load's keys, and rewrites the stored files that lose rows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.dml.names import ORDINAL
from bulkfence.errors import DataMismatch, Refused
from bulkfence.formats.batch import ReadSpec
from bulkfence.ledger.records import DataFile, Decision, Segment
from bulkfence.tables.definition import Reference
from bulkfence.work.hashing import keys_of
from bulkfence.work.keys.checker import RelatedRows
from bulkfence.work.keys.inserts import check_inserts
from bulkfence.work.keys.named_rows import PLACES
from bulkfence.work.keys.numbering import Numbering
from bulkfence.work.keys.search import matching
from bulkfence.work.keys.staging import SHARDS, Staging
from bulkfence.work.keys.statements import run_statements
from bulkfence.work.read.stored_rows import StoredRows, table_file_rows
from bulkfence.work.request import Context
from bulkfence.work.work_files import WorkFolder
from bulkfence.work.write.data_files import Destination, up_to


def bucket_bytes(staging: Staging, batch_bytes: int) -> int:
    """How much staged data an engine judges at once. Statements hold many copies of each row."""
    dml = staging.dml
    return batch_bytes * (4 if dml and len(dml.carried) > len(dml.copied) else 12)


@dataclass(frozen=True)
class DecideBucket:
    number: int
    staging: Staging
    splits: list[tuple[int, list[Segment]]]
    """For each split in order, how many records precede it, and its segments on this bucket's shards."""
    related: RelatedRows
    checks: list[str]
    destination: Destination

    def describe(self) -> str:
        return f"checking the keys of table {self.related.table.name}"

    def run(self, context: Context) -> Decision:
        staging, storage = self.staging, context.storage
        size = sum(each.end - each.start for _, segments in self.splits for each in segments)
        passes = -(-size // bucket_bytes(staging, context.batch_bytes)) if staging.is_divisible else 1
        bases = np.array([base for base, _ in self.splits])
        verdicts: list[Segment] = []
        removed: list[Segment] = []
        files: list[DataFile] = []
        for part in range(passes):
            records = self._records(context, part, passes)
            if not len(records):
                continue
            if staging.dml:
                outcome = run_statements(context, self.related, staging.dml, self.checks, records)
                parts = outcome.verdicts
                removed += staging.folder.write(storage, outcome.removed, outcome.removed["file"].to_numpy())
                files += self.destination.write(context, [outcome.written], f"keys-{self.number:02}-{part:03}")
            else:
                parts = iter([check_inserts(context, self.related, records)])
            for told in parts:
                splits = np.searchsorted(bases, told["ordinal"].to_numpy(), side="right") - 1
                verdicts += staging.folder.write(storage, told, splits)
        return Decision(tuple(verdicts), tuple(removed), tuple(files))

    def _records(self, context: Context, part: int, passes: int) -> pa.Table:
        schema, tables = self.staging.schema, []
        for base, segments in self.splits:
            rows = pa.Table.from_batches(list(self.staging.folder.read(context.storage, segments, schema)), schema)
            if passes > 1 and len(rows):
                rows = rows.filter(self.staging.hashes(rows).view(np.uint64) // SHARDS % passes == part)
            tables.append(rows.set_column(len(schema) - 1, ORDINAL, pc.add(rows[ORDINAL], base)))
        return pa.concat_tables(tables).combine_chunks()


@dataclass(frozen=True)
class RewriteFile:
    """Writes a stored file again, without some rows: those that statements changed, and those to be replaced."""

    number: int
    stored: StoredRows
    """Of that one file."""
    folder: WorkFolder
    removed_rows: list[Segment]
    destination: Destination

    def describe(self) -> str:
        return f"rewriting {self.stored.files[0].file.url}"

    def run(self, context: Context) -> Decision:
        stored, table = self.stored, self.stored.table
        if stored.without and not self.removed_rows:
            counts = [(len(batch.seqs), batch.reach) for batch in stored.read(context, 0, [])]
            kept = sum(count for count, _ in counts)
            if kept in (0, counts[-1][1] if counts else 0):
                return Decision(drops_file=kept == 0)
        file = stored.files[0]
        layout = table_file_rows(
            context, table, file.file, file.partition, ReadSpec((), table.parse_options)
        ).source.layout
        self._require_nothing_lost(layout.left_out)
        return Decision(
            data_files=tuple(self.destination.write(context, self._rows(context), f"kept-{self.number:06}")),
            drops_file=True,
        )

    def _rows(self, context: Context) -> Iterator[pa.Table]:
        batches = self.folder.read(context.storage, self.removed_rows, PLACES)
        gone = np.concatenate([np.empty(0, np.int64), *(batch["position"].to_numpy() for batch in batches)])
        names = [column.name for column in self.stored.table.columns]
        for batch in self.stored.read(context, 0, names, compact=self.destination.writer.takes_compact):
            self._require_nothing_lost(batch.left_out)
            batch.remove(np.isin(batch.seqs, gone, kind="table"))
            yield batch.rows

    def _require_nothing_lost(self, left_out: Collection[str]) -> None:
        table, url = self.stored.table, self.stored.files[0].file.url
        if lost := sorted(name for name in left_out if name not in table.partitioned_by):
            raise Refused(f"{url} has a column {lost[0]} that {table.name} lacks, which rewriting it would lose.")


@dataclass(frozen=True)
class FindOrphan:
    """After a replace: raises if a row of the child refers to a key that the parent would no longer have."""

    child: StoredRows
    reference: Reference
    parent: StoredRows

    def describe(self) -> str:
        return f"checking the references of table {self.child.table.name}"

    def run(self, context: Context) -> None:
        columns, key = self.reference.columns, self.reference.key
        batches = (
            batch for index in range(len(self.child.files)) for batch in self.child.read(context, index, columns)
        )
        distinct = (
            batch.rows.drop_null().group_by(list(columns), use_threads=False).aggregate([]) for batch in batches
        )
        while held := list(up_to(distinct, 4 * context.batch_bytes)):
            rows = pa.concat_tables(held)
            needed = keys_of(rows, columns)
            present = Numbering()
            for _, batch in matching(context, self.parent, key, needed):
                present.add(keys_of(batch.rows, key))
            for orphan in np.flatnonzero(present.find(needed) < 0)[:1]:
                values = ", ".join(f"{name} = {rows[name][orphan].as_py()}" for name in columns)
                raise DataMismatch(
                    f"The replace would leave a row of {self.child.table.name} with no parent for {values}."
                )
