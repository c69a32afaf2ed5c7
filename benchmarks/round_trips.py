"""Small work on a table that has had many small loads, on S3 that is as far away as a real bucket."""

import itertools
import os
import secrets
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import deltalake
import polars as pl

import bulkfence
from benchmarks.harness import Bench, Contender
from benchmarks.s3 import FarBucket, delta_fingerprint, far_bucket

_RECORDS = 100
_SCHEMA = {"id": pl.Int64, "note": pl.String}


class _Copy:
    """A copy of the aged table, for one contender. Each of its rounds has a number."""

    def __init__(self, bucket: FarBucket) -> None:
        self._bucket, self.location, self.rounds = bucket, "", itertools.count()

    def renew(self) -> None:
        client, folder = self._bucket.near_client, f"copies/{secrets.token_hex(4)}"
        for page in client.get_paginator("list_objects_v2").paginate(Bucket="bench", Prefix="aged/"):
            for key in (entry["Key"] for entry in page["Contents"]):
                client.copy_object(Bucket="bench", Key=key.replace("aged", folder, 1), CopySource=f"bench/{key}")
        self.location = f"s3://bench/{folder}"


def _source(bucket: FarBucket, name: str, first: int, last_line: str = "") -> str:
    lines = "".join(f"{key},{name} {key * 7919 % 1009}\n" for key in range(first, first + _RECORDS))
    bucket.near_client.put_object(Bucket="bench", Key=f"{name}.csv", Body=f"id,note\n{lines}{last_line}")
    return f"s3://bench/{name}.csv"


def round_trips(bench: Bench) -> None:
    """Small loads, DELETE and upkeep after 190 loads (at scale 2), on S3 that is 30 ms away."""
    loads = int(95 * bench.scale)
    with far_bucket(bench) as bucket:
        with mock.patch.dict(os.environ, AWS_ENDPOINT_URL=bucket.near_client.meta.endpoint_url):
            near = bulkfence.connect(bucket.db.home)
        with near:
            near.sql("CREATE TABLE aged (id BIGINT, note VARCHAR) LOCATION 's3://bench/aged'")
            for number in range(loads):
                near.load(_source(bucket, f"old/{number}", number * _RECORDS), into="aged")
        _compare_all(bench, bucket, loads)
        if bench.wants(title := f"Other commands after {loads} loads on S3"):
            bench.note(title, "; ".join(_other_commands(bucket, loads)))


def _compare_all(bench: Bench, bucket: FarBucket, loads: int) -> None:
    db, rounds = bucket.db, range(bench.rounds)
    new = [_source(bucket, f"new/{number}", (loads + number) * _RECORDS) for number in rounds]
    changed = [_source(bucket, f"changed/{number}", 2 * number * _RECORDS + _RECORDS // 2) for number in rounds]

    def compare(
        title: str, ours: Callable[[int], Any], peer: str, theirs: Callable[[str, int], Any],
        columns: str = "", *, renews: bool = False,
    ) -> None:  # fmt: skip
        def contender(name: str, run: Callable[[str, int], Any], attaches: bool) -> Contender:
            copy = _Copy(bucket)

            def prepare() -> None:
                if renews or not copy.location:
                    copy.renew()
                    if attaches:
                        db.sql(f"DROP TABLE IF EXISTS t; CREATE TABLE t {columns} LOCATION '{copy.location}'")

            return Contender(
                name, lambda: run(copy.location, next(copy.rounds)), lambda _: delta_fingerprint(copy.location), prepare
            )

        bench.compare(
            f"{title} after {loads} loads on S3",
            contender("bulkfence", lambda _, number: ours(number), attaches=True),
            contender(peer, theirs, attaches=False),
        )

    def merge(location: str, number: int) -> None:
        rows = pl.scan_csv(changed[number], schema=_SCHEMA).collect()
        merger = deltalake.DeltaTable(location).merge(rows, "s.id = t.id", source_alias="s", target_alias="t")
        merger.when_matched_update_all().when_not_matched_insert_all().execute()

    def condition(number: int) -> str:
        return f"id % {loads * _RECORDS // 3} = {number}"  # which no file's bounds can rule out

    compare(
        f"Load {_RECORDS} records",
        lambda number: db.load(new[number], into="t"),
        "Polars, sink_delta (keeps no rejects)",
        lambda location, number: pl.scan_csv(new[number], schema=_SCHEMA).sink_delta(location, mode="append"),
    )
    compare(
        f"Upsert {_RECORDS} records",
        lambda number: db.load(changed[number], into="t", mode="upsert"),
        "deltalake",
        merge,
        "(id BIGINT, note VARCHAR, PRIMARY KEY (id))",
    )
    compare(
        "Delete three rows",
        lambda number: db.sql(f"DELETE FROM t WHERE {condition(number)}"),
        "deltalake",
        lambda location, number: deltalake.DeltaTable(location).delete(condition(number)),
    )
    compare(
        "Optimize",
        lambda _: db.optimize("t"),
        "deltalake",
        lambda location, _: deltalake.DeltaTable(location).optimize.compact(),
        renews=True,
    )


def _other_commands(bucket: FarBucket, loads: int) -> list[str]:
    """No peer has these. Each runs once."""
    db, notes = bucket.db, []

    def timed(name: str, command: Callable[[], Any]) -> Any:
        bucket.relay.take_requests()
        began = time.perf_counter()
        result = command()
        notes.append(f"{name} {time.perf_counter() - began:.2f} s, {len(bucket.relay.take_requests())} requests")
        return result

    before, source = delta_fingerprint("s3://bench/aged"), _source(bucket, "bad", loads * _RECORDS, "x,y\n")
    db.files("aged")
    timed("a look that finds nothing", lambda: db.load("s3://bench/old", into="aged"))
    report = timed("a load with a reject", lambda: db.load(source, into="aged", max_rejects=1))
    timed("undo", lambda: db.undo(report.load_id))
    timed("files", lambda: db.files("aged"))
    timed("status", db.status)
    timed("clean", lambda: db.clean("aged"))
    if (report.affected, delta_fingerprint("s3://bench/aged")) != (_RECORDS, before):
        raise SystemExit("The load and its undo have not left the table as it was.")
    return notes
