"""Files that are renamed or corrected."""

import pytest

from bulkfence.storage import local
from support.feeds import KINDS, LINEAGE, UNATTENDED, append, create, fates, ids, numbers, refusal, states


def test_a_renamed_file_loads_only_what_it_has_gained_and_frees_its_name(db, drop, write):
    write("drop/log.csv", numbers(1))
    db.load(drop, into="t")
    for number in (2, 4):  # as a log is rotated
        append(drop / "log.csv", f"{number}\n")
        for old, new in (("log.1.csv", "log.2.csv"), ("log.csv", "log.1.csv")):
            if (drop / old).exists():
                (drop / old).rename(drop / new)
        write("drop/log.csv", numbers(number + 1))
        db.load(drop, into="t")
    (drop / "log.2.csv").rename(drop / "old.csv")
    assert db.load(drop, into="t").state == "skipped"
    assert (ids(db), states(db)) == ([1, 2, 3, 4, 5], dict.fromkeys(["log.1.csv", "log.csv", "old.csv"], "loaded"))
    (drop / "log.1.csv").write_text(numbers(3, 40))
    db.load(drop, into="t", replace_changed=True)
    assert ids(db) == [1, 2, 3, 5, 40]


def test_a_resubmitted_file_cannot_be_swapped(db, drop, write):
    load = db.load(write("a.csv", numbers(1, "x")), into="t")
    db.resubmit(load.load_id, write("drop/fix.csv", numbers(2)))
    write("drop/fix.csv", numbers(3))
    assert ("cannot find its old rows" in refusal(db, drop, replace_changed=True).message, ids(db)) == (True, [1, 2])


@pytest.mark.parametrize("kind", KINDS)
def test_a_changed_file(db, write, kind, request, monkeypatch):
    create(db, kind, f"id INT, {LINEAGE}", request, monkeypatch)
    source, other = write("it's.csv", numbers(1, 2)), write("b.csv", numbers(3))
    db.load(source, other, into="t")
    source.write_text(numbers(10, 20, 30))
    assert all(option in refusal(db, source).message for option in ("--replace-changed", "--allow-changed"))
    report = db.load(source, other, into="t", replace_changed=True)
    assert (report.inserted, report.deleted, ids(db)) == (3, 2, [3, 10, 20, 30])
    source.write_text(numbers(4))
    db.load(source, into="t", allow_changed=True)
    source.write_text(numbers(5))
    db.load(source, into="t", replace_changed=True)
    assert (ids(db), states(db)) == ([3, 5, 10, 20, 30], {"b.csv": "loaded", "it's.csv": "loaded"})


@pytest.mark.parametrize(
    ("columns", "reason"), [("", "no column _source_file"), (", _source_file VARCHAR", "of its own")]
)
def test_replace_changed_needs_lineage_that_it_can_trust(db, write, columns, reason):
    db.sql(f"CREATE TABLE t (id INT{columns})")
    source = write("a.csv", numbers(1))
    db.load(source, write("b.csv", f"id,_source_file\n2,{source}\n"), into="t")
    source.write_text(numbers(3))
    assert reason in refusal(db, source, replace_changed=True).message
    assert ids(db) == [1, 2]


@pytest.mark.parametrize("text", ["", "id\n", numbers("x")])
def test_a_failed_transfer_does_not_swap_rows_for_none(db, drop, write, text):
    db.load(source := write("drop/a.csv", numbers(1)), into="t")
    source.write_text(text)
    assert (fates(db.load(drop, **UNATTENDED)), ids(db)) == ({"a.csv": "set_aside"}, [1])
    db.load(source, into="t", replace_changed=True, max_rejects=1)
    assert ids(db) == []


def test_a_link_that_is_pointed_to_another_file(db, drop, write):
    for number, day in enumerate(["monday", "tuesday"]):
        (drop / "latest.csv").unlink(missing_ok=True)
        (drop / "latest.csv").symlink_to(write(f"{day}.csv", numbers(number)))
        db.load(drop, **UNATTENDED)
    assert ids(db) == [0, 1]


def test_a_correction_can_be_taken_back_by_the_sender(db, drop, write):
    for last in (2, 3, 2):
        write("drop/a.csv", numbers(1, last))
        db.load(drop, **UNATTENDED)
        assert ids(db) == [1, last]


def test_a_backup_that_an_editor_leaves(db, drop, write):
    db.load(source := write("drop/a.csv", numbers(1, 2)), into="t")
    append(source, "3\n")
    source.rename(drop / "a.csv.bak")
    source.write_text(numbers(1, 3))
    db.load(drop, **UNATTENDED)
    assert ids(db) == [1, 3]


def test_an_inode_without_a_generation_that_is_used_again(db, drop, write, monkeypatch):
    monkeypatch.setattr(local, "inode_of", lambda descriptor, found: "7")
    db.load(monday := write("drop/monday.csv", numbers(1, 2)), into="t")
    monday.unlink()
    write("drop/tuesday.csv", numbers(1, 30))
    db.load(drop, **UNATTENDED)
    assert ids(db) == [1, 1, 2, 30]


def test_a_row_that_a_file_only_updated_is_not_swapped(db, write):
    db.sql(f"CREATE TABLE t (id INT PRIMARY KEY, {LINEAGE}); INSERT INTO t (id) VALUES (1)")
    db.load(write("a.csv", numbers(1, 2)), into="t", mode="upsert")
    assert "not all of them were inserted" in refusal(db, write("a.csv", numbers(2)), replace_changed=True).message
    assert ids(db) == [1, 2]


@pytest.mark.parametrize(("kind", "action"), [("delta", ""), ("postgres", ""), ("postgres", "ON DELETE CASCADE")])
def test_a_correction_that_would_leave_orphans_is_set_aside(db, write, tmp_path, kind, action, request, monkeypatch):
    create(db, kind, f"id INT PRIMARY KEY, {LINEAGE}", request, monkeypatch)
    report = db.load(write("drop/a.csv", numbers(1, 2)), into="t")
    if kind == "postgres":
        name = report.location.rpartition("=")[2]
        with request.getfixturevalue("postgres").connect() as server:
            server.execute(
                f"CREATE TABLE {name}_child (id int REFERENCES {name} {action}); INSERT INTO {name}_child VALUES (1)"
            )
    else:
        db.sql("CREATE TABLE child (id INT REFERENCES t (id)); INSERT INTO child VALUES (1)")
    write("drop/a.csv", numbers(2))
    write("drop/b.csv", numbers(3))
    assert (fates(db.load(tmp_path / "drop", **UNATTENDED)), ids(db)) == (
        {"a.csv": "set_aside", "b.csv": "loaded"},
        [1, 2, 3],
    )
