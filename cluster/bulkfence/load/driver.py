"""The driver takes one load from its plan to its end. `Driver._load` is the load itself, and the rest is mishaps."""

import time
from contextlib import suppress

from msgspec.structs import astuple, replace

from bulkfence.engines.client import EngineClient
from bulkfence.errors import Error, KeysDiffer, Refused, TableChanged, TooManyRejects, WorkLost
from bulkfence.ledger.journal import Journal, Superseded
from bulkfence.ledger.log import storage_failure
from bulkfence.ledger.plans import Plan
from bulkfence.ledger.reports import Report
from bulkfence.ledger.work_documents import RecoveryPoint
from bulkfence.load.cleanup import end
from bulkfence.load.commit import commit, commit_notes
from bulkfence.load.feeds.setbacks import require_only_grown, require_swaps_land, setbacks_after
from bulkfence.load.feeds.undo import rows_left_hint
from bulkfence.load.job.limit import RejectLimit
from bulkfence.load.outcome import require_same_table, resolve_announcement
from bulkfence.load.plan.freshness import StalePlan, require_complete, require_fresh
from bulkfence.load.plan.json_keys import require_same_keys
from bulkfence.load.plan.new_fields import NewFieldFound
from bulkfence.load.planning import plan_again, strategy_of
from bulkfence.load.report.status import status
from bulkfence.load.run.heartbeat import beating, publish
from bulkfence.load.run.load_run import LoadRun, LoadStopped
from bulkfence.load.run.progress import Progress
from bulkfence.load.run.watch import Watch
from bulkfence.load.strategies.base import Strategy
from bulkfence.load.widening import with_new_columns
from bulkfence.tables.definition import Table
from bulkfence.targets.announcements import current_table
from bulkfence.targets.retries import too_many_conflicts, tries

_CHECK_SECONDS = 0.2
_MOST_STALE_PLANS = 8


class _CallbackFailed(Exception):
    """Keeps what the caller's callback raised from being taken for a failure of the load."""


class Driver:
    def __init__(self, plan: Plan, strategy: Strategy, journal: Journal, engines: EngineClient, watch: Watch) -> None:
        self._strategy, self._journal, self._engines, self._watch = strategy, journal, engines, watch
        self._folder, self._home = journal.folder, journal.folder.home
        self._last_check = time.monotonic()
        self._load_run = self._new_load_run(plan, [] if journal.is_begun_here else self._folder.points(plan.generation))

    @property
    def commit_number(self) -> int | None:
        """The load's place among its table's loads, once this driver has committed it."""
        return self._load_run.commit_number

    def run(self) -> Report:
        """Run the load until it ends or is stopped. If it fails, this raises an Error that has the report."""
        try:
            report = self._load_with_heartbeat()
            if report.state == "stopped":
                self._pause(report)
            else:
                self._end(report)
            return report
        except Superseded:
            return self._follow_new_owner()

    def _load(self) -> Report:
        """Carry out the plan: read the sources, prepare the change, publish the rejects, commit."""
        run, plan, strategy = self._load_run, self._load_run.plan, self._strategy
        if not plan.has_work:
            commit_notes(strategy.target, plan)
            return run.progress.report("skipped")
        require_complete(plan)
        if run.progress.resumed_bytes:
            require_fresh(plan, strategy.target.snapshot().history())
            self._journal.note_resumed(run.progress.resumed_bytes)

        prepare = strategy.set_up(run)
        for _ in tries():  # again if another writer changes the rows that the change was worked out from
            with prepare() as change:
                report = run.progress.report("checked" if plan.spec.dry_run else "committed")
                self._require_sound(report)
                report.foreign_files, report.warnings = list(change.foreign), list(change.warnings)
                report.inserted, report.updated, report.deleted = astuple(change.counts)
                error_files = {} if plan.spec.assume_loaded else run.publish_rejects(report)
                report.hint = report.hint or rows_left_hint(plan, report.deleted)
                if plan.spec.dry_run:
                    return report
                self._watch.phase = "committing"
                if committed := commit(run, change, report, error_files):
                    return committed
        raise too_many_conflicts(plan.table)

    def _require_sound(self, report: Report) -> None:
        """Raise on what only the end of all reading can show."""
        plan, tally = self._load_run.plan, self._load_run.progress.tally
        require_only_grown(self._engines, plan, tally.records())
        require_swaps_land(plan, [counts.records - counts.rejects for counts in tally.by_source])
        if plan.keys_differ:
            require_same_keys(plan, tally.points())
        if plan.spec.mode == "replace" and not (report.affected or plan.spec.force):
            what = "No record of the source lands" if report.read else "The source is empty"
            raise Refused(f"{what}, and replace would delete rows of {plan.table.name}. Pass --force to do so.")

    def _load_or_start_over(self) -> Report:
        """Run `_load`, with a new plan whenever the last one turns out not to hold."""
        stale_plans = 0
        while stale_plans < _MOST_STALE_PLANS:  # any other new plan knows more than the last
            plan = self._load_run.plan
            try:
                return self._earlier_commit() or self._load()
            except KeysDiffer:
                self._start_over(replace(plan, keys_differ=True))
            except (StalePlan, WorkLost, TableChanged, NewFieldFound) as error:
                if report := self._earlier_commit():
                    return report
                stale_plans += not self._has_table_grown()
                if isinstance(error, TableChanged):
                    plan = replace(plan, table=self._current_table())
                self._start_over(replace(plan, surveyed=()) if isinstance(error, NewFieldFound) else plan)
            except TooManyRejects:
                raise
            except Error as error:
                if setbacks := setbacks_after(self._home.storage, plan, error):
                    self._start_over(replace(plan, setbacks=setbacks))
                elif self._journal.entry.committing is None and self._has_table_grown():
                    self._start_over(plan)  # the stored rows may have columns that the plan would lose
                else:
                    raise
        raise Error(
            f"Load {self._folder.load_id} had to start over too often: other work undid it, or its files were lost. "
            "Resume it once the other writers of its table have finished."
        )

    def _load_with_heartbeat(self) -> Report:
        """Run `_load_or_start_over`, and leave the load resumable if that raises."""
        try:
            with beating(self._engines, self._journal, lambda: self._load_run.progress.report_and_splits_left()):
                return self._load_or_start_over()
        except LoadStopped:
            return self._load_run.progress.report("stopped")
        except Superseded:
            raise
        except (Error, OSError) as error:
            return self._after_failure(error)
        except BaseException as error:  # Ctrl-C, or the caller's own callback; the process may well live on
            self._pause(self._load_run.progress.report("stopped"))
            if isinstance(error, _CallbackFailed) and error.__cause__:
                raise error.__cause__ from None
            raise

    def _new_load_run(self, plan: Plan, points: list[RecoveryPoint]) -> LoadRun:
        max_rejects = "unlimited" if plan.spec.assume_loaded else self._journal.entry.max_rejects
        limit = RejectLimit(max_rejects, wants_a_good_record=not plan.spec.is_round)
        progress = Progress(plan, points, limit, self._on_progress)
        return LoadRun(plan, self._journal, self._engines, progress, self._watch)

    def _start_over(self, old: Plan) -> None:
        """Go on under a new plan, which allows for all that the old one says."""
        self._watch.phase = "planning"
        if old.table.pending or self._has_table_grown():
            old = replace(old, table=self._current_table())
        plan = plan_again(strategy_of(self._home, replace(old, removes=None)), old, self._folder, self._engines)
        plan = with_new_columns(plan, self._folder, lambda: self._engines)
        self._strategy = strategy_of(self._home, plan)
        self._folder.save_plan(plan)
        self._journal.start_over(plan.generation)
        self._load_run = self._new_load_run(plan, [])

    def _current_table(self) -> Table:
        plan = self._load_run.plan
        require_same_table(self._home, plan)
        return current_table(self._home, plan.table.name, for_load=plan.load_id)

    def _has_table_grown(self) -> bool:
        """Whether others have changed the table's columns or rules since the plan was made. Raises if it was dropped."""
        planned, current = self._load_run.plan.table, self._current_table()
        known, now = planned.committed_columns, current.columns
        if any(
            getattr(planned, part) != getattr(current, part) for part in ("partitioned_by", "demands", "references")
        ):
            return True
        return now[: len(known)] != known or any(column.is_optional for column in now[len(known) :])

    def _earlier_commit(self) -> Report | None:
        """The report, if an earlier try has committed. Otherwise it is certain from now on that none will."""
        report = resolve_announcement(self._journal, self._strategy.target, self._load_run.plan)
        if report is None:
            self._journal.withdraw_commit()
        return report

    def _on_progress(self, report: Report) -> bool:
        """Show the caller the progress, and return whether to go on."""
        try:
            self._watch.progress(report)
        except (Error, OSError) as error:
            raise _CallbackFailed from error
        if time.monotonic() - self._last_check >= _CHECK_SECONDS:
            self._last_check = time.monotonic()
            if not self._journal.may_go_on():
                self._watch.stop.set()
            self._engines.count_engines()
        return not self._watch.stop.is_set()

    def _after_failure(self, cause: Error | OSError) -> Report:
        """Raise the failure, with its report, unless the load turns out to have committed all the same."""
        # `abort` deletes files from under a running load. That is no failure of the load's own.
        with suppress(OSError):
            self._journal.require_ownership()
        with suppress(Error, OSError):
            if committed := self._earlier_commit():
                return committed
        doing = f"running load {self._folder.load_id}"
        error = cause if isinstance(cause, Error) else storage_failure(self._home, cause, doing)
        report = error.report = (error.report or self._load_run.progress.report("failed")).in_state("failed")
        report.error = error.to_json()
        self._pause(report)
        raise error from None

    def _pause(self, report: Report) -> None:
        """Record that the load is stopped or has failed, and can be resumed."""
        report.in_doubt = self._journal.entry.committing is not None
        publish(self._engines, report)
        with suppress(OSError):  # it then shows as interrupted, and resumes all the same
            self._journal.pause(report)

    def _end(self, report: Report) -> None:
        publish(self._engines, report)
        with suppress(OSError):  # the commit stands even if the journal cannot say so
            end(self._journal, self._load_run.plan, report, self._load_run.manifest, self._strategy.target)

    def _follow_new_owner(self) -> Report:
        """Another driver has the load now, so this one ends as that one does."""
        while (report := status(self._folder)).state == "running":
            self._watch.progress(report)
            if self._watch.stop.wait(_CHECK_SECONDS):
                break
        if report.state in ("failed", "aborted"):
            raise _error_of(report)
        return report


def _error_of(report: Report) -> Error:
    details = report.error or {"message": f"Load {report.load_id} was aborted.", "code": "ABORTED"}
    error = Error(details["message"], log_id=details.get("log_id"), source=details.get("source"))
    error.code, error.reason_code, error.report = details["code"], details.get("reason_code"), report
    return error
