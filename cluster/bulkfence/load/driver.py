"""The driver: takes one load from its plan to its end."""

import time
from contextlib import suppress

from msgspec.structs import replace

from bulkfence.engines.client import EngineClient
from bulkfence.errors import Error, KeysDiffer, WorkLost
from bulkfence.ledger.journal import Journal, Superseded
from bulkfence.ledger.log import storage_failure
from bulkfence.ledger.records import Plan, Report
from bulkfence.load.cleanup import end
from bulkfence.load.commit import StalePlan
from bulkfence.load.execution import Execution
from bulkfence.load.outcome import settle
from bulkfence.load.plan.planning import make_plan
from bulkfence.load.report.status import status
from bulkfence.load.run.heartbeat import beating, publish
from bulkfence.load.run.watch import Watch
from bulkfence.targets import open_target

_CHECK_SECONDS = 0.2
_MOST_PLANS = 5


class _CallbackFailed(Exception):
    """Keeps what the caller's callback raised from being taken for a failure of the load."""


class Driver:
    def __init__(self, engines: EngineClient, journal: Journal, plan: Plan, watch: Watch) -> None:
        self._engines, self._journal, self._watch = engines, journal, watch
        self._folder, self._home = journal.folder, journal.folder.home
        self._target = open_target(self._home, plan.table)
        self._last_check = time.monotonic()
        self._execution = Execution(engines, journal, plan, self._target, self._look_up)

    def run(self) -> Report:
        """Raises an Error, with the report, if the load fails."""
        try:
            try:
                with beating(self._engines, self._journal, lambda: self._execution.progress()):
                    report = self._to_the_end()
            except Superseded:
                raise
            except (Error, OSError) as error:
                report = self._after_failure(error)
            except BaseException as error:  # Ctrl-C, or the caller's own callback; the process may well live on
                self._leave(self._execution.report("stopped"))
                if isinstance(error, _CallbackFailed) and error.__cause__:
                    raise error.__cause__ from None
                raise
            if report.state == "stopped":
                self._leave(report)
            else:
                publish(self._engines, report)
                with suppress(OSError):  # the commit stands even if the journal cannot say so
                    end(self._journal, self._execution.plan, report)
            return report
        except Superseded:
            return self._follow()

    def _to_the_end(self) -> Report:
        for _ in range(_MOST_PLANS):
            old = self._execution.plan
            keys_differ = old.keys_differ
            try:
                return self._settle() or self._execution.run()
            except KeysDiffer:
                keys_differ = True
            except (StalePlan, WorkLost):
                if report := self._settle():
                    return report
            spec = replace(old.spec, allow_missing_keys=True) if old.version < 3 else old.spec
            if keys_differ:
                spec = replace(spec, absent="keep")
            plan = make_plan(
                lambda: self._engines, old.load_id, old.started, old.table, self._target, spec, old.files,
                old.split_size,
            )  # fmt: skip
            plan = replace(
                plan,
                spec=old.spec,
                keys_differ=keys_differ,
                typed=old.typed,
                drafts=old.drafts,
                replaced_rows=old.replaced_rows,
            )
            self._folder.save_plan(plan)
            self._journal.append(generation=plan.generation, resumed_bytes=0)
            self._execution = Execution(self._engines, self._journal, plan, self._target, self._look_up)
        raise Error(
            f"Load {old.load_id} had to start over {_MOST_PLANS} times: other work undid it, or its files were lost."
        )

    def _settle(self) -> Report | None:
        """The report, if an earlier try has committed. Otherwise it is certain from now on that none will."""
        report = settle(self._journal, self._target, self._execution.plan)
        if report is None and self._journal.entry.committing is not None:
            self._journal.append(committing=None)
        return report

    def _look_up(self, report: Report) -> bool:
        try:
            self._watch.progress(report)
        except (Error, OSError) as error:
            raise _CallbackFailed from error
        if time.monotonic() - self._last_check >= _CHECK_SECONDS:
            self._last_check = time.monotonic()
            self._journal.require_ownership()
            self._engines.count_engines()
            if self._journal.stop_requested():
                self._watch.stop.set()
        return not self._watch.stop.is_set()

    def _after_failure(self, cause: Error | OSError) -> Report:
        """Raises the failure, with its report, unless the load turns out to have committed all the same."""
        # `abort` deletes files from under a running load. That is no failure of the load's own.
        with suppress(OSError):
            self._journal.require_ownership()
        with suppress(Error, OSError):
            if committed := self._settle():
                return committed
        error = (
            cause
            if isinstance(cause, Error)
            else storage_failure(self._home, cause, f"running load {self._folder.load_id}")
        )
        report = error.report = error.report or self._execution.report("failed")
        report.state, report.error = "failed", error.to_json()
        self._leave(report)
        raise error from None

    def _leave(self, report: Report) -> None:
        """Record that the load is stopped or has failed, and can be resumed."""
        report.in_doubt = self._journal.entry.committing is not None
        publish(self._engines, report)
        with suppress(OSError):  # it then shows as interrupted, and resumes all the same
            self._journal.append(state=report.state, report=report)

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
