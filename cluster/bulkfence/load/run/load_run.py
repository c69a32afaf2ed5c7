"""All that a strategy is given to carry out one plan with."""

import functools
from collections.abc import Collection, Mapping
from concurrent.futures import FIRST_EXCEPTION, wait
from dataclasses import dataclass, field

from bulkfence import failpoints
from bulkfence.engines.client import EngineClient
from bulkfence.ledger.journal import Journal
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.manifests import Manifest
from bulkfence.ledger.plans import Plan
from bulkfence.ledger.reports import Report
from bulkfence.ledger.work_documents import Decision, vector_files
from bulkfence.load.report.rejects import first_rejects, publish_rejects, rejects_folder
from bulkfence.load.run.progress import Progress
from bulkfence.load.run.sink import open_sink
from bulkfence.load.run.watch import Phase, Watch
from bulkfence.load.run.workers import POLL_SECONDS
from bulkfence.storage import FileInfo
from bulkfence.work.load.reject_files import RejectSink
from bulkfence.work.request import Context, Request
from bulkfence.work.work_files import WorkFolder
from bulkfence.work.write.change_feed import ChangeFeed
from bulkfence.work.write.data_files import Destination


class LoadStopped(Exception):
    """The load was asked to stop. All that it has done so far is kept."""


@dataclass
class LoadRun:
    plan: Plan
    journal: Journal
    engines: EngineClient
    progress: Progress
    watch: Watch
    commit_number: int | None = None
    """How many loads the table has with this one, once it has committed."""
    manifest: Manifest | None = None
    """That of its commit, if this driver has seen that succeed."""
    _steps_begun: set[str] = field(default_factory=set, init=False)

    @property
    def folder(self) -> LoadFolder:
        return self.journal.folder

    @functools.cached_property
    def sink(self) -> RejectSink:
        return open_sink(self.engines, rejects_folder(self.folder, self.plan))

    @property
    def staging_folder(self) -> WorkFolder:
        """For staged records, and for what is decided about them."""
        return WorkFolder(f"{self.folder.work(self.plan.generation)}/keys")

    @property
    def spill_folder(self) -> WorkFolder:
        """For rows that wait to be regrouped by partition. "shelves" is the stored name of the spill."""
        return WorkFolder(f"{self.folder.work(self.plan.generation)}/shelves")

    @property
    def batch_bytes(self) -> int:
        """The size of the batches that the engines work in."""
        return Context(self.folder.home.storage, memory=self.engines.engine_memory).batch_bytes

    def begin_step(self, name: str) -> bool:
        """Returns whether the step may have been begun before, by this driver or another, and so have stored results."""
        is_repeated = name in self._steps_begun or not self.journal.is_begun_here
        self._steps_begun.add(name)
        return is_repeated

    def decide(
        self,
        requests: Mapping[str, Request[Decision]],
        destination: Destination,
        feed: ChangeFeed | None = None,
        *,
        phase: Phase = "writing",
    ) -> list[Decision]:
        """Run requests side by side. Each result is stored under its name, and one that is there is not made again."""
        storage, self.watch.phase = self.folder.home.storage, phase

        def decide_durably(name: str, request: Request[Decision]) -> Decision:
            if self.begin_step(name) and (earlier := self.folder.decision(self.plan.generation, name)):
                return earlier
            decision = self.engines.call(request).value
            destination.sync(storage, (*decision.data_files, *vector_files([decision.marked])))
            if feed:
                feed.destination.sync(storage, decision.feed_files)
            self.staging_folder.sync(storage, (*decision.verdicts, *decision.removed_rows, *decision.updated_rows))
            failpoints.reach("before-decision")
            return self.folder.create_decision(self.plan.generation, name, decision)

        with self.engines.threads(await_calls=True) as threads:
            futures = [threads.submit(decide_durably, name, request) for name, request in requests.items()]
            while (waited := wait(futures, POLL_SECONDS, FIRST_EXCEPTION)).not_done:
                for future in waited.done:
                    future.result()  # raises if it has failed
                if not self.progress.should_continue():
                    raise LoadStopped
            failpoints.reach("after-decisions")
            return [future.result() for future in futures]

    def first_rejects(self, urls: Collection[str]) -> dict[str, str]:
        """For each of these sources, what is wrong with its first reject."""
        return first_rejects(self.engines, self.folder, self.plan, self.progress.tally.chain, urls)

    def publish_rejects(self, report: Report) -> dict[int, FileInfo]:
        """Write the bad files and the log, and name them in the report. Returns the error tables' files."""
        if report.input_rejected or report.rejected or self.plan.spec.resubmits:  # otherwise nothing is written
            self.watch.phase = "writing rejects"
            self.journal.require_ownership()
        failpoints.reach("before-bad-files")
        error_files = publish_rejects(self.engines, self.folder, self.plan, self.progress.tally, report)
        failpoints.reach("after-bad-files")
        return error_files
