"""The record of loaded files follows the rows, whatever other programs and other homes do to the table."""

import json
import os
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.table.update import RemoveSnapshotRefUpdate

from bulkfence import Refused
from bulkfence.load import commit
from bulkfence.targets.delta import restores
from support.delta_logs import append_entry, read_entry
from support.drop_folder import Feed
from support.iceberg_tables import iceberg_table

DOUBT = r"is not known.*bulkfence reset-files t --keep"


@pytest.fixture
def delta(db, write):
    db.sql("CREATE TABLE t (id BIGINT)")
    return Feed(db, write)


@pytest.fixture
def iceberg(db, write):
    db.sql("CREATE TABLE t (id BIGINT) USING iceberg")
    return Feed(db, write)


def restore(feed, version, how="version"):
    """`timestamp` is as Spark logs it, in a time zone that the log does not name."""
    location = Path(feed.target.location)
    table = DeltaTable(location)
    table.restore(version)
    if how == "timestamp":
        entry = location / "_delta_log" / f"{table.version():020}.json"
        actions = list(map(json.loads, entry.read_text().splitlines()))
        (info,) = [action["commitInfo"] for action in actions if "commitInfo" in action]
        info["operationParameters"] = {"version": None, "timestamp": "2001-01-01 00:00:00.0"}
        entry.write_text("\n".join(map(json.dumps, actions)))


def append_foreign(feed, number):
    write_deltalake(feed.target.location, pa.table({"id": [number]}), mode="append")


def set_snapshot(feed, version):
    table = iceberg_table(feed.db)
    (snapshot,) = [snapshot for snapshot in table.snapshots() if snapshot.sequence_number == version]
    table.manage_snapshots().set_current_snapshot(snapshot.snapshot_id).commit()


def expire(feed, *versions):
    table = iceberg_table(feed.db)
    ids = [snapshot.snapshot_id for snapshot in table.snapshots() if snapshot.sequence_number in versions]
    table.maintenance.expire_snapshots().by_ids(ids).commit()


@pytest.fixture(params=["version", "timestamp", "iceberg"])
def going_back(request):
    """A feed, and how another program takes its table to a version."""
    if request.param == "iceberg":
        feed = request.getfixturevalue("iceberg")
        return feed, lambda version: set_snapshot(feed, version)
    feed = request.getfixturevalue("delta")
    return feed, lambda version: restore(feed, version, request.param)


def test_the_next_load_takes_the_files_that_went(going_back):
    feed, go_to = going_back
    feed.deliver_and_load(1, 2, 3)
    go_to(1)
    assert feed.load() == [2, 3]
    assert (feed.load(), feed.rows()) == ([], [1, 2, 3])


def test_going_back_and_forth(going_back):
    feed, go_to = going_back
    feed.deliver_and_load(1, 2, 3)
    for version, known in [(1, [1]), (3, [1, 2, 3]), (2, [1, 2]), (1, [1])]:
        go_to(version)
        assert feed.known() == feed.rows() == known
    assert feed.load() == [2, 3]
    go_to(2)  # which the load just now does not descend from
    assert (feed.load(), feed.rows()) == ([3], [1, 2, 3])


def test_taking_back_a_replace_doubles_nothing(going_back, write):
    feed, go_to = going_back
    feed.deliver_and_load(1, 2)
    feed.db.load(write("other.csv", "id\n9\n"), into="t", mode="replace")
    go_to(2)
    assert (feed.load(), feed.rows()) == ([], [1, 2])


def test_error_tables_follow(going_back, write):
    feed, go_to = going_back
    for number in (1, 2):
        write(f"drop/{number}.csv", f"id\n{number}\nx\n")
        feed.load()
    go_to(1)
    assert feed.db.sql("SELECT count(*) AS n FROM t_e1")["n"].to_pylist() == [1]
    assert feed.load() == [2]
    assert feed.db.sql("SELECT count(*) AS n FROM t_e1")["n"].to_pylist() == [2]


@pytest.mark.parametrize("how", ["version", "timestamp"])
def test_delta_restores_among_the_commits_of_others(delta, how):
    location = Path(delta.target.location)
    delta.deliver_and_load(1, 2)
    append_foreign(delta, 100)
    DeltaTable(location).optimize.compact()  # version 4
    append_entry(location, [{"add": {**add, "dataChange": False}} for add in read_entry(location, 4, "add")])
    delta.deliver_and_load(3)
    DeltaTable(location).optimize.compact()
    assert delta.known() == [1, 2, 3]
    restore(delta, 1, how)  # version 8
    append_foreign(delta, 101)  # version 9
    assert delta.known() == [1]
    for version, known in [(3, [1, 2]), (7, [1, 2, 3]), (0, []), (9, [1])]:
        restore(delta, version, how)
        assert delta.known() == known
    assert (delta.load(), delta.rows()) == ([2, 3], [1, 2, 3, 101])


def test_a_delta_restore_to_a_time_by_deltalake(delta):
    delta.deliver_and_load(1)
    then = datetime.now(UTC) + timedelta(days=1)
    delta.deliver_and_load(2)
    later = (then + timedelta(days=1)).timestamp()
    os.utime(Path(delta.target.location, "_delta_log", f"{2:020}.json"), (later, later))
    DeltaTable(delta.target.location).restore(then)
    assert (delta.load(), delta.rows()) == ([2], [1, 2])


@pytest.mark.parametrize("how", ["version", "timestamp"])
def test_a_delta_restore_to_a_version_that_was_cleaned_away(delta, how):
    delta.deliver_and_load(1, 2, 3)
    restore(delta, 1, how)
    DeltaTable(delta.target.location).create_checkpoint()
    for version in range(3):
        Path(delta.target.location, "_delta_log", f"{version:020}.json").unlink()
    with pytest.raises(Refused, match=DOUBT):
        delta.load()
    delta.db.reset_files("t", keep=True)
    assert delta.load() == []


def test_a_look_reads_only_the_delta_entries_that_are_new(delta, monkeypatch):
    delta.deliver_and_load(1, 2)
    read, entries_backwards = [], restores.entries_backwards

    def noting(*arguments):
        for entry in entries_backwards(*arguments):
            read.append(entry[0])
            yield entry

    def entries_read(*, in_new_process=False):
        read.clear()
        if in_new_process:
            restores._bookmarks.clear()
        delta.target.snapshot().history()
        return read

    monkeypatch.setattr(restores, "entries_backwards", noting)
    monkeypatch.setattr(restores, "MOST_ENTRIES_READ_AGAIN", 2)
    assert entries_read(in_new_process=True) == []
    restore(delta, 1)
    append_foreign(delta, 100)
    assert entries_read() == [4, 3]
    append_foreign(delta, 101)
    assert entries_read() == [5]
    assert entries_read(in_new_process=True) == [5, 4, 3]
    append_foreign(delta, 102)
    assert entries_read(in_new_process=True) == [6]
    assert delta.load() == [2]


def test_an_iceberg_rollback_to_before_the_first_load(iceberg):
    iceberg_table(iceberg.db).append(pa.table({"id": [100]}))
    iceberg.deliver_and_load(1, 2)
    table = iceberg_table(iceberg.db)
    table.manage_snapshots().rollback_to_snapshot(table.snapshots()[0].snapshot_id).commit()
    table.append(pa.table({"id": [101]}))
    assert (iceberg.load(), iceberg.rows()) == ([1, 2], [1, 2, 100, 101])


def test_an_iceberg_table_without_a_current_snapshot(iceberg):
    iceberg.deliver_and_load(1)
    iceberg_table(iceberg.db)._do_commit((RemoveSnapshotRefUpdate(ref_name="main"),), ())
    assert (iceberg.load(), iceberg.rows()) == ([1], [1])


@pytest.mark.parametrize("expired", [(1, 2, 3), (2,), (3,)])
def test_expiry_of_iceberg_snapshots_is_no_rollback(iceberg, expired):
    iceberg.deliver_and_load(1, 2)
    for number in (100, 101):
        iceberg_table(iceberg.db).append(pa.table({"id": [number]}))
    expire(iceberg, *expired)
    assert iceberg.load() == []


def test_expiry_after_an_iceberg_rollback(iceberg):
    iceberg.deliver_and_load(1, 2, 3)
    set_snapshot(iceberg, 2)
    expire(iceberg, 1, 3)
    assert iceberg.load() == [3]


def test_an_iceberg_snapshot_whose_descent_expiry_has_hidden(iceberg):
    iceberg.deliver_and_load(1, 2)
    set_snapshot(iceberg, 1)
    iceberg_table(iceberg.db).append(pa.table({"id": [100]}))
    expire(iceberg, 1)
    with pytest.raises(Refused, match=DOUBT):
        iceberg.load()


def test_an_iceberg_load_that_was_cherry_picked(iceberg):
    iceberg.deliver_and_load(1, 2)
    picked = iceberg_table(iceberg.db).current_snapshot().snapshot_id
    set_snapshot(iceberg, 1)
    iceberg_table(iceberg.db).append(pa.table({"id": [2]}), {"source-snapshot-id": str(picked)})
    with pytest.raises(Refused, match=DOUBT):
        iceberg.load()
    iceberg.db.reset_files("t", keep=True)
    assert (iceberg.load(), iceberg.rows()) == ([], [1, 2])


def test_an_iceberg_rollback_past_a_load_of_0_2_0(iceberg):
    iceberg.deliver_and_load(1, 2)
    head = iceberg.target.snapshot().history().head
    segment = Path(iceberg.target.location, "_bulkfence", "history", f"{head:016x}.json")
    segment.write_text('{"version": 1, "body": {"older": null, "commits": []}}')
    set_snapshot(iceberg, 1)
    with pytest.raises(Refused, match=DOUBT):
        iceberg.load()


@pytest.fixture(params=["delta", "external", "iceberg", "postgres"])
def two_homes(request, db, connect, write, tmp_path, monkeypatch):
    statement = f"CREATE TABLE t (id BIGINT) LOCATION '{tmp_path}/lake'"
    if request.param == "external":
        statement = f"CREATE EXTERNAL TABLE t (id BIGINT) STORED AS parquet LOCATION '{tmp_path}/lake'"
    elif request.param == "iceberg":
        settings = {"uri": f"sqlite:///{tmp_path}/shared.db", "warehouse": f"file://{tmp_path}/lake"}
        monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", {"catalog": {"shared": settings}})
        statement = "CREATE TABLE t (id BIGINT) USING iceberg LOCATION 'shared:lake.t'"
    elif request.param == "postgres":
        server = request.getfixturevalue("postgres")
        monkeypatch.setenv("PGPASSWORD", server.password)
        statement = f"CREATE TABLE t (id BIGINT) USING postgres LOCATION '{server.url}?table=t_{secrets.token_hex(4)}'"
    with connect(tmp_path / "other") as other:
        db.sql(statement)
        other.sql(statement)
        yield Feed(db, write), Feed(other, write)


def test_two_homes_load_a_file_once(two_homes):
    first, second = two_homes
    first.deliver_and_load(1)
    second.deliver(2)
    assert (second.load(), first.load(), first.rows()) == ([2], [], [1, 2])


def test_two_homes_that_race_load_a_file_once(two_homes, monkeypatch):
    both_are_ready, arrived = threading.Barrier(2, timeout=30), set()

    def meet_before_committing(point):
        if point == "before-commit" and threading.get_ident() not in arrived:
            arrived.add(threading.get_ident())
            both_are_ready.wait()

    monkeypatch.setattr(commit.failpoints, "reach", meet_before_committing)
    two_homes[0].deliver(1)
    with ThreadPoolExecutor(2) as threads:
        loaded = sorted(threads.map(Feed.load, two_homes))
    assert (loaded, two_homes[0].rows(), len(arrived)) == ([[], [1]], [1], 2)
