"""What became of a load. None of this needs Ray."""

import time
from contextlib import suppress
from typing import get_args

from msgspec.structs import replace

from bulkfence.errors import Error, Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.codec import Damaged
from bulkfence.ledger.home import Home
from bulkfence.ledger.journal import owner_is_alive
from bulkfence.ledger.journal_entries import Entry
from bulkfence.ledger.loads import LastEntry, LoadFolder, load_folders
from bulkfence.ledger.reports import Report
from bulkfence.ledger.states import State, has_ended
from bulkfence.load.outcome import committed_report, is_same_table
from bulkfence.sizes import require_count
from bulkfence.targets import open_target

_WAIT_SECONDS = 0.2


def last_entry(folder: LoadFolder) -> LastEntry:
    if last := folder.last_entry():
        return last
    raise Refused(f"There is no load {folder.load_id} in {folder.home.url}. To list its loads, run: bulkfence status")


def report_of(folder: LoadFolder, entry: Entry) -> Report:
    """A load's report as of this entry."""
    report = _stored_or_tallied(folder, entry)
    if report.mode is None:  # one that 0.2.0 stored
        report = report.in_state(report.state)
        with suppress(FileNotFoundError, Damaged):
            plan = folder.plan(entry.generation)
            report.mode, report.sources = plan.spec.mode_in_words, plan.first_sources
    return report


def _stored_or_tallied(folder: LoadFolder, entry: Entry) -> Report:
    """The table is asked if the entry announces a commit and its driver is gone."""
    if entry.report and has_ended(entry.state):
        return entry.report
    is_running = entry.state == "running" and owner_is_alive(folder, entry)
    plan = folder.plan(entry.generation)
    in_doubt = False
    if entry.committing is not None and not is_running and is_same_table(Catalog(folder.home), plan):
        try:
            snapshot = open_target(folder.home, plan.table).snapshot()
            if report := committed_report(folder, snapshot.history(), plan):
                return report
            in_doubt = snapshot.version < entry.committing  # a request that is on its way could still write it
        except (Error, OSError):
            in_doubt = True
    if entry.report:
        return replace(entry.report, in_doubt=in_doubt)
    from bulkfence.load.report.tally import Tally  # it brings in Arrow, which ended loads do without

    report = Tally.of_first_read(plan, folder.points(plan.generation)).report("running", entry.resumed_bytes)
    if is_running:
        return report
    # Its driver may have finished and gone since the entry was read.
    if (latest := last_entry(folder).entry) != entry:
        return report_of(folder, latest)
    return replace(report.in_state("interrupted"), seconds=0, in_doubt=in_doubt)


def status(folder: LoadFolder, *, wait: bool = False) -> Report:
    """A load's report. With `wait`, not until the load has ceased to run."""
    while True:
        entry = last_entry(folder).entry
        if not (wait and entry.state == "running" and owner_is_alive(folder, entry)):
            report = report_of(folder, entry)
            if not (wait and report.state == "running"):
                return report
        time.sleep(_WAIT_SECONDS)


def all_reports(
    home: Home, table: str | None = None, state: State | None = None, limit: int | None = None
) -> list[Report]:
    """Newest first. A table that has been dropped can be named too."""
    if state is not None and state not in get_args(State):
        raise Refused(f"There is no state {state}. The states are {', '.join(get_args(State))}.")
    require_count(limit, "limit")

    def read(folder: LoadFolder) -> Report | None:
        last = folder.last_entry()
        return report_of(folder, last.entry) if last and not folder.is_merge() else None

    reports = list(filter(None, home.read_all(read, load_folders(home))))
    if table is not None:
        reports = [report for report in reports if report.table.lower() == table.lower()]
        if not reports:
            Catalog(home).get(table)  # refuses a misspelt name
    wanted = (report for report in reports if state in (None, report.state))
    return sorted(wanted, key=lambda report: report.started_at, reverse=True)[:limit]
