"""Which files a table passes over, and what it remembers and shows of them."""

import os
import shutil

import pytest
from deltalake import DeltaTable

import bulkfence
from support.feeds import LINEAGE, append, fates, ids, numbers, refusal, stored
from support.servers import s3_client


def test_temporary_hidden_and_excluded_files_are_passed_over(db, drop, write):
    for name in ("a.csv.part", "b.CSV.TMP", "c.csv._COPYING_", "~$d.csv", "_tmp/e.csv", ".f.csv", "g.csv.crdownload"):
        write(f"drop/{name}", numbers(9))
    for source in (drop, f"{drop}/*", f"{drop}/a*.csv"):
        assert db.load(source, into="t").state == "skipped"
    for number, name in enumerate(["_day=1/h.csv", "i.csv", "old/j.csv", "k.bak"]):
        write(f"drop/{name}", numbers(number))
    db.load(drop, into="t", exclude=["old", "*.bak", "drop", "tmp*"])
    assert ids(db) == [0, 1]
    db.load(drop / "a.csv.part", into="t")
    assert ids(db) == [0, 1, 9]


def test_a_look_that_finds_nothing_stores_nothing(db, drop, write):
    sources = [str(write(f"drop/{number}.csv", numbers(number))) for number in range(30)]
    db.load(drop, into="t")
    before = stored(db)
    report = db.load(drop, into="t")
    assert (report.state, report.skipped_sources, report.skipped_files) == ("skipped", sources, 30)
    assert stored(db) == before


def test_a_file_that_was_only_touched_is_read_once(db, drop, write):
    write("drop/a.csv", numbers(1))
    first = db.load(drop, into="t")
    os.utime(drop / "a.csv", (5, 5))
    assert db.load(drop, into="t").state == "skipped"
    before = stored(db)
    db.load(drop, into="t")
    assert (stored(db), ids(db), db.files("t")["load_id"].to_pylist()) == (before, [1], [first.load_id])


def test_after_a_restore_a_reset_and_a_load_id_know_what_is_gone(db, drop, write):
    first = db.load(write("a.csv", numbers(1, "x")), into="t")
    db.resubmit(first.load_id, write("fix.csv", numbers(2)))
    db.load(later := write("b.csv", numbers(3)), into="t", load_id="night")
    DeltaTable(first.location).restore(1)
    assert "put back to before it" in refusal(db, later, load_id="night").message
    db.reset_files("t")
    assert db.sql("SELECT SettledBy FROM t_e1").to_pylist() == [{"SettledBy": None}]


def test_a_file_that_was_taken_in_another_mode(db, write, tmp_path):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY)")
    source = write("drop/a.csv", numbers(1, 2))
    db.load(source, into="t", mode="replace")
    assert db.load(source, into="t").state == db.load(tmp_path / "drop", into="t", mode="upsert").state == "skipped"
    assert "--force" in refusal(db, source, mode="upsert", on_file_error="skip").message
    assert db.load(tmp_path / "drop", into="t", mode="delete").deleted == 2
    assert db.load(source, into="t", mode="delete").state == "skipped"
    assert db.load(source, into="t", force=True).inserted == 2


def test_a_lost_record_names_the_way_to_begin_anew(db, drop, write, shell):
    for number in range(9):
        write(f"drop/{number}.csv", numbers(number, "x"))
    first = db.load(drop, into="t", max_rejects="unlimited")
    shutil.rmtree(f"{first.location}/_bulkfence")
    write("drop/new.csv", numbers(9))
    assert "bulkfence reset-files t" in refusal(db, drop).message
    shell.run("reset-files", "t")
    assert (
        "No row was written" in shell.run("load", drop, "--into", "t", "--exclude", "new.csv", "--assume-loaded").stdout
    )
    append(drop / "0.csv", "10\n")
    db.load(drop, into="t")
    assert (ids(db), len(db.sql("FROM t_e1"))) == (list(range(11)), 9)
    with pytest.raises(bulkfence.Refused, match="reset since"):
        db.undo(first.load_id)


def test_files_lists_what_became_of_each(db, drop, write, shell):
    write("drop/10.csv", numbers(1, "x"))
    write("drop/9.txt", numbers(2))
    report = db.load(drop, into="t")
    append(drop / "10.csv", "3\n")
    later = db.load(drop, into="t")
    files = shell.json("files", "t")
    assert [(file["load_id"], file["bytes"], file["records"], file["rejected"]) for file in files] == [
        (report.load_id, 5, 1, 0),
        (later.load_id, 9, 3, 1),
    ]
    assert list(files[0]) == ["source", "state", "load_id", "loaded_at", "bytes", "records", "rejected", "cause"]
    assert [len(shell.json("files", "t", glob)) for glob in ("*.csv", "drop", "drop/9*", f"{drop}/*", "x")] == [
        1,
        2,
        1,
        2,
        0,
    ]
    assert "drop/9.txt   loaded" in shell.run("files", "t").stdout


def test_the_rules_hold_on_s3(bucket, s3_server, db):
    def put(name, text):
        s3_client(s3_server).put_object(Bucket=bucket.removeprefix("s3://"), Key=f"drop/{name}", Body=text.encode())

    db.sql(f"CREATE TABLE t (id INT, {LINEAGE}) LOCATION '{bucket}/t'")
    for number in range(10):
        put(f"{number}.csv", numbers(number))
    options = {"into": "t", "on_file_error": "skip", "replace_changed": True}
    assert set(fates(db.load(f"{bucket}/drop", min_age="1h", **options)).values()) == {"waiting"}
    db.load(f"{bucket}/drop", **options)
    for name, text in {
        "0.csv": numbers(0, 10),
        "1.csv": numbers(11),
        "a.csv": numbers(2),
        "b.csv": "id\n12",
        "c.part": "id\n7\n",
    }.items():
        put(name, text)
    report = db.load(f"{bucket}/drop", **options)
    assert fates(report) == {"0.csv": "loaded", "1.csv": "loaded", "a.csv": "set_aside", "b.csv": "set_aside"}
    assert ids(db) == [0, *range(2, 12)]
    db.undo(report.load_id)
    assert ids(db) == list(range(10))
