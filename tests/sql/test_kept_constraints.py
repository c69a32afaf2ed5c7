"""Keys and checks that are added later, and that live with the table."""

import json

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from bulkfence.errors import Error, Refused
from bulkfence.work.request import Context
from support.places import FILE_KINDS, KINDS, once_at, place, rows


@pytest.fixture
def other(connect, tmp_path):
    with connect(tmp_path / "other") as database:
        yield database


def causes(report):
    return {(cause.error_name, cause.error_field): cause.count for cause in report.causes}


@pytest.mark.parametrize("kind", KINDS)
def test_a_key_is_added_once_the_rows_keep_it_and_binds_a_home_that_attached_before(db, other, write, request, kind):
    create, where = place(kind, request)
    for home in (db, other):
        home.sql(f"{create} t (id BIGINT, name VARCHAR) {where}")
    db.sql("INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO t VALUES (2, 'c')")
    with pytest.raises(Refused, match=r"id = 2|\(id\)=\(2\)"):
        db.sql("ALTER TABLE t ADD PRIMARY KEY (id)")
    db.sql("INSERT OVERWRITE TABLE t VALUES (1, 'a'), (NULL, 'b')")
    with pytest.raises(Refused, match=r"id is NULL in record 2|contains null"):
        db.sql("ALTER TABLE t ADD PRIMARY KEY (id)")
    db.sql("INSERT OVERWRITE TABLE t VALUES (1, 'a'), (2, 'b')")
    with pytest.raises(Refused, match=r"name = b|violated by some row"):
        db.sql("ALTER TABLE t ADD PRIMARY KEY (id), ADD CHECK (name <> 'b')")
    db.sql("ALTER TABLE t ADD CONSTRAINT pk PRIMARY KEY (ID), ADD UNIQUE (name), ADD CONSTRAINT small CHECK (id < 50)")

    report = other.load(write("a.csv", "id,name\n1,x\n,y\n3,a\n60,z\n4,d\n"), into="t", max_rejects=9)
    assert ({name for name, _ in causes(report)}, report.affected) == ({"CHECK", "DUPLICATE_KEY", "NOT_NULL"}, 1)
    report = other.load(write("b.csv", "id,name\n1,new\n,y\n"), into="t", mode="upsert", max_rejects=9)
    assert causes(report) == {("NOT_NULL", "id"): 1}
    assert rows(db, "t") == [(1, "new"), (2, "b"), (4, "d")]

    other.sql("ALTER TABLE t DROP CONSTRAINT small, DROP PRIMARY KEY, DROP CONSTRAINT IF EXISTS nothing")
    db.sql("INSERT INTO t VALUES (1, 'again'), (60, 'big')")
    with pytest.raises(Error, match="DUPLICATE_KEY"):
        db.sql("INSERT INTO t VALUES (7, 'big')")
    with pytest.raises(Refused, match=r"has no constraint small.*_name_key"):
        other.sql("ALTER TABLE t DROP CONSTRAINT small")


@pytest.mark.parametrize("kind", FILE_KINDS)
def test_declared_constraints_bind_other_homes_which_cannot_declare_another_primary_key(db, other, request, kind):
    create, where = place(kind, request)
    db.sql(f"{create} t (id BIGINT PRIMARY KEY, n INTEGER CHECK (n > 0)) {where}; INSERT INTO t VALUES (1, 1), (2, 1)")
    with pytest.raises(Refused, match=r"already has PRIMARY KEY \(id\)"):
        other.sql(f"{create} t (PRIMARY KEY (n)) {where}")
    with pytest.raises(Refused, match="more than one row has n = 1"):
        other.sql(f"{create} t (UNIQUE (n)) {where}")
    other.sql(f"{create} t {where}")
    for values, fault in (("1, 5", "DUPLICATE_KEY"), ("3, 0", "CHECK")):
        with pytest.raises(Error, match=fault):
            other.sql(f"INSERT INTO t VALUES ({values})")

    other.sql(f"{create} narrow (id BIGINT NOT NULL) {where}")
    assert rows(other, "narrow") == [(1,), (2,)]
    with pytest.raises(Refused, match=r"keeps CHECK \(n > 0\)"):
        other.sql("INSERT INTO narrow VALUES (3)")


@pytest.mark.parametrize("kind", FILE_KINDS)
def test_a_load_that_began_before_the_key_starts_over_under_it(db, other, write, request, monkeypatch, kind):
    create, where = place(kind, request)
    for home in (db, other):
        home.sql(f"{create} t (id BIGINT) {where}")
    db.sql("INSERT INTO t VALUES (1)")
    once_at(monkeypatch, "before-commit", lambda: other.sql("ALTER TABLE t ADD PRIMARY KEY (id)"))
    report = db.load(write("a.csv", "id\n1\n2\n2\n"), into="t", max_rejects=9)
    assert (report.rejected, rows(db, "t")) == (2, [(1,), (2,)])


def test_the_key_leaves_the_schema_alone_and_sees_a_commit_after_its_check(db, tmp_path, monkeypatch):
    lake = tmp_path / "lake"
    write_deltalake(lake, pa.table({"id": [1, 2]}))
    db.sql(f"CREATE TABLE t LOCATION '{lake}'")
    once_at(monkeypatch, "before-constraints", lambda: write_deltalake(lake, pa.table({"id": [2]}), mode="append"))
    with pytest.raises(Refused, match="id = 2"):
        db.sql("ALTER TABLE t ADD PRIMARY KEY (id)")
    DeltaTable(lake).delete("id = 2")
    db.sql(f"CREATE TABLE declared (id BIGINT PRIMARY KEY) LOCATION '{lake}'")
    assert DeltaTable(lake).schema().fields[0].nullable

    write_deltalake(lake, pa.table({"id": pa.array([None], pa.int64())}), mode="append")
    db.sql("INSERT INTO t VALUES (5)")
    assert rows(db, "t") == [(1,), (5,), (None,)]


def test_keys_outlast_a_restore_and_older_definitions_store_theirs(db, other, tmp_path):
    lake = tmp_path / "lake"
    db.sql(f"CREATE TABLE t (id BIGINT) LOCATION '{lake}'; INSERT INTO t VALUES (1)")
    stored = tmp_path / "warehouse/catalog/t.json"
    definition = json.loads(stored.read_text())
    definition["body"]["primary_key"] = ["id"]
    stored.write_text(json.dumps(definition))
    db.sql("INSERT INTO t VALUES (2)")
    assert "PRIMARY KEY" in DeltaTable(lake).metadata().configuration["bulkfence.constraints"]

    db.sql("ALTER TABLE t ADD CHECK (id < 9)")
    DeltaTable(lake).restore(1)
    db.sql("INSERT INTO t VALUES (3)")
    other.sql(f"CREATE TABLE t LOCATION '{lake}'")
    for value, fault in ((1, "DUPLICATE_KEY"), (9, "CHECK")):
        with pytest.raises(Error, match=fault):
            other.sql(f"INSERT INTO t VALUES ({value})")

    other.sql("ALTER TABLE t DROP PRIMARY KEY")
    stored.write_text(json.dumps(definition))
    db.sql("INSERT INTO t VALUES (1)")
    assert rows(db, "t") == [(1,), (1,), (3,)]


def test_an_undo_brings_back_no_rows_that_break_a_later_key(db, write):
    db.sql("CREATE TABLE t (id BIGINT); INSERT INTO t VALUES (1), (1)")
    replaced = db.load(write("a.csv", "id\n1\n"), into="t", mode="replace")
    db.sql("ALTER TABLE t ADD PRIMARY KEY (id)")
    with pytest.raises(Refused, match="break the later PRIMARY KEY"):
        db.undo(replaced.load_id)


def test_a_duplicate_is_found_among_more_keys_than_memory_holds(db, monkeypatch, draw):
    twice = draw.randrange(5000)
    db.sql("CREATE TABLE t (a VARCHAR, b INTEGER); INSERT INTO t SELECT range, range FROM range(5000)")
    db.sql(f"INSERT INTO t VALUES ('other', {twice}), (NULL, NULL), (NULL, NULL)")
    monkeypatch.setattr(Context, "batch_bytes", 1024)
    db.sql("ALTER TABLE t ADD UNIQUE (a)")
    with pytest.raises(Refused, match=f"more than one row has b = {twice}\\."):
        db.sql("ALTER TABLE t ADD UNIQUE (b)")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("ADD PRIMARY KEY (n)", r"already has PRIMARY KEY \(id\)"),
        ("ADD UNIQUE (nothing)", "no column nothing"),
        ("ADD UNIQUE", "has to name one or more columns"),
        ("ADD CHECK (random() > 0)", "same answer"),
        ("ADD CONSTRAINT t_pkey UNIQUE (n)", "already has a constraint t_pkey"),
        ("ADD FOREIGN KEY (n) REFERENCES t", "cannot be added later"),
        ("ADD COLUMN c INTEGER, ADD UNIQUE (c)", "of their own"),
        ("DROP PRIMARY KEY", "Table child refers to"),
        ("DROP CONSTRAINT t_pkey CASCADE", "is not supported"),
    ],
)
def test_refusals(db, change, message):
    db.sql("CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT); CREATE TABLE child (id BIGINT REFERENCES t)")
    with pytest.raises(Refused, match=message):
        db.sql(f"ALTER TABLE t {change}")


def test_alter_table_as_pg_dump_writes_it(db):
    db.sql("CREATE TABLE t (id INT); ALTER TABLE ONLY t ADD CONSTRAINT t_id PRIMARY KEY (id)")
    assert db.sql("DESCRIBE t")["key"].to_pylist() == ["PRIMARY KEY"]
    with pytest.raises(Refused, match="no schema"):
        db.sql("ALTER TABLE ONLY public.t ADD CONSTRAINT t_id PRIMARY KEY (id)")
