"""The data files of one snapshot, and which delete files apply to each, by the spec's rules for planning a scan."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import pyarrow as pa
from pyiceberg.manifest import DataFile as IcebergFile
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestEntry
from pyiceberg.table import Table as IcebergTable
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform, VoidTransform

from bulkfence.errors import Refused
from bulkfence.formats.nested_fields import TableField
from bulkfence.storage import FileInfo
from bulkfence.storage.at_once import map_at_once
from bulkfence.targets.iceberg.bounds import python_value, trusted_bounds
from bulkfence.targets.iceberg.marks import DeleteFiles
from bulkfence.targets.iceberg.schema import columns_with_structs
from bulkfence.targets.iceberg.storage import url_of
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.write.partitions import partition_text

_FILE_PATH_ID = 2147483546
"""The field id of a position delete file's column `file_path`."""
_EVERYWHERE = "all partitions"


class LiveFiles:
    def __init__(self, table: IcebergTable, snapshot: Snapshot | None, name: str) -> None:
        """`name` is what messages call the table."""
        self._table, self._name = table, name
        manifests = snapshot.manifests(table.io) if snapshot else []
        read = map_at_once(url_of(table.location()), lambda one: one.fetch_manifest_entry(table.io), manifests)
        listed = [(entry, one.manifest_path) for one, entries in zip(manifests, read, strict=True) for entry in entries]
        listed.sort(key=lambda pair: (pair[0].sequence_number or 0, pair[0].data_file.file_path))
        self._manifests: dict[str, set[str]] = defaultdict(set)
        """By a file's path, those that list it."""
        self._data: dict[str, ManifestEntry] = {}
        """Oldest first, by URL."""
        self._deletes: dict[str, list[ManifestEntry]] = defaultdict(list)
        """By what they are limited to: a data file's path, a partition, or nothing."""
        for entry, manifest in listed:
            file = entry.data_file
            self._manifests[file.file_path].add(manifest)
            if file.content != DataFileContent.DATA:
                self._deletes[self._scope(file)].append(entry)
            elif file.file_format == FileFormat.PARQUET:
                self._data[url_of(file.file_path)] = entry
            else:
                raise Refused(self._cannot_honour(f"data files in {file.file_format.name}"))

    @property
    def urls(self) -> list[str]:
        return list(self._data)

    def data_file(self, url: str) -> IcebergFile:
        return self._data[url].data_file

    def manifests_of(self, urls: Iterable[str]) -> set[str]:
        return {manifest for url in urls for manifest in self._manifests[self.data_file(url).file_path]}

    def table_files(self) -> list[TableFile]:
        return [self._table_file(url, entry) for url, entry in self._data.items()]

    def deletes_unneeded_without(self, gone: Collection[str]) -> set[IcebergFile]:
        """The delete files that apply to no data file once those with these URLs have left.

        None can apply to a file that is added later, whose path is new and whose sequence number is higher.
        """
        unneeded = {entry.data_file for entries in self._deletes.values() for entry in entries}
        for url in self._data.keys() - set(gone) if unneeded else ():
            unneeded.difference_update(self._deletes_for(self._data[url]))
        return unneeded

    def _table_file(self, url: str, entry: ManifestEntry) -> TableFile:
        file = entry.data_file
        schema, spec = self._table.schema(), self._table.specs()[file.spec_id]
        partition = {}
        for index, part in enumerate(spec.fields):  # files that were added from a Hive table lack these columns
            source = next((field for field in schema.fields if field.field_id == part.source_id), None)
            if source and isinstance(part.transform, IdentityTransform):
                value = python_value(file.partition[index], source.field_type)
                partition[source.name] = partition_text(pa.scalar(value))
        return TableFile(
            FileInfo(url, file.file_size_in_bytes, ""),
            partition,
            trusted_bounds(file, schema),
            self._nested_fields,
            file.record_count,
            self._marks(entry),
        )

    @functools.cached_property
    def _nested_fields(self) -> dict[str, TableField]:
        return columns_with_structs(self._table)

    def _marks(self, data: ManifestEntry) -> DeleteFiles | None:
        deletes = list(self._deletes_for(data)) if self._deletes else []
        if not deletes:
            return None
        refusal = ""
        for file in deletes:
            if file.content == DataFileContent.EQUALITY_DELETES:
                refusal = self._cannot_honour("equality deletes")
            elif file.file_format != FileFormat.PARQUET:
                refusal = self._cannot_honour(f"delete files in {file.file_format.name}")
        files = tuple(FileInfo(url_of(file.file_path), file.file_size_in_bytes, "") for file in deletes)
        return DeleteFiles(data.data_file.file_path, files, refusal)

    def _deletes_for(self, data: ManifestEntry) -> Iterator[IcebergFile]:
        file, added = data.data_file, data.sequence_number or 0
        for scope in (file.file_path, _partition(file), _EVERYWHERE):
            for entry in self._deletes.get(scope, ()):
                deletes, deleted = entry.data_file, entry.sequence_number or 0
                if deletes.content == DataFileContent.POSITION_DELETES:
                    if added <= deleted and _may_name(deletes, file.file_path):
                        yield deletes
                elif added < deleted and self._may_match(deletes, file):
                    yield deletes

    def _scope(self, deletes: IcebergFile) -> str:
        if deletes.content == DataFileContent.POSITION_DELETES:
            low, high = _path_bounds(deletes)
            return low.decode() if low and low == high else _partition(deletes)
        parts = self._table.specs()[deletes.spec_id].fields
        return _EVERYWHERE if all(isinstance(part.transform, VoidTransform) for part in parts) else _partition(deletes)

    def _may_match(self, deletes: IcebergFile, data: IcebergFile) -> bool:
        """False if bounds show that no row of the data file has a value that these equality deletes list."""
        schema = self._table.schema()
        listed, stored = trusted_bounds(deletes, schema), trusted_bounds(data, schema)
        for field_id in deletes.equality_ids or ():
            name = schema.find_column_name(field_id)
            if name in listed and name in stored and (deletes.null_value_counts or {}).get(field_id) == 0:
                (low, high), (least, greatest) = listed[name], stored[name]
                if None not in (low, high, least, greatest) and (high < least or greatest < low):
                    return False
        return True

    def _cannot_honour(self, what: str) -> str:
        return (
            f"Table {self._name} has {what}, which bulkfence cannot honour. "
            "Compact it into Parquet first, as with Spark's rewrite_data_files."
        )


def _partition(file: IcebergFile) -> str:
    """As text, in which NaN equals itself."""
    return repr((file.spec_id, *(file.partition[index] for index in range(len(file.partition)))))


def _path_bounds(deletes: IcebergFile) -> tuple[bytes | None, bytes | None]:
    return (deletes.lower_bounds or {}).get(_FILE_PATH_ID), (deletes.upper_bounds or {}).get(_FILE_PATH_ID)


def _may_name(deletes: IcebergFile, data_path: str) -> bool:
    low, high = _path_bounds(deletes)
    return not (low and high) or low <= data_path.encode() <= high
