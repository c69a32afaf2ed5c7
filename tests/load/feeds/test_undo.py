"""Taking a load back."""

from pathlib import Path

import pytest
from deltalake import DeltaTable
from pyiceberg.transforms import BucketTransform

import bulkfence
from bulkfence import failpoints
from support.crashes import Failpoint
from support.feeds import KINDS, LINEAGE, create, ids, numbers, states
from support.iceberg_tables import iceberg_table


def rows(db):
    return [tuple(row.values()) for row in db.sql("SELECT id, n FROM t ORDER BY id").to_pylist()]


def refusal(db, load):
    with pytest.raises(bulkfence.Error) as raised:
        db.undo(load.load_id)
    return raised.value.message


@pytest.mark.parametrize(
    ("kind", "lineage"), [*((kind, True) for kind in KINDS), *((kind, False) for kind in KINDS[:3])]
)
def test_an_insert_and_its_resubmit(db, write, shell, tmp_path, kind, lineage, request, monkeypatch):
    create(db, kind, f"id INT, {LINEAGE}" if lineage else "id INT", request, monkeypatch)
    drop, source = tmp_path / "drop", write("drop/a.csv", numbers(1, "x", 3))
    load = db.load(drop, into="t")
    db.resubmit(load.load_id, write("fixed.csv", numbers(2)))
    write("drop/b.csv", numbers(4))
    db.load(drop, into="t")
    assert "Rows: 3 would be deleted" in shell.run("undo", load.load_id, "--dry-run").stdout
    assert ids(db) == [1, 2, 3, 4]

    undo = db.undo(load.load_id)
    assert (undo.undoes, undo.deleted, ids(db), states(db)["a.csv"]) == (load.load_id, 3, [4], "undone")
    assert db.undo(load.load_id).state == "skipped"
    source.rename(drop / "c.csv")
    assert (db.load(drop, into="t").state, states(db)["c.csv"]) == ("skipped", "undone")
    db.load(drop / "c.csv", into="t")
    assert ids(db) == [1, 3, 4]
    assert "itself an undo" in refusal(db, undo)


def test_an_undone_file_loads_again_once_it_is_corrected(db, write, tmp_path):
    db.sql("CREATE TABLE t (id INT)")
    source = write("drop/a.csv", numbers(1))
    db.undo(db.load(tmp_path / "drop", into="t").load_id)
    source.write_text(numbers(2))
    db.load(tmp_path / "drop", into="t")
    assert ids(db) == [2]


def test_the_parts_of_a_growing_file_are_undone_from_the_last(db, write):
    db.sql("CREATE TABLE t (id INT)")
    first = db.load(write("a.csv", numbers(1)), into="t")
    second = db.load(source := write("a.csv", numbers(1, 2)), into="t")
    assert f"load {second.load_id} took more of" in refusal(db, first)
    db.undo(second.load_id)
    assert ids(db) == [1]
    third = db.load(source, into="t")
    assert ids(db) == [1, 2]
    for load in (third, first):
        db.undo(load.load_id)
    assert ids(db) == []


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_every_mode_is_undone_in_turn(db, write, kind, request, monkeypatch):
    create(db, kind, "id INT PRIMARY KEY, n INT", request, monkeypatch)
    steps = [
        ("1,1\n2,1\n3,1", {}),
        ("2,2\n4,2", {"mode": "upsert"}),
        ("3,0", {"mode": "delete"}),
        ("7,1", {"replace_where": "n = 1"}),
        ("9,9", {"mode": "replace"}),
    ]
    loads, before = [], []
    for number, (records, options) in enumerate(steps):
        before.append(rows(db))
        loads.append(db.load(write(f"{number}.csv", f"id,n\n{records}\n"), into="t", **options))
    assert f"replaced by load {loads[4].load_id}" in refusal(db, loads[0])
    for load, expected in zip(loads[::-1], before[::-1], strict=True):
        undo = db.undo(load.load_id)
        assert rows(db) == expected
        assert (undo.inserted, undo.updated, undo.deleted) == (load.deleted, load.updated, load.inserted)
        if load is loads[4]:
            assert list(states(db).values()) == ["loaded"] * 4 + ["undone"]
            assert loads[1].load_id in refusal(db, loads[0])


def test_rows_that_later_work_has_moved_are_found_by_their_load_id(db, write):
    db.sql(f"CREATE TABLE t (id INT PRIMARY KEY, n INT, {LINEAGE})")
    load = db.load(write("a.csv", "id,n\n1,1\n2,1\n"), into="t")
    db.load(write("b.csv", "id,n\n3,1\n"), into="t")
    DeltaTable(load.location).optimize.compact()
    assert (db.undo(load.load_id).deleted, rows(db)) == (2, [(3, 1)])


def test_undoing_a_correction_brings_back_the_old_rows_and_keeps_the_file_out(db, write, tmp_path):
    db.sql(f"CREATE TABLE t (id INT, {LINEAGE})")
    drop, source = tmp_path / "drop", write("drop/a.csv", numbers(1))
    first = db.load(drop, into="t")
    source.write_text(numbers(2))
    correction = db.load(drop, into="t", replace_changed=True)
    assert f"load {correction.load_id} replaced the rows of" in refusal(db, first)
    db.undo(correction.load_id)
    assert (db.load(drop, into="t", replace_changed=True).state, ids(db)) == ("skipped", [1])
    source.write_text(numbers(3, 4))
    db.load(drop, into="t", replace_changed=True)
    assert ids(db) == [3, 4]


def test_no_key_is_broken(db, write):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE child (id INT REFERENCES t (id))")
    parents = db.load(write("a.csv", numbers(1)), into="t")
    child = db.load(write("b.csv", numbers(1, 1)), into="child")
    assert "no parent for id = 1" in refusal(db, parents)
    db.undo(child.load_id)
    delete = db.load(write("c.csv", numbers(1)), into="t", mode="delete")
    db.sql("INSERT INTO t VALUES (1)")
    assert "id = 1 cannot come back" in refusal(db, delete)
    assert ids(db) == [1]


@pytest.mark.parametrize(
    ("kind", "reason"), [("postgres", "on a server"), ("external", "no longer kept"), ("delta", "deleted since")]
)
def test_old_rows_that_are_gone_cannot_come_back(db, write, kind, reason, request, monkeypatch):
    create(db, kind, "id INT", request, monkeypatch)
    db.load(write("a.csv", numbers(1)), into="t")
    replace = db.load(write("b.csv", numbers(2)), into="t", mode="replace")
    if kind == "delta":
        DeltaTable(replace.location).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert (reason in refusal(db, replace), ids(db)) == (True, [2])


def test_what_an_undone_load_taught_the_table_is_forgotten(db, write):
    db.sql("CREATE TABLE t (day DATE)")
    db.undo(db.load(write("a.csv", "day\n01/02/2026\n"), into="t", date_format="%m/%d/%Y").load_id)
    with pytest.raises(bulkfence.Refused, match="--date-format"):
        db.load(write("b.csv", "day\n03/04/2026\n"), into="t")


def test_only_a_committed_load_can_be_undone(db, write):
    db.sql("CREATE TABLE t (id INT)")
    checked = db.load(write("a.csv", numbers(1)), into="t", dry_run=True)
    assert "Only a committed load" in refusal(db, checked)
    assert not list(Path(db.home).glob("unfinished/*"))


def test_rows_of_an_undone_load_do_not_come_back_with_another_undo(db, write):
    db.sql(f"CREATE TABLE t (id INT PRIMARY KEY, {LINEAGE})")
    insert = db.load(write("a.csv", numbers(1)), into="t")
    delete = db.load(write("b.csv", numbers(1)), into="t", mode="delete")
    undo = db.undo(insert.load_id)
    assert (f"load {undo.load_id} might have removed" in refusal(db, delete), ids(db)) == (True, [])


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_rows_come_back_in_files_that_no_old_version_has(db, write, kind):
    db.sql(f"CREATE TABLE t (id INT, n VARCHAR) USING {kind} PARTITIONED BY (n)")
    first = db.load(write("a.csv", "id,n\n1,a b/%é\n2,\n"), into="t")
    old = list(Path(first.location).rglob("part-*"))
    if kind == "iceberg":
        with iceberg_table(db).update_spec() as spec:
            spec.remove_field("n").add_field("id", BucketTransform(4))
    db.undo(db.load(write("b.csv", "id,n\n3,c\n"), into="t", mode="replace").load_id)
    for path in old:
        path.unlink()
    assert (len(old), rows(db)) == (2, [(1, "a b/%é"), (2, None)])


def test_an_iceberg_load_whose_parent_has_expired(db, write):
    db.sql("CREATE TABLE t (id INT) USING iceberg; INSERT INTO t VALUES (1)")
    replace, table = db.load(write("a.csv", numbers(2)), into="t", mode="replace"), iceberg_table(db)
    table.maintenance.expire_snapshots().by_id(table.current_snapshot().parent_snapshot_id).commit()
    assert ("no longer kept" in refusal(db, replace), ids(db)) == (True, [2])


def test_a_file_that_took_the_name_of_a_renamed_one(db, write, tmp_path):
    db.sql("CREATE TABLE t (id INT)")
    drop, source = tmp_path / "drop", write("drop/a.csv", numbers(1))
    db.load(drop, into="t")
    source.rename(drop / "b.csv")
    source.write_text(numbers(2))
    db.undo(db.load(drop, into="t").load_id)
    assert (db.load(drop, into="t").state, ids(db)) == ("skipped", [1])
    assert states(db) == {"a.csv": "undone", "b.csv": "loaded"}


def test_a_copy_that_was_set_aside_does_not_bring_an_undone_file_back(db, write, tmp_path):
    db.sql("CREATE TABLE t (id INT)")
    _, copy = (write(f"drop/{name}.csv", numbers(1)) for name in "ab")
    db.undo(db.load(tmp_path / "drop", into="t", on_file_error="skip").load_id)
    db.load(tmp_path / "drop", into="t", on_file_error="skip")
    assert (ids(db), states(db)) == ([], {"a.csv": "undone", "b.csv": "set_aside"})
    db.load(copy, into="t")
    assert ids(db) == [1]


def test_a_correction_that_was_set_aside_loads_once_the_old_rows_are_undone(db, write, tmp_path):
    db.sql("CREATE TABLE t (id INT)")
    first = db.load(source := write("drop/a.csv", numbers(1)), into="t")
    source.write_text(numbers(2))
    db.load(tmp_path / "drop", into="t", on_file_error="skip")
    db.undo(first.load_id)
    db.load(tmp_path / "drop", into="t")
    assert ids(db) == [2]


def test_a_load_that_commits_during_the_undo_of_a_replace_rules_it_out(db, write, monkeypatch):
    db.sql("CREATE TABLE t (id INT)")
    db.load(source := write("a.csv", numbers(1)), into="t")
    replace, rivals = db.load(write("b.csv", numbers(2)), into="t", mode="replace"), [source]
    monkeypatch.setattr(
        failpoints, "reach", lambda name: name == "before-commit-entry" and rivals and db.load(rivals.pop(), into="t")
    )
    assert ("came after it" in refusal(db, replace), ids(db)) == (True, [1, 2])


def test_what_was_only_assumed_cannot_be_undone(db, write):
    db.sql("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)")
    assert "wrote no rows" in refusal(db, db.load(write("a.csv", numbers(1)), into="t", assume_loaded=True))


def test_a_file_that_was_loaded_twice_and_undone_twice(db, write):
    db.sql("CREATE TABLE t (id INT)")
    source = write("a.csv", numbers(1))
    for load in [db.load(source, into="t", force=True) for _ in range(2)]:
        db.undo(load.load_id)
    db.load(source, into="t")
    assert ids(db) == [1]


def test_a_skipped_copy_of_an_undone_file_loads_by_its_name(db, write):
    db.sql("CREATE TABLE t (id INT)")
    original, copy = write("a.csv", numbers(1)), write("b.csv", numbers(1))
    db.undo(db.load(original, copy, into="t", duplicates="skip").load_id)
    assert states(db) == {"a.csv": "undone", "b.csv": "undone"}
    db.load(copy, into="t")
    assert ids(db) == [1]


def test_a_file_that_was_renamed_before_an_undone_replace_is_still_known(db, write, tmp_path):
    db.sql("CREATE TABLE t (id INT)")
    db.load(source := write("a.csv", numbers(1)), into="t")
    source = source.rename(tmp_path / "b.csv")
    db.undo(db.load(source, into="t", mode="replace").load_id)
    db.load(write("b.csv", numbers(1, 2)), into="t")
    assert ids(db) == [1, 2]


def test_an_updated_row_stays_and_the_report_says_so(db, write):
    db.sql(f"CREATE TABLE t (id INT PRIMARY KEY, n INT, {LINEAGE})")
    load = db.load(write("a.csv", "id,n\n1,1\n2,1\n"), into="t")
    db.load(write("b.csv", "id,n\n2,2\n"), into="t", mode="update")
    assert ("updated 1 of the load's rows" in db.undo(load.load_id).hint, rows(db)) == (True, [(2, 2)])


@pytest.mark.parametrize("columns", [LINEAGE, "_source_file VARCHAR"])
@pytest.mark.parametrize("event", ["reset", "undone replace"])
def test_a_correction_never_takes_the_rows_of_earlier_files_of_its_name(db, write, event, columns):
    db.sql(f"CREATE TABLE t (id INT, {columns})")
    db.load(write("a.csv", numbers(1)), into="t")
    if event == "reset":
        db.reset_files("t")
    db.load(write("a.csv", numbers(2)), into="t", allow_changed=True)
    if event == "undone replace":
        db.undo(db.load(write("a.csv", numbers(9)), into="t", mode="replace").load_id)
    db.load(write("a.csv", numbers(22)), into="t", replace_changed=True, on_file_error="skip")
    assert ids(db) == ([1, 22] if columns == LINEAGE else [1, 2])


def test_lineage_serves_again_once_foreign_values_are_undone(db, write):
    db.sql(f"CREATE TABLE t (id INT, {LINEAGE})")
    db.load(write("a.csv", numbers(1)), into="t")
    db.undo(db.load(write("b.csv", "id,_source_file\n2,elsewhere\n"), into="t").load_id)
    db.load(write("a.csv", numbers(3)), into="t", replace_changed=True)
    assert ids(db) == [3]


@pytest.mark.cluster
@pytest.mark.parametrize("point", ["after-decisions", "before-commit", "after-commit"])
def test_an_undo_that_is_killed_and_typed_again(db, write, shell, point):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1), (2, 1)")
    upsert = db.load(write("a.csv", "id,n\n2,2\n3,2\n"), into="t", mode="upsert")
    failpoint, driver = Failpoint(point), shell.start("undo", upsert.load_id)
    failpoint.wait().kill()
    driver.communicate()
    failpoint.release()
    assert rows(db) == ([(1, 1), (2, 1)] if point == "after-commit" else [(1, 1), (2, 2), (3, 2)])
    assert (db.undo(upsert.load_id).state, rows(db)) == ("committed", [(1, 1), (2, 1)])
    assert [report.state for report in db.status()] == ["committed"] * 3
