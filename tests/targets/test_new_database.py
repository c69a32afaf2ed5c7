"""A new database is one package and one line. This module stands for such a package, and `sqlite` adds the line."""

import csv
import os
import sqlite3
import sys
from contextlib import closing, contextmanager

import pyarrow as pa
import pytest

from bulkfence.errors import Refused, TooManyRejects
from bulkfence.ledger.documents import FolderDocuments
from bulkfence.ledger.history import History
from bulkfence.ledger.work_documents import RowCounts
from bulkfence.tables.definition import Table
from bulkfence.tables.faults import Fault
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.table_kinds import TABLE_KINDS, TableKind
from bulkfence.tables.types import quoted
from bulkfence.targets.base import Snapshot
from bulkfence.targets.database import DatabaseLoad, DatabaseTarget, StagedRecords, Transaction
from bulkfence.work.keys.verdicts import VERDICTS
from bulkfence.work.staging import OrderedStaging

FAULTS = {"SQLITE_CONSTRAINT_NOTNULL": Fault.NOT_NULL, "SQLITE_CONSTRAINT_PRIMARYKEY": Fault.DUPLICATE_KEY}


class SqliteTarget(DatabaseTarget):
    """A file with the rows in `data` and the versions in `versions`. It takes plain inserts."""

    def __init__(self, home, table):
        self.home, self.table = home, table

    @property
    def location(self):
        return self.table.location

    def connected(self):
        return closing(sqlite3.connect(self.location, isolation_level=None))

    def exists(self):
        return os.path.exists(self.location)

    def create(self):
        items = [quoted(column.name) + ("" if column.nullable else " NOT NULL") for column in self.table.columns]
        if self.table.primary_key:
            items.append(f"PRIMARY KEY ({', '.join(map(quoted, self.table.primary_key))})")
        with self.connected() as connection:
            connection.execute("PRAGMA journal_mode = WAL")  # snapshots are read while a load's transaction is open
            connection.execute(f"CREATE TABLE data ({', '.join(items)})")
            connection.execute("CREATE TABLE versions (version INTEGER PRIMARY KEY, head)")
        return self.table

    def attach(self):
        raise Refused("A SQLite table needs a column list.")

    def add_column(self, column):
        raise Refused("A SQLite table takes no new columns.")

    def require_writable(self):
        pass

    def snapshot(self):
        return SqliteSnapshot(self)

    def compile(self, spec, fields, started):
        if spec.has_statements or spec.removes_in_bulk:
            raise Refused("A SQLite table takes only plain inserts.")
        return SqliteLoad(self, spec.offered(self.table))

    def export(self, path, columns, limit):
        query = f"SELECT {', '.join(quoted(column.name) for column in columns)} FROM data ORDER BY rowid"
        with self.connected() as connection, open(path, "w", newline="") as file:
            csv.writer(file).writerows(connection.execute(query))
        return Table(self.table.name, tuple(columns), parse_options=ParseOptions("csv", ",", header=False))


class SqliteSnapshot(Snapshot):
    def __init__(self, target):
        self.target = target
        with target.connected() as connection:
            latest = connection.execute("SELECT version, head FROM versions ORDER BY version DESC").fetchone()
        self.version, self.head = latest or (0, None)

    def recorded_history(self):
        home, table = self.target.home, self.target.table
        return History(home, table, FolderDocuments(home.store, f"{home.url}/sqlite/{table.identity}"), self.head)

    def all_rows_digest(self):
        return str(self.version)

    def commit_history(self, head):
        with self.target.connected() as connection:
            return self.insert_next(connection, self.head if head is None else head)

    def insert_next(self, connection, head):
        return bool(
            connection.execute("INSERT OR IGNORE INTO versions VALUES (?, ?)", (self.version + 1, head)).rowcount
        )


class SqliteLoad(DatabaseLoad):
    def __init__(self, target, fields):
        self.target, self.fields = target, fields

    def staging(self, folder):
        return OrderedStaging(folder, self.fields)

    def replaced_rows_digest(self):
        return ""

    @contextmanager
    def apply(self, generation, folder, points, require_running):
        records = StagedRecords(self.target.home.storage, self.staging(folder), points)
        insert, inserted = f"INSERT INTO data VALUES ({', '.join('?' * len(self.fields))})", 0
        with self.target.connected() as connection:
            connection.execute("BEGIN")
            for batch in records.batches():
                verdicts = []
                for *values, ordinal in zip(*batch.to_pydict().values(), strict=True):
                    try:
                        inserted += connection.execute(insert, values).rowcount
                    except sqlite3.IntegrityError as error:
                        fault = FAULTS[error.sqlite_errorname]
                        verdicts.append({"ordinal": ordinal, "fault": fault.value, "message": str(error)})
                records.store_verdicts(pa.Table.from_pylist(verdicts, VERDICTS))
                require_running()
            yield SqliteTransaction(connection, records.verdicts, RowCounts(inserted=inserted))


class SqliteTransaction(Transaction):
    def __init__(self, connection, verdicts, counts):
        self.connection, self.verdicts, self.counts = connection, verdicts, counts

    def commit(self, *, after, head):
        if not after.insert_next(self.connection, head):
            return False
        self.connection.execute("COMMIT")
        return True


@pytest.fixture(autouse=True)
def sqlite(monkeypatch, db, tmp_path):
    monkeypatch.setitem(sys.modules, "bulkfence.targets.sqlite.target", sys.modules[__name__])
    monkeypatch.setitem(TABLE_KINDS, "sqlite", TableKind("SqliteTarget", is_database=True))
    db.sql(f"CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR NOT NULL) USING sqlite LOCATION '{tmp_path}/t.db'")


def ids(db):
    return db.sql("SELECT id FROM t")["id"].to_pylist()


def test_records_land_in_order_and_verdicts_find_their_records_in_any_split(db, write):
    bad = {5: "x,not a number", 40: "99,a second time", 70: "1000,"}
    lines = [bad.get(place, f"{100 - place},name") for place in range(80)]
    halves = [
        write(name, "\n".join(["id,name", *half, ""])) for name, half in [("a.csv", lines[:50]), ("b.csv", lines[50:])]
    ]
    report = db.load(halves, into="t", max_rejects=3, split_size=128)
    assert ids(db) == [100 - place for place in range(80) if place not in bad]
    assert (report.inserted, report.input_rejected + report.rejected) == (77, 3)
    lines_at_fault = {cause.error_name: cause.examples[0].source_line for cause in report.causes}
    assert (lines_at_fault["DUPLICATE_KEY"], lines_at_fault["NOT_NULL"]) == (42, 22)


def test_a_file_is_loaded_once(db, write):
    source = write("a.csv", "id,name\n1,Ann\n")
    assert [db.load(source, into="t").state for _ in range(2)] == ["committed", "skipped"]
    assert ids(db) == [1]


def test_a_load_that_fails_leaves_nothing(db, write):
    db.sql("INSERT INTO t VALUES (1, 'Ann')")
    with pytest.raises(TooManyRejects):
        db.load(write("a.csv", "id,name\n2,Bo\n1,Cy\n"), into="t", max_rejects=0)
    assert ids(db) == [1]
