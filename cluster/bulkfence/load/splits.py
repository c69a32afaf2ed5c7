"""Runs a load's splits on its partitions until the chain is whole."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import ray

from bulkfence.engines.actors import on_node
from bulkfence.engines.pool import Caller
from bulkfence.errors import Error
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.records import Plan
from bulkfence.load.chain import Split
from bulkfence.load.partition import run_split
from bulkfence.load.sink import SinkChannel
from bulkfence.load.tally import Tally
from bulkfence.work.data_files import Destination
from bulkfence.work.load_split import LoadSplit

_LOOK_UP_SECONDS = 0.2
_MOST_PARTITION_DEATHS = 5


class Partitions:
    """One more than there are engines, so that a split is always ready when an engine comes free."""

    def __init__(self, caller: Caller, folder: LoadFolder, plan: Plan, data_folder: str, sink: SinkChannel) -> None:
        self._caller, self._folder, self._plan, self._sink = caller, folder, plan, sink
        self._destination = Destination(plan.table, data_folder)
        self._task = run_split.options(scheduling_strategy=on_node(caller.node) if caller.node else "SPREAD")
        self._running: dict[Any, tuple[int, Split]] = {}
        self._idle = list(range(caller.engines + 1))
        self._engine_of_stream: dict[int, str] = {}
        self._deaths = Counter[Split]()

    def run(self, tally: Tally, go_on: Callable[[], bool]) -> None:
        """Once `go_on` says no or a split fails, the splits in flight still reach their recovery points."""
        failure: Exception | None = None
        going = go_on()
        while True:
            while going and failure is None and self._idle and (split := tally.chain.take()):
                self._submit(self._idle.pop(0), split)
            if not self._running:
                break
            for finished in ray.wait(list(self._running), timeout=_LOOK_UP_SECONDS)[0]:
                failure = self._collect(finished, tally) or failure
            going = go_on() and going
        if failure:
            raise failure

    def _submit(self, pno: int, split: Split) -> None:
        plan = self._plan
        pieces = [(number, plan.sources[number], piece) for number, piece in split.pieces]
        request = LoadSplit(
            split.index,
            pieces,
            plan.intent.reading,
            plan.started,
            self._destination,
            self._sink,
            plan.intent.dry_run,
        )
        prefer = None if split.pieces[0][1].guess else self._engine_of_stream.get(split.first_source)
        task = self._task.remote(self._caller, self._folder, plan.generation, pno, request, prefer)
        self._running[task] = pno, split

    def _collect(self, task: Any, tally: Tally) -> Exception | None:
        pno, split = self._running.pop(task)
        try:
            outcome = ray.get(task)
        except ray.exceptions.RayTaskError as error:
            outcome = Error(f"A loader partition failed: {error.cause!r}.")
        except ray.exceptions.RayError as error:
            self._deaths[split] += 1
            if self._deaths[split] <= _MOST_PARTITION_DEATHS:
                self._submit(pno, split)
                return None
            outcome = Error(f"A loader partition died {self._deaths[split]} times: {error}")
        self._idle.append(pno)
        if isinstance(outcome, Exception):
            return outcome
        point, engine, shrink = outcome
        self._caller.shrink = max(self._caller.shrink, shrink)
        if self._plan.sources[split.first_source].is_stream:
            self._engine_of_stream[split.first_source] = engine
        tally.add(point)
        return None
