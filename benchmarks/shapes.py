"""Text that does not look like lineitem."""

from pathlib import Path

import duckdb

from benchmarks import lineitem, peers
from benchmarks.harness import Bench, fingerprint
from benchmarks.lineitem import COLUMNS, column_list

_WORDS = "['Grüße', '東京都', 'naïve café', 'Ελλάδα', 'Привет', 'ação']"
# By name: rows for each unit of scale, and each column's type and value in row i.
_GENERATED = {
    "1,000 columns": (
        25_000,
        {
            f"c{n}": (
                ("BIGINT", f"hash(i, {n}) % 100000"),
                ("DECIMAL(9,2)", f"hash(i, {n}) % 100000 / 100"),
                ("VARCHAR", f"'v' || hash(i, {n}) % 500"),
            )[n % 3]
            for n in range(1000)
        },
    ),
    "long quoted text with line breaks": (
        200_000,
        {
            "id": ("BIGINT", "i"),
            "body": (
                "VARCHAR",
                """repeat(md5(i::VARCHAR) || ', she said "so".' || chr(10), (1 + hash(i) % 40)::INT)""",
            ),
        },
    ),
    "random doubles and timestamps": (
        1_500_000,
        {
            **{f"d{n}": ("DOUBLE", f"hash(i, {n}) / 1e15") for n in range(4)},
            **{f"t{n}": ("TIMESTAMP", f"make_timestamp((hash(i, {n}) % 1800000000000000)::BIGINT)") for n in range(2)},
        },
    ),
    "non-ASCII text": (
        2_000_000,
        {
            "id": ("BIGINT", "i"),
            **{f"s{n}": ("VARCHAR", f"{_WORDS}[(1 + hash(i, {n}) % 6)::INT] || hash({n}, i) % 9999") for n in range(6)},
        },
    ),
}


def _generated(bench: Bench, name: str) -> Path:
    rows, columns = _GENERATED[name]
    values = ", ".join(f"CAST({value} AS {type_}) AS {column}" for column, (type_, value) in columns.items())
    query = f"SELECT {values} FROM range({int(rows * bench.scale)}) numbers(i)"
    return lineitem.cached(
        bench.folder / f"{name.replace(',', '').replace(' ', '-')}-{bench.scale:g}.csv",
        lambda path: peers.run_in_duckdb(f"COPY ({query}) TO '{path}' (FORMAT csv)"),
    )


def shapes(bench: Bench) -> None:
    """Wide rows, long text, doubles and timestamps, non-ASCII text, 20% bad rows, gzip."""
    scale = bench.scale / 4

    inputs = {
        name: (_generated(bench, name), {column: type_ for column, (type_, _) in columns.items()})
        for name, (_, columns) in _GENERATED.items()
    }
    inputs[f"lineitem at scale {scale:g}, 20% bad rows"] = lineitem.dirty(bench.folder, scale, 20), COLUMNS
    inputs[f"lineitem at scale {scale:g}, one gzip"] = lineitem.gzipped(bench.folder, scale), COLUMNS
    with bench.connect() as db:
        for name, (source, columns) in inputs.items():
            bench.compare(
                f"Load {name} ({source.stat().st_size / 1e6:.0f} MB)",
                peers.our_load(db, source, column_list(columns), max_rejects="50%"),
                peers.duckdb_load(bench, source, columns),
                peers.polars_load(bench, source, "bad rows" in name, columns),
            )


def many_files(bench: Bench, count: int = 10_000, records: int = 60) -> Path:
    def write(folder: Path) -> None:
        folder.mkdir()
        header, *lines = lineitem.clean(bench.folder, 0.1).read_bytes().splitlines(keepends=True)
        for number in range(count):
            (folder / f"{number:05}.csv").write_bytes(
                b"".join([header, *lines[records * number : records * (number + 1)]])
            )

    return lineitem.cached(bench.folder / f"{count}-files-of-{records}", write)


def small_files(bench: Bench) -> None:
    """10,000 files of 60 records."""
    files = many_files(bench) / "*.csv"
    with bench.connect() as db:
        bench.compare(
            "Load 10,000 files of 60 records",
            peers.our_load(db, files),
            peers.duckdb_load(bench, files),
            peers.polars_load(bench, files, has_bad_rows=False),
        )


def partitions(bench: Bench) -> None:
    """Unsorted lineitem into a table partitioned by its 2,500 shipping days."""
    for scale in (bench.scale / 4, bench.scale):
        _partitions(bench, scale)


def _partitions(bench: Bench, scale: float) -> None:
    source = lineitem.clean(bench.folder, scale)

    def found(folder: str | Path) -> tuple[int, int]:
        files = f"read_parquet('{folder}/**/l_shipdate=*/*.parquet', hive_partitioning = true)"
        return fingerprint(duckdb.sql(f"SELECT {', '.join(COLUMNS)} FROM {files}").to_arrow_reader())

    def copy(folder: Path) -> None:
        peers.run_in_duckdb(peers.duckdb_copy(source, folder, partition_by="l_shipdate"))

    with bench.connect() as db:
        bench.compare(
            f"Load lineitem at scale {scale:g} into 2,500 partitions",
            peers.our_load(db, source, clauses="PARTITIONED BY (l_shipdate)", check=found),
            peers.into_folder(bench, "DuckDB, store_rejects", copy, check=found),
        )
        theirs = bench.scratch_folder / "duckdb"
        counts = [sum(1 for _ in Path(each).rglob("*.parquet")) for each in (db.status()[0].location, theirs)]
    bench.note("Files in the 2,500 partitions", "{:,} of ours, {:,} of DuckDB's".format(*counts))


def european(bench: Bench) -> None:
    """lineitem with semicolons, decimal commas and day-first dates, and no option that says so."""
    scale = bench.scale / 2

    def respell(number: int, line: bytes) -> bytes:
        fields = line.split(b",", 15)
        if number:
            fields[4:8] = [each.replace(b".", b",") for each in fields[4:8]]
            fields[10:13] = [b".".join(each.split(b"-")[::-1]) for each in fields[10:13]]
        return b";".join(fields)

    with bench.connect() as db:
        bench.compare(
            f"Load lineitem at scale {scale:g} with semicolons, decimal commas and day-first dates",
            peers.our_load(db, lineitem.rewritten(bench.folder, scale, "european", respell)),
            peers.our_load(db, lineitem.clean(bench.folder, scale), name="bulkfence, the plain file"),
        )
