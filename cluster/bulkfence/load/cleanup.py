"""Stopping and aborting loads, and deleting what they no longer need."""

import errno
import functools
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from bulkfence.errors import Error, Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.ledger.journal import Journal, Superseded, request_stop
from bulkfence.ledger.journal_entries import Entry
from bulkfence.ledger.loads import LastEntry, LoadFolder
from bulkfence.ledger.manifests import Manifest
from bulkfence.ledger.plans import Plan
from bulkfence.ledger.reports import Report
from bulkfence.ledger.states import has_ended, is_id_free
from bulkfence.ledger.tombstones import tombstones_folder
from bulkfence.ledger.work_documents import vector_files
from bulkfence.load import unfinished
from bulkfence.load.outcome import committed_report, is_same_table, resolve_announcement
from bulkfence.load.report.status import last_entry, report_of, status
from bulkfence.storage import FileInfo, Store
from bulkfence.storage.at_once import at_once, begin, map_at_once
from bulkfence.storage.paths import is_within
from bulkfence.targets import open_file_target, open_target
from bulkfence.targets.base import Target
from bulkfence.targets.files import FileSnapshot, FileTarget
from bulkfence.targets.ownership import is_ours

_SHOWN_FILES = ("/input.bad", "/sql.bad", "/load.log")


class Litter(NamedTuple):
    """Files that a load no longer needs, and the folders that they may leave empty."""

    store: Store
    files: list[FileInfo]
    folders: list[str]


def stop(folder: LoadFolder) -> Report:
    entry = last_entry(folder).entry
    if entry.state == "running":
        request_stop(folder, entry)
    return status(folder, wait=True)


def abort(folder: LoadFolder) -> Report:
    while True:
        last = last_entry(folder)
        report = report_of(folder, last.entry)
        if has_ended(last.entry.state):
            break
        with suppress(Superseded):
            report = give_up(folder, last, report)
            break
    if not is_id_free(report.state):
        advice = f" To take its rows back: bulkfence undo {folder.load_id}" if report.state == "committed" else ""
        raise Refused(f"Load {folder.load_id} is {report.state}, so there is nothing to abort.{advice}")
    return report


def give_up_overtaken(folders: Iterable[LoadFolder]) -> None:
    """Abort the interrupted and stopped loads among these, whose command has been run again since to its end."""
    for folder in folders:
        with suppress(Error, OSError):  # it has turned out committed, or `abort` can be tried later
            last = last_entry(folder)
            if last.entry.state != "failed" and report_of(folder, last.entry).state != "running":
                abort(folder)


def give_up_dead_merges(home: Home) -> None:
    """Abort the merges whose process is gone. Nobody resumes one."""
    give_up_overtaken(folder for folder in unfinished.all_loads(home) if folder.is_merge())


def give_up(folder: LoadFolder, last: LastEntry, report: Report) -> Report:
    """End an unfinished load as aborted, or as committed if it has. Raises Superseded if it has moved on since `last`."""
    plan = folder.plan(last.entry.generation)
    try:
        journal = Journal.take_over(folder, last)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        # This much is safe without owning the load: a driver that misses these files starts over.
        folder.home.store.delete_folder(folder.work(plan.generation))
        journal = Journal.take_over(folder, last)
    committed = None
    if _has_table(folder.home, plan):
        target = open_target(folder.home, plan.table)
        with suppress(Error, OSError):  # its locks then go only when its driver does
            target.release(plan.generation)
        committed = resolve_announcement(journal, target, plan)
        with suppress(Error, OSError):  # if the table cannot be asked, the sweep leaves its files alone
            committed = committed or committed_report(folder, target.snapshot().history(), plan)
    report = committed or replace(report.in_state("aborted"), bad_files=[], log=None, error=None, in_doubt=False)
    end(journal, plan, report)
    return report


def _has_table(home: Home, plan: Plan) -> bool:
    """Whether the load's table is there to ask. One that was dropped keeps its data if it had a LOCATION."""
    return bool(plan.table.location) or is_same_table(Catalog(home), plan)


def end(
    journal: Journal, plan: Plan, report: Report, manifest: Manifest | None = None, target: Target | None = None
) -> None:
    """Close the journal for good, and delete what the load no longer needs.

    A caller that has the report's manifest or the table's target saves their being read again.
    """
    folder, home = journal.folder, journal.folder.home
    entry = replace(journal.entry, state=report.state, report=report)
    committed = begin(home.url, lambda: manifest or folder.committed_manifest(entry))

    def in_table() -> list[Litter]:
        if plan.table.is_database:
            return []
        files = target if isinstance(target, FileTarget) else open_file_target(home, plan.table)
        return litter_in_table(home, entry, plan, committed(), files)

    def sweep(find: Callable[[], list[Litter]]) -> None:
        with suppress(Error, OSError):  # `clean` tries again, and says what is wrong
            for litter in find():
                delete_files(*litter)

    # These only look. Nothing is deleted unless the journal's last entry is this driver's.
    searches = [begin(home.url, find) for find in (lambda: [litter_in_home(folder, entry, committed())], in_table)]
    journal.end(report)
    at_once(home.url, lambda: unfinished.unmark(home, plan), *(functools.partial(sweep, find) for find in searches))


def litter_in_home(folder: LoadFolder, entry: Entry, manifest: Manifest | None) -> Litter:
    """What an ended load's attempts left in the home, under the generations that its journal names."""
    store, generations = folder.home.store, entry.generations
    named = (*manifest.error_files.values(), manifest.corrections) if manifest else ()
    error_files = {folder.located(file).url for file in named if file}
    places = [folder.given_rows, *map(folder.work, generations), *map(folder.errors, generations)]
    files, starts = store.walk(folder.url, hidden=True), tuple(f"{place}/" for place in places)
    unused = [file for file in files if file.url.startswith(starts) and file.url not in error_files]
    if entry.state == "aborted":
        unused += filter(is_shown, files)
        places = [folder.url]
    return Litter(store, unused, places)


def litter_in_table(
    home: Home, entry: Entry, plan: Plan, manifest: Manifest | None, target: FileTarget
) -> list[Litter]:
    """What they left in the table's folder."""
    store = home.storage.at(target.location)
    return [Litter(store, *_unused_data(home, plan, target, generation, manifest)) for generation in entry.generations]


def is_shown(file: FileInfo) -> bool:
    """Whether a file in a load's folder is a bad file or the log."""
    return file.url.endswith(_SHOWN_FILES)


def delete_files(store: Store, files: Iterable[FileInfo], folders: Iterable[str]) -> None:
    store.delete(file.url for file in files)
    for folder in folders:
        store.delete_empty_folders(folder)


def _unused_data(
    home: Home, plan: Plan, target: FileTarget, generation: str, manifest: Manifest | None
) -> tuple[list[FileInfo], list[str]]:
    """The data files and the tombstones of one plan that no commit names, and the folders that they may leave empty."""
    data = target.data_folder(generation)
    store = home.storage.at(data)
    committed = manifest if manifest and manifest.generation == generation else None
    named_files = (*committed.data_files, *vector_files(committed.marked.values())) if committed else ()
    kept = {f"{data}/{file.path}" for file in named_files}
    folders = [data]
    only_appends = generation == plan.generation and plan.spec.only_inserts and plan.removes is None
    if not only_appends and (feed := target.feed_folder(generation)):
        folders.append(feed)
        kept |= {f"{feed}/{file.path}" for file in (committed.feed_files if committed else ())}
    walks = map_at_once(data, lambda folder: store.walk(folder, hidden=True), folders)
    written = [file for files in walks for file in files if is_ours(file.url)]
    if plan.spec.order_by:
        runs = tombstones_folder(target.location)
        folders.append(f"{runs}/{generation}")
        written += store.walk(folders[-1], hidden=True)
        named = (committed.tombstones, committed.commit and committed.commit.tombstones) if committed else ()
        kept |= {f"{runs}/{run.path}" for tombstones in named if tombstones for run in tombstones.runs}
    unused = [file for file in written if file.url not in kept]
    # The journal knows only what this home did. A copy of the home may have committed these very files.
    if unused and not committed and _has_table(home, plan) and _holds(target.snapshot(), generation, data):
        return [], []
    return unused, folders if unused or not committed else []


def _holds(snapshot: FileSnapshot, generation: str, data_folder: str) -> bool:
    """Whether a table has a load's files. Its history may have been reset since, and know nothing of the load."""
    history = snapshot.history()
    if history.memory.reset_at:
        return any(is_within(url, data_folder) for stored in snapshot.files() for url in stored.urls) or bool(
            history.find(generation)
        )
    return history.find(generation) is not None
