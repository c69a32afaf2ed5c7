"""Statistics may spare a file or a row group, but never hide a row."""

import json
import os
import struct
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from hypothesis import given
from hypothesis import strategies as st
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.types import DecimalType, IntegerType, LongType

from bulkfence.tables.bounds import above_prefix
from support.delta_logs import append_entry
from support.iceberg_tables import iceberg_table

PREFIX = "https://example.com/catalogue/it"


def ids(db, where="true"):
    return sorted(db.scan("t", ["id"], where=where).to_arrow()["id"].to_pylist())


def delta_with_statistics(db, location, definition, rows, least, greatest):
    """A table of one file, for which another writer has logged these bounds on the column v."""
    db.sql(f"CREATE TABLE t (id BIGINT, v {definition}) LOCATION '{location}'")
    pq.write_table(pa.table({"id": range(len(rows)), "v": rows}), location / "theirs.parquet")
    statistics = {"numRecords": len(rows), "minValues": {"v": least}, "maxValues": {"v": greatest}}
    facts = {"size": (location / "theirs.parquet").stat().st_size, "modificationTime": 1, "dataChange": True}
    add = {"path": "theirs.parquet", "partitionValues": {}, "stats": json.dumps(statistics), **facts}
    append_entry(location, [{"add": add}])


@pytest.mark.parametrize("spoilt", ["minimum", "maximum"])
@pytest.mark.parametrize(("type_", "arrow", "code"), [("DOUBLE", pa.float64(), "<d"), ("REAL", pa.float32(), "<f")])
def test_a_row_group_with_nan_for_a_bound(db, write, tmp_path, type_, arrow, code, spoilt):
    path, nan = tmp_path / "t" / "old.parquet", float("nan")
    path.parent.mkdir()
    pq.write_table(pa.table({"id": [0, 1, 2], "v": pa.array([nan, 1.5, 7.5], arrow)}), path)
    # As old writers left it: a comparison with NaN is false, so the other bound may be any of the values.
    least, greatest = (nan, 1.5) if spoilt == "minimum" else (7.5, nan)
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    pieces = data[start:].split(struct.pack(code, 1.5))
    assert len(pieces) > 1
    pieces = [piece.replace(struct.pack(code, 7.5), struct.pack(code, greatest)) for piece in pieces]
    path.write_bytes(data[:start] + struct.pack(code, least).join(pieces))
    db.sql(f"CREATE EXTERNAL TABLE t (id BIGINT, v {type_}) STORED AS parquet LOCATION '{path.parent}'")
    assert (ids(db, "v < 2"), ids(db, "v = 7.5"), ids(db, "v BETWEEN 1 AND 8")) == ([1], [2], [1, 2])


def test_a_delta_file_with_nan_for_a_bound(db, write, tmp_path):
    delta_with_statistics(db, tmp_path / "t", "DOUBLE", [float("nan"), 1.5], "NaN", "NaN")
    assert ids(db, "v < 2") == [1]
    db.load(write("in.csv", "id,v\n9,1\n"), into="t", replace_where="v < 2")
    assert ids(db) == [0, 9]


@pytest.mark.parametrize(
    ("text", "logged"),
    [(f"{PREFIX}em-7", PREFIX), ("item-7", "ite"), (f"{PREFIX}😀", f"{PREFIX}\ufffd"), ("a\U0010ffffb", "a\U0010ffff")],
    ids=["cut", "cut short", "marked as older Spark does", "cut at the last character"],
)
@pytest.mark.parametrize("use", ["scan", "replace-where", "insert", "upsert"])
def test_a_delta_text_maximum_that_was_cut(db, write, tmp_path, text, logged, use):
    delta_with_statistics(db, tmp_path / "t", "VARCHAR PRIMARY KEY", ["a", text], "a", logged)
    source = write("in.csv", f"id,v\n9,{text}\n")
    if use == "scan":
        assert ids(db, f"v = '{text}'") == ids(db, f"v >= '{text}'") == [1]
    elif use == "insert":
        assert (db.load(source, into="t", max_rejects=1).rejected, ids(db)) == (1, [0, 1])
    else:
        db.load(source, into="t", **({"mode": use} if use == "upsert" else {"replace_where": f"v = '{text}'"}))
        assert ids(db) == [0, 9]


def test_delta_text_bounds_still_spare_files(db, write, tmp_path):
    delta_with_statistics(db, tmp_path / "t", "VARCHAR PRIMARY KEY", ["b", "item-7"], "b", "ite")
    (tmp_path / "t" / "theirs.parquet").unlink()
    db.load(write("in.csv", "id,v\n9,j\n"), into="t")
    assert (ids(db, "v > 'itf'"), ids(db, "v < 'b'")) == ([9], [])


def test_a_delta_bound_past_the_calendar(db, tmp_path):
    times = pa.array([0, 253_402_329_599_999_000], pa.timestamp("us", "UTC"))
    delta_with_statistics(
        db, tmp_path / "t", "TIMESTAMPTZ", times, "1970-01-01T00:00:00Z", "9999-12-31T23:59:59.999-08:00"
    )
    assert db.scan("t", ["v"], where="v < '2000-01-01'").to_arrow()["v"].to_pylist() == [
        datetime(1970, 1, 1, tzinfo=UTC)
    ]
    assert ids(db, "v > '2000-01-01'") == [1]


def two_row_groups(first, rest):
    """Rows that come in two batches, each large enough for a row group of our files."""
    halves = [first] + [rest] * 69_999, [rest] * 70_000
    return pa.concat_tables(
        pa.table({"id": range(70_000 * number, 70_000 * (number + 1)), "v": half}) for number, half in enumerate(halves)
    )


def test_delta_statistics_cover_every_row_group_or_are_left_out(db):
    db.sql("CREATE TABLE t (id INT, v VARCHAR)")
    location = db.insert("t", two_row_groups("z" * 5000, "m")).location
    (add,) = pa.table(DeltaTable(location).get_add_actions()).to_pylist()
    assert (add["max"]["v"], add["max"]["id"]) == (None, 139_999)


@pytest.mark.parametrize(
    ("type_", "odd", "usual", "condition"),
    [
        ("VARCHAR", "z" * 5000, "m", "v <= 'm'"),
        ("VARCHAR", "a" * 5000, "m", "v >= 'm'"),
        ("VARBINARY", b"z" * 5000, b"m", None),
        ("VARCHAR", "\ud7ff" * 20, "m", None),
        ("DOUBLE", float("nan"), 1.0, None),
    ],
    ids=["long greatest", "long least", "long bytes", "cut below the surrogates", "NaN"],
)
def test_iceberg_bounds_cover_every_row_or_are_left_out(db, type_, odd, usual, condition):
    db.sql(f"CREATE TABLE t (id INT, v {type_}) USING iceberg")
    db.insert("t", two_row_groups(odd, usual))
    table = iceberg_table(db)
    (task,) = table.scan().plan_files()
    assert len(task.file.split_offsets) == 2
    assert (list(dict(task.file.lower_bounds)), list(dict(task.file.upper_bounds))) == ([1], [1])
    if condition:
        table.delete(condition)
        assert ids(db) == [0]


def test_iceberg_text_bounds_that_may_leave_out_a_row_group_are_not_trusted(db, write, tmp_path):
    db.sql("CREATE TABLE t (id BIGINT, v VARCHAR UNIQUE) USING iceberg")
    # Its bounds come from the code in PyIceberg that gave release 0.2.0 its own.
    pq.write_table(pa.table({"id": range(4), "v": ["x", "z" * 5000, "m", "n"]}), tmp_path / "old.parquet", 2)
    iceberg_table(db).add_files([str(tmp_path / "old.parquet")])
    assert ids(db, "v = 'x'") == [0]
    assert db.load(write("again.csv", "id,v\n8,x\n"), into="t", max_rejects=1).rejected == 1
    db.load(write("new.csv", "id,v\n9,x\n"), into="t", replace_where="v = 'x'")
    assert ids(db) == [1, 2, 3, 9]


def test_sound_iceberg_text_bounds_spare_files_despite_a_row_group_of_nulls(db):
    db.sql("CREATE TABLE t (id INT, v VARCHAR) USING iceberg")
    rows = two_row_groups("a", "m")
    location = db.insert("t", pa.concat_tables([rows, two_row_groups(None, None).cast(rows.schema)])).location
    (file,) = Path(location).rglob("part-*.parquet")
    file.unlink()
    assert ids(db, "v > 'm'") == []


def test_iceberg_bounds_of_promoted_columns_and_of_times_past_the_calendar(db):
    db.sql("CREATE TABLE t (id BIGINT, n BIGINT, price DECIMAL(20,2), until TIMESTAMP) USING iceberg")
    table = iceberg_table(db)
    with table.update_schema(allow_incompatible_changes=True) as schema:
        schema.update_column("n", IntegerType()).update_column("price", DecimalType(4, 2))
    prices, times = pa.array([Decimal("-1.5")] * 2, pa.decimal128(4, 2)), pa.array([0, 0], pa.timestamp("us"))
    rows = pa.table({"id": [0, 1], "n": pa.array([-7, 7], pa.int32()), "price": prices, "until": times})
    (file,) = _dataframe_to_data_files(table.metadata, rows, table.io)
    file.upper_bounds[4] = struct.pack("<q", 2**62)
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(file)
    with table.update_schema() as schema:
        schema.update_column("n", LongType()).update_column("price", DecimalType(20, 2))
    assert ids(db, "n = -7 AND price = -1.5 AND until < '2000-01-01'") == [0]
    os.remove(file.file_path)
    assert ids(db, "n > 7") == ids(db, "price > -1.5") == []


@given(*[st.text("a\ud7ff\ue000\U0010ffff", max_size=3)] * 2)
def test_above_prefix(prefix, rest):
    above = above_prefix(prefix)
    assert above.encode() > (prefix + rest).encode() if prefix.strip("\U0010ffff") else above is None
