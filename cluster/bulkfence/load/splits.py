"""Runs splits on a load's partitions."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import ray

from bulkfence.engines.actors import Patience, on_node
from bulkfence.engines.engine import logs_folder
from bulkfence.engines.local_cluster import require_room
from bulkfence.engines.pool import Caller
from bulkfence.errors import Error
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.records import RecoveryPoint
from bulkfence.load.partition import run_split
from bulkfence.work.load_split import LoadSplit

LOOK_UP_SECONDS = 0.2
_MOST_PARTITION_DEATHS = 5


class Partitions:
    """One more than there are engines, so that a split is always ready when an engine comes free."""

    def __init__(self, caller: Caller, folder: LoadFolder, generation: str) -> None:
        self._caller, self._folder, self._generation = caller, folder, generation
        self._task = run_split.options(scheduling_strategy=on_node(caller.node) if caller.node else "SPREAD")
        self._running: dict[Any, tuple[int, LoadSplit]] = {}
        self._idle: list[int] = []
        self._engine_of_stream: dict[int, str] = {}
        self._deaths = Counter[tuple[int, int]]()

    def run(
        self, take: Callable[[], LoadSplit | None], add: Callable[[RecoveryPoint], None], go_on: Callable[[], bool]
    ) -> Iterator[None]:
        """Yields whenever the partitions are busy, for the driver to do other work meanwhile.

        Once `go_on` says no or a split fails, the splits in flight still reach their recovery points.
        """
        failure: Exception | None = None
        going, patience = go_on(), Patience()
        while True:
            # Nodes that join bring more partitions.
            self._idle += range(len(self._idle) + len(self._running), self._caller.engines + 1)
            while going and failure is None and self._idle and (request := take()):
                self._submit(self._idle.pop(0), request)
            if not self._running:
                break
            yield
            for finished in ray.wait(list(self._running), timeout=LOOK_UP_SECONDS)[0]:
                failure = self._collect(finished, add) or failure
                patience = Patience()
            patience.check()
            going = go_on() and going
        if failure:
            raise failure

    def _submit(self, pno: int, request: LoadSplit) -> None:
        source, _, piece = request.pieces[0]
        prefer = None if piece.guess or request.sentence else self._engine_of_stream.get(source)
        task = self._task.remote(self._caller, self._folder, self._generation, pno, request, prefer)
        self._running[task] = pno, request

    def _collect(self, task: Any, add: Callable[[RecoveryPoint], None]) -> Exception | None:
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
        self._caller.shrink = max(self._caller.shrink, shrink)
        if source.is_stream:
            self._engine_of_stream[number] = engine
        add(point)
        return None
