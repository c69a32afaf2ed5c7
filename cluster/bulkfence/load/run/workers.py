"""Runs splits on a load's partitions."""

from collections import Counter
from typing import Any, Protocol

import ray

from bulkfence.engines.actors import Patience, on_node
from bulkfence.engines.client import EngineClient
from bulkfence.engines.cluster.local_cluster import require_room
from bulkfence.engines.worker.engine import logs_folder
from bulkfence.errors import Error
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.records import RecoveryPoint
from bulkfence.load.run.split_worker import run_split
from bulkfence.work.load.load_split import LoadSplit

POLL_SECONDS = 0.2
_MOST_PARTITION_DEATHS = 5


class SplitQueue(Protocol):
    """Where workers get their splits, and leave what came of them."""

    def take(self) -> LoadSplit | None:
        """The next split, if one can run now."""

    def add(self, point: RecoveryPoint) -> None: ...

    def should_continue(self) -> bool: ...


class SplitWorkers:
    """One more than there are engines, so that a split is always ready when an engine comes free."""

    def __init__(self, engines: EngineClient, folder: LoadFolder, generation: str, splits: SplitQueue) -> None:
        self._engines, self._folder, self._generation, self._splits = engines, folder, generation, splits
        self._task = run_split.options(scheduling_strategy=on_node(engines.node) if engines.node else "SPREAD")
        self._running: dict[Any, tuple[int, LoadSplit]] = {}
        self._idle: list[int] = []
        self._engine_of_stream: dict[int, str] = {}
        self._deaths = Counter[tuple[int, int]]()
        self._failure: Exception | None = None
        self._takes_splits, self._patience = splits.should_continue(), Patience()

    def advance(self) -> bool:
        """Wait a moment for the splits in flight, and start new ones. Returns whether any are still running.

        After a stop or a failure, those in flight still reach their recovery points. The failure is raised then.
        """
        if self._running:
            for finished in ray.wait(list(self._running), timeout=POLL_SECONDS)[0]:
                self._failure = self._collect(finished) or self._failure
                self._patience = Patience()
            self._patience.check()
            self._takes_splits = self._splits.should_continue() and self._takes_splits
        # Nodes that join bring more workers.
        self._idle += range(len(self._idle) + len(self._running), self._engines.engines + 1)
        while self._takes_splits and self._failure is None and self._idle and (request := self._splits.take()):
            self._submit(self._idle.pop(0), request)
        if self._failure and not self._running:
            raise self._failure
        return bool(self._running)

    def _submit(self, pno: int, request: LoadSplit) -> None:
        source, _, piece = request.pieces[0]
        prefer = None if piece.guess or request.exclusions else self._engine_of_stream.get(source)
        task = self._task.remote(self._engines, self._folder, self._generation, pno, request, prefer)
        self._running[task] = pno, request

    def _collect(self, task: Any) -> Exception | None:
        pno, request = self._running.pop(task)
        number, source, _ = request.pieces[0]
        try:
            outcome = ray.get(task)
        except ray.exceptions.RayTaskError as error:
            outcome = Error(f"A loader partition failed: {error.cause!r}.")
        except ray.exceptions.RayError as error:
            self._deaths[number, request.index] += 1
            if self._deaths[number, request.index] <= _MOST_PARTITION_DEATHS:
                self._submit(pno, request)
                return None
            require_room(logs_folder())
            outcome = Error(f"A loader partition died {_MOST_PARTITION_DEATHS + 1} times: {error}")
        self._idle.append(pno)
        if isinstance(outcome, Exception):
            return outcome
        point, engine, shrink = outcome
        self._engines.shrink = max(self._engines.shrink, shrink)
        if source.is_stream:
            self._engine_of_stream[number] = engine
        self._splits.add(point)
        return None
