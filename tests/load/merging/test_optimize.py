"""`optimize` changes a table's files, and nothing else."""

import json
import shutil
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.table.snapshots import Operation

import bulkfence
from bulkfence.load.merging import policies
from bulkfence.work.keys.merge import MergeFiles
from support.all_types import ALL_TYPES, ROWS, SOURCE
from support.cleaning import dying_at
from support.delta_logs import as_deltalake_reads, comparable
from support.feeds import LINEAGE, ids, numbers, stored
from support.iceberg_deletes import delete_ids
from support.merging import FILE_KINDS, create, data_files, files_on_disk, meanwhile, rows, target


def fill(db, write, count=3):
    return [db.load(write(f"drop/{number}.csv", numbers(number)), into="t") for number in range(count)]


@pytest.mark.parametrize("kind", FILE_KINDS)
def test_each_partition_is_left_with_one_file(db, write, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(policies, "MOST_FILES_IN_A_GROUP", 2)  # so that it takes several rounds
    create(db, kind, f"id INT, part VARCHAR, {LINEAGE}", "PARTITIONED BY (part)")
    for number in range(3):
        db.load(write(f"drop/{number}.csv", f"id,part\n{number},a/b\n1{number},\n2{number},c\nx,c\n"), into="t")
    before = rows(db), db.status(), db.files("t"), db.rejects(table="t")
    size, version, home = (
        sum(Path(url).stat().st_size for url in data_files(db)),
        target(db).snapshot().version,
        stored(db),
    )

    dry = db.optimize("t", dry_run=True)
    assert (dry.files_before, dry.files_after, stored(db)) == (9, 3, home)
    done = db.optimize("t")
    assert (done.files_before, done.bytes_before, done.files_after, done.files_rewritten) == (9, size, 3, 9)
    assert done.bytes_after == sum(Path(url).stat().st_size for url in data_files(db))
    assert (rows(db), db.status(), db.files("t"), db.rejects(table="t")) == before
    assert (target(db).snapshot().version, len(files_on_disk(db))) == (version + 1, 3 if kind == "external" else 12)
    home = stored(db)
    assert (db.optimize("t").files_rewritten, stored(db)) == (0, home)
    assert db.load(tmp_path / "drop", into="t").state == "skipped"


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_every_type_keeps_its_values(db, write, kind):
    create(db, kind, ALL_TYPES.replace("a text.value", "a text") if kind == "iceberg" else ALL_TYPES)
    db.load([write("a.csv", SOURCE), write("b.csv", SOURCE * 3000)], into="t", duplicates="load")
    db.load(write("c.csv", SOURCE), into="t", duplicates="load")
    assert db.optimize("t").files_after == 1
    assert sorted(tuple(row.values()) for row in db.scan("t").to_arrow().to_pylist()) == sorted(ROWS * 3002)


def test_small_files_of_distinct_texts_do_not_make_a_file_of_dictionaries(db, write):
    db.sql("CREATE TABLE t (note VARCHAR)")
    for number in range(3):
        db.load(write(f"{number}.csv", "note\n" + "".join(f"{number}-{row}\n" for row in range(500))), into="t")
    db.optimize("t")
    (url,) = data_files(db)
    assert not pq.read_metadata(url).row_group(0).column(0).has_dictionary_page


def test_delta_readers_see_no_change(db, write, shell, tmp_path):
    location = tmp_path / "theirs"
    write_deltalake(location, pa.table({"id": [7]}), configuration={"delta.appendOnly": "true"})
    db.sql(f"CREATE TABLE t USING delta LOCATION '{location}'")
    fill(db, write, 2)
    assert "would have 1 file" in shell.run("optimize", "t", "--dry-run").stdout
    assert shell.json("optimize", "t")["files_after"] == 1
    assert "nothing to merge" in shell.run("optimize", "t").stdout
    actions = [json.loads(line) for line in max((location / "_delta_log").glob("*.json")).read_text().splitlines()]
    assert [body["dataChange"] for action in actions for body in action.values() if "path" in body] == [False] * 4
    assert next(iter(DeltaTable(location).history(1)))["operation"] == "OPTIMIZE"
    assert sorted(pl.read_delta(str(location))["id"]) == [0, 1, 7]


def test_iceberg_merges_within_the_partitions_of_its_transforms(db, write):
    create(db, "iceberg", "id INT, day DATE", "PARTITIONED BY (month(day))")
    for number in range(2):
        db.load(write(f"{number}.csv", f"id,day\n{number},2026-01-0{number + 1}\n{number},2026-02-01\n"), into="t")
    assert db.optimize("t").files_after == 2
    table = target(db).load()
    assert table.current_snapshot().summary.operation == Operation.REPLACE
    assert table.current_snapshot().summary["total-records"] == "4"
    assert sorted(table.scan("day >= '2026-02-01'").to_arrow()["id"].to_pylist()) == [0, 1]
    assert db.load(write("2.csv", "id,day\n5,2026-03-01\n"), into="t").inserted == 1


def test_files_that_would_lose_something_are_left_alone(db, write, shell, tmp_path):
    lines = '{"id": 1}\n' * 200
    kept = [
        write("folder/late.jsonl", lines + '{"id": 2, "note": "keep me"}\n'),
        write("folder/bad.jsonl", lines + '{"id": "x"}\n'),
        write("folder/README.md", "Orders"),
    ]
    write("folder/a.jsonl", '{"id": 3}\n'), write("folder/b.jsonl", '{"id": 4}\n')
    db.sql(f"CREATE EXTERNAL TABLE t (id INT) STORED AS jsonl LOCATION '{tmp_path / 'folder'}'")
    done = db.optimize("t")
    assert (done.files_rewritten, sorted(done.left_alone)) == (2, sorted(map(str, kept[:2])))
    assert all(path.exists() for path in kept)
    assert "has a column note that t lacks" in shell.run("optimize", "t").stdout
    kept[1].unlink()
    assert ids(db) == [1] * 200 + [2, 3, 4]


def test_an_external_tables_stray_files_stay(db, write, tmp_path):
    strays = [write(f"e/{name}", "1,2\n") for name in ("notes.txt", "a.csv.bak", "part-0.csv.tmp", "todo")]
    for name in ("a.csv", "000000_0", "part-00000.txt"):
        write(f"e/{name}", "3,4\n")
    db.sql(f"CREATE EXTERNAL TABLE t (x INT, y INT) STORED AS csv LOCATION '{tmp_path / 'e'}'")
    done = db.optimize("t")
    assert (done.files_rewritten, set(done.left_alone)) == (3, set(map(str, strays)))
    assert all(Path(stray).exists() for stray in strays)


def test_a_table_that_is_fed_from_an_external_ones_folder_takes_no_row_twice(db, tmp_path, monkeypatch):
    folder = tmp_path / "e"
    db.sql(f"CREATE EXTERNAL TABLE e (id INT) STORED AS parquet LOCATION '{folder}'; CREATE TABLE t (id INT)")
    db.sql("INSERT INTO e VALUES (1); INSERT INTO e VALUES (2)")
    with dying_at(monkeypatch, "before-commit-entry"):
        db.load(folder, into="t", load_id="stopped")
    assert len(db.optimize("e").left_alone) == 2
    db.resume("stopped")
    db.sql("INSERT INTO e VALUES (3); INSERT INTO e VALUES (4)")
    assert db.optimize("e").files_rewritten == 2
    db.load(folder, into="t")
    assert ids(db) == [1, 2, 3, 4]


def test_a_column_that_another_program_added_is_not_lost(db, write):
    create(db, "delta", "id BIGINT")
    fill(db, write, 2)
    location = target(db).location
    write_deltalake(location, pa.table({"id": [9], "note": ["theirs"]}), mode="append", schema_mode="merge")
    assert db.optimize("t").files_after == 1
    assert sorted(pl.read_delta(location).rows()) == [(0, None), (1, None), (9, "theirs")]


@pytest.mark.parametrize("kind", FILE_KINDS)
def test_a_load_adds_a_column_beside_it(db, write, monkeypatch, kind):
    create(db, kind, "id INT")
    fill(db, write, 2)
    wider = write("wider.csv", "id,note\n9,new\n")
    meanwhile(monkeypatch, "before-commit", lambda: db.load(wider, into="t", new_fields="add"))
    assert db.optimize("t").files_rewritten >= 2
    assert rows(db) == [(0, None), (1, None), (9, "new")]


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_marked_rows_are_dropped_also_if_they_are_marked_beside_it(db, write, monkeypatch, kind):
    def delete(id_):
        if kind == "delta":
            db.sql(f"DELETE FROM t WHERE id = {id_}")
        else:
            delete_ids(target(db).load(), {id_})

    create(db, kind, "id BIGINT", "TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')" if kind == "delta" else "")
    db.load(write("a.csv", numbers(*range(10))), into="t")
    delete(3)
    meanwhile(monkeypatch, "before-commit", lambda: delete(5))
    assert db.optimize("t").files_rewritten == 1
    (only,) = data_files(db)
    assert ids(db) == pl.read_parquet(only)["id"].to_list() == [0, 1, 2, 4, 6, 7, 8, 9]
    assert db.optimize("t").files_rewritten == 0


def test_the_tables_of_other_programs_keep_their_rows(db, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(policies, "MOST_FILES_IN_A_GROUP", 2)
    merged = 0
    for source in (path for path in (corpus / "delta-tables").iterdir() if path.is_dir()):
        location = shutil.copytree(source, tmp_path / source.name)
        db.sql(f"DROP TABLE IF EXISTS t; CREATE TABLE t LOCATION '{location}'")
        try:
            merged += db.optimize("t").files_rewritten > 0
        except bulkfence.Refused as error:
            assert "identityColumns" in error.message
        assert comparable(as_deltalake_reads(location)) == comparable(as_deltalake_reads(source)), source.name
    assert merged >= 5


def test_compressed_text_in_several_rounds(db, write, monkeypatch):
    monkeypatch.setattr(policies, "MOST_FILES_IN_A_GROUP", 2)
    db.sql("CREATE EXTERNAL TABLE t (id INT) STORED AS csv TBLPROPERTIES ('compression' = 'gzip')")
    fill(db, write)
    assert (db.optimize("t").files_after, ids(db)) == (1, [0, 1, 2])


@pytest.fixture
def merges(monkeypatch):
    """The number of files in each request that has merged some."""
    counts, run = [], MergeFiles.run
    monkeypatch.setattr(
        MergeFiles, "run", lambda self, context: counts.append(len(self.stored.files)) or run(self, context)
    )
    return counts


@pytest.mark.parametrize("kind", FILE_KINDS)
def test_an_append_beside_it_costs_no_work(db, write, monkeypatch, merges, kind):
    create(db, kind, "id INT")
    fill(db, write, 2)
    meanwhile(monkeypatch, "before-commit", lambda: db.load(write("new.csv", numbers(9)), into="t"))
    db.optimize("t")
    assert (ids(db), len(data_files(db)), merges) == ([0, 1, 9], 2, [2])


@pytest.mark.parametrize("kind", FILE_KINDS)
def test_a_row_that_is_deleted_beside_it_stays_deleted(db, write, monkeypatch, merges, kind):
    create(db, kind, "id INT, part INT", "PARTITIONED BY (part)")
    for number in range(3):
        db.load(write(f"{number}.csv", f"id,part\n{number},0\n1{number},1\n"), into="t")
    replacing = {"into": "t", "mode": "replace", "replace_where": "id = 1", "force": True}
    meanwhile(monkeypatch, "before-commit", lambda: db.load(write("none.csv", "id,part\n"), **replacing))
    db.optimize("t")
    assert (ids(db), len(data_files(db)), merges) == ([0, 2, 10, 11, 12], 2, [3, 3, 2])


def test_of_two_at_once_the_second_finds_nothing_to_do(db, write, monkeypatch):
    create(db, "delta", "id INT")
    fill(db, write)
    meanwhile(monkeypatch, "before-commit", lambda: db.optimize("t"))
    assert (db.optimize("t").files_rewritten, ids(db), len(files_on_disk(db))) == (0, [0, 1, 2], 4)


def test_writers_that_keep_changing_its_files_do_not_keep_it_from_ending(db, write, monkeypatch):
    create(db, "delta", "id INT PRIMARY KEY, n INT")
    for number in range(2):
        db.load(write(f"{number}.csv", f"id,n\n{number},0\n"), into="t")
    monkeypatch.setattr("time.sleep", lambda _: None)
    upserts = [lambda n=n: db.load(write(f"u{n}.csv", f"id,n\n0,{n}\n"), into="t", mode="upsert") for n in range(1, 9)]
    waiting = meanwhile(monkeypatch, "before-commit", *upserts)
    assert (len(db.optimize("t").left_alone), len(waiting), rows(db)) == (2, 4, [(0, 4), (1, 0)])


@pytest.mark.parametrize("kind", FILE_KINDS)
def test_it_does_not_fail_an_overwrite_by_the_tables_own_rows(db, write, monkeypatch, kind):
    create(db, kind, "id INT")
    fill(db, write, 2)
    meanwhile(monkeypatch, "before-commit", lambda: db.optimize("t"))
    db.sql("INSERT OVERWRITE t SELECT id + 10 FROM t")
    assert ids(db) == [10, 11]

    def load_and_optimize():
        db.load(write("new.csv", numbers(9)), into="t")
        db.optimize("t")

    meanwhile(monkeypatch, "before-commit", load_and_optimize)
    with pytest.raises(bulkfence.Refused, match="changed after its rows were read"):
        db.sql("INSERT OVERWRITE t SELECT id + 10 FROM t")


def test_an_upsert_that_it_overtakes_lands(db, write, monkeypatch):
    create(db, "delta", "id INT PRIMARY KEY, n INT")
    for number in range(2):
        db.load(write(f"{number}.csv", f"id,n\n{number},0\n"), into="t")
    meanwhile(monkeypatch, "before-commit", lambda: db.optimize("t"))
    report = db.load(write("u.csv", "id,n\n1,1\n2,1\n"), into="t", mode="upsert")
    assert (report.inserted, report.updated, rows(db)) == (1, 1, [(0, 0), (1, 1), (2, 1)])


@pytest.mark.parametrize(("point", "files"), [("after-decisions", 3), ("before-commit", 3), ("after-commit", 1)])
def test_an_interruption_leaves_nothing_behind(db, write, monkeypatch, point, files):
    def interrupt():
        raise KeyboardInterrupt

    create(db, "delta", "id INT")
    fill(db, write)
    meanwhile(monkeypatch, point, interrupt)
    with pytest.raises(KeyboardInterrupt):
        db.optimize("t")
    assert (ids(db), len(data_files(db)), len(files_on_disk(db))) == ([0, 1, 2], files, 3 + (files == 1))
    (merge,) = Path(db.home).glob("loads/*-optimize")
    for command in (db.undo, db.resume):
        with pytest.raises(bulkfence.Refused, match="no load but a merge"):
            command(merge.name)


def test_the_record_of_files_can_be_reset_after_it(db, write):
    create(db, "delta", "id INT")
    fill(db, write, 2)
    db.optimize("t")
    for head in Path(target(db).location).glob("_bulkfence/history/*"):
        head.unlink()
    db.reset_files("t")
    db.clean()
    assert (len(target(db).snapshot().history().commits()), ids(db)) == (2, [0, 1])


@pytest.mark.parametrize("kind", ["delta", "external"])
def test_on_s3(connect, bucket, write, kind):
    with connect(bucket) as db:
        create(db, kind, "id INT")
        loads = fill(db, write)
        assert db.optimize("t").files_after == 1
        db.undo(loads[1].load_id)
        assert (ids(db), len(data_files(db))) == ([0, 2], 1)
