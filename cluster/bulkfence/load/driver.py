"""The driver: takes one load from its plan to its end."""

import time
from contextlib import suppress

from bulkfence import failpoints
from bulkfence.engines.pool import Caller, Pool
from bulkfence.errors import Error, Refused, TooManyRejects
from bulkfence.ledger.journal import Journal, Superseded
from bulkfence.ledger.log import storage_failure
from bulkfence.ledger.records import Manifest, Plan, Report, State
from bulkfence.load.commit import StalePlan, commit, loaded_ranges, require_fresh
from bulkfence.load.limit import HOPELESS_RECORDS, RejectLimit
from bulkfence.load.outcome import settle
from bulkfence.load.planning import make_plan
from bulkfence.load.rejects import publish_rejects, rejects_folder
from bulkfence.load.sink import SinkChannel, sink_on
from bulkfence.load.splits import Partitions
from bulkfence.load.status import status
from bulkfence.load.tally import Tally
from bulkfence.load.upkeep import end
from bulkfence.load.watch import Watch
from bulkfence.targets import open_target

_CHECK_SECONDS = 0.2
_MOST_PLANS = 5


class Driver:
    def __init__(self, pool: Pool, caller: Caller, journal: Journal, plan: Plan, watch: Watch) -> None:
        self._pool, self._caller, self._journal, self._watch = pool, caller, journal, watch
        self._folder, self._home = journal.folder, journal.folder.home
        self._target = open_target(self._home, plan.table)
        self._limit = RejectLimit(journal.entry.max_rejects)
        self._last_check = time.monotonic()
        self._adopt(plan)

    def run(self) -> Report:
        """Raises an Error, with the report, if the load fails."""
        try:
            try:
                report = self._to_the_end()
            except KeyboardInterrupt:
                self._journal.append(state="stopped", report=self._report("stopped"))
                raise
            except (Error, OSError) as error:
                raise self._record_failure(error) from None
            if report.state == "stopped":
                self._journal.append(state="stopped", report=report)
            else:
                with suppress(OSError):  # the commit stands even if the journal cannot say so
                    end(self._journal, self._plan, report)
            return report
        except Superseded:
            return self._follow()

    def _adopt(self, plan: Plan) -> None:
        self._plan, self._tally = plan, Tally(plan, self._folder.points(plan.generation))
        self._resumed_bytes = self._tally.report("running", 0).done_bytes
        self._hopeless: bool | None = None if self._limit.is_default else False

    def _to_the_end(self) -> Report:
        if report := settle(self._journal, self._target, self._plan):
            return report
        for _ in range(_MOST_PLANS):
            try:
                return self._run_plan()
            except StalePlan:
                old = self._plan
                plan = make_plan(
                    lambda: self._caller, old.load_id, old.started, old.table, self._target, old.intent,
                    old.files, old.split_size,
                )  # fmt: skip
                if report := settle(self._journal, self._target, old):
                    return report
                self._folder.save_plan(plan)
                self._journal.append(generation=plan.generation, committing=None, resumed_bytes=0)
                self._adopt(plan)
        raise Error(f"Other work on table {self._plan.table.name} undid this load {_MOST_PLANS} times.")

    def _run_plan(self) -> Report:
        plan, chain = self._plan, self._tally.chain
        if not plan.sources:
            return self._report("skipped")
        if self._resumed_bytes:
            require_fresh(plan, self._target.snapshot().history())
            self._journal.append(resumed_bytes=self._resumed_bytes)
        sink = SinkChannel(sink_on(self._pool.node), self._home.storage, rejects_folder(self._folder, plan))
        data_folder = self._target.data_folder(plan.generation)
        Partitions(self._caller, self._folder, plan, data_folder, sink).run(self._tally, self._go_on)

        report = self._report("checked" if plan.intent.dry_run else "committed")
        over_limit = self._over_limit(report)
        if not (chain.is_whole or over_limit):
            return self._report("stopped")
        if plan.intent.mode == "replace" and report.read == 0 and not plan.intent.force:
            raise Refused(f"The source is empty, and replace would empty {plan.table.name}. Pass --force to do so.")
        self._journal.require_ownership()
        failpoints.reach("before-bad-files")
        error_files = publish_rejects(self._caller, self._folder, plan, chain, report)
        failpoints.reach("after-bad-files")
        if over_limit:
            error = TooManyRejects(over_limit)
            error.report = report
            raise error
        if plan.intent.dry_run:
            return report
        files = tuple(file for point, _ in chain.points() for file in point.data_files)
        manifest = Manifest(plan.generation, files, error_files, loaded_ranges(plan, chain), report)
        return commit(self._journal, self._target, plan, manifest)

    def _go_on(self) -> bool:
        report = self._report("running")
        self._watch.progress(report)
        if time.monotonic() - self._last_check >= _CHECK_SECONDS:
            self._last_check = time.monotonic()
            self._journal.require_ownership()
            self._journal.beat()
            if self._journal.stop_requested():
                self._watch.stop.set()
        return not (self._watch.stop.is_set() or self._over_limit(report))

    def _over_limit(self, report: Report) -> str | None:
        rejects, is_whole = report.input_rejected + report.rejected, self._tally.chain.is_whole
        if self._hopeless is None:
            self._hopeless = self._tally.is_hopeless()
        if limit := self._limit.broken_by(rejects, report.read, is_whole):
            return (
                f"{rejects:,} of {'' if is_whole else 'the first '}{report.read:,} records were rejected, over {limit}."
            )
        if self._hopeless:
            return f"Nearly all of the first {HOPELESS_RECORDS:,} records were rejected."
        return None

    def _report(self, state: State) -> Report:
        return self._tally.report(state, self._resumed_bytes)

    def _record_failure(self, cause: Error | OSError) -> Error:
        # `abort` deletes files from under a running load. That is no failure of the load's own.
        with suppress(OSError):
            self._journal.require_ownership()
        error = (
            cause
            if isinstance(cause, Error)
            else storage_failure(self._home, cause, f"running load {self._plan.load_id}")
        )
        report = error.report = error.report or self._report("failed")
        report.state, report.error = "failed", error.to_json()
        with suppress(OSError):  # it then shows as interrupted, and resumes all the same
            self._journal.append(state="failed", report=report)
        return error

    def _follow(self) -> Report:
        """Another driver has the load now, so this one ends as that one does."""
        while (report := status(self._folder)).state == "running":
            self._watch.progress(report)
            if self._watch.stop.wait(_CHECK_SECONDS):
                break
        return raise_if_failed(report)


def raise_if_failed(report: Report) -> Report:
    if report.state not in ("failed", "aborted"):
        return report
    details = report.error or {"message": f"Load {report.load_id} was aborted.", "code": "ABORTED"}
    error = Error(details["message"], log_id=details.get("log_id"))
    error.code, error.reason_code, error.report = details["code"], details.get("reason_code"), report
    raise error
