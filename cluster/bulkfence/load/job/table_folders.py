"""Finds the tables among what a source comes to.

A table's folder also holds files whose rows were deleted or never committed, so its files must not load as they are.
"""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from bulkfence.errors import Refused
from bulkfence.storage import FileInfo, Storage, Store, is_local
from bulkfence.storage.at_once import map_at_once
from bulkfence.storage.delta import LOG_FOLDER, DeltaStamp
from bulkfence.storage.paths import is_within

_IN_LOG = f"/{LOG_FOLDER}/"
_MOST_PROBES = 32
"""On S3 it takes a request to ask whether a folder is a table. For more folders than this, one listing is quicker."""


def with_tables_whole(files: list[FileInfo], source: str) -> list[FileInfo]:
    """From files that were walked with the Delta logs among them: each table stands in place of its files.

    Its stamp is left for `with_version`, so that a table which is passed over is never opened.
    """
    tables = {file.url.rpartition(_IN_LOG)[0] for file in files if _IN_LOG in file.url}
    if not tables or LOG_FOLDER in source.split("/"):  # the log's own files were asked for
        return files
    found = [*files, *(FileInfo(url, 0, "delta:") for url in tables)]
    return [file for file in found if tables.isdisjoint(_folders_above(file.url))]


def with_version(storage: Storage, file: FileInfo) -> FileInfo:
    if not file.folder_format:
        return file
    from bulkfence.formats.io.delta_version import latest_version  # brings in Arrow and deltalake

    return latest_version(storage, file.url)


class _Table(NamedTuple):
    location: str
    is_delta: bool

    def wholly_live_files(self, storage: Storage) -> set[str]:
        """None are known of an Iceberg table."""
        if not self.is_delta:
            return set()
        from bulkfence.formats.io.delta_version import DeltaVersion

        return set(DeltaVersion(storage, self.location).wholly_live_files())

    def refusal(self, url: str, other_way: str) -> Refused:
        if self.is_delta:
            return Refused(
                f"{url} is a file of the Delta table {self.location}, and only its log says which rows are live. "
                f"Give the table's folder as the source, or {other_way}."
            )
        return Refused(
            f"{url} is a file of the Iceberg table {self.location}, and only its catalog says which rows are live. "
            f"Attach the table and give db.load() a scan of it, or {other_way}."
        )


class TableGuard:
    """Keeps the dead rows in tables' Parquet files out of a load.

    It asks about each folder once, since a shell's glob names many files.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage, self._asked = storage, set[str]()
        self._tables: dict[str, _Table] = {}
        """By the folder that holds its files."""
        self._named: dict[_Table, set[str]] = {}

    def check(self, files: Iterable[FileInfo], *, source: str) -> None:
        """Refuse a table's files that a folder or glob has led to, and note one that the source names."""
        urls = [file.url for file in files if file.url.endswith(".parquet") and _IN_LOG not in file.url]
        self._find_tables(urls, source)
        for url in urls if self._tables else ():
            if table := next(filter(None, map(self._tables.get, _folders_above(url))), None):
                if url != source:
                    raise table.refusal(url, "pass over its files with --exclude")
                self._named.setdefault(table, set()).add(url)

    def check_named(self) -> None:
        """One file of a table was meant, whatever it holds. Several may be a shell's glob, so they have to be live."""
        for table, urls in self._named.items():
            if len(urls) > 1 and (in_doubt := urls - table.wholly_live_files(self._storage)):
                raise table.refusal(min(in_doubt), "name that file alone to load it as it is")

    def _find_tables(self, urls: Iterable[str], source: str) -> None:
        store, folders = self._storage.at(source), []
        for url in urls:
            for folder in itertools.takewhile(lambda folder: folder not in self._asked, _folders_above(url)):
                self._asked.add(folder)
                folders.append(folder)
        not_walked = [folder for folder in folders if not is_within(folder, source)]  # a walk finds the Delta tables
        for folder in _delta_tables_among(store, not_walked):
            self._tables[folder] = _Table(folder, is_delta=True)
        for location, _, name in (folder.rpartition("/") for folder in folders):
            if name == "data" and _is_iceberg_table(store, location):
                self._tables[f"{location}/data"] = _Table(location, is_delta=False)


def require_one_version(files: Iterable[FileInfo]) -> None:
    """Refuse two copies of a table that do not count as one file. The rows that they share would load twice."""
    first_of: dict[str, FileInfo] = {}
    for file in (file for file in files if file.folder_format):
        if (stamp := DeltaStamp.parse(file.stamp)) and (first := first_of.setdefault(stamp.table_id, file)) != file:
            raise Refused(
                f"{first.url} and {file.url} are copies of one Delta table, so they may share rows. "
                "Give only one of them, or pass over the other with --exclude."
            )


def _folders_above(url: str) -> Iterator[str]:
    """Innermost first."""
    while (url := url.rpartition("/")[0]) not in ("", "s3:/"):
        yield url


def _delta_tables_among(store: Store, folders: Collection[str]) -> Iterator[str]:
    if len(folders) > _MOST_PROBES and not is_local(next(iter(folders))):
        parents = {folder.rpartition("/")[0] for folder in folders}
        innermost = (folder.removeprefix("s3://") for folder in folders if folder not in parents)
        top = f"s3://{os.path.commonpath(list(innermost))}"
        logs = {file.url.rpartition(_IN_LOG)[0] for file in store.walk(top, shown=LOG_FOLDER) if _IN_LOG in file.url}
        yield from (folder for folder in folders if folder in logs)
        folders = list(_folders_above(top))

    def is_table(folder: str) -> bool:
        with suppress(PermissionError):  # a user may have been given only a part of the bucket
            return store.is_folder(f"{folder}/{LOG_FOLDER}")
        return False

    yield from itertools.compress(folders, map_at_once(next(iter(folders), ""), is_table, folders))


def _is_iceberg_table(store: Store, folder: str) -> bool:
    with suppress(PermissionError):
        return any(name.endswith((".metadata.json", ".metadata.json.gz")) for name in store.names(f"{folder}/metadata"))
    return False
