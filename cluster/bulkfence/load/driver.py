"""The driver: takes one load from its plan to its end."""

import time
from contextlib import suppress

from bulkfence.engines.pool import Caller
from bulkfence.errors import Error
from bulkfence.ledger.journal import Journal, Superseded
from bulkfence.ledger.log import storage_failure
from bulkfence.ledger.records import Plan, Report
from bulkfence.load.commit import StalePlan
from bulkfence.load.execution import Execution
from bulkfence.load.heartbeat import beating, publish
from bulkfence.load.outcome import settle
from bulkfence.load.planning import make_plan
from bulkfence.load.status import status
from bulkfence.load.upkeep import end
from bulkfence.load.watch import Watch
from bulkfence.targets import open_target

_CHECK_SECONDS = 0.2
_MOST_PLANS = 5


class Driver:
    def __init__(self, caller: Caller, journal: Journal, plan: Plan, watch: Watch) -> None:
        self._caller, self._journal, self._watch = caller, journal, watch
        self._folder, self._home = journal.folder, journal.folder.home
        self._target = open_target(self._home, plan.table)
        self._last_check = time.monotonic()
        self._execution = Execution(caller, journal, plan, self._target, self._look_up)

    def run(self) -> Report:
        """Raises an Error, with the report, if the load fails."""
        try:
            try:
                with beating(self._caller, self._journal, lambda: self._execution.progress()):
                    report = self._to_the_end()
            except KeyboardInterrupt:
                self._journal.append(state="stopped", report=self._execution.report("stopped"))
                raise
            except (Error, OSError) as error:
                raise self._record_failure(error) from None
            publish(self._caller, report)
            if report.state == "stopped":
                self._journal.append(state="stopped", report=report)
            else:
                with suppress(OSError):  # the commit stands even if the journal cannot say so
                    end(self._journal, self._execution.plan, report)
            return report
        except Superseded:
            return self._follow()

    def _to_the_end(self) -> Report:
        for _ in range(_MOST_PLANS):
            old = self._execution.plan
            try:
                return settle(self._journal, self._target, old) or self._execution.run()
            except StalePlan:
                if report := settle(self._journal, self._target, old):
                    return report
            plan = make_plan(
                lambda: self._caller, old.load_id, old.started, old.table, self._target, old.intent, old.files,
                old.split_size,
            )  # fmt: skip
            self._folder.save_plan(plan)
            self._journal.append(generation=plan.generation, committing=None, resumed_bytes=0)
            self._execution = Execution(self._caller, self._journal, plan, self._target, self._look_up)
        raise Error(f"Other work on table {old.table.name} undid this load {_MOST_PLANS} times.")

    def _look_up(self, report: Report) -> bool:
        self._watch.progress(report)
        if time.monotonic() - self._last_check >= _CHECK_SECONDS:
            self._last_check = time.monotonic()
            self._journal.require_ownership()
            self._caller.count_engines()
            if self._journal.stop_requested():
                self._watch.stop.set()
        return not self._watch.stop.is_set()

    def _record_failure(self, cause: Error | OSError) -> Error:
        # `abort` deletes files from under a running load. That is no failure of the load's own.
        with suppress(OSError):
            self._journal.require_ownership()
        error = (
            cause
            if isinstance(cause, Error)
            else storage_failure(self._home, cause, f"running load {self._folder.load_id}")
        )
        report = error.report = error.report or self._execution.report("failed")
        report.state, report.error = "failed", error.to_json()
        publish(self._caller, report)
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
