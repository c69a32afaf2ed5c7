"""What a table's age costs a small upsert, and what `optimize` costs."""

import random
import shutil
import statistics
from contextlib import suppress
from pathlib import Path

import deltalake
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Bench, Contender, fingerprint
from bulkfence.storage.paths import as_path

_NEW, _CHANGED, _NEIGHBOURS = 50, 50, 10


def upserts(bench: Bench) -> None:
    """The 10th and the 1,000th (at scale 2) upsert of 50 new and 50 scattered keys, in CPU time of all processes."""
    last = max(int(500 * bench.scale), 2 * _NEIGHBOURS)
    kinds = {
        "Small upserts into Delta": "",
        "Small upserts with deletion vectors": "TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')",
        "Small upserts into Iceberg": "USING iceberg",
    }
    for title, clause in kinds.items():
        if bench.only.lower() in title.lower():
            _compare_ages(bench, title, last, clause)


def _compare_ages(bench: Bench, title: str, last: int, clause: str) -> None:
    drop = bench.scratch("drop")
    with bench.connect() as db:

        def upsert(table: str, number: int) -> float:
            source, processes = _upsert_file(drop, number), [psutil.Process(), *psutil.Process().children(True)]
            before = _cpu_seconds(processes)
            db.load(source, into=table, mode="upsert")
            return _cpu_seconds(processes) - before

        young, old = 10 - _NEIGHBOURS // 2, last - _NEIGHBOURS // 2
        for table, count in (("old", old), ("young", young)):
            db.sql(f"CREATE TABLE {table} (id BIGINT PRIMARY KEY, version INT, note VARCHAR) {clause}")
            for number in range(count):
                db.load(_upsert_file(drop, number), into=table, mode="upsert")
        files = db.optimize("old", dry_run=True).files_before
        # In turns, so that both meet the same engines and the same machine.
        pairs = [(upsert("young", young + step), upsert("old", old + step)) for step in range(_NEIGHBOURS)]
        if db.sql("SELECT count(*) AS n FROM old")["n"][0].as_py() != (old + _NEIGHBOURS) * _NEW:
            raise SystemExit("The table does not have each key once.")
    early, late = (statistics.median(seconds) for seconds in zip(*pairs, strict=True))
    bench.note(title, f"the 10th {early:.2f} s; number {last:,} {late:.2f} s ({late / early:.2f}x), into {files} files")


def _upsert_file(folder: Path, number: int) -> Path:
    stored = number * _NEW
    keys = [*range(stored, stored + _NEW), *random.Random(number).sample(range(stored), min(stored, _CHANGED))]
    path = folder / f"{number:06}.csv"
    path.write_text("id,version,note\n" + "".join(f"{key},{number},note {key * 7919 % 100_003}\n" for key in keys))
    return path


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    seconds = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def optimize(bench: Bench) -> None:
    """2,000 files (at scale 2) of 1,000 rows merged."""
    count, source, copy = int(1000 * bench.scale), bench.scratch("source"), bench.scratch_folder / "merged"
    ids = pa.array(range(count * 1000))
    rows = pa.table({"id": ids, "note": ids.cast(pa.string())})
    for start in range(0, len(rows), 1000):
        pq.write_table(rows.slice(start, 1000), source / f"{start}.parquet")
    deltalake.convert_to_deltalake(source)

    def refill() -> None:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(source, copy)

    def outcome(_: object) -> tuple[int, int]:
        return fingerprint(pa.concat_tables(map(pq.read_table, map(as_path, deltalake.DeltaTable(copy).file_uris()))))

    with bench.connect() as db:
        refill()
        db.sql(f"CREATE TABLE t USING delta LOCATION '{copy}'")
        bench.compare(
            f"Merge {count:,} files of 1,000 rows",
            Contender("bulkfence", lambda: db.optimize("t"), outcome, refill),
            Contender("deltalake", lambda: deltalake.DeltaTable(copy).optimize.compact(), outcome, refill),
        )
