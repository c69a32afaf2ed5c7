"""Begins a load, or finds the one that is meant and takes it up."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from msgspec.structs import replace

from bulkfence.engines.client import EngineClient, Pool
from bulkfence.errors import Error, Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home, new_id
from bulkfence.ledger.journal import Journal, Superseded
from bulkfence.ledger.loads import LastEntry, LoadFolder
from bulkfence.ledger.plans import LoadSpec, Plan, Setbacks
from bulkfence.ledger.reports import Report
from bulkfence.ledger.states import has_ended, is_id_free
from bulkfence.load import unfinished
from bulkfence.load.cleanup import abort, end, give_up_overtaken
from bulkfence.load.commit import commit_notes
from bulkfence.load.driver import Driver
from bulkfence.load.feeds.delta_sources import require_other_table
from bulkfence.load.job.job_file import Job
from bulkfence.load.job.limit import RejectLimit
from bulkfence.load.job.options import LoadOptions
from bulkfence.load.job.sources import STANDARD_INPUT, Listing, as_typed
from bulkfence.load.job.spool import require_intact
from bulkfence.load.merging.folding import fold, is_due
from bulkfence.load.outcome import committed_report, is_same_table
from bulkfence.load.planning import empty_plan, make_plan, strategy_of
from bulkfence.load.replace import require_no_newer_rows
from bulkfence.load.report.status import last_entry, report_of
from bulkfence.load.report.tally import Tally
from bulkfence.load.resubmit.advice import without_options_of_load
from bulkfence.load.resubmit.family import Family
from bulkfence.load.resubmit.options import spec_for
from bulkfence.load.run.watch import Watch
from bulkfence.load.strategies import choose_strategy
from bulkfence.load.strategies.base import Strategy
from bulkfence.load.widening import with_new_columns
from bulkfence.storage import FileInfo, is_local, lasting_name
from bulkfence.storage.at_once import map_at_once
from bulkfence.storage.paths import is_within
from bulkfence.tables.definition import Table
from bulkfence.targets import open_target
from bulkfence.targets.announcements import current_table, with_latest_constraints
from bulkfence.targets.files import FileTarget
from bulkfence.targets.ownership import require_outside


class Loader:
    """The ways into a load. Each ends in `_begin` or `_take_up`, which hand it to a Driver."""

    def __init__(self, home: Home, pool: Callable[[], Pool], watch: Watch, setbacks: Setbacks | None = None) -> None:
        """`setbacks` are what the caller knows of the files from its earlier loads."""
        self._home, self._pool, self._watch, self._setbacks = home, pool, watch, setbacks or Setbacks()

    def load(self, table: Table, files: Callable[[], Listing], options: Job, markers: unfinished.Markers) -> Report:
        """Load files, or go on with the unfinished load that is the same.

        `files` is not called for a named load that exists, because its list is already fixed.
        `markers` were asked for before the table was.
        """
        spec = options.spec()
        if spec.has_statements and not table.primary_key:  # another home may have added one
            table = with_latest_constraints(self._home, table)
        if spec.replace_where or spec.groups:
            from bulkfence.dml.parsing import require_exact_conditions  # brings in sqlglot

            require_exact_conditions(table, spec)
        if spec.is_shaped or (spec.fields and not spec.groups):
            from bulkfence.dml.binding import bind_formulas  # brings in sqlglot

            spec = bind_formulas(table, spec)
        while True:
            try:
                if options.load_id:
                    return self._load_named(LoadFolder(self._home, options.load_id), table, files, spec, options)
                return self._load_unnamed(table, files(), spec, options, markers)
            except Superseded:  # another driver wrote the same journal entry first
                markers = unfinished.Markers(self._home)

    def insert(self, folder: LoadFolder, table: Table, files: list[FileInfo], spec: LoadSpec) -> Report:
        """Load rows that were put in the load's own folder. The first reject fails it."""
        return self._begin(folder, table, Listing(files), spec, LoadOptions(max_rejects="0"))

    def resubmit(self, folder: LoadFolder, listing: Listing, options: LoadOptions) -> Report:
        """Load corrected bad files as the load that wrote them read and applied its sources."""
        entry = last_entry(folder).entry
        report, plan = report_of(folder, entry), folder.plan(entry.generation)
        if report.state != "committed" or not report.bad_files:
            what = "has no rejects" if report.state == "committed" else f"has the state {report.state}"
            raise Refused(f"Load {folder.load_id} {what}. Only a committed load's rejects can be resubmitted.")
        table = current_table(self._home, plan.table.name)
        family = Family(folder, open_target(self._home, table).snapshot().history())
        spec = spec_for(folder, family, table, listing.files, options)
        while True:
            with suppress(Superseded), without_options_of_load():
                return self._load_unnamed(table, listing, spec, options, unfinished.Markers(self._home))

    def undo(self, folder: LoadFolder, *, dry_run: bool) -> Report:
        """Take back a committed load and its resubmits, in a load of its own."""
        _require_load(folder, "undone")
        entry = last_entry(folder).entry
        if (state := report_of(folder, entry).state) != "committed":
            advice = "" if has_ended(state) else f" To give it up: bulkfence abort {folder.load_id}"
            raise Refused(f"Load {folder.load_id} has the state {state}. Only a committed load can be undone.{advice}")
        plan, catalog = folder.plan(entry.generation), Catalog(self._home)
        if not is_same_table(catalog, plan):
            raise Refused(
                f"Table {plan.table.name} was dropped since load {folder.load_id}, so there is nothing to undo."
            )
        spec = LoadSpec(undoes=folder.load_id, dry_run=dry_run)
        while True:
            with suppress(Superseded):
                markers = unfinished.Markers(self._home)
                table = current_table(self._home, plan.table.name)
                return self._load_unnamed(table, Listing([]), spec, LoadOptions(), markers)

    def resume(self, folder: LoadFolder, max_rejects: str | None, *, force: bool) -> Report:
        RejectLimit(max_rejects)  # refuses a malformed one
        _require_load(folder, "resumed")
        while True:
            last = last_entry(folder)
            if is_id_free(last.entry.state):
                raise Refused(
                    f"Load {folder.load_id} is {last.entry.state}, and cannot be resumed. Run its command again."
                )
            try:
                return self._take_up(folder, last, max_rejects, force=force)
            except Superseded:
                continue

    def _load_named(
        self, folder: LoadFolder, table: Table, files: Callable[[], Listing], spec: LoadSpec, options: Job
    ) -> Report:
        """A load with --load-id runs once, however often it is typed."""
        last = folder.last_entry()
        if last and last.entry.state == "failed" and folder.plan(last.entry.generation).never_began:
            abort(folder)
            last = folder.last_entry()
        if last is None or is_id_free(last.entry.state):
            return self._begin(folder, table, files(), spec, options, last=last)
        plan = folder.plan(last.entry.generation)
        if plan.table.identity != table.identity:
            raise Refused(
                f"The id {folder.load_id} belongs to a load into another table, named {plan.table.name}. Use another --load-id."
            )
        if not _names_the_same_sources(plan, as_typed(options.sources)):
            raise Refused(
                f"The id {folder.load_id} belongs to a load of {(plan.typed or [plan.files[0].url])[0]}"
                f"{' and more' if len(plan.typed or plan.files) > 1 else ''}. Other sources need another --load-id."
            )
        if last.entry.state == "committed" and not open_target(self._home, table).snapshot().history().find(
            plan.generation
        ):
            raise Refused(
                f"Load {folder.load_id} has committed, but table {table.name} was put back to before it. "
                "To load its files again, use another --load-id."
            )
        if has_ended(last.entry.state):
            report = Report(folder.load_id, table.name, "skipped", plan.location, datetime.now(UTC))
            ended = report_of(folder, last.entry)
            report.skipped_sources = [*(source.file.url for source in plan.sources), *ended.skipped_sources]
            report.skipped_files = len(plan.sources) + ended.skipped_files
            report.files = [file for file in ended.files if file.state == "set_aside"]  # so that it ends as that did
            report.is_repeat = True
            return report
        if plan.spec != spec:
            raise Refused(
                f"Load {folder.load_id} began with other options. "
                f"Type it as it was, or give it up: bulkfence abort {folder.load_id}"
            )
        return self._take_up(folder, last, options.max_rejects)

    def _load_unnamed(
        self, table: Table, listing: Listing, spec: LoadSpec, options: LoadOptions, markers: unfinished.Markers
    ) -> Report:
        """A load without an id is known by its table, files and options."""
        for folder in markers.same_loads(table, listing.files, spec):
            last = folder.last_entry()
            if last is None or has_ended(last.entry.state):
                continue
            plan = folder.plan(last.entry.generation)
            if (plan.listing or Listing(plan.files).digest()) == listing.digest():
                return _with_all_skipped(self._take_up(folder, last, options.max_rejects), listing)
            # Where the table knows its files, a new load repeats nothing. After a failure, it is the user's remedy.
            if not spec.checks_sources and report_of(folder, last.entry).state not in ("failed", "committed"):
                self._require_unchanged(plan)
        report = self._begin(LoadFolder(self._home, new_id()), table, listing, spec, options, since=markers.asked_at)
        if isinstance(options, Job) and spec.checks_sources and report.state in ("committed", "skipped"):
            give_up_overtaken(markers.same_commands(table, spec, as_typed(options.sources)))
        return report

    def _begin(
        self,
        folder: LoadFolder,
        table: Table,
        listing: Listing,
        spec: LoadSpec,
        options: LoadOptions,
        *,
        last: LastEntry | None = None,
        since: float = math.inf,
    ) -> Report:
        """Plan a new load and run it. `last` is the end of an earlier one that had the same id.

        What was read of the table after the moment `since` is recent enough to plan by, for the commit checks again.
        """
        self._watch.phase = "planning"
        strategy = choose_strategy(self._home, table, spec, started=datetime.now(UTC))
        _require_writable(strategy, listing.files)
        engines = functools.cache(lambda: self._engines(strategy, listing.files))
        try:
            plan = make_plan(
                strategy,
                strategy.target.snapshot_since(since),
                listing,
                typed=as_typed(options.sources) if isinstance(options, Job) else (),
                folder=folder,
                split_size=options.split_bytes(),
                engines=engines,
                setbacks=self._setbacks,
            )
            plan = with_new_columns(plan, folder, engines)
        except Error as error:
            is_wrong_usage = type(error) is Refused and not error.source
            if isinstance(options, Job) and not (spec.dry_run or is_wrong_usage):
                plan = replace(empty_plan(strategy, folder.load_id), typed=as_typed(options.sources))
                _note_failure(folder, last, plan, error)
            raise
        if not (plan.has_work or plan.has_news or options.load_id):
            return _with_all_skipped(replace(Tally(plan, []).report("skipped"), load_id=""), listing)

        marker = unfinished.new_marker(table, listing.files, spec, plan.typed)
        plan = replace(plan, drafts=tuple(self._home.drafts or ()), listing=listing.digest(), marker=marker)
        if plan.has_work:
            journal = unfinished.begin(folder, plan, last, options.max_rejects)
            strategy = strategy_of(self._home, plan) if plan.removes or plan.table != table else strategy
            return _with_all_skipped(self._drive(plan, strategy, journal, engines()), listing)
        commit_notes(strategy.target, plan)  # which needs no Ray
        report = Tally(plan, []).report("skipped")
        end(unfinished.begin(folder, plan, last, options.max_rejects), plan, report)
        return _with_all_skipped(report, listing)

    def _take_up(self, folder: LoadFolder, last: LastEntry, max_rejects: str | None, *, force: bool = False) -> Report:
        """Go on with a load that has begun, from its recovery points."""
        if has_ended(last.entry.state):
            return report_of(folder, last.entry)
        plan = folder.plan(last.entry.generation)
        if plan.never_began:
            raise Refused(f"Load {folder.load_id} failed before it read any record. Run its command again.")
        if plan.drafts:
            self._home = Home(self._home.url, self._home.storage, plan.drafts)
            folder = LoadFolder(self._home, folder.load_id)
        if not is_same_table(Catalog(self._home), plan):
            raise Refused(
                f"Table {plan.table.name} was dropped after this load began. To tidy up: bulkfence abort {folder.load_id}"
            )
        spec, strategy = plan.spec, strategy_of(self._home, plan)
        if committed := committed_report(folder, strategy.target.snapshot().history(), plan):
            end(Journal.take_over(folder, last), plan, committed)
            return committed
        self._require_unchanged(plan)
        # A driver that has the table locked is past these checks, and they would wait for it.
        if not strategy.target.is_locked_by(plan.generation):
            _require_writable(strategy, plan.files)
            if spec.mode == "replace" and not (force or spec.dry_run):
                require_no_newer_rows(self._home, plan, strategy.target, strategy.replaced_rows_digest)
        engines = self._engines(strategy, plan.files)
        journal = Journal.take_over(folder, last, max_rejects=max_rejects)
        return self._drive(plan, strategy, journal, engines)

    def _drive(self, plan: Plan, strategy: Strategy, journal: Journal, engines: EngineClient) -> Report:
        driver = Driver(plan, strategy, journal, engines, self._watch)
        report = driver.run()
        if is_due(strategy, driver.commit_number) and not self._watch.stop.is_set():
            fold(self._home, self._pool, plan.table.name, self._watch)
        return report

    def _engines(self, strategy: Strategy, files: Sequence[FileInfo]) -> EngineClient:
        urls = [self._home.url, *(file.url for file in files)]
        if isinstance(strategy.target, FileTarget):
            urls.append(strategy.target.data_folder(""))
        self._watch.phase = "starting engines"
        engines = self._pool().client(urls, strategy.spec.parse_options, strategy.table.parse_options)
        self._watch.phase = "planning"
        return engines

    def _require_unchanged(self, plan: Plan) -> None:
        for copy in (source.file for source in plan.sources if source.file.folder_format == "arrow"):
            require_intact(LoadFolder(self._home, plan.load_id), copy)
        files = list(dict.fromkeys(source.file.stored for source in plan.sources if not source.file.folder_format))
        far = next((file.url for file in files if not is_local(file.url)), "")
        found = map_at_once(far, lambda file: self._home.storage.at(file.url).stat(file.url), files)
        for file, now in zip(files, found, strict=True):
            if now != file:
                raise Refused(
                    f"{file.url} has {'changed' if now else 'gone'} since the unfinished load {plan.load_id} began. "
                    f"Give that load up first: bulkfence abort {plan.load_id}"
                )


def _require_load(folder: LoadFolder, done: str) -> None:
    if folder.is_merge():
        raise Refused(f"{folder.load_id} is no load but a merge of files, which changes no row and cannot be {done}.")


def _note_failure(folder: LoadFolder, last: LastEntry | None, plan: Plan, error: Error) -> None:
    """Let `status` show a load that failed while it was being planned."""
    report = replace(Tally(plan, []).report("failed"), error=error.to_json())
    with suppress(OSError, Superseded):
        folder.bar_as([error.source] if error.source else [])  # the message may quote the file
        folder.save_plan(plan)
        Journal.begin(folder, last, generation=plan.generation, max_rejects=None).pause(report)
        folder.home.store.delete_folder(folder.given_rows)


def _with_all_skipped(report: Report, listing: Listing) -> Report:
    """The report with every file that the table already had, of which a stored one names only the first few."""
    if report.skipped_files <= len(report.skipped_sources) or not has_ended(report.state):
        return report
    others = {file.source for file in report.files}
    return replace(report, skipped_sources=[file.url for file in listing.files if file.url not in others])


def _require_writable(strategy: Strategy, files: Sequence[FileInfo]) -> None:
    table = strategy.table
    # A draft is not there to check, and a dry run must not make what a server's commits would need.
    if not (table.is_draft or (table.is_database and strategy.spec.dry_run)):
        strategy.target.require_writable()
    for file in (file for file in files if file.folder_format == "delta"):
        require_other_table(file, strategy.target.location, table.name)
    if table.is_external:
        require_outside(table, strategy.target.location, files)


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
