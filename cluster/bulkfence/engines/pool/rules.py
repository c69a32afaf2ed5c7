"""The pool's rules: given an event and the time, they change the pool and return actions. They do no I/O.

    starting ──> healthy ──> unstable ──> terminated
        └───────────┴─────── died ────────────^

An event only records what happened. What it touched is then compared with what it should be, so the first start, a
replacement and a restarted controller are all the same case. A lease touches one engine, and an engine's news one node.
Only `Nodes` touches the whole pool, or a request that finds no engine healthy.
"""

import itertools
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from bulkfence.engines.messages import SLOTS, LeaseRequest
from bulkfence.engines.pool.events import (
    Action,
    Died,
    Event,
    Forget,
    Gone,
    Grant,
    Nodes,
    Refuse,
    Release,
    Seen,
    Start,
    Terminate,
    Troubled,
    Why,
)
from bulkfence.engines.pool.lines import Lines, Owners, Place

CLAIM_SECONDS = 5.0
"""A lease that its engine has not heard of after this long is taken back."""
MOST_FAILED_STARTS = 3

State = Literal["starting", "healthy", "unstable", "terminated"]


@dataclass
class Engine:
    name: str
    node: str
    state: State = "starting"
    since: float = 0
    leases: dict[str, tuple[LeaseRequest, float]] = field(default_factory=dict)
    """Each with its request, and the time when it was granted."""
    kept_for: str | None = None
    """The lease that is to have it alone. It takes no other meanwhile, or they would overtake that one for ever."""
    gone: bool = False
    """Whether its process no longer exists."""

    def places(self) -> tuple[Place, ...]:
        return self.name, self.node, None

    def owners(self) -> Owners:
        return frozenset(ask.owner for ask, _ in self.leases.values())

    def has_vacancy(self) -> bool:
        is_taken = self.kept_for is not None or any(ask.alone for ask, _ in self.leases.values())
        return self.state == "healthy" and len(self.leases) < SLOTS and not is_taken


@dataclass
class Waiting:
    ask: LeaseRequest
    ticket: int
    keeps: Engine | None = None


class Pool:
    def __init__(self, cool_down: float, drain_seconds: float) -> None:
        self.cool_down, self.drain_seconds = cool_down, drain_seconds
        self.nodes: Mapping[str, tuple[int, int]] = {}
        """(engines, max_engines) by node."""
        self.engines: dict[str, Engine] = {}
        self.waiting: dict[str, Waiting] = {}
        self.holders: dict[str, Engine] = {}
        """The engine of each lease that is out."""
        self.started = self.failed_starts = 0
        self._on_node: dict[str, dict[str, Engine]] = {}
        self._states = Counter[State]()
        self._tickets = itertools.count()
        self._vacancies = Lines()
        self._queue = Lines()
        self._keepers = Lines()
        """The requests that keep an engine. Each will take any other that falls idle sooner."""
        # What the step under way has still to look at, and what it has decided.
        self._touched_nodes: dict[str, None] = {}
        self._touched_engines: deque[Engine] = deque()
        self._unplaced: deque[LeaseRequest] = deque()
        self._actions: list[Action] = []
        self._now = 0.0

    def add(self, engine: Engine) -> None:
        """Take in an engine that is starting or terminated."""
        self.engines[engine.name] = self._on_node.setdefault(engine.node, {})[engine.name] = engine
        self._states[engine.state] += 1

    def step(self, event: Event, now: float) -> list[Action]:
        """Take an event into account. Returns what the controller has to do about it."""
        self._now, self._actions, self._touched_nodes = now, [], {}
        self._record(event)
        for node in self._touched_nodes:
            self._retire(node)
            self._replenish(node)
        while self._touched_engines or self._unplaced:
            if self._touched_engines:
                self._fill(self._touched_engines.popleft())
            else:
                self._place(self._unplaced.popleft())
        for place in (*self._touched_nodes, None) if self._touched_nodes else ():
            if not self._has(place, "healthy"):
                for lease in list(self._queue.at(place)):
                    self._do_without(self.waiting[lease].ask)
        return self._actions

    def _record(self, event: Event) -> None:
        match event:
            case LeaseRequest():
                self._release(event.lease)  # asked again, after a lost reply
                self._unplaced.append(event)
                if event.new and not self._has(event.node, "healthy"):  # an engine may have cooled down just now
                    self._touched_nodes |= dict.fromkeys([event.node] if event.node else self.nodes)
            case Release(lease):
                self._release(lease)
            case Nodes(limits):
                self._touched_nodes = dict.fromkeys([*self.nodes, *self._on_node, *limits])
                self.nodes = limits
            case _ if engine := self.engines.get(event.engine):
                self._touched_nodes[engine.node] = None
                self._record_engine(event, engine)
                if isinstance(event, Seen) and event.troubled:
                    self._record_engine(Troubled(event.engine), engine)

    def _record_engine(self, event: Seen | Troubled | Died | Gone, engine: Engine) -> None:
        match event, engine.state:
            case Seen(_, open_), "starting":
                self._move(engine, "healthy")
                self.failed_starts = 0
                for ask in open_:
                    self._lend(engine, ask)
            case Seen(_, open_), "healthy" | "unstable":
                running = {ask.lease for ask in open_}
                for lease, (_, granted) in list(engine.leases.items()):
                    if lease not in running and self._now - granted >= CLAIM_SECONDS:
                        self._take_back(engine, lease)
            case Troubled(), "starting" | "healthy":
                self._move(engine, "unstable")
            case Died(), "starting" | "healthy" | "unstable":
                self.failed_starts += engine.state == "starting"
                self._terminate(engine, "died")
            case Gone(), "terminated":
                engine.gone = True

    def _retire(self, node: str) -> None:
        """End the engines that should go, and forget those that have cooled down."""
        for engine in list(self._within_reach(node)):
            if engine.state == "terminated":
                if engine.gone and self._now - engine.since >= self.cool_down:
                    self._forget(engine)
            elif node not in self.nodes:
                self._terminate(engine, "died")
            elif engine.state == "unstable" and not engine.leases:
                self._terminate(engine, "drained")
            elif engine.state == "unstable" and self._now - engine.since >= self.drain_seconds:
                self._terminate(engine, "overdue")

    def _replenish(self, node: str) -> None:
        """Start the engines that are missing. Each waits for its forerunner's process to go, or two could spike."""
        wanted, _ = self.nodes.get(node, (0, 0))
        for _ in range(wanted - sum(not engine.gone for engine in self._within_reach(node))):
            if self._has_room(node):
                self.started += 1
                engine = Engine(f"fmp-{self.started}", node, since=self._now)
                self.add(engine)
                self._actions.append(Start(engine.name, node))

    def _fill(self, engine: Engine) -> None:
        """Give an engine the waiting requests that it can take, and offer what room it has left."""
        self._vacancies.discard(engine.name)
        while engine.state == "healthy" and (waiting := self._next_for(engine)):
            self._assign(engine, waiting.ask)
        if engine.has_vacancy():
            self._vacancies.add(engine.name, engine.places(), engine.owners())

    def _next_for(self, engine: Engine) -> Waiting | None:
        if engine.kept_for is not None and not engine.leases:
            return self.waiting[engine.kept_for]
        if not engine.has_vacancy():
            return None
        owners = engine.owners()
        for queue in (self._queue,) if owners else (self._keepers, self._queue):
            lines = [line for place in engine.places() if (line := queue.next_line(place, owners))]
            if lines:
                return min((self.waiting[next(iter(line))] for line in lines), key=lambda waiting: waiting.ticket)
        return None

    def _place(self, ask: LeaseRequest) -> None:
        """Give a request an engine, an idle one if there is any, or else put it in line."""
        place, owners = self._place_of(ask), frozenset(() if ask.alone else [ask.owner])
        if line := self._vacancies.next_line(place, owners):
            engine = self.engines[next(reversed(line))]  # the one that worked last has the warmest caches
            self._assign(engine, ask)
            self._touched_engines.append(engine)
            return
        self.waiting[ask.lease] = Waiting(ask, next(self._tickets))
        self._queue.add(ask.lease, (place,), owners)
        if not self._has(ask.node, "healthy"):
            self._do_without(ask)

    def _place_of(self, ask: LeaseRequest) -> Place:
        preferred = self.engines.get(ask.prefer or "")
        if preferred and preferred.state == "healthy" and ask.node in (None, preferred.node):
            return preferred.name
        return ask.node

    def _assign(self, engine: Engine, ask: LeaseRequest) -> None:
        self._withdraw(ask.lease)
        if ask.alone and engine.leases:
            engine.kept_for = ask.lease
            self.waiting[ask.lease] = Waiting(ask, next(self._tickets), keeps=engine)
            self._keepers.add(ask.lease, (self._place_of(ask),), frozenset())
        else:
            self._lend(engine, ask)
            self._actions.append(Grant(ask.lease, engine.name))

    def _do_without(self, ask: LeaseRequest) -> None:
        """For a request with no healthy engine within reach: make room for one, refuse it, or let it wait."""
        if ask.new and not self._has_prospect(ask.node):
            for engine in self._within_reach(ask.node):
                if engine.state == "unstable" and self._has_room(engine.node):
                    self._terminate(engine, "needed")
                    break
        if self._is_hopeless(ask):
            self._withdraw(ask.lease)
            self._actions.append(Refuse(ask.lease))

    def _is_hopeless(self, ask: LeaseRequest) -> bool:
        if self.failed_starts >= MOST_FAILED_STARTS or (ask.node and ask.node not in self.nodes):
            return ask.new or not self._has_prospect(ask.node)
        return ask.new and not self._has_prospect(ask.node)

    def _has_prospect(self, node: str | None) -> bool:
        """Whether an engine is starting, or about to be replaced."""
        return self._has(node, "starting") or any(
            engine.state == "terminated" and not engine.gone and self._has_room(engine.node, leaving=engine)
            for engine in self._within_reach(node)
        )

    def _has(self, node: str | None, state: State) -> bool:
        if node is None:
            return self._states[state] > 0
        return any(engine.state == state for engine in self._within_reach(node))

    def _has_room(self, node: str, leaving: Engine | None = None) -> bool:
        counted = len(self._on_node.get(node, ()))
        if leaving is not None and self._now - leaving.since >= self.cool_down:
            counted -= 1
        return node in self.nodes and counted < self.nodes[node][1]

    def _within_reach(self, node: str | None) -> Iterable[Engine]:
        return (self.engines if node is None else self._on_node.get(node, {})).values()

    def _lend(self, engine: Engine, ask: LeaseRequest) -> None:
        engine.leases[ask.lease], self.holders[ask.lease] = (ask, self._now), engine

    def _take_back(self, engine: Engine, lease: str) -> None:
        del engine.leases[lease]
        self.holders.pop(lease, None)
        self._touched_engines.append(engine)
        if engine.state == "unstable":
            self._touched_nodes[engine.node] = None

    def _release(self, lease: str) -> None:
        self._withdraw(lease)
        if engine := self.holders.get(lease):
            self._take_back(engine, lease)

    def _withdraw(self, lease: str) -> None:
        if waiting := self.waiting.pop(lease, None):
            self._queue.discard(lease)
            self._keepers.discard(lease)
            if waiting.keeps:
                waiting.keeps.kept_for = None
                self._touched_engines.append(waiting.keeps)

    def _move(self, engine: Engine, state: State) -> None:
        """Change an engine's state. The requests that waited for just this engine look for another."""
        self._states[engine.state] -= 1
        self._states[state] += 1
        engine.state, engine.since = state, self._now
        self._vacancies.discard(engine.name)
        if state == "healthy":
            self._touched_engines.append(engine)
        for lease in [*([] if engine.kept_for is None else [engine.kept_for]), *self._queue.at(engine.name)]:
            self._unplaced.append(self.waiting[lease].ask)
            self._withdraw(lease)

    def _terminate(self, engine: Engine, why: Why) -> None:
        self._actions.append(Terminate(engine.name, why, tuple(engine.leases)))
        self._move(engine, "terminated")
        for lease in engine.leases:
            self.holders.pop(lease, None)
        engine.leases = {}

    def _forget(self, engine: Engine) -> None:
        del self.engines[engine.name], self._on_node[engine.node][engine.name]
        if not self._on_node[engine.node]:
            del self._on_node[engine.node]
        self._states[engine.state] -= 1
        self._actions.append(Forget(engine.name))
