"""Real engines, driven into each state."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import ray

import bulkfence
from bulkfence.engines import on_ray
from support.servers import wait_until

pytestmark = pytest.mark.cluster

ROGUE = "ROW FORMAT SERDE 'support.rogues:Rogue'"


@pytest.fixture
def define(db, write):
    def define_table(name, text):
        db.sql(f"CREATE EXTERNAL TABLE {name} (id INT) {ROGUE} LOCATION '{write(f'{name}.txt', text)}'")

    return define_table


@pytest.fixture(autouse=True)
def whole_pool(request):
    if "db" in request.fixturenames:
        db = request.getfixturevalue("db")
        wait_until(lambda: len(healthy(db)) == 2)


def healthy(db):
    return {engine.pid for engine in db.engines() if engine.state == "healthy"}


def ids(db, name):
    return db.scan(name).to_arrow()["id"].to_pylist()


@pytest.mark.parametrize(
    ("order", "message", "trace"),
    [
        ("allocate", "ran out of its 2 GiB of memory", "MemoryError"),
        ("crash", r"crashed \(Segmentation fault\)", "rogues.py"),
        ("hang", "made no progress for 1 s", "rogues.py"),
        ("spin", "stopped answering", ""),
    ],
)
def test_a_rogue_request_fails_alone(db, define, order, message, trace):
    define("rogue", f"1\n{order}\n")
    define("calm", "".join(f"{number}\nsleep 0.05\n" for number in range(1, 30)))
    before, patience = healthy(db), 60 if order == "allocate" else 1
    with ThreadPoolExecutor() as threads, bulkfence.connect(db.home, retries=1, request_timeout=patience) as other:
        calm = threads.submit(lambda: db.scan("calm", where="id > 0", split_size=40).to_arrow())
        with pytest.raises(bulkfence.EngineLost, match=f"SQL5199N reason 1: Engine fmp-\\d+ {message}") as raised:
            ids(other, "rogue")
        assert calm.result()["id"].to_pylist() == list(range(1, 30))
    entry = db.log(raised.value.log_id)
    assert trace in entry.traceback and "rogue.txt" in entry.request and entry.node
    wait_until(lambda: len(healthy(db)) == 2 and not psutil.pid_exists(entry.pid))
    assert healthy(db) != before


def test_a_request_that_killed_its_engine_once_is_tried_again(db, define, tmp_path):
    define("t", f"1\nonce {tmp_path}/seen crash\n3\n")
    assert ids(db, "t") == [1, 0, 3]


def test_a_slow_request_is_not_a_hung_one(db, define):
    define("t", "sleep 0.3\n" * 6)
    with bulkfence.connect(db.home, request_timeout=1, retries=0) as impatient:
        assert len(ids(impatient, "t")) == 6


@pytest.mark.parametrize("name", ["Controller", "Sink"])
def test_controller_and_sink_restart_without_losing_anything(db, cluster, write, name):
    db.sql("CREATE TABLE t (id INT)")
    db.load(write("first.csv", "id\n1\nx\n"), into="t")
    engines = healthy(db)
    (victim,) = [
        child for child in psutil.Process(cluster.pid).children(True) if f"ray::{name}" in " ".join(child.cmdline())
    ]
    victim.kill()
    assert db.load(write("second.csv", "id\n2\ny\n"), into="t").input_rejected == 1
    assert (ids(db, "t"), healthy(db)) == ([1, 2], engines)


def test_a_client_of_another_version_is_told_so(db, monkeypatch):
    monkeypatch.setattr(on_ray, "VERSION", "0.0.1")
    with (
        bulkfence.connect(db.home) as other,
        pytest.raises(bulkfence.Refused, match=r"cluster runs bulkfence .* this is 0\.0\.1"),
    ):
        other.engines()
    assert ray.is_initialized()


def test_a_stopped_engine_is_replaced(db, define):
    define("t", "1\n")
    for pid in healthy(db):
        os.kill(pid, signal.SIGSTOP)
    with bulkfence.connect(db.home, request_timeout=1) as impatient:
        assert ids(impatient, "t") == [1]


@pytest.fixture
def small_pool(lone_shell, write):
    """One engine of its own, and the command line to reach it."""
    lone_shell.variables["PYTHONPATH"] = os.pathsep.join(
        [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    )

    def start(tables, *settings):
        lone_shell.run("cluster", "start", "--engines", "1", "--engine-memory", "400MiB", *settings)
        creates = (
            f"CREATE EXTERNAL TABLE {name} (id INT) {ROGUE} LOCATION '{write(name, text)}'"
            for name, text in tables.items()
        )
        lone_shell.run("sql", ";".join(creates))
        return lone_shell

    return start


def test_three_rogue_scans_give_reason_1_reason_1_reason_4_and_the_pool_recovers(small_pool):
    shell = small_pool({"a": "allocate", "b": "crash", "calm": "7"}, "--max-engines", "2", "--engine-cool-down", "15")
    errors = [shell.json("sql", f"FROM {name}", "--retries", "0", status=1)["error"] for name in "aba"]
    assert [(error["code"], error["reason_code"]) for error in errors] == [
        ("SQL5199N", 1),
        ("SQL5199N", 1),
        ("SQL5199N", 4),
    ]
    assert all(cause in errors[2]["message"] for cause in ("memory", "rogue request", "spike"))
    assert "MemoryError" in shell.run("log", errors[0]["log_id"]).stdout
    assert [engine["state"] for engine in shell.json("engines")] == ["terminated", "terminated"]
    wait_until(lambda: "healthy" in shell.run("engines").stdout)
    assert shell.json("sql", "FROM calm") == [{"id": 7}]


def test_an_unstable_engine_finishes_what_it_has_and_is_ended_when_its_place_is_needed(small_pool, tmp_path):
    tables = {"rogue": "hang", "calm": "7", "first": f"wait {tmp_path}/go1\n1", "second": f"wait {tmp_path}/go2\n2"}
    shell = small_pool(tables, "--max-engines", "9")

    def make_unstable_under(name, gate):
        bystander = shell.start("sql", f"SELECT max(id) AS id FROM {name}", "--json", "--retries", "0")
        wait_until((tmp_path / f"{gate}.waiting").exists)
        shell.run("sql", "FROM rogue", "--retries", "0", "--request-timeout", "0.5", status=1)
        assert [engine["open_requests"] for engine in shell.json("engines") if engine["state"] == "unstable"] == [1]
        return bystander

    bystander = make_unstable_under("first", "go1")
    (tmp_path / "go1").touch()
    assert bystander.communicate()[0].strip() == '[{"id":1}]'

    bystander = make_unstable_under("second", "go2")
    assert shell.json("sql", "FROM calm") == [{"id": 7}]
    assert (
        "SQL5199N reason 1: Engine fmp-2 was ended after another request made no progress" in bystander.communicate()[1]
    )


def test_a_bystander_of_a_crash_runs_again_and_a_request_that_is_too_large_runs_in_smaller_pieces(
    small_pool, tmp_path, write
):
    shell = small_pool({"rogue": "crash", "calm": f"wait {tmp_path}/go\n1"}, "--max-engines", "9")
    bystander = shell.start("sql", "SELECT count(*) AS n FROM calm", "--json", "--retries", "1")
    wait_until((tmp_path / "go.waiting").exists)
    shell.run("sql", "FROM rogue", "--retries", "0", status=1)
    (tmp_path / "go").touch()
    assert bystander.communicate()[0].strip() == '[{"n":2}]'

    shell.run("sql", "CREATE TABLE t (id INT)")
    write("many.txt", "".join(f"{number % 10}\n" for number in range(20_000)))
    load = ("load", "many.txt", "--into", "t", "--format", "support.rogues:Hoarder")
    assert "memory" in shell.json(*load, "--retries", "0", status=1)["error"]["message"]
    assert shell.json(*load)["affected"] == 20_000


def test_the_least_engine_scans_a_large_file_without_being_lost(lone_shell, write):
    names = [f"a_column_with_a_long_name_{number}" for number in range(16)]
    line = "{" + ",".join(f'"{name}":1' for name in names) + "}\n"
    body, path = ", ".join(f"{name} DECIMAL(9,2)" for name in names), write("wide.jsonl", line * 400_000)
    lone_shell.run("sql", f"CREATE EXTERNAL TABLE t ({body}) STORED AS jsonl LOCATION '{path}'")
    query = "SELECT count(*) AS n FROM t WHERE hash(t) IS NOT NULL"
    least = ("--engines", "1", "--engine-memory", "384MiB", "--retries", "0")
    assert lone_shell.json("sql", query, *least) == [{"n": 400_000}]
