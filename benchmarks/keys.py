"""Keys and upserts."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
from deltalake import DeltaTable, write_deltalake

from benchmarks import lineitem, peers
from benchmarks.harness import Bench, Contender, fingerprint
from benchmarks.lineitem import column_list

KEYED = f"{column_list()}, PRIMARY KEY (l_orderkey, l_linenumber)"


def with_duplicates(folder: Path, scale: float) -> Path:
    """Every hundredth record comes again, far later."""

    def write(path: Path) -> None:
        held: list[bytes] = []
        with lineitem.clean(folder, scale).open("rb") as lines, path.open("wb") as output:
            for number, line in enumerate(lines):
                output.write(line)
                if number % 100 == 99:
                    held.append(line)
                    output.write(held.pop(0) if len(held) > 5000 * scale else b"")
            output.writelines(held)

    return lineitem.cached(folder / f"lineitem-{scale:g}-duplicates.csv", write)


def keys(bench: Bench) -> None:
    """lineitem with its primary key and 1% duplicates."""
    source, folder = with_duplicates(bench.folder, bench.scale), bench.scratch("duckdb")
    reader, attach = peers.duckdb_csv(source), f"ATTACH '{folder}/keyed.duckdb' AS d; USE d"

    def stored(_: None) -> tuple[int, int]:
        with duckdb.connect(folder / "keyed.duckdb") as connection:
            return fingerprint(connection.sql("FROM t").to_arrow_reader())

    with bench.connect() as db:
        bench.compare(
            f"Load lineitem at scale {bench.scale:g} with its primary key, 1% duplicates",
            peers.our_load(db, source, KEYED),
            Contender(
                "DuckDB, INSERT OR IGNORE",
                lambda: peers.run_in_duckdb(
                    f"{attach}; CREATE TABLE t ({KEYED}); INSERT OR IGNORE INTO t FROM {reader}"
                ),
                stored,
                lambda: bench.scratch("duckdb"),
                rounds=1,
            ),
            peers.our_load(db, lineitem.clean(bench.folder, bench.scale), name="bulkfence, without key or duplicates"),
        )


def modes(bench: Bench) -> None:
    """An upsert, update and delete of a tenth of lineitem's rows, spread over the whole table, and a replace."""

    def tenth(are_some_new: bool) -> Path:
        def change(number: int, line: bytes) -> bytes:
            if number % 10 or not number:
                return b"" if number else line
            fields = line.split(b",", 15)
            fields[3], fields[4] = b"9" * (are_some_new and number % 100 == 0) + fields[3], b"99"
            return b",".join(fields)

        return lineitem.rewritten(bench.folder, bench.scale, "tenth" if are_some_new else "stored-tenth", change)

    def current(location: str | Path) -> tuple[int, int]:
        return fingerprint(duckdb.read_parquet(DeltaTable(location).file_uris()).to_arrow_reader())

    source, theirs = lineitem.clean(bench.folder, bench.scale), bench.scratch_folder / "merged"

    def merging(changes: Path):
        same_key = "t.l_orderkey = s.l_orderkey AND t.l_linenumber = s.l_linenumber"
        return DeltaTable(theirs).merge(peers.arrow_csv(changes), same_key, source_alias="s", target_alias="t")

    with bench.connect() as db:

        def compare(mode: str, title: str, body: str, changes: Path, peer: str, change: Callable) -> None:
            def refill() -> str:
                peers.fresh_table(db, "keyed", body)
                return db.load(source, into="keyed").location

            def copy() -> None:
                shutil.copytree(refill(), bench.scratch("merged"), dirs_exist_ok=True)

            def load():
                return db.load(changes, into="keyed", mode=mode, force=True)

            bench.compare(
                f"{title} of lineitem at scale {bench.scale:g}",
                Contender("bulkfence", load, lambda report: current(report.location), refill),
                Contender(f"deltalake, {peer}", lambda: change(changes), lambda _: current(theirs), copy),
            )

        for mode, clauses in {
            "upsert": lambda merger: merger.when_matched_update_all().when_not_matched_insert_all(),
            "update": lambda merger: merger.when_matched_update_all(),
            "delete": lambda merger: merger.when_matched_delete(),
        }.items():
            changes, title = tenth(mode == "upsert"), f"{mode.title()} 10%"
            compare(mode, title, KEYED, changes, "merge", lambda path, add=clauses: add(merging(path)).execute())

        def overwrite(path: Path) -> None:
            write_deltalake(theirs, peers.arrow_csv(path), mode="overwrite")

        compare("replace", "Replace all", column_list(), source, "overwrite", overwrite)


def key_growth(bench: Bench) -> None:
    """Keyed loads at ten times the size, with one key over and over, and with keys that outgrow the engines."""

    def timed(db, body: str, source: Path, **options) -> str:
        peers.fresh_table(db, "keyed", body)
        began = time.perf_counter()
        report = db.load(source, into="keyed", **options)
        return f"{report.read:,} records in {time.perf_counter() - began:.2f} s"

    small, large = (with_duplicates(bench.folder, scale) for scale in (bench.scale / 5, bench.scale * 2))
    group = {
        "insert_for_missing_update": True,
        "statements": ["UPDATE keyed SET n = n + :n WHERE id = :id", "INSERT INTO keyed VALUES (:id, :n)"],
    }
    with bench.connect() as db:
        timed(db, KEYED, small)
        bench.note("Keyed load at ten times the size", "; ".join(timed(db, KEYED, each) for each in (small, large)))
        times = []
        for count in (10_000, 100_000):
            hot = bench.scratch("hot") / "hot.csv"
            hot.write_text("id,n\n" + "1,1\n" * count)
            times.append(timed(db, "id INT PRIMARY KEY, n INT", hot, groups=[group]))
        bench.note("One key, each record adding to the row that the last one left", "; ".join(times))
    with bench.connect(engine_memory="384MiB") as db:
        wide = f"{column_list()}, PRIMARY KEY (l_orderkey, l_linenumber, l_comment)"
        bench.note("Keys of about 55 bytes a record, with engine_memory=384MiB", timed(db, wide, large))


def key_chains(bench: Bench) -> None:
    """Records that each depend on the ones before: transfers, chains of refusals, and one key over and over."""
    draw, many = np.random.default_rng(0), int(1_500_000 * bench.scale)
    add, insert = "UPDATE chained SET n = n + :n WHERE id = :id", "INSERT INTO chained VALUES (:id, :n)"

    def group(*statements: str, **options) -> dict:
        return {"groups": [{"statements": list(statements), **options}]}

    def transfers(count: int) -> dict:
        payers, payees = draw.integers(0, 10, (2, count))
        return {"payer": payers, "id": payees, "n": draw.integers(1, 100, count)}

    def neighbours(count: int) -> dict:
        """Each shares its id with the record on one side, and its n with the one on the other."""
        return {"id": (np.arange(count) + 1) // 2, "n": np.arange(count) // 2}

    def moves(count: int) -> dict:
        return {"id": draw.integers(0, 10, count), "n": draw.integers(0, 20, count)}

    def one_key(least: int, most: int) -> Callable[[int], dict]:
        return lambda count: {"id": np.zeros(count, int), "n": draw.integers(least, most + 1, count)}

    with bench.connect() as db:

        def note(title: str, rule: str, stored: list[int], records: Callable, counts: list[int], options: dict) -> None:
            if bench.only.lower() not in title.lower():
                return
            times = []
            for count in counts:
                source, columns = bench.scratch("chains") / "records.csv", records(count)
                pyarrow.csv.write_csv(pa.table(columns), source)
                fields = {"fields": ", ".join(f"{name} BIGINT" for name in columns)} if "groups" in options else {}
                peers.fresh_table(db, "chained", f"id BIGINT PRIMARY KEY, n BIGINT {rule}")
                if stored:
                    db.sql(f"INSERT INTO chained VALUES {', '.join(map(str, enumerate(stored)))}")
                began = time.perf_counter()
                report = db.load(source, into="chained", max_rejects="unlimited", **fields, **options)
                seconds = time.perf_counter() - began
                times.append(f"{count:,} records in {seconds:.2f} s, {report.rejected / count:.0%} refused")
            bench.note(title, "; ".join(times))

        sizes, bounded = [1000, 10_000, 100_000], "CHECK (n BETWEEN 0 AND 100)"
        pay = "UPDATE chained SET n = n - :n WHERE id = :payer"
        move = "UPDATE chained SET n = (n + :n) % 30 WHERE id = :id"
        for case in (
            ("Warming up", "", [0], one_key(0, 9), [1000], group(add)),
            ("Transfers among 10 accounts", "CHECK (n >= 0)", [100] * 10, transfers, sizes, group(pay, add)),
            ("Inserts that each depend on the last one's refusal", "UNIQUE", [], neighbours, sizes, group(insert)),
            ("A unique value worked out from the row", "UNIQUE", list(range(10)), moves, sizes[:2], group(move)),
            ("One key, upsert", "", [], one_key(0, 9), [many], {"mode": "upsert"}),
            ("One key, update with a CHECK", bounded, [0], one_key(0, 150), [many], {"mode": "update"}),
            ("One key, upsert in order", "", [5], one_key(0, many), [many], {"mode": "upsert", "order_by": "n"}),
            ("One key, a total", "", [0], one_key(0, 9), [many], group(add)),
            ("One key, a total in order", "", [0], one_key(0, 9), [many], {**group(add), "order_by": "id"}),
            ("One key, a total with a CHECK that holds", "CHECK (n >= 0)", [0], one_key(0, 9), [many], group(add)),
            ("One key, a total with a CHECK that often refuses", bounded, [0], one_key(-60, 60), [many], group(add)),
        ):
            note(*case)
