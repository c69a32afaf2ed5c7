import bz2
import gzip
import os
from datetime import UTC, date, datetime
from pathlib import Path

import pyarrow as pa
import pytest

import bulkfence
from bulkfence.kernels.spans import MAX_RECORD_BYTES


def numbered(first, last, header="id,name\n"):
    return header + "".join(f"{number},name {number}\n" for number in range(first, last + 1))


def ids(db, table="t"):
    return sorted(db.scan(table, ["id"]).to_arrow()["id"].to_pylist())


@pytest.fixture
def t(db):
    db.sql("CREATE TABLE t (id INTEGER NOT NULL, name VARCHAR)")


def test_error_table_one_names_code_field_and_record(db, write):
    db.sql("CREATE TABLE t2 (A_IN_C1 INTEGER, c2 VARCHAR)")
    db.load(
        write("in.csv", "a_in_c1,c2\n" + "".join(f"{'4x9' if n == 49 else n},v\n" for n in range(1, 101))), into="t2"
    )
    found = db.sql("SELECT errorcode, errorfield, sourceseq, dmlseq FROM t2_e1")
    assert [column[0].as_py() for column in found.columns] == [2679, "A_IN_C1", 49, 1]
    assert len(found) == 1


@pytest.mark.parametrize("split_size", [None, 300])
def test_bad_files_hold_the_header_and_the_original_bytes_in_order(db, t, write, split_size):
    lines = [f'{n},"né\r\n{n}"\r\n'.encode() for n in range(400)]
    unreadable, refused = range(3, 400, 3), range(1, 400, 30)
    for n in unreadable:
        lines[n] = b"x" + lines[n]
    for n in refused:
        lines[n] = b",\xc3\xa9%d\n" % n
    source = write("in.csv", b"\xef\xbb\xbfID,Name\r\n" + b"".join(lines))
    report = db.load(source, into="t", max_rejects="unlimited", split_size=split_size)

    (files,) = report.bad_files
    assert Path(files.input_bad).read_bytes() == b"ID,Name\r\n" + b"".join(lines[n] for n in unreadable)
    assert Path(files.sql_bad).read_bytes() == b"ID,Name\r\n" + b"".join(lines[n] for n in refused)
    assert (report.read, report.input_rejected, report.rejected) == (400, len(unreadable), len(refused))
    assert report.requested == report.applied == report.rejected + report.affected == 400 - len(unreadable)
    assert sum(partition.affected for partition in report.partitions) == report.affected == len(ids(db))
    data = source.read_bytes()
    for table, numbers in (("t_e1", unreadable), ("t_e2", refused)):
        rows = db.scan(table).to_arrow().to_pylist()
        assert [(row["SourceSeq"], row["BadRecNo"]) for row in rows] == [(n + 1, i) for i, n in enumerate(numbers, 1)]
        assert all(data.startswith(row["Record"], row["ByteOffset"]) for row in rows)
        assert all(data.count(b"\n", 0, row["ByteOffset"]) + 1 == row["SourceLine"] for row in rows)
    log = Path(report.log).read_text()
    assert log.count("ERROR 2679") == 101
    assert f"record {len(unreadable)} in {files.input_bad} is record 400 of" in log


def test_a_record_too_long_to_hold_reaches_the_bad_file_whole(db, t, write):
    long = b"2," + b"y" * (MAX_RECORD_BYTES + 99) + b"\n"
    report = db.load(write("in.csv", b"id,name\nx,a\n" + long + b"3,c\ny,d"), into="t")
    assert Path(report.bad_files[0].input_bad).read_bytes() == b"id,name\nx,a\n" + long + b"y,d"


def test_many_files_folders_globs_and_compressions(db, t, write, tmp_path):
    write("a/part-10.csv.gz", gzip.compress(numbered(1, 5000).encode()))
    write("a/part-2.csv.bz2", bz2.compress(numbered(5001, 6000).encode()) + bz2.compress(b"x,bad\n"))
    write("a/deep/part.csv.ZST", pa.compress(numbered(6001, 7000).encode(), "zstd", asbytes=True))
    write("a/_SUCCESS", "not data")
    write("a/.part-2.csv.crc", "not data")
    write("b/[1].csv", "name;id\nseven;7001\nbad;x\n")
    write("b/2.txt", numbered(7002, 7003, header=""))
    report = db.load(tmp_path / "a", [tmp_path / "b/[1].csv", tmp_path / "b/*"], into="t", split_size="4KiB")
    assert ids(db) == list(range(1, 7004))
    assert [Path(bad_file.source).name for bad_file in report.bad_files] == ["part-2.csv.bz2", "[1].csv"]
    assert db.sql("SELECT SourceSeq FROM t_e1")["SourceSeq"].to_pylist() == [1001, 2]
    assert report.done_bytes == report.source_bytes


@pytest.mark.parametrize("suffix", ["gz", "bz2", "zst"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.9999])
def test_a_truncated_file_fails_the_load(db, t, write, suffix, kept):
    compress = {"gz": gzip.compress, "bz2": bz2.compress, "zst": lambda data: pa.compress(data, "zstd", asbytes=True)}
    packed = compress[suffix](numbered(1, 60_000).encode())
    with pytest.raises(bulkfence.AccessFailed, match=rf"in\.csv\.{suffix} is damaged") as raised:
        db.load(write(f"in.csv.{suffix}", packed[: int(len(packed) * kept)]), into="t", split_size="200KiB")
    assert "damaged" in db.log(raised.value.log_id).cause
    assert ids(db) == []


def test_defaults_fill_only_the_columns_that_a_file_lacks(db, write):
    db.sql("""CREATE TABLE d (id INT, n INT DEFAULT -5, s VARCHAR DEFAULT 'it''s', b BOOLEAN DEFAULT TRUE,
              day DATE DEFAULT DATE '2026-01-31', seen TIMESTAMP DEFAULT CURRENT_TIMESTAMP, other INT)""")
    source = write("in.csv", "id,n,extra\n1,,x\n")
    with pytest.raises(bulkfence.Refused, match=r"no field for other.*--allow-missing"):
        db.load(source, into="d")
    before = datetime.now(UTC)
    report = db.load(source, into="d", allow_missing=True)
    seen = report.started_at.replace(tzinfo=None)
    assert before <= report.started_at <= datetime.now(UTC)
    assert db.scan("d").to_arrow().to_pylist() == [
        {"id": 1, "n": None, "s": "it's", "b": True, "day": date(2026, 1, 31), "seen": seen, "other": None}
    ]
    assert report.left_out_fields == ["extra"]


def test_replace(db, t, write):
    first = write("first.csv", numbered(1, 3))
    db.load(first, into="t")
    db.load(write("second.csv", numbered(4, 5)), into="t", mode="replace")
    assert ids(db) == [4, 5]
    with pytest.raises(bulkfence.Refused, match="--force"):
        db.load(write("empty.csv", "id,name\n"), into="t", mode="replace")
    assert db.load(first, into="t").state == "committed", "replace forgets the files loaded before it"
    assert ids(db) == [1, 2, 3, 4, 5]
    db.load(write("empty.csv", "id,name\n"), into="t", mode="replace", force=True)
    assert ids(db) == []


@pytest.mark.parametrize(
    ("good", "bad", "limit", "loads"),
    [
        (1, 10, None, True), (1, 11, None, False), (209, 11, None, True), (208, 11, None, False), (0, 1, None, False),
        (5, 1, 0, False), (5, 2, 2, True), (98, 2, "2%", True), (97, 2, "2%", False), (0, 20, "unlimited", True),
    ],
)  # fmt: skip
def test_reject_limit(db, t, write, good, bad, limit, loads):
    source = write("in.csv", numbered(1, good) + "x,y\n" * bad)
    if loads:
        assert db.load(source, into="t", max_rejects=limit).affected == good
        return
    with pytest.raises(bulkfence.TooManyRejects) as raised:
        db.load(source, into="t", max_rejects=limit)
    report = raised.value.report
    assert (report.state, ids(db), len(db.scan("t_e1").to_arrow())) == ("failed", [], 0)
    assert Path(report.bad_files[0].input_bad).read_text() == "id,name\n" + "x,y\n" * bad
    resumed = db.resume(report.load_id, max_rejects="unlimited")
    assert (resumed.state, resumed.resumed_bytes) == ("committed", report.source_bytes)
    assert (len(ids(db)), len(db.scan("t_e1").to_arrow())) == (good, bad)


def test_a_hopeless_load_fails_within_its_first_splits(db, t, write):
    with pytest.raises(bulkfence.TooManyRejects, match="first 10,000") as raised:
        db.load(write("in.csv", "id,name\n" + "wrong,layout\n" * 1_000_000), into="t", split_size="200KiB")
    assert raised.value.report.read < 200_000


def test_a_file_that_the_table_has_is_skipped(db, t, write):
    source = write("in.csv", numbered(1, 3))
    db.load(source, into="t")
    assert db.load(source, into="t").state == "skipped"
    os.utime(source, (0, 0))
    report = db.load(source, write("new.csv", numbered(4, 4)), into="t")
    assert (report.read, report.skipped_sources) == (1, [str(source)])
    db.load(source, into="t", force=True)
    assert ids(db) == [1, 1, 2, 2, 3, 3, 4]


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("cut", [0, 1, 2], ids=["after CRLF", "after CR", "before CRLF"])
def test_only_the_new_records_of_a_grown_file_load(db, t, write, cut, pack):
    name, text = "in.csv" + ".gz" * (pack is not bytes), numbered(1, 50).replace("\n", "\r\n").encode()
    db.load(write(name, pack(text[: len(text) - cut])), into="t", split_size=100)
    text += b"51,new\r\nx,bad\r\n"
    assert db.load(write(name, pack(text)), into="t").read == 2
    assert db.load(write(name, pack(text + b"52,newer")), into="t").read == 1
    assert ids(db) == list(range(1, 53))
    assert db.sql("SELECT SourceSeq, SourceLine FROM t_e1").to_pylist() == [{"SourceSeq": 52, "SourceLine": 53}]


@pytest.mark.parametrize("changed", ["id,name\n1,A\n2,b", "id,name\n1,a\n2,bc\n", "id,name\n1,a\n"])
def test_a_changed_file_is_refused(db, t, write, changed):
    db.load(write("in.csv", "id,name\n1,a\n2,b"), into="t")
    source = write("in.csv", changed)
    with pytest.raises(bulkfence.Refused, match=r"in\.csv has changed.*--allow-changed"):
        db.load(source, into="t")
    assert db.load(source, into="t", allow_changed=True).read == changed.count(",") - 1


def test_a_named_load_runs_once_on_the_files_it_first_found(db, t, write, tmp_path):
    write("feed/1.csv", numbered(1, 2))
    assert db.load(tmp_path / "feed", into="t", load_id="daily__2026-01-31T00:00:00+00:00").state == "committed"
    write("feed/2.csv", numbered(3, 4))
    assert db.load(tmp_path / "feed", into="t", load_id="daily__2026-01-31T00:00:00+00:00").state == "skipped"
    assert ids(db) == [1, 2]
    with pytest.raises(bulkfence.Refused, match="load id"):
        db.load(tmp_path / "feed", into="t", load_id="../escape")


def test_a_dry_run_finds_the_rejects_and_changes_nothing(db, t, write):
    source = write("in.csv", numbered(1, 3) + "x,y\n,z\n")
    report = db.load(source, into="t", dry_run=True)
    assert (report.state, report.affected, report.input_rejected, report.rejected) == ("checked", 3, 1, 1)
    assert (ids(db), list(Path(report.location).rglob("*.parquet"))) == ([], [])
    assert db.load(source, into="t").affected == 3


def test_error_tables_hold_every_committed_load_and_outlive_edits_to_bad_files(db, t, write):
    reports = [db.load(write(f"{n}.csv", numbered(n, n) + "x,y\n"), into="t") for n in range(7)]
    os.remove(reports[0].bad_files[0].input_bad)
    assert db.scan("t_e1").to_arrow()["LoadId"].to_pylist() == [report.load_id for report in reports]
    assert [report.load_id for report in db.status()] == [report.load_id for report in reversed(reports)]
    db.sql("DROP TABLE t; CREATE TABLE t (id INT, name VARCHAR)")
    assert len(db.scan("t_e1").to_arrow()) == 0
    assert not os.path.exists(reports[0].location)


@pytest.mark.parametrize(
    ("ddl", "options"),
    [
        ("CREATE TABLE t (id INT, n INT) PARTITIONED BY (n)", {"replace_where": "id >= 0"}),
        ("CREATE EXTERNAL TABLE t (id INT, n INT) PARTITIONED BY (n) STORED AS csv", {"mode": "replace"}),
    ],
)
def test_a_replace_takes_rows_that_are_scattered_over_many_partitions(db, write, ddl, options):
    db.sql(f"{ddl}; INSERT INTO t VALUES (1000, 1)")
    db.load(write("in.csv", "id,n\n" + "".join(f"{id_},{id_ % 40}\n" for id_ in range(300))), into="t", **options)
    assert db.sql("SELECT id FROM t ORDER BY id")["id"].to_pylist() == list(range(300))
