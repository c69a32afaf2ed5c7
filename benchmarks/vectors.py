"""A small change to a large Delta table that has deletion vectors."""

import random
import shutil
from pathlib import Path

import deltalake
import duckdb
import pyarrow as pa

from benchmarks.harness import Bench, Contender, fingerprint

_COLUMNS = "id BIGINT PRIMARY KEY, customer BIGINT, name VARCHAR, amount DECIMAL(12, 2), day DATE"
_CHANGED = 1000


def vectors(bench: Bench) -> None:
    """1,000 scattered rows of 10 million (at scale 2) updated, with and without a change feed."""
    count = int(5_000_000 * bench.scale)
    changes = _rows(f"unnest({random.Random(0).sample(range(count), _CHANGED)})", salt=1)
    _compare(bench, count, changes, "every column", has_feed=False)
    _compare(bench, count, changes.select(["id", "amount"]), "one column", has_feed=False)
    _compare(bench, count, changes, "every column, with a change feed", has_feed=True)


def _compare(bench: Bench, count: int, changes: pa.Table, what: str, *, has_feed: bool) -> None:
    title = f"Update {_CHANGED:,} scattered rows of {count:,} with deletion vectors, {what}"
    if bench.only.lower() not in title.lower():
        return
    feed = ", 'delta.enableChangeDataFeed' = 'true'" if has_feed else ""
    theirs = bench.scratch_folder / "merged"
    with bench.connect() as db:
        db.sql(f"CREATE TABLE t ({_COLUMNS}) TBLPROPERTIES ('delta.enableDeletionVectors' = 'true'{feed})")
        ours, filled = db.insert("t", _rows(f"range({count})", salt=0)).location, bench.scratch("filled")
        shutil.copytree(ours, filled, dirs_exist_ok=True)

        def refill(location: str | Path) -> None:
            shutil.rmtree(location, ignore_errors=True)
            shutil.copytree(filled, location)

        def merge() -> None:
            merger = deltalake.DeltaTable(theirs).merge(changes, "t.id = s.id", "s", "t")
            merger.when_matched_update({name: f"s.{name}" for name in changes.column_names[1:]}).execute()

        bench.compare(
            title,
            Contender(
                "bulkfence",
                lambda: db.load(changes, into="t", mode="update"),
                lambda _: _outcome(ours, has_feed),
                lambda: refill(ours),
            ),
            Contender("deltalake's merge", merge, lambda _: _outcome(theirs, has_feed), lambda: refill(theirs)),
        )


def _rows(ids: str, *, salt: int) -> pa.Table:
    return duckdb.sql(f"""
        SELECT id::BIGINT AS id, (hash(id, {salt}) % 1000000)::BIGINT AS customer, 'name ' || hash({salt}, id) % 99991 AS name,
            (hash(id + {salt}) % 10000000 / 100)::DECIMAL(12, 2) AS amount, DATE '2020-01-01' + (id % 2000)::INT AS day
        FROM {ids} AS ids(id)""").to_arrow_table()


def _outcome(location: str | Path, has_feed: bool) -> list[tuple[int, int]]:
    """The rows, and those of the last version's feed, as deltalake reads them."""
    table = deltalake.DeltaTable(location)
    found = [pa.table(deltalake.QueryBuilder().register("t", table).execute("SELECT * FROM t").read_all())]
    if has_feed:
        changed = pa.table(table.load_cdf(starting_version=table.version()).read_all())
        found.append(changed.drop_columns(["_commit_version", "_commit_timestamp"]))
    return [fingerprint(rows) for rows in found]
