"""TPC-H's lineitem table, made by tpchgen-cli and kept between runs."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import duckdb
import pyarrow as pa

MONEY = "DECIMAL(15,2)"
COLUMNS = {
    "l_orderkey": "BIGINT", "l_partkey": "BIGINT", "l_suppkey": "BIGINT", "l_linenumber": "INTEGER",
    "l_quantity": MONEY, "l_extendedprice": MONEY, "l_discount": MONEY, "l_tax": MONEY,
    "l_returnflag": "VARCHAR", "l_linestatus": "VARCHAR",
    "l_shipdate": "DATE", "l_commitdate": "DATE", "l_receiptdate": "DATE",
    "l_shipinstruct": "VARCHAR", "l_shipmode": "VARCHAR", "l_comment": "VARCHAR",
}  # fmt: skip


def column_list(columns: dict[str, str] = COLUMNS) -> str:
    return ", ".join(f"{name} {type_}" for name, type_ in columns.items())


def arrow_schema(columns: dict[str, str] = COLUMNS) -> pa.Schema:
    casts = ", ".join(f"CAST(NULL AS {type_}) AS {name}" for name, type_ in columns.items())
    return duckdb.sql(f"SELECT {casts}").to_arrow_table().schema


def cached(path: Path, make: Callable[[Path], object]) -> Path:
    if not path.exists():
        draft = path.with_name(f"draft-{path.name}")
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


def converted(folder: Path, scale: float, suffix: str, options: str) -> Path:
    def write(path: Path) -> None:
        duckdb.sql(f"COPY (FROM read_csv('{clean(folder, scale)}', columns = {COLUMNS})) TO '{path}' ({options})")

    return cached(folder / f"lineitem-{scale:g}.{suffix}", write)


def parquet(folder: Path, scale: float) -> Path:
    return converted(folder, scale, "parquet", "FORMAT parquet, COMPRESSION zstd")


def json_lines(folder: Path, scale: float) -> Path:
    return converted(folder, scale, "jsonl", "FORMAT json")
