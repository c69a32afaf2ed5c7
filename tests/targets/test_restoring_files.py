"""Commits that only take files out of a table, or that put back those of an earlier version."""

from pathlib import Path

import pytest
from deltalake import DeltaTable
from pyiceberg.transforms import BucketTransform

from bulkfence import Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.loads import LoadFolder
from bulkfence.targets import open_file_target
from bulkfence.targets.files import Change
from support.delta_logs import read_entry
from support.iceberg_tables import iceberg_table

FIRST = [(1, "a b/%é"), (2, None)]


def loaded_table(db, write, kind):
    external = "EXTERNAL" if kind == "parquet" else ""
    db.sql(f"CREATE {external} TABLE t (id INT, part VARCHAR) USING {kind} PARTITIONED BY (part)")
    report = db.load(write("first.csv", "id,part\n1,a b/%é\n2,\n"), into="t")
    return open_file_target(db._home, Catalog(db._home).get("t")), report


def replace_rows(db, write):
    db.load(write("second.csv", "id,part\n3,c\n"), into="t", mode="replace")


def urls(files):
    return [stored.file.url for stored in files]


def rows(db):
    return [tuple(row.values()) for row in db.sql("FROM t ORDER BY id").to_pylist()]


def go_back(target, version):
    snapshot, restored = target.snapshot(), urls(target.files_before(version))
    assert snapshot.commit(Change(removed=urls(snapshot.files()), restored=restored, restored_from=version))


@pytest.mark.parametrize("kind", ["delta", "iceberg", "parquet"])
def test_a_commit_that_only_removes_the_files_of_a_load(db, write, kind):
    target, report = loaded_table(db, write, kind)
    manifest = LoadFolder(db._home, report.load_id).manifest(report.manifest)
    added = [target.url_of(manifest.generation, file) for file in manifest.data_files]
    assert sorted(added) == sorted(urls(target.snapshot().files()))
    assert target.files_before(1) == (None if kind == "parquet" else [])
    db.sql("INSERT INTO t VALUES (3, 'c')")
    assert target.snapshot().commit(Change(removed=added))
    assert rows(db) == [(3, "c")]
    assert target.snapshot().commit(Change(removed=urls(target.snapshot().files())))
    assert rows(db) == []


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_files_come_back_as_they_were_listed(db, write, kind):
    target, _ = loaded_table(db, write, kind)
    before = target.snapshot().files()
    replace_rows(db, write)
    assert target.files_before(2) == before
    for _ in range(2):  # the second time, the table has them already
        go_back(target, 2)
        assert (target.snapshot().files(), rows(db)) == (before, FIRST)
    assert all(stored.bounds for stored in before)
    if kind == "delta":
        first, again = (read_entry(Path(target.location), version, "add") for version in (1, 3))
        assert {add["path"]: add for add in again} == {add["path"]: add for add in first}


def test_delta_files_whose_adds_were_cleaned_away(db, write):
    target, _ = loaded_table(db, write, "delta")
    log = Path(target.location, "_delta_log")
    assert target.snapshot().commit(Change())
    DeltaTable(target.location).create_checkpoint()
    replace_rows(db, write)
    for version in (0, 1):
        (log / f"{version:020}.json").unlink()
    assert target.files_before(2) is None
    with pytest.raises(Refused, match="no longer has the version"):
        target.snapshot().commit(Change(restored=urls(target.files_before(3)), restored_from=2))
    go_back(target, 3)
    assert rows(db) == FIRST


def test_iceberg_files_of_an_earlier_partition_spec(db, write):
    target, _ = loaded_table(db, write, "iceberg")
    with iceberg_table(db).update_spec() as spec:
        spec.remove_field("part").add_field("id", BucketTransform(4))
    replace_rows(db, write)
    go_back(target, 2)
    table = iceberg_table(db)
    assert rows(db) == FIRST
    assert table.scan("part = 'a b/%é'").to_arrow()["id"].to_pylist() == [1]
    assert table.scan("id = 2").to_arrow()["id"].to_pylist() == [2]
    assert table.current_snapshot().summary["total-records"] == "2"


def test_iceberg_files_of_an_expired_snapshot_are_not_known(db, write):
    target, _ = loaded_table(db, write, "iceberg")
    replace_rows(db, write)
    table = iceberg_table(db)
    table.maintenance.expire_snapshots().by_id(table.current_snapshot().parent_snapshot_id).commit()
    assert (target.files_before(1), target.files_before(2)) == (None, None)
