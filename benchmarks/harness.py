"""Times contenders in turn, checks that they agree, and prints ratios."""

import gc
import os
import shutil
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

import bulkfence


@dataclass
class Contender:
    name: str
    run: Callable[[], Any]
    """The timed part."""
    check: Callable[[Any], Any] = lambda result: result
    """From what `run` returned to a value that all contenders must share."""
    prepare: Callable[[], Any] = lambda: None
    rounds: int | None = None


@dataclass
class Bench:
    folder: Path
    """Where inputs are kept between runs."""
    scratch_folder: Path
    scale: float
    rounds: int
    only: str = ""
    results: list[dict] = field(default_factory=list)

    def scratch(self, name: str) -> Path:
        """An empty folder."""
        path = self.scratch_folder / name
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        return path

    def connect(self, **settings: Any) -> bulkfence.Database:
        db = bulkfence.connect(self.scratch("home"), **settings)
        db.engines()
        return db

    def wants(self, title: str) -> bool:
        return self.only.lower() in title.lower()

    def compare(self, title: str, ours: Contender, *peers: Contender) -> None:
        """Rounds are interleaved, so that a slow minute of the machine falls on all alike."""
        if not self.wants(title):
            return
        contenders = [ours, *peers]
        seconds: dict[str, list[float]] = {each.name: [] for each in contenders}
        outcomes = {}
        for round_ in range(self.rounds):
            for each in contenders:
                if round_ < (each.rounds or self.rounds):
                    each.prepare()
                    gc.collect()
                    os.sync()  # or a contender would wait for the disk to take the last one's files
                    began = time.perf_counter()
                    result = each.run()
                    seconds[each.name].append(time.perf_counter() - began)
                    if round_ == 0:
                        outcomes[each.name] = each.check(result)
                    del result
        if any(outcome != outcomes[ours.name] for outcome in outcomes.values()):
            raise SystemExit(f"{title}: the outputs differ: {outcomes}")
        medians = {name: statistics.median(times) for name, times in seconds.items()}
        self.results.append({"title": title, "seconds": medians})
        print(f"\n{title}")
        for name, median in medians.items():
            ratio = "" if name == ours.name else f"{median / medians[ours.name]:6.2f}x ours"
            print(f"  {name:46} {median:7.2f} s  {ratio}", flush=True)

    def note(self, title: str, text: str) -> None:
        self.results.append({"title": title, "note": text})
        print(f"\n{title}\n  {text}", flush=True)


def fingerprint(rows: Any) -> tuple[int, int]:
    """The count and an order-free hash of a folder of Parquet files, or of an Arrow stream."""
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        if isinstance(rows, str | Path):
            files = [str(path) for path in Path(rows).rglob("*.parquet") if "_delta_log" not in path.parts]
            rows = connection.read_parquet(files, hive_partitioning=False)
        connection.register("found", rows)
        return connection.execute("SELECT count(*), sum(hash(*COLUMNS(*))) FROM found").fetchall()[0]


def size_of(folder: str | Path) -> int:
    return sum(path.stat().st_size for path in Path(folder).rglob("*.parquet"))


def stored_bytes(folder: str | Path) -> int:
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def seconds_of(run: Callable[[], Any], rounds: int, prepare: Callable[[], Any] = lambda: None) -> float:
    times = []
    for _ in range(rounds):
        prepare()
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return statistics.median(times)
