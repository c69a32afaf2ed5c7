"""The real controller, with simulated engines, loads and time in place of Ray."""

import asyncio
import itertools
import pickle
import random
import selectors
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

from prometheus_client import generate_latest
from ray.exceptions import RayActorError

from bulkfence import metrics
from bulkfence.engines.messages import Lease, LeaseRequest, LoadNews, Status
from bulkfence.engines.pool import controller
from bulkfence.engines.settings import NodeSize, Settings

ENGINES_PER_NODE = 8
_LOADS = 3
"""Each has a worker for every engine, so all engines serve two of them and as many requests wait."""
_SECONDS_PER_SPLIT = 1.5, 2.5
"""An engine that is shared finishes one a second."""
_ENGINE_LIFE_SECONDS = 400


class _Clock(selectors.SelectSelector):
    """Jumps to the next timer instead of waiting for it."""

    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits for something else"
        self.now += timeout
        return []


class _Engine:
    def __init__(self, counts):
        self.counts, self.open, self.death = counts, {}, asyncio.Future()
        self.status = SimpleNamespace(remote=self._status)

    async def survives(self, seconds):
        await asyncio.wait([self.death], timeout=seconds)
        return not self.death.done()

    async def _status(self, delay):
        self.counts["polls"] += 1
        if not await self.survives(delay):
            raise RayActorError
        return Status(1, 0, 400 << 20, tuple(self.open.values()), None)


class SimulatedPool:
    """Loads keep every engine busy while engines die at random, drivers report, and Prometheus scrapes."""

    def __init__(self, engines, seed):
        self.counts, self.last_scrape = Counter(), ""
        self._draw, self._clock, self._engines = random.Random(seed), _Clock(), {}
        self._sizes = {
            f"node {number}": NodeSize(ENGINES_PER_NODE, 1 << 40) for number in range(engines // ENGINES_PER_NODE)
        }
        self._size, self._numbers = engines, itertools.count()

    def run(self, seconds, measuring=nullcontext):
        """Starts the pool, and then counts what happens in these seconds, within `measuring()`."""
        loop = asyncio.SelectorEventLoop(self._clock)
        loop.time = lambda: self._clock.now
        time = SimpleNamespace(time=loop.time, monotonic=loop.time)
        nodes = SimpleNamespace(node_sizes=self._sizes.copy, ask_for_cores=lambda cores: None)
        actors = SimpleNamespace(
            start_engine=self._start_engine,
            end_engine=lambda *_: asyncio.sleep(0.1, ""),
            restore_checkpoint=lambda: (0, []),
            **dict.fromkeys(("save_count", "save_engine", "forget_engine"), self._save),
        )
        with (
            mock.patch.multiple(controller, time=time, nodes=nodes, actors=actors),
            mock.patch.object(metrics, "time", time),
            asyncio.Runner(loop_factory=lambda: loop) as runner,
        ):
            runner.run(self._live(seconds, measuring))
        return self.counts

    async def _live(self, seconds, measuring):
        self._controller = controller.Controller(Settings())
        await self._controller.begin()
        loads = [f"load {number}" for number in range(_LOADS)]
        work = [self._worker(load) for load in loads for _ in range(self._size + 1)]
        tasks = list(map(asyncio.create_task, [*work, *map(self._driver, loads), self._mishaps(), self._scrapes()]))
        await asyncio.sleep(max(_SECONDS_PER_SPLIT))
        self.counts.clear()
        with measuring():
            await asyncio.sleep(seconds)
        for task in [*tasks, *self._controller._tasks]:
            if task.done():
                task.result()

    def _start_engine(self, name, node, memory, claimed_memory):
        self.counts["starts"] += 1
        self._engines[name] = _Engine(self.counts)
        return self._engines[name]

    def _save(self, *state):
        self.counts["saved bytes"] += len(pickle.dumps(state))

    async def _worker(self, load):
        while True:
            ask = LeaseRequest(str(next(self._numbers)), load)
            lease = await self._controller.acquire(ask)
            assert isinstance(lease, Lease)
            engine = self._engines[lease.engine]
            assert len(engine.open) < 2 and load not in engine.open
            engine.open[load], seconds = ask, self._draw.uniform(*_SECONDS_PER_SPLIT)
            is_served = await engine.survives(seconds)
            del engine.open[load]
            if is_served:
                await self._controller.finished(lease.engine, ask.lease, None, "LoadSplit", seconds)
                self.counts["leases"] += 1
            else:
                await self._controller.explain(lease.engine, ask.lease)

    async def _driver(self, load):
        for second in itertools.count():
            totals = {"read": second, "rejected": 0, "bytes": second}
            news = LoadNews(load, "orders", "running", totals, {}, 100_000, load, False, None)
            await self._controller.load_news(load, news, True)
            await self._controller.describe("node 0")
            await asyncio.sleep(1)

    async def _mishaps(self):
        while True:
            await asyncio.sleep(self._draw.expovariate(self._size / _ENGINE_LIFE_SECONDS))
            victim = self._engines[f"fmp-{self._draw.randint(1, len(self._engines))}"]
            if not victim.death.done():
                victim.death.set_result(None)
                self.counts["deaths"] += 1

    async def _scrapes(self):
        while True:
            await asyncio.sleep(1)
            self.last_scrape = generate_latest(self._controller._metrics.registry).decode()
