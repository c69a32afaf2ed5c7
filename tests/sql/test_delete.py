"""DELETE FROM, held against DuckDB's own."""

import re

import duckdb
import pytest

from bulkfence.errors import Error, Refused, RowsInUse
from support.places import FILE_KINDS, KINDS, once_at, place, rows

COLUMNS = "(id BIGINT, name VARCHAR, day DATE, price DECIMAL(9,2), ratio DOUBLE, raw VARBINARY, seen TIMESTAMP)"
FILL = """
    INSERT INTO t SELECT nullif(range, 7), CASE WHEN range % 9 > 0 THEN 'O''n"e, {' || range % 20 END,
        DATE '2026-01-01' + CAST(range % 2 AS INTEGER), CAST(range AS DECIMAL(9,2)) * 0.25,
        CASE WHEN range % 11 = 0 THEN CAST('nan' AS DOUBLE) ELSE range / 3 END,
        encode('\\' || range), TIMESTAMP '2026-01-01 00:00:00.000001' + INTERVAL (range) HOUR FROM range({}, {})
"""
DELETES = [
    "DELETE FROM t WHERE id = 3 -- the third",
    "DELETE FROM t WHERE name <> name OR id > 195",
    "DELETE FROM t AS old WHERE old.day = DATE '2026-01-02' AND old.id < 50",
    "DELETE FROM t WHERE upper(name) LIKE '%{13'",
    "DELETE FROM t WHERE id NOT IN (SELECT id FROM gone)",
    "DELETE FROM t WHERE id IN (SELECT id FROM gone) OR id IS NULL",
    "DELETE FROM t WHERE EXISTS (SELECT 1 FROM gone WHERE gone.id + 1 = t.id AND t.name IS NULL)",
    "DELETE FROM t USING gone g WHERE g.id = t.id - 2",
    "DELETE FROM t WHERE price > (SELECT max(price) - 2 FROM t)",
    "DELETE FROM t WHERE isnan(ratio) AND octet_length(raw) = 4 AND hour(seen) < 12 AND year(day) = 2026",
    "DELETE FROM t WHERE EXISTS (SELECT 1 FROM gone WHERE false)",
    "DELETE FROM t WHERE id = 3",
    "DELETE FROM t WHERE 60 = ANY([id, id + 1])",
    "DELETE FROM t WHERE id AND (0 OR id = '61')",
    "DELETE FROM t WHERE 0",
    "DELETE FROM t",
]


@pytest.mark.parametrize("kind", [*KINDS, "marked"])
def test_the_same_rows_go_as_in_duckdb(db, request, kind):
    create, where = place("delta" if kind == "marked" else kind, request)
    where += {"marked": " TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')"}.get(kind, "")
    where += "" if kind == "postgres" else " PARTITIONED BY (day)"
    model = duckdb.connect()
    rest = ";".join(FILL.replace("({}, {})", f"({first}, {first + 100})") for first in (0, 100))
    rest += "; CREATE TABLE gone (id INTEGER); INSERT INTO gone VALUES (8), (17), (140), (NULL)"
    db.sql(f"{create} t {COLUMNS} {where}; {rest}")
    model.execute(f"CREATE TABLE t {COLUMNS}; {rest}")
    for delete in DELETES:
        assert db.sql(delete).to_pylist() == [{"deleted": model.execute(delete).fetchone()[0]}], delete
        query = "SELECT id FROM t ORDER BY ALL"
        assert db.sql(query)["id"].to_pylist() == [id_ for (id_,) in model.execute(query).fetchall()], delete


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_that_another_refers_to_stays(db, request, kind):
    for name, columns in (("parent", "id BIGINT PRIMARY KEY"), ("child", "id BIGINT REFERENCES parent")):
        create, where = place(kind, request)
        db.sql(f"{create} {name} ({columns}) {where if kind == 'postgres' else where.partition('LOCATION')[0]}")
    db.sql("INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1)")
    with pytest.raises(RowsInUse, match=r"id = 1|\(id\)=\(1\)"):
        db.sql("DELETE FROM parent")
    db.sql("DELETE FROM parent WHERE id NOT IN (SELECT id FROM child)")
    assert rows(db, "parent") == [(1,)]
    assert {report.state for report in db.status()} == {"committed", "aborted"}


def test_it_is_later_work_that_leaves_files_loaded_and_rejects_open(db, write):
    db.sql("CREATE TABLE t (id BIGINT, name VARCHAR)")
    source = write("a.csv", "id,name\n1,a\n2,b\nx,c\n")
    load = db.load(source, into="t", max_rejects=1)
    db.sql("DELETE FROM t")
    assert db.load(source, into="t").state == "skipped"
    assert len(db.rejects(table="t").causes) == 1
    delete = next(report.load_id for report in db.status() if report.deleted)
    with pytest.raises(Refused, match=f"load {delete} has rewritten or removed"):
        db.undo(load.load_id)
    db.undo(delete)
    assert rows(db, "t") == [(1, "a"), (2, "b")]


def test_a_file_that_loses_no_row_stays_as_it_is(db, write):
    files = [write("t/a.csv", "id\n1\n"), write("t/template.csv", "id\n"), write("t/b.csv", "id\n2\n")]
    db.sql(
        f"CREATE EXTERNAL TABLE t (id BIGINT) STORED AS csv LOCATION '{files[0].parent}'; DELETE FROM t WHERE id = 2"
    )
    assert [file.exists() for file in files] == [True, True, False]


@pytest.mark.parametrize("kind", FILE_KINDS)
def test_rows_that_are_committed_meanwhile_are_seen(db, request, monkeypatch, kind):
    create, where = place(kind, request)
    db.sql(f"{create} t (id BIGINT) {where}; INSERT INTO t VALUES (1), (2)")
    once_at(monkeypatch, "before-commit", lambda: db.sql("INSERT INTO t VALUES (1), (3)"))
    assert db.sql("DELETE FROM t WHERE id = 1").to_pylist() == [{"deleted": 2}]
    assert rows(db, "t") == [(2,), (3,)]


def test_postgres_does_what_its_foreign_keys_declare(db, request, postgres):
    create, where = place("postgres", request)
    name = where.rpartition("=")[2].rstrip("'")
    db.sql(f"{create} t (id BIGINT PRIMARY KEY) {where}; INSERT INTO t VALUES (1), (2)")
    with postgres.connect() as server:
        server.execute(f"CREATE TABLE {name}_child (id bigint REFERENCES {name} ON DELETE CASCADE)")
        server.execute(f"INSERT INTO {name}_child VALUES (1), (2)")
        assert db.sql("DELETE FROM t WHERE id = 1").to_pylist() == [{"deleted": 1}]
        assert server.execute(f"SELECT id FROM {name}_child").fetchall() == [(2,)]


@pytest.mark.parametrize("kind", FILE_KINDS)
def test_the_home_keeps_no_text_of_the_condition(db, request, tmp_path, kind):
    create, where = place(kind, request)
    db.sql(f"{create} t (name VARCHAR) {where}; INSERT INTO t VALUES ('A'), ('Zebedee'), ('Zacharias'), ('other')")
    db.sql("DELETE FROM t WHERE name = 'Zebedee'; DELETE FROM t WHERE name IN (SELECT 'Zacharias')")
    assert rows(db, "t") == [("A",), ("other",)]
    stored = (path for path in (tmp_path / "warehouse").rglob("*") if path.is_file())
    assert [path for path in stored if re.search(b"Zebedee|Zacharias", path.read_bytes())] == []


@pytest.mark.parametrize(
    ("delete", "message"),
    [
        ("DELETE FROM t WHERE nothing = 1", "nothing"),
        ("DELETE FROM t WHERE random() < 0.5", "same answer"),
        ("DELETE FROM t WHERE id IN (SELECT 1) AND random() < 0.5", "same answer"),
        ("DELETE FROM t WHERE id IN (SELECT id FROM nowhere)", "no table nowhere"),
        ("DELETE FROM t WHERE CAST(name AS INTEGER) = 1", "Could not convert"),
        ("DELETE FROM t WHERE id = 1 RETURNING id", "RETURNING is not supported"),
        ("DELETE FROM t LIMIT 1", "LIMIT is not supported"),
        ("DELETE FROM t WHERE", "syntax error"),
        ("DELETE FROM t id = 1", "syntax error"),
        ("DELETE FROM t WHRE", "syntax error"),
        ("DELETE t", "syntax error"),
        ("DELETE FROM t_e1", "error table"),
    ],
)
def test_a_statement_that_cannot_run_deletes_nothing(db, delete, message):
    db.sql("CREATE TABLE t (id BIGINT, name VARCHAR); INSERT INTO t VALUES (1, '1'), (2, 'b')")
    with pytest.raises(Error, match=message):
        db.sql(delete)
    assert len(rows(db, "t")) == 2


@pytest.mark.parametrize("kind", ["delta", "postgres"])
def test_a_long_list_finds_its_rows_in_every_file(db, request, draw, kind):
    create, where = place(kind, request)
    db.sql(f"{create} t (id BIGINT, name VARCHAR) {where}")
    for first in range(-2000, 2000, 1000):
        db.sql("INSERT INTO t SELECT range, 'é' || range FROM range(?, ?)", [first, first + 1000])
    by_id, by_name = draw.sample(range(-2000, 500), 700), draw.sample(range(500, 9000), 700)
    db.sql("DELETE FROM t WHERE id IN ?; DELETE FROM t WHERE name IN ?", [by_id, [f"é{id_}" for id_ in by_name]])
    assert set(db.sql("SELECT id FROM t")["id"].to_pylist()) == set(range(-2000, 2000)) - {*by_id, *by_name}


def test_a_name_with_a_capital_beyond_ascii_is_found_in_any_case(db):
    db.sql("CREATE TABLE Überweisung (id INT); INSERT INTO Überweisung VALUES (1), (2), (3)")
    db.sql("DELETE FROM Überweisung WHERE id IN (SELECT max(id) FROM überweisung)")
    assert db.sql("SELECT count(*) AS n FROM ÜBERWEISUNG JOIN überweisung o USING (id)").to_pylist() == [{"n": 2}]
