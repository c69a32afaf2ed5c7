"""How each contender loads delimited text into zstd Parquet."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import bulkfence
from benchmarks.harness import Bench, Contender, fingerprint
from benchmarks.lineitem import COLUMNS, arrow_schema, column_list

BULKFENCE = str(Path(sys.executable).with_name("bulkfence"))


def fresh_table(db: bulkfence.Database, name: str, body: str, clauses: str = "") -> None:
    db.sql(f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({body}) {clauses}")


def our_load(
    db: bulkfence.Database, source: Path, columns: dict[str, str] = COLUMNS, name: str = "bulkfence", **options: Any
) -> Contender:
    return Contender(
        name,
        lambda: db.load(source, into="loaded", **options),
        lambda report: fingerprint(report.location),
        lambda: fresh_table(db, "loaded", column_list(columns)),
    )


def our_command(bench: Bench, source: Path, name: str = "bulkfence load, whole command, cold") -> Contender:
    ddl = bench.scratch("ddl") / "lineitem.sql"
    ddl.write_text(f"CREATE TABLE lineitem ({column_list()})")
    home = bench.scratch("command-home")
    command = [BULKFENCE, "load", source, "--into", "lineitem", "--ddl", ddl, "--home", home, "--json"]
    return Contender(
        name,
        lambda: subprocess.run(command, capture_output=True, check=True).stdout,
        lambda output: fingerprint(json.loads(output)["location"]),
        lambda: bench.scratch("command-home"),
    )


def into_folder(bench: Bench, name: str, write: Any, rounds: int | None = None) -> Contender:
    """`write` gets an empty folder."""
    folder = bench.scratch(name.split()[0].strip(",").lower())
    return Contender(
        name, lambda: write(folder), lambda _: fingerprint(folder), lambda: bench.scratch(folder.name), rounds
    )


def duckdb_copy(source: Path, target: Path, columns: dict[str, str] = COLUMNS, partition_by: str = "") -> str:
    reader = f"read_csv('{source}', columns = {columns}, header = true, auto_detect = false, store_rejects = true)"
    if partition_by:
        return f"COPY (FROM {reader}) TO '{target}' (FORMAT parquet, COMPRESSION zstd, PARTITION_BY {partition_by})"
    return f"COPY (FROM {reader}) TO '{target}/rows.parquet' (COMPRESSION zstd)"


def run_in_duckdb(statements: str) -> None:
    with duckdb.connect() as connection:
        connection.execute(f"SET enable_progress_bar = false; {statements}")


def duckdb_load(bench: Bench, source: Path, columns: dict[str, str] = COLUMNS) -> Contender:
    return into_folder(
        bench, "DuckDB, store_rejects", lambda folder: run_in_duckdb(duckdb_copy(source, folder, columns))
    )


def duckdb_process(bench: Bench, source: Path) -> Contender:
    def run(folder: Path) -> None:
        script = "import duckdb, sys; duckdb.execute(sys.argv[1])"
        subprocess.run([sys.executable, "-c", script, duckdb_copy(source, folder)], check=True, capture_output=True)

    return into_folder(bench, "DuckDB, whole process", run)


def polars_load(bench: Bench, source: Path, has_bad_rows: bool) -> Contender:
    schema = pl.from_arrow(arrow_schema().empty_table()).schema

    def run(folder: Path) -> None:
        rows = pl.scan_csv(source, schema=schema, ignore_errors=has_bad_rows)
        (rows.drop_nulls() if has_bad_rows else rows).sink_parquet(folder / "rows.parquet", compression="zstd")

    return into_folder(bench, "Polars (keeps no rejects)", run)


def ray_data_load(bench: Bench, source: Path, has_bad_rows: bool) -> Contender:
    """Ray Data stops at a bad value, so the two columns that have them are read as text and checked afterwards."""
    schema = arrow_schema()
    types = {field.name: field.type for field in schema}
    if has_bad_rows:
        types |= {"l_partkey": pa.string(), "l_shipdate": pa.string()}

    def drop_bad(rows: pa.Table) -> pa.Table:
        good = pc.and_(pc.utf8_is_digit(rows["l_partkey"]), pc.invert(pc.ends_with(rows["l_shipdate"], "02-30")))
        return rows.filter(good).cast(schema)

    def run(folder: Path) -> None:
        rows = quiet_ray_data().read_csv(
            str(source),
            convert_options=pyarrow.csv.ConvertOptions(column_types=types),
            parse_options=pyarrow.csv.ParseOptions(invalid_row_handler=(lambda _: "skip") if has_bad_rows else None),
        )
        rows = rows.map_batches(drop_bad, batch_format="pyarrow", batch_size=None) if has_bad_rows else rows
        rows.write_parquet(str(folder), compression="zstd")

    return into_folder(bench, "Ray Data (keeps no rejects)", run, rounds=1)


def quiet_ray_data() -> Any:
    import logging

    import ray.data

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    ray.data.DataContext.get_current().enable_progress_bars = False
    return ray.data
