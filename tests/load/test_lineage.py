"""The columns that say where each row came from."""

import gzip
import io
import json
import re
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import bulkfence
from bulkfence.formats.batch import Batch
from bulkfence.formats.detect.preamble import Preamble
from bulkfence.formats.source import Layout, Position, Source
from bulkfence.ledger.catalog import Catalog
from bulkfence.load.run import line_counts
from bulkfence.load.run.watch import Watch
from bulkfence.storage import FileInfo
from bulkfence.tables.lineage import LINEAGE_COLUMNS
from bulkfence.targets import open_target
from bulkfence.targets.postgres.apply import _Attempt
from bulkfence.work.read import count_lines
from bulkfence.work.read.stamps import source_lines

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
    """In the order of their ids: those, and these columns or else all."""
    found = db.scan("t", columns=["id", *columns] if columns else None).to_arrow().sort_by("id").to_pylist()
    return [tuple(row.values()) for row in found]


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def job(write, **keys):
    return write("job.yaml", json.dumps({"into": "t", **keys}))


def history(db):
    return open_target(db._home, Catalog(db._home).get("t")).snapshot().history()


@on_each_kind
def test_an_insert_stamps_its_rows(db, write, clause, monkeypatch):
    monkeypatch.delattr(_Attempt, "_empty_temporary_tables")  # PostgreSQL has to take the rows by COPY alone
    db.sql(f"CREATE TABLE t (id INT, {LINEAGE.upper()}, note VARCHAR) {clause}")
    first, second = write("a.csv", "title\nnote,id\nx,1\n\ny,2\n"), write("b.csv", "3,z\n")
    report = db.load(first, second, into="t")
    stamp = report.load_id, report.started_at
    assert [row[1:] for row in rows(db)] == [
        (str(first), 3, *stamp, "x"),
        (str(first), 5, *stamp, "y"),
        (str(second), 1, *stamp, "z"),
    ]
    assert history(db).commits()[-1].lineage == ("_source_file", "_source_line", "_load_id", "_loaded_at")


def test_an_external_table_is_stamped(db, write, tmp_path):
    db.sql(f"CREATE EXTERNAL TABLE t (id INT, {LINEAGE}) STORED AS textfile LOCATION '{tmp_path}/t'")
    source = write("a.csv", "id\n1\n")
    report = db.load(source, into="t")
    assert rows(db) == [(1, str(source), 2, report.load_id, report.started_at)]


def awkward_text(draw, first, count):
    """Records with every kind of line end, blank lines and quoted line breaks. Each holds the line that it starts on."""
    text, line = "", first
    for _ in range(count):
        breaks = [draw.choice(["\n", "\r\n", "\r"]) + "1,x" for _ in range(draw.choice([0, 0, 1, 3]))]
        end, blank = draw.choice(["\n", "\r\n", "\r"]), draw.random() < 0.2
        text += f'{line if draw.random() < 0.9 else "bad"},"{"".join(breaks)}"{end * (1 + blank)}'
        line += len(breaks) + 1 + blank
    return text, line


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_lines_are_right_at_any_split_size(db, write, draw, effort, monkeypatch, name, key):
    monkeypatch.setattr(line_counts, "_BYTES_PER_ENGINE", 100)
    for _ in range(effort):
        db.sql(f"DROP TABLE IF EXISTS t; CREATE TABLE t (id INT {key}, note VARCHAR, _source_line BIGINT)")
        text = ("A title\r\nid,note\r\n" + awkward_text(draw, 3, 25)[0]).encode()
        source = write(name, gzip.compress(text) if name.endswith(".gz") else text)
        report = db.load(source, into="t", split_size=draw.randint(9, 40), max_rejects="unlimited")
        found = rows(db, "_source_line")
        assert len(found) == report.affected > 10
        assert all(id_ == line for id_, line in found)


def test_line_ends_add_up_wherever_the_file_is_cut(draw, monkeypatch):
    monkeypatch.setattr(count_lines, "_BLOCK_BYTES", 150)
    text = bytes(draw.choices(b"\r\nx", k=400))
    content, expected = Preamble(text, Position(), final=True), len(re.findall(rb"\r\n|\r|\n", text))
    for cut in range(len(text) + 1):
        assert count_lines.count_line_ends(content, 0, cut) + count_lines.count_line_ends(content, cut, 400) == expected


def test_a_corrected_record_keeps_the_line_of_its_original():
    source = Source(FileInfo("input.bad", 0, ""), Layout("csv"), corrects="a.csv", original_lines=(7, 9, None))
    batch = Batch(pa.table({}), np.array([0, 2, 3]), list, [], 4, lines=np.arange(4))
    lines = source_lines(batch, source, 0, LINEAGE_COLUMNS[1], otherwise=pa.scalar(None, pa.int64()))
    assert lines.to_pylist() == [7, None, None]


def test_lines_go_on_in_a_file_that_has_grown_and_after_a_resume(db, write, draw):
    db.sql("CREATE TABLE t (id INT, note VARCHAR, _source_line INT)")
    start, line = awkward_text(draw, 2, 5)
    start = f"id,note\n{start}{line},\n"
    first = db.load(write("a.csv", start), into="t", max_rejects="unlimited")
    source, watch = write("a.csv", start + awkward_text(draw, line + 1, 40)[0]), Watch()
    watch.progress = lambda report: report.read and watch.stop.set()
    stopped = db.load(source, into="t", split_size=40, max_rejects="unlimited", watch=watch)
    assert stopped.state == "stopped"
    second = db.resume(stopped.load_id)
    found = rows(db, "_source_line")
    assert len(found) == first.affected + second.affected > 30
    assert all(id_ == line for id_, line in found)


def test_a_miscount_of_lines_commits_nothing(db, write, monkeypatch):
    monkeypatch.setattr(line_counts.LineCounts, "before", lambda *_: 1)
    db.sql("CREATE TABLE t (id INT, _source_line BIGINT)")
    with pytest.raises(bulkfence.Error, match="do not add up"):
        db.load(write("a.csv", "id\n1\n2\n3\n"), into="t", split_size=2)
    assert rows(db) == []


def test_a_sources_own_field_wins(db, write, tmp_path):
    db.sql("CREATE TABLE t (id INT, note VARCHAR, _source_file VARCHAR, _load_id VARCHAR)")
    pyarrow.parquet.write_table(pa.table({"id": [4], "note": ["x"], "_source_file": ["own"]}), tmp_path / "4.parquet")
    write("1.csv", "id,_Source_File,note\n1,own,x\n")
    write("2.jsonl", jsonl({"id": 2, "note": "x", "_source_file": "own"}))
    write("3.csv", "3,x,own,theirs\n")
    write("5.csv", "id,note,origin\n5,x,own\n")
    report = db.load(tmp_path / "[1-4].*", into="t", load_id="first")
    db.load(tmp_path / "5.csv", into="t", map={"origin": "_source_file"}, load_id="second")
    load_ids = ["first", "first", "theirs", "first", "second"]
    assert rows(db, "_source_file", "_load_id") == [(id_, "own", load) for id_, load in enumerate(load_ids, 1)]
    assert report.left_out_fields == []
    assert history(db).memory.foreign_lineage == ("_load_id", "_source_file")


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.csv", "id,note,load_id\n1,x,theirs\n", {}),
        ("a.tbl", "1|x|\n", {}),
        ("a.csv", "1,x\n", {"header": False, "delimiter": ",", "pad": True}),
        ("a.csv", "number,text\n1,x\n", {"header": True}),
        ("a.jsonl", jsonl({"id": 1, "note": "x", "LoadId": "theirs"}), {}),
        ("a.txt", "1x\n", {"format": "fixed", "positions": "id=1,note=2"}),
    ],
)
def test_no_other_field_takes_a_lineage_column(db, write, name, text, options):
    db.sql("CREATE TABLE t (id INT, _load_id VARCHAR, note VARCHAR)")
    db.load(write(name, text), into="t", load_id="ours", **options)
    assert rows(db) == [(1, "ours", "x")]
    assert history(db).commits()[-1].lineage == ("_load_id",)


@on_both_compilers
def test_rows_that_come_from_no_file(db, clause, monkeypatch, tmp_path):
    db.sql(f"CREATE TABLE t (id INT, _source_file VARCHAR, _source_line BIGINT, _load_id VARCHAR) {clause}")
    db.sql("INSERT INTO t VALUES (1)")
    frame = db.insert("t", pa.table({"id": [2]}))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"id\n3\n")))
    piped = db.load("-", into="t")
    pyarrow.parquet.write_table(pa.table({"id": [4]}), tmp_path / "a.parquet")
    binary = db.load(tmp_path / "a.parquet", into="t")
    db.sql("INSERT INTO t VALUES (5, 'own', 9, 'own'); INSERT INTO t (id, _load_id) VALUES (6, 'own')")
    assert rows(db) == [
        (1, None, None, history(db).commits()[0].load_id),
        (2, None, None, frame.load_id),
        (3, "-", 2, piped.load_id),
        (4, str(tmp_path / "a.parquet"), None, binary.load_id),
        (5, "own", 9, "own"),
        (6, None, None, "own"),
    ]


@on_both_compilers
def test_a_default_stands_in_where_there_is_no_value(db, write, clause):
    db.sql(f"CREATE TABLE t (id INT, _source_file VARCHAR NOT NULL DEFAULT 'by hand') {clause}")
    db.sql("INSERT INTO t (id) VALUES (1)")
    source = write("a.csv", "id\n2\n")
    db.load(source, into="t")
    assert rows(db) == [(1, "by hand"), (2, str(source))]


@on_both_compilers
@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("b.csv", "id,n\n2,20\n3,30\n", {}),
        ("b.jsonl", "\n" + jsonl({"id": 2, "n": 20}, {"id": 3, "n": 30}), {}),
        ("b.jsonl", "\n" + jsonl({"id": 2, "n": 20}, {"id": 3}), {"absent": "keep"}),
        ("b.csv", "\n2,20\n3,30\n", {"fields": "id INT, n INT"}),
    ],
)
def test_an_upsert_stamps_the_rows_that_it_changes(db, write, clause, name, text, options):
    db.sql(f"CREATE TABLE t (id INT PRIMARY KEY, n INT, {LINEAGE}) {clause}")
    first, second = write("a.csv", "id,n\n1,1\n2,2\n"), write(name, text)
    old = db.load(first, into="t")
    new = db.load(job=job(write, sources=str(second), mode="upsert", **options))
    assert rows(db, "_source_file", "_source_line", "_load_id", "_loaded_at") == [
        (1, str(first), 2, old.load_id, old.started_at),
        (2, str(second), 2, new.load_id, new.started_at),
        (3, str(second), 3, new.load_id, new.started_at),
    ]
    assert db.load(write("gone.csv", "1\n"), into="t", mode="delete").affected == 1


@on_both_compilers
def test_groups_stamp_rows_unless_a_statement_sets_the_column(db, write, clause):
    db.sql(f"CREATE TABLE t (id INT PRIMARY KEY, _source_line BIGINT, _load_id VARCHAR, n INT) {clause}")
    db.load(write("a.csv", "id,n\n1,0\n2,0\n3,0\n"), into="t", load_id="old")
    statements = {
        2: "UPDATE t SET n = n + 1 WHERE id = :id",
        3: "UPDATE t SET _source_line = 99 WHERE id = :id",
        4: "INSERT INTO t VALUES (:id, 7)",
        5: "INSERT INTO t (id) VALUES (:id)",
    }
    groups = [{"when": f":id = {id_}", "statements": [text]} for id_, text in statements.items()]
    db.load(write("b.csv", "2\n3\n4\n5\n"), job=job(write, fields="id INT", groups=groups), load_id="new")
    assert rows(db) == [(1, 2, "old", 0), (2, 1, "new", 1), (3, 99, "new", 0), (4, 3, "new", 7), (5, 4, "new", None)]
    assert history(db).commits()[-1].lineage == ("_load_id",)

    groups = [{"statements": ["INSERT INTO t VALUES (:id, 1, 'own', 1)"]}]
    db.load(write("c.csv", "6\n"), job=job(write, fields="id INT", groups=groups))
    assert history(db).memory.foreign_lineage == ("_load_id", "_source_line")


@pytest.mark.parametrize("clause", ["delta", "iceberg"], indirect=True)
@pytest.mark.parametrize("mode", ["insert", "upsert"])
def test_stamps_serve_as_partitions_keys_and_in_checks(db, write, clause, mode, monkeypatch):
    monkeypatch.setattr("bulkfence.work.load.load_split.SMALL_BYTES", 0)  # so that texts come as dictionaries
    db.sql(
        "CREATE TABLE t (id INT, _source_file VARCHAR, _source_line BIGINT, _load_id VARCHAR, _loaded_at DATE, "
        "PRIMARY KEY (_source_file, _source_line), CHECK (_source_line <> 3 AND _load_id LIKE 'o%')) "
        f"{clause} PARTITIONED BY (_load_id, _loaded_at)"
    )
    first, second = write("a.csv", "id\n1\n2\n3\n"), write("b.csv", "id\n4\n")
    report = db.load(first, second, into="t", mode=mode, load_id="ours")
    stamp = "ours", report.started_at.date()
    assert rows(db) == [(1, str(first), 2, *stamp), (3, str(first), 4, *stamp), (4, str(second), 2, *stamp)]


def test_a_column_that_cannot_hold_its_value_is_an_ordinary_one(db, write):
    db.sql("CREATE TABLE t (id INT, _source_file VARCHAR(5), _load_id INT DEFAULT 7, _source_line BIGINT)")
    source = write("a.csv", "id\n1\n")
    with pytest.raises(bulkfence.Refused, match=r"_source_file is VARCHAR\(5\), which is too short"):
        db.load(source, into="t")
    db.load(source, into="t", allow_missing=True)
    assert rows(db) == [(1, None, 7, 2)]
    assert history(db).commits()[-1].lineage == ("_source_line",)


def test_postgres_rounds_the_time_and_keeps_what_is_no_text(db, write, postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    with postgres.connect() as connection:
        connection.execute(
            "CREATE TABLE odd_lineage (id int, _loaded_at timestamptz(0), _load_id uuid DEFAULT gen_random_uuid())"
        )
    db.sql(f"CREATE TABLE t USING postgres LOCATION '{postgres.url}?table=odd_lineage'")
    report = db.load(write("a.csv", "id\n1\n"), into="t")
    ((_, loaded_at, load_id),) = rows(db)
    assert abs((loaded_at - report.started_at).total_seconds()) <= 0.5
    assert len(load_id) == 36


def test_the_option_adds_the_columns_to_an_inferred_table(db, write):
    source = write("a.csv", "id\n1\n")
    report = db.load(source, into="t", infer=True, lineage=True)
    assert rows(db) == [(1, str(source), 2, report.load_id, report.started_at)]
    db.sql("CREATE TABLE plain (id INT, _load_id VARCHAR)")
    with pytest.raises(bulkfence.Refused, match="plain lacks _source_file VARCHAR, _source_line BIGINT, _loaded_at"):
        db.load(source, into="plain", lineage=True)


def test_a_resubmit_names_the_original_file_and_line(db, write):
    db.sql(f"CREATE TABLE t (id INT, {LINEAGE}, note VARCHAR)")
    source = write("a.csv", "1,x\n2,x\nthree,x\n")
    first = db.load(source, into="t", header=False)
    second = db.resubmit(first.load_id, write("mended.csv", "3,x\n"))
    assert rows(db, "_source_file", "_source_line", "_load_id")[-1] == (3, str(source), 3, second.load_id)


def test_a_file_that_is_damaged_where_lines_are_counted_is_set_aside(db, write):
    db.sql("CREATE TABLE t (id INT, _source_line BIGINT)")
    whole = gzip.compress("".join(f"{id_}\n" for id_ in range(200_000)).encode(), 1)
    sources = write("a.csv.gz", whole[:-20]), write("b.csv", "id\n2\n")
    report = db.load(sources, into="t", split_size="100KiB", on_file_error="skip")
    assert [file.state for file in report.files] == ["set_aside", "loaded"]
    assert rows(db) == [(2, 2)]


@on_both_compilers
def test_options_can_name_a_stamp(db, write, clause):
    db.sql(f"CREATE TABLE t (id INT PRIMARY KEY, n INT, {LINEAGE}) {clause}")
    first, second = write("a.csv", "id,n\n1,1\n"), write("b.csv", "id,n\n2,2\n")
    db.load(first, second, into="t")
    db.load(write("a.csv", "id,n\n3,3\n"), into="t", replace_where=f"_source_file = '{first}'")
    db.load(write("c.csv", "id,n\n2,20\n"), into="t", mode="upsert", order_by="_loaded_at")
    assert rows(db, "n") == [(2, 20), (3, 3)]
