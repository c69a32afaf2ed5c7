"""One version of a Delta table that is a source: its schema, and its live files with what the log says of each."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import pyarrow as pa
from deltalake.exceptions import DeltaError

from bulkfence.errors import AccessFailed, Refused
from bulkfence.formats.io.deletion_vectors import DeletionVector
from bulkfence.formats.io.delta_state import DeltaState, cause_of, partition_value, unreadable
from bulkfence.formats.io.folders import JoinedFiles
from bulkfence.formats.io.shared_cache import SharedCache
from bulkfence.storage import FileInfo, Storage
from bulkfence.storage.delta import UNREADABLE, DeltaStamp, file_url


class DeltaVersion:
    def __init__(self, storage: Storage, location: str, version: int | None = None) -> None:
        """The latest version, unless one is given."""
        self._location = location
        with self._reading():
            state = DeltaState(storage, location, version)
            state.require_readable()
            if "variant" in state.primitive_types:  # only its encoded bytes could be loaded
                raise unreadable(location, "variantType")
            self._adds = state.adds  # every engine has to count through the files in the same order
        self.schema, self.column_mapping, self.partitioned_by = state.schema, state.column_mapping, state.partitioned_by
        logged = list(zip(self._values("path"), self._values("size_bytes"), strict=True))
        for path, size in logged:
            if size <= 0:  # splits go by size, so they would miss rows
                raise AccessFailed(f"The log of the Delta table {location} is damaged: it gives {path} {size} bytes.")
        self.joined = JoinedFiles([FileInfo(file_url(location, path), size, "") for path, size in logged])
        rows = [logged, self._values("deletion_vector"), state.logged_schema]
        digest = hashlib.sha256(msgspec.json.encode(rows, order="sorted")).hexdigest()[:16]
        self.file = FileInfo(location, self.joined.size, str(DeltaStamp(state.version, digest, str(state.metadata.id))))

    def partition_value(self, number: int, name: str) -> pa.Scalar:
        """What the log gives all the rows of the file with this number."""
        return partition_value(self._adds["partition"][number][name])

    def wholly_live_files(self) -> list[str]:
        return [file.url for number, file in enumerate(self.joined.files) if not self.deletion_vector(number)]

    def deletion_vector(self, number: int) -> DeletionVector | None:
        """That of the file with this number."""
        if "deletion_vector" not in self._adds.column_names:
            return None
        return DeletionVector.logged(self._location, self._adds["deletion_vector"][number].as_py())

    def _values(self, name: str) -> list[Any]:
        return self._adds[name].to_pylist() if name in self._adds.column_names else []

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (DeltaError, OSError, ValueError) as error:
            raise AccessFailed(f"Cannot read the log of the Delta table {self._location}: {cause_of(error)}.") from None


_versions = SharedCache[FileInfo, DeltaVersion](size=4, seconds=600)


def latest_version(storage: Storage, location: str) -> FileInfo:
    """A table as a source. One that cannot be read is listed all the same, so that it gets a file error of its own."""
    try:
        return DeltaVersion(storage, location).file
    except (Refused, AccessFailed):
        return FileInfo(location, 0, UNREADABLE)


def listed_version(storage: Storage, file: FileInfo) -> DeltaVersion:
    """The version that a load has listed, whatever has been written to the table since."""
    if (found := _versions.get(file)) is None:
        stamp = DeltaStamp.parse(file.stamp)
        found = DeltaVersion(storage, file.url, stamp.version if stamp else None)
        if found.file != file:
            raise AccessFailed(
                f"The Delta table {file.url} is no longer the one that the load began with. Abort the load, and run it again."
            )
        _versions.put(file, found)
    return found
