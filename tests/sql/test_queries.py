"""Queries in engines: their fence, their streams, and how they end."""

import json
import os
import shutil
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import duckdb
import psutil
import pyarrow as pa
import pytest

import bulkfence
from bulkfence.sql.delivered import Delivered, OtherRows
from bulkfence.work.query import running
from support.servers import wait_until

ENDLESS_ROWS = "SELECT a.id, b.id AS other FROM t a, t b, t c"
ENDLESS_WORK = "SELECT max(hash(a.id, b.id, c.id)) FROM t a, t b, t c"
TABLES = """CREATE TABLE t AS SELECT range AS id FROM range(100000);
    CREATE EXTERNAL TABLE text (id BIGINT) STORED AS csv; INSERT INTO text FROM t"""


@pytest.fixture
def filled(db):
    db.sql(TABLES)
    return db


def healthy(db):
    return {engine.pid for engine in db.engines() if engine.state == "healthy"}


def spill_folders(folder=None):
    return set(Path(folder or tempfile.gettempdir()).glob("bulkfence-spill-*"))


def is_at_work(pids):
    def used():
        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)

    before = used()
    time.sleep(0.5)
    return used() - before > 0.08


def test_any_result_arrives_as_duckdb_gives_it(filled):
    query = """SELECT id, id, 'b'::ENUM('a', 'b'), union_value(n := id), INTERVAL 1 MONTH, [id, 2]::INT[2], NULL,
        MAP {id: [{a: 1.5}]}, TIME '10:00', 1::HUGEINT FROM t ORDER BY 1 DESC"""
    expected = duckdb.sql(f"WITH t AS (SELECT range AS id FROM range(100000)) {query}").to_arrow_table()
    assert filled.sql(query).equals(expected)
    assert filled.sql_reader(query).read_all().equals(expected)
    assert filled.sql(f"{query} LIMIT 0").schema == expected.schema


def test_rows_that_a_condition_drops_do_no_harm_when_it_keeps_most(db, write):
    lines = "".join(f"{number},n,7\n" for number in range(5000))
    source = write("a.csv", f"id,kind,v\n{lines}-1,s,x\n")
    db.sql(f"CREATE EXTERNAL TABLE e (id INT, kind VARCHAR, v VARCHAR) STORED AS csv LOCATION '{source}'")
    for query in (
        "SELECT sum(v::INT) FROM e WHERE kind ILIKE 'N'",
        "SELECT sum(7) FROM e WHERE v::INT > id - 5000 AND kind ILIKE 'N'",
        "SELECT sum(7) FROM (SELECT id, v FROM e WHERE kind ILIKE 'N') WHERE v::INT > id - 5000",
    ):
        assert db.sql(query)[0][0].as_py() == 35_000


def test_a_reader_streams_and_its_query_ends_when_it_is_dropped_or_its_connection_closed(filled):
    reader = filled.sql_reader(ENDLESS_ROWS)
    assert all(len(reader.read_next_batch()) for _ in range(3)) and len(running.running) == 1
    del reader
    assert not running.running

    reader = filled.sql_reader(ENDLESS_ROWS)
    filled.close()
    assert not running.running
    with pytest.raises(bulkfence.Stopped):
        reader.read_all()


def test_a_query_ends_when_its_client_falls_silent_and_no_reader_takes_that_for_the_end(filled, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(running, "SILENCE_SECONDS", 0.5)
        reader = filled.sql_reader("SELECT random() FROM t a, t b, t c")
        first = reader.read_next_batch()
        wait_until(lambda: not running.running)
    with pytest.raises(bulkfence.EngineLost, match="had not heard from this client"):
        reader.read_all()
    assert len(first) and not running.running


def test_a_lost_stream_goes_on_after_the_rows_that_it_gave(filled):
    query = "SELECT id, nullif(id % 3, 0), if(id % 2, NULL, {a: [id::VARCHAR]}) FROM t, range(12) ORDER BY range, id"
    reader = filled.sql_reader(query)
    first = reader.read_next_batch()
    (lost,) = running.running.values()
    lost.end()
    assert pa.Table.from_batches([first, *reader]).equals(filled.sql(query))


@pytest.mark.parametrize(
    "value",
    [
        "range",
        "range = 5",
        "range::DECIMAL(30,2)",
        "repeat('a', range)",
        "to_days(range)",
        "(if(range = 5, 'a', 'b'))::ENUM('a', 'b')",
        "range(range)",
        "[range, NULL]::INT[2]",
        "MAP {range: {a: NULL, b: [range]}}",
    ],
)
def test_another_run_counts_only_if_it_begins_with_the_same_rows(value):
    rows = duckdb.sql(f"SELECT if(range % 4 = 0, [][1], [{value}][1]) FROM range(10)").to_arrow_table()
    delivered = Delivered()
    assert sum(map(len, delivered.rest_of(rows[:7].to_batches(2)))) == 7
    for other in (rows[:6], rows.take([0, 1, 2, 3, 4, 6, 5, 7]), rows.take([1, 0, 2, 3, 4, 5, 6, 7])):
        with pytest.raises(OtherRows):
            next(delivered.rest_of(other.to_batches()))
    assert pa.Table.from_batches(delivered.rest_of(rows.to_batches(3))).equals(rows[7:])


def test_closing_a_connection_stops_a_query_that_another_thread_waits_for(filled):
    with ThreadPoolExecutor() as threads:
        query = threads.submit(filled.sql, ENDLESS_WORK)
        wait_until(lambda: any(each.calls > 1 for each in list(running.running.values())))
        filled.close()
        with pytest.raises(bulkfence.Stopped):
            query.result(30)


def test_json_that_an_error_cuts_short_does_not_parse(filled, shell):
    query = "SELECT if(range < 400000, repeat('a', 100), error('too far')) AS v FROM range(500000)"
    printed = shell.run("sql", query, "--json", status=1).stdout
    rows, _, error = printed.partition("\n{")
    assert rows.startswith('[{"v":') and rows.endswith("}") and "too far" in json.loads("{" + error)["error"]["message"]


def test_a_reader_that_only_pauses_keeps_its_query(filled, monkeypatch):
    monkeypatch.setattr(running, "SILENCE_SECONDS", 1)
    monkeypatch.setattr("bulkfence.sql.exchange.SILENCE_SECONDS", 0.5)
    reader = filled.sql_reader("SELECT id FROM t, range(50)")
    time.sleep(1.5)
    assert len(reader.read_all()) == 5_000_000


def test_an_error_after_the_first_rows_reaches_the_reader(filled):
    reader = filled.sql_reader("SELECT if(range < 9000000, range, error('too far')) FROM range(10000000)")
    with pytest.raises(bulkfence.Error, match="too far"):
        reader.read_all()


def test_a_result_that_would_fill_the_client_is_stopped(filled, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 << 20))
    with pytest.raises(bulkfence.Error, match="result had outgrown 50 MiB"):
        filled.sql(ENDLESS_ROWS)
    assert not running.running


def test_a_query_spills_only_so_far_and_leaves_no_files(filled, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "bulkfence-spill-of-a-dead-engine").mkdir()
    with bulkfence.connect(filled.home, engine_memory="384MiB") as small:
        sorted_ids = "SELECT sum(n) FROM (SELECT row_number() OVER (ORDER BY hash(id, range)) AS n FROM t, range(50))"
        assert small.sql(sorted_ids)[0][0].as_py() == sum(range(5_000_001))
        monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=20 << 20))
        with pytest.raises(bulkfence.Error, match="filled half of the free temporary disk"):
            small.sql("SELECT hash(a.id, b.id) FROM t a, t b ORDER BY 1")
    assert not spill_folders(tmp_path)


@pytest.mark.cluster
def test_a_long_query_is_not_a_hung_one_and_ctrl_c_frees_its_engine(filled, shell):
    wait_until(lambda: len(healthy(filled)) == 2)
    pids = healthy(filled)
    command = shell.start("sql", ENDLESS_WORK, "--request-timeout", "1", "--retries", "0")
    wait_until(lambda: is_at_work(pids))
    time.sleep(2)
    assert command.poll() is None and filled.sql("SELECT count(*) FROM text")[0][0].as_py() == 100_000
    command.send_signal(signal.SIGINT)
    assert "was interrupted" in command.communicate()[1]
    assert not is_at_work(pids) and healthy(filled) == pids


@pytest.mark.cluster
@pytest.mark.parametrize(("flag", "line"), [("--csv", "7\n"), ("--json", ' {"n":7},\n')])
def test_the_command_prints_rows_before_the_query_has_ended(filled, shell, flag, line):
    command = shell.start("sql", "SELECT 7 AS n FROM t a, t b, t c", flag)
    assert [command.stdout.readline() for _ in range(3)][-1] == line
    command.stdout.close()
    assert command.wait(30) == 1


@pytest.mark.cluster
def test_a_query_whose_engine_is_killed_starts_over(filled):
    wait_until(lambda: len(healthy(filled)) == 2)
    before = spill_folders()
    with ThreadPoolExecutor() as threads:
        insert = threads.submit(
            filled.sql, "INSERT INTO t SELECT -max(id) FROM text HAVING sleep_ms(1500 + 0 * max(id)) IS NULL"
        )
        wait_until(lambda: spill_folders() - before)
        for pid in healthy(filled):
            os.kill(pid, signal.SIGKILL)
        insert.result()
    assert filled.sql("SELECT count(*) FROM t WHERE id < 0")[0][0].as_py() == 1


@pytest.mark.cluster
def test_one_small_engine_outlives_a_runaway_join_and_serves_many_queries_at_once(lone_shell):
    lone_shell.run("cluster", "start", "--engines", "1", "--engine-memory", "512MiB")
    lone_shell.run("sql", TABLES)
    engines = [engine["pid"] for engine in lone_shell.json("engines")]
    error = lone_shell.json("sql", "SELECT len(list(a.id)) FROM t a, t b", status=1)["error"]
    assert "needs more than its 128 MiB of memory" in error["message"]

    (lone_shell.folder / "wide.csv").write_text("v\n" + f"{'x' * 100_000}\n" * 3000)
    lone_shell.run("sql", "CREATE EXTERNAL TABLE wide (v VARCHAR) STORED AS csv LOCATION 'wide.csv'")
    assert lone_shell.json("sql", "FROM wide", "--output", "wide.parquet") == [{"written": 3000}]

    query = "SELECT count(*) AS n FROM text a JOIN text b USING (id) JOIN t USING (id)"
    commands = [lone_shell.start("sql", query, "--csv") for _ in range(4)]
    assert [command.communicate()[0] for command in commands] == ["n\n100000\n"] * 4
    assert [engine["pid"] for engine in lone_shell.json("engines")] == engines
