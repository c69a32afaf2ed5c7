"""Begins a load, or finds the one that is meant and takes it up."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from msgspec.structs import replace

from bulkfence import failpoints
from bulkfence.engines.client import EngineClient, Pool
from bulkfence.errors import Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home, new_id
from bulkfence.ledger.journal import Journal, Superseded
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.records import Entry, LoadSpec, Plan, Report
from bulkfence.load import unfinished
from bulkfence.load.cleanup import end
from bulkfence.load.driver import Driver
from bulkfence.load.job.job_file import Job
from bulkfence.load.job.limit import RejectLimit
from bulkfence.load.job.options import LoadOptions
from bulkfence.load.job.resubmit import spec_for
from bulkfence.load.job.sources import STANDARD_INPUT, as_typed
from bulkfence.load.outcome import committed_report, is_same_table
from bulkfence.load.plan.planning import make_plan
from bulkfence.load.replace import require_no_newer_rows
from bulkfence.load.report.status import ENDED, last_entry, report_of
from bulkfence.load.report.tally import Tally
from bulkfence.load.run.watch import Watch
from bulkfence.storage import FileInfo, lasting_name
from bulkfence.storage.paths import is_within
from bulkfence.tables.definition import Table
from bulkfence.targets import open_target
from bulkfence.targets.base import Target
from bulkfence.targets.ownership import require_outside


class Loader:
    def __init__(self, home: Home, pool: Callable[[], Pool], watch: Watch) -> None:
        self._home, self._pool, self._watch = home, pool, watch

    def load(self, table: Table, files: Callable[[], list[FileInfo]], options: Job) -> Report:
        """`files` is not called for a named load that exists, because its list is already fixed."""
        spec = options.spec()
        while True:
            try:
                if options.load_id:
                    return self._load_named(LoadFolder(self._home, options.load_id), table, files, spec, options)
                return self._load_unnamed(table, files(), spec, options)
            except Superseded:  # another driver wrote the same journal entry first
                continue

    def insert(self, folder: LoadFolder, table: Table, files: list[FileInfo], spec: LoadSpec) -> Report:
        """Load rows that were staged in the load's own folder. The first reject fails it."""
        return self._begin(folder, None, table, files, spec, LoadOptions(max_rejects="0"))

    def resubmit(self, folder: LoadFolder, files: list[FileInfo], options: LoadOptions) -> Report:
        """Load corrected bad files as the load that wrote them read and applied its sources."""
        _, entry = last_entry(folder)
        report, plan = report_of(folder, entry), folder.plan(entry.generation)
        if report.state != "committed" or not report.bad_files:
            what = "has no rejects" if report.state == "committed" else f"is {report.state}"
            raise Refused(f"Load {folder.load_id} {what}. Only a committed load's rejects can be resubmitted.")
        table = Catalog(self._home).get(plan.table.name)
        spec = spec_for(folder, plan, report, files, options)
        while True:
            with suppress(Superseded):
                return self._load_unnamed(table, files, spec, options)

    def resume(self, folder: LoadFolder, max_rejects: str | None, force: bool) -> Report:
        RejectLimit(max_rejects)
        while True:
            last = last_entry(folder)
            if last[1].state in ("aborted", "checked"):
                raise Refused(f"Load {folder.load_id} is {last[1].state}, and cannot be resumed.")
            try:
                return self._take_up(folder, last, max_rejects, force)
            except Superseded:
                continue

    def _load_named(
        self, folder: LoadFolder, table: Table, files: Callable[[], list[FileInfo]], spec: LoadSpec, options: Job
    ) -> Report:
        last = folder.last_entry()
        if last is None or last[1].state in ("aborted", "checked"):
            return self._begin(folder, last, table, files(), spec, options)
        plan = folder.plan(last[1].generation)
        if plan.table.identity != table.identity:
            raise Refused(f"The id {folder.load_id} belongs to a load into another table, named {plan.table.name}.")
        if not _names_the_same_sources(plan, as_typed(options.sources)):
            raise Refused(
                f"The id {folder.load_id} belongs to a load of {(plan.typed or [plan.files[0].url])[0]}"
                f"{' and more' if len(plan.typed or plan.files) > 1 else ''}. Other sources need another --load-id."
            )
        if last[1].state in ENDED:
            report = Report(folder.load_id, table.name, "skipped", plan.location, datetime.now(UTC))
            report.skipped_sources, report.is_repeat = [file.url for file in plan.files], True
            return report
        if plan.spec != spec:
            raise Refused(
                f"Load {folder.load_id} began with other options. "
                f"Type it as it was, or give it up: bulkfence abort {folder.load_id}"
            )
        return self._take_up(folder, last, options.max_rejects)

    def _load_unnamed(self, table: Table, files: list[FileInfo], spec: LoadSpec, options: LoadOptions) -> Report:
        for folder in unfinished.same_loads(self._home, table, files, spec):
            last = folder.last_entry()
            if last is None or last[1].state in ENDED:
                continue
            plan = folder.plan(last[1].generation)
            if plan.files == tuple(files):
                return self._take_up(folder, last, options.max_rejects)
            # After a failure, a changed file is the user's remedy, and so a new load.
            if report_of(folder, last[1]).state not in ("failed", "committed"):
                self._require_unchanged(plan)
        return self._begin(LoadFolder(self._home, new_id()), None, table, files, spec, options)

    def _begin(
        self, folder: LoadFolder, last: tuple[int, Entry] | None, table: Table, files: Sequence[FileInfo],
        spec: LoadSpec, options: LoadOptions,
    ) -> Report:  # fmt: skip
        target = open_target(self._home, table)
        engines = functools.cache(lambda: self._engines(table, spec, files))
        _require_writable(table, target, files, spec)
        split_size = options.split_bytes()
        plan = make_plan(engines, folder.load_id, datetime.now(UTC), table, target, spec, files, split_size)
        if isinstance(options, Job):
            plan = replace(plan, typed=as_typed(options.sources), drafts=tuple(self._home.drafts or ()))
        folder.prepare(plan)
        folder.save_plan(plan)
        unfinished.mark(self._home, plan)
        failpoints.reach("before-first-entry")
        journal = Journal.claim(folder, last, generation=plan.generation, max_rejects=options.max_rejects)
        failpoints.reach("after-first-entry")
        if plan.sources:
            return Driver(engines(), journal, plan, self._watch).run()
        report = Tally(plan, []).report("skipped", 0)
        end(journal, plan, report)
        return report

    def _take_up(
        self, folder: LoadFolder, last: tuple[int, Entry], max_rejects: str | None, force: bool = False
    ) -> Report:
        entry = last[1]
        if entry.state in ENDED:
            return report_of(folder, entry)
        plan = folder.plan(entry.generation)
        if plan.drafts:
            self._home = Home(self._home.url, self._home.storage, plan.drafts)
            folder = LoadFolder(self._home, folder.load_id)
        if not is_same_table(Catalog(self._home), plan):
            raise Refused(f"Table {plan.table.name} was dropped since. To tidy up: bulkfence abort {folder.load_id}")
        target = open_target(self._home, plan.table)
        if committed := committed_report(folder, target.snapshot().history(), plan):
            end(Journal.claim(folder, last), plan, committed)
            return committed
        self._require_unchanged(plan)
        _require_writable(plan.table, target, plan.files, plan.spec)
        if plan.spec.mode == "replace" and not (force or plan.spec.dry_run):
            require_no_newer_rows(self._home, plan, target)
        engines = self._engines(plan.table, plan.spec, plan.files)
        journal = Journal.claim(folder, last, max_rejects=max_rejects or entry.max_rejects)
        return Driver(engines, journal, plan, self._watch).run()

    def _engines(self, table: Table, spec: LoadSpec, files: Sequence[FileInfo]) -> EngineClient:
        urls = [self._home.url, open_target(self._home, table).data_folder(""), *(file.url for file in files)]
        return self._pool().client(urls, spec.parse_options, table.parse_options)

    def _require_unchanged(self, plan: Plan) -> None:
        files = [source.file for source in plan.sources]
        found = self._home.each(lambda file: self._home.storage.at(file.url).stat(file.url), files)
        for file, now in zip(files, found, strict=True):
            if now != file:
                raise Refused(
                    f"{file.url} has {'changed' if now else 'gone'} since the unfinished load {plan.load_id} began. "
                    f"Give that load up first: bulkfence abort {plan.load_id}"
                )


def _require_writable(table: Table, target: Target, files: Sequence[FileInfo], spec: LoadSpec) -> None:
    if not (spec.dry_run and table.kind == "postgres"):  # where this would create the table of markers
        target.require_writable()
    if table.kind == "folder":
        require_outside(table, target.location, files)


def _names_the_same_sources(plan: Plan, typed: tuple[str, ...]) -> bool:
    if plan.typed:
        return plan.typed == typed
    # Before version 3 a plan has only the files that were found, so each source has to account for one of them.
    urls = [lasting_name(file.url) for file in plan.files]
    patterns = ("*/rows/stdin" if source == STANDARD_INPUT else source.replace("**/", "*") for source in typed)
    return all(
        any(is_within(url, pattern) or fnmatchcase(url, pattern) or fnmatchcase(url, f"{pattern}/*") for url in urls)
        for pattern in patterns
    )
