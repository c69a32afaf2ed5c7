"""What a table of files offers: engines write its data files, and a commit lists them."""

import hashlib
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from bulkfence.ledger.documents import FolderDocuments
from bulkfence.ledger.history import History
from bulkfence.ledger.home import Home
from bulkfence.ledger.work_documents import DataFile, MarkedFile
from bulkfence.storage import FileInfo
from bulkfence.tables.row_rules import RowRule
from bulkfence.targets.base import Snapshot, Target
from bulkfence.targets.expiry import OldVersions, Retention
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.write.file_writers import FileWriter


@dataclass(frozen=True)
class Change:
    """What one commit does to a table's files."""

    generation: str = ""
    """Names the `data_folder` that the added files are in."""
    added: Sequence[DataFile] = ()
    removed: Sequence[str] = ()
    """The URLs of files that leave the table."""
    replaces: bool = False
    """Whether every file that the table's log lists leaves too."""
    head: int | None = None
    """The history that the new version names. None leaves it as it is."""
    widens: bool = False
    """Whether the table gains what its definition has `pending`."""
    constraints: str | None = None
    """What the new version gives as `kept_constraints`. None leaves it as it is."""
    moves_rows: bool = False
    """Whether the added files have just the live rows of the removed ones, so that no reader sees a change."""
    marked: Mapping[str, MarkedFile] = field(default_factory=dict)
    """By URL, the files that stay with other rows marked. Only where the snapshot `marks_rows`."""
    feed_files: Sequence[DataFile] = ()
    """All that the commit's change feed shows. Without any, it shows the rows of the added and the removed files."""


class FileSnapshot(Snapshot):
    @abstractmethod
    def files(self) -> list[TableFile]:
        """The data files, oldest first."""

    @abstractmethod
    def commit(self, change: Change) -> bool:
        """Write the next version and no other. False if someone else has; after an OSError, nobody knows."""

    @property
    def marks_rows(self) -> bool:
        """Whether rows are taken out of a file by a deletion vector, rather than by writing it anew."""
        return False

    @property
    def has_change_feed(self) -> bool:
        return False

    def unlisted_files(self) -> list[FileInfo]:
        """Files that count as the table's although no log lists them, so that a replace has to name them."""
        return []

    def partition_of(self, stored: TableFile) -> Hashable | None:
        """What a file has in common with those that it may be merged with.

        None if its rows belong to several of the partitions that new files are written for.
        """
        return tuple(stored.partition.items())

    def allows_folding(self) -> bool:
        """Whether loads may merge small files unasked, which has to harm none of the table's readers and writers."""
        return False

    def all_rows_digest(self) -> str:
        return files_digest(self.files())

    def commit_history(self, head: int | None) -> bool:
        return self.commit(Change(head=head))


class FileTarget(Target):
    home: Home
    _last_history: History | None = None

    @abstractmethod
    def snapshot(self) -> FileSnapshot: ...

    def snapshot_since(self, moment: float) -> FileSnapshot:
        return self.snapshot()

    def history_at(self, head: int | None) -> History:
        """For a version that names this head. A head never changes, so successive snapshots share what was read."""
        history = self._last_history
        if history is None or history.head != head:
            documents = FolderDocuments(self.home.storage.at(self.location), f"{self.location}/_bulkfence/history")
            history = self._last_history = History(self.home, self.table, documents, head)
        return history

    @abstractmethod
    def writer(self) -> FileWriter:
        """How engines write its data files."""

    @abstractmethod
    def data_folder(self, generation: str) -> str:
        """Where a load writes. No reader sees these files before the commit."""

    def expect_reading(self) -> None:
        """A snapshot's files will soon be asked for. A table that is far away may start to list them."""

    def row_rules(self) -> Sequence[RowRule]:
        """What the table's own format demands of each new row. Every load asks, so use what has been read already."""
        return ()

    def feed_folder(self, generation: str) -> str | None:
        """Where a load writes the files of a change feed. None if this kind of table never has one."""
        return None

    def url_of(self, generation: str, data_file: DataFile) -> str:
        """Where a load's file is once it is committed, as `FileSnapshot.files` spells it."""
        return f"{self.data_folder(generation)}/{data_file.path}"

    def files_before(self, version: int) -> list[TableFile] | None:
        """The data files that the table had just before that version was written, whether or not they still exist.

        None if that can no longer be told, or if the table deletes the files that leave it.
        """
        return None

    def old_versions(self, retention: Retention) -> OldVersions | None:
        """What `clean` may delete. None if the table deletes its files as they leave it."""
        return None

    @abstractmethod
    def drop(self) -> None:
        """Delete the files of a table that has no LOCATION."""


def files_digest(files: Iterable[TableFile]) -> str:
    return hashlib.sha256(repr([file.identity for file in files]).encode()).hexdigest()[:16]
