"""Showing a table's record of files, and beginning it anew."""

from contextlib import suppress

import pyarrow as pa
from msgspec.structs import replace

from bulkfence.ledger.commits import Commit
from bulkfence.ledger.file_records import FileReport, file_report
from bulkfence.ledger.history import History, HistoryLost, Update
from bulkfence.ledger.home import Home
from bulkfence.ledger.loads import load_folders
from bulkfence.load.job.sources import matches_glob
from bulkfence.load.retries import too_many_conflicts, tries
from bulkfence.storage import natural_order, normalise
from bulkfence.tables.definition import Table
from bulkfence.targets import open_target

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
    files = [file_report(record) for record in open_target(home, table).snapshot().history().files()]
    if pattern:
        patterns = (pattern, normalise(pattern), f"{normalise(pattern)}/**/*")
        files = [file for file in files if any(matches_glob(file.source, wanted) for wanted in patterns)]
    return sorted(files, key=lambda file: natural_order(file.source))


def reset_files(home: Home, table: Table, *, keep: bool) -> None:
    """Make the table forget its files, in one commit that changes no row and keeps its error tables.

    With `keep` it forgets nothing, and the record stands for the rows that the table has now.
    """
    target = open_target(home, table)
    target.require_writable()
    for _ in tries():
        snapshot = target.snapshot()
        history, version = snapshot.recorded_history(), snapshot.version + 1
        update = Update(history.memory) if keep else _without_files(history, version)
        if snapshot.commit_history((history if keep else history.emptied()).extended(update, version)):
            return
    raise too_many_conflicts(table)


def _without_files(history: History, version: int) -> Update:
    try:
        commits = history.commits()
    except HistoryLost:
        commits = _commits_of_this_home(history.home, history.table)
    commits = [replace(commit, predates_reset=True) for commit in commits]
    memory = history.emptied().memory.with_learned(commit.learned for commit in commits if not commit.undone_by)
    return Update(replace(memory, commits=len(commits), reset_at=version), commits=commits)


def _commits_of_this_home(home: Home, table: Table) -> list[Commit]:
    """As each load's manifest has it."""
    commits: dict[str, Commit] = {}
    for folder in load_folders(home):
        last = folder.last_entry()
        report = last.entry.report if last and last.entry.state == "committed" else None
        if last and report and report.manifest and report.table == table.name:
            with suppress(FileNotFoundError):
                if folder.plan(last.entry.generation).table.identity == table.identity:
                    manifest = folder.manifest(report.manifest)
                    commit = manifest.commit or Commit(
                        load_id=report.load_id,
                        generation=manifest.generation,
                        manifest=report.manifest,
                        at=report.started_at,
                        error_tables=tuple(manifest.error_files),
                    )
                    commits[commit.generation] = commit
    for undo in list(commits.values()):
        for generation in commits.keys() & undo.undoes:
            commits[generation] = replace(commits[generation], undone_by=undo.load_id)
    in_order = sorted(commits.values(), key=lambda commit: commit.at.timestamp() if commit.at else 0)
    return [replace(commit, number=number) for number, commit in enumerate(in_order, 1)]
