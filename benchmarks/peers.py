"""How each contender loads delimited text into zstd Parquet."""

import json
import subprocess
import sys
from collections.abc import Callable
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
DUCKDB = (sys.executable, "-c", "import duckdb, sys; duckdb.execute(sys.argv[1])")


def fresh_table(db: bulkfence.Database, name: str, body: str, clauses: str = "") -> None:
    db.sql(f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({body}) {clauses}")


def our_load(
    db: bulkfence.Database, source: Any, body: str = column_list(), clauses: str = "",
    name: str = "bulkfence", check: Callable[[str], Any] = fingerprint, **options: Any,
) -> Contender:  # fmt: skip
    """`check` gets the table's location."""
    return Contender(
        name,
        lambda: db.load(source, into="loaded", **options),
        lambda report: check(report.location),
        lambda: fresh_table(db, "loaded", body, clauses),
    )


def command(*words: object) -> bytes:
    return subprocess.run(list(map(str, words)), check=True, capture_output=True).stdout


def our_command(bench: Bench, source: Path, name: str = "bulkfence load, whole command, cold") -> Contender:
    ddl = bench.scratch("ddl") / "lineitem.sql"
    ddl.write_text(f"CREATE TABLE lineitem ({column_list()})")
    home = bench.scratch("command-home")
    return Contender(
        name,
        lambda: command(BULKFENCE, "load", source, "--into", "lineitem", "--ddl", ddl, "--home", home, "--json"),
        lambda output: fingerprint(json.loads(output)["location"]),
        lambda: bench.scratch("command-home"),
    )


def into_folder(
    bench: Bench, name: str, write: Callable[[Path], Any], rounds: int | None = None, check: Callable = fingerprint
) -> Contender:
    """`write` gets an empty folder."""
    folder = bench.scratch(name.split()[0].strip(",").lower())
    return Contender(name, lambda: write(folder), lambda _: check(folder), lambda: bench.scratch(folder.name), rounds)


def duckdb_csv(source: Path | str, columns: dict[str, str] = COLUMNS, store_rejects: bool = False) -> str:
    return f"read_csv('{source}', columns = {columns}, header = true, auto_detect = false, {store_rejects=})"


def duckdb_to_parquet(bench: Bench, query: str, name: str = "DuckDB (keeps no rejects)") -> Contender:
    copy = f"COPY ({query}) TO '{{}}/rows.parquet' (COMPRESSION zstd)"
    return into_folder(bench, name, lambda folder: run_in_duckdb(copy.replace("{}", str(folder))))


def duckdb_copy(source: Path, target: Path, columns: dict[str, str] = COLUMNS, partition_by: str = "") -> str:
    reader = duckdb_csv(source, columns, store_rejects=True)
    if partition_by:
        return f"COPY (FROM {reader}) TO '{target}' (FORMAT parquet, COMPRESSION zstd, PARTITION_BY {partition_by})"
    return f"COPY (FROM {reader}) TO '{target}/rows.parquet' (COMPRESSION zstd)"


def run_in_duckdb(statements: str) -> None:
    with duckdb.connect() as connection:
        connection.execute(f"SET enable_progress_bar = false; {statements}")


def duckdb_load(bench: Bench, source: Path, columns: dict[str, str] = COLUMNS) -> Contender:
    return duckdb_to_parquet(bench, f"FROM {duckdb_csv(source, columns, store_rejects=True)}", "DuckDB, store_rejects")


def duckdb_process(bench: Bench, source: Path) -> Contender:
    return into_folder(bench, "DuckDB, whole process", lambda to: command(*DUCKDB, duckdb_copy(source, to)))


def polars_csv(source: Path | str, columns: dict[str, str] = COLUMNS, **options: Any) -> pl.LazyFrame:
    return pl.scan_csv(source, schema=pl.from_arrow(arrow_schema(columns).empty_table()).schema, **options)


def arrow_csv(source: Path) -> pa.Table:
    return pyarrow.csv.read_csv(source, convert_options=pyarrow.csv.ConvertOptions(column_types=arrow_schema()))


def polars_load(bench: Bench, source: Path, has_bad_rows: bool = False, columns: dict[str, str] = COLUMNS) -> Contender:
    def run(folder: Path) -> None:
        rows = polars_csv(source, columns, ignore_errors=has_bad_rows)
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
