"""The controller actor. It tells the rules what happened, and carries out what they decide."""

import asyncio
import time
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import ray

from bulkfence.engines.cluster import nodes
from bulkfence.engines.messages import (
    VERSION,
    EngineFailure,
    EngineInfo,
    Lease,
    LeaseRequest,
    LoadNews,
    LookNews,
    NoLease,
    PoolInfo,
    Status,
)
from bulkfence.engines.pool import actors, events, rules
from bulkfence.engines.pool.demand import Backlog, Demand
from bulkfence.engines.settings import NodeSize, Settings
from bulkfence.engines.worker import fence
from bulkfence.metrics import Metrics

_POLL_SECONDS = 0.5
_MOST_POLLS_A_SECOND = 200
"""A large pool's engines are each polled less often."""
_IDLE_PATIENCE = 30.0
_LOSSES_KEPT = 1000
_MEMORY_WORDS = (fence.OUT_OF_MEMORY, "bad_alloc", "MemoryError")


@dataclass
class _Ending:
    """Why the rules ended an engine, the leases that it had, and what its post-mortem finds."""

    why: str
    lost: tuple[str, ...]
    loss: asyncio.Task[EngineFailure]


@dataclass
class _Process:
    """What the controller knows of an engine's process, beyond what the rules need."""

    handle: Any
    status: Status | None = None
    trouble: EngineFailure | None = None
    silent: bool = False
    death: str = ""
    """What Ray said of its death."""
    ending: asyncio.Future[_Ending] = field(default_factory=asyncio.Future)


def _post_mortem(process: _Process, last_words: str) -> EngineFailure:
    """Why an engine died, as far as its silence or its last words tell."""
    if process.silent:
        return EngineFailure("hang", "stopped answering", "suspect", last_words)
    if any(sign in last_words for sign in _MEMORY_WORDS):
        return EngineFailure("memory", "outgrew its memory limit", "suspect", last_words)
    headline = last_words.partition("\n")[0].removeprefix("Fatal Python error: ")
    return EngineFailure(
        "crash", f"crashed ({headline})" if headline else "was killed", "suspect", last_words or process.death
    )


def _has_news(status: Status, engine: rules.Engine) -> bool:
    """Whether an engine's status could change what the rules hold of it."""
    unclaimed_leases = engine.leases.keys() - {ask.lease for ask in status.open}
    return engine.state != "healthy" or bool(status.trouble or unclaimed_leases)


class Controller:
    """The one actor that knows all the engines. It hands out their leases, and replaces those that are lost."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool = rules.Pool(settings.engine_cool_down, settings.request_timeout)
        self._processes: dict[str, _Process] = {}
        self._forgotten: deque[str] = deque()
        """Engines that have left the pool, but of whose end a client may yet ask."""
        self._waiting: dict[str, asyncio.Future[Lease | NoLease]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._last_failed_start = ""
        self._begun = False
        self._metrics, self._demand = Metrics(), Demand(time.time())
        self._sizes: dict[str, NodeSize] = {}
        self._cores_asked: int | None = None
        """None until any request from before a restart has been taken back."""

    async def version(self) -> str:
        """The one call whose form never changes."""
        return VERSION

    async def begin(self) -> str | None:
        """Start the pool. Returns what keeps it from starting, if anything does."""
        try:
            self._begin()
        except (OSError, OverflowError) as error:
            return f"Cannot serve metrics on {self._settings.metrics_host}:{self._settings.metrics_port}: {error}."
        return None

    async def describe(self, node: str) -> PoolInfo:
        """For a client on this node, which may have joined just now."""
        self._begin()
        was_idle, self._demand.last_work = self._demand.is_idle(time.time()), time.time()
        if was_idle or node not in self._pool.nodes:
            self._apply(self._nodes())
        return PoolInfo(self._settings, dict(self._pool.nodes))

    async def acquire(self, ask: LeaseRequest) -> Lease | NoLease:
        """Wait for a lease, or for the rules to find that there can be none."""
        self._begin()
        asked = time.time()
        was_idle, self._demand.last_work = self._demand.is_idle(asked), asked
        if was_idle:
            self._apply(self._nodes())
        answer = self._waiting.setdefault(ask.lease, asyncio.Future())
        self._apply(ask)
        lease = await answer
        self._metrics.queue_wait.observe(time.time() - asked)
        return lease

    async def finished(self, engine: str, lease: str, trouble: EngineFailure | None, kind: str, seconds: float) -> None:
        """An engine has served a lease."""
        self._begin()
        self._metrics.requests.labels(kind).observe(seconds)
        if trouble and engine in self._processes:
            self._processes[engine].trouble = trouble
            self._apply(events.Troubled(engine))
        self._apply(events.Release(lease))

    async def explain(self, engine: str, lease: str) -> EngineFailure:
        """Why an engine went down under a lease."""
        self._begin()
        process = self._processes.get(engine)
        if process is None:
            return EngineFailure("crash", "died", "suspect")
        self._apply(events.Died(engine))
        ending = await process.ending
        loss = await ending.loss
        if ending.why != "died" or lease not in ending.lost:
            what_it_did = process.trouble.detail if process.trouble else "killed it"
            return EngineFailure("ended", f"was ended after another request {what_it_did}", "bystander")
        return replace(loss, blame="culprit" if len(ending.lost) == 1 else "suspect")

    async def load_news(self, owner: str, news: LoadNews, can_move: bool) -> None:
        self._demand.note(owner, Backlog(news.splits_left, can_move, heard=time.time()))
        self._metrics.observe_load(news.load, news.table, news.state, news.totals, news.rejects)
        self._metrics.tables.observe_load(news.table, news.state, news.process, news.has_landed, news.files_left)

    async def look_news(self, news: LookNews) -> None:
        self._metrics.tables.observe_look(news.table, news.process, news.interval, news.files_left)

    async def stopped_feed_news(self, table: str) -> None:
        self._metrics.tables.observe_stopped_feed(table)

    async def sink_news(self, sink: str, writing: int, seconds: float | None) -> None:
        self._metrics.observe_sink(sink, writing, seconds)

    async def error_news(self, code: str, reason: int | None) -> None:
        self._metrics.errors.labels(code, str(reason or "")).inc()

    async def engines(self) -> list[EngineInfo]:
        self._begin()
        return self._engines()

    def _engines(self) -> list[EngineInfo]:
        found = []
        for name, engine in self._pool.engines.items():
            status = self._processes[name].status
            info = EngineInfo(
                id=name,
                node=engine.node,
                pid=status.pid if status else None,
                state=engine.state,
                memory_bytes=status.memory if status and engine.state != "terminated" else 0,
                memory_limit_bytes=self._memory_limit(engine.node),
                open_requests=len(engine.leases),
            )
            found.append(info)
        return found

    def _begin(self) -> None:
        """Start the pool, or take it up after a restart. __init__ cannot: it runs before the event loop does."""
        if self._begun:
            return
        if self._settings.metrics_port:
            self._metrics.serve(self._settings.metrics_host, self._settings.metrics_port)
        self._begun = True
        self._pool.started, saved = actors.restore_checkpoint()
        for engine, status in saved:
            self._processes[engine.name] = _Process(actors.find_engine(engine.name), status)
            if engine.state == "terminated":
                self._pool.add(engine)
                self._terminate(events.Terminate(engine.name, "died", ()), engine.node)
            else:  # its first answer tells what it is doing
                self._pool.add(rules.Engine(engine.name, engine.node))
                self._spawn(self._watch(engine.name))
        self._apply(self._nodes())
        self._spawn(self._tick())

    def _apply(self, event: events.Event) -> None:
        """Tell the rules of an event, and carry out their actions."""
        for action in self._pool.step(event, time.time()):
            match action:
                case events.Grant(lease, name):
                    process = self._processes[name]
                    assert process.status is not None
                    granted = Lease(name, self._pool.engines[name].node, process.status.pid)
                    self._waiting.pop(lease).set_result(granted)
                case events.Refuse(lease):
                    failing = self._pool.failed_starts >= rules.MOST_FAILED_STARTS
                    self._waiting.pop(lease).set_result(NoLease(self._last_failed_start if failing else ""))
                case events.Start(name, node):
                    actors.save_count(self._pool.started)
                    actors.save_engine(self._pool.engines[name], None)
                    claim = self._settings.memory_claim(self._sizes[node])
                    self._processes[name] = _Process(actors.start_engine(name, node, self._memory_limit(node), claim))
                    self._spawn(self._watch(name))
                case events.Terminate(name):
                    self._checkpoint(name)
                    self._terminate(action, self._pool.engines[name].node)
                case events.Forget(name):
                    actors.forget_engine(name)
                    self._forgotten.append(name)
                    if len(self._forgotten) > _LOSSES_KEPT:
                        del self._processes[self._forgotten.popleft()]

    def _terminate(self, action: events.Terminate, node: str) -> None:
        name, process = action.engine, self._processes[action.engine]

        async def end() -> EngineFailure:
            loss = _post_mortem(process, await actors.end_engine(process.handle, node, process.status))
            cause = (process.trouble or loss).cause if node in self._pool.nodes else "node"
            self._metrics.replacements.labels(cause).inc()
            self._apply(events.Gone(name))
            return loss

        process.ending.set_result(_Ending(action.why, action.lost, self._spawn(end())))

    async def _watch(self, name: str) -> None:
        """Poll an engine for as long as it lives. It holds each call until the next is due, so its death shows at once."""
        process, delay = self._processes[name], 0.0
        while process.handle is not None and not process.ending.done():
            try:
                status = await self._ask_status(name, process, delay)
            except ray.exceptions.RayError as error:
                process.death = str(error)
                break
            if status is None:
                process.silent = True
                break
            is_first, process.status = process.status is None, status
            process.trouble = status.trouble
            engine = self._pool.engines.get(name)
            if engine and is_first:
                self._checkpoint(name)
            if engine and _has_news(status, engine):  # most answers have none, and a large pool has many
                self._apply(events.Seen(name, status.open, troubled=bool(status.trouble)))
            delay = max(_POLL_SECONDS, len(self._pool.engines) / _MOST_POLLS_A_SECOND)
        if self._state(name) == "starting":
            self._last_failed_start = process.death
        self._apply(events.Died(name))

    async def _ask_status(self, name: str, process: _Process, delay: float) -> Status | None:
        """An engine's status, or None if it stays silent, as it does when a request hangs and holds the interpreter."""
        answer, due = asyncio.ensure_future(process.handle.status.remote(delay)), time.monotonic() + delay
        while not (await asyncio.wait([answer], timeout=max(due - time.monotonic(), 0) + _POLL_SECONDS))[0]:
            engine = self._pool.engines.get(name)
            if engine and engine.state != "starting":
                patience = min((ask.timeout for ask, _ in engine.leases.values()), default=_IDLE_PATIENCE)
                if time.monotonic() - due > patience:
                    answer.cancel()
                    return None
        status: Status = answer.result()
        return status

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(ray.exceptions.RayError):
                self._apply(self._nodes())
                self._observe()

    def _observe(self) -> None:
        """Bring the autoscaler and the metrics up to date."""
        now, pool = time.time(), self._pool
        if pool.holders:
            self._demand.last_work = now
        if (cores := self._demand.cores(now)) or self._cores_asked != 0:  # another program may have replaced ours
            nodes.ask_for_cores(cores)
            self._cores_asked = cores
        engines = self._engines()
        fullest = max(engines, key=lambda engine: engine.memory_bytes, default=None)
        self._metrics.observe_pool(
            states=[engine.state for engine in engines],
            most=sum(most for _, most in pool.nodes.values()),
            memory=[engine.memory_bytes for engine in engines],
            limit=fullest.memory_limit_bytes if fullest else self._settings.engine_memory,
            queue=len(pool.waiting),
            backlog=self._demand.splits(now),
        )

    def _nodes(self) -> events.Nodes:
        """The nodes that should have engines: all of them, or only this one while the pool is idle."""
        only = nodes.this_node() if self._demand.is_idle(time.time()) else None
        self._sizes = nodes.node_sizes()
        return events.Nodes(
            {node: self._settings.limits(size) for node, size in self._sizes.items() if only in (None, node)}
        )

    def _memory_limit(self, node: str) -> int:
        size = self._sizes.get(node)
        return self._settings.memory_limit(size) if size else self._settings.engine_memory

    def _state(self, name: str) -> rules.State:
        return self._pool.engines[name].state if name in self._pool.engines else "terminated"

    def _checkpoint(self, name: str) -> None:
        actors.save_engine(self._pool.engines[name], self._processes[name].status)

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)  # the loop itself holds tasks only weakly
        task.add_done_callback(self._tasks.discard)
        return task
