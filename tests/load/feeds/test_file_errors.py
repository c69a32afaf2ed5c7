"""File errors: failing the load, or setting the file aside."""

import gzip

import pytest

import bulkfence
from support.feeds import KINDS, UNATTENDED, append, create, fates, ids, numbers, refusal, states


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


def test_standard_input_is_never_set_aside(drop, shell):
    report = shell.json("load", "-", "--into", "t", "--on-file-error", "skip", stdin=numbers(*"abcdefghijkl"), status=1)
    assert report["error"]["code"] == "REJECT_LIMIT"


def test_rejects_do_not_block_a_folder(db, drop, write):
    for number in range(3):  # each is within the limit, and together they are not
        write(f"drop/{number}.csv", numbers(*range(number * 20, number * 20 + 20), *"abcd"))
    write("drop/bad.csv", numbers(-1, *"abcdefghijklm"))
    report = db.load(drop, **UNATTENDED)
    assert (report.affected, report.input_rejected, fates(report)["bad.csv"]) == (60, 12, "set_aside")


@pytest.mark.parametrize(
    "options", [{"mode": "upsert"}, {"groups": [{"statements": "INSERT INTO t VALUES (:id, :v)"}]}]
)
def test_a_key_that_is_renamed_within_one_load(db, write, options):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)")
    sources = write("a.jsonl", '{"id": 1, "v": 1}\n'), write("b.jsonl", '{"id": 2, "val": 2}\n')
    assert "--map val=v" in refusal(db, *sources, **options).message
