"""What every kind of table offers. files.py and database.py add what each of the two families does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from bulkfence.errors import Refused
from bulkfence.ledger.history import History
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.widening import Additions


class Snapshot(ABC):
    """A table at one version. Versions count up by one, and each can be written only once."""

    version: int

    @abstractmethod
    def recorded_history(self) -> History:
        """The history that this version names."""

    def history(self) -> History:
        """The loads whose rows this version holds. That is an earlier history if another program has put the table back.

        Raises HistoryInDoubt if it cannot be told which.
        """
        return self.recorded_history()

    def kept_constraints(self) -> str | None:
        """The record of keys and checks that this version has, from what was read already."""
        return None

    @abstractmethod
    def all_rows_digest(self) -> str:
        """A text that changes whenever any of the table's rows may have, whoever changes them."""

    @abstractmethod
    def commit_history(self, head: int | None) -> bool:
        """Write the next version with the same rows and this history. False if someone else has that version.

        None carries this version's head forward. It does not stand for an empty history.
        """

    def fence(self) -> None:
        """Use up the next version with no change, unless someone else has written it."""
        self.commit_history(None)


class Target(ABC):
    """A table where it really lives. It is made from `(home, table)`, and reports trouble as an Error or an OSError."""

    table: Table

    @property
    @abstractmethod
    def location(self) -> str: ...

    @abstractmethod
    def exists(self) -> bool:
        """Whether `create` would make nothing."""

    @abstractmethod
    def attach(self) -> Table:
        """The definition, with the columns and partitions that the location has on record."""

    @abstractmethod
    def create(self) -> Table:
        """Make the table at its location, or check the one that is there. Returns the whole definition."""

    def described(self) -> Table:
        """The definition with what CREATE TABLE can say and only the location keeps, such as its properties."""
        return self.table

    def is_vacant(self) -> bool:
        """Whether nothing is at the location, so that all there will be a new table's."""
        return not self.exists()

    def unmake(self) -> None:
        """Take back what `create` has made at a vacant location, or begun to, unless someone has put rows there."""
        raise Refused(f"Remove {self.location} by hand.")

    @abstractmethod
    def add_column(self, column: Column) -> Table:
        """Add a column unless it is there, and return the definition with it. Safe to repeat, and beside other writers.

        A column of that name in another letter case keeps its spelling. One of another type is refused.
        """

    def widened(self, additions: Additions) -> Table:
        """The definition with new columns and struct members `pending`. Nothing is changed yet.

        A target that is opened with it adds them in the commit of a load's rows, or raises TableChanged.
        """
        raise Refused(f"A load cannot add columns to {self.location}. Add them with ALTER TABLE.")

    def set_properties(self, properties: Mapping[str, str]) -> None:
        """For ALTER TABLE with SET TBLPROPERTIES."""
        raise Refused(f"Only a Delta table's properties can be set, and there is none at {self.location}.")

    def followed(self) -> Table | None:
        """The definition with what other programs have done to the columns. None if this kind does not follow that."""
        return None

    def is_locked_by(self, generation: str) -> bool:
        """Whether a driver of this load keeps everyone else out of the table, to add its columns."""
        return False

    def release(self, generation: str) -> None:  # noqa: B027
        """Take back what an earlier driver of this load has not committed. It may only be paused, with all its locks."""

    @abstractmethod
    def require_writable(self) -> None:
        """Refuse a table that loads cannot write to, and make what their commits need."""

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """The latest version."""

    def snapshot_since(self, moment: float) -> Snapshot:
        """A version that was the latest at some time after this moment, which is by `time.monotonic`."""
        return self.snapshot()
