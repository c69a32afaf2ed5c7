"""The requests that change which rows of a stored file are live."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from bulkfence.formats.batch import is_among
from bulkfence.formats.io.deletion_vectors import DeletionVector, write_vector
from bulkfence.kernels.arrays import Int64s
from bulkfence.ledger.work_documents import DataFile, Decision, MarkedFile, Segment
from bulkfence.work.keys.named_rows import positions_in
from bulkfence.work.keys.rewrite import Replaced, RewriteFile, require_whole_rows, whole_rows
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.request import Context
from bulkfence.work.write.change_feed import ChangeFeed, as_old


@dataclass(frozen=True)
class TakeOutRows:
    """Takes rows out of a stored file in the way that its table asks for, and writes them to any change feed."""

    rewrite: RewriteFile
    """Says which file and which rows."""
    marks_rows: bool
    feed: ChangeFeed | None
    updated_rows: list[Segment]

    def describe(self) -> str:
        return f"marking rows of {self._file.file.url}" if self.marks_rows else self.rewrite.describe()

    def run(self, context: Context) -> Decision:
        ((_, stored),) = self.rewrite.stored.in_turn(context)  # it is read up to four times
        rewrite = replace(self.rewrite, stored=stored)
        replaced = rewrite.find_replaced(context)
        loses_some = bool(rewrite.removed_rows) or (len(replaced.positions) > 0 and not replaced.is_all)
        if rewrite.destination.is_dry or not loses_some or not (self.marks_rows or self.feed):
            return rewrite.without(context, replaced)
        gone = _union(positions_in(context, rewrite.folder, rewrite.removed_rows), replaced.positions)
        decision = (
            self._mark(context, rewrite, gone, replaced) if self.marks_rows else rewrite.without(context, replaced)
        )
        if self.feed:
            updated = positions_in(context, rewrite.folder, self.updated_rows)
            batches = whole_rows(context, replace(rewrite.stored, without=None), 0, only=gone)
            changes = (as_old(batch.rows, is_among(batch.seqs, updated)) for batch in batches)
            decision = structs.replace(
                decision, feed_files=self.feed.write(context, changes, f"old-{rewrite.number:06}")
            )
        return decision

    @property
    def _file(self) -> TableFile:
        return self.rewrite.stored.files[0]

    def _mark(self, context: Context, rewrite: RewriteFile, gone: Int64s, replaced: Replaced) -> Decision:
        marks = self._file.marks
        if rewrite.removed_rows or self.feed:  # those rows are written again, as updates or into the feed
            require_whole_rows(context, rewrite.stored, 0)
        marked = _union(marks.positions(context.storage), gone) if marks else gone
        rows = _all_rows(context, rewrite.stored)
        if len(marked) == rows:
            return Decision(drops_file=True, counts=replaced.counts)
        return Decision(marked=_write_marks(context, rewrite.destination.folder, marked, rows), counts=replaced.counts)


@dataclass(frozen=True)
class RestoreMarks:
    """Gives a file the marks that it once had. They are written anew, since a vacuum may take the old vector."""

    earlier: StoredRows
    """Of that one file, as it was then."""
    data_folder: str

    def describe(self) -> str:
        return f"marking rows of {self.earlier.files[0].file.url}"

    def run(self, context: Context) -> Decision:
        marks, rows = self.earlier.files[0].marks, _all_rows(context, self.earlier)
        if marks is None:
            return Decision(marked=MarkedFile(rows))
        marked = _write_marks(context, self.data_folder, marks.positions(context.storage), rows)
        return Decision(marked=structs.replace(marked, restores=marks.identity))


def _write_marks(context: Context, data_folder: str, positions: Int64s, rows: int) -> MarkedFile:
    name, size = write_vector(context.storage, data_folder, positions)
    identity = DeletionVector.written(data_folder, name, file_size=size, count=len(positions)).identity
    return MarkedFile(rows, DataFile(name, size, len(positions)), identity)


def _all_rows(context: Context, stored: StoredRows) -> int:
    """How many rows the one file has, marked or not."""
    if (rows := stored.files[0].rows) is not None:
        return rows
    return max((batch.reach for batch in replace(stored, without=None).read(context, 0, [])), default=0)


def _union(first: Int64s, second: Int64s) -> Int64s:
    """Of two ordered runs of positions that have none in common."""
    return np.sort(np.concatenate([first, second]), kind="stable")
