"""The pool's rules, under random events."""

from collections import Counter

import pytest

from bulkfence.engines.messages import LeaseRequest
from bulkfence.engines.pool import rules
from bulkfence.engines.pool.events import (
    Died,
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
)
from bulkfence.engines.pool.rules import Pool

MOVES = {
    None: {"starting"},
    "starting": {"starting", "healthy", "unstable", "terminated"},
    "healthy": {"healthy", "unstable", "terminated"},
    "unstable": {"unstable", "terminated"},
    "terminated": {"terminated", None},
}


class World:
    """Plays the controller, and checks after each step what must always hold."""

    def __init__(self, engines, max_engines, nodes=("a",), cool_down=10):
        self.pool, self.now, self.limits = (
            Pool(cool_down, drain_seconds=60),
            0.0,
            dict.fromkeys(nodes, (engines, max_engines)),
        )
        self.asks, self.answers, self.processes, self.ended = {}, {}, {}, {}
        self.send(Nodes(self.limits))

    def send(self, event):
        before = {name: engine.state for name, engine in self.pool.engines.items()}
        if isinstance(event, LeaseRequest):
            self.asks[event.lease] = event
        if isinstance(event, Gone):
            self.processes.pop(event.engine, None)
        actions = self.pool.step(event, self.now)
        for action in actions:
            self.check(action, before, event)
        after = {name: engine.state for name, engine in self.pool.engines.items()}
        for name in before.keys() | after.keys():
            assert after.get(name) in MOVES[before.get(name)]
        assert before.keys() - after.keys() == {action.engine for action in actions if isinstance(action, Forget)}
        assert self.pool.waiting.keys() == self.asks.keys() - self.answers.keys()
        for lease in self.pool.waiting:
            self.check_must_wait(self.asks[lease])
        assert self.pool.holders == {lease: engine for engine in self.pool.engines.values() for lease in engine.leases}
        for engine in self.pool.engines.values():
            held = [ask for ask, _ in engine.leases.values()]
            assert (
                len({ask.owner for ask in held}) == len(held) <= (1 if any(ask.alone for ask in held) else rules.SLOTS)
            )
        return actions

    def check_must_wait(self, ask):
        """Goes through all engines, as the rules do not."""
        choices = [self.pool.engines[name] for name in self.named("healthy")]
        choices = [engine for engine in choices if ask.node in (None, engine.node)]
        for engine in [engine for engine in choices if engine.name == ask.prefer] or choices:
            held = [other for other, _ in engine.leases.values()]
            assert held, "an engine is idle"
            if engine.kept_for is None and not ask.alone:
                assert len(held) == rules.SLOTS or any(other.alone or other.owner == ask.owner for other in held)
            assert engine.kept_for is None or self.pool.waiting[engine.kept_for].ask.alone

    def check(self, action, before, event):
        match action:
            case Start(name, node):
                self.processes[name] = node
                wanted, most = self.pool.nodes[node]
                cooling = {
                    other
                    for other, (place, at) in self.ended.items()
                    if place == node and self.now - at < self.pool.cool_down
                }
                alive = {other for other, place in self.processes.items() if place == node}
                assert len(alive) <= wanted, "a replacement waits until the old process is gone"
                assert len(alive | cooling) <= most
            case Terminate(name, why):
                self.ended[name] = self.pool.engines[name].node, self.now
                assert why == "died" or before[name] == "unstable" or event == Troubled(name)
            case Grant(lease, name):
                engine = self.pool.engines[name]
                assert engine.state == "healthy" and self.asks[lease].node in (None, engine.node)
                assert self.answers.setdefault(lease, action) is action
            case Refuse(lease):
                ask = self.asks[lease]
                is_gone = ask.node not in (None, *self.pool.nodes)
                assert ask.new or is_gone or self.pool.failed_starts >= rules.MOST_FAILED_STARTS
                assert not [
                    engine
                    for engine in self.pool.engines.values()
                    if engine.state == "healthy" and ask.node in (None, engine.node)
                ]
                assert self.answers.setdefault(lease, action) is action

    def named(self, *states):
        return [name for name, engine in self.pool.engines.items() if engine.state in states]

    def settle(self):
        for name in self.named("terminated"):
            self.send(Gone(name))
        for name in self.named("starting"):
            self.send(Seen(name))


@pytest.mark.parametrize("repeat", range(2))
def test_invariants_hold_and_the_pool_recovers_by_itself(repeat, effort, draw):
    happened = Counter()
    for _ in range(20 * effort):
        engines = draw.randint(1, 3)
        world = World(engines, engines + draw.randint(0, 3), "ab"[: draw.randint(1, 2)])
        for number in range(150):
            world.now += draw.choice([0, 0, 0, 0.1, 1, 7])
            name = draw.choice(list(world.pool.engines) or ["unknown"])
            held = tuple(ask for ask, _ in world.pool.engines[name].leases.values()) if name != "unknown" else ()
            ask = LeaseRequest(
                str(number),
                draw.choice("xyz"),
                draw.choice([None, "a"]),
                draw.random() < 0.3,
                draw.random() < 0.1,
                draw.choice([None, None, name]),
            )
            events = [ask, ask, ask, Seen(name, held), Seen(name, held), Seen(name), Troubled(name), Died(name)]
            events += [Nodes({node: limits for node, limits in world.limits.items() if draw.random() < 0.9})]
            events += [Gone(gone) for gone in world.named("terminated")]
            events += [Release(open_ask.lease) for open_ask in held]
            happened.update(type(action) for action in world.send(draw.choice(events)))
        for _ in range(200):  # nothing more goes wrong, and every client dies
            world.now += 11
            world.send(Nodes(world.limits))
            world.settle()
            for name in world.named("healthy", "unstable"):
                world.send(Seen(name))
        assert world.answers.keys() == world.asks.keys()
        assert len(world.named("healthy")) == len(world.pool.engines) == engines * len(world.limits)
    assert happened.keys() == {Grant, Refuse, Start, Terminate, Forget}


def test_two_losses_within_the_cool_down_leave_no_room():
    world = World(engines=1, max_engines=2)
    for lease in ("first", "second"):
        world.settle()
        (grant,) = world.send(LeaseRequest(lease, lease, new=True))
        world.send(Died(grant.engine))
    world.settle()
    assert world.send(LeaseRequest("third", "third", new=True)) == [Refuse("third")]
    assert world.send(LeaseRequest("under way", "load")) == []
    world.now += 10
    world.send(Nodes(world.limits))
    world.settle()
    assert isinstance(world.answers["under way"], Grant)


def test_an_unstable_engine_finishes_its_work_unless_a_new_request_needs_its_place():
    world = World(engines=1, max_engines=3)
    world.settle()
    (grant,) = world.send(LeaseRequest("bystander", "scan"))
    assert world.send(Troubled(grant.engine)) == world.send(LeaseRequest("under way", "load")) == []
    assert world.send(LeaseRequest("new", "other", new=True)) == [Terminate(grant.engine, "needed", ("bystander",))]
    world.settle()
    assert world.answers["new"].engine == world.answers["under way"].engine != grant.engine


def test_a_small_scan_does_not_queue_behind_a_load():
    world = World(engines=2, max_engines=4)
    world.settle()
    for split in range(10):
        world.send(LeaseRequest(f"split {split}", "load"))
    assert [type(action) for action in world.send(LeaseRequest("scan", "scan", new=True))] == [Grant]


def test_a_request_that_must_be_alone_is_not_overtaken_and_takes_the_first_engine_to_fall_idle():
    world = World(engines=2, max_engines=4)
    world.settle()
    for lease in ("one", "two"):
        world.send(LeaseRequest(lease, "load"))
    assert world.send(LeaseRequest("alone", "rogue", alone=True)) == []
    (other,) = world.send(LeaseRequest("scan 1", "scan 1"))
    assert world.send(LeaseRequest("scan 2", "scan 2")) == [], "the engine with room is kept"
    assert world.send(Release("scan 1")) == [Grant("scan 2", other.engine)]
    world.send(Release("scan 2"))
    (last,) = world.pool.engines[other.engine].leases
    assert world.send(Release(last)) == [Grant("alone", other.engine)]
    assert [type(action) for action in world.send(LeaseRequest("scan 3", "scan 3"))] == [Grant]


def test_loads_that_wait_take_turns_and_each_keeps_its_order():
    world = World(engines=1, max_engines=4)
    world.settle()
    for lease in ("long", "short", "a1", "a2", "a3", "b1", "b2"):
        world.send(LeaseRequest(lease, lease[0]))
    served = ["short"]
    while world.pool.waiting:
        served += [grant.lease for grant in world.send(Release(served[-1]))]
    assert served == ["short", "a1", "b1", "a2", "b2", "a3"]


def test_a_request_waits_for_the_engine_that_it_prefers_while_that_is_healthy():
    world = World(engines=2, max_engines=4)
    world.settle()
    (first,) = world.send(LeaseRequest("first", "load"))
    assert world.send(LeaseRequest("second", "load", prefer=first.engine)) == []
    (second,) = world.send(Troubled(first.engine))
    assert second.lease == "second" and second.engine != first.engine
