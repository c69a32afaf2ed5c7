"""Loading records with structs, arrays and maps in them."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import duckdb
import fastavro
import polars as pl
import sqlglot

from benchmarks import lineitem, peers
from benchmarks.harness import Bench, Contender
from bulkfence.formats.binary.avro_types import avro_record
from bulkfence.tables.arrow import type_of


class Shape(NamedTuple):
    records: int
    """At scale 1."""
    columns: dict[str, tuple[str, str]]
    """By name: the type, and the expression that makes its value from the record's number `n`."""

    @property
    def body(self) -> str:
        return ", ".join(f"{name} {type_}" for name, (type_, _) in self.columns.items())

    @property
    def duckdb_types(self) -> dict[str, str]:
        return {name: _for_duckdb(type_) for name, (type_, _) in self.columns.items()}

    def query(self, count: int) -> str:
        values = (f"({value})::{_for_duckdb(type_)} AS {name}" for name, (type_, value) in self.columns.items())
        return f"SELECT {', '.join(values)} FROM range({count}) numbers(n)"


def _for_duckdb(type_: str) -> str:
    return sqlglot.parse_one(type_, into=sqlglot.exp.DataType).sql("duckdb")


SHAPES = {
    "orders with arrays of structs": Shape(500_000, {
        "id": ("BIGINT", "n"),
        "placed": ("DATE", "DATE '2020-01-01' + (hash(n) % 2000)::INT"),
        "customer": (
            "STRUCT<id BIGINT, name VARCHAR, address STRUCT<city VARCHAR, zip VARCHAR>>",
            """{'id': hash(n, 1) % 1000000, 'name': 'Customer ' || hash(n, 1) % 1000000,
                'address': {'city': 'City ' || hash(n, 2) % 300, 'zip': 10000 + hash(n, 3) % 89999}}""",
        ),
        "items": (
            "ARRAY<STRUCT<sku VARCHAR, quantity INT, price DECIMAL(9,2)>>",
            """[{'sku': 'SKU-' || hash(n, i) % 50000, 'quantity': 1 + hash(n, i, 1) % 9,
                 'price': hash(n, i, 2) % 100000 / 100} FOR i IN range((1 + hash(n, 4) % 6)::INT)]""",
        ),
        "tags": ("ARRAY<VARCHAR>", "['tag' || hash(n, i, 3) % 40 FOR i IN range((hash(n, 5) % 4)::INT)]"),
    }),
    "events with deep structs and maps": Shape(400_000, {
        "id": ("VARCHAR", "md5(n::VARCHAR)"),
        "context": (
            """STRUCT<seen TIMESTAMP, page STRUCT<url VARCHAR, title VARCHAR>,
                device STRUCT<mobile BOOLEAN, os STRUCT<name VARCHAR, version STRUCT<major INT, minor INT>>>>""",
            """{'seen': TIMESTAMP '2026-01-01' + to_milliseconds(n * 137),
                'page': if(n % 5 = 0, NULL, {'url': 'https://example.com/articles/' || hash(n) % 100000,
                                             'title': 'Über "' || hash(n, 1) % 5000 || '" and more'}),
                'device': {'mobile': n % 3 = 0, 'os': {'name': ['Linux', 'Android', 'iOS'][1 + n % 3],
                           'version': {'major': hash(n, 2) % 20, 'minor': nullif(hash(n, 3) % 9, 0)}}}}""",
        ),
        "labels": (
            "MAP<VARCHAR, VARCHAR>",
            """map_from_entries([('label' || (n + 7 * i) % 200, 'value ' || hash(n, i) % 1000)
                FOR i IN range((hash(n, 4) % 7)::INT)])""",
        ),
    }),
    "tracks with long arrays of numbers": Shape(30_000, {
        "id": ("BIGINT", "n"),
        "points": (
            "ARRAY<ARRAY<DOUBLE>>",
            """[[hash(n, i) % 180000000 / 1e6, hash(n, i, 1) % 90000000 / 1e6]
                FOR i IN range((hash(n) % 200)::INT)]""",
        ),
        "pulses": ("ARRAY<INT>", "[60 + hash(n, i, 2) % 120 FOR i IN range((hash(n) % 200)::INT)]"),
    }),
}  # fmt: skip


def nested(bench: Bench) -> None:
    """Loading nested records of three shapes from JSON Lines, a JSON array and Avro."""
    with bench.connect() as db:
        for name, shape in SHAPES.items():
            count = int(shape.records * bench.scale)
            for format_, (suffix, write, peer) in _FORMATS.items():
                title = f"Load {count:,} {name} from {format_}"
                # Polars reads no Avro maps, and no other peer reads Avro without Python objects.
                if bench.wants(title) and not (suffix == "avro" and "MAP" in shape.body):
                    path = bench.folder / f"nested-{name.split()[0]}-{count}.{suffix}"
                    source = lineitem.cached(path, partial(write, shape.query(count)))
                    bench.compare(title, peers.our_load(db, source, shape.body), peer(bench, shape, source))


def _write_json(options: str, query: str, path: Path) -> None:
    peers.run_in_duckdb(f"COPY ({query}) TO '{path}' ({options})")


def _write_avro(query: str, path: Path) -> None:
    batches = duckdb.sql(query).to_arrow_reader(1 << 14)
    schema = avro_record("row", [(field.name, type_of(field.type, field.name), True) for field in batches.schema])
    with path.open("wb") as file:
        rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
        fastavro.writer(file, schema, rows, "snappy", sync_interval=64_000)  # as Spark does


def _by_duckdb(layout: str, bench: Bench, shape: Shape, source: Path) -> Contender:
    return peers.duckdb_to_parquet(
        bench, f"FROM read_json('{source}', columns = {shape.duckdb_types}, format = '{layout}')"
    )


def _by_polars(bench: Bench, shape: Shape, source: Path) -> Contender:
    return peers.into_folder(bench, "Polars", lambda to: pl.read_avro(source).lazy().sink_parquet(to / "rows.parquet"))


_FORMATS = {
    "JSON Lines": ("jsonl", partial(_write_json, "FORMAT json"), partial(_by_duckdb, "newline_delimited")),
    "a JSON array": ("json", partial(_write_json, "FORMAT json, ARRAY true"), partial(_by_duckdb, "array")),
    "Avro": ("avro", _write_avro, _by_polars),
}
