"""The columns that say where each row came from."""

import pytest

from bulkfence.ledger.catalog import Catalog
from bulkfence.targets import open_target
from bulkfence.targets.postgres.apply import _Attempt

LINEAGE = "_source_file VARCHAR, _source_line BIGINT, _load_id VARCHAR, _loaded_at TIMESTAMPTZ"


@pytest.fixture
def clause(request, monkeypatch, tmp_path):
    """What makes the table one of the kind that the test is given."""
    if request.param == "postgres":
        server = request.getfixturevalue("postgres")
        monkeypatch.setenv("PGPASSWORD", server.password)
        return f"USING postgres LOCATION '{server.url}?table=lineage_{abs(hash(tmp_path))}'"
    return f"USING {request.param}"


on_each_kind = pytest.mark.parametrize("clause", ["delta", "iceberg", "postgres"], indirect=True)
on_both_compilers = pytest.mark.parametrize("clause", ["delta", "postgres"], indirect=True)


def rows(db, *columns):
    found = db.scan("t", columns=["id", *columns]).to_arrow().sort_by("id").to_pylist()
    return [tuple(row.values()) for row in found]


def history(db):
    return open_target(db._home, Catalog(db._home).get("t")).snapshot().history()


@on_each_kind
def test_an_insert_stamps_its_rows(db, write, clause, monkeypatch):
    monkeypatch.delattr(_Attempt, "_emptied")  # PostgreSQL has to take the rows by COPY alone
    db.sql(f"CREATE TABLE t (id INT, {LINEAGE.upper()}, note VARCHAR) {clause}")
    first, second = write("a.csv", "title\nnote,id\nx,1\n\ny,2\n"), write("b.csv", "3,z\n")
    report = db.load(first, second, into="t")
    stamp = report.load_id, report.started_at
    assert [row[1:] for row in db_rows(db)] == [
        (str(first), 3, *stamp, "x"),
        (str(first), 5, *stamp, "y"),
        (str(second), 1, *stamp, "z"),
    ]
    assert history(db).commits()[-1].lineage == ("_source_file", "_source_line", "_load_id", "_loaded_at")


def db_rows(db):
    return sorted(tuple(row.values()) for row in db.scan("t").to_arrow().to_pylist())
