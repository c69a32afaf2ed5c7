"""ORC as old Hive wrote it, with _col0, _col1 and so on for the columns' names."""

import json
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import orc

import bulkfence


def hive_file(path, *columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    orc.write_table(pa.table({f"_col{place}": values for place, values in enumerate(columns)}), path)
    return path


def rows(db, query="FROM t ORDER BY 1"):
    return [tuple(row.values()) for row in db.sql(query).to_pylist()]


def test_an_external_table_reads_and_rewrites_them_by_position(db, write, tmp_path):
    hive_file(tmp_path / "t" / "part=a" / "000000_0", [1, 2], ["Lyon", "Graz"])
    orc.write_table(pa.table({"city": ["Nice"], "id": [3]}), tmp_path / "t" / "part=a" / "000001_0")
    db.sql(f"""CREATE EXTERNAL TABLE t (id BIGINT PRIMARY KEY, part VARCHAR, city VARCHAR, later INT)
               PARTITIONED BY (part) STORED AS orc LOCATION '{tmp_path}/t'""")
    assert rows(db) == [(1, "a", "Lyon", None), (2, "a", "Graz", None), (3, "a", "Nice", None)]
    assert rows(db, "SELECT id FROM t WHERE city = 'Graz'") == [(2,)]
    db.load(write("in.csv", "id\n1\n"), into="t", mode="delete")
    assert rows(db) == [(2, "a", "Graz", None), (3, "a", "Nice", None)]


@pytest.mark.parametrize(("options", "key"), [({}, "city"), ({"map": {"town": "city"}}, "town")])
def test_their_rejects_can_be_resubmitted(db, tmp_path, options, key):
    db.sql("CREATE TABLE t (id INT, city VARCHAR(4))")
    report = db.load(hive_file(tmp_path / "in.orc", [1, 2], ["Lyon", "Grazz"], [0, 0]), into="t", **options)
    bad_file = Path(report.bad_files[0].input_bad)
    assert (json.loads(bad_file.read_text()), report.left_out_fields) == ({"id": 2, key: "Grazz"}, ["_col2"])
    bad_file.write_text(bad_file.read_text().replace("Grazz", "Graz"))
    db.resubmit(report.load_id, bad_file)
    assert rows(db) == [(1, "Lyon"), (2, "Graz")]


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ("col1 INT, col2 INT", {}, (1, 2)),
        ("_col1 INT, _col0 INT", {}, (2, 1)),
        ("a INT, b INT", {"map": {"_col1": "a", "_col0": "b"}}, (2, 1)),
    ],
    ids=["names that are only alike", "the table's own names", "a map"],
)
def test_only_a_column_or_a_map_with_such_a_name_overrules_the_position(db, tmp_path, columns, options, expected):
    db.sql(f"CREATE TABLE t ({columns})")
    db.load(hive_file(tmp_path / "in.orc", [1], [2]), into="t", **options)
    assert rows(db) == [expected]


def test_a_load_needs_a_field_for_each_column(db, tmp_path):
    db.sql("CREATE TABLE t (id INT, city VARCHAR)")
    with pytest.raises(bulkfence.Refused, match=r"no field for city\."):
        db.load(hive_file(tmp_path / "in.orc", [1]), into="t")
