"""An Iceberg table, in the home's own catalog or in any that pyiceberg is configured for."""

import functools
import os
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
from msgspec.structs import replace
from pyiceberg import exceptions, types
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import index_by_id
from pyiceberg.table import Table as IcebergTable
from pyiceberg.table import Transaction
from pyiceberg.table.snapshots import Snapshot as TableSnapshot
from pyiceberg.table.update import AssertCurrentSchemaId, AssertTableUUID
from pyiceberg.transforms import parse_transform

from bulkfence.errors import Error, Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.history import History
from bulkfence.ledger.home import Home
from bulkfence.storage import is_local, require_lasting
from bulkfence.tables.arrow import arrow_schema
from bulkfence.tables.definition import Column, Table, constrained_columns
from bulkfence.tables.row_rules import RowRule, nested_not_null
from bulkfence.tables.widening import Additions, namesake
from bulkfence.targets.expiry import OldVersions, Retention
from bulkfence.targets.files import Change, FileSnapshot, FileTarget
from bulkfence.targets.iceberg import internals
from bulkfence.targets.iceberg.catalog import CatalogEntry
from bulkfence.targets.iceberg.expiry import IcebergVersions
from bulkfence.targets.iceberg.following import followed, with_field_ids, with_left_out
from bulkfence.targets.iceberg.live_files import LiveFiles
from bulkfence.targets.iceberg.rollbacks import history_in_effect
from bulkfence.targets.iceberg.schema import column_type, columns_of, holds, places_by_id, schema_id, widening
from bulkfence.targets.iceberg.storage import url_of
from bulkfence.targets.iceberg.writer import IcebergWriter, manifest_entry
from bulkfence.targets.kept_constraints import as_properties, as_text, current_text
from bulkfence.targets.new_column import despite_conflicts, other_type, require_schema_id, with_pending
from bulkfence.targets.ownership import delete_own_files
from bulkfence.work.read.table_file import TableFile

_HEAD = "bulkfence.history"
_FOLDS = "bulkfence.fold"
_FOREIGN_TYPES = (types.UUIDType, types.TimeType, types.FixedType)


class IcebergTarget(FileTarget):
    def __init__(self, home: Home, table: Table) -> None:
        self.home, self.table, self._folder = home, table, Catalog(home).location(table)
        self._last_loaded: IcebergTable | None = None
        self._last_live: tuple[str, LiveFiles] | None = None
        catalog_name, _, self._name = (table.location or "").partition(":")
        if table.location is None:
            self._name = f"bulkfence.{self._folder.rpartition('/')[2]}"
            if not is_local(home.url):
                raise Refused(
                    "The home's own Iceberg catalog needs a local home. Give LOCATION 'catalog:namespace.table'."
                )
        elif "." not in self._name or "/" in self._name:
            raise Refused(f"An Iceberg LOCATION is 'catalog:namespace.table', unlike {table.location!r}.")
        self.entry = CatalogEntry(home, catalog_name if table.location else None, self._name)

    @functools.cached_property
    def location(self) -> str:
        return url_of(self._recent().location()) if self.table.location else self._folder

    def attach(self) -> Table:
        return replace(self.table, columns=columns_of(self.load()))

    def followed(self) -> Table:
        theirs = self.load()
        with self.entry.as_our_errors():
            return followed(self.table, theirs.metadata)

    def exists(self) -> bool:
        if self.table.location is None and not self.home.store.is_folder(self._folder):
            return False
        with self.entry.as_our_errors():
            return self.entry.catalog.table_exists(self._name)

    def create(self) -> Table:
        with self.entry.as_our_errors():
            if not self.exists():
                self.entry.catalog.create_namespace_if_not_exists(self._name.rpartition(".")[0])
                location = None if self.table.location else self._folder
                with (
                    self.entry.catalog.create_table_transaction(
                        self._name, arrow_schema(self.table.columns), location
                    ) as made,
                    made.update_spec() as spec,
                ):
                    for transform, name in self.table.transforms:
                        spec.add_field(name, parse_transform(transform))
                    if self.table.kept:
                        places = places_by_id(made.table_metadata.schema().fields)
                        made.set_properties(as_properties(as_text(self.table.kept), places))
        self.snapshot()
        return with_left_out(self.table, self._recent().metadata)

    def described(self) -> Table:
        theirs = self.load()
        fields = (field for field in theirs.spec().fields if str(field.transform) != "void")
        transforms = (
            (str(field.transform), str(theirs.schema().find_column_name(field.source_id))) for field in fields
        )
        return replace(self.table, transforms=tuple(transforms))

    def unmake(self) -> None:
        if not self.exists() or self.snapshot().files():
            return
        if self.table.location is None:
            self.drop()
            return
        own_folder = f"{self.location}/_bulkfence"
        self.home.storage.at(own_folder).delete_folder(own_folder)
        with self.entry.as_our_errors():
            try:
                self.entry.catalog.purge_table(self._name)
            except NotImplementedError:
                self.entry.catalog.drop_table(self._name)

    def add_column(self, column: Column) -> Table:
        table = despite_conflicts(self.table, exceptions.CommitFailedException, lambda: self._find_or_add(column))
        left_out = tuple(name for name in table.left_out if name.lower() != column.name.lower())
        return with_field_ids(replace(table, left_out=left_out), self.load().metadata)

    def _find_or_add(self, column: Column) -> Column:
        table = self.load()
        fields = {field.name: field for field in table.schema().fields}
        name = namesake(column.name, fields)
        if name is None:
            with self.entry.as_our_errors(), table.update_schema() as schema:
                schema.union_by_name(arrow_schema([column]))
            self.sync([table.metadata_location])
            return column
        if not holds(found := fields[name], column):
            raise other_type(self.table, column, name=name, found=str(column_type(found)), is_required=found.required)
        return replace(column, name=name)

    def widened(self, additions: Additions) -> Table:
        theirs = self.load()
        ours = with_pending(self.table, additions, columns_of(theirs), schema_id(theirs))
        with self.entry.as_our_errors():
            return with_field_ids(ours, widening(theirs, ours.columns).table_metadata)

    def begin_load(self, table: IcebergTable) -> Transaction:
        """A transaction whose schema is the one that a load's files are written in."""
        if not self.table.pending:
            return internals.LeanTransaction(table)
        require_schema_id(self.table, schema_id(table))
        with self.entry.as_our_errors():
            return widening(table, self.table.columns)

    def require_writable(self) -> None:
        require_lasting(self.location, f"What is written to {self.table.name}")
        if self._recent().format_version == 1:
            raise Refused(f"{self._name} has Iceberg format version 1, which cannot fence a commit. Upgrade it to 2.")
        self.entry.require_writable(self._recent())

    def snapshot(self) -> "IcebergSnapshot":
        table = self.load()
        self._require_understood(table)
        return IcebergSnapshot(self, table)

    def live_files(self, table: IcebergTable) -> LiveFiles:
        """Of its current snapshot. A metadata file never changes, so a commit reads no manifest again unless it must."""
        last, metadata_file = self._last_live, table.metadata_location
        if last is None or not metadata_file or last[0] != metadata_file:
            last = self._last_live = metadata_file, LiveFiles(table, table.current_snapshot(), self.table.name)
        return last[1]

    def files_before(self, version: int) -> list[TableFile] | None:
        return self.snapshot().files_before(version)

    def row_rules(self) -> list[RowRule]:
        names, table = {column.name for column in self.table.columns}, self._recent()
        self._require_understood(table)
        return nested_not_null(pa.schema(field for field in schema_to_pyarrow(table.schema()) if field.name in names))

    def writer(self) -> IcebergWriter:
        table = self._recent()
        return IcebergWriter(
            self.table,
            self.begin_load(table).table_metadata.schema(),
            table.spec(),
            {key: value for key, value in table.properties.items() if key.startswith("write.metadata.metrics")},
        )

    def old_versions(self, retention: Retention) -> OldVersions:
        store = self.home.storage.at(self.location)
        return IcebergVersions(self.table, store, self.load, self.entry.as_our_errors, self.sync, retention)

    def drop(self) -> None:
        with self.entry.as_our_errors(), suppress(exceptions.NoSuchTableError):  # an earlier try has got that far
            if not self._folder_elsewhere():  # a copy made of links may share the original's catalog
                self.entry.catalog.drop_table(self._name)
        delete_own_files(self.home.store, self.table, self._folder)

    def data_folder(self, generation: str) -> str:
        return f"{self.location}/data/{generation}"

    def sync(self, paths: Iterable[str]) -> None:
        """pyiceberg does not wait for the disk."""
        if is_local(self.location):
            self.home.storage.at(self.location).sync(map(url_of, paths))

    def load(self) -> IcebergTable:
        with self.entry.as_our_errors():
            if self.table.location is None and (elsewhere := self._folder_elsewhere()):
                raise Refused(
                    f"Table {self.table.name} was made at {elsewhere}, and Iceberg names its files by their full paths, "
                    "so a copied or moved home cannot use it. Use the original home, or if it was moved, leave a "
                    "symbolic link to it at its old path. DROP TABLE deletes only this home's copy."
                )
            self._last_loaded = self.entry.load()
        return self._last_loaded

    def _recent(self) -> IcebergTable:
        """The table as it was last seen, for what a commit checks again or what never changes."""
        return self._last_loaded or self.load()

    def _folder_elsewhere(self) -> str | None:
        """Where the home's catalog has the table, if that is not in this home."""
        metadata_file = internals.metadata_file_of(self.entry.catalog, self._name.partition(".")[2])
        own_name = os.path.basename(self._folder)
        parent, found, _ = str(metadata_file).rpartition(f"/{own_name}/")
        if not found:
            return None
        folder = f"{parent}/{own_name}"
        return None if os.path.realpath(folder) == os.path.realpath(self._folder) else folder

    def _require_understood(self, table: IcebergTable) -> None:
        where, schema = f"The Iceberg table {self._name}", table.schema()
        if table.format_version > 2:
            raise Refused(
                f"{where} has format version {table.format_version}, and bulkfence reads only 1 and 2. "
                "Read it with another library, and give db.load() the rows."
            )
        for field in index_by_id(schema).values():
            if isinstance(field.field_type, _FOREIGN_TYPES):
                raise Refused(f"{where} has the type {field.field_type} in {field.name}, which no column type holds.")
        found, ids = {field.name: field for field in schema.fields}, self.table.parse_options.field_ids
        for column in self.table.committed_columns:
            other = found.pop(column.name, None)
            if other is None or not holds(other, column) or ids.get(column.name) not in (None, other.field_id):
                is_lost_key = ids and self.table.location and column.name in constrained_columns(self.table)
                advice = " To go on without its key, DROP TABLE, which leaves the rows, and attach it again."
                raise Refused(
                    f"{where} does not have column {column.name} as table {self.table.name} defines it."
                    + (advice if is_lost_key else "")
                )
        needed = [name for name, field in found.items() if field.required]
        for name in needed + [schema.find_column_name(part.source_id) or "" for part in table.spec().fields]:
            if name not in (column.name for column in self.table.columns):
                raise Refused(f"{where} needs a value for {name}, which table {self.table.name} has no column for.")


class IcebergSnapshot(FileSnapshot):
    def __init__(self, target: IcebergTarget, table: IcebergTable) -> None:
        self._target, self._table = target, table
        self.version = internals.last_sequence_number(table.metadata)

    def recorded_history(self) -> History:
        head = self._table.properties.get(_HEAD)
        return self._target.history_at(int(head) if head else None)

    def kept_constraints(self) -> str | None:
        return current_text(self._table.properties, places_by_id(self._table.schema().fields))

    def history(self) -> History:
        return history_in_effect(self.recorded_history(), self._table.metadata)

    def files(self) -> list[TableFile]:
        return self._reachable(self._live.table_files())

    def files_before(self, version: int) -> list[TableFile] | None:
        written = next((found for found in self._table.snapshots() if found.sequence_number == version), None)
        if written is None:
            return None
        if written.parent_snapshot_id is not None:
            parent = self._table.snapshot_by_id(written.parent_snapshot_id)
            live = LiveFiles(self._table, parent, self._target.table.name) if parent else None
            return self._reachable(live.table_files()) if live else None
        # pyiceberg erases the id of a parent that expires. The snapshot's own manifests tell whether it had files.
        manifests = written.manifests(self._table.io)
        had_files = any(
            manifest.added_snapshot_id != written.snapshot_id
            or manifest.existing_files_count
            or manifest.deleted_files_count
            for manifest in manifests
        )
        return None if had_files else []

    @functools.cached_property
    def _live(self) -> LiveFiles:
        return self._target.live_files(self._table)

    def _reachable(self, files: list[TableFile]) -> list[TableFile]:
        self._target.entry.reach(url for stored in files for url in stored.urls)
        return files

    def partition_of(self, stored: TableFile) -> str | None:
        entry = self._live.data_file(stored.file.url)
        return repr(entry.partition) if entry.spec_id == self._table.metadata.default_spec_id else None

    def allows_folding(self) -> bool:
        return self._table.sort_order().is_unsorted and self._table.properties.get(_FOLDS, "").lower() != "false"

    def commit(self, change: Change) -> bool:
        table, folder = self._table, self._target.data_folder(change.generation)
        gone = list(self._live.urls if change.replaces else change.removed)
        transaction = self._target.begin_load(table) if change.widens else internals.LeanTransaction(table)
        metadata = transaction.table_metadata
        added = [manifest_entry(metadata, f"{folder}/{file.path}", file) for file in change.added]
        if any(entry.spec_id != table.metadata.default_spec_id for entry in added):
            raise Error(
                f"The partitioning of {self._target.table.name} changed during the load. Abort it and load again."
            )
        field_ids = index_by_id(metadata.schema()).keys()
        if not all(entry.column_sizes.keys() <= field_ids for entry in added):  # their values would read as NULL
            raise Error(f"A field of {self._target.table.name} was dropped during the load. Abort it and load again.")
        with self._target.entry.as_our_errors():
            with (
                internals.Overwrite(
                    transaction, table.io, self._live.manifests_of(gone), self._live.deletes_unneeded_without(gone)
                )
                if gone
                else transaction.update_snapshot().fast_append()
            ) as snapshot:
                for url in gone:
                    snapshot.delete_data_file(self._live.data_file(url))
                for entry in added:
                    snapshot.append_data_file(entry)
            if change.head is not None:
                transaction.set_properties({_HEAD: str(change.head)})
            if change.constraints:
                transaction.set_properties(as_properties(change.constraints, places_by_id(metadata.schema().fields)))
            same = (
                AssertTableUUID(uuid=table.metadata.table_uuid),
                AssertCurrentSchemaId.model_validate({"current-schema-id": table.metadata.current_schema_id}),
            )
            if written := transaction.table_metadata.current_snapshot():
                self._target.sync(_written_by(written, table))
            if change.moves_rows:
                internals.mark_as_replace(transaction)
            try:
                internals.commit_once(table, transaction, same)
            except exceptions.CommitFailedException:
                return False
        self._target.sync([table.metadata_location])
        return True


def _written_by(snapshot: TableSnapshot, table: IcebergTable) -> list[str]:
    """The metadata files that a new snapshot has made."""
    new = (manifest for manifest in snapshot.manifests(table.io) if manifest.added_snapshot_id == snapshot.snapshot_id)
    return [snapshot.manifest_list, *(manifest.manifest_path for manifest in new)]
