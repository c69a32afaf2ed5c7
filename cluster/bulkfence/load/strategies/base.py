"""What the driver asks of a strategy, and what a strategy hands back for the commit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from types import MappingProxyType
from typing import Any, Generic, TypeVar

from bulkfence.errors import Refused
from bulkfence.ledger.moves import Digests, Move
from bulkfence.ledger.plans import LoadSpec
from bulkfence.ledger.tombstones import TombstoneChange
from bulkfence.ledger.work_documents import DataFile, MarkedFile, RowCounts
from bulkfence.load.plan.inspection import SourceNeeds
from bulkfence.load.run.load_run import LoadRun
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.filters import Check
from bulkfence.tables.key_fields import column_behind
from bulkfence.tables.lineage import is_stamp_field
from bulkfence.tables.shaping import DELETES
from bulkfence.targets.base import Snapshot, Target
from bulkfence.work.load.load_split import InputSchema
from bulkfence.work.shape.formulas import Formulas

_Snapshot = TypeVar("_Snapshot", bound=Snapshot)


class PendingChange(ABC, Generic[_Snapshot]):
    """All of a load's work, done and not yet visible."""

    counts: RowCounts = RowCounts()
    added: Sequence[DataFile] = ()
    removed: Sequence[str] = ()
    """The URLs of the table's files that leave it."""
    copies: Mapping[str, Sequence[DataFile]] = MappingProxyType({})
    """For an undo: by the label of each old data file whose rows come back, those of `added` that have them."""
    foreign: Sequence[str] = ()
    """The URLs of files that a replace leaves in an external table's folder, since they are not its data."""
    tombstones: TombstoneChange | None = None
    warnings: Sequence[str] = ()
    marked: Mapping[str, MarkedFile] = MappingProxyType({})
    """By URL, the table's files that stay, with other rows marked."""
    feed_files: Sequence[DataFile] = ()
    moves: Sequence[Move] = ()

    def earlier_marks(self) -> dict[str, str]:
        """By URL, the identity of the marks that the files in `removed` and `marked` have until now."""
        return {}

    def digests(self, snapshot: _Snapshot) -> Digests | None:
        """For a change that only moves rows, what shows that it leaves those of this version as they are."""
        return None

    def require_files(self) -> None:
        """Raise StalePlan unless the files that were written for the change are all there."""

    @abstractmethod
    def snapshot(self) -> _Snapshot:
        """The table's latest version."""

    @abstractmethod
    def still_holds(self, snapshot: _Snapshot) -> bool:
        """Whether the stored rows that the change was worked out from are the same in this version."""

    @abstractmethod
    def write(self, snapshot: _Snapshot, head: int) -> bool:
        """Make the change the next version, which names the history `head`. False if someone else has that version."""


Prepare = Callable[[], AbstractContextManager[PendingChange[Any]]]
"""Finishes the first read and does all else that comes before the commit. The change lasts as long as the block.

It is called until a change commits. The first read is done only once, and the rest each time.
"""


class Strategy(ABC):
    """One load's way into its table."""

    def __init__(self, table: Table, target: Target, spec: LoadSpec, started: datetime) -> None:
        self.table, self.target, self.spec, self.started = table, target, spec, started

    @abstractmethod
    def source_needs(self) -> SourceNeeds:
        """What planning has to find in each source. Raises Refused if the options do not fit the table."""

    @abstractmethod
    def replaced_rows_digest(self) -> str:
        """For a replace, a text that changes whenever the rows that it would remove may have.

        Unlike `Snapshot.all_rows_digest`, it need not change with rows that --replace-where leaves alone.
        """

    @abstractmethod
    def set_up(self, run: LoadRun) -> Prepare:
        """Compile what the plan's sources need, and return the function that does the work. Nothing is read yet."""

    def _schema_for_statements(self, used: Collection[Column], checks: tuple[Check, ...] = ()) -> InputSchema:
        """Reads the fields that statements or checks use. Those that the user declared are all read, to check them."""
        names = {field.name for field in used} | {column.name for check in checks for column in check.filter.columns}
        columns = self.spec.shaped(self.table)
        if not self.spec.statement_fields:
            columns = tuple(column for column in columns if column.name in names)
        worked_out = tuple(field for field in used if column_behind(field) or is_stamp_field(field) or field == DELETES)
        if self.spec.groups and (unused := [name for name in self.spec.shaping.sets if name not in names]):
            raise Refused(f"--set {unused[0]} would have no effect, since no statement uses :{unused[0]}.")
        return self._input_schema((*columns, *worked_out), checks=checks)

    def _input_schema(
        self, columns: tuple[Column, ...], *, checks: tuple[Check, ...], partitioned_by: tuple[str, ...] = ()
    ) -> InputSchema:
        spec, formulas = self.spec, None
        if spec.is_shaped:
            formulas = Formulas(
                shaping=spec.shaping,
                columns=columns,
                offered=spec.offered(self.table),
                checked=spec.fields,
                primary_key=self.table.primary_key,
                order_by=spec.order_by,
                started=self.started,
                zone=spec.parse_options.timezone or "UTC",
            )
        return InputSchema(columns, spec.parse_options, self.started, partitioned_by, checks, formulas)

    def _replace_where_checks(self) -> tuple[Check, ...]:
        """Under --replace-where, each new row has to meet the condition too."""
        if not self.spec.replace_where:
            return ()
        from bulkfence.tables.conditions import row_check  # brings in DuckDB and sqlglot

        return (row_check(self.table, self.spec.replace_where, self.started, passes_null=False),)
