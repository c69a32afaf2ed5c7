"""Loading lineitem from CSV."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks import lineitem, peers
from benchmarks.harness import Bench, fingerprint, seconds_of, size_of
from bulkfence.formats.base import detect_source
from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.binary.parquet_writer import write_parquet
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.source import Piece
from bulkfence.ledger.catalog import Catalog
from bulkfence.storage import Storage
from bulkfence.tables.lineage import LINEAGE_COLUMNS
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.work.read.piece_rows import PieceRows


def load(bench: Bench) -> None:
    """lineitem, clean and with 1% bad rows, on a running cluster."""
    sources = {
        "clean": lineitem.clean(bench.folder, bench.scale),
        "1% bad rows": lineitem.dirty(bench.folder, bench.scale),
    }
    with bench.connect() as db:
        db.load(lineitem.dirty(bench.folder, 0.1), into=_fresh(db))
        for name, source in sources.items():
            is_dirty = name != "clean"
            bench.compare(
                f"Load lineitem at scale {bench.scale:g}, {name}",
                peers.our_load(db, source),
                peers.duckdb_load(bench, source),
                peers.polars_load(bench, source, is_dirty),
                peers.ray_data_load(bench, source, is_dirty),
            )
        ours, theirs = size_of(db.status()[0].location), size_of(bench.scratch_folder / "duckdb")
        bench.note("Size of the table", f"{ours / 1e6:.0f} MB, {ours / theirs:.2f}x DuckDB's")


def lineage(bench: Bench) -> None:
    """lineitem into a table with the four lineage columns, beside one without."""
    source = lineitem.clean(bench.folder, bench.scale)
    body = lineitem.column_list(lineitem.COLUMNS | {column.name: str(column.type) for column in LINEAGE_COLUMNS})

    def count(location: str) -> int:
        return fingerprint(location)[0]

    with bench.connect() as db:
        db.load(lineitem.dirty(bench.folder, 0.1), into=_fresh(db))
        bench.compare(
            f"Load lineitem at scale {bench.scale:g}, with lineage columns",
            peers.our_load(db, source, name="without", check=count),
            peers.our_load(db, source, body, name="with", check=count),
        )


def floor(bench: Bench) -> None:
    """The load of lineitem beside its Parquet write alone, of rows that are already decoded and in memory."""
    source, threads = lineitem.clean(bench.folder, bench.scale), os.cpu_count() or 1
    parse_options, storage = ParseOptions(), Storage()
    with bench.connect() as db, ThreadPoolExecutor(threads) as pool:
        columns, file = Catalog(db._home).get(_fresh(db)).columns, storage.at(str(source)).stat(str(source))
        stored = StoredContent(storage, file)
        found = detect_source(stored, file, columns, parse_options)
        batches = PieceRows(
            stored, found, Piece(found.begin.offset), ReadSpec(columns, parse_options, compact=True), {}, ()
        )
        tables = [batch.rows for batch in batches]

        def write(folder: Path) -> None:
            list(
                pool.map(lambda n: write_parquet(f"{folder}/{n}.parquet", tables[n::threads], columns), range(threads))
            )

        bench.compare(
            f"Load lineitem at scale {bench.scale:g}, beside its write",
            peers.our_load(db, source),
            peers.into_folder(bench, "pyarrow, the Parquet write alone", write),
            peers.duckdb_load(bench, source),
        )


def cold(bench: Bench) -> None:
    """The whole command, with Ray's start and end."""
    source = lineitem.clean(bench.folder, bench.scale)
    title = f"Whole command, lineitem at scale {bench.scale:g}"
    bench.compare(title, peers.our_command(bench, source), peers.duckdb_process(bench, source))


def memory(bench: Bench) -> None:
    """The time and an engine's peak resident memory, for a file and for one ten times as large."""
    peaks = []
    for scale in (bench.scale / 5, bench.scale * 2):
        source = lineitem.dirty(bench.folder, scale)
        with bench.connect() as db:
            seconds = seconds_of(lambda path=source: db.load(path, into="lineitem"), 3, lambda: _fresh(db))
            peak = max(peak_memory(engine.pid) for engine in db.engines())
        peaks.append(f"{peak / 2**20:.0f} MiB and {seconds:.2f} s for {source.stat().st_size / 1e9:.2f} GB")
    bench.note("Peak memory of an engine, 1% bad rows", "; ".join(peaks))


def rejects(bench: Bench) -> None:
    """The same for a load of nothing but rejects, and for one of ten times as many."""
    peaks = []
    for count in (10**6, 10**7):
        source = bench.scratch("rejects") / "in.csv"
        source.write_bytes(b"id,note\n1,good\n" + b"not a number,some text beside it\n" * count)
        with bench.connect() as db:
            db.sql("CREATE TABLE t (id INT, note VARCHAR)")
            report = db.load(source, into="t", max_rejects="unlimited")
            peak = max(peak_memory(engine.pid) for engine in db.engines())
        peaks.append(f"{peak / 2**20:.0f} MiB and {report.seconds:.1f} s for {report.input_rejected:,}")
    bench.note("Peak memory of an engine, by rejects", "; ".join(peaks))


def _fresh(db) -> str:
    peers.fresh_table(db, "lineitem", lineitem.column_list())
    return "lineitem"


def peak_memory(pid: int) -> int:
    with open(f"{psutil.PROCFS_PATH}/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
