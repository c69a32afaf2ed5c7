"""A plain folder of files, or one file: an external table.

A folder has no atomic commit, so a write is staged out of sight and then published under a journal. Creating the
journal's next entry is the commit. Whoever finds an entry that is not yet carried out finishes it.
"""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from bulkfence import failpoints
from bulkfence.errors import DataMismatch, Refused
from bulkfence.formats.registry import spec_of_table
from bulkfence.formats.source import compression_of
from bulkfence.ledger import codec
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.history import History
from bulkfence.ledger.home import Home
from bulkfence.ledger.work_documents import DataFile
from bulkfence.storage import FileInfo, natural_order, require_lasting
from bulkfence.storage.at_once import map_at_once
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.widening import Additions
from bulkfence.targets.files import Change, FileSnapshot, FileTarget, files_digest
from bulkfence.targets.folder.local_times import with_zones
from bulkfence.targets.folder.packed_files import require_whole_files, sources_of_table
from bulkfence.targets.new_column import with_pending
from bulkfence.targets.ownership import (
    delete_empty_table,
    delete_own_files,
    is_document,
    is_empty,
    require_own_folder,
    require_removable,
)
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.write.file_writers import HiveStyleWriter
from bulkfence.work.write.partitions import partition_in


class _Entry(Struct, frozen=True):
    """One commit. Its paths are relative to the table's folder."""

    generation: str = ""
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    head: int | None = None
    constraints: str | None = None


class FolderTarget(FileTarget):
    def __init__(self, home: Home, table: Table) -> None:
        self.home, self.table, self._location = home, table, Catalog(home).location(table)
        self.store, self.own_folder = home.storage.at(self._location), f"{self._location}/_bulkfence"

    @property
    def location(self) -> str:
        return self._location

    def attach(self) -> Table:
        """A folder keeps no record of its columns. Only reading its files can tell them."""
        return self.table

    def exists(self) -> bool:
        """A folder needs no making."""
        return True

    def create(self) -> Table:
        self.store.is_folder(self.location)  # fails now if the bucket cannot be read
        return self.table

    def is_vacant(self) -> bool:
        return is_empty(self.store, self.location)

    def unmake(self) -> None:
        delete_empty_table(self.store, self.location)

    def add_column(self, column: Column) -> Table:
        """Files are matched by name, and those that lack the column give NULL."""
        return replace(self.table, columns=(*self.table.columns, column), parse_options=self._for_more_columns())

    def widened(self, additions: Additions) -> Table:
        table = with_pending(self.table, additions)
        if not table.pending_columns:
            return table
        if table.parse_options.positions:
            raise Refused(
                f"Table {table.name} is fixed-width, and has no position for a column {table.pending_columns[0].name}. "
                "Create it anew with one, or pass --new-fields leave."
            )
        return replace(table, parse_options=self._for_more_columns())

    def _for_more_columns(self) -> ParseOptions:
        """Files without a header go by position, and the old ones will end early."""
        table, parse_options = self.table, self.table.parse_options
        if not spec_of_table(table).has_header or parse_options.header is True:
            return parse_options
        return replace(parse_options, least_fields=parse_options.least_fields or len(table.stored_columns))

    def require_writable(self) -> None:
        require_lasting(self.location, f"What is written to {self.table.name}")
        if not (spec := spec_of_table(self.table)).can_write:
            raise Refused(f"Table {self.table.name} cannot be written, because {spec.name} files can only be read.")
        if self.table.parse_options.records:
            raise Refused(
                f"Table {self.table.name} cannot be written, because its property records leaves the rest of a "
                "document unknown."
            )
        if self.store.stat(self.location):
            raise Refused(
                f"Table {self.table.name} is the single file {self.location}, so rows cannot be added to it. "
                "Give it a folder as its LOCATION."
            )
        require_own_folder(self.home, self.table, self.location)

    def snapshot(self) -> "FolderSnapshot":
        version = self.latest_version()
        entry = codec.load(self.store, self.entry_url(version), _Entry) if version else _Entry()
        if version and not self.store.stat(self._done_url(version)):
            self.publish(version, entry)
        return FolderSnapshot(self, version, entry)

    def writer(self) -> HiveStyleWriter:
        return HiveStyleWriter(self.table)

    def drop(self) -> None:
        delete_own_files(self.store, self.table, self.location)

    def data_folder(self, generation: str) -> str:
        return f"{self.own_folder}/staging/{generation}"

    def url_of(self, generation: str, data_file: DataFile) -> str:
        return f"{self.location}/{data_file.path}"

    def latest_version(self) -> int:
        names = self.store.names(f"{self.own_folder}/journal")
        return int(names[-1].partition(".")[0]) if names else 0

    def publish(self, version: int, entry: _Entry) -> None:
        """Move a commit's files into sight. Any number of processes may do this at once, and any may die midway."""

        def move(path: str) -> str | None:
            try:
                self.store.move(f"{self.data_folder(entry.generation)}/{path}", f"{self.location}/{path}")
            except FileNotFoundError:
                if not self.store.stat(f"{self.location}/{path}") and not self.store.stat(self._done_url(version)):
                    raise
                return None
            failpoints.reach("while-publishing")
            return f"{self.location}/{path}"

        moved = list(filter(None, map_at_once(self.location, move, entry.added)))
        with suppress(FileNotFoundError):  # only a later entry deletes them, after someone else has finished this one
            self.store.sync(moved)
        self.store.delete(f"{self.location}/{path}" for path in entry.removed)
        self.store.write(self._done_url(version), b"")
        if entry.generation:
            self.store.delete_folder(self.data_folder(entry.generation))

    def list_files(self) -> list[FileInfo]:
        if single := self.store.stat(self.location):
            return [single]
        files = (file for file in self.store.walk(self.location) if not is_document(file.url, self.table))
        return sorted(files, key=lambda file: natural_order(file.url))

    def entry_url(self, version: int) -> str:
        return f"{self.own_folder}/journal/{version:012}.json"

    def _done_url(self, version: int) -> str:
        return f"{self.own_folder}/published/{version:012}"


class FolderSnapshot(FileSnapshot):
    def __init__(self, target: FolderTarget, version: int, entry: _Entry) -> None:
        self._target, self.version, self._head, self._constraints = target, version, entry.head, entry.constraints

    def kept_constraints(self) -> str | None:
        return self._constraints

    def recorded_history(self) -> History:
        return self._target.history_at(self._head)

    def files(self) -> list[TableFile]:
        files, table = [], self._target.table
        for file in sources_of_table(self._target.home.storage, table, self._listing()):
            partition = self._partition(file)
            if missing := [name for name in table.partitioned_by if name not in partition]:
                raise DataMismatch(
                    f"{file.url} is in no folder {missing[0]}=..., though {table.name} is partitioned by it. "
                    "Move the file into one."
                )
            files.append(TableFile(file, with_zones(table, file.url, partition)))
        return files

    def unlisted_files(self) -> list[FileInfo]:
        """The files that may be the table's, going by their names and folders alone, as a scan would read them."""
        return sources_of_table(self._target.home.storage, self._target.table, self._in_partitions())

    def _in_partitions(self) -> list[FileInfo]:
        wanted = len(self._target.table.partitioned_by)
        return [file for file in self._listing() if len(self._partition(file)) == wanted]

    def all_rows_digest(self) -> str:
        return files_digest(map(TableFile, self._in_partitions()))

    def _listing(self) -> list[FileInfo]:
        target, version = self._target, self.version
        files = target.list_files()
        while target.latest_version() != version:  # the listing may hold part of that write
            version, files = target.snapshot().version, target.list_files()
        # Hive and Spark leave empty files for tasks that had no rows.
        return [file for file in files if file.size or compression_of(file)]

    def _partition(self, file: FileInfo) -> dict[str, str | None]:
        names = self._target.table.partitioned_by
        if not names:
            return {}
        folders = partition_in(file.url.removeprefix(self._target.location))
        found = {name.lower(): text for name, text in folders.items()}
        return {name: found[name.lower()] for name in names if name.lower() in found}

    def commit(self, change: Change) -> bool:
        """Deletes only the files that the change names, also in a replace."""
        target = self._target
        if change.removed:
            target.require_writable()
            require_whole_files(target.store, target.table, change.removed)
            everything = target.store.walk(target.location, hidden=True)
            require_removable(target.table, target.location, change.removed, everything)
        removed = [url.removeprefix(f"{target.location}/") for url in change.removed]
        head = self._head if change.head is None else change.head
        added, constraints = tuple(file.path for file in change.added), change.constraints or self._constraints
        entry = _Entry(change.generation, added, tuple(removed), head, constraints)
        if not target.store.create(target.entry_url(self.version + 1), codec.encode(entry)):
            return False
        failpoints.reach("before-publishing")
        target.publish(self.version + 1, entry)
        return True
