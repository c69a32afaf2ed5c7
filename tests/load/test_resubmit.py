"""However its bad files are edited, copied and resubmitted, each record is in the table once or open once."""

import csv
import io
import os
import re
import shutil
from pathlib import Path

import pytest
from deltalake import DeltaTable

import bulkfence
from bulkfence import Refused
from support.crashes import Failpoint
from targets.test_conformance import tables_of

COLUMNS = "id INT, name VARCHAR, n INT CHECK (n >= 0)"
LINEAGE = "_source_file VARCHAR, _source_line BIGINT, _load_id VARCHAR"
SOURCE = "id,name,n\n1,ann,1\n2,bob,two\n3,cy,three\n4,di,-4\n"


@pytest.fixture(params=["delta", "postgres"])
def tables(request, db, monkeypatch):
    return tables_of(request.param, request, db, monkeypatch)


@pytest.fixture
def first(db, write):
    """A load with two rejects in its input.bad, and one in its sql.bad."""
    db.sql(f"CREATE TABLE t ({COLUMNS}, {LINEAGE})")
    return db.load(write("in.csv", SOURCE), into="t", load_id="first")


def rows(db, query="SELECT id, name, n FROM t ORDER BY ALL"):
    return [tuple(row.values()) for row in db.sql(query).to_pylist()]


def ids(db):
    return [row[0] for row in rows(db)]


def settled(db, error_table=1):
    return rows(db, f"SELECT decode(Record), SettledBy FROM t_e{error_table} ORDER BY 1, 2")


def open_records(db):
    found = db.sql(
        "FROM (SELECT Record, SettledBy FROM t_e1 UNION ALL SELECT Record, SettledBy FROM t_e2) WHERE SettledBy IS NULL"
    )
    return sorted(record.decode() for record in found["Record"].to_pylist())


def edit(path, old, new):
    path = Path(path)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return path


def input_bad(report, source=0):
    return Path(report.bad_files[source].input_bad)


def test_a_file_that_is_edited_further_lands_only_what_is_new(db, first):
    bad_file = edit(input_bad(first), "two", "2")
    second = db.resubmit("first", bad_file)
    assert (second.affected, second.input_rejected) == (1, 1)
    third = db.resubmit("first", edit(bad_file, "three", "3"))
    assert (third.read, third.affected, third.ignored, third.hint) == (2, 1, 1, None)
    again = db.resubmit("first", bad_file)
    assert (again.state, again.ignored) == ("skipped", 2)
    lineage = rows(db, "SELECT id, parse_filename(_source_file), _source_line FROM t ORDER BY id")
    assert lineage == [(1, "in.csv", 2), (2, "in.csv", 3), (3, "in.csv", 4)]
    assert set(rows(db, "SELECT LoadId, decode(Record), SettledBy FROM t_e1")) == {
        ("first", "2,bob,two", second.load_id),
        ("first", "3,cy,three", second.load_id),
        (second.load_id, "3,cy,three", third.load_id),
    }
    assert open_records(db) == ["4,di,-4"]


def test_a_copy_from_a_spreadsheet_lands_nothing_again(db, first, write):
    original = shutil.copy(input_bad(first), input_bad(first).with_name("backup.csv"))
    db.resubmit("first", write("fixed.csv", "id,name,n\n2,bob,2\n3,cy,3\n"))
    db.clean()
    for file in write("saved.csv", '\ufeffn;id;name\r\n3;3;"cy"\r\n02;2;"bob"\r\n'), original:
        report = db.resubmit("first", file)
        assert (report.state, report.hint) == ("skipped", None)
    assert (ids(db), open_records(db)) == ([1, 2, 3], ["4,di,-4"])


def test_a_record_that_was_edited_after_it_landed_needs_force(db, first, shell):
    bad_file = edit(edit(input_bad(first), "two", "2"), "three", "3")
    db.resubmit("first", bad_file)
    report = db.resubmit("first", edit(bad_file, "cy", "cyril"))
    assert report.state == "skipped" and f"edited after landing: record 2 of {bad_file}." in report.hint
    assert shell.json("resubmit", "first", bad_file, "--force")["affected"] == 1
    assert db.resubmit("first", bad_file, force=True).state == "skipped"
    assert rows(db)[1:] == [(2, "bob", 2), (3, "cy", 3), (3, "cyril", 3)]


def test_equal_rejects_land_as_often_as_they_were_delivered(db, write):
    db.sql(f"CREATE TABLE t ({COLUMNS})")
    db.load(write("in.csv", "id,name,n\n1,ann,1\n2,bob,x\n2,bob,x\n"), into="t", load_id="first")
    second = db.resubmit("first", write("a.csv", "id,name,n\n2,bob,2\n2,bob,x\n"))
    assert db.resubmit("first", write("b.csv", "id,name,n\n2,bob,2\n")).state == "skipped"
    assert db.resubmit("first", edit(input_bad(second), "x", "2")).affected == 1
    report = db.resubmit("first", write("c.csv", "id,name,n\n" + "2,bob,2\n" * 3))
    assert report.state == "skipped" and "more often than rejected: record 3" in report.hint
    assert (ids(db), open_records(db)) == ([1, 2, 2], [])


def test_equal_rejects_of_two_sources_are_told_apart(db, write):
    db.sql(f"CREATE TABLE t ({COLUMNS})")
    report = db.load([write(f"{id_}.csv", f"id,name,n\n{id_},ann,1\n3,bob,x\n") for id_ in (1, 2)], into="t")
    for source in (1, 1, 0, 0):
        input_bad(report, source).write_text("id,name,n\n3,bob,3\n")
        db.resubmit(report.load_id, input_bad(report, source))
    assert (ids(db), open_records(db)) == ([1, 2, 3, 3], [])


def test_a_file_and_its_backup_together_land_each_record_once(db, first, write):
    bad_file = edit(input_bad(first), "two", "2")
    report = db.resubmit("first", bad_file, write("backup.csv", bad_file.read_text()))
    assert (report.ignored, ids(db), open_records(db)) == (2, [1, 2], ["3,cy,three", "4,di,-4"])


def test_a_record_that_is_moved_to_another_bad_file_settles_its_own_reject(db, first):
    db.resubmit("first", edit(first.bad_files[0].sql_bad, "4,di,-4", "3,cy,3"))
    assert (ids(db), open_records(db)) == ([1, 3], ["2,bob,two", "4,di,-4"])


@pytest.mark.parametrize(
    ("delivered", "corrected", "lines"),
    [
        ("2,bob,2,3,cy,3\n4,cy,x\n", "2,bob,2\n3,cy,3\n", [(2, 3), (3, 3)]),
        ("2,bob\nsmith,2\n4,cy,x\n", '2,"bob smith",2\n', [(2, 3)]),
    ],
    ids=["split", "joined"],
)
def test_lines_may_be_split_and_joined(db, write, delivered, corrected, lines):
    db.sql(f"CREATE TABLE t ({COLUMNS}, {LINEAGE})")
    db.load(write("in.csv", f"id,name,n\n1,ann,1\n{delivered}"), into="t", load_id="first")
    fixed = write("fixed.csv", f"id,name,n\n{corrected}")
    assert [db.resubmit("first", fixed).state for _ in range(2)] == ["committed", "skipped"]
    assert (rows(db, "SELECT id, _source_line FROM t WHERE id > 1 ORDER BY id"), open_records(db)) == (
        lines,
        ["4,cy,x"],
    )


def test_records_that_share_nothing_with_their_rejects_go_by_order(db, write):
    db.sql("CREATE TABLE t (id INT)")
    bad_file = input_bad(db.load(write("in.csv", "id\n1\ntwo\nthree\n"), into="t", load_id="first"))
    db.resubmit("first", edit(bad_file, "three", "3"))
    assert db.resubmit("first", write("fixed.csv", "id\n2\n3\n")).ignored == 1
    assert (rows(db, "FROM t ORDER BY id"), open_records(db)) == ([(1,), (2,), (3,)], [])


@pytest.mark.parametrize("fault", [("id", "#{}x"), ("day", "2026-02-30"), ("n", "ten")], ids=lambda fault: fault[0])
def test_records_of_few_and_small_values_all_land_one_at_a_time(db, write, draw, effort, fault):
    def csv_of(records):
        return "id,store,day,n\n" + "".join(",".join(map(str, record.values())) + "\n" for record in records)

    db.sql("CREATE TABLE t (id INT, store VARCHAR, day DATE, n INT)")
    for family in range(effort):
        good = [
            {"id": id_, "store": f"{draw.choice('AAB')}{family}", "day": "2026-02-28", "n": draw.randint(1, 4)}
            for id_ in range(1, 5)
        ]
        broken = [record | {fault[0]: fault[1].format(record["id"])} for record in good]
        report = db.load(write(f"{family}.csv", csv_of(broken)), into="t", max_rejects="unlimited")
        for record in draw.sample(good, len(good)):
            assert db.resubmit(report.load_id, write("fixed.csv", csv_of([record]))).affected == 1
        assert open_records(db) == []


def test_the_same_words_in_other_places_are_another_record(db, write):
    db.sql("CREATE TABLE t (id INT, day DATE, n INT)")
    db.load(write("in.csv", "id,day,n\n9,2026-01-01,9\n1,2026-02-30,2\n2,2026-02-30,1\n"), into="t", load_id="first")
    db.resubmit("first", write("fixed.csv", "id,day,n\n2,2026-02-28,1\n"))
    assert open_records(db) == ["1,2026-02-30,2"]


def test_an_added_record_is_loaded_and_named(db, write):
    db.sql("CREATE TABLE t (id INT, store VARCHAR, n INT, currency VARCHAR)")
    header = "id,store,n,currency\n"
    bad_file = input_bad(db.load(write("in.csv", f"{header}1,A,1,EUR\n2,A,x,EUR\n"), into="t", load_id="first"))
    for record in "2,A,5,EUR", "8,B,4,USD", "9,A,3,EUR":
        bad_file.write_text(f"{header}{record}\n")
        report = db.resubmit("first", bad_file)
    assert rows(db, "SELECT id FROM t ORDER BY id") == [(1,), (2,), (8,), (9,)]
    assert report.hint == f"Like no reject, and so taken as new: record 1 of {bad_file}."


def test_another_loads_bad_file_is_refused(db, first, write):
    other = db.load(write("other.csv", "id,name,n\n5,eve,5\n6,fay,x\n7,gil,y\n"), into="t", load_id="other")
    bad_file = edit(edit(input_bad(other), ",x", ",60"), "gil,y", "gil,70")
    for force in False, True:
        with pytest.raises(Refused, match="under the id other"):
            db.resubmit("first", bad_file, force=force)
    db.resubmit("first", edit(first.bad_files[0].sql_bad, "-4", "4"))  # which leaves as many rejects as the copy has
    with pytest.raises(Refused, match=r"No record of .* is like a reject of load first"):
        db.resubmit("first", write("copy.csv", bad_file.read_text()))
    db.resubmit("other", bad_file)
    assert (ids(db), open_records(db)) == ([1, 4, 5, 6, 7], ["2,bob,two", "3,cy,three"])


@pytest.mark.parametrize(("name", "problem"), [("in.csv", "is a source of load"), ("copy.csv", "has 2 records")])
def test_a_corrected_source_is_refused(db, write, name, problem):
    db.sql(f"CREATE TABLE t ({COLUMNS})")
    source = "id,name,n\n1,ann,1\n2,bob,x\n3,cy,3\n"
    db.load(write("in.csv", source), into="t", load_id="first")
    corrected = write(name, source.replace("x", "2"))
    with pytest.raises(Refused, match=f"{problem}.*load --replace-changed"):
        db.resubmit("first", corrected)
    assert ids(db) == [1, 3]
    assert db.resubmit("first", corrected, force=True).affected == 3


@pytest.mark.parametrize(
    ("name", "source"),
    [("in.csv", "id,n\n1,1\n2,x\n"), ("in.csv", "1,1\n2,x\n"), ("in.jsonl", '{"id":1,"n":1}\n{"id":2,"n":"x"}\n')],
    ids=["header", "no header", "json"],
)
def test_a_bad_file_may_lack_the_columns_that_were_added_since(db, write, name, source):
    db.sql("CREATE TABLE t (id INT, n INT)")
    report = db.load(write(name, source), into="t", load_id="first")
    db.sql("ALTER TABLE t ADD COLUMN _load_id VARCHAR; ALTER TABLE t ADD COLUMN z INT")
    second = db.resubmit("first", edit(input_bad(report), "x", "2"))
    assert rows(db, "FROM t WHERE id = 2") == [(2, 2, second.load_id, None)]


def test_an_upsert_of_a_bad_file_keeps_a_column_that_was_added_since(db, write):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    report = db.load(write("in.csv", "id,n\n1,1\n2,x\n"), into="t", mode="upsert")
    db.sql("ALTER TABLE t ADD COLUMN z INT; INSERT INTO t VALUES (2, 0, 7)")
    db.resubmit(report.load_id, edit(input_bad(report), "x", "2"))
    assert rows(db, "FROM t WHERE id = 2") == [(2, 2, 7)]


@pytest.mark.parametrize(
    "content",
    [b"id,name\n2,bob\n", b"a,b\n2,bob\n", b"id,n\xe4me,n\n2,bob,2\n", b"id,name,n,n\n2,bob,2,2\n", b"PAR1\x15\0"],
)
def test_no_refusal_names_an_option_that_resubmit_lacks(db, first, content):
    input_bad(first).write_bytes(content)
    with pytest.raises(Refused, match="keep the bad file's format") as refusal:
        db.resubmit("first", input_bad(first))
    assert " --" not in refusal.value.message


def test_shuffled_records_without_a_rare_word_all_land_once(db, write, draw):
    db.sql("CREATE TABLE t (a VARCHAR, b VARCHAR, c VARCHAR, n INT)")
    lines = [f"a{draw.randrange(6)},b{draw.randrange(6)},c{draw.randrange(6)},{'xy'[n % 2]}\n" for n in range(600)]
    db.load(write("in.csv", "".join(["a,b,c,n\n", *lines])), into="t", load_id="first", max_rejects="unlimited")
    draw.shuffle(lines)
    fixed = write("fixed.csv", "".join(["a,b,c,n\n", *lines]))
    reports = [db.resubmit("first", edit(fixed, *change), max_rejects="unlimited") for change in ("x1", "y2")]
    assert ([report.affected for report in reports], open_records(db)) == ([300, 300], [])


def test_a_repeated_upsert_does_not_overwrite_later_changes(db, tables, write):
    tables.create("id INT PRIMARY KEY, n INT")
    report = db.load(write("1.jsonl", '{"id":1,"n":1}\n{"id":2,"n":"x"}\n{"id":3,"n":"y"}\n'), into="t", mode="upsert")
    db.resubmit(report.load_id, edit(input_bad(report), '"x"', "2"))
    db.load(write("2.jsonl", '{"id":2,"n":20}\n'), into="t", mode="upsert")
    db.resubmit(report.load_id, write("fixed.jsonl", '{"n": 3, "id": 3}\n{"n": 2, "id": 2}\n'))
    assert (tables.rows(), open_records(db)) == ([(1, 1), (2, 20), (3, 3)], [])


def test_a_resubmit_that_is_overtaken_matches_its_records_again(db, first, write):
    watch, others = bulkfence.Watch(), [write("other.csv", "id,name,n\n2,bob,2\n")]
    watch.progress = lambda report: others and db.resubmit("first", others.pop())
    report = db.resubmit("first", write("fixed.csv", "id,name,n\n2,bob,2\n3,cy,3\n"), watch=watch)
    assert (report.affected, report.ignored, ids(db)) == (1, 1, [1, 2, 3])


def test_many_landed_records_at_the_start_are_no_sign_of_a_hopeless_file(db, write, monkeypatch):
    monkeypatch.setattr("bulkfence.load.report.tally.HOPELESS_RECORDS", 20)
    db.sql("CREATE TABLE t (id INT, n INT)")
    source = write("in.csv", "id,n\n" + "".join(f"{id_},x\n" for id_ in range(30)) + "30,y\n")
    bad_file = input_bad(db.load(source, into="t", load_id="first", max_rejects="unlimited"))
    db.resubmit("first", edit(bad_file, "x", "1"))
    assert db.resubmit("first", edit(bad_file, "y", "1")).affected == 1


def test_a_resubmit_takes_no_rules_for_files_from_its_load(db, write):
    db.sql(f"CREATE TABLE t ({COLUMNS})")
    source = write("in.csv", SOURCE)
    os.utime(source, (0, 0))
    db.load(source, into="t", load_id="first", min_age="1h", on_file_error="skip")
    with pytest.raises(Refused, match="no field for"):
        db.resubmit("first", write("wrong.csv", "id,name\n2,bob\n"))
    fixed = write("fixed.csv", "id,name,n\n2,bob,2")
    with open(fixed, "a"):
        assert db.resubmit("first", fixed).affected == 1


@pytest.mark.parametrize("how", ["undo", "restore"])
def test_a_resubmit_that_is_taken_back_counts_as_never_made(db, first, how):
    table = DeltaTable(first.location)
    version, bad_file = table.version(), edit(input_bad(first), "two", "2")
    second = db.resubmit("first", bad_file)
    if how == "undo":
        db.undo(second.load_id)
    else:
        DeltaTable(first.location).restore(version)
    assert (ids(db), open_records(db)) == ([1], ["2,bob,two", "3,cy,three", "4,di,-4"])
    with pytest.raises(Refused, match=r"(was undone|no longer has).*--force"):
        db.resubmit(second.load_id, input_bad(second))
    assert db.resubmit("first", bad_file).affected == 1


@pytest.mark.parametrize("how", ["undo", "replace", "swap"])
def test_a_load_whose_rows_are_gone_is_settled_and_needs_force(db, first, write, how):
    bad_file = edit(input_bad(first), "two", "2")
    second = db.resubmit("first", bad_file)
    if how == "undo":
        later = db.undo("first")
    else:
        options = {"mode": "replace"} if how == "replace" else {"replace_changed": True}
        later = db.load(write("in.csv", "id,name,n\n9,zed,9\n"), into="t", **options)
    earliest = later.load_id if how == "undo" else second.load_id
    assert (open_records(db), settled(db, 2)) == ([], [("4,di,-4", later.load_id)])
    assert ("2,bob,two", earliest) in settled(db)
    with pytest.raises(Refused, match=f"{later.load_id}.*--force"):
        db.resubmit("first", bad_file)
    assert [db.resubmit("first", bad_file, force=True).affected for _ in range(2)] == [1, 0]
    assert open_records(db) == ["3,cy,three"]


def test_an_undone_replace_settles_nothing(db, first, write):
    db.undo(db.load(write("new.csv", "id,name,n\n9,zed,9\n"), into="t", mode="replace").load_id)
    assert len(open_records(db)) == 3
    assert db.resubmit("first", edit(input_bad(first), "two", "2")).affected == 1


def test_a_swap_leaves_the_rejects_of_other_files_open(db, write):
    db.sql(f"CREATE TABLE t ({COLUMNS}, {LINEAGE})")
    report = db.load([write(f"{id_}.csv", f"id,name,n\n{id_},ann,1\n{id_}0,bob,x\n") for id_ in (1, 2)], into="t")
    swap = db.load(write("1.csv", "id,name,n\n3,cy,3\n"), into="t", replace_changed=True)
    assert settled(db) == [("10,bob,x", swap.load_id), ("20,bob,x", None)]
    with pytest.raises(Refused, match="it matters which of them"):
        db.resubmit(report.load_id, write("fixed.csv", "id,name,n\n20,bob,2\n"))
    assert db.resubmit(report.load_id, edit(input_bad(report, 1), "x", "2")).affected == 1


def test_a_bad_file_that_a_plain_load_took_is_skipped_or_refused(db, first):
    bad_file = edit(input_bad(first), "two", "2")
    plain = db.load(bad_file, into="t")
    assert db.resubmit("first", bad_file).state == "skipped"
    with pytest.raises(Refused, match=f"Load {plain.load_id} .*--force"):
        db.resubmit("first", edit(bad_file, "2,bob,2\n3,cy,three", "3,cy,3"))
    db.resubmit("first", bad_file, force=True)
    assert ids(db) == [1, 2, 3]


def test_each_swap_settles_only_the_loads_of_its_own_time(db, write):
    db.sql(f"CREATE TABLE t ({COLUMNS}, {LINEAGE})")
    for id_ in 1, 2, 3:
        source = write("in.csv", f"id,name,n\n{id_},ann,1\n{id_}0,bob,x\n")
        db.load(source, into="t", replace_changed=True, load_id=f"day{id_}")
    assert settled(db) == [("10,bob,x", "day2"), ("20,bob,x", "day3"), ("30,bob,x", None)]


def test_filters_on_settled_by(db, first, write):
    second = db.resubmit("first", write("fixed.csv", "id,name,n\n3,cy,3\n"))
    for where, expected in {
        "SettledBy IS NULL": [2],
        f"SettledBy = '{second.load_id}' AND LoadId = 'first'": [3],
        "SettledBy IS NOT NULL OR SourceSeq = 2": [2, 3],
    }.items():
        assert db.scan("t_e1", ["SourceSeq"], where, split_size=100).to_arrow()["SourceSeq"].to_pylist() == expected
    assert rows(db, "SELECT count(SettledBy), count(*) FROM t_e1") == [(1, 2)]


def test_a_tables_open_rejects_say_what_to_resubmit(db, first, shell):
    second = db.resubmit("first", edit(input_bad(first), "two", "2"))
    found = db.rejects(table="t")
    assert [(cause.error_name, cause.count, len(cause.examples)) for cause in found.causes] == [
        ("BAD_CHARACTER", 1, 1),
        ("CHECK", 1, 1),
    ]
    assert [(load.load_id, files.input_bad, files.sql_bad) for load in found.loads for files in load.bad_files] == [
        ("first", None, first.bad_files[0].sql_bad),
        (second.load_id, str(input_bad(second)), None),
    ]
    assert [load["load_id"] for load in shell.json("rejects", "--table", "t")["loads"]] == ["first", second.load_id]
    assert "Load first has 1 open reject in:" in shell.run("rejects", "--table", "t").stdout
    shell.run("rejects", "first", "--table", "t", status=2)
    shell.run("rejects", status=2)
    db.undo("first")
    assert "no open rejects" in shell.run("rejects", "--table", "t").stdout


def test_a_load_whose_folder_is_gone_is_named(db, first, write, shell):
    other = db.load(write("other.csv", "id,name,n\n5,eve,5\n6,fay,x\n"), into="t")
    shutil.rmtree(input_bad(first).parent)
    found = db.rejects(table="t")
    assert ([load.load_id for load in found.loads], found.missing_loads) == ([other.load_id], ["first"])
    assert "Load first is left out" in shell.run("rejects", "--table", "t").stdout
    with pytest.raises(bulkfence.AccessFailed, match="loads/first is gone"):
        db.sql("FROM t_e1")


def test_another_homes_load_is_named(db, connect, write, tmp_path, shell):
    definition = f"CREATE TABLE t ({COLUMNS}) LOCATION '{tmp_path}/t'"
    db.sql(definition)
    with connect(tmp_path / "other") as other:
        other.sql(definition)
        other.load(write("in.csv", SOURCE), into="t", load_id="theirs")
    assert "no open rejects in this home.\nLoad theirs is left out" in shell.run("rejects", "--table", "t").stdout


@pytest.mark.cluster
@pytest.mark.parametrize("point", ["after-first-entry", "after-bad-files", "before-commit", "after-commit"])
def test_a_killed_resubmit_lands_each_record_once(db, first, shell, point):
    bad_file, failpoint = edit(input_bad(first), "two", "2"), Failpoint(point)
    driver = shell.start("resubmit", "first", bad_file)
    try:
        failpoint.wait()
    finally:
        driver.kill()
        driver.communicate()
        failpoint.release()
    db.resubmit("first", bad_file)
    assert (ids(db), open_records(db)) == ([1, 2], ["3,cy,three", "4,di,-4"])
    db.resubmit("first", edit(bad_file, "three", "3"))
    assert (ids(db), open_records(db)) == ([1, 2, 3], ["4,di,-4"])


def saved(records, draw):
    """As some editor or spreadsheet would write them."""
    text, order = io.StringIO(), draw.choice([[0, 1, 2], [0, 1, 2], [2, 0, 1]])
    quoting, line_end = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), draw.choice(["\n", "\r\n"])
    writer = csv.writer(text, delimiter=draw.choice(",;\t"), quoting=quoting, lineterminator=line_end)
    writer.writerows([record[place] for place in order] for record in [("id", "name", "n"), *records])
    return text.getvalue()


def parsed(path):
    text = path.read_text()
    delimiter = next(mark for mark in ",;\t" if mark in text.partition("\n")[0])
    return [(row["id"], row["name"], row["n"]) for row in csv.DictReader(io.StringIO(text), delimiter=delimiter)]


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_random_corrections_leave_each_record_in_the_table_once_or_open_once(db, tables, write, draw, effort, key):
    tables.create(f"id INT {key}, name VARCHAR, n INT CHECK (n >= 0)")
    delivered = []
    for family in range(effort):
        new = range(1000 + 100 * family, 1012 + 100 * family)
        delivered += new
        records = [(id_, draw.choice(["ann", "bob lee", "cy, jr"]), draw.choice(["x", "?", "-1"])) for id_ in new]
        reports = [db.load(write(f"{family}.csv", saved(records, draw)), into="t", max_rejects="unlimited")]
        copies = []
        for step in range(6):
            bad_files = [
                url for report in reports for files in report.bad_files for url in (files.input_bad, files.sql_bad)
            ]
            file = Path(draw.choice([*filter(None, bad_files), *copies]))
            records = [
                (id_, name, draw.choice([n, n, "y", "-2", "5", "6"]))
                for id_, name, n in parsed(file)
                if draw.random() < 0.8
            ]
            if draw.random() < 0.5:
                draw.shuffle(records)
            if draw.random() < 0.5:
                copies.append(file := write(f"copy-{family}-{step}.csv", ""))
            file.write_bytes(saved(records, draw).encode())
            report = db.resubmit(draw.choice(reports).load_id, file, max_rejects="unlimited")
            reports += [report] if report.bad_files else []

            still_open = [int(re.search(r"\d{4}", record)[0]) for record in open_records(db)]
            assert sorted([*(row[0] for row in tables.rows()), *still_open]) == delivered
