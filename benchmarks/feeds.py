"""What a feed costs as it goes on."""

import itertools
import queue
import statistics
import threading
import time
from pathlib import Path

import psutil

import bulkfence
from benchmarks.harness import Bench, seconds_of, stored_bytes
from bulkfence.load.job.sources import list_sources
from bulkfence.storage import Storage

_FILES = 100_000
_ROUNDS = 2_000


def _deliver(folder: Path, number: int) -> None:
    temporary = folder / "new.part"
    temporary.write_text(f"id,note\n{number},a file of the feed\n")
    temporary.rename(folder / f"{number:06}.csv")


def many_files(bench: Bench) -> None:
    """A look at a folder of 100,000 loaded files, with nothing new and with one new file."""
    drop, later, numbers = bench.scratch("drop"), bench.scratch("later"), itertools.count(_FILES)
    for number in range(_FILES):
        _deliver(drop, number)
    with bench.connect() as db:
        db.sql("CREATE TABLE t (id BIGINT, note VARCHAR)")
        first = seconds_of(lambda: db.load(drop, into="t"), 1)
        before = stored_bytes(db.home)
        listing = seconds_of(lambda: list_sources(Storage(), [drop]), bench.rounds)
        idle = seconds_of(lambda: db.load(drop, into="t"), bench.rounds)
        by_idle = stored_bytes(db.home) - before
        one = seconds_of(lambda: db.load(drop, into="t"), bench.rounds, lambda: _deliver(drop, next(numbers)))
        by_one = (stored_bytes(db.home) - before) // bench.rounds
        alone = seconds_of(lambda: db.load(later, into="t"), bench.rounds, lambda: _deliver(later, next(numbers)))
        if db.sql("SELECT count(*) AS n FROM t")["n"][0].as_py() != next(numbers):
            raise SystemExit("The table does not have each file once.")
    bench.note(
        f"A folder of {_FILES:,} loaded files",
        f"first load {first:.1f} s; the listing {listing:.2f} s; nothing new {idle:.2f} s and {by_idle:,} bytes stored; "
        f"one new file {one:.2f} s ({one / listing:.2f}x the listing) and {by_one:,} bytes; one in another folder {alone:.2f} s",
    )


def every(bench: Bench) -> None:
    """How soon --every 1s has a dropped file in the table, and its memory over 2,000 rounds that each load one."""
    with bench.connect() as db:
        delays, _ = _feed(db, bench.scratch("drop"), "1s", rounds=20)
        bench.note(
            "--every 1s, from a file to its commit",
            f"median {statistics.median(delays):.2f} s; most {max(delays):.2f} s",
        )
        delays, memory = _feed(db, bench.scratch("drop"), "1ms", rounds=_ROUNDS)
    marks = (_ROUNDS // 10, _ROUNDS // 2, _ROUNDS)
    found = (
        f"after {mark:,}: {memory[mark - 1] >> 20} MiB, {statistics.median(delays[mark - 20 : mark]):.2f} s"
        for mark in marks
    )
    bench.note("The driver's memory and a round's time", "; ".join(found))


def _feed(db: bulkfence.Database, drop: Path, interval: str, rounds: int) -> tuple[list[float], list[int]]:
    db.sql("DROP TABLE IF EXISTS t; CREATE TABLE t (id BIGINT, note VARCHAR)")
    reports = queue.Queue[bulkfence.Report]()
    watch = bulkfence.Watch(on_round=reports.put)
    feed = threading.Thread(target=lambda: db.load(drop, into="t", every=interval, watch=watch))
    feed.start()
    delays, memory = [], []
    try:
        reports.get(timeout=60)
        for number in range(rounds):
            began = time.perf_counter()
            _deliver(drop, number)
            if reports.get(timeout=60).inserted != 1:
                raise SystemExit("A round did not load its file.")
            delays.append(time.perf_counter() - began)
            memory.append(psutil.Process().memory_info().rss)
    finally:
        watch.stop.set()
        feed.join()
    return delays, memory
