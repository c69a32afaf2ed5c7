"""S3 fails amid requests that go side by side, and other writers change a table that this process has lately read."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import bulkfence
from bulkfence.storage import Storage
from bulkfence.storage.delta import storage_options
from support.flaky_s3 import flaky_s3

_TABLES = {
    "insert": "CREATE TABLE t (id INT, part INT) PARTITIONED BY (part)",
    "upsert": "CREATE TABLE t (id INT PRIMARY KEY, part INT)",
    "folder": "CREATE EXTERNAL TABLE t (id INT, part INT) PARTITIONED BY (part) STORED AS csv",
}


def source(bucket, number):
    """Two rows and a reject."""
    url = f"{bucket}/in/{number}.csv"
    Storage().at(url).write(url, f"id,part\n{2 * number},0\n{2 * number + 1},1\nx{number},0\n".encode())
    return url


def ids(db):
    return sorted(db.sql("SELECT id FROM t")["id"].to_pylist())


class Outage:
    """From some request on, most are refused."""

    def __init__(self, draw):
        self.requests, self.begins_at, self._draw = 0, math.inf, draw

    def __call__(self, method, path):
        self.requests += 1
        return "deny" if self.requests > self.begins_at and self._draw.random() < 0.8 else None


@pytest.mark.parametrize("kind", _TABLES)
def test_a_load_lands_once_wherever_an_outage_begins(bucket, monkeypatch, draw, effort, kind):
    outage, rounds = Outage(draw), 3 * effort
    with flaky_s3(os.environ["AWS_ENDPOINT_URL"], outage) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        with bulkfence.connect(f"{bucket}/home") as db:

            def load(url):
                return db.load(url, into="t", mode="upsert" if kind == "upsert" else "insert", max_rejects=1)

            db.sql(_TABLES[kind])
            url, outage.requests = source(bucket, 0), 0
            load(url)
            usual = outage.requests
            for number in range(1, rounds):
                url = source(bucket, number)
                outage.begins_at = outage.requests + draw.randrange(usual)
                with suppress(bulkfence.Error):
                    load(url)
                outage.begins_at = math.inf
                assert load(url).state in ("committed", "skipped")
            assert ids(db) == list(range(2 * rounds))
            assert len(db.sql("FROM t_e1")) == rounds


@pytest.mark.parametrize("kind", _TABLES)
def test_drivers_that_race_land_each_file_once(bucket, effort, kind):
    with bulkfence.connect(f"{bucket}/home") as db, ThreadPoolExecutor(4) as threads:
        db.sql(_TABLES[kind])
        urls, mode = (
            [source(bucket, number) for number in range(2 * effort)],
            "upsert" if kind == "upsert" else "insert",
        )
        loads = [threads.submit(db.load, url, into="t", mode=mode, max_rejects=1) for url in urls for _ in range(2)]
        assert {load.result().state for load in loads} <= {"committed", "skipped"}
        assert ids(db) == list(range(2 * len(urls)))
        assert len(db.sql("FROM t_e1")) == len(urls)


def test_a_load_sees_a_restore_an_append_and_a_new_table_at_once(bucket):
    location, first, second = f"{bucket}/table", source(bucket, 0), source(bucket, 1)
    options, row = storage_options(Storage(), location), pa.table({"id": pa.array([9], pa.int32())})
    with bulkfence.connect(f"{bucket}/home") as db:

        def states():
            return [db.load(url, into="t", max_rejects=1).state for url in (first, second)]

        db.sql(f"CREATE TABLE t (id INT) LOCATION '{location}'")
        assert states() == ["committed", "committed"]
        DeltaTable(location, storage_options=options).restore(1)
        write_deltalake(location, row, mode="append", storage_options=options)
        assert (states(), ids(db)) == (["skipped", "committed"], [0, 1, 2, 3, 9])

        Storage().at(location).delete_folder(location)
        for _ in range(8):
            write_deltalake(location, row, mode="append", storage_options=options)
        assert (states(), ids(db)) == (["committed", "committed"], [0, 1, 2, 3, *[9] * 8])
