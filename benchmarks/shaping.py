"""Loads that work out columns, pass over records and apply change feeds."""

import json
import random
from pathlib import Path

import deltalake
import duckdb

from benchmarks import lineitem, peers
from benchmarks.harness import Bench, Contender, fingerprint

_SHAPINGS = {
    "two --set columns and a --where": (
        {"l_shipmode": "lower(:l_shipmode)", "l_net": ":l_extendedprice * (1 - :l_discount)"},
        ":l_quantity < 45",
    ),
    "formulas over free text, half the records": (
        {"l_comment": "upper(trim(:l_comment))", "l_net": "round(:l_extendedprice * :l_tax, 2)"},
        ":l_shipdate >= DATE '1995-06-17'",
    ),
}
_COLUMNS = lineitem.COLUMNS | {"l_net": "DECIMAL(18,4)"}


def formulas(bench: Bench) -> None:
    """lineitem with --set and --where, clean and with 1% bad rows."""
    sources = {
        "": lineitem.clean(bench.folder, bench.scale),
        ", 1% bad rows": lineitem.dirty(bench.folder, bench.scale),
    }
    body = lineitem.column_list(_COLUMNS)
    with bench.connect() as db:
        for name, (sets, where) in _SHAPINGS.items():
            peers.fresh_table(db, "loaded", body)
            db.load(lineitem.dirty(bench.folder, 0.1), into="loaded", set=sets, where=where)
            items = (f"CAST({sets.get(column, column)} AS {type_}) AS {column}" for column, type_ in _COLUMNS.items())
            select, condition = ", ".join(items).replace(":", ""), where.replace(":", "")
            for state, source in sources.items():
                query = f"SELECT {select} FROM {peers.duckdb_csv(source, store_rejects=True)} WHERE {condition}"
                bench.compare(
                    f"Load lineitem at scale {bench.scale:g}, {name}{state}",
                    peers.our_load(db, source, body, set=sets, where=where),
                    peers.duckdb_to_parquet(bench, query, "DuckDB, store_rejects"),
                )


def change_feed(bench: Bench) -> None:
    """Shuffled Debezium events into a table that has half of their keys."""
    keys = int(500_000 * bench.scale)
    source = lineitem.cached(bench.folder / f"events-{keys}.jsonl", lambda path: _write_events(path, keys))
    stored = duckdb.sql(f"SELECT range AS id, 'old' AS name, 0 AS n, 0::BIGINT AS lsn FROM range(0, {keys}, 2)")
    stored, theirs = stored.to_arrow_table(), bench.scratch_folder / "merged"
    options = {
        "map": ["after.*=*", "source.lsn=lsn"],
        "set": "id = coalesce(:after.id, :before.id)",
        "delete_when": ":op = 'd'",
        "order_by": "lsn",
    }

    def fill_ours() -> None:
        peers.fresh_table(db, "t", "id BIGINT PRIMARY KEY, name VARCHAR, n INT, lsn BIGINT")
        db.insert("t", stored)

    def merge() -> None:
        latest = duckdb.sql(f"""
            SELECT coalesce(after.id, before.id) AS id, after.name, after.n::INT AS n, source.lsn, op
            FROM read_json('{source}')
            QUALIFY row_number() OVER (PARTITION BY coalesce(after.id, before.id) ORDER BY source.lsn DESC) = 1""")
        merger = deltalake.DeltaTable(theirs).merge(latest.to_arrow_table(), "t.id = s.id", "s", "t")
        merger = merger.when_matched_delete("s.op = 'd' AND s.lsn >= t.lsn")
        merger = merger.when_matched_update_all("s.lsn >= t.lsn", except_cols=["op"])
        merger.when_not_matched_insert_all("s.op <> 'd'", except_cols=["op"]).execute()

    def rows_in(location: str | Path) -> tuple[int, int]:
        return fingerprint(deltalake.DeltaTable(location).to_pyarrow_table())

    with bench.connect() as db:
        bench.compare(
            f"Apply {2 * keys:,} shuffled Debezium events",
            Contender(
                "bulkfence",
                lambda: db.load(source, into="t", **options),
                lambda report: rows_in(report.location),
                fill_ours,
            ),
            Contender(
                "DuckDB and deltalake's merge (forgets deletes)",
                merge,
                lambda _: rows_in(theirs),
                lambda: deltalake.write_deltalake(bench.scratch("merged"), stored),
            ),
        )


def _write_events(path: Path, keys: int) -> None:
    draw, positions = random.Random(0), list(range(1, 2 * keys + 1))
    draw.shuffle(positions)
    with path.open("w") as file:
        for lsn in positions:
            row = {"id": draw.randrange(keys), "name": f"name {draw.getrandbits(48):x}", "n": draw.randrange(1000)}
            op = draw.choice("ccuuuuuuud")
            before, after = None if op == "c" else row, None if op == "d" else row
            origin = {"connector": "postgresql", "table": "t", "lsn": lsn}
            print(json.dumps({"before": before, "after": after, "source": origin, "op": op}), file=file)
