"""What loads and feeds tell the metrics of how a table is being fed."""

import time

import pytest

import bulkfence
from bulkfence import metrics
from bulkfence.load.run.watch import Watch
from support.in_process import InProcessCluster


@pytest.fixture
def value(db, monkeypatch):
    """Gives a series' value for the table t, from metrics that hear what the controller would."""
    served = metrics.Metrics()

    def tell_of_load(_, owner, news, *, can_move):
        served.tables.observe_load(news.table, news.state, news.process, news.has_landed, news.files_left)

    def tell_of_look(_, news):
        served.tables.observe_look(news.table, news.process, news.interval, news.files_left)

    monkeypatch.setattr(InProcessCluster, "tell_of_load", tell_of_load)
    monkeypatch.setattr(InProcessCluster, "tell_of_look", tell_of_look)
    monkeypatch.setattr(
        InProcessCluster, "tell_of_stopped_feed", lambda _, name: served.tables.observe_stopped_feed(name)
    )
    db.sql("CREATE TABLE t (id INT)")
    return lambda name, **labels: served.registry.get_sample_value(f"bulkfence_{name}", {"table": "t", **labels})


def test_each_failed_load_counts_once_after_its_series_has_been_zero(db, write, value, monkeypatch):
    with pytest.raises(bulkfence.Error, match="damaged"):  # while it is planned
        db.load(write("a.csv.gz", b"no gzip"), into="t")
    with pytest.raises(bulkfence.Error, match="reject"):
        db.load(write("b.csv", "id\n1\nx\n"), into="t", max_rejects=0)
    assert value("failed_loads_total") == 0
    monkeypatch.setattr(metrics, "SCRAPED_SECONDS", 0)
    assert value("failed_loads_total") == 2
    assert value("last_rows_timestamp_seconds") is None


def test_a_scheduled_load_tells_of_its_files_and_is_no_feed(db, write, value):
    damaged, began = write("drop/a.csv.gz", b"no gzip"), time.time()
    db.load(damaged.parent, into="t", on_file_error="skip")
    db.sql("INSERT INTO t VALUES (1)")
    assert value("files", state="set_aside") == 1
    damaged.unlink()
    db.load(write("drop/b.csv", "id\n2\n").parent, into="t", on_file_error="skip")
    assert value("files", state="set_aside") == 0
    assert value("last_rows_timestamp_seconds") >= began
    assert value("feed_last_look_timestamp_seconds") is None


def test_a_feed_shows_until_it_is_stopped(db, write, value):
    folder, watch, began, seen = write("drop/a.csv.gz", b"no gzip").parent, Watch(), time.time(), {}

    def note_and_stop(report):
        seen.update({name: value(f"feed_{name}") for name in ("interval_seconds", "failing")})
        seen.update(set_aside=value("files", state="set_aside"))
        seen.update(has_looked=value("feed_last_look_timestamp_seconds") >= began)
        watch.stop.set()

    watch.on_round = note_and_stop
    db.load(folder, into="t", every="30s", watch=watch)
    assert seen == {"interval_seconds": 30, "failing": 0, "set_aside": 1, "has_looked": True}
    assert value("feed_last_look_timestamp_seconds") is None
    assert value("files", state="set_aside") == 0


def test_only_its_own_load_keeps_a_feed_alive(monkeypatch):
    served, labels = metrics.Metrics(), {"table": "t"}
    served.tables.observe_look("t", "feed", 1, files_left=None)
    assert served.registry.get_sample_value("bulkfence_feed_failing", labels) == 1
    later = time.time() + 1000
    monkeypatch.setattr(time, "time", lambda: later)
    for process, is_alive in (("another", False), ("feed", True)):
        served.tables.observe_load("T", "running", process, has_landed=False, files_left=None)
        heard = served.registry.get_sample_value("bulkfence_feed_last_look_timestamp_seconds", labels)
        assert (heard == later) == is_alive
