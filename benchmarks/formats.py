"""Loading lineitem from each format, and into each."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.orc
import pyarrow.parquet

import bulkfence
from benchmarks import lineitem, peers
from benchmarks.harness import Bench, Contender, fingerprint
from benchmarks.lineitem import COLUMNS, FIXED_FIELDS, POSITIONS, column_list
from benchmarks.pairs import Pairs

# Each format's name, and its share of the scale: less where a peer is slow or holds the whole file.
FORMATS = {
    "csv": ("CSV", 1), "jsonl": ("JSON Lines", 1), "fixed": ("fixed-width text", 0.5),
    "parquet": ("Parquet", 1), "orc": ("ORC", 0.5), "avro": ("Avro", 0.25),
}  # fmt: skip


def sources(bench: Bench, *formats: str) -> dict[str, tuple[str, float, Path]]:
    """Each format's name, scale and file."""
    scales = {each: bench.scale * FORMATS[each][1] for each in formats}
    return {each: (FORMATS[each][0], at, lineitem.stored_as(bench.folder, at, each)) for each, at in scales.items()}


def external(db: bulkfence.Database, location: Path | str, format_: str, **properties: str) -> str:
    """Defines a table over the files, and returns its name."""
    properties |= {"positions": POSITIONS} if format_ == "fixed" else {}
    pairs = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
    clauses = f"STORED AS {format_} LOCATION '{location}'" + f" TBLPROPERTIES ({pairs})" * bool(pairs)
    db.sql(f"DROP TABLE IF EXISTS files; CREATE EXTERNAL TABLE files ({column_list()}) {clauses}")
    return "files"


def _duckdb_query(format_: str, path: Path) -> str:
    cells = ", ".join(
        f"CAST(rtrim(line[{first}:{first + width - 1}]) AS {COLUMNS[name]}) AS {name}"
        for name, (first, width) in FIXED_FIELDS.items()
    )
    lines = f"read_csv('{path}', columns = {{'line': 'VARCHAR'}}, header = false, sep = '|', auto_detect = false)"
    return {
        "csv": f"FROM {peers.duckdb_csv(path)}",
        "jsonl": f"FROM read_json('{path}', columns = {COLUMNS}, format = 'newline_delimited')",
        "fixed": f"SELECT {cells} FROM {lines}",
        "parquet": f"FROM read_parquet('{path}')",
    }[format_]


def _by_duckdb(format_: str) -> Callable[[Path], pa.RecordBatchReader]:
    return lambda path: duckdb.connect().sql(_duckdb_query(format_, path)).to_arrow_reader(1 << 17)


def _by_pyarrow(format_: object) -> Callable[[Path], pa.RecordBatchReader]:
    return lambda path: ds.dataset(path, format=format_).scanner().to_reader()


_TYPED_CSV = ds.CsvFileFormat(convert_options=pyarrow.csv.ConvertOptions(column_types=lineitem.arrow_schema()))
READERS: dict[str, dict[str, Callable[[Path], Iterable]]] = {
    "csv": {"DuckDB": _by_duckdb("csv"), "pyarrow.dataset": _by_pyarrow(_TYPED_CSV)},
    "jsonl": {"DuckDB": _by_duckdb("jsonl")},
    "fixed": {"DuckDB": _by_duckdb("fixed")},
    "parquet": {"pyarrow.dataset": _by_pyarrow("parquet")},
    "orc": {"pyarrow.dataset": _by_pyarrow("orc")},
    "avro": {"Polars": lambda path: pl.read_avro(path).to_arrow(compat_level=pl.CompatLevel.newest()).to_reader()},
}


def reads(bench: Bench) -> None:
    """Loading lineitem from JSON Lines, fixed-width text, Parquet, ORC and Avro."""

    def peer(format_: str, path: Path) -> Contender:
        if format_ not in ("orc", "avro"):
            return peers.duckdb_to_parquet(bench, _duckdb_query(format_, path))
        name, read = ("pyarrow and Polars", pl.scan_pyarrow_dataset) if format_ == "orc" else ("Polars", pl.read_avro)
        opened = ds.dataset(path, format="orc") if format_ == "orc" else path
        return peers.into_folder(bench, name, lambda to: read(opened).lazy().sink_parquet(to / "rows.parquet"))

    with bench.connect() as db:
        for format_, (title, scale, path) in sources(bench, *list(FORMATS)[1:]).items():
            options = {"positions": POSITIONS} if format_ == "fixed" else {}
            ours = peers.our_load(db, path, format=format_, **options)
            bench.compare(f"Load lineitem at scale {scale:g} from {title}", ours, peer(format_, path))


def serde(bench: Bench) -> None:
    """Lines of key=value pairs through a SerDe, beside the same function in a plain loop."""
    count, body = int(500_000 * bench.scale), "id BIGINT, name VARCHAR, price DECIMAL(9,2), day DATE"
    source, schema = bench.scratch("pairs") / "pairs.txt", lineitem.arrow_schema(dict(map(str.split, body.split(", "))))
    source.write_text(
        "".join(f"id={n} name=part{n % 977} price={n % 9999}.50 day=2026-01-1{n % 10}\n" for n in range(count))
    )

    def by_loop(folder: Path) -> None:
        with source.open("rb") as lines:
            rows = pa.Table.from_pylist(list(map(Pairs(schema, {}).deserialize, lines)))
        pyarrow.parquet.write_table(rows.cast(schema), folder / "rows.parquet", compression="zstd")

    with bench.connect() as db:
        bench.compare(
            f"Load {count:,} records through a SerDe",
            peers.our_load(db, source, body, format="benchmarks.pairs:Pairs"),
            peers.into_folder(bench, "pyarrow, after a Python loop", by_loop),
        )


def writes(bench: Bench) -> None:
    """Loading lineitem's CSV into an external table of each format."""
    cells = " || ".join(f"rpad({name}::VARCHAR, {width}, ' ')" for name, (_, width) in FIXED_FIELDS.items())

    def copy(options: str, select: str = "*") -> Callable[[Path, Path], None]:
        return lambda source, to: peers.run_in_duckdb(
            f"COPY (SELECT {select} FROM {peers.duckdb_csv(source)}) TO '{to}' ({options})"
        )

    def orc(source: Path, to: Path) -> None:
        pyarrow.orc.write_table(peers.arrow_csv(source), to, compression="zstd", dictionary_key_size_threshold=0.5)

    writers = {
        "csv": {"Polars": lambda source, to: peers.polars_csv(source).sink_csv(to), "DuckDB": copy("FORMAT csv")},
        "jsonl": {"DuckDB": copy("FORMAT json")},
        "fixed": {"DuckDB": copy("FORMAT csv, HEADER false, QUOTE '', SEP '|'", cells)},
        "parquet": {"Polars": lambda source, to: peers.polars_csv(source).sink_parquet(to)},
        "orc": {"pyarrow": orc},
        "avro": {"Polars": lambda source, to: peers.polars_csv(source).collect().write_avro(to, "snappy", "row")},
    }

    def compare(db: bulkfence.Database, format_: str, scale: float) -> None:
        source, read = lineitem.clean(bench.folder, scale), next(iter(READERS[format_].values()))
        if format_ == "fixed":  # which has no place for a space at the end of a text
            source = lineitem.rewritten(bench.folder, scale, "trimmed", lambda _, line: line.replace(b' "\n', b'"\n'))

        def found(folder: Path | str) -> tuple[int, ...]:
            files = [path for path in Path(folder).iterdir() if path.is_file()]
            return tuple(map(sum, zip(*(fingerprint(read(path)) for path in files), strict=True)))

        def write_with(write: Callable[[Path, Path], None], folder: Path) -> None:
            write(source, folder / "rows")

        codec = {"compression": "snappy"} if format_ == "avro" else {}
        bench.compare(
            f"Load lineitem at scale {scale:g} into {FORMATS[format_][0]}",
            Contender(
                "bulkfence",
                lambda: db.load(source, into="files"),
                lambda report: found(report.location),
                lambda: external(db, bench.scratch("written"), format_, **codec),
            ),
            *(
                peers.into_folder(bench, name, functools.partial(write_with, write), check=found)
                for name, write in writers[format_].items()
            ),
        )

    with bench.connect() as db:
        for format_ in FORMATS:
            compare(db, format_, bench.scale / 4)
