"""Stopping and aborting loads, and deleting what they no longer need."""

from dataclasses import dataclass
from datetime import timedelta

from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home, age_of
from bulkfence.ledger.journal import Journal, Superseded, request_stop
from bulkfence.ledger.loads import LoadFolder, load_folders
from bulkfence.ledger.records import Entry, Plan, Report
from bulkfence.load import unfinished
from bulkfence.load.outcome import is_same_table, settle
from bulkfence.load.status import ENDED, last_entry, report_of, status
from bulkfence.storage import FileInfo
from bulkfence.targets import open_target

_NEVER_BEGUN_AFTER = timedelta(days=7)
"""An INSERT has no journal while its query runs."""


@dataclass
class Cleaned:
    files: int = 0
    bytes: int = 0


def stop(folder: LoadFolder) -> Report:
    _, entry = last_entry(folder)
    if entry.state == "running":
        request_stop(folder, entry)
    return status(folder, wait=True)


def abort(folder: LoadFolder) -> Report:
    while True:
        last = last_entry(folder)
        report = report_of(folder, last[1])
        if last[1].state in ENDED:
            break
        try:
            journal, plan = Journal.claim(folder, last), folder.plan(last[1].generation)
            # A table that was dropped keeps its data if it had a LOCATION, and this load may be part of it.
            has_table = plan.table.location or is_same_table(Catalog(folder.home), plan)
            committed = settle(journal, open_target(folder.home, plan.table), plan) if has_table else None
            report = committed or replace(report, state="aborted", bad_files=[], log=None, error=None)
            end(journal, plan, report)
            break
        except Superseded:
            continue
    if report.state not in ("aborted", "checked"):
        raise Refused(f"Load {folder.load_id} is {report.state}, so there is nothing to abort.")
    return report


def end(journal: Journal, plan: Plan, report: Report) -> None:
    """Close the journal for good."""
    journal.append(state=report.state, report=report, committing=None)
    unfinished.unmark(journal.folder.home, plan)
    sweep(journal.folder, journal.entry, plan)


def clean(home: Home) -> Cleaned:
    """Touches only loads that have ended, since any other may still name a file in a commit."""
    cleaned = Cleaned()
    for folder in load_folders(home):
        last = folder.last_entry()
        removed: list[FileInfo] = []
        if last and last[1].state in ENDED:
            plan = folder.plan(last[1].generation)
            unfinished.unmark(home, plan)
            removed = sweep(folder, last[1], plan)
        elif last is None and (age := age_of(folder.load_id)) and age > _NEVER_BEGUN_AFTER:
            removed = _delete_all_but(home, folder.url, set())
        cleaned.files += len(removed)
        cleaned.bytes += sum(file.size for file in removed)
    return cleaned


def sweep(folder: LoadFolder, entry: Entry, plan: Plan) -> list[FileInfo]:
    """Delete what an ended load's attempts left. Only the generations that its journal names are touched."""
    home, target = folder.home, open_target(folder.home, plan.table)
    doomed: list[FileInfo] = []
    manifest = folder.manifest(entry.report.manifest) if entry.report and entry.report.manifest else None
    for generation in (*entry.earlier_generations, entry.generation):
        data = target.data_folder(generation)
        is_committed = manifest is not None and manifest.generation == generation
        kept = {f"{data}/{file.path}" for file in manifest.data_files} if manifest and is_committed else set()
        doomed += _delete_all_but(home, data, kept)
        doomed += _delete_all_but(home, folder.work(generation), set())
        errors = f"{folder.url}/errors/{generation}"
        kept = {f"{folder.url}/{file.url}" for file in manifest.error_files.values()} if manifest else set()
        doomed += _delete_all_but(home, errors, kept)
    doomed += _delete_all_but(home, folder.staged_rows, set())
    if entry.state == "aborted":
        shown = [file for file in home.store.walk(folder.url) if file.url.endswith((".bad", "/load.log"))]
        home.store.delete(file.url for file in shown)
        for of_one_source in {file.url.rpartition("/")[0] for file in shown} - {folder.url}:
            home.store.delete_folder(of_one_source)
        doomed += shown
    return doomed


def _delete_all_but(home: Home, folder: str, kept: set[str]) -> list[FileInfo]:
    store = home.storage.at(folder)
    files = store.walk(folder, hidden=True)
    doomed = [file for file in files if file.url not in kept]
    if len(doomed) == len(files):
        store.delete_folder(folder)
    else:
        store.delete(file.url for file in doomed)
    return doomed
