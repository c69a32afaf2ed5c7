"""What the parts that a cluster has only one of can bear."""

import itertools
import os
import signal
import time

import psutil
import ray

from benchmarks.harness import Bench, seconds_of
from bulkfence.engines.messages import LeaseRequest
from bulkfence.engines.pool import rules


def controller(bench: Bench) -> None:
    """Leases a second, acknowledgements a second, and how soon a lost engine's successor serves."""
    with bench.connect() as db:
        pool, numbers = db._pool(), itertools.count()

        def lease_each(count: int = 500) -> None:
            for _ in range(count):
                asks = [LeaseRequest(f"lease {next(numbers)}", f"owner {owner}") for owner in range(2)]
                leases = ray.get([pool.cluster.controller.acquire.remote(ask) for ask in asks])
                for ask, lease in zip(asks, leases, strict=True):
                    pool.cluster.controller.finished.remote(lease.engine, ask.lease, None, "load", 0.0)

        def keep_each() -> None:
            sink, batch = pool.cluster.sink().actor, os.urandom(1 << 16)
            urls = [f"{db.home}/sink/{next(numbers)}" for _ in range(500)]
            assert not any(ray.get([sink.keep.remote(pool.home.storage, url, batch, time.time()) for url in urls]))

        def serve_again() -> None:
            lost = {each.pid for each in db.engines() if each.state == "healthy"}
            os.kill(min(lost), signal.SIGKILL)
            while not {each.pid for each in db.engines() if each.state == "healthy"} - lost:
                time.sleep(0.02)

        bench.note("Controller", f"{1000 / seconds_of(lease_each, 3):,.0f} leases a second, taken and given back")
        bench.note("Sink", f"{500 / seconds_of(keep_each, 3):,.0f} acknowledged batches of 64 KiB a second")
        bench.note("From an engine's SIGKILL until its successor is healthy", f"{seconds_of(serve_again, 2):.1f} s")
    for nodes, each in ((1, 2), (10, 8), (100, 8)):
        bench.note(
            f"The pool's rules for {nodes * each} engines", f"{_lease_seconds(nodes, each) * 1e3:.2f} ms a lease"
        )


def _lease_seconds(nodes: int, each: int) -> float:
    """With every other engine busy."""
    limits = rules.Nodes({f"node {number}": (each, each) for number in range(nodes)})
    pool, _ = rules.step(rules.Pool(30, 120), limits, 0)
    for event in [*map(rules.Seen, pool.engines), *(LeaseRequest(name, "load") for name in list(pool.engines)[1:])]:
        pool, _ = rules.step(pool, event, 0)
    return seconds_of(
        lambda: rules.step(rules.step(pool, LeaseRequest("one", "load"), 0)[0], rules.Release("one"), 0), 21
    )


def splits(bench: Bench) -> None:
    """The driver's cost for 5,000 splits for each unit of scale, of one record each."""
    count, source = int(5000 * bench.scale), bench.scratch("splits") / "in.csv"
    source.write_text("text\n" + "".join(f"{number:099}\n" for number in range(count)))
    with bench.connect() as db:
        db.sql("CREATE TABLE t (text VARCHAR)")
        driver, began, before = psutil.Process(), time.perf_counter(), time.process_time()
        memory = driver.memory_info().rss
        assert db.load(source, into="t", split_size=100).affected == count
        spent, grown = time.process_time() - before, driver.memory_info().rss - memory
        text = f"{time.perf_counter() - began:.0f} s in all; the driver took {spent:.1f} s of CPU and {grown / 2**20:.0f} MiB"
    bench.note(f"A load of {count:,} splits", text)
