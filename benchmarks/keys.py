"""Keys and upserts."""

import shutil
import time
from pathlib import Path

import duckdb
import pyarrow.csv
from deltalake import DeltaTable

from benchmarks import lineitem, peers
from benchmarks.harness import Bench, Contender, fingerprint
from benchmarks.lineitem import COLUMNS, column_list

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


def keyed_load(db, source: Path) -> Contender:
    return Contender(
        "bulkfence",
        lambda: db.load(source, into="keyed"),
        lambda report: fingerprint(report.location),
        lambda: peers.fresh_table(db, "keyed", KEYED),
    )


def keys(bench: Bench) -> None:
    """lineitem with its primary key and 1% duplicates."""
    source, folder = with_duplicates(bench.folder, bench.scale), bench.scratch("duckdb")
    reader = f"read_csv('{source}', columns = {COLUMNS}, header = true, auto_detect = false)"
    attach = f"ATTACH '{folder}/keyed.duckdb' AS d; USE d"

    def stored(_: None) -> tuple[int, int]:
        with duckdb.connect(folder / "keyed.duckdb") as connection:
            return fingerprint(connection.sql("FROM t").to_arrow_reader())

    with bench.connect() as db:
        bench.compare(
            f"Load lineitem at scale {bench.scale:g} with its primary key, 1% duplicates",
            keyed_load(db, source),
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


def upsert(bench: Bench) -> None:
    """An upsert of a tenth of lineitem's rows, spread over the whole table."""

    def change(number: int, line: bytes) -> bytes:
        if number % 10:
            return b""
        fields = line.split(b",", 15)
        if number:
            fields[3], fields[4] = b"9" + fields[3] if number % 100 == 0 else fields[3], b"99"  # a tenth are new
        return b",".join(fields)

    source, changes = (
        lineitem.clean(bench.folder, bench.scale),
        lineitem.rewritten(bench.folder, bench.scale, "tenth", change),
    )
    theirs = bench.folder / "scratch" / "merged"
    with bench.connect() as db:

        def refill() -> str:
            peers.fresh_table(db, "keyed", KEYED)
            return db.load(source, into="keyed").location

        def merge() -> None:
            rows = pyarrow.csv.read_csv(
                changes, convert_options=pyarrow.csv.ConvertOptions(column_types=lineitem.arrow_schema())
            )
            same_key = "t.l_orderkey = s.l_orderkey AND t.l_linenumber = s.l_linenumber"
            merger = DeltaTable(theirs).merge(rows, same_key, source_alias="s", target_alias="t")
            merger.when_matched_update_all().when_not_matched_insert_all().execute()

        def current(location: str | Path) -> tuple[int, int]:
            return fingerprint(duckdb.read_parquet(DeltaTable(location).file_uris()).to_arrow_reader())

        bench.compare(
            f"Upsert 10% of lineitem at scale {bench.scale:g}",
            Contender(
                "bulkfence",
                lambda: db.load(changes, into="keyed", mode="upsert"),
                lambda report: current(report.location),
                refill,
            ),
            Contender(
                "deltalake, merge",
                merge,
                lambda _: current(theirs),
                lambda: shutil.copytree(refill(), bench.scratch("merged"), dirs_exist_ok=True),
                rounds=1,
            ),
        )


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
