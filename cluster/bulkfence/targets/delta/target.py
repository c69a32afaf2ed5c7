"""Delta Lake. Engines write the data files; deltalake makes the table, reads the log and makes checkpoints."""

import functools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, TableNotFoundError
from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.formats.io.delta_pointer import creating_table
from bulkfence.formats.io.delta_state import DeltaState, cause_of, mapped_fields
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.history import History
from bulkfence.ledger.home import Home
from bulkfence.storage import require_lasting
from bulkfence.storage.at_once import begin
from bulkfence.storage.delta import entry_url, storage_options, table_uri
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.column_mapping import places_by_physical_path
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.faults import Fault
from bulkfence.tables.kept import constraints_of, in_words, name_of
from bulkfence.tables.row_rules import RowRule
from bulkfence.tables.types import quoted
from bulkfence.tables.widening import Additions, namesake
from bulkfence.targets import kept_constraints
from bulkfence.targets.delta import commits
from bulkfence.targets.delta import log as delta_log
from bulkfence.targets.delta.expiry import DeltaVersions
from bulkfence.targets.delta.features import is_honoured, require_honoured
from bulkfence.targets.delta.following import as_declared, followed, logged_columns, mapping_needed, require_current
from bulkfence.targets.delta.latest import latest_state, recent_state
from bulkfence.targets.delta.listing import LoggedFile, logged_files, names_in_version
from bulkfence.targets.delta.properties import NOT_AT_CREATION, checked_properties, settable_among
from bulkfence.targets.delta.restores import Restores
from bulkfence.targets.delta.row_changes import FEED_FOLDER
from bulkfence.targets.delta.schema import (
    delta_schema,
    mapping_with,
    require_room_for_feed,
    schema_id,
    widening_actions,
)
from bulkfence.targets.expiry import OldVersions, Retention
from bulkfence.targets.files import Change, FileSnapshot, FileTarget
from bulkfence.targets.new_column import other_type, require_schema_id, with_column, with_pending
from bulkfence.targets.ownership import delete_empty_table, delete_own_files, is_empty
from bulkfence.targets.retries import too_many_conflicts, tries
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.write.file_writers import HiveStyleWriter

_CHECKPOINT_INTERVAL = 100  # deltalake's default
_KEYED_CHECKPOINT_INTERVAL = 20
"""For commits that take rows or files out. Their entries are long, and the next such load has to replay them all."""


class DeltaTarget(FileTarget):
    def __init__(self, home: Home, table: Table) -> None:
        self.home, self.storage, self.table, self._location = home, home.storage, table, Catalog(home).location(table)

    @property
    def location(self) -> str:
        return self._location

    def attach(self) -> Table:
        state = self._state()
        return replace(self.table, columns=logged_columns(state), partitioned_by=state.partitioned_by)

    def followed(self) -> Table:
        return followed(self.table, self._state())

    def exists(self) -> bool:
        # deltalake would make a local folder that is not there.
        if not self.storage.at(self.location).is_folder(f"{self.location}/_delta_log"):
            return False
        with _as_os_error(self.location):
            return DeltaTable.is_deltatable(self._uri, self._options)

    def create(self) -> Table:
        table, properties = replace(self.table, properties={}), checked_properties(self.table.properties)
        require_room_for_feed((column.name for column in table.columns), properties)
        later = {name: value for name, value in properties.items() if name in NOT_AT_CREATION}
        at_once = {name: value for name, value in properties.items() if name not in later}
        if not self.exists():
            schema = delta_schema(table.columns)
            if table.kept:
                places = places_by_physical_path(mapped_fields(json.loads(schema.to_json()), is_mapped=False))
                at_once |= kept_constraints.as_properties(kept_constraints.as_text(table.kept), places)
            with _as_os_error(self.location), creating_table(self.storage, self.location):
                DeltaTable.create(
                    self._uri,
                    schema,
                    partition_by=list(table.partitioned_by),
                    name=table.name,
                    configuration=at_once,
                    raise_if_key_not_exists=False,
                    storage_options=self._options,
                )
            self.sync_log(0)
            self.set_properties(later)
        state = self._state()
        for name, value in properties.items():
            if state.configuration.get(name, "false").lower() != value:
                raise Refused(
                    f"The Delta table at {self.location} does not have {name} = {value}. "
                    "Leave that out, and then use ALTER TABLE with SET TBLPROPERTIES."
                )
        return as_declared(table, state)

    def set_properties(self, properties: Mapping[str, str]) -> None:
        wanted, store = checked_properties(properties), self.storage.at(self.location)
        if wanted:
            self.alter(lambda state: commits.actions_of_properties(wanted, state, store))

    def described(self) -> Table:
        return replace(self.table, properties=settable_among(self._state().configuration))

    def is_vacant(self) -> bool:
        return is_empty(self.storage.at(self.location), self.location)

    def unmake(self) -> None:
        delete_empty_table(self.storage.at(self.location), self.location)

    def add_column(self, column: Column) -> Table:
        def actions(state: DeltaState) -> list[delta_log.Action]:
            if namesake(column.name, state.schema.names):
                return []
            table = self._with_mapping(replace(self.table, columns=(column,)), state)
            return commits.actions_of_alter(
                "ADD COLUMNS", widening_actions(state, table, {}), state, self.storage.at(self.location)
            )

        self.alter(actions)
        state = self._state()
        name = namesake(column.name, state.schema.names)
        found = next((other for other in logged_columns(state, passes_over=True) if other.name == name), column)
        if (arrow_type(found.type), found.nullable) != (arrow_type(column.type), column.nullable):
            raise other_type(self.table, column, name=found.name, found=str(found.type), is_required=not found.nullable)
        table = with_column(self.table, replace(column, name=found.name))
        left_out = tuple(other for other in table.left_out if other != name)
        return self._with_mapping(replace(table, left_out=left_out), state)

    def alter(self, actions_for: Callable[[DeltaState], list[delta_log.Action]]) -> None:
        """Commit the actions, if any, that the latest version calls for, however often other writers get in first."""
        for _ in tries():
            state = self._state()
            require_honoured(state)
            if not (actions := actions_for(state)) or self.create_entry(state.version + 1, actions):
                return
        raise too_many_conflicts(self.table)

    def widened(self, additions: Additions) -> Table:
        state = self._state()
        table = with_pending(self.table, additions, logged_columns(state, passes_over=True), schema_id(state))
        return self._with_mapping(table, state)

    def _with_mapping(self, table: Table, state: DeltaState) -> Table:
        if not mapping_needed(state):
            return table
        mapping = mapping_with(state, table.columns)
        return replace(table, parse_options=replace(table.parse_options, column_mapping=mapping))

    def require_writable(self) -> None:
        require_lasting(self.location, f"What is written to {self.table.name}")
        recent = recent_state(self.storage, self.location)  # the commit looks again
        if recent is None or not is_honoured(recent):
            require_honoured(self._state())

    def snapshot(self) -> "DeltaSnapshot":
        return DeltaSnapshot(self, self._state())

    def expect_reading(self) -> None:
        if recent := recent_state(self.storage, self.location):
            begin(self.location, lambda: recent.adds)

    def snapshot_since(self, moment: float) -> "DeltaSnapshot":
        return DeltaSnapshot(self, self._state(since=moment))

    def snapshot_at(self, version: int) -> "DeltaSnapshot | None":
        """An earlier version. None if log clean-up has taken what it needs."""
        try:
            return DeltaSnapshot(self, self._state(version))
        except (OSError, Refused):
            if self.storage.at(self.location).stat(entry_url(self.location, 0)):
                raise
            return None

    def files_before(self, version: int) -> list[TableFile] | None:
        before = self.snapshot_at(version - 1) if version > 0 else None
        if before is None:
            return None
        names = names_in_version(before.state, self.table)
        is_alike = before.state.partitioned_by == tuple(map(names.get, self.table.partitioned_by))
        return before.files() if is_alike else None

    def _require_key_columns(self) -> None:
        names = {column.name for column in self.table.columns}
        for key in constraints_of(self.table):
            if gone := [name for name in key.columns if name not in names]:
                raise Refused(
                    f"Another program has dropped the column {gone[0]}, which {in_words(key)} needs. Drop that too: "
                    f"ALTER TABLE {self.table.name} DROP CONSTRAINT {name_of(key, self.table)}"
                )

    def row_rules(self) -> list[RowRule]:
        self._require_key_columns()
        rules = [RowRule(*rule, Fault.NOT_NULL) for rule in self.table.demands.required]
        for column in self.table.partition_columns:
            if column.type.kind == "VARBINARY":  # the log has it as text
                name = quoted(column.name)
                message = f"{column.name} is a partition column, so its bytes have to be UTF-8, and not empty"
                rules.append(RowRule(f"{name} IS NULL OR coalesce(TRY(decode({name})) <> '', false)", message))
        if self.table.demands.conditions or self.table.generated_columns:
            from bulkfence.tables.spark_sql.rules import spark_rules  # brings in DuckDB and sqlglot

            rules += spark_rules(self.table)
        return rules

    def writer(self) -> HiveStyleWriter:
        return HiveStyleWriter(self.table)

    def old_versions(self, retention: Retention) -> OldVersions:
        configuration = self._state().configuration
        return DeltaVersions(self.storage.at(self.location), self.location, self.snapshot, configuration, retention)

    def drop(self) -> None:
        delete_own_files(self.storage.at(self.location), self.table, self.location)

    def data_folder(self, generation: str) -> str:
        return f"{self.location}/{commits.data_folder_name(generation)}"

    def feed_folder(self, generation: str) -> str:
        return f"{self.location}/{FEED_FOLDER}/{commits.data_folder_name(generation)}"

    def sync_log(self, version: int) -> None:
        """deltalake does not wait for the disk."""
        self.storage.at(self.location).sync([entry_url(self.location, version)])

    def create_entry(self, version: int, actions: Iterable[delta_log.Action]) -> bool:
        """Write this version of the log, unless someone else has."""
        store = self.storage.at(self.location)
        # If log clean-up has taken this version's entry too, no reader would see a new one.
        if not store.stat(entry_url(self.location, version - 1)) and self._state().version >= version:
            return False
        return store.create(entry_url(self.location, version), delta_log.encode(actions))

    def checkpoint_if_due(self, version: int, configuration: Mapping[str, str], usual_interval: int) -> None:
        """Keep the log short, as the table's properties ask."""
        # The commit stands whatever happens here, and the next checkpoint makes up for this one.
        with suppress(DeltaError, OSError, ValueError, ZeroDivisionError):
            if (version + 1) % int(configuration.get("delta.checkpointInterval", usual_interval)):
                return
            delta = DeltaTable(self._uri, version=version, storage_options=self._options)
            delta.create_checkpoint()
            checkpoint = entry_url(self.location, version, "checkpoint.parquet")
            self.storage.at(self.location).sync([checkpoint, f"{self.location}/_delta_log/_last_checkpoint"])
            if configuration.get("delta.enableExpiredLogCleanup", "true").lower() == "true":
                delta.cleanup_metadata()

    def _state(self, version: int | None = None, *, since: float = math.inf) -> DeltaState:
        with _as_os_error(self.location):
            try:
                if version is None:
                    state = latest_state(self.storage, self.location, since=since)
                else:
                    state = DeltaState(self.storage, self.location, version)
            except TableNotFoundError:
                raise Refused(f"There is no Delta log for table {self.table.name} at {self.location}.") from None
            except DeltaError as error:
                if re.search("unsupported|not supported|catalog.?managed", cause := cause_of(error), re.IGNORECASE):
                    raise Refused(f"The Delta table at {self.location} cannot be read: {cause}.") from None
                raise
        state.require_readable()
        return state

    @property
    def _uri(self) -> str:
        return table_uri(self.location)

    @property
    def _options(self) -> dict[str, str] | None:
        return storage_options(self.storage, self.location)


class DeltaSnapshot(FileSnapshot):
    def __init__(self, target: DeltaTarget, state: DeltaState) -> None:
        self._target, self.state, self.version = target, state, state.version

    def recorded_history(self) -> History:
        with _as_os_error(self._target.location):
            head = self.state.transaction_version(commits.APPLICATION)
        return self._target.history_at(head)

    def kept_constraints(self) -> str | None:
        places = places_by_physical_path(self.state.column_mapping.columns)
        return kept_constraints.current_text(self.state.configuration, places)

    def history(self) -> History:
        target, recorded = self._target, self.recorded_history()
        if recorded.head is None:
            return recorded
        restores = Restores(target.home, target.table, target.location, self._head_at)
        head = restores.head_in_effect(recorded.head, self.version)
        return recorded if head == recorded.head else recorded.at(head)

    def _head_at(self, version: int) -> int | None:
        earlier = self._target.snapshot_at(version)
        if earlier is None:
            raise LookupError(version)
        return earlier.recorded_history().head

    def files(self) -> list[TableFile]:
        return [logged.stored for logged in self.listing]

    @functools.cached_property
    def listing(self) -> list[LoggedFile]:
        with _as_os_error(self.state.location):
            return logged_files(self.state, self._target.table)

    @property
    def marks_rows(self) -> bool:
        return self.state.is_active("deletionVectors", "delta.enableDeletionVectors")

    @property
    def has_change_feed(self) -> bool:
        return self.state.is_active("changeDataFeed", "delta.enableChangeDataFeed")

    def allows_folding(self) -> bool:
        is_clustered = "clustering" in self.state.writer_features
        wish = self.state.configuration.get("delta.autoOptimize.autoCompact", "")
        return not is_clustered and wish.lower() != "false"

    def commit(self, change: Change) -> bool:
        target, state, table = self._target, self.state, self._target.table
        require_honoured(state)
        takes_rows_out = bool(change.replaces or change.removed or change.marked)
        if takes_rows_out and not change.moves_rows and state.is_set("delta.appendOnly"):
            raise Refused(
                f"Table {table.name} is marked delta.appendOnly, so its rows cannot change. "
                "Load with the mode insert, or have its owner turn that property off."
            )
        if change.widens:
            require_schema_id(table, schema_id(state))
        if change.added or takes_rows_out:
            # Otherwise, the request that writes a file anew has seen to it that no field is lost.
            is_unseen = bool(table.parse_options.column_mapping or change.marked or change.feed_files)
            require_current(table, state, changes_rows=is_unseen and takes_rows_out and not change.replaces)
        listing = self.listing if takes_rows_out else []
        actions = commits.actions_of(change, table, state, listing, target.home)
        if not target.create_entry(self.version + 1, actions):
            return False
        interval = _KEYED_CHECKPOINT_INTERVAL if takes_rows_out else _CHECKPOINT_INTERVAL
        target.checkpoint_if_due(self.version + 1, state.configuration, interval)
        return True


@contextmanager
def _as_os_error(location: str) -> Iterator[None]:
    try:
        yield
    except DeltaError as error:
        raise OSError(0, cause_of(error), location) from error
