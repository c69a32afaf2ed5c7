"""TPC-H's lineitem table, made by tpchgen-cli and kept between runs."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.orc

MONEY = "DECIMAL(15,2)"
COLUMNS = {
    "l_orderkey": "BIGINT", "l_partkey": "BIGINT", "l_suppkey": "BIGINT", "l_linenumber": "INTEGER",
    "l_quantity": MONEY, "l_extendedprice": MONEY, "l_discount": MONEY, "l_tax": MONEY,
    "l_returnflag": "VARCHAR", "l_linestatus": "VARCHAR",
    "l_shipdate": "DATE", "l_commitdate": "DATE", "l_receiptdate": "DATE",
    "l_shipinstruct": "VARCHAR", "l_shipmode": "VARCHAR", "l_comment": "VARCHAR",
}  # fmt: skip
_WIDTHS = (10, 8, 7, 2, 6, 10, 5, 5, 1, 1, 10, 10, 10, 18, 8, 44)
FIXED_FIELDS = {name: (1 + sum(_WIDTHS[:place]), _WIDTHS[place]) for place, name in enumerate(COLUMNS)}
"""Each column's first character and width in fixed-width text."""
POSITIONS = ",".join(f"{name}={first}-{first + width - 1}" for name, (first, width) in FIXED_FIELDS.items())
_AVRO_TYPES = {
    "BIGINT": "long", "INTEGER": "int", "VARCHAR": "string", "DATE": {"type": "int", "logicalType": "date"},
    MONEY: {"type": "bytes", "logicalType": "decimal", "precision": 15, "scale": 2},
}  # fmt: skip


def column_list(columns: dict[str, str] = COLUMNS) -> str:
    return ", ".join(f"{name} {type_}" for name, type_ in columns.items())


def arrow_schema(columns: dict[str, str] = COLUMNS) -> pa.Schema:
    casts = ", ".join(f"CAST(NULL AS {type_}) AS {name}" for name, type_ in columns.items())
    return duckdb.sql(f"SELECT {casts}").to_arrow_table().schema


def cached(path: Path, make: Callable[[Path], object]) -> Path:
    if not path.exists():
        draft = path.with_name(f"draft-{os.getpid()}-{path.name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        make(draft)
        draft.rename(path)
    return path


def clean(folder: Path, scale: float) -> Path:
    def generate(path: Path) -> None:
        command = [Path(sys.executable).with_name("tpchgen-cli"), "csv", f"-s{scale}", "--tables=lineitem", "--stdout"]
        with path.open("wb") as output:
            subprocess.run(command, stdout=output, check=True)

    return cached(folder / f"lineitem-{scale:g}.csv", generate)


def gzipped(folder: Path, scale: float) -> Path:
    def compress(path: Path) -> None:
        with path.open("wb") as output:
            subprocess.run(["gzip", "-1c", clean(folder, scale)], stdout=output, check=True)

    return cached(folder / f"lineitem-{scale:g}.csv.gz", compress)


def rewritten(folder: Path, scale: float, name: str, change: Callable[[int, bytes], bytes]) -> Path:
    """`change` gets each line with its number. The header's is 0."""

    def write(path: Path) -> None:
        with clean(folder, scale).open("rb") as lines, path.open("wb") as output:
            output.writelines(change(number, line) for number, line in enumerate(lines))

    return cached(folder / f"lineitem-{scale:g}-{name}.csv", write)


def dirty(folder: Path, scale: float, percent: int = 1) -> Path:
    """A third of the bad rows each have a letter in a number, a day that does not exist, and no last field."""
    every = 100 // percent

    def spoil(number: int, line: bytes) -> bytes:
        if number % every != every - 1:
            return line
        fields = line.split(b",", 15)
        match number // every % 3:
            case 0:
                fields[1] += b"x"
            case 1:
                fields[10] = b"1995-02-30"
            case _:
                return b",".join(fields[:15]) + b"\n"
        return b",".join(fields)

    return rewritten(folder, scale, f"{percent}-percent-bad", spoil)


def stored_as(folder: Path, scale: float, format_: str) -> Path:
    """The clean file in another format, as a tool other than bulkfence writes it."""
    if format_ == "csv":
        return clean(folder, scale)

    def write(path: Path) -> None:
        query = f"FROM read_csv('{clean(folder, scale)}', columns = {COLUMNS})"
        if format_ == "orc":
            pyarrow.orc.write_table(duckdb.sql(query).to_arrow_table(), path, compression="zstd")
        elif format_ == "avro":
            fields = [{"name": name, "type": ["null", _AVRO_TYPES[type_]]} for name, type_ in COLUMNS.items()]
            rows = (row for batch in duckdb.sql(query).to_arrow_reader(1 << 14) for row in batch.to_pylist())
            with path.open("wb") as file:
                schema = {"type": "record", "name": "lineitem", "fields": fields}
                fastavro.writer(file, schema, rows, "snappy", sync_interval=64_000)  # as Spark does
        elif format_ == "fixed":
            cells = " || ".join(f"rpad({name}::VARCHAR, {width}, ' ')" for name, (_, width) in FIXED_FIELDS.items())
            duckdb.sql(f"COPY ({query} SELECT {cells}) TO '{path}' (FORMAT csv, HEADER false, QUOTE '', SEP '|')")
        else:
            options = "FORMAT json" if format_ == "jsonl" else "FORMAT parquet, COMPRESSION zstd"
            duckdb.sql(f"COPY ({query}) TO '{path}' ({options})")

    return cached(folder / f"lineitem-{scale:g}.{format_}", write)
