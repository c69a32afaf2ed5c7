"""The request that takes rows out of a stored file, by writing the others to a new one."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from bulkfence.errors import Refused
from bulkfence.formats.batch import Batch, ReadSpec, is_among
from bulkfence.kernels.arrays import Int64s
from bulkfence.ledger.work_documents import Decision, RowCounts, Segment
from bulkfence.tables.definition import Table
from bulkfence.work.keys.named_rows import positions_in
from bulkfence.work.read.stored_rows import StoredRows, opened_in_turn, table_file_rows
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.request import Context, and_later_files
from bulkfence.work.work_files import WorkFolder
from bulkfence.work.write.change_feed import CHANGE_TYPE
from bulkfence.work.write.data_files import Destination

_KEPT = "kept"


@dataclass(frozen=True)
class Replaced:
    """The live rows of a file that meet the condition of a replace."""

    positions: Int64s
    is_all: bool

    @property
    def counts(self) -> RowCounts:
        """The rows that statements take out are counted with those."""
        return RowCounts(deleted=len(self.positions))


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
        return self.without(context, self.find_replaced(context))

    def find_replaced(self, context: Context) -> Replaced:
        """Only the columns of the condition are read."""
        condition = self.stored.without
        if condition is None:
            return Replaced(np.empty(0, np.int64), is_all=False)
        found, live = [np.empty(0, np.int64)], 0
        for batch in replace(self.stored, without=None).read(context, 0, [column.name for column in condition.columns]):
            found.append(batch.seqs[np.asarray(condition.keeps(batch.rows))])
            live += len(batch.seqs)
        positions = np.concatenate(found)
        return Replaced(positions, is_all=len(positions) == live)

    def without(self, context: Context, replaced: Replaced) -> Decision:
        """Write the file anew, unless it loses all of its rows to the condition, or loses none."""
        if decision := self.without_writing(replaced):
            return decision
        require_whole_rows(context, self.stored, 0)
        files = self.destination.write(context, self._rows(context), f"{_KEPT}-{self.number:06}")
        return Decision(data_files=tuple(files), drops_file=True, counts=replaced.counts)

    def without_writing(self, replaced: Replaced) -> Decision | None:
        """What becomes of the file, if that takes no new one."""
        counts = replaced.counts
        if self.destination.is_dry:
            return Decision(counts=counts)
        if self.stored.without and not self.removed_rows and (replaced.is_all or not counts.deleted):
            # A file without rows in an external table's folder may be anyone's.
            is_spared = self.stored.table.is_external and not counts.deleted
            return Decision(drops_file=replaced.is_all and not is_spared, counts=counts)
        return None

    def _rows(self, context: Context) -> Iterator[pa.Table]:
        gone = positions_in(context, self.folder, self.removed_rows)
        for batch in whole_rows(context, self.stored, 0, compact=self.destination.writer.takes_compact):
            batch.remove(is_among(batch.seqs, gone))
            yield batch.rows


@dataclass(frozen=True)
class ScreenRewrites:
    """Settles those of many small files that lose all of their rows or none, which saves a request for each."""

    rewrites: list[RewriteFile]

    def describe(self) -> str:
        return f"looking at {self.rewrites[0].stored.files[0].file.url}{and_later_files(len(self.rewrites))}"

    def run(self, context: Context) -> list[Decision | None]:
        contents = opened_in_turn(context, (rewrite.stored.files[0].file for rewrite in self.rewrites))
        opened = (
            replace(rewrite, stored=replace(rewrite.stored, opened=content))
            for rewrite, content in zip(self.rewrites, contents, strict=True)
        )
        return [rewrite.without_writing(rewrite.find_replaced(context)) for rewrite in opened]


def require_whole_rows(context: Context, stored: StoredRows, index: int) -> None:
    """Refuse a file that has more in its rows than the table would write again."""
    table, file, content = stored.table, stored.files[index], stored.content(context, index)
    layout = table_file_rows(context, table, content, file.partition, ReadSpec((), table.parse_options)).source.layout
    _require_nothing_lost(table, file, layout.left_out)
    if layout.nested_in or any(layout.parents.values()):
        raise Refused(
            f"{table.name} reads {file.file.url} through paths, so rewriting it would lose its nesting. "
            "Copy the table with CREATE TABLE AS SELECT, and change the copy."
        )


def whole_rows(
    context: Context, stored: StoredRows, index: int, *, compact: bool = False, only: Int64s | None = None
) -> Iterator[Batch]:
    """One file's batches with all of the table's columns. A record that has more is refused."""
    for batch in stored.read(context, index, [column.name for column in stored.table.columns], compact, only):
        _require_nothing_lost(stored.table, stored.files[index], batch.left_out)
        yield batch


def _require_nothing_lost(table: Table, file: TableFile, left_out: Collection[str]) -> None:
    # Where a Delta table has a change feed, Spark leaves that column in its data files.
    spare = (*table.partitioned_by, *([CHANGE_TYPE.name] if table.kind == "delta" else []))
    if lost := sorted(name for name in left_out if name not in spare):
        raise Refused(
            f"{file.file.url} has a column {lost[0]} that {table.name} lacks, which rewriting it would lose. "
            "Add the column with ALTER TABLE."
        )


def is_rewritten(url: str) -> bool:
    """Whether `RewriteFile` wrote the file, so that its rows are copies."""
    return url.rpartition("/")[2].startswith(f"part-{_KEPT}-")
