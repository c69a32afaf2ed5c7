"""What the parts that a cluster has only one of can bear."""

import itertools
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import ray

from benchmarks.harness import Bench, seconds_of
from bulkfence.engines.messages import LeaseRequest
from support.simulated_pool import SimulatedPool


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

        process = psutil.Process(ray.get(pool.cluster.controller.__ray_call__.remote(lambda _: os.getpid())))
        before, seconds = sum(process.cpu_times()[:2]), seconds_of(lease_each, 3)
        cost = (sum(process.cpu_times()[:2]) - before) / 3000
        bench.note("Controller", f"{1000 / seconds:,.0f} leases a second, and {cost * 1e3:.2f} ms of its CPU for each")
        bench.note("Sink", f"{500 / seconds_of(keep_each, 3):,.0f} acknowledged batches of 64 KiB a second")
        bench.note("From an engine's SIGKILL until its successor is healthy", f"{seconds_of(serve_again, 2):.1f} s")
    for engines in (8, 200, 2000):
        _simulate(bench, engines, seconds=max(20, 8000 // engines))


def _simulate(bench: Bench, engines: int, seconds: int) -> None:
    """The time includes that of the simulated engines and loads, and leaves out Ray's for carrying the calls."""
    spent = 0.0

    @contextmanager
    def timing() -> Iterator[None]:
        nonlocal spent
        before = time.process_time()
        yield
        spent = time.process_time() - before

    counts = SimulatedPool(engines, seed=1).run(seconds, timing)
    rates = ", ".join(f"{counts[name] / seconds:,.1f} {name}" for name in ("leases", "polls", "deaths"))
    cost = f"{spent / counts['leases'] * 1e3:.2f} ms a lease, or {spent / seconds:.0%} of a core"
    bench.note(f"The controller of {engines:,} simulated engines", f"{cost}, for {rates} a second")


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
