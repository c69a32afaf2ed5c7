"""All that is used of PyIceberg beyond its public interface. Check each against a new release of it."""

from collections import defaultdict
from collections.abc import Iterable

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, ManifestEntry, ManifestEntryStatus, ManifestFile
from pyiceberg.table import Table, Transaction
from pyiceberg.table.snapshots import Operation, Summary
from pyiceberg.table.update import TableRequirement
from pyiceberg.table.update.snapshot import _OverwriteFiles
from pyiceberg.typedef import EMPTY_DICT, Record


class Overwrite(_OverwriteFiles):
    """An overwrite that can also add files of an earlier partition spec. pyiceberg would list them under the latest."""

    def __init__(self, transaction: Transaction, io: FileIO) -> None:
        super().__init__(Operation.OVERWRITE, transaction, io)
        self._by_earlier_spec: dict[int, list[DataFile]] = defaultdict(list)

    def append_data_file(self, data_file: DataFile) -> "Overwrite":
        if data_file.spec_id == self._transaction.table_metadata.default_spec_id:
            super().append_data_file(data_file)
        else:
            self._by_earlier_spec[data_file.spec_id].append(data_file)
        return self

    def _process_manifests(self, manifests: list[ManifestFile]) -> list[ManifestFile]:
        return [*(self._manifest(spec_id, files) for spec_id, files in self._by_earlier_spec.items()), *manifests]

    def _manifest(self, spec_id: int, files: Iterable[DataFile]) -> ManifestFile:
        with self.new_manifest_writer(self.spec(spec_id)) as writer:
            for file in files:
                writer.add(
                    ManifestEntry.from_args(
                        status=ManifestEntryStatus.ADDED, snapshot_id=self.snapshot_id, data_file=file
                    )
                )
        return writer.to_manifest_file()

    def _summary(self, snapshot_properties: dict[str, str] = EMPTY_DICT) -> Summary:
        """Those files count too, but without their partitions, which would be read by the latest spec."""
        listed = self._added_data_files
        self._added_data_files = listed + [
            DataFile.from_args(
                content=file.content,
                partition=Record(),
                record_count=file.record_count,
                file_size_in_bytes=file.file_size_in_bytes,
            )
            for files in self._by_earlier_spec.values()
            for file in files
        ]
        try:
            return super()._summary(snapshot_properties)
        finally:
            self._added_data_files = listed


def commit_once(table: Table, transaction: Transaction, requirements: Iterable[TableRequirement]) -> None:
    """Commit on the snapshot that was read, or raise CommitFailedException.

    On a conflict, `commit_transaction` would apply the load to a later snapshot, unchecked.
    """
    table._do_commit(transaction._updates, (*transaction._requirements, *requirements))


def metadata_file_of(catalog: Catalog, table_name: str) -> str | None:
    """Where an SQL catalog has a table's metadata. Loading the table to find out fails once its files have moved."""
    if not isinstance(catalog, SqlCatalog):
        return None
    with catalog.engine.connect() as connection:
        query = "SELECT metadata_location FROM iceberg_tables WHERE table_name = ?"
        return connection.exec_driver_sql(query, (table_name,)).scalar()
