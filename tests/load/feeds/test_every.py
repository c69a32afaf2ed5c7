"""--every."""

import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import bulkfence
from bulkfence.work.read.inspect_sources import InspectSources
from support.feeds import fates, ids, numbers, states, stored
from support.servers import wait_until


@contextmanager
def feeding(db, source, **options):
    """Yields the reports of the rounds so far."""
    rounds = []
    watch = bulkfence.Watch(on_round=rounds.append)
    with ThreadPoolExecutor(1) as threads:
        feed = threads.submit(db.load, source, into="t", every="10ms", watch=watch, **options)
        try:
            wait_until(lambda: rounds or feed.done())
            yield rounds
        finally:
            watch.stop.set()
        feed.result()


@pytest.fixture
def drop(tmp_path):
    (tmp_path / "drop").mkdir()
    return tmp_path / "drop"


def deliver(drop, name, text):
    (drop / "new.part").write_text(text)
    (drop / "new.part").rename(drop / name)


def test_each_round_has_the_columns_that_earlier_ones_added(db, drop):
    db.sql("CREATE TABLE t (id INT)")
    with feeding(db, drop, new_fields="add") as rounds:
        for count, text in enumerate(["id,x\n1,5\n", "id,y,x\n2,b,6\n", "id\n3\n"], 1):
            deliver(drop, f"{count}.csv", text)
            wait_until(lambda count=count: sum(report.inserted for report in rounds) == count)
    assert db.sql("FROM t ORDER BY id").to_pydict() == {"id": [1, 2, 3], "x": [5, 6, None], "y": [None, "b", None]}


def test_a_feed_loads_what_comes_and_rests_in_between(db, drop, monkeypatch):
    with feeding(db, f"{drop}/*.csv", infer=True) as rounds:
        for name, text in {
            "a.csv": numbers(1),
            "b.csv": numbers(1),
            "c.csv": numbers("x"),
            "d.csv": numbers(2, *"abcdefghijk"),
        }.items():
            deliver(drop, name, text)
            wait_until(lambda name=name: name in fates(rounds[-1]))
        assert states(db) == {"a.csv": "loaded", "b.csv": "set_aside", "c.csv": "loaded", "d.csv": "set_aside"}
        assert "more than the default limit" in rounds[-1].files[-1].cause
        before, count, read = stored(db), len(rounds), threading.Event()
        monkeypatch.setattr(InspectSources, "run", lambda self, context: read.set())
        assert not read.wait(0.3)
        assert (stored(db), len(rounds), ids(db)) == (before, count, [1])


def test_a_young_file_waits_for_its_last_line_end(db, drop):
    db.sql("CREATE TABLE t (id INT)")
    with feeding(db, drop) as rounds:
        deliver(drop, "a.csv", numbers(1, 2, end=""))
        wait_until(lambda: rounds[-1].affected)
        assert (ids(db), states(db)) == ([1], {"a.csv": "waiting"})
        os.utime(drop / "a.csv", (time.time() - 61,) * 2)
        wait_until(lambda: states(db) == {"a.csv": "loaded"})
    assert ids(db) == [1, 2]


def test_a_feed_outlives_a_failure_and_does_not_repeat_it_at_each_look(db, drop):
    db.sql("CREATE TABLE t (id INT)")
    with feeding(db, drop, on_file_error="fail") as rounds:
        deliver(drop, "a.parquet", "no")
        wait_until(lambda: rounds[-1].state == "failed")
        time.sleep(0.4)
        # Counted first, since a file that goes in the middle of a look is a failure of its own.
        assert [report.state for report in rounds].count("failed") == 1
        (drop / "a.parquet").unlink()
        deliver(drop, "b.csv", numbers(1))
        wait_until(lambda: rounds[-1].affected)
    assert ids(db) == [1]
    assert 1 <= [report.state for report in db.status()].count("failed") <= 7


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mode": "replace"}, "a replace"),
        ({"replace_where": "id = 1"}, "a replace"),
        ({"force": True}, "force"),
        ({"load_id": "x"}, "load_id"),
        ({"every": "soon"}, "length of time"),
        ({"every": 0}, "cannot be 0"),
        ({"into": "nope"}, "no table nope"),
    ],
)
def test_a_wrong_command_ends_the_feed_at_once(db, drop, options, words):
    db.sql("CREATE TABLE t (id INT)")
    with pytest.raises(bulkfence.Refused, match=words):
        db.load(drop, **{"into": "t", "every": "1s", **options})


@pytest.mark.cluster
def test_the_command_prints_a_line_for_each_round_and_ends_on_sigterm(db, drop, shell):
    db.sql("CREATE TABLE t (id INT)")
    feed = shell.start("load", drop, "--into", "t", "--every", "50ms", "--json")
    assert json.loads(feed.stdout.readline())["state"] == "skipped"
    deliver(drop, "a.csv", numbers(1))
    assert json.loads(feed.stdout.readline())["inserted"] == 1
    feed.send_signal(signal.SIGTERM)
    assert (feed.communicate()[0], feed.returncode) == ("", 0)


def test_a_backlog_is_held_to_the_reject_limit_file_by_file(db, drop):
    db.sql("CREATE TABLE t (id INT)")
    for number, rejects in enumerate(["a", "ab", "abc"]):
        deliver(drop, f"{number}.csv", numbers(number, *rejects))
    with feeding(db, drop, max_rejects=2) as rounds:
        assert (list(fates(rounds[0]).values()), ids(db)) == (["loaded", "loaded", "set_aside"], [0, 1])
