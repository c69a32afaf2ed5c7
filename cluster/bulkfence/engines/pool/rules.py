"""The pool's rules, as a pure function from (pool, event) to (pool, actions).

    starting ──> healthy ──> unstable ──> terminated
        └───────────┴─────── died ────────────^

An event only records what happened. One pass then compares the pool with what it should be, so the
first start, a replacement and a restarted controller are all the same case.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from bulkfence.engines.messages import SLOTS, LeaseRequest

CLAIM_SECONDS = 5.0
"""A lease that its engine has not heard of after this long is taken back."""
MOST_FAILED_STARTS = 3

State = Literal["starting", "healthy", "unstable", "terminated"]


@dataclass(frozen=True)
class Engine:
    node: str
    state: State = "starting"
    since: float = 0
    leases: Mapping[str, tuple[LeaseRequest, float]] = field(default_factory=dict)
    """Each with its request, and the time when it was granted."""
    gone: bool = False
    """Whether its process no longer exists."""


@dataclass(frozen=True)
class Pool:
    cool_down: float
    drain_seconds: float
    nodes: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """(engines, max_engines) by node."""
    engines: Mapping[str, Engine] = field(default_factory=dict)
    queue: tuple[LeaseRequest, ...] = ()
    started: int = 0
    failed_starts: int = 0


@dataclass(frozen=True)
class Release:
    lease: str


@dataclass(frozen=True)
class Seen:
    """An engine has answered, with the requests it has open."""

    engine: str
    open: tuple[LeaseRequest, ...] = ()
    troubled: bool = False


@dataclass(frozen=True)
class Troubled:
    engine: str


@dataclass(frozen=True)
class Died:
    engine: str


@dataclass(frozen=True)
class Gone:
    """A terminated engine's process no longer exists."""

    engine: str


@dataclass(frozen=True)
class Nodes:
    limits: Mapping[str, tuple[int, int]]


Event = LeaseRequest | Release | Seen | Troubled | Died | Gone | Nodes


@dataclass(frozen=True)
class Grant:
    lease: str
    engine: str


@dataclass(frozen=True)
class Refuse:
    lease: str


@dataclass(frozen=True)
class Start:
    engine: str
    node: str


@dataclass(frozen=True)
class Terminate:
    engine: str
    why: Literal["died", "drained", "overdue", "needed"]
    lost: tuple[str, ...]
    """The leases that it still had."""


Action = Grant | Refuse | Start | Terminate


def step(pool: Pool, event: Event, now: float) -> tuple[Pool, list[Action]]:
    """The pool after an event, and what the controller has to do about it."""
    this_pass = _Pass(pool, now)
    this_pass.record(event)
    this_pass.retire()
    this_pass.replenish()
    this_pass.serve()
    return replace(this_pass.pool, engines=this_pass.engines, queue=tuple(this_pass.queue)), this_pass.actions


class _Pass:
    """The pool while one step changes it, and the actions that the step has decided on."""

    def __init__(self, pool: Pool, now: float) -> None:
        self.pool, self.now = pool, now
        self.engines, self.queue = dict(pool.engines), list(pool.queue)
        self.actions: list[Action] = []

    def record(self, event: Event) -> None:
        match event:
            case LeaseRequest():
                self._release(event.lease)  # asked again, after a lost reply
                self.queue.append(event)
            case Release(lease):
                self._release(lease)
            case Nodes(limits):
                self.pool = replace(self.pool, nodes=limits)
            case _ if event.engine in self.engines:
                self._record_engine(event, self.engines[event.engine])
                if isinstance(event, Seen) and event.troubled:
                    self.record(Troubled(event.engine))

    def _record_engine(self, event: Seen | Troubled | Died | Gone, engine: Engine) -> None:
        name = event.engine
        match event, engine.state:
            case Seen(_, open_), "starting":
                leases = {ask.lease: (ask, self.now) for ask in open_}
                self.engines[name] = Engine(engine.node, "healthy", self.now, leases)
                self.pool = replace(self.pool, failed_starts=0)
            case Seen(_, open_), "healthy" | "unstable":
                running = {ask.lease for ask in open_}
                leases = {
                    lease: (ask, granted)
                    for lease, (ask, granted) in engine.leases.items()
                    if lease in running or self.now - granted < CLAIM_SECONDS
                }
                self.engines[name] = replace(engine, leases=leases)
            case Troubled(), "starting" | "healthy":
                self.engines[name] = replace(engine, state="unstable", since=self.now)
            case Died(), "starting" | "healthy" | "unstable":
                if engine.state == "starting":
                    self.pool = replace(self.pool, failed_starts=self.pool.failed_starts + 1)
                self._terminate(name, "died")
            case Gone(), "terminated":
                self.engines[name] = replace(engine, gone=True)

    def retire(self) -> None:
        """End the engines that should go, and forget those that have cooled down."""
        for name, engine in list(self.engines.items()):
            if engine.state == "terminated":
                if engine.gone and self.now - engine.since >= self.pool.cool_down:
                    del self.engines[name]
            elif engine.node not in self.pool.nodes:
                self._terminate(name, "died")
            elif engine.state == "unstable" and not engine.leases:
                self._terminate(name, "drained")
            elif engine.state == "unstable" and self.now - engine.since >= self.pool.drain_seconds:
                self._terminate(name, "overdue")
        for ask in self.queue:
            if ask.new and not self._has_prospect(ask):
                for name, engine in self._within_reach(ask):
                    if engine.state == "unstable" and self._has_room(engine.node):
                        self._terminate(name, "needed")
                        break

    def replenish(self) -> None:
        """Start the engines that are missing. Each waits for its forerunner's process to go, or two could spike."""
        living = Counter(engine.node for engine in self.engines.values() if not engine.gone)
        for node, (wanted, _) in self.pool.nodes.items():
            present = living[node]
            while present < wanted and self._has_room(node):
                self.pool = replace(self.pool, started=self.pool.started + 1)
                name = f"fmp-{self.pool.started}"
                self.engines[name] = Engine(node, "starting", self.now)
                self.actions.append(Start(name, node))
                present += 1

    def serve(self) -> None:
        """Grant or refuse what can be, in the order of the queue."""
        waiting, reserved = [], set[str]()
        for ask in self.queue:
            choices = self._choices(ask)
            free = [name for name in choices if name not in reserved and _admits(self.engines[name], ask)]
            if free:
                name = min(free, key=lambda choice: len(self.engines[choice].leases))
                leases = {**self.engines[name].leases, ask.lease: (ask, self.now)}
                self.engines[name] = replace(self.engines[name], leases=leases)
                self.actions.append(Grant(ask.lease, name))
            elif not choices and self._is_hopeless(ask):
                self.actions.append(Refuse(ask.lease))
            else:
                waiting.append(ask)
                if ask.alone:  # let one engine drain, or later requests would overtake it for ever
                    reserved.update([name for name in choices if name not in reserved][:1])
        self.queue = waiting

    def _choices(self, ask: LeaseRequest) -> list[str]:
        healthy = [name for name, engine in self._within_reach(ask) if engine.state == "healthy"]
        return [ask.prefer] if ask.prefer in healthy else healthy

    def _is_hopeless(self, ask: LeaseRequest) -> bool:
        if self.pool.failed_starts >= MOST_FAILED_STARTS or (ask.node and ask.node not in self.pool.nodes):
            return ask.new or not self._has_prospect(ask)
        return ask.new and not self._has_prospect(ask)

    def _has_prospect(self, ask: LeaseRequest) -> bool:
        """Whether an engine is healthy, starting, or about to be replaced."""
        return any(
            engine.state in ("healthy", "starting")
            or (engine.state == "terminated" and not engine.gone and self._has_room(engine.node, leaving=engine))
            for _, engine in self._within_reach(ask)
        )

    def _has_room(self, node: str, leaving: Engine | None = None) -> bool:
        counted = sum(engine.node == node for engine in self.engines.values())
        if leaving is not None and self.now - leaving.since >= self.pool.cool_down:
            counted -= 1
        return node in self.pool.nodes and counted < self.pool.nodes[node][1]

    def _within_reach(self, ask: LeaseRequest) -> Iterator[tuple[str, Engine]]:
        return ((name, engine) for name, engine in list(self.engines.items()) if ask.node in (None, engine.node))

    def _release(self, lease: str) -> None:
        self.queue = [ask for ask in self.queue if ask.lease != lease]
        for name, engine in self.engines.items():
            if lease in engine.leases:
                leases = {other: held for other, held in engine.leases.items() if other != lease}
                self.engines[name] = replace(engine, leases=leases)

    def _terminate(self, name: str, why: Literal["died", "drained", "overdue", "needed"]) -> None:
        engine = self.engines[name]
        self.actions.append(Terminate(name, why, tuple(engine.leases)))
        self.engines[name] = Engine(engine.node, "terminated", self.now)


def _admits(engine: Engine, ask: LeaseRequest) -> bool:
    """Whether an engine can serve this request beside those that it has."""
    others = [other for other, _ in engine.leases.values()]
    if ask.alone:
        return not others
    return len(others) < SLOTS and not any(other.alone or other.owner == ask.owner for other in others)
