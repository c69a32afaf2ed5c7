"""Scanning external tables, and loading JSON Lines."""

from collections.abc import Callable, Iterable
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset as ds

import bulkfence
from benchmarks import lineitem, peers
from benchmarks.harness import Bench, Contender
from benchmarks.lineitem import COLUMNS, column_list


def drain(batches: Iterable[pa.RecordBatch | pa.Table]) -> tuple[int, int]:
    """All that a scan's reader does: count the rows, and add up one column so that contenders can be compared."""
    rows = total = 0
    for batch in batches:
        rows, total = rows + len(batch), total + (pc.sum(batch["l_partkey"]).as_py() or 0)
    return rows, total


def scanning(name: str, batches: Callable[[], Iterable], rounds: int | None = None) -> Contender:
    return Contender(name, lambda: drain(batches()), rounds=rounds)


def our_scan(db: bulkfence.Database, location: Path | str, format_: str, properties: str = "") -> Contender:
    name = f"{format_}_files"
    db.sql(f"""DROP TABLE IF EXISTS {name};
        CREATE EXTERNAL TABLE {name} ({column_list()}) STORED AS {format_} LOCATION '{location}' {properties}""")
    return scanning("bulkfence", lambda: db.scan(name))


def duckdb_scan(reader: str) -> Contender:
    return scanning("DuckDB", lambda: duckdb.connect().sql(f"FROM {reader}").to_arrow_reader(1 << 17))


def scan(bench: Bench) -> None:
    """Streaming lineitem to the caller as Arrow, from CSV and from Parquet."""
    text, parquet = lineitem.clean(bench.folder, bench.scale), lineitem.parquet(bench.folder, bench.scale)
    typed_csv = ds.CsvFileFormat(convert_options=pyarrow.csv.ConvertOptions(column_types=lineitem.arrow_schema()))
    with bench.connect() as db:
        bench.compare(
            f"Scan lineitem at scale {bench.scale:g}, CSV",
            our_scan(db, text, "csv"),
            scanning("pyarrow.dataset", lambda: ds.dataset(text, format=typed_csv).to_batches()),
            duckdb_scan(f"read_csv('{text}', columns = {COLUMNS}, header = true, auto_detect = false)"),
        )
        bench.compare(
            f"Scan lineitem at scale {bench.scale:g}, Parquet",
            our_scan(db, parquet, "parquet"),
            scanning("pyarrow.dataset, in process", lambda: ds.dataset(parquet).to_batches()),
            scanning(
                "Ray Data",
                lambda: (
                    peers.quiet_ray_data()
                    .read_parquet(str(parquet))
                    .iter_batches(batch_size=None, batch_format="pyarrow")
                ),
                rounds=2,
            ),
        )


def jsonl(bench: Bench) -> None:
    """Loading lineitem from JSON Lines."""
    source = lineitem.json_lines(bench.folder, bench.scale)
    copy = f"COPY (FROM read_json('{source}', columns = {COLUMNS}, format = 'newline_delimited'))"
    with bench.connect() as db:
        bench.compare(
            f"Load lineitem at scale {bench.scale:g}, JSON Lines",
            peers.our_load(db, source),
            peers.into_folder(
                bench,
                "DuckDB (keeps no rejects)",
                lambda folder: peers.run_in_duckdb(f"{copy} TO '{folder}/rows.parquet' (COMPRESSION zstd)"),
            ),
        )


def small_engine(bench: Bench) -> None:
    """A scan of a table ten times the size of the engines' memory limit."""
    source = lineitem.json_lines(bench.folder, 2)
    with bench.connect(engine_memory="384MiB") as db:
        pids = [engine.pid for engine in db.engines()]
        rows, _ = our_scan(db, source, "jsonl").run()
        lost = len(set(pids) - {engine.pid for engine in db.engines() if engine.state == "healthy"})
    times = source.stat().st_size / (384 << 20)
    bench.note("Scan with engine_memory=384MiB", f"{rows:,} rows from {times:.1f} times the limit; {lost} engines lost")
