"""Keeps a load's split workers busy, and runs a split again if its worker dies."""

from collections import Counter
from typing import Protocol

from bulkfence.engines.client import EngineClient
from bulkfence.engines.interface import Task, TaskDied, TaskFailed
from bulkfence.errors import Error
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.work_documents import RecoveryPoint
from bulkfence.load.run.split_worker import Assignment, run_split
from bulkfence.work.load.load_split import LoadSplit

POLL_SECONDS = 0.2
_MOST_DEATHS = 5


class SplitQueue(Protocol):
    """Where workers get their splits, and leave what came of them."""

    def take(self) -> LoadSplit | None:
        """The next split, if one can run now."""

    def add(self, point: RecoveryPoint) -> None: ...

    def should_continue(self) -> bool: ...


class SplitWorkers:
    """A load's split workers: one more than there are engines, so that a split is ready when an engine comes free."""

    def __init__(self, engines: EngineClient, folder: LoadFolder, generation: str, splits: SplitQueue) -> None:
        self._engines, self._folder, self._generation, self._splits = engines, folder, generation, splits
        self._runner = engines.cluster.task_runner(run_split, engines.node)
        self._running: dict[Task, Assignment] = {}
        self._idle: list[int] = []
        """The numbers of the workers that have no split."""
        self._engine_of_stream: dict[int, str] = {}
        """By source number, the engine that has a compressed file open where its last split ended."""
        self._deaths = Counter[tuple[int, int]]()
        self._failure: Exception | None = None
        self._takes_splits = splits.should_continue()

    def advance(self) -> bool:
        """Wait a moment for the splits in flight, and start new ones. Returns whether any are still running.

        After a stop or a failure, those in flight still reach their recovery points. The failure is raised then.
        """
        if self._running:
            for task in self._runner.wait(list(self._running), POLL_SECONDS):
                self._failure = self._collect(task) or self._failure
            self._takes_splits = self._splits.should_continue() and self._takes_splits
        worker_count = len(self._idle) + len(self._running)
        self._idle += range(worker_count, self._engines.engine_count + 1)  # nodes that join bring more workers
        while self._takes_splits and self._failure is None and self._idle and (request := self._take()):
            self._start(self._idle.pop(0), request)
        if self._failure and not self._running:
            raise self._failure
        return bool(self._running)

    def _take(self) -> LoadSplit | None:
        try:
            return self._splits.take()
        except (Error, OSError) as error:  # engines may have had to count its lines
            self._failure = error
            return None

    def _start(self, worker: int, request: LoadSplit) -> None:
        source_number, _, piece = request.pieces[0]
        prefer = None if piece.guess or request.exclusions else self._engine_of_stream.get(source_number)
        assignment = Assignment(request, worker, prefer or self._keeper_of(request))
        self._running[self._runner.start(self._engines, self._folder, self._generation, assignment)] = assignment

    def _keeper_of(self, request: LoadSplit) -> str | None:
        """The engine that is likely to have most of the split's small files. Only the spare worker may wait for one."""
        keepers = Counter(self._engines.kept_by.pop(source.file.url, None) for _, source, _ in request.pieces)
        [(engine, _)] = keepers.most_common(1)
        awaited = [other.prefer for other in self._running.values() if other.prefer]
        return engine if engine not in awaited or len(set(awaited)) == len(awaited) else None

    def _collect(self, task: Task) -> Exception | None:
        """Take in what came of a task that has ended. Returns its failure, if that is final."""
        assignment = self._running.pop(task)
        request = assignment.request
        source_number, source, _ = request.pieces[0]
        try:
            outcome = self._runner.result(task)
        except TaskFailed as failure:
            outcome = Error(f"One of the load's workers failed: {failure}. Resume the load.")
        except TaskDied as death:
            self._deaths[source_number, request.index] += 1
            if self._deaths[source_number, request.index] <= _MOST_DEATHS:
                self._start(assignment.worker, request)
                return None
            outcome = Error(
                f"One of the load's workers died {_MOST_DEATHS + 1} times. "
                f"Check that its node has memory to spare, and resume the load. Ray said: {death}"
            )
        self._idle.append(assignment.worker)
        if isinstance(outcome, Exception):
            return outcome
        self._engines.shrink = max(self._engines.shrink, outcome.shrink)
        if source.is_stream or source.file.member:
            self._engine_of_stream[source_number] = outcome.engine
        self._splits.add(outcome.point)
        return None
