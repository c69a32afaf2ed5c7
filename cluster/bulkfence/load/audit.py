"""Showing a table's record of files, and beginning it anew."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
from msgspec.structs import replace

from bulkfence.ledger.commits import Commit, foreign_lineage_of, tombstones_of
from bulkfence.ledger.file_records import FileRecord, FileReport, file_report
from bulkfence.ledger.history import History, HistoryInDoubt, HistoryLost, Update
from bulkfence.ledger.home import Home
from bulkfence.ledger.loads import load_folders
from bulkfence.ledger.manifests import Manifest
from bulkfence.ledger.tombstones import tombstones_folder
from bulkfence.storage import FileInfo, natural_order, normalise
from bulkfence.storage.base import INSIDE
from bulkfence.storage.paths import matches_glob
from bulkfence.tables.definition import Table
from bulkfence.targets import open_target
from bulkfence.targets.base import Snapshot
from bulkfence.targets.retries import too_many_conflicts, tries

_FILES = pa.schema(
    {
        "source": pa.string(),
        "state": pa.string(),
        "load_id": pa.string(),
        "loaded_at": pa.timestamp("us", "UTC"),
        "bytes": pa.int64(),
        "records": pa.int64(),
        "rejected": pa.int64(),
        "cause": pa.string(),
    }
)


def as_table(files: list[FileReport]) -> pa.Table:
    return pa.table({name: [getattr(file, name) for file in files] for name in _FILES.names}, _FILES)


def list_files(home: Home, table: Table, pattern: str) -> list[FileReport]:
    """The last file of each name that the table was given, by name. A glob may fit its whole path or its last parts."""
    records = _without_opened(home, open_target(home, table).snapshot().history().files())
    files, stored = list(map(file_report, records)), {record.file.url: record.file.stored.url for record in records}
    if pattern:
        patterns = (pattern, normalise(pattern), f"{normalise(pattern)}/**/*", f"{pattern}{INSIDE}**/*")
        files = [file for file in files if any(matches_glob(file.source, wanted) for wanted in patterns)]
    left = [file for file in files if file.state in ("waiting", "set_aside")]
    for file, found in zip(left, home.read_all(lambda file: _is_there(home, stored[file.source]), left), strict=True):
        file.cause = file.cause if found else f"It is no longer there. {file.cause}"
    return sorted(files, key=lambda file: natural_order(file.source))


def _without_opened(home: Home, records: list[FileRecord]) -> list[FileRecord]:
    """An archive or workbook that could not be listed has a record itself, which those of its sources then replace."""
    opened = {
        (url, record.file.stored)
        for record in records
        for url in (record.file.stored.url, record.file.whole_url)
        if url != record.file.url
    }

    def is_opened(file: FileInfo) -> bool:
        with suppress(OSError):
            return (file.url, home.storage.at(file.url).stat(file.stored.url)) in opened
        return False

    return [record for record in records if not (record.file.fault and is_opened(record.file))]


def _is_there(home: Home, url: str) -> bool:
    try:
        return home.storage.at(url).stat(url) is not None or home.storage.at(url).is_folder(url)
    except OSError:  # this user may not be able to see the source
        return True


def reset_files(home: Home, table: Table, *, keep: bool) -> None:
    """Make the table forget its files, in one commit that changes no row and keeps its error tables and tombstones.

    With `keep` it forgets nothing, and the record stands for the rows that the table has now.
    """
    target = open_target(home, table)
    target.require_writable()
    for _ in tries():
        snapshot = target.snapshot()
        history, version = snapshot.recorded_history(), snapshot.version + 1
        update = Update(history.memory) if keep else _without_files(snapshot, version)
        if update.memory.tombstones and not table.is_database:
            update = _without_lost_tombstones(history, update, tombstones_folder(target.location))
        if snapshot.commit_history((history if keep else history.emptied()).extended(update, version)):
            return
    raise too_many_conflicts(table)


def _without_files(snapshot: Snapshot, version: int) -> Update:
    recorded = snapshot.recorded_history()
    try:
        try:
            commits = snapshot.history().commits()
        except HistoryInDoubt:
            commits = recorded.commits()
    except HistoryLost:
        commits = _commits_of_this_home(recorded.home, recorded.table)
    commits = [replace(commit, predates_reset=True) for commit in commits]
    standing = [commit for commit in commits if not commit.undone_by]
    memory = replace(
        recorded.emptied().memory.with_learned(commit.learned for commit in standing),
        commits=len(commits),
        foreign_lineage=foreign_lineage_of(standing),
        has_unknown_names=True,
        reset_at=version,
        tombstones=tombstones_of(standing),
    )
    return Update(memory, commits=commits)


def _without_lost_tombstones(history: History, update: Update, folder: str) -> Update:
    """The update, naming no run that is gone. A merged run is made good by those of the loads that went into it."""
    found = {file.url.removeprefix(f"{folder}/") for file in history.home.storage.at(folder).walk(folder)}
    if all(run.path in found for tombstones in update.memory.tombstones for run in tombstones.runs):
        return update
    commits = [
        replace(commit, tombstones=None)
        if commit.tombstones and any(run.path not in found for run in commit.tombstones.runs)
        else commit
        for commit in update.commits or history.commits()
    ]
    standing = [commit for commit in commits if not commit.undone_by]
    return Update(replace(update.memory, tombstones=tombstones_of(standing)), commits=commits)


def _commits_of_this_home(home: Home, table: Table) -> list[Commit]:
    """As the manifests of its committed loads have them."""
    manifests = sorted(_manifests(home, table), key=lambda manifest: manifest.report.started_at)
    by_load_id: dict[str | None, Commit] = {}
    for number, manifest in enumerate(manifests, 1):
        report, corrected = manifest.report, by_load_id.get(manifest.report.resubmits)
        commit = manifest.commit or Commit(  # which release 0.2.0 did not put there
            load_id=report.load_id,
            generation=manifest.generation,
            manifest=report.manifest or "",
            at=report.started_at,
            error_tables=tuple(manifest.error_files),
            resubmits=(corrected.resubmits or corrected.generation) if corrected else None,
        )
        by_load_id[report.load_id] = replace(commit, number=number)
    undone_by = {generation: undo.load_id for undo in by_load_id.values() for generation in undo.undoes}
    return [replace(commit, undone_by=undone_by.get(commit.generation)) for commit in by_load_id.values()]


def _manifests(home: Home, table: Table) -> Iterator[Manifest]:
    for folder in load_folders(home):
        last = folder.last_entry()
        report = last.entry.report if last and last.entry.state == "committed" else None
        if last and report and report.manifest and report.table == table.name:
            with suppress(FileNotFoundError):
                plan = folder.plan(last.entry.generation)
                if plan.table.identity == table.identity and not plan.spec.merges:
                    yield folder.manifest(report.manifest)
