"""What a merge has done so far, and the commit of it."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from bulkfence.ledger.moves import Digests, Move, Stretch
from bulkfence.ledger.work_documents import DataFile, Decision, RowCounts
from bulkfence.load.run.load_run import LoadRun
from bulkfence.load.same_rows import contents_digest
from bulkfence.load.strategies.files import FileChange
from bulkfence.storage import FileInfo
from bulkfence.targets.files import Change, FileSnapshot, FileTarget
from bulkfence.work.read.table_file import TableFile


@dataclass(frozen=True)
class Merged:
    """Files of the table, and the new ones that have their live rows. Those are one, unless they span partitions."""

    old: tuple[TableFile, ...]
    rows: tuple[int, ...]
    """How many each of the old ones gave."""
    new: tuple[DataFile, ...]

    @classmethod
    def of(cls, group: Sequence[TableFile], decision: Decision, earlier: Mapping[str, Self]) -> Self:
        """`earlier` has, by URL, the files of the group that were themselves merged a moment ago."""
        parts = [
            earlier.get(stored.file.url) or cls((stored,), (rows,), ())
            for stored, rows in zip(group, decision.rows_read, strict=True)
        ]
        old = tuple(stored for part in parts for stored in part.old)
        return cls(old, tuple(rows for part in parts for rows in part.rows), decision.data_files)

    def is_outdated(self, identities: set[tuple[str, ...]]) -> bool:
        """Whether a table that has these files has lost one of the old ones, or any of its rows."""
        return any(stored.identity not in identities for stored in self.old)

    def as_table_file(self, folder: str) -> TableFile:
        """The one new file, to be merged further."""
        (new,) = self.new
        file = FileInfo(f"{folder}/{new.path}", new.size, "")
        return dataclasses.replace(self.old[0], file=file, bounds={}, rows=new.rows, marks=None)

    def move(self) -> Move:
        pairs = zip(self.old, self.rows, strict=True)
        stretches = (Stretch(stored.label, 0, rows) for stored, rows in pairs)
        return Move(tuple(file.path for file in self.new), tuple(stretches))


class MergeChange(FileChange):
    """It holds for as long as the table has the old files, whatever else is added or changed."""

    def __init__(self, run: LoadRun, target: FileTarget, merged: Sequence[Merged]) -> None:
        added = [file for part in merged for file in part.new]
        removed = [stored.file.url for part in merged for stored in part.old]
        super().__init__(run, target, None, RowCounts(), added, removed)
        self.moves, self._merged = [part.move() for part in merged], merged

    def still_holds(self, snapshot: FileSnapshot) -> bool:
        identities = {stored.identity for stored in snapshot.files()}
        return not any(part.is_outdated(identities) for part in self._merged)

    def digests(self, snapshot: FileSnapshot) -> Digests:
        before, gone, generation = snapshot.files(), set(self.removed), self.run.plan.generation
        after = [stored for stored in before if stored.file.url not in gone]
        after += [TableFile(FileInfo(self.target.url_of(generation, new), new.size, "")) for new in self.added]
        return Digests(snapshot.all_rows_digest(), contents_digest(before), contents_digest(after))

    def write(self, snapshot: FileSnapshot, head: int) -> bool:
        return snapshot.commit(Change(self.run.plan.generation, self.added, self.removed, head=head, moves_rows=True))
