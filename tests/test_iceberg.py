"""Iceberg tables whose schema other programs change, and homes that are copied or moved."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.types import LongType

import bulkfence
from support.crashes import Failpoint
from support.iceberg_tables import iceberg_table

PAIR = "STRUCT<a BIGINT, b BIGINT>"
NESTED = {
    "struct": (PAIR, ("v",), lambda pair: pair),
    "struct in a struct": (f"STRUCT<s {PAIR}>", ("v", "s"), lambda pair: {"s": pair}),
    "struct in an array": (f"ARRAY<{PAIR}>", ("v", "element"), lambda pair: [pair, None]),
    "struct in a map": (f"MAP<VARCHAR, {PAIR}>", ("v", "value"), lambda pair: [("k", pair), ("none", None)]),
}


def insert(db, values_by_id):
    schema = db.scan("t").schema
    db.insert("t", pa.table([list(values_by_id), list(values_by_id.values())], schema=schema))


def values(db):
    return db.scan("t").to_arrow().sort_by("id")["v"].to_pylist()


def drop_and_add(table, path):
    table.update_schema().delete_column(path).commit()
    table.update_schema().add_column(path, LongType()).commit()


@pytest.mark.parametrize("name", ["a", "b"])
@pytest.mark.parametrize(("type_", "path", "wrap"), NESTED.values(), ids=NESTED)
def test_a_nested_field_that_was_dropped_and_added_again_is_null(db, write, type_, path, wrap, name):
    db.sql(f"CREATE TABLE t (id BIGINT PRIMARY KEY, v {type_}) USING iceberg")
    old, new = {"a": 1, "b": 2}, {"a": 3, "b": 4}
    insert(db, {1: wrap(old), 2: None, 3: wrap(old)})
    drop_and_add(iceberg_table(db), (*path, name))
    insert(db, {4: wrap(new)})
    expected = [wrap(old | {name: None}), None, wrap(old | {name: None}), wrap(new)]
    assert values(db) == expected
    db.load(write("gone.csv", "id\n1\n"), into="t", mode="delete")
    assert values(db) == expected[1:]
    # Without the NULL, which PyIceberg reads as an empty list.
    assert iceberg_table(db).scan("id > 2").to_arrow().sort_by("id")["v"].to_pylist() == expected[2:]


def test_nested_fields_that_swapped_their_names(db):
    db.sql(f"CREATE TABLE t (id BIGINT, v {PAIR}) USING iceberg")
    insert(db, {1: {"a": 1, "b": 2}})
    table = iceberg_table(db)
    table.update_schema().rename_column("v.a", "c").commit()
    with pytest.raises(bulkfence.Refused, match="column v"):
        values(db)
    table.update_schema().rename_column("v.b", "a").commit()
    table.update_schema().rename_column("v.c", "b").commit()
    assert values(db) == [{"a": 2, "b": 1}]


def test_a_file_without_ids_goes_by_the_name_mapping(db, tmp_path):
    db.sql(f"CREATE TABLE t (id BIGINT, v {PAIR}) USING iceberg")
    table = iceberg_table(db)
    table.update_schema().rename_column("v.a", "former").commit()
    pq.write_table(pa.table({"id": [1], "v": [{"former": 1, "b": 2}]}), tmp_path / "added.parquet")
    table.add_files([str(tmp_path / "added.parquet")])
    table.update_schema().rename_column("v.former", "a").commit()
    assert values(db) == [{"a": 1, "b": 2}]


def test_a_load_does_not_commit_values_of_a_field_that_was_dropped_meanwhile(db, shell, write):
    db.sql(f"CREATE TABLE t (id BIGINT, v {PAIR}) USING iceberg")
    failpoint = Failpoint("before-bad-files")
    driver = shell.start("load", write("in.jsonl", '{"id": 1, "v": {"a": 1, "b": 2}}\n'), "--into", "t")
    failpoint.wait()
    drop_and_add(iceberg_table(db), ("v", "b"))
    failpoint.release()
    assert "was dropped during the load" in " ".join(driver.communicate()[1].split())
    assert values(db) == []
