"""The values that a load takes from a file's path. Where they differ, the same bytes make other rows."""

import functools
from collections.abc import Hashable, Iterable
from datetime import datetime

from bulkfence.formats.source import SHEET, Source
from bulkfence.ledger.file_records import FileRecord
from bulkfence.ledger.plans import LoadSpec
from bulkfence.load.feeds.arrivals import before_rotation
from bulkfence.load.plan.new_fields import new_among
from bulkfence.storage import FileInfo, lasting_name
from bulkfence.tables.arrow import constant
from bulkfence.tables.definition import Table
from bulkfence.work.read.folder_fields import FolderMatcher
from bulkfence.work.write.partitions import partition_in


class PathValues:
    """They are worked out for both paths by this load's options, so a change of options makes no file a new one."""

    def __init__(self, table: Table, spec: LoadSpec, started: datetime) -> None:
        self._table, self._spec, self._started = table, spec, started
        self._columns = {column.name: column for column in spec.offered(table)}
        self._matcher = FolderMatcher(spec.offered(table), spec.parse_options.map)
        self._worked_out: dict[str, tuple[str | None, ...]] = {}

    def expect(self, urls: Iterable[str], records: Iterable[FileRecord] = ()) -> None:
        """Work the expressions out for many files at once, which is much quicker than for each when it is asked for."""
        if not self._expressions:
            return
        from bulkfence.dml.path_expressions import values_at

        wanted = {*urls, *(url for record in records for url in _paths_of(record))}
        if new := list(wanted - self._worked_out.keys()):
            values = values_at(self._expressions, [lasting_name(url) for url in new])
            for url, texts in zip(new, values, strict=True):
                self._worked_out[url] = tuple(None if _only_names(url, text) else text for text in texts)

    def of(self, source: Source) -> Hashable:
        """What two sources of the load must share to be the same."""
        folders = frozenset((source.folder_fields | self._new_folders(source)).items())
        return folders, self._values(source.file.url), _records_path(source.file)

    def differ(self, source: Source, record: FileRecord, *, is_renamed: bool = False) -> bool:
        """Whether a source gets other values than it would under any name that a known file's rows were loaded by.

        A path that gives no value does not differ: a file that is moved to an archive is still the one that was loaded.
        Nor does a renamed file whose old path gave none, since an archive or a rotation may be the first to date it.
        """
        if _records_path(source.file) != _records_path(record.file):
            return True
        if not (source.folder_fields or self._expressions or self._new_folders(source)):
            return False
        return all(
            self._folders_differ(source, url, is_renamed=is_renamed)
            or self._expressions_differ(source.file.url, url, is_renamed=is_renamed)
            for url in _paths_of(record)
        )

    def _new_folders(self, source: Source) -> dict[str, str | None]:
        """The values of its folders that --new-fields add is yet to make columns for."""
        if self._spec.new_fields != "add":
            return {}
        new = new_among(source.layout.left_out, self._spec, self._table)
        return {name: text for name, text in partition_in(source.file.url).items() if name in new}

    def _folders_differ(self, source: Source, url: str, *, is_renamed: bool) -> bool:
        if any(partition_in(url).get(name, text) != text for name, text in self._new_folders(source).items()):
            return True
        here, there = (self._matcher.match(partition_in(path)) for path in (source.file.url, url))
        names = source.folder_fields.keys() & here.keys()
        if names - there.keys() and not is_renamed:
            return True
        return any(
            here[name].text != there[name].text and not self._spells(there[name].text, source, name)
            for name in names & there.keys()
        )

    def _spells(self, text: str | None, source: Source, name: str) -> bool:
        """Whether a folder's text is another way to write a source's value, as 01 is of 1."""
        type_ = self._columns[name].type
        try:
            return bool(constant(text, type_).equals(constant(source.folder_fields[name], type_)))
        except (ValueError, NotImplementedError):
            return False

    def _expressions_differ(self, url: str, other: str, *, is_renamed: bool) -> bool:
        if is_renamed and _name_of(other) in before_rotation(_name_of(url)):
            return False
        pairs = zip(self._values(url), self._values(other), strict=True)
        return any(now and now != then and (then or not is_renamed) for now, then in pairs)

    def _values(self, url: str) -> tuple[str | None, ...]:
        if self._expressions and url not in self._worked_out:
            self.expect([url])
        return self._worked_out.get(url, ())

    @functools.cached_property
    def _expressions(self) -> list[str]:
        if not (self._spec.groups or self._spec.is_shaped):
            return []
        from bulkfence.dml.path_expressions import path_expressions  # brings in DuckDB and sqlglot

        return path_expressions(self._table, self._spec, self._started)


def _records_path(file: FileInfo) -> str:
    """What --records takes from the bytes. A sheet is compared by its own cells, so its name does not count."""
    return "" if file.compression == SHEET else file.part


def _only_names(url: str, text: str | None) -> bool:
    """Whether a value just says which file a row came from. A name without a suffix, such as 20260131, may be data."""
    name = _name_of(url)
    return "." in name and name in (text or "")


def _name_of(url: str) -> str:
    return url.rpartition("/")[2]


def _paths_of(record: FileRecord) -> list[str]:
    taken = record.taken or record.undone
    return [naming.name for naming in taken.namings] if taken and taken.namings else [record.file.url]
