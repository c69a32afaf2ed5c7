"""Expires an Iceberg table's snapshots, and finds the files that only those need.

PyIceberg takes snapshots out of the metadata, and deletes no file. Its own choice goes by when a snapshot was written,
and so would take the one that was current until a moment ago.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, suppress

from pyiceberg.exceptions import CommitFailedException, ValidationError
from pyiceberg.manifest import ManifestEntryStatus, read_manifest_list
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import Table as IcebergTable
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, ancestors_of
from pyiceberg.table.update import AssertRefSnapshotId, AssertTableUUID

from bulkfence.storage import Store
from bulkfence.storage.at_once import map_at_once
from bulkfence.tables.definition import Table
from bulkfence.targets.expiry import OldVersions, Retention
from bulkfence.targets.iceberg import internals
from bulkfence.targets.iceberg.storage import url_of
from bulkfence.targets.retries import too_many_conflicts, tries

_GC, _MAX_AGE, _LEAST_KEPT = "gc.enabled", "history.expire.max-snapshot-age-ms", "history.expire.min-snapshots-to-keep"
# A commit puts one UUID into the names of its manifest list and of the manifests that it writes.
_LIST_NAME = re.compile(r"/snap--?\d+-\d+-([0-9a-f-]{36})\.avro$")
_MANIFEST_NAME = re.compile(r"([0-9a-f-]{36})-m\d+\.avro")


class IcebergVersions(OldVersions):
    def __init__(
        self,
        definition: Table,
        store: Store,
        load: Callable[[], IcebergTable],
        as_our_errors: Callable[[], AbstractContextManager[None]],
        sync: Callable[[Iterable[str]], None],
        retention: Retention,
    ) -> None:
        self._store, self._load, self._as_our_errors, self._sync = store, load, as_our_errors, sync
        self._definition = definition
        self._live_in: dict[str, list[str]] = {}
        self.cutoff, self.notes, self._least_kept, self._now = retention.cutoff, [], 1, retention.now
        table = load()
        with as_our_errors():
            if not retention.force:
                self._respect(table.properties)
            self._expiring = self._choose(table.metadata)
            kept = [snapshot for snapshot in table.snapshots() if snapshot.snapshot_id not in self._expiring]
            self.needed = self._needed_by(table, kept)
            self.left = self._files_of_expiring(table) | _forgotten_metadata(table)
        self.oldest_kept = min((snapshot.sequence_number or 0 for snapshot in kept), default=0)
        self.unmentioned_left_by = max((snapshot.timestamp_ms / 1000 for snapshot in table.snapshots()), default=0)
        current = table.metadata.current_snapshot_id
        if others := sorted(name for name, ref in table.metadata.refs.items() if ref.snapshot_id != current):
            self.notes.append(f"The rows of its tags and branches stay: {', '.join(others)}.")

    def _respect(self, properties: dict[str, str]) -> None:
        if properties.get(_GC, "true").lower() != "true":
            self.cutoff = float("-inf")
            self.notes.append(f"Its {_GC} is false, so its snapshots stay unless you pass --force.")
        if _MAX_AGE in properties and self._now - int(properties[_MAX_AGE]) / 1000 < self.cutoff:
            self.cutoff = self._now - int(properties[_MAX_AGE]) / 1000
            self.notes.append(f"Its {_MAX_AGE} is longer, so younger snapshots stay unless you pass --force.")
        if int(properties.get(_LEAST_KEPT, 1)) > 1:
            self._least_kept = int(properties[_LEAST_KEPT])
            self.notes.append(f"Its {_LEAST_KEPT} keeps {self._least_kept} snapshots unless you pass --force.")

    def _choose(self, metadata: TableMetadata) -> dict[int, float]:
        """By id, the snapshots that expire, each with the time until which it was current on some branch."""
        until = {snapshot.snapshot_id: snapshot.timestamp_ms for snapshot in metadata.snapshots}
        followed = [(snapshot.parent_snapshot_id, snapshot.timestamp_ms) for snapshot in metadata.snapshots]
        followed += [(this.snapshot_id, then.timestamp_ms) for this, then in itertools.pairwise(metadata.snapshot_log)]
        for snapshot_id, at in followed:
            if snapshot_id in until:
                until[snapshot_id] = max(until[snapshot_id], at)
        kept = {metadata.current_snapshot_id, *(ref.snapshot_id for ref in metadata.refs.values())}
        for ref in (ref for ref in metadata.refs.values() if ref.snapshot_ref_type == SnapshotRefType.BRANCH):
            young_since = self._now * 1000 - (ref.max_snapshot_age_ms or 0)
            for place, snapshot in enumerate(ancestors_of(metadata.snapshot_by_id(ref.snapshot_id), metadata)):
                if place >= (ref.min_snapshots_to_keep or self._least_kept) and snapshot.timestamp_ms < young_since:
                    break
                kept.add(snapshot.snapshot_id)
        return {id_: at / 1000 for id_, at in until.items() if id_ not in kept and at / 1000 <= self.cutoff}

    def expire(self) -> set[str]:
        for _ in tries():
            table = self._load()
            with self._as_our_errors(), suppress(CommitFailedException):
                if ids := self._expiring.keys() & self._choose(table.metadata).keys():
                    internals.remove_snapshots(table, ids, _unmoved(table.metadata))
                    self._sync([table.metadata_location])
                return self._needed_by(table, table.snapshots())
        raise too_many_conflicts(self._definition)

    def _needed_by(self, table: IcebergTable, snapshots: Collection[Snapshot]) -> set[str]:
        needed = _own_files(table.metadata, snapshots)
        needed |= {url_of(table.metadata_location), *(url_of(old.metadata_file) for old in table.metadata.metadata_log)}
        manifests = set(self._manifests_of(table, snapshots))
        unread = list(manifests - self._live_in.keys())
        read = map_at_once(url_of(table.location()), lambda url: _files_in(table, url, with_deleted=False), unread)
        self._live_in.update(zip(unread, read, strict=True))
        for url in manifests:
            needed.update((url_of(url), *self._live_in[url]))
        return needed

    def _files_of_expiring(self, table: IcebergTable) -> dict[str, float]:
        """A file's own time is not worked out. It is as old as the last of these snapshots, or older."""
        expiring = [snapshot for snapshot in table.snapshots() if snapshot.snapshot_id in self._expiring]
        urls = _own_files(table.metadata, expiring)

        def add_files(manifest: str) -> None:
            if url_of(manifest) not in self.needed:
                with suppress(FileNotFoundError):  # another clean has just been here
                    urls.update((url_of(manifest), *_files_in(table, manifest, with_deleted=True)))

        map_at_once(url_of(table.location()), add_files, set(self._manifests_of(table, expiring, may_be_gone=True)))
        return dict.fromkeys(urls, max(self._expiring.values(), default=0))

    def _manifests_of(
        self, table: IcebergTable, snapshots: Collection[Snapshot], *, may_be_gone: bool = False
    ) -> Iterator[str]:
        """The paths of the manifests that these snapshots list.

        Each list repeats most of its parent's, so reading all would take the square of their number. In a row of
        appends only the first and the last are read: the last has every data file, and names give the other manifests.
        """
        ids = {snapshot.snapshot_id for snapshot in snapshots}
        appended_to = {snapshot.parent_snapshot_id for snapshot in snapshots if _is_append(snapshot)}
        written: dict[str, dict[str, list[str]]] = {}
        for snapshot in snapshots:
            folder, name = snapshot.manifest_list.rpartition("/")[0], _LIST_NAME.search(snapshot.manifest_list)
            is_inner = snapshot.parent_snapshot_id in ids and snapshot.snapshot_id in appended_to
            if name and is_inner and _is_append(snapshot):
                if folder not in written:
                    written[folder] = self._manifests_by_commit(folder)
                if name[1] in written[folder]:
                    yield from written[folder][name[1]]
                    continue
            try:
                for manifest in read_manifest_list(table.io.new_input(snapshot.manifest_list)):
                    yield manifest.manifest_path
            except FileNotFoundError:
                if not may_be_gone:
                    raise

    def _manifests_by_commit(self, folder: str) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in filter(None, map(_MANIFEST_NAME.fullmatch, self._store.names(url_of(folder)))):
            found[name[1]].append(f"{folder}/{name[0]}")
        return found


def _is_append(snapshot: Snapshot) -> bool:
    return snapshot.summary is not None and snapshot.summary.operation == Operation.APPEND


def _own_files(metadata: TableMetadata, snapshots: Collection[Snapshot]) -> set[str]:
    """The URLs of the snapshots' manifest lists and files of statistics."""
    ids = {snapshot.snapshot_id for snapshot in snapshots}
    statistics = (file for file in (*metadata.statistics, *metadata.partition_statistics) if file.snapshot_id in ids)
    return {
        *(url_of(snapshot.manifest_list) for snapshot in snapshots),
        *(url_of(file.statistics_path) for file in statistics),
    }


def _forgotten_metadata(table: IcebergTable) -> dict[str, float]:
    """By URL, the metadata files that have dropped out of the table's list of earlier ones, and when each was replaced.

    The oldest file on a list has the list before it. Names would not do, since another table may share the folder.
    """
    found, log = dict[str, float](), table.metadata.metadata_log
    with suppress(OSError, ValueError, ValidationError):  # the rest is deleted or damaged, and no reader needs it
        while log:
            oldest, log = log[0], FromInputFile.table_metadata(table.io.new_input(log[0].metadata_file)).metadata_log
            if log and url_of(log[0].metadata_file) in found:
                break
            for entry, following in itertools.pairwise([*log, oldest]):
                found[url_of(entry.metadata_file)] = following.timestamp_ms / 1000
    return found


def _files_in(table: IcebergTable, manifest_path: str, *, with_deleted: bool) -> list[str]:
    """The URLs of a manifest's data files or delete files."""
    return [
        url_of(entry.data_file.file_path)
        for entry in internals.manifest_entries(table, manifest_path)
        if with_deleted or entry.status != ManifestEntryStatus.DELETED
    ]


def _unmoved(metadata: TableMetadata) -> list[AssertTableUUID | AssertRefSnapshotId]:
    """A branch that is rolled back meanwhile may need the very snapshots that expire."""
    refs = {MAIN_BRANCH: metadata.current_snapshot_id} | {name: ref.snapshot_id for name, ref in metadata.refs.items()}
    return [
        AssertTableUUID(uuid=metadata.table_uuid),
        *(AssertRefSnapshotId.model_validate({"ref": name, "snapshot-id": id_}) for name, id_ in refs.items()),
    ]
