"""How far a running load has come, and whether it may go on."""

from collections.abc import Callable, Iterable

from bulkfence.ledger.plans import Plan
from bulkfence.ledger.reports import Report
from bulkfence.ledger.states import State
from bulkfence.ledger.work_documents import RecoveryPoint
from bulkfence.load.job.limit import HOPELESS_RECORDS, RejectLimit
from bulkfence.load.report.tally import Tally


class Progress:
    def __init__(
        self, plan: Plan, points: Iterable[RecoveryPoint], limit: RejectLimit, on_progress: Callable[[Report], bool]
    ) -> None:
        """`points` are those of earlier tries. `on_progress` is shown each report, and returns whether to go on."""
        self._plan, self._limit, self._on_progress = plan, limit, on_progress
        self.tally = Tally.of_first_read(plan, points)
        """Of the read that is under way, or was last."""
        self.resumed_bytes = self.tally.report("running").done_bytes
        self._is_hopeless: bool | None = None if limit.is_default else False
        self._judges_each_file = plan.spec.is_round or (plan.spec.sets_files_aside and limit.is_default)

    def count_anew(self, points: Iterable[RecoveryPoint]) -> Tally:
        """Have reports go by a second read from now on, which has these points so far. Returns its tally."""
        self.tally = Tally(self._plan, points)
        return self.tally

    def report(self, state: State) -> Report:
        return self.tally.report(state, self.resumed_bytes)

    def report_and_splits_left(self) -> tuple[Report, int]:
        report = self.report("running")
        return report, (report.source_bytes - report.done_bytes) // self._plan.split_size

    def should_continue(self) -> bool:
        """Show the progress. False if the load was asked to stop, has too many rejects, or has met a new field."""
        report, spec = self.report("running"), self._plan.spec
        finds_all_files = spec.new_fields == "fail" and spec.sets_files_aside  # so that it starts over only once
        is_in_vain = self.tally.has_unforeseen_field and not finds_all_files
        return self._on_progress(report) and not (is_in_vain or self.broken_limit(report))

    def broken_limit(self, report: Report) -> str | None:
        """A sentence that says how the rejects are too many, if they are.

        Where files are set aside, a backlog must not fail for rejects that each of its files would get by with.
        """
        problem = self._broken_in_all(report)
        return problem if problem and (not self._judges_each_file or self._too_faulty(is_broken=True)) else None

    def files_at_fault(self) -> dict[str, str]:
        """By URL, why each file is a file error, going by what reading it has shown."""
        if self.tally.faults:
            return {self._plan.sources[number].file.url: cause for number, cause in self.tally.faults.items()}
        return self._too_faulty(is_broken=self._broken_in_all(self.report("running")) is not None)

    def _broken_in_all(self, report: Report) -> str | None:
        rejects, is_whole = report.input_rejected + report.rejected, self.tally.chain.is_whole
        if self._is_hopeless is None:
            self._is_hopeless = self.tally.is_hopeless()
        if breach := self._limit.breach(rejects, report.read, is_whole=is_whole):
            return breach
        if self._is_hopeless:
            return f"Nearly all of the first {HOPELESS_RECORDS:,} records were rejected."
        return None

    def _too_faulty(self, *, is_broken: bool) -> dict[str, str]:
        """The files whose rejects are the file's fault. `is_broken` is whether the load as a whole is over its limit."""
        causes = {}
        for source, counts in zip(self._plan.sources, self.tally.by_source, strict=True):
            if not counts.rejects or not (counts.is_whole or is_broken) or source.corrects:
                continue
            url, rejects, read = source.file.url, counts.rejects, counts.records
            if self._limit.is_hopeless(rejects, read) and not source.begin.records:
                causes[url] = f"{'All' if counts.is_whole else 'The first'} {read:,} records of {url} were rejected."
            elif (
                is_broken
                and self._judges_each_file
                and (breach := self._limit.breach(rejects, read, is_whole=counts.is_whole, of=url))
            ):
                causes[url] = breach
        return causes
