"""What a table does with each file of a load: the table in docs/feeds.md, row by row."""

import gzip
import os
import shutil
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import bulkfence
from bulkfence import failpoints
from bulkfence.storage import local
from support.feeds import KINDS, LINEAGE, create, fates, ids, numbers, states, stored
from support.servers import s3_client


@pytest.fixture
def drop(db, tmp_path):
    db.sql(f"CREATE TABLE t (id INT, {LINEAGE})")
    (tmp_path / "drop").mkdir()
    return tmp_path / "drop"


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def refusal(db, *sources, **options):
    with pytest.raises(bulkfence.Error) as raised:
        db.load(*sources, into="t", **options)
    return raised.value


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


def test_an_open_file_loads_as_far_as_it_is_whole(db, drop):
    with (drop / "a.csv").open("w", buffering=1) as file:
        for text, expected in [("i", []), ("d\n1\n12", [1]), ("3", [1]), ("45\n", [1, 12345])]:
            file.write(text)
            file.flush()
            assert (fates(db.load(drop, into="t")), ids(db)) == ({"a.csv": "waiting"}, expected)
        before = stored(db)
        db.load(drop, into="t")
        assert (stored(db), states(db)) == (before, {"a.csv": "waiting"})
        file.write("7")
    db.load(drop / "a.csv", into="t")
    assert (ids(db), states(db)) == ([1, 7, 12345], {"a.csv": "loaded"})


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet"])
def test_other_open_files_wait_whole(db, drop, name):
    with (drop / name).open("wb") as file:
        file.write(gzip.compress(numbers(1).encode())) if "gz" in name else pq.write_table(pa.table({"id": [1]}), file)
        file.flush()
        assert (fates(db.load(drop, into="t")), ids(db)) == ({name: "waiting"}, [])
    db.load(drop, into="t")
    assert (states(db), ids(db)) == ({name: "loaded"}, [1])


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_a_file_that_grows_while_it_is_read(db, write, monkeypatch, key):
    db.sql(f"CREATE TABLE t (id INT {key})")
    source, rest = write("a.csv", numbers(1, 2, 3, end="")), ["0", "0\n4"]
    monkeypatch.setattr(
        failpoints, "reach", lambda name: name == "before-data-files" and rest and append(source, rest.pop(0))
    )
    assert (fates(db.load(source, into="t")), ids(db)) == ({"a.csv": "waiting"}, [1, 2])
    db.load(source, into="t")
    assert ids(db) == [1, 2, 4, 300]


def test_a_growing_file_that_is_rewritten_while_it_is_read_loads_none_of_the_old_bytes(db, drop, monkeypatch):
    with (drop / "a.csv").open("w", buffering=1) as file:
        file.write(numbers(1, 2))
        monkeypatch.setattr(
            failpoints,
            "reach",
            lambda name: name == "after-data-files" and (drop / "a.csv").write_text(numbers(7, 8, 9)),
        )
        assert (fates(db.load(drop, into="t")), ids(db)) == ({"a.csv": "waiting"}, [7, 8, 9])


def test_min_age(db, drop, write):
    write("drop/young.csv", numbers(1))
    os.utime(write("drop/old.csv", numbers(2)), (time.time() - 400,) * 2)
    assert fates(db.load(drop, into="t", min_age="5m")) == {"old.csv": "loaded", "young.csv": "waiting"}
    assert ids(db) == [2]


def test_a_missing_final_line_end_tells_only_if_all_earlier_files_had_one(db, drop, write):
    write("drop/a.csv", numbers(1))
    db.load(drop, into="t")
    cut = write("drop/b.csv", numbers(12, end=""))
    error = refusal(db, drop)
    assert ("cut short" in error.message, error.source, ids(db)) == (True, str(cut), [1])
    db.load(cut, into="t")
    write("drop/c.csv", numbers(3, end=""))
    db.load(drop, into="t")
    assert ids(db) == [1, 3, 12]


@pytest.mark.parametrize(("cut", "rest"), [("1,a\n2,12", "345\n"), ('1,a\n2,"x\n7,y\n', 'z"\n')])
def test_a_record_that_was_loaded_cut_short_is_named_and_can_be_mended(db, write, cut, rest):
    db.sql(f"CREATE TABLE t (id INT, note VARCHAR, {LINEAGE})")
    source = write("a.csv", "id,note\n" + cut)
    db.load(source, into="t")
    append(source, rest)
    assert "record on line 3 was loaded while only part" in refusal(db, source).message
    db.load(source, into="t", replace_changed=True)
    assert ids(db) == [1, 2]
    assert db.sql("SELECT note FROM t WHERE id = 2")["note"][0].as_py() in ("12345", "x\n7,y\nz")


def test_a_stray_quote_does_not_keep_a_file_from_growing(db, write):
    db.sql("CREATE TABLE t (id INT, note VARCHAR)")
    source = write("a.csv", 'id,note\n1,"x\n2,y\n')
    db.load(source, into="t")
    append(source, "3,z\n")
    db.load(source, into="t")
    assert ids(db) == [2, 3]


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


def test_a_later_hard_link_is_the_same_file(db, drop, write):
    db.load(write("a.csv", numbers(1)), into="t")
    os.link(drop.parent / "a.csv", drop / "b.csv")
    assert (db.load(drop, into="t").state, ids(db)) == ("skipped", [1])


@pytest.mark.parametrize("is_one_load", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "csv.gz"])
def test_a_copy_is_a_file_error(db, drop, write, is_one_load, suffix):
    def deliver(name, text):
        return write(f"drop/{name}.{suffix}", gzip.compress(text.encode()) if "gz" in suffix else text)

    deliver("a", numbers(1, 2))
    if not is_one_load:
        db.load(drop, into="t")
    copy = deliver("b", numbers(1, 2))
    error = refusal(db, drop)
    assert (error.source, f"same bytes as {drop}/a.{suffix}" in error.message) == (str(copy), True)
    db.load(drop, into="t", duplicates="skip")
    assert (ids(db), db.load(drop, into="t").state) == ([1, 2], "skipped")
    deliver("c", numbers(1, 2))
    db.load(drop, into="t", duplicates="load")
    assert ids(db) == [1, 1, 2, 2]


def test_a_skipped_copy_that_changes_is_a_file_error(db, drop, write):
    db.load(write("drop/a.csv", numbers(1, 2)), write("drop/b.csv", numbers(1, 2)), into="t", duplicates="skip")
    write("drop/b.csv", numbers(1, 22))
    assert ("skipped as a copy" in refusal(db, drop, replace_changed=True).message, ids(db)) == (True, [1, 2])


def test_a_resubmitted_file_cannot_be_swapped(db, drop, write):
    load = db.load(write("a.csv", numbers(1, "x")), into="t")
    db.resubmit(load.load_id, write("drop/fix.csv", numbers(2)))
    write("drop/fix.csv", numbers(3))
    assert ("cannot find its old rows" in refusal(db, drop, replace_changed=True).message, ids(db)) == (True, [1, 2])


def test_after_a_restore_a_reset_and_a_load_id_know_what_is_gone(db, drop, write):
    first = db.load(write("a.csv", numbers(1, "x")), into="t")
    db.resubmit(first.load_id, write("fix.csv", numbers(2)))
    db.load(later := write("b.csv", numbers(3)), into="t", load_id="night")
    DeltaTable(first.location).restore(1)
    assert "put back to before it" in refusal(db, later, load_id="night").message
    db.reset_files("t")
    assert db.sql("SELECT SettledBy FROM t_e1").to_pylist() == [{"SettledBy": None}]


def test_what_is_not_a_copy(db, drop, write):
    start = numbers(*range(20_000))
    for name, text in {
        "e1": "id\n",
        "e2": "id\n",
        "part-0": numbers(-1),
        "part-1": numbers(-1),
        "x": start + "7\n",
    }.items():
        write(f"drop/{name}.csv", text)
    db.load(drop, into="t")
    write("drop/y.csv", start + "8\n")
    write("drop/e3.csv", "id\n")
    assert db.load(drop, into="t").read == 20_001


def test_a_copy_of_a_file_as_it_was_before_it_grew(db, drop, write):
    source = write("drop/a.csv", numbers(1))
    db.load(drop, into="t")
    append(source, "2\n")
    db.load(drop, into="t")
    write("drop/b.csv", numbers(1))
    assert "same bytes" in refusal(db, drop).message


@pytest.mark.parametrize(("swaps", "expected"), [(False, [1]), (True, [1, 3])])
def test_a_copy_of_a_correction_is_not_new(db, drop, write, swaps, expected):
    write("drop/b.csv", numbers(1, "x"))
    db.load(drop, into="t")
    for name in "ab":
        write(f"drop/{name}.csv", numbers(1, 3))
    db.load(drop, into="t", on_file_error="skip", replace_changed=swaps)
    assert (ids(db), states(db)["a.csv"]) == (expected, "set_aside")


def test_a_copy_that_is_still_on_its_way_waits(db, drop, write):
    write("drop/a.csv", numbers(1, 2, 3))
    db.load(drop, into="t")
    with (drop / "b.csv").open("w", buffering=1) as file:
        file.write(numbers(1, 2))
        assert fates(db.load(drop, into="t")) == {"b.csv": "waiting"}
        file.write("3\n")
    assert (fates(db.load(drop, into="t", on_file_error="skip")), ids(db)) == ({"b.csv": "set_aside"}, [1, 2, 3])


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


def test_a_file_that_was_taken_in_another_mode(db, write, tmp_path):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY)")
    source = write("drop/a.csv", numbers(1, 2))
    db.load(source, into="t", mode="replace")
    assert db.load(source, into="t").state == db.load(tmp_path / "drop", into="t", mode="upsert").state == "skipped"
    assert "--force" in refusal(db, source, mode="upsert", on_file_error="skip").message
    assert db.load(tmp_path / "drop", into="t", mode="delete").deleted == 2
    assert db.load(source, into="t", mode="delete").state == "skipped"
    assert db.load(source, into="t", force=True).inserted == 2


def test_a_header_that_looks_like_a_rename(db, write):
    db.sql("CREATE TABLE t (id INT, currency VARCHAR DEFAULT 'USD', day DATE DEFAULT CURRENT_DATE)")
    renamed = write("a.csv", "id,ccy\n1,JPY\n")
    assert "--map ccy=currency" in refusal(db, renamed).message
    db.load(write("b.csv", "id,currency,note\n2,EUR,x\n"), into="t")
    db.load(write("c.csv", "id,note\n3,x\n"), into="t")
    assert "--map ccy=currency" in refusal(db, renamed).message
    db.load(renamed, into="t", map={"ccy": "currency"})
    assert db.sql("SELECT currency FROM t ORDER BY id")["currency"].to_pylist() == ["JPY", "EUR", "USD"]


def deliver_faulty_files(write):
    packed = gzip.compress(numbers(*range(100, 90_000)).encode())
    faulty = {
        "1-cut.csv.gz": packed[:-500],
        "3-damaged.parquet": b"PAR1 nothing",
        "4-hopeless.csv": numbers(*"abcdefghijk"),
        "5-other.csv": "a;b\nx;y\n",
        "6-cut.csv.gz": packed[:-900],
    }
    for number in (0, 2, 7):
        write(f"drop/{number}.csv", numbers(*range(number * 1000, number * 1000 + 100)))
    return [write(f"drop/{name}", content) for name, content in faulty.items()]


def test_a_file_error_fails_the_load_names_the_file_and_shows_in_status(db, drop, write, shell):
    faulty = deliver_faulty_files(write)
    for source in faulty:
        others = [f"--exclude={other.name}" for other in faulty if other != source]
        status = 2 if "other" in source.name else 1
        assert shell.json("load", drop, "--into", "t", *others, status=status)["error"]["source"] == str(source)
        assert db.status()[0].error["source"] == str(source)
    assert ([report.state for report in db.status()], ids(db), states(db)) == (["failed"] * 5, [], {})


@pytest.mark.parametrize("kind", KINDS)
def test_files_are_set_aside_whole_and_tried_again(db, write, shell, kind, request, monkeypatch):
    create(db, kind, "id INT PRIMARY KEY" if kind == "iceberg" else "id INT", request, monkeypatch)
    faulty = deliver_faulty_files(write)
    command = ("load", "drop", "--into", "t", "--on-file-error", "skip", "--split-size", "200KiB")
    report = shell.json(*command, "--load-id", "night", status=4)
    assert [file["source"] for file in report["files"] if file["state"] == "set_aside"] == list(map(str, faulty))
    assert (report["read"], report["input_rejected"], len(ids(db))) == (300, 0, 300)
    assert 'id is not a valid INTEGER: "a"' in db.files("t", "4-*")["cause"][0].as_py()
    assert "5 set aside" in shell.run(*command, "--load-id", "night", status=4).stdout
    for source in faulty[1:]:
        source.unlink()
    assert "1-cut.csv.gz is set aside" in shell.run(*command, status=4).stdout
    faulty[0].write_bytes(gzip.compress(numbers(-1).encode()))
    assert "Rows: 1 inserted.\nFiles: 1 loaded, 3 skipped" in shell.run(*command).stdout
    assert (states(db)["1-cut.csv.gz"], len(ids(db))) == ("loaded", 301)


def test_a_named_load_that_failed_while_planning_can_be_typed_again_with_the_remedy(db, drop, write):
    source = write("a.csv", "key\n1\n")
    refusal(db, source, load_id="night")
    with pytest.raises(bulkfence.Refused, match="Run its command again"):
        db.resume("night")
    assert db.load(source, into="t", load_id="night", map={"key": "id"}).affected == 1


def test_a_replace_is_all_or_nothing(db, drop, write):
    db.load(write("old.csv", numbers(1)), into="t")
    write("drop/a.csv", numbers(2))
    with (drop / "b.csv").open("w", buffering=1) as file:
        file.write(numbers(3))
        assert "has to wait" in refusal(db, drop, mode="replace").message
    write("drop/c.parquet", "no")
    assert refusal(db, drop, mode="replace", on_file_error="skip").source == str(drop / "c.parquet")
    assert "--force" in refusal(db, write("bad.csv", numbers("x")), mode="replace", max_rejects=9).message
    assert ids(db) == [1]
    db.load(drop / "a.csv", into="t", mode="replace")
    assert (ids(db), states(db)) == ([2], {"a.csv": "loaded", "old.csv": "replaced"})


@pytest.mark.parametrize(("options", "last"), [({}, "waiting"), ({"order_by": "n"}, "loaded")])
def test_where_order_matters_a_file_holds_back_those_after_it(db, write, tmp_path, options, last):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    for number in (1, 2, 3):
        write(f"drop/{number}.csv.gz", gzip.compress(f"id,n\n1,{number}\n".encode())[: -4 if number == 2 else None])
    options = {"into": "t", "mode": "upsert", "on_file_error": "skip", **options}
    assert list(fates(db.load(tmp_path / "drop", **options)).values()) == ["loaded", "set_aside", last]
    write("drop/2.csv.gz", gzip.compress(b"id,n\n1,2\n"))
    db.load(tmp_path / "drop", **options)
    assert db.sql("FROM t").to_pylist() == [{"id": 1, "n": 3}]


def test_a_stopped_load_does_not_block_a_folder_that_has_changed_since(db, drop, write):
    source = write("drop/a.csv", numbers(*range(3000)))
    watch = bulkfence.Watch(lambda report: watch.stop.set())
    stopped = db.load(drop, into="t", split_size=500, watch=watch)
    append(source, "3000\n")
    db.load(drop, into="t", split_size=500)
    assert (stopped.state, db.status(stopped.load_id).state, ids(db)) == ("stopped", "aborted", list(range(3001)))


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


UNATTENDED = {"into": "t", "on_file_error": "skip", "replace_changed": True, "duplicates": "skip"}


def test_standard_input_is_never_set_aside(drop, shell):
    report = shell.json("load", "-", "--into", "t", "--on-file-error", "skip", stdin=numbers(*"abcdefghijkl"), status=1)
    assert report["error"]["code"] == "REJECT_LIMIT"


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


@pytest.mark.parametrize("is_one_look", [False, True])
def test_a_copy_of_the_old_version_of_a_corrected_file_loads_only_by_its_name(db, drop, write, is_one_look):
    db.load(write("drop/a.csv", numbers(1, 2)), into="t")
    copy = write("drop/b.csv", numbers(1, 2))
    if not is_one_look:
        db.load(drop, **UNATTENDED)
    write("drop/a.csv", numbers(1, 3))
    db.load(drop, **UNATTENDED)
    assert (ids(db), states(db)) == ([1, 3], {"a.csv": "loaded", "b.csv": "replaced"})
    db.load(copy, into="t")
    assert ids(db) == [1, 1, 2, 3]


def test_a_correction_can_be_taken_back_by_the_sender(db, drop, write):
    for last in (2, 3, 2):
        write("drop/a.csv", numbers(1, last))
        db.load(drop, **UNATTENDED)
        assert ids(db) == [1, last]


def test_a_backup_that_an_editor_leaves(db, drop, write):
    db.load(source := write("drop/a.csv", numbers(1, 2)), into="t")
    source.rename(drop / "a.csv.bak")
    source.write_text(numbers(1, 3))
    db.load(drop, **UNATTENDED)
    assert ids(db) == [1, 3]


@pytest.mark.parametrize("count", [2, 30_000])
@pytest.mark.parametrize("is_one_load", [False, True])
def test_a_file_that_is_compressed_after_it_was_loaded(db, drop, write, count, is_one_load):
    text = numbers(*range(count))
    write("drop/a.csv", text)
    if not is_one_load:
        db.load(drop, into="t")
    write("drop/a.csv.gz", gzip.compress(text.encode()))
    assert "same bytes" in refusal(db, drop).message


def test_an_inode_without_a_generation_that_is_used_again(db, drop, write, monkeypatch):
    monkeypatch.setattr(local, "inode_of", lambda descriptor, found: "7")
    db.load(monday := write("drop/monday.csv", numbers(1, 2)), into="t")
    monday.unlink()
    write("drop/tuesday.csv", numbers(1, 30))
    db.load(drop, **UNATTENDED)
    assert ids(db) == [1, 1, 2, 30]


def test_rejects_do_not_block_a_folder(db, drop, write):
    for number in range(3):  # each is within the limit, and together they are not
        write(f"drop/{number}.csv", numbers(*range(number * 20, number * 20 + 20), *"abcd"))
    write("drop/bad.csv", numbers(-1, *"abcdefghijklm"))
    report = db.load(drop, **UNATTENDED)
    assert (report.affected, report.input_rejected, fates(report)["bad.csv"]) == (60, 12, "set_aside")


def test_an_open_file_that_is_at_fault_is_read_once(db, drop):
    with (drop / "a.csv").open("w", buffering=1) as file:
        for _ in range(2):
            file.write(numbers(*"abcdefghijklm"))
            assert fates(db.load(drop, **UNATTENDED)) == {"a.csv": "waiting"}
            before = stored(db)
            assert (fates(db.load(drop, **UNATTENDED)), stored(db)) == ({"a.csv": "waiting"}, before)


def test_a_line_end_that_comes_late_still_counts(db, drop, write):
    db.load(source := write("drop/a.csv", numbers(1, end="")), into="t")
    append(source, "\n")
    db.load(drop, into="t")
    write("drop/b.csv", numbers(12, end=""))
    assert "cut short" in refusal(db, drop).message


def test_a_table_is_inferred_from_the_finished_and_readable_files(db, write, tmp_path):
    write("drop/a.csv.gz", b"no")
    with (tmp_path / "drop" / "b.csv").open("w") as file:
        print("id,amo", end="", file=file, flush=True)
        assert db.load(tmp_path / "drop", into="t", infer=True, min_age="5m").state == "skipped"
        write("drop/c.csv", "id,amount\n1,2\n")
        report = db.load(tmp_path / "drop", into="t", infer=True, on_file_error="skip")
    assert list(fates(report).values()) == ["set_aside", "waiting", "loaded"]
    assert db.sql("FROM t").to_pylist() == [{"id": 1, "amount": 2}]
