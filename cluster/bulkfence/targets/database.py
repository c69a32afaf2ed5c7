"""What a table on a database server offers: the server applies a load's records, and its transaction is the commit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import datetime

from bulkfence.ledger.records import LoadSpec, RecoveryPoint, RowCounts, Segment
from bulkfence.tables.definition import Column, Table
from bulkfence.targets.base import Snapshot, Target
from bulkfence.work.keys.staging import Staging
from bulkfence.work.work_files import WorkFolder


class Transaction(ABC):
    """An open transaction in which all of a load's records have been applied."""

    verdicts: dict[int, list[Segment]]
    """By split, the work files that say which records did not simply land."""
    counts: RowCounts

    @abstractmethod
    def commit(self, *, after: Snapshot, head: int) -> bool:
        """Commit as the table's next version, which names the history `head`.

        False, with the transaction still open, if someone else has that version. After an OSError, nobody knows.
        """


class DatabaseLoad(ABC):
    """A load's statements, compiled for one server."""

    fields: tuple[Column, ...]
    """The source fields that they use."""
    json_columns: tuple[str, ...]
    """The fields that are text to us and JSON to the server."""

    @abstractmethod
    def staging(self, folder: WorkFolder) -> Staging:
        """How engines stage records in the form that the server takes."""

    @abstractmethod
    def replaced_rows_digest(self) -> str:
        """A text that changes with the rows that the load would replace."""

    @abstractmethod
    def apply(
        self, generation: str, folder: WorkFolder, points: Iterator[RecoveryPoint], require_running: Callable[[], None]
    ) -> AbstractContextManager[Transaction]:
        """Apply the records that these points staged, in order. Leaving the block takes back what is not committed.

        `require_running` is to be called now and then, and raises if the load has to stop.
        """


class DatabaseTarget(Target):
    @abstractmethod
    def compile(
        self,
        spec: LoadSpec,
        *,
        present: Sequence[Collection[str]],
        lacking: Sequence[Collection[str | None]],
        started: datetime,
    ) -> DatabaseLoad:
        """Compile a load's statements, or refuse them. `present` and `lacking` are as in `SourceFields`."""

    @abstractmethod
    def export(self, path: str, columns: Sequence[Column], limit: int | None) -> Table:
        """Write some columns to a local file for a scan to read, and return that file's definition."""
