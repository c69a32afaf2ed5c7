"""The report's `inserted`, `updated` and `deleted` are the same on every kind of table, and in a dry run."""

import gzip
import json
import secrets
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from bulkfence.load.run.load_run import LoadRun

RECORDS = "id,n\n3,1\n4,1\n4,2\nx,1\n"
# The key, the options, and the counts that come of RECORDS in a table with the ids 1, 2 and 3.
WAYS = {
    "append": ("", {}, (3, 0, 0)),
    "insert": ("PRIMARY KEY", {}, (1, 0, 0)),
    "upsert": ("PRIMARY KEY", {"mode": "upsert"}, (1, 2, 0)),
    "upsert in order": ("PRIMARY KEY", {"mode": "upsert", "order_by": "n"}, (1, 1, 0)),
    "update": ("PRIMARY KEY", {"mode": "update"}, (0, 1, 0)),
    "delete": ("PRIMARY KEY", {"mode": "delete"}, (0, 0, 1)),
    "replace": ("", {"mode": "replace"}, (3, 0, 3)),
    "replace with a key": ("PRIMARY KEY", {"mode": "replace"}, (2, 0, 3)),
    "replace where": ("", {"replace_where": "id > 1"}, (3, 0, 2)),
    "replace where with a key": ("PRIMARY KEY", {"replace_where": "id > 1"}, (2, 0, 2)),
}


def counts_of(report):
    return report.inserted, report.updated, report.deleted


@pytest.fixture
def create(db, request, monkeypatch, tmp_path):
    def create_table(kind, key=""):
        columns = f"(id INT {key}, n INT)"
        if kind == "postgres":
            server = request.getfixturevalue("postgres")
            monkeypatch.setenv("PGPASSWORD", server.password)
            db.sql(f"CREATE TABLE t {columns} USING postgres LOCATION '{server.url}?table=t{secrets.token_hex(4)}'")
        elif kind in ("delta", "iceberg"):
            db.sql(f"CREATE TABLE t {columns} USING {kind}")
        else:
            db.sql(f"CREATE EXTERNAL TABLE t {columns} STORED AS {kind} LOCATION '{tmp_path}/t'")
        return db.insert("t", pa.table({"id": [1, 2, 3], "n": [5, 5, 5]}))

    return create_table


@pytest.mark.parametrize(
    ("kind", "way"),
    [
        *((kind, way) for kind in ("delta", "postgres") for way in WAYS),
        *((kind, way) for kind in ("iceberg", "csv", "parquet") for way in ("replace", "replace where")),
    ],
)
def test_a_load_and_its_dry_run_count_rows(db, create, write, kind, way):
    key, options, expected = WAYS[way]
    assert counts_of(create(kind, key)) == (3, 0, 0)
    for dry_run in (True, False):
        report = db.load(write("in.csv", RECORDS), into="t", dry_run=dry_run, **options)
        assert counts_of(report) == expected
    assert len(db.scan("t").to_arrow()) == 3 + report.inserted - report.deleted


@pytest.mark.parametrize("kind", ["delta", "postgres"])
@pytest.mark.parametrize("way", ["upsert", "replace where with a key"])
def test_a_resumed_load_counts_what_its_first_run_decided(db, create, write, monkeypatch, kind, way):
    key, options, expected = WAYS[way]
    create(kind, key)

    def interrupt(run, report):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LoadRun, "publish_rejects", interrupt)
        db.load(write("in.csv", RECORDS), into="t", load_id="first", **options)
    assert counts_of(db.resume("first")) == expected


@pytest.mark.parametrize("kind", ["delta", "postgres"])
def test_the_old_rows_of_a_changed_file_count_as_deleted(db, create, write, kind):
    create(kind)
    db.sql("ALTER TABLE t ADD COLUMN _source_file VARCHAR")
    db.load(write("in.csv", RECORDS), into="t")
    assert counts_of(db.load(write("in.csv", "id,n\n7,7\n"), into="t", replace_changed=True)) == (1, 0, 3)


@pytest.mark.parametrize(("way", "expected"), [("append", (0, 0, 3)), ("replace where", (2, 0, 3))])
def test_an_undo_counts_the_opposite_of_its_load(db, create, write, way, expected):
    create("delta")
    load = db.load(write("in.csv", RECORDS), into="t", **WAYS[way][1])
    assert counts_of(db.undo(load.load_id)) == expected


def test_a_replace_counts_the_rows_that_arrive_before_its_commit(db, create, write, monkeypatch):
    location, publish_rejects = create("delta").location, LoadRun.publish_rejects

    def append_once(run, report):
        monkeypatch.setattr(LoadRun, "publish_rejects", publish_rejects)
        write_deltalake(location, db.sql("FROM t"), mode="append")
        return publish_rejects(run, report)

    monkeypatch.setattr(LoadRun, "publish_rejects", append_once)
    assert db.load(write("in.csv", RECORDS), into="t", mode="replace").deleted == 6


def test_files_whose_rows_the_log_does_not_give_are_read(db, create, write):
    for entry in Path(create("delta").location).glob("_delta_log/*.json"):
        actions = [json.loads(line) for line in entry.read_text().splitlines()]
        for action in actions:
            action.get("add", {}).pop("stats", None)
        entry.write_text("".join(f"{json.dumps(action)}\n" for action in actions))
    assert db.load(write("in.csv", RECORDS), into="t", mode="replace").deleted == 3


def test_a_damaged_file_does_not_keep_a_replace_from_mending_its_table(db, create, write):
    create("csv")
    write("t/cut.csv.gz", gzip.compress(b"id,n\n" + b"1,2\n" * 2_000_000)[:-20])
    assert db.load(write("in.csv", RECORDS), into="t", mode="replace").deleted >= 3
    assert len(db.scan("t").to_arrow()) == 3
