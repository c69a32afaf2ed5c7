"""Nothing is deleted but what the table owns and the command asked to remove, and no row is lost or doubled."""

import json
import os
import secrets
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import bulkfence
from bulkfence import Refused
from support.crashes import Failpoint


def rows(db, query="FROM t ORDER BY ALL"):
    return [tuple(row.values()) for row in db.sql(query).to_pylist()]


def failed_load(db, *sources, **options):
    with pytest.raises(bulkfence.TooManyRejects) as raised:
        db.load(*sources, into="t", max_rejects=0, **options)
    return raised.value.report.load_id


def contents(*folders):
    paths = [
        Path(parent, name) for folder in folders for parent, dirs, names in os.walk(folder) for name in dirs + names
    ]
    return {path: path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("location", "source", "problem"),
    [
        (".", "in.csv", "holds the home"),
        ("link-to-all", "in.csv", "holds the home"),
        ("warehouse/catalog", "in.csv", "part of the home"),
        ("lake", "in.csv", "table other"),
        ("lake/other/more", "in.csv", "table other"),
        ("feed", "feed/in.csv", "holds the source"),
        ("sparks", "in.csv", "holds another table"),
    ],
)
def test_an_external_table_is_not_written_in_a_folder_that_it_shares(db, write, tmp_path, location, source, problem):
    (tmp_path / "link-to-all").symlink_to(tmp_path)
    write_deltalake(tmp_path / "sparks/theirs", pa.table({"id": [5]}))
    db.sql(f"""CREATE TABLE other (id INT) LOCATION '{tmp_path}/lake/other'; INSERT INTO other VALUES (7);
               CREATE EXTERNAL TABLE t (id INT) STORED AS parquet LOCATION '{tmp_path}/{location}'""")
    source, before = write(source, "id\n1\n"), contents(tmp_path)
    with pytest.raises(Refused, match=problem):
        db.load(source, into="t", mode="replace")
    assert contents(tmp_path).items() >= before.items()


def test_a_replace_deletes_only_what_reads_as_the_tables_data(db, write, tmp_path):
    data = [
        write("lake/old.csv", "id,v\n1,a\n"),
        write("lake/000000_0", "2,3\n4\n5,6,7\n"),
        write("lake/sub/x.txt", "v,id\nc,3\n"),
    ]
    others = [
        write("lake/README.md", "id,v\n"),
        write("lake/notes.txt", "Ask Ada\nfirst.\n"),
        write("lake/_keep/a.csv", "id,v"),
    ]
    db.sql(f"CREATE EXTERNAL TABLE t (id INT, v VARCHAR) STORED AS csv LOCATION '{tmp_path}/lake'")
    stranger = write("lake/prices.csv", "sku,price,currency\nA,1,EUR\n")
    with pytest.raises(Refused, match=r"prices\.csv does not read as"):
        db.sql("INSERT OVERWRITE TABLE t VALUES (9, 'new')")
    stranger.unlink()
    assert db.load(write("in.csv", "id,v\n9,new\n"), into="t", mode="replace").foreign_files == [str(others[1])]
    assert [path.exists() for path in data + others] == [False] * 3 + [True] * 3
    others[1].unlink()
    assert rows(db) == [(9, "new")]


@pytest.mark.parametrize("mode", ["replace", "upsert"])
@pytest.mark.parametrize(("link", "leads_to"), [("lake/more", "elsewhere"), ("lake/a.csv", "elsewhere/a.csv")])
def test_nothing_is_deleted_through_a_link(db, write, tmp_path, mode, link, leads_to):
    theirs = write("elsewhere/a.csv", "id,v\n1,a\n")
    (tmp_path / "lake").mkdir()
    (tmp_path / link).symlink_to(tmp_path / leads_to)
    db.sql(f"CREATE EXTERNAL TABLE t (id INT PRIMARY KEY, v VARCHAR) STORED AS csv LOCATION '{tmp_path}/lake'")
    with pytest.raises(Refused, match="through a link"):
        db.load(write("in.csv", "id,v\n1,b\n"), into="t", mode=mode)
    assert (theirs.exists(), rows(db), db.status()[0].in_doubt) == (True, [(1, "a")], False)


@pytest.mark.parametrize("kind", ["CREATE TABLE t (id INT)", "CREATE EXTERNAL TABLE t (id INT) STORED AS csv"])
@pytest.mark.parametrize("command", ["abort", "resume"])
def test_a_copied_home_does_not_sweep_what_the_original_has_committed(db, write, tmp_path, kind, command):
    db.sql(f"{kind} LOCATION '{tmp_path}/lake'")
    load_id = failed_load(db, write("in.csv", "id\n1\nx\n"))
    shutil.copytree(db.home, tmp_path / "copy")
    db.resume(load_id, max_rejects=1)
    with bulkfence.connect(tmp_path / "copy") as copy:
        if command == "abort":
            with pytest.raises(Refused, match="is committed"):
                copy.abort(load_id)
        else:
            assert copy.resume(load_id, max_rejects=1).state == "committed"
        copy.clean()
    assert rows(db) == [(1,)]


def test_the_clock_stands_at_the_loads_start(db, write):
    """The second row passes out of the last three seconds while the load waits."""
    db.sql("CREATE TABLE t (id INT, ts TIMESTAMPTZ CHECK (ts > ago(INTERVAL 3 SECOND)))")
    db.sql("INSERT INTO t VALUES (1, now() + INTERVAL 1 DAY), (2, now())")
    source, began = write("in.csv", f"id,ts\n2,{datetime.now(UTC)}\n"), time.monotonic()
    failpoint = Failpoint("before-data-files")
    with ThreadPoolExecutor() as threads:
        load = threads.submit(db.load, source, into="t", replace_where="ts >= now() - INTERVAL 3 SECOND AND id > 1")
        failpoint.wait()
        time.sleep(max(began + 3.1 - time.monotonic(), 0))
        failpoint.release()
    assert (load.result().affected, rows(db, "SELECT id FROM t ORDER BY id")) == (1, [(1,), (2,)])


def test_every_way_to_read_the_clock_gives_the_loads_start(db, write):
    clocks = ["now()", "main.now()", "current_timestamp", "get_current_timestamp()", "transaction_timestamp()"]
    clocks += ["localtimestamp", "current_localtimestamp()", "today() + localtime", "current_date + current_time"]
    clocks += ["ago(INTERVAL 0 DAY)", "DATE '2000-01-01' + age(DATE '2000-01-01') + (now() - date_trunc('day', now()))"]
    db.sql("CREATE TABLE t (ts TIMESTAMPTZ)")
    statements = [f"INSERT INTO t VALUES (CAST({clock} AS TIMESTAMPTZ))" for clock in clocks]
    report = db.load(write("in.csv", "n\n1\n"), into="t", fields="n INT", groups=[{"statements": statements}])
    assert [ts - report.started_at for (ts,) in rows(db)] == [timedelta(0)] * len(clocks)


@pytest.mark.parametrize("where", [None, "id < 5"])
def test_a_resumed_replace_does_not_wipe_newer_rows_unasked(db, shell, write, where):
    db.sql("CREATE TABLE t (id INT)")
    source, options = write("old.csv", "id\n1\nx\n"), {"mode": "replace", "replace_where": where}
    load_id = failed_load(db, source, **options)
    db.load(write("new.csv", "id\n2\n"), into="t")
    with pytest.raises(Refused, match=f"resume {load_id} --force"):
        db.resume(load_id, max_rejects=1)
    with pytest.raises(Refused, match="--force"):
        db.load(source, into="t", max_rejects=1, **options)
    assert rows(db) == [(2,)]
    shell.run("resume", load_id, "--max-rejects", "1", "--force")
    assert rows(db) == [(1,)]


def test_a_replace_resumes_if_nothing_that_it_replaces_has_changed(db, write):
    db.sql("CREATE TABLE t (id INT); INSERT INTO t VALUES (3)")
    load_id = failed_load(db, write("old.csv", "id\n1\nx\n"), replace_where="id < 5")
    db.sql("INSERT INTO t VALUES (9)")
    db.resume(load_id, max_rejects=1)
    assert rows(db) == [(1,), (9,)]


@pytest.mark.parametrize(
    ("stored_as", "text", "lost"),
    [
        (
            "jsonl",
            '{"id":1}\n' + "".join(f'{{"id":{id_}}}\n' for id_ in range(2, 200)) + '{"id":200,"note":"x"}',
            "note",
        ),
        ("jsonl", '{"id":1}\n{"id":2,"s":{"a":1,"b":2}}', "s.b"),
        ("parquet", None, "s.b"),
        ("fixed TBLPROPERTIES ('positions' = 'id=1,s=2-3')", "1  \n2  rest\n", "characters from 4"),
    ],
    ids=["late key", "nested key", "nested field", "fixed"],
)
def test_a_file_is_not_rewritten_without_data_that_has_no_column(db, write, tmp_path, stored_as, text, lost):
    stored = write("lake/data", text or "")
    if not text:
        pq.write_table(pa.table({"id": [1, 2], "s": [None, {"a": 1, "b": 2}]}), stored)
    before = stored.read_bytes()
    db.sql(
        f"CREATE EXTERNAL TABLE t (id INT PRIMARY KEY, s STRUCT<a INT>) STORED AS {stored_as} LOCATION '{stored.parent}'"
    )
    with pytest.raises(Refused, match=f"{lost} that t lacks"):
        db.load(write("in.csv", "id\n1\n"), into="t", mode="upsert")
    assert stored.read_bytes() == before


@pytest.mark.cluster
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_stopping_an_insert_ends_its_script(db, shell, key):
    """Without a key, its one split is all that it has to do before it commits."""
    db.sql(f"CREATE TABLE old (id INT); CREATE TABLE t (id INT {key}); INSERT INTO old VALUES (1)")
    failpoint = Failpoint("before-data-files")
    script = shell.start("sql", "INSERT INTO t FROM old; DROP TABLE old")
    failpoint.wait()
    load_id = db.status()[0].load_id
    with ThreadPoolExecutor() as threads:
        threads.submit(db.stop, load_id)
        time.sleep(1)  # for the driver to find the request
        failpoint.release()
    output, message = script.communicate()
    assert (script.returncode, output, rows(db), rows(db, "FROM old")) == (3, "", [] if key else [(1,)], [(1,)])
    assert (f"bulkfence resume {load_id}" if key else "committed") in message
    assert (db.resume(load_id).state, rows(db)) == ("committed", [(1,)])


@pytest.mark.parametrize("by", ["sql", "scan"])
def test_a_table_that_is_overwritten_from_itself_still_knows_its_files(db, write, by):
    db.sql("CREATE TABLE t (id INT)")
    feed = write("feed/1.csv", "id\n1\n2\n").parent
    db.load(feed, into="t")
    if by == "sql":
        db.sql("INSERT OVERWRITE TABLE t SELECT * FROM t WHERE id > 1")
    else:
        db.insert("t", db.scan("t", where="id > 1"), overwrite=True)
    assert (db.load(feed, into="t").state, rows(db)) == ("skipped", [(2,)])
    db.sql("INSERT OVERWRITE TABLE t VALUES (0)")
    assert db.load(feed, into="t").state == "committed"


def test_an_overwrite_from_the_table_itself_does_not_lose_a_load_that_came_between(db, write):
    db.sql("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)")
    scan = db.scan("t")
    db.load(write("in.csv", "id\n2\n"), into="t")
    with pytest.raises(Refused, match="changed after its rows were read"):
        db.insert("t", scan, overwrite=True)
    assert rows(db) == [(1,), (2,)]


def test_a_glob_passes_over_hidden_folders_unless_it_names_them(db, write, tmp_path):
    db.sql("CREATE TABLE t (id INT)")
    for name, id_ in {"part-0": 1, "_temporary/0/part-0": 1, "_k=v/a": 2, "x/_raw/a": 3, "x/.a": 4}.items():
        write(f"_top/out/{name}.csv", f"id\n{id_}\n")
    db.load(tmp_path / "_top/out/**/*.csv", into="t")
    assert rows(db) == [(1,), (2,)]
    db.load(tmp_path / "_top/out/*/_raw/*.csv", into="t")
    assert rows(db) == [(1,), (2,), (3,)]


@pytest.mark.parametrize("pattern", ["feed", "feed/*/*.csv"])
def test_a_file_that_links_also_lead_to_is_one_file(db, write, tmp_path, pattern):
    latest = tmp_path / "feed/a-latest"
    db.sql(f"CREATE TABLE t (id INT); CREATE EXTERNAL TABLE e (id INT) STORED AS csv LOCATION '{tmp_path}/feed'")
    for day in (1, 2):
        folder = write(f"feed/day{day}/a.csv", f"id\n{day}\n").parent
        latest.unlink(missing_ok=True)
        latest.symlink_to(folder)
        db.load(tmp_path / pattern, latest, into="t")
    (tmp_path / "feed/day1/loop").symlink_to(tmp_path / "feed")
    (tmp_path / "feed/day1/b.csv").symlink_to(tmp_path / "feed/day2/a.csv")
    assert [db.load(source, into="t").state for source in (tmp_path / pattern, latest)] == ["skipped"] * 2
    assert rows(db) == rows(db, "FROM e ORDER BY id") == [(1,), (2,)]


def test_a_file_that_was_loaded_through_a_link_is_known_by_its_own_name(db, write, tmp_path):
    db.sql("CREATE TABLE t (id INT)")
    source = write("day1/a.csv", "id\n1\n")
    (tmp_path / "latest").symlink_to(source.parent)
    assert [db.load(path, into="t").state for path in (tmp_path / "latest", source)] == ["committed", "skipped"]


@pytest.mark.parametrize("on_s3", [False, True])
def test_columns_that_are_added_at_once_are_all_kept(tmp_path, request, on_s3):
    with bulkfence.connect(request.getfixturevalue("bucket") if on_s3 else tmp_path) as db:
        db.sql("CREATE EXTERNAL TABLE t (id INT) STORED AS parquet")
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(db.sql, [f"ALTER TABLE t ADD COLUMN c{number} INT" for number in range(16)]))
        assert len(db.sql("DESCRIBE t")) == 17


@pytest.mark.cluster
@pytest.mark.parametrize("point", ["before-commit-entry", "before-commit"])
@pytest.mark.parametrize("removal", ["delete", "replace"])
@pytest.mark.parametrize("paused", ["child", "parent"])
def test_a_child_load_racing_a_parents_removal_leaves_no_orphan(db, shell, write, paused, removal, point):
    db.sql("""CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE child (id INT REFERENCES parent);
              INSERT INTO parent VALUES (1), (2)""")
    loads = {
        "child": ["load", write("child.csv", "id\n1\n"), "--into", "child"],
        "parent": ["load", write("parent.csv", f"id\n{1 if removal == 'delete' else 2}\n"), "--into", "parent"],
    }
    loads["parent"] += ["--mode", removal]
    failpoint = Failpoint(point)
    driver = shell.start(*loads.pop(paused), "--json")
    failpoint.wait()
    driver.send_signal(signal.SIGSTOP)
    failpoint.release()
    shell.run(*loads.popitem()[1])
    driver.send_signal(signal.SIGCONT)
    assert json.loads(driver.communicate()[0])["state"] == "failed"
    expected = ([(2,)], []) if paused == "child" else ([(1,), (2,)], [(1,)])
    assert (rows(db, "FROM parent ORDER BY id"), rows(db, "FROM child")) == expected


@pytest.mark.cluster
def test_a_child_and_a_parent_that_have_both_announced_their_commits_do_not_both_win(db, shell, write):
    db.sql("CREATE TABLE parent (id INT PRIMARY KEY); INSERT INTO parent VALUES (1)")
    source, failpoint = write("in.csv", "id\n1\n"), Failpoint("before-commit")
    parent = shell.start("load", source, "--into", "parent", "--mode", "delete")
    failpoint.wait()
    parent.send_signal(signal.SIGSTOP)
    db.sql("CREATE TABLE child (id INT REFERENCES parent)")
    failpoint.pass_one()
    child = shell.start("load", source, "--into", "child")
    failpoint.wait()
    failpoint.release()
    parent.send_signal(signal.SIGCONT)
    assert sorted([parent.wait(), child.wait()]) == [0, 1]
    assert rows(db, "FROM parent") == rows(db, "FROM child")


def test_many_loads_at_once_change_an_external_table(db, write, tmp_path):
    db.sql(f"""CREATE EXTERNAL TABLE t (id INT PRIMARY KEY, n INT) STORED AS parquet LOCATION '{tmp_path}/lake';
               INSERT INTO t VALUES (1, 0)""")
    groups = [{"statements": "UPDATE t SET n = n + :n WHERE id = :id"}]
    sources = [write(f"{number}.csv", "id,n\n1,1\n") for number in range(8)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda source: db.load(source, into="t", groups=groups, duplicates="load"), sources))
    assert rows(db) == [(1, 8)]


def test_an_upsert_decides_again_when_a_vacuum_takes_its_files(db, write):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0); INSERT INTO t VALUES (2, 0)")
    failpoint = Failpoint("after-decisions")
    with ThreadPoolExecutor() as threads:
        load = threads.submit(db.load, write("in.csv", "id,n\n1,1\n"), into="t", mode="upsert")
        failpoint.wait()
        table = DeltaTable(db.status()[0].location)
        table.optimize.compact()
        table.vacuum(0, dry_run=False, enforce_retention_duration=False)
        failpoint.release()
    assert (load.result().state, rows(db)) == ("committed", [(1, 1), (2, 0)])


KINDS = ["delta", "iceberg", "parquet", "csv", "postgres"]


def create(kind, name, body, postgres, folder=None):
    if kind == "postgres":
        return f"CREATE TABLE {name} ({body}) USING postgres LOCATION '{postgres.url}?table={name}_{postgres.tag}';"
    location = f" LOCATION '{folder}'" if folder and kind != "iceberg" else ""
    return f"CREATE {'' if kind in ('delta', 'iceberg') else 'EXTERNAL'} TABLE {name} ({body}) USING {kind}{location};"


@pytest.fixture
def server(postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    postgres.tag = secrets.token_hex(4)
    return postgres


@pytest.mark.parametrize("has_location", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_no_command_touches_what_surrounds_a_table(db, write, tmp_path, server, kind, has_location):
    body = "id INT PRIMARY KEY, v INT"
    db.sql(create(kind, "t", body, server, tmp_path / "lake/t" if has_location else None))
    db.sql(create(kind, "t2", body, server, tmp_path / "lake/t2") + "INSERT INTO t2 VALUES (7, 7)")
    report = db.load(write("first.csv", "id,v\n1,1\n2,2\nx,x\n"), into="t")
    stopped = failed_load(db, write("second.csv", "id,v\n3,3\nx,x\n"))
    elsewhere = write("elsewhere/notes.md", "theirs").parent
    write("elsewhere/_hidden/part-0.parquet", "theirs")
    home, table = Path(db.home), Path(db.home, "postgres") if kind == "postgres" else Path(report.location)
    folders = [home, home / "loads" / stopped, table, table.parent, *table.glob("data-*"), *table.glob("data/*")]
    foreign = []
    for folder in set(folders):
        foreign += [
            write(folder / name, "theirs")
            for name in ("README.md", "sub/plan.pdf", ".private", "_x/my.bad", "part-list.pdf")
        ]
        for name, target in (("link", elsewhere), ("link.md", elsewhere / "notes.md")):
            (folder / name).symlink_to(target)
            foreign.append(folder / name)
    theirs = contents(elsewhere, tmp_path / "lake/t2")

    db.abort(stopped)
    for mode, text in (("upsert", "1,5"), ("update", "2,6"), ("delete", "1,5"), ("replace", "8,8")):
        db.load(write(f"{mode}.csv", f"id,v\n{text}\n"), into="t", mode=mode)
    db.load(write("where.csv", "id,v\n9,9\n"), into="t", replace_where="id > 5")
    db.sql("INSERT OVERWRITE TABLE t SELECT id, 0 FROM t")
    db.clean()
    assert rows(db) == [(9, 0)]
    db.sql("DROP TABLE t")
    db.clean()
    assert [path for path in foreign if not path.exists()] == []
    assert (contents(elsewhere, tmp_path / "lake/t2"), rows(db, "FROM t2")) == (theirs, [(7, 7)])
    if not has_location:
        assert not [path for path in table.rglob("*") if path.suffix in (".parquet", ".csv", ".avro")]


def test_a_table_is_not_dropped_from_under_another(db):
    db.sql("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)")
    location = db.status()[0].location
    db.sql(f"CREATE TABLE inside (id INT) LOCATION '{location}/inside'; INSERT INTO inside VALUES (2)")
    with pytest.raises(Refused, match="inside has its files in the folder of t"):
        db.sql("DROP TABLE t")
    db.sql(f"DROP TABLE inside; DROP TABLE t; CREATE TABLE t LOCATION '{location}/inside'")
    assert rows(db) == [(2,)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_dry_run_creates_no_table(db, write, tmp_path, server, kind):
    ddl = create(kind, "parent", "id INT PRIMARY KEY", server)
    ddl += create(kind, "t", "id INT PRIMARY KEY, p INT REFERENCES parent", server, tmp_path / "lake")
    source = write("in.csv", "id,p\n1,\n1,\n2,5\n")
    with server.connect() as connection:
        before = connection.execute("SELECT count(*) FROM pg_tables").fetchone()
        load_id = failed_load(db, source, ddl=write("t.sql", ddl), dry_run=True)
        report = db.resume(load_id, max_rejects=2)
        assert connection.execute("SELECT count(*) FROM pg_tables").fetchone() == before
    assert (report.state, {cause.error_name for cause in report.causes}) == (
        "checked",
        {"DUPLICATE_KEY", "FOREIGN_KEY"},
    )
    assert {path.name for path in Path(db.home).iterdir()} == {"loads", "unfinished"}
    assert not (tmp_path / "lake").exists()


def test_two_tables_in_one_folder_do_not_replace_each_others_files(db, tmp_path):
    with bulkfence.connect(tmp_path / "other") as other:
        other.sql(
            f"CREATE EXTERNAL TABLE t (id INT) STORED AS parquet LOCATION '{tmp_path}/lake'; INSERT INTO t VALUES (1)"
        )
        for home in (db, other):
            home.sql(f"CREATE EXTERNAL TABLE prices (sku INT) STORED AS parquet LOCATION '{tmp_path}/lake'")
            with pytest.raises(Refused, match=r"does not read as|overlaps that of table t"):
                home.sql("INSERT OVERWRITE TABLE prices VALUES (2)")
        assert rows(other) == [(1,)]


def test_a_resumed_replace_on_postgres_sees_rows_that_others_wrote(db, write, server):
    db.sql(create("postgres", "t", "id INT", server))
    load_id = failed_load(db, write("old.csv", "id\n1\nx\n"), replace_where="id < 5")
    with server.connect() as connection:
        connection.execute(f"INSERT INTO t_{server.tag} VALUES (2), (9)")
        with pytest.raises(Refused, match="--force"):
            db.resume(load_id, max_rejects=1)
        connection.execute(f"DELETE FROM t_{server.tag} WHERE id = 2")
    db.resume(load_id, max_rejects=1)
    assert rows(db) == [(1,), (9,)]
