"""Scans."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable
from pyiceberg.table import StaticTable

import bulkfence
from benchmarks import lineitem, peers
from benchmarks.formats import FORMATS, READERS, external, sources
from benchmarks.harness import Bench, Contender
from benchmarks.lineitem import column_list


def drain(batches: Iterable[pa.RecordBatch | pa.Table]) -> tuple[int, int]:
    """All that a scan's reader does: count the rows, and add up one column so that contenders can be compared."""
    rows = total = 0
    for batch in batches:
        rows, total = rows + len(batch), total + (pc.sum(batch["l_partkey"]).as_py() or 0)
    return rows, total


def scanning(name: str, batches: Callable[[], Iterable], rounds: int | None = None) -> Contender:
    return Contender(name, lambda: drain(batches()), rounds=rounds)


def our_scan(db: bulkfence.Database, location: Path | str, format_: str) -> Contender:
    name = external(db, location, format_)
    return scanning("bulkfence", lambda: db.scan(name))


def scan(bench: Bench) -> None:
    """Streaming lineitem to the caller as Arrow, from each format."""

    def ray_data(path: Path) -> Iterable[pa.Table]:
        return peers.quiet_ray_data().read_parquet(str(path)).iter_batches(batch_size=None, batch_format="pyarrow")

    with bench.connect() as db:
        for format_, (title, scale, path) in sources(bench, *FORMATS).items():
            readers = READERS[format_] | ({"Ray Data": ray_data} if format_ == "parquet" else {})
            bench.compare(
                f"Scan lineitem at scale {scale:g}, {title}",
                our_scan(db, path, format_),
                *(scanning(name, functools.partial(read, path)) for name, read in readers.items()),
            )


def tables(bench: Bench) -> None:
    """Streaming lineitem from a Delta table and from an Iceberg table."""

    def iceberg(location: str) -> Iterable[pa.RecordBatch]:
        newest = max(Path(location).glob("metadata/*.metadata.json"))
        return StaticTable.from_metadata(str(newest)).scan().to_arrow_batch_reader()

    readers = {
        "Delta": ("deltalake", lambda location: DeltaTable(location).to_pyarrow_dataset().to_batches()),
        "Iceberg": ("PyIceberg", iceberg),
    }
    with bench.connect() as db:
        for kind, (peer, read) in readers.items():
            peers.fresh_table(db, "stored", column_list(), f"USING {kind}")
            location = db.load(lineitem.clean(bench.folder, bench.scale), into="stored").location
            bench.compare(
                f"Scan lineitem at scale {bench.scale:g}, {kind}",
                scanning("bulkfence", lambda: db.scan("stored")),
                scanning(peer, functools.partial(read, location)),
            )


def small_engine(bench: Bench) -> None:
    """A scan of a table ten times the size of the engines' memory limit."""
    source = lineitem.stored_as(bench.folder, 2, "jsonl")
    with bench.connect(engine_memory="384MiB") as db:
        pids = [engine.pid for engine in db.engines()]
        rows, _ = our_scan(db, source, "jsonl").run()
        lost = len(set(pids) - {engine.pid for engine in db.engines() if engine.state == "healthy"})
    times = source.stat().st_size / (384 << 20)
    bench.note("Scan with engine_memory=384MiB", f"{rows:,} rows from {times:.1f} times the limit; {lost} engines lost")
