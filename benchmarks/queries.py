"""SQL, inserts and error tables."""

import duckdb
import polars as pl
from deltalake import write_deltalake

from benchmarks import lineitem, peers
from benchmarks.formats import external
from benchmarks.harness import Bench, Contender, fingerprint
from benchmarks.lineitem import column_list

_QUERIES = {
    "Sums by group": """SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice * (1 - l_discount)), count(*)
        FROM {} WHERE l_shipdate <= DATE '1998-09-02' GROUP BY ALL ORDER BY ALL""",
    "One order": "SELECT * FROM {} WHERE l_orderkey = 70021 ORDER BY l_linenumber",
}


def _values(table) -> list[list]:
    return [column.to_pylist() for column in table.columns]


def sql(bench: Bench) -> None:
    """A query that adds up most rows and one that picks a few, over lineitem as CSV and as a Delta table."""
    source = lineitem.clean(bench.folder, bench.scale)

    def compare(title: str, ours: str, theirs: str) -> None:
        bench.compare(
            f"{title}, lineitem at scale {bench.scale:g}",
            Contender("bulkfence", lambda: db.sql(ours), _values),
            Contender("DuckDB", lambda: duckdb.connect().sql(theirs).to_arrow_table(), _values),
        )

    with bench.connect() as db:
        peers.fresh_table(db, "stored", column_list())
        tables = {
            "CSV": (external(db, source, "csv"), peers.duckdb_csv(source)),
            "Delta": ("stored", f"read_parquet('{db.load(source, into='stored').location}/**/part-*.parquet')"),
        }
        for kind, (ours, theirs) in tables.items():
            for name, query in _QUERIES.items():
                compare(f"{name} from {kind}", query.format(ours), query.format(theirs))


def inserts(bench: Bench) -> None:
    """INSERT ... SELECT from CSV, and inserting an Arrow table from Python."""
    scale = bench.scale / 2
    source = lineitem.clean(bench.folder, scale)
    rows = peers.arrow_csv(source)
    with bench.connect() as db:

        def ours(run) -> Contender:
            def empty() -> None:
                peers.fresh_table(db, "stored", column_list())

            return Contender("bulkfence", run, lambda _: fingerprint(db.status()[0].location), empty)

        files = external(db, source, "csv")
        bench.compare(
            f"INSERT ... SELECT from CSV, lineitem at scale {scale:g}",
            ours(lambda: db.sql(f"INSERT INTO stored SELECT * FROM {files} WHERE l_quantity > 5")),
            peers.duckdb_to_parquet(bench, f"FROM {peers.duckdb_csv(source)} WHERE l_quantity > 5", "DuckDB"),
        )
        bench.compare(
            f"Insert an Arrow table, lineitem at scale {scale:g}",
            ours(lambda: db.insert("stored", rows)),
            peers.into_folder(bench, "deltalake", lambda folder: write_deltalake(folder, rows)),
            peers.into_folder(bench, "Polars", lambda to: pl.from_arrow(rows).write_parquet(to / "rows.parquet")),
        )


def error_table(bench: Bench) -> None:
    """Counting the rejects of a load with 20% bad rows by column, from stored rejects."""
    scale = bench.scale / 4
    source, kept = lineitem.dirty(bench.folder, scale, 20), bench.scratch("kept") / "rejects.duckdb"
    peers.run_in_duckdb(
        f"{peers.duckdb_copy(source, kept.parent)}; ATTACH '{kept}' AS kept; CREATE TABLE kept.e AS FROM reject_errors"
    )
    query = "SELECT {0}, count(*), max({1}) FROM {2} WHERE {0} IN ('l_partkey', 'l_shipdate') GROUP BY 1 ORDER BY 1"

    def theirs():
        with duckdb.connect(kept) as connection:
            return connection.sql(query.format("column_name", "line", "e")).to_arrow_table()

    with bench.connect() as db:
        peers.fresh_table(db, "stored", column_list())
        count = db.load(source, into="stored", max_rejects="50%").input_rejected
        bench.compare(
            f"Query an error table of {count:,} rows",
            Contender("bulkfence", lambda: db.sql(query.format("ErrorField", "SourceLine", "stored_e1")), _values),
            Contender("DuckDB, its own database", theirs, _values),
        )
