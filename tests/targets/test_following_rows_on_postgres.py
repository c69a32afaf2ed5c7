"""The record of loaded files of a PostgreSQL table, which lives on the server. Release 0.2.0 kept it in each home."""

import gc
import json
import secrets
from pathlib import Path

import psycopg
import pytest
import xxhash
from msgspec import to_builtins

import bulkfence
from bulkfence import Refused
from bulkfence.ledger import index
from bulkfence.ledger.history import HistoryLost
from bulkfence.targets.postgres import commits
from support.drop_folder import Feed
from support.servers import wait_until

DOUBT = r"made anew.*bulkfence reset-files t --keep"


class Schema:
    """A schema of the test's own, with the table `t`."""

    def __init__(self, server, connection):
        self.name, self.server, self.run = f"s_{secrets.token_hex(4)}", server, connection.execute
        self.run(f"CREATE SCHEMA {self.name}; SET search_path = {self.name}; CREATE TABLE t (id bigint)")

    def attach(self, db, write, role="tester"):
        url = self.server.url.replace("tester", role)
        db.sql(f"CREATE TABLE t USING postgres LOCATION '{url}?table={self.name}.t'")
        return Feed(db, write)

    def tables(self):
        return sorted(
            name for (name,) in self.run("SELECT tablename FROM pg_tables WHERE schemaname = %s", [self.name])
        )

    def new_role(self, rights):
        role = f"r_{secrets.token_hex(4)}"
        self.run(f"""CREATE ROLE {role} LOGIN PASSWORD '{self.server.password}';
                     GRANT {rights} ON SCHEMA {self.name} TO {role}; GRANT ALL ON t TO {role}""")
        return role

    def make_anew(self, *, with_rows):
        self.run(f"CREATE TABLE new AS SELECT * FROM t WHERE {with_rows}; DROP TABLE t; ALTER TABLE new RENAME TO t")

    def load_as_0_2_0(self, feed, number, *, replaces=False):
        """Leave the rows and the segment that a load by release 0.2.0 does."""
        path, identity = feed.deliver(number), feed.target.table.identity
        self.run("""CREATE TABLE IF NOT EXISTS bulkfence_commits
                    (target text, version bigint, head bigint, PRIMARY KEY (target, version))""")
        latest = "SELECT version, head FROM bulkfence_commits WHERE target = %s ORDER BY version DESC"
        version, older = self.run(latest, [identity]).fetchone() or (0, None)
        head, data = (version + 1) << 24 | secrets.randbits(24), path.read_bytes()
        loaded = {
            "file": to_builtins(feed.db._home.store.stat(str(path))),
            "spans": [[3, xxhash.xxh3_128_hexdigest(data[:3])], [len(data), xxhash.xxh3_128_hexdigest(data[3:])]],
            "end": {"offset": len(data), "records": 1, "lines": 2},
        }
        commit = {"load_id": f"old-{number}", "generation": secrets.token_hex(8), "manifest": secrets.token_hex(8)}
        body = {"older": older, "commits": [{**commit, "loaded": [loaded], "replaces": replaces}]}
        segment = Path(feed.db.home, "postgres", identity, "history", f"{head:016x}.json")
        segment.parent.mkdir(parents=True, exist_ok=True)
        segment.write_text(json.dumps({"version": 1, "body": body}))
        self.run(f"DELETE FROM t WHERE {replaces}; INSERT INTO t VALUES ({number})")
        self.run("INSERT INTO bulkfence_commits VALUES (%s, %s, %s)", [identity, version + 1, head])


@pytest.fixture
def schema(postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    with postgres.connect() as connection:
        yield Schema(postgres, connection)


@pytest.fixture
def feed(schema, db, write):
    return schema.attach(db, write)


@pytest.fixture
def other(schema, connect, write, tmp_path):
    with connect(tmp_path / "other") as db:
        yield schema.attach(db, write)


def test_a_table_that_is_made_anew_takes_its_files_again(schema, feed, write):
    feed.deliver_and_load(1)
    write("drop/2.csv", "id\n2\nx\n")
    feed.load()
    schema.make_anew(with_rows=False)
    feed.target.snapshot().fence()
    assert len(feed.db.sql("FROM t_e1")) == 0
    assert (feed.load(), feed.load(), feed.rows(), len(feed.db.sql("FROM t_e1"))) == ([1, 2], [], [1, 2], 1)


def test_a_table_that_is_made_anew_with_rows_is_in_doubt(schema, feed):
    feed.deliver_and_load(1)
    schema.make_anew(with_rows=True)
    feed.deliver(2)
    feed.target.snapshot().fence()
    with pytest.raises(Refused, match=DOUBT):
        feed.load()
    feed.db.reset_files("t", keep=True)
    assert (feed.load(), feed.rows()) == ([2], [1, 2])


@pytest.mark.parametrize("statement", ["TRUNCATE t", "DELETE FROM t", "DELETE FROM t; CLUSTER t USING by_id"])
def test_rows_that_the_user_deletes_stay_deleted(schema, feed, statement):
    feed.deliver_and_load(1)
    schema.run(f"CREATE INDEX by_id ON t (id); {statement}")
    assert feed.load() == []


def test_a_dry_run_and_a_scan_make_nothing(schema, feed):
    schema.load_as_0_2_0(feed, 1)
    assert feed.db.load(feed.folder, into="t", dry_run=True).affected == 0
    feed.deliver(2)
    assert feed.db.load(feed.folder, into="t", dry_run=True).affected == 1
    assert (feed.rows(), len(feed.db.sql("FROM t_e1")), schema.tables()) == ([1], 0, ["bulkfence_commits", "t"])


def test_a_long_history_is_read_in_parts_on_one_connection(schema, feed, monkeypatch):
    monkeypatch.setattr(index, "_BYTES_PER_READ", 1)
    urls = [str(feed.deliver(number)) for number in range(20)]
    feed.load()
    runs = "SELECT pg_column_size(data) >= length(data) FROM bulkfence_history WHERE name LIKE '%.run'"
    assert schema.run(runs).fetchall() == [(True,)]
    index._read.cache_clear()
    opened, connect = [], psycopg.connect
    monkeypatch.setattr(psycopg, "connect", lambda *a, **k: opened.append(connect(*a, **k)) or opened[-1])
    history = feed.target.snapshot().history()
    assert (len(history.by_name(urls[:1])), len(opened)) == (1, 1)
    schema.run("SELECT pg_terminate_backend(%s)", [(pid := opened[0].info.backend_pid)])
    wait_until(lambda: not schema.run("SELECT FROM pg_stat_activity WHERE pid = %s", [pid]).rowcount)
    index._read.cache_clear()
    assert (len(history.files()), len(opened)) == (20, 2)
    del history
    gc.collect()
    assert opened[1].closed


def test_a_lost_history_names_the_way_on(schema, feed):
    feed.deliver_and_load(1)
    schema.run("DROP TABLE bulkfence_history")
    with pytest.raises(HistoryLost, match=r"bulkfence_history.*reset-files"):
        feed.load()


def test_each_home_brings_its_old_history_once(schema, feed, other, connect, write, tmp_path):
    for number, home in [(1, feed), (2, feed), (3, other)]:
        schema.load_as_0_2_0(home, number)
    assert (feed.target.snapshot().version, other.target.snapshot().version) == (2, 1)
    assert other.db.load(feed.folder / "3.csv", into="t").state == "skipped"
    feed.deliver_and_load(4)
    assert (other.load(), feed.rows(), feed.target.snapshot().version) == ([], [1, 2, 3, 4], 3)
    with connect(Path(other.db.home).rename(tmp_path / "moved")) as moved:
        history = Feed(moved, write).target.snapshot().history()
        assert (history.needs_storing, history.memory.commits) == (False, 4)


def test_an_old_replace_does_not_outlast_the_loads_of_another_home(schema, feed, other):
    schema.load_as_0_2_0(other, 1, replaces=True)
    feed.db.load(feed.deliver(2), into="t")
    assert (other.load(), feed.rows()) == ([], [1, 2])


@pytest.mark.parametrize("how", ["made anew", "reset"])
def test_no_old_history_comes_into_a_new_one(schema, feed, other, how):
    schema.load_as_0_2_0(feed, 1)
    schema.load_as_0_2_0(other, 2)
    assert feed.db.load(feed.folder / "1.csv", into="t").state == "skipped"
    if how == "reset":
        schema.run("TRUNCATE t")
        feed.db.reset_files("t")
    else:
        schema.make_anew(with_rows=False)
    feed.db.load(feed.deliver(3), into="t")
    assert feed.known() == other.known() == [3]
    assert (other.load(), feed.rows()) == ([1, 2], [1, 2, 3])


def test_homes_that_count_versions_differently_still_collide(schema, feed, other):
    for number in (1, 2, 3):
        schema.load_as_0_2_0(feed, number)
    ahead, behind = feed.target.snapshot(), other.target.snapshot()
    assert (behind.commit_history(None), ahead.commit_history(None)) == (True, False)
    ahead, behind = feed.target.snapshot(), other.target.snapshot()
    assert (ahead.version, behind.version) == (3, 1)
    assert (ahead.commit_history(None), behind.commit_history(None)) == (True, False)
    assert (other.target.snapshot().version, feed.known()) == (4, [1, 2, 3])


def test_a_fence_ends_the_paused_commit_of_another_home(schema, feed, other, monkeypatch):
    monkeypatch.setattr(commits, "PATIENCE_OF_A_FENCE", "10ms")
    feed.deliver_and_load(1)
    feed.deliver(2)

    def fence_meanwhile(point):
        if point == "before-server-commit":
            other.target.snapshot().fence()

    with monkeypatch.context() as patch, pytest.raises(bulkfence.Error, match="was lost"):
        patch.setattr(commits.failpoints, "reach", fence_meanwhile)
        feed.load()
    assert (other.rows(), other.load(), other.rows()) == ([1], [2], [1, 2])


def test_old_versions_that_belong_to_another_role(schema, other, db, write):
    schema.load_as_0_2_0(other, 1)
    (other.folder / "1.csv").unlink()
    stranger = schema.attach(db, write, schema.new_role("USAGE, CREATE"))
    stranger.deliver_and_load(2)
    assert (other.load(), other.known()) == ([], [1, 2])


def test_a_role_that_could_load_with_0_2_0_still_can(schema, other, db, write):
    role = schema.new_role("USAGE")
    guest = schema.attach(db, write, role)
    schema.load_as_0_2_0(guest, 1)
    schema.run(f"GRANT SELECT, INSERT ON bulkfence_commits TO {role}")
    with pytest.raises(Refused, match="Grant it CREATE"):
        guest.load()
    other.db.sql("INSERT INTO t VALUES (100)")
    guest.deliver_and_load(2)
    assert guest.rows() == [1, 2, 100]
