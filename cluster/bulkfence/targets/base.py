"""What every kind of table offers a load and a scan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from bulkfence.ledger.history import History
from bulkfence.ledger.records import DataFile, Segment
from bulkfence.tables.definition import Column, Table
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.write.file_writers import FileWriter


@dataclass(frozen=True)
class Change:
    generation: str = ""
    added: Sequence[DataFile] = ()
    replaces: bool = False
    head: int | None = None
    """The history that the new version names. None leaves it as it is."""
    removed: Sequence[str] = ()
    """The URLs of files that the added ones stand in for."""


class Snapshot(Protocol):
    version: int

    def history(self) -> History: ...

    def files(self) -> list[TableFile]: ...

    def commit(self, change: Change) -> bool:
        """Write the next version and no other. False if someone else has; after an OSError, nobody knows."""


class Target(Protocol):
    @property
    def location(self) -> str: ...

    def exists(self) -> bool:
        """Whether `create` would make nothing."""

    def create(self) -> Table:
        """Make the table at its location, or check the one that is there. Returns the whole definition."""

    def add_column(self, column: Column) -> Table:
        """Add a column unless it is there, and return the definition with it. Safe to repeat, and beside other writers.

        A column of that name in another letter case keeps its spelling. One of another type is refused.
        """

    def drop(self) -> None:
        """Delete a table that has no LOCATION."""

    def writer(self) -> FileWriter: ...

    def require_writable(self) -> None: ...

    def snapshot(self) -> Snapshot: ...

    def data_folder(self, generation: str) -> str:
        """Where a load writes. No reader sees these files before the commit."""


class Stopped(Exception):
    """The load was asked to stop. What has been decided so far is kept."""


@dataclass
class Decided:
    verdicts: dict[int, list[Segment]]
    """By split."""
    data_files: list[DataFile]
    removed: list[str]
    foreign: list[str] = field(default_factory=list)
    """Files that a replace leaves in an external table's folder."""
