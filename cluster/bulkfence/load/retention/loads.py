"""Cleans the folders of a home's loads."""

import functools
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from bulkfence.errors import Error
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home, age_of
from bulkfence.ledger.journal import Superseded
from bulkfence.ledger.journal_entries import Entry
from bulkfence.ledger.loads import LastEntry, LoadFolder, load_folders
from bulkfence.ledger.plans import Plan
from bulkfence.ledger.reports import Report
from bulkfence.ledger.states import has_ended
from bulkfence.load import unfinished
from bulkfence.load.cleanup import give_up, litter_in_home, litter_in_table
from bulkfence.load.outcome import is_same_table
from bulkfence.load.report.status import last_entry, report_of
from bulkfence.load.retention.bin import Bin
from bulkfence.load.retention.erase import erase
from bulkfence.tables.definition import Table
from bulkfence.targets import open_file_target
from bulkfence.targets.files import FileTarget

_NEVER_BEGUN_AFTER = timedelta(days=7)
"""An INSERT has no journal while its query runs."""
_SWEPT_FOR_GOOD_AFTER = timedelta(days=7)
"""Until then, an attempt that was given up for dead may still write a file."""


@dataclass(frozen=True)
class Unfinished:
    plan: Plan
    report: Report


@dataclass(frozen=True, order=True)
class _Ended:
    """Little enough is kept of each for there to be very many."""

    started: float
    load_id: str
    ended: float
    family: str
    """The generation of the load that it resubmits, or its own."""


@dataclass
class LoadCleaner:
    home: Home
    bin_: Bin
    table: Table | None = None
    """With one, the loads of others are left alone."""
    committed: set[str] = field(default_factory=set)
    """The generations of the loads that have committed."""
    _uncleaned: list[_Ended] = field(default_factory=list)
    _marked: set[str] = field(default_factory=set)
    _targets: dict[str, FileTarget | None] = field(default_factory=dict)

    def sweep(self, *, failed_by: float | None = None, gives_up_all: bool = False) -> None:
        """Sweep the loads that have ended. Any other may still name a file in a commit.

        Those that had failed by that time are aborted first. With `gives_up_all`, so are all others that do not run.
        """
        self._marked = {folder.load_id for folder in unfinished.all_loads(self.home)}
        self.home.read_all(functools.partial(self._sweep, failed_by, gives_up_all), load_folders(self.home))

    def _is_wanted(self, read_last: Callable[[], LastEntry | None], read_plan: Callable[[str], Plan]) -> bool:
        """A load that cannot be read is no concern of one table's."""
        if self.table is None:
            return True
        with suppress(Error, OSError):
            last = read_last()
            if last and (last.entry.report is None or last.entry.report.table == self.table.name):
                return read_plan(last.entry.generation).table.identity == self.table.identity
        return False

    def _sweep(self, failed_by: float | None, gives_up_all: bool, folder: LoadFolder) -> None:
        read_last, read_plan = functools.cache(folder.last_entry), functools.cache(folder.plan)
        if not self._is_wanted(read_last, read_plan):
            return
        with self.bin_.trying(f"Load {folder.load_id}"):
            last = read_last()
            if last is None:
                self._delete_if_abandoned(folder)
                return
            entry, report = last.entry, last.entry.report
            if entry.state == "committed":
                self.committed.add(entry.generation)
            if report and report.cleaned_at and report.cleaned_at - entry.at > _SWEPT_FOR_GOOD_AFTER:
                return
            plan = read_plan(entry.generation)
            if has_ended(entry.state):
                self._sweep_ended(folder, entry, plan)
            elif failed_by is None or not self._end(folder, last, failed_by, gives_up_all=gives_up_all):
                return
            if not (report and report.cleaned_at):
                family = plan.resubmission.first if plan.resubmission else plan.generation
                self._uncleaned.append(_Ended(plan.started.timestamp(), folder.load_id, entry.at.timestamp(), family))

    def _sweep_ended(self, folder: LoadFolder, entry: Entry, plan: Plan) -> None:
        manifest = folder.committed_manifest(entry)
        if folder.load_id in self._marked and not self.bin_.is_dry:
            unfinished.unmark(self.home, plan)
        store, files, folders = litter_in_home(folder, entry, manifest)
        self.bin_.delete(store, files, folders=folders)
        if target := self._target_of(plan):
            with self.bin_.trying(f"Table {plan.table.name}"):
                for store, files, folders in litter_in_table(self.home, entry, plan, manifest, target):
                    self.bin_.delete(store, files, folders=folders)

    def _target_of(self, plan: Plan) -> FileTarget | None:
        """Each table is opened once. None if it has no files, or cannot be reached."""
        table = plan.table
        if not table.is_database and table.identity not in self._targets:
            found, is_standing = None, is_same_table(Catalog(self.home), plan)
            with self.bin_.trying(f"Table {table.name}") if is_standing else suppress(Error, OSError):
                target = open_file_target(self.home, table)
                found = target if target.location else None  # which a catalog may have to be asked for
            self._targets[table.identity] = found
        return self._targets.get(table.identity)

    def _end(self, folder: LoadFolder, last: LastEntry, failed_by: float, *, gives_up_all: bool) -> bool:
        """End a load that has failed, or that has committed without saying so. Returns whether it has ended now."""
        report = report_of(folder, last.entry)
        is_over = report.state in ("failed", "committed") or (gives_up_all and report.state != "running")
        if not is_over or last.entry.at.timestamp() > failed_by:
            return False
        files = self.home.store.walk(folder.url, hidden=True)
        if self.bin_.is_dry:
            self.bin_.cleaned.notes.append(f"Load {folder.load_id} is {report.state}, and would be ended for good.")
            return False
        with suppress(Superseded):  # someone has just resumed it
            give_up(folder, last, report)
            self.bin_.count(set(files).difference(self.home.store.walk(folder.url, hidden=True)))
            return True
        return False

    def _delete_if_abandoned(self, folder: LoadFolder) -> None:
        """For a load that has no journal."""
        store, age = self.home.store, age_of(folder.load_id)
        files = [
            file for place in ("rows", "plans", "work") for file in store.walk(f"{folder.url}/{place}", hidden=True)
        ]
        if age is None and files:  # its id was given by hand
            written = max((facts.modified for file in files if (facts := store.facts(file.url))), default=time.time())
            age = timedelta(seconds=time.time() - written)
        if age and age > _NEVER_BEGUN_AFTER:
            self.bin_.delete(store, files, folders=[folder.url])

    def erase(self, ended_by: float, pending: Sequence[Unfinished]) -> None:
        """Erase the swept loads that had ended by then. A family goes oldest first, and not under a resubmit's feet."""
        held = {load.plan.resubmission.first for load in pending if load.plan.resubmission}
        held |= {load.plan.generation for load in pending}
        inside = f"{self.home.url}/loads/"
        read_from = {
            file.url.removeprefix(inside).partition("/")[0]
            for load in pending
            for file in load.plan.files
            if file.url.startswith(inside)
        }
        families: dict[str, list[_Ended]] = {}
        for load in sorted(self._uncleaned):
            if load.ended > ended_by or load.load_id in read_from:
                held.add(load.family)
            if load.family not in held:
                families.setdefault(load.family, []).append(load)
        self.home.read_all(self._erase_family, families.values())

    def _erase_family(self, family: Sequence[_Ended]) -> None:
        with self.bin_.trying(f"Load {family[0].load_id}"):
            for folder in (LoadFolder(self.home, load.load_id) for load in family):
                if has_ended((last := last_entry(folder)).entry.state):
                    erase(folder, last, self.bin_)


def unfinished_loads(home: Home, bin_: Bin) -> list[Unfinished]:
    """Those that run or can be resumed, but for other users' private ones."""
    found = []
    for folder in unfinished.all_loads(home):
        with bin_.trying(f"Load {folder.load_id}"):
            last = folder.last_entry() if home.store.is_readable(folder.url) else None
            if last and not has_ended(last.entry.state):
                found.append(Unfinished(folder.plan(last.entry.generation), report_of(folder, last.entry)))
    return found
