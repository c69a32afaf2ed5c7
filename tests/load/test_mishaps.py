"""Ordinary mishaps end in the right result, or in a message that is true."""

import json
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bulkfence
from bulkfence import Refused
from support.crashes import Failpoint


def rows(db, query="FROM t ORDER BY ALL"):
    return [tuple(row.values()) for row in db.sql(query).to_pylist()]


def run_program(text, folder):
    done = subprocess.run([sys.executable, "-c", text], cwd=folder, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def small_disk():
    """A file system of 4 MiB, at a path that is short enough for Ray's sockets."""
    with tempfile.TemporaryDirectory() as folder:
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], capture_output=True).returncode:
            pytest.skip("this user cannot mount a file system")
        yield Path(folder)
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with open(folder / "filler", "wb", buffering=0) as file, pytest.raises(OSError, match="No space"):
        while True:
            file.write(bytes(4096))


@pytest.mark.cluster
def test_one_process_connects_to_a_warm_cluster_twice(connect, tmp_path):
    program = """import bulkfence
for _ in range(2):
    with bulkfence.connect() as db:
        print(db.sql("CREATE TABLE IF NOT EXISTS t (id INT); INSERT INTO t VALUES (1); FROM t").num_rows)
"""
    assert run_program(program, tmp_path).split() == ["1", "2"]


@pytest.mark.cluster
@pytest.mark.parametrize("stagger", [0, 0.15])
def test_threads_make_their_first_calls_together(db, write, tmp_path, stagger):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE i (id INT) USING iceberg")
    write("in.csv", "id\n1\n")
    program = f"""import bulkfence, time
from concurrent.futures import ThreadPoolExecutor
calls = [
    lambda db: db.load("in.csv", into="t"), lambda db: db.scan("i").to_arrow(), lambda db: db.load("in.csv", into="i"),
    lambda db: db.insert("i", db.scan("t", limit=0)), lambda db: db.sql("FROM t"),
] * 3
def call(number):
    time.sleep(number * {stagger})
    with bulkfence.connect() as db:
        calls[number](db)
with ThreadPoolExecutor(len(calls)) as threads:
    list(threads.map(call, range(len(calls))))
"""
    run_program(program, tmp_path)
    assert rows(db) == rows(db, "FROM i") == [(1,)]


@pytest.mark.cluster
@pytest.mark.parametrize(("name", "start"), [("in.csv", "id,v\n1,a\n2,"), ("in.jsonl", '{"id":1,"v":"a"}\n{"v":"')])
def test_inference_passes_over_a_last_line_that_is_too_long(connect, tmp_path, write, name, start):
    with connect(tmp_path / "warehouse", request_timeout=10, retries=0) as db:
        report = db.load(write(name, start + "x" * (17 << 20)), into="t", infer=True)
        assert (rows(db), report.causes[0].error_name) == ([(1, "a")], "RECORD_TOO_LONG")


@pytest.mark.cluster
def test_a_huge_file_without_a_line_end_is_one_reject(connect, tmp_path, write):
    with connect(tmp_path / "warehouse", request_timeout=10, retries=0) as db:
        db.sql("CREATE TABLE t (id INT)")
        source = write("in.csv", "1" * (65 << 20))
        assert db.load(source, into="t", max_rejects=1).input_rejected == 1
        with pytest.raises(Refused, match="no records"):
            db.load(source, into="u", infer=True)


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_inference_keeps_what_nests_too_deeply_as_text(db, write, opening, closing):
    lines = [f'{{"x":{opening * depth}1{closing * depth}}}' for depth in (62, 63)]
    db.load(write("in.jsonl", "\n".join(lines)), into="t", infer=True)
    ((value,),) = rows(db, "FROM t")
    assert json.dumps(value, separators=",:").replace("\\", "").replace('"', "") == lines[0][5:-1].replace('"', "")
    with pytest.raises(Refused, match="nests too deeply"):
        db.sql(f"CREATE TABLE u (x {'ARRAY<' * 31}INT{'>' * 31})")


@pytest.mark.parametrize(
    "kind", ["TABLE t {} USING delta", "TABLE t {} USING iceberg", "EXTERNAL TABLE t {} STORED AS csv"]
)
@pytest.mark.parametrize("mode", ["insert", "upsert"])
def test_long_partition_values(db, write, kind, mode):
    db.sql(f"CREATE {kind.format('(id INT PRIMARY KEY, city VARCHAR)')} PARTITIONED BY (city)")
    cities = ["東" * 30, "東" * 83, "/" * 83, "東" * 84, "/" * 84, "x" * 5000]
    report = db.load(
        write("in.csv", "".join(f"{id_},{city}\n" for id_, city in enumerate(cities))), into="t", mode=mode
    )
    # An external table has nowhere to keep a value but in its folder's name.
    assert rows(db) == list(enumerate(cities[:3] if "EXTERNAL" in kind else cities))
    assert all("folder's name" in cause.examples[0].message for cause in report.causes)


@pytest.mark.cluster
def test_files_whose_names_are_not_utf8(db, shell, write, tmp_path):
    source = write(os.fsdecode(b"feed/caf\xe9.csv"), "id\n1\nx\n")
    pq.write_table(pa.table({"id": [2]}), tmp_path / "plain")
    (tmp_path / "plain").rename(tmp_path / os.fsdecode(b"feed/\xff.parquet"))
    db.sql("CREATE TABLE t (id INT)")
    assert "caf\\xe9.csv:3" in shell.run("load", "feed", "--into", "t").stdout
    assert (rows(db), db.load(source, into="t").state) == ([(1,), (2,)], "skipped")
    assert shell.json("load", "feed/*", "--into", "t")["state"] == "skipped"


@pytest.mark.cluster
def test_abort_wins_space_back_on_a_full_disk(connect, write, small_disk, draw):
    source = write("in.csv", "id,v\n" + "".join(f"{id_},{draw.randbytes(50).hex()}\n" for id_ in range(100_000)))
    with connect(small_disk / "warehouse") as db:
        db.sql("CREATE TABLE t (id INT, v VARCHAR)")
        with pytest.raises(bulkfence.AccessFailed, match="No space") as raised:
            db.load(source, into="t", split_size="1MiB")
        fill(small_disk)
        assert db.abort(raised.value.report.load_id).state == "aborted"
    assert not list(small_disk.rglob("*.parquet"))


@pytest.mark.cluster
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_full_temporary_folder_is_named(lone_shell, write, small_disk, is_warm):
    lone_shell.variables["TMPDIR"] = str(small_disk)
    if is_warm:
        lone_shell.run("cluster", "start")
    fill(small_disk)
    with open(small_disk / "filler", "r+b") as filler:
        filler.truncate(filler.seek(0 if is_warm else -65536, os.SEEK_END))  # room for the node, and none for workers
    message = lone_shell.run("load", write("in.csv", "id\n1\n"), "--into", "t", "--infer", status=1).stderr
    assert f"temporary folder {small_disk}" in message and "is full" in message


def test_a_callback_that_raises_stops_its_load(db, write):
    def progress(report):
        raise ZeroDivisionError

    db.sql("CREATE TABLE t (id INT)")
    with pytest.raises(ZeroDivisionError):
        db.load(write("in.csv", "id\n1\n"), into="t", watch=bulkfence.Watch(progress))
    (report,) = db.status()
    assert (report.state, db.resume(report.load_id).state, rows(db)) == ("stopped", "committed", [(1,)])


@pytest.mark.parametrize("damage", ["cut", "flipped", "gone"])
@pytest.mark.parametrize("folder", ["keys", "rejects", "points"])
def test_a_load_whose_work_files_are_damaged_starts_over(db, write, folder, damage):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR)")
    with pytest.raises(bulkfence.TooManyRejects) as raised:
        db.load(write("in.csv", "id,v\n1,marked\nx,marked\n"), into="t", mode="upsert", max_rejects=0)
    (path,) = Path(db.home).glob(f"loads/*/work/*/{folder}/*")
    data = path.read_bytes()
    path.write_bytes(data[:-20] if damage == "cut" else data.replace(b"marked", b"Marked").replace(b"{", b"["))
    if damage == "gone":
        path.unlink()
    db.resume(raised.value.report.load_id, max_rejects=1)
    assert (rows(db), rows(db, "SELECT Record FROM t_e1")) == ([(1, "marked")], [(b"x,marked",)])


def test_a_commit_whose_outcome_is_unknown_is_not_said_to_have_changed_nothing(db, shell, write, tmp_path):
    db.sql(f"CREATE EXTERNAL TABLE t (id INT) PARTITIONED BY (p INT) STORED AS csv LOCATION '{tmp_path}/lake'")
    in_the_way = write("lake/p=2", "")
    failed = shell.run("load", write("in.csv", "id,p\n1,1\n2,2\n"), "--into", "t", status=1)
    (report,) = db.status()
    for text in (failed.stdout, shell.run("status", report.load_id).stdout):
        assert "has not changed" not in text and "is not known" in text and f"bulkfence resume {report.load_id}" in text
    assert report.in_doubt and list(tmp_path.glob("lake/p=1/*"))
    in_the_way.unlink()
    assert (db.resume(report.load_id).state, rows(db)) == ("committed", [(1, 1), (2, 2)])


@pytest.mark.cluster
def test_a_driver_that_died_in_its_commit_leaves_it_in_doubt_until_it_is_settled(db, shell, write):
    db.sql("CREATE TABLE t (id INT)")
    failpoint = Failpoint("before-commit")
    driver = shell.start("load", write("in.csv", "id\n1\n"), "--into", "t", "--load-id", "x")
    failpoint.wait()
    driver.kill()
    driver.wait()
    assert "is not known" in shell.run("status", "x").stdout
    assert "Table t has not changed" in shell.run("abort", "x").stdout


def test_a_load_id_is_not_used_again_for_other_sources(db, write):
    db.sql("CREATE TABLE t (id INT)")
    first = write("a.csv", "id\n1\n")
    db.load(first, into="t", load_id="daily")
    with pytest.raises(Refused, match=r"belongs to a load of .*a\.csv"):
        db.load(write("b.csv", "id\n2\n"), into="t", load_id="daily")
    assert db.load(first, into="t", load_id="daily").state == "skipped"


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@db/x", "postgresql://db/x?password=hunter2", "s3://k:hunter2@b"]
)
@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE t (id INT) USING postgres LOCATON '{}'",
        "CREATE TABLE t (id INT '{}')",
        "CREATE TABLE t (id INT) USING postgres LOCATION {}",
        'CREATE TABLE t (id INT) USING postgres LOCATION "{}"',
        "ALTER TABLE t SET LOCATION '{}' x",
        "SELECT 1 x '{}'",
    ],
)
def test_no_message_repeats_a_password(tmp_path, statement, url):
    with bulkfence.connect(tmp_path) as db, pytest.raises(bulkfence.Error) as raised:
        db.sql(statement.format(url))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("mode", "open_to"), [(0o600, 0o000), (0o640, 0o040), (0o644, 0o044)])
def test_rejects_are_as_private_as_their_source(db, write, mode, open_to):
    db.sql("CREATE TABLE t (id INT)")
    source = write("in.csv", "id\n1\nsecret\n")
    source.chmod(mode)
    log = Path(db.load(source, into="t").log)
    paths = [log.parent, log, log.with_name("input.bad"), *log.parent.glob("errors/*/*")]
    assert [stat.S_IMODE(path.stat().st_mode) & 0o044 for path in paths] == [open_to] * 4


def test_rejects_are_as_private_as_their_sources_folder(db, write):
    db.sql("CREATE TABLE t (id INT)")
    source = write("private/in.csv", "id\n1\nsecret\n")
    source.parent.chmod(0o700)
    assert Path(db.load(source, into="t").bad_files[0].input_bad).stat().st_mode & 0o077 == 0
