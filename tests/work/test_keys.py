import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from deltalake import DeltaTable

import bulkfence
from support.crashes import Failpoint
from support.judging import divide_keys


def rows(db, query="FROM t ORDER BY ALL"):
    return [tuple(row.values()) for row in db.sql(query).to_pylist()]


def rejects(db, table="t"):
    return rows(db, f"SELECT SourceSeq, ErrorName FROM {table}_e2")


@pytest.fixture(
    params=["TABLE t ({}) PARTITIONED BY (day)", "TABLE t ({})", "EXTERNAL TABLE t ({}) STORED AS csv"],
    ids=["partitioned", "delta", "folder"],
)
def t(db, request):
    db.sql("CREATE " + request.param.format("id INT PRIMARY KEY, name VARCHAR NOT NULL, day DATE, n INT DEFAULT 7"))
    db.sql("INSERT INTO t VALUES (1, 'one', '2026-01-01', 1), (2, 'two', '2026-01-02', 2)")


ONE, TWO = (1, "one", date(2026, 1, 1), 1), (2, "two", date(2026, 1, 2), 2)


@pytest.mark.parametrize("split_size", [None, 500])
def test_the_first_record_with_a_key_wins_across_files_and_splits(db, write, tmp_path, split_size):
    db.sql("CREATE TABLE t (a VARCHAR, b DECIMAL(20,2), v INT, PRIMARY KEY (a, b))")
    for part in (10, 2):
        write(
            f"feed/part-{part}.csv",
            "a,b,v\n" + "".join(f"key {n % 30},{n % 7}.{'0' * (n % 3)},{part * 1000 + n}\n" for n in range(400)),
        )
    report = db.load(tmp_path / "feed", into="t", max_rejects="unlimited", split_size=split_size)
    assert sorted(row[2] for row in rows(db)) == list(range(2000, 2210))
    assert (report.affected, report.rejected) == (210, 590)
    assert rows(db, "SELECT DISTINCT DBCErrorCode, SQLCode, ErrorField FROM t_e2") == [(2801, -8102, None)]
    assert report.causes[0].examples[0].message == "Another row has a = key 0, b = 0.00"
    assert Path(report.bad_files[1].sql_bad).read_bytes() == (tmp_path / "feed/part-10.csv").read_bytes()


def test_upsert_leaves_alone_what_its_source_lacks(db, t, write):
    first, second = (
        write("a.csv", "id,name\n1,uno\n3,tres\n3,drei\n"),
        write("b.jsonl", '{"id": 2, "day": "2026-03-03"}\n{"id": 4}\n'),
    )
    report = db.load(first, second, into="t", mode="upsert")
    assert rows(db) == [(1, "uno", ONE[2], 1), (2, "two", date(2026, 3, 3), 2), (3, "drei", None, 7)]
    assert (report.affected, rows(db, "SELECT ErrorName, ErrorField, DMLSeq FROM t_e2")) == (
        4,
        [("NOT_NULL", "name", 2)],
    )


def test_update_and_delete(db, t, write):
    db.load(write("u.csv", "n,id\n10,1\n30,3\n"), into="t", mode="update")
    db.load(write("d.csv", "2\n2\n"), into="t", mode="delete")
    assert (rows(db), rejects(db)) == ([(*ONE[:3], 10)], [(2, "MISSING_ROW"), (2, "MISSING_ROW")])
    with pytest.raises(bulkfence.Refused, match="no field for id"):
        db.load(write("u.csv", "n,name\n1,x\n"), into="t", mode="update")


def test_order_by_applies_in_order_and_ignores_what_is_older(db, t, write):
    report = db.load(
        write("in.csv", "id,name,n\n1,late,9\n1,early,5\n2,stale,1\n2,unknown,\n"),
        into="t",
        mode="upsert",
        order_by="n",
    )
    assert (rows(db), report.affected, report.ignored) == ([(1, "late", ONE[2], 9), TWO], 2, 2)


def test_replace_where(db, t, write):
    source = write("in.csv", "id,name,day\n2,taken,2026-01-01\n1,again,2026-01-01\n5,other day,2026-01-05\n6,no day,\n")
    db.load(source, into="t", replace_where="day = DATE '2026-01-01'")
    assert (rows(db), rejects(db)) == (
        [(1, "again", ONE[2], 7), TWO],
        [(1, "DUPLICATE_KEY"), (3, "CHECK"), (4, "CHECK")],
    )


def test_only_files_that_change_are_rewritten_and_others_can_read_the_result(db, write):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR, p VARCHAR) PARTITIONED BY (p)")
    location = db.load(write("a.csv", "id,v,p\n1,a,50% x\n2,b,50% x\n8,c,y\n"), into="t").location
    (untouched,) = Path(location).rglob("p=y/*.parquet")
    content = untouched.read_bytes()
    untouched.write_bytes(b"its statistics rule it out, so it is not even opened")
    db.load(write("b.csv", "id,v\n1,new\n"), into="t", mode="upsert")
    untouched.write_bytes(content)
    theirs = DeltaTable(location).to_pyarrow_table(engine="datafusion")["v"].to_pylist()
    assert sorted(theirs) == ["b", "c", "new"] == sorted(row[1] for row in rows(db))


def test_insert_statements_obey_the_constraints(db):
    db.sql("""CREATE TABLE p (id BIGINT PRIMARY KEY); INSERT INTO p VALUES (1);
              CREATE TABLE t (id INT UNIQUE, p SMALLINT REFERENCES p, CONSTRAINT small CHECK (id < 10));
              INSERT INTO t VALUES (1, 1), (NULL, NULL), (NULL, 1)""")
    for values, name in (("(1, 1)", "DUPLICATE_KEY"), ("(2, 2)", "FOREIGN_KEY"), ("(11, 1)", "CHECK")):
        with pytest.raises(bulkfence.DataMismatch, match=f"record 2: {name}"):
            db.sql(f"INSERT INTO t VALUES (5, 1), {values}")
    with pytest.raises(bulkfence.DataMismatch, match="no parent for p = 1"):
        db.sql("INSERT OVERWRITE p VALUES (2)")
    with pytest.raises(bulkfence.Refused, match="t refers to p"):
        db.sql("DROP TABLE p")
    db.sql("INSERT OVERWRITE p VALUES (2), (1)")
    assert len(rows(db)) == 3


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a INT PRIMARY KEY, b INT PRIMARY KEY", "more than one"),
        ("a INT, PRIMARY KEY (b)", "no column b"),
        ("a INT PRIMARY KEY, b INT REFERENCES t (a) ON DELETE CASCADE", "not supported"),
        ("a INT, b INT REFERENCES t (a)", "PRIMARY KEY or a UNIQUE"),
        ("a INT PRIMARY KEY, b VARCHAR REFERENCES t", "cannot refer"),
        ("a INT REFERENCES nowhere (a)", "no table nowhere"),
        ("a INT CHECK (b > 0)", "has no column b"),
        ("a INT CHECK (a > random())", "same answer"),
        ("a INT PRIMARY KEY NOT ENFORCED", "not supported"),
        ("a INT[] UNIQUE", "cannot be part of a key"),
    ],
)
def test_constraints_that_would_not_be_enforced_are_refused(db, body, reason):
    with pytest.raises(bulkfence.Refused, match=reason):
        db.sql(f"CREATE TABLE t ({body})")


JOB = """
sources: [postings.csv]
into: t3
ddl: t3.sql
null: NO
fields: id INT, amount VARCHAR, note VARCHAR
groups:
  - statements:
      - UPDATE t3 SET balance = balance + CAST(:amount AS DECIMAL(12,2)), note = :note WHERE id = :id
      - INSERT INTO t3 VALUES (:id, :amount, :note || ' from ' || parse_filename(:source_file))
    insert_for_missing_update: true
"""


@pytest.fixture
def job(write):
    write(
        "jobs/t3.sql",
        "CREATE TABLE t3 (id INT PRIMARY KEY, balance DECIMAL(12,2) CHECK (balance < 1000), note VARCHAR)",
    )
    return write("jobs/job.yaml", JOB)


def test_an_insert_that_cannot_convert_is_rejected_at_its_own_statement(db, shell, job, write):
    amounts = {49: "4x9", 50: "0.005"}
    write(
        "jobs/postings.csv",
        "id,amount,note\n"
        + "".join(f"{n},{amounts.get(n, n)},NO\n" for n in range(1, 101))
        + "1,2,');DROP TABLE t3;--\n",
    )
    assert shell.json("load", "--job", job)["affected"] == 99
    assert rows(db, "SELECT dbcerrorcode, sourceseq, dmlseq FROM t3_e2") == [(2793, 49, 2), (2793, 50, 2)]
    assert rows(db, "FROM t3 WHERE id < 3 ORDER BY id") == [
        (1, Decimal(3), "');DROP TABLE t3;--"),
        (2, Decimal(2), None),
    ]


def test_correcting_and_resubmitting_both_bad_files_equals_loading_the_corrected_source(db, shell, job, write):
    source = "Postings, January\nID;Note;Amount\n1;a;1\nx2;b;2\n3;c;5000\n4;d;4\n1;e;10\n"

    def corrected(text):
        return text.replace("x2", "2").replace("5000", "500")

    write("jobs/postings.csv", source)
    dry, report = db.load(job=job, dry_run=True), db.load(job=job)
    assert (dry.state, dry.causes, dry.affected) == ("checked", report.causes, 3)
    files = [Path(report.bad_files[0].input_bad), Path(report.bad_files[0].sql_bad)]
    for file in files:
        file.write_text(corrected(file.read_text()))
    again = shell.json("resubmit", report.load_id, *files)
    assert (again["resubmits"], again["read"], again["affected"]) == (report.load_id, 2, 2)
    assert db.resubmit(report.load_id, files).state == "skipped"
    write("jobs/postings.csv", corrected(source))
    with bulkfence.connect(db.home + "-2") as other:
        other.load(job=job)
        assert rows(db, "FROM t3 ORDER BY id") == rows(other, "FROM t3 ORDER BY id")


def test_a_replace_is_resubmitted_as_an_insert_in_the_layout_that_it_settled(db, write):
    db.sql("CREATE TABLE t (id INT, v VARCHAR)")
    report = db.load(write("in.csv", "1|a,b\nx|c,d\n"), into="t", mode="replace")
    db.resubmit(report.load_id, write("fixed.txt", "2|c,d\n"))
    assert rows(db) == [(1, "a,b"), (2, "c,d")]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("into: t3", "into: t3\nmoed: x", r"job\.yaml: There is no option moed\. Did you mean mode"),
        (
            "    insert_for",
            "    missing_rows: skip\n    insert_for",
            r"groups\.1\.missing_rows cannot be 'skip'.*'mark' or 'ignore'",
        ),
        ("    insert_for", "    wen: x\n    insert_for", "no option groups.1.wen. The options are when"),
        ("into: t3", "", "into is missing"),
        ("into: t3", "into: t3\ninto: t4", "twice"),
        ("into: t3", "into: [", "not YAML"),
        (":note WHERE", ":nope WHERE", "Group 1, statement 1: there is no field nope"),
        ("WHERE id = :id", "WHERE note = :note", "whole primary key"),
        ("note = :note", "id = 5", "cannot set id"),
        ("note = :note", "note = (SELECT content FROM read_text('postings.csv'))", "without a query"),
        ("note = :note", "note = getenv('HOME')", "getenv"),
        ("UPDATE t3", "UPDATE other", "own table"),
    ],
)
def test_a_wrong_job_is_refused_with_what_is_allowed(db, job, write, old, new, message):
    write("jobs/postings.csv", "id,amount,note\n1,1,a\n")
    job.write_text(JOB.replace(old, new))
    with pytest.raises(bulkfence.Refused, match=message):
        db.load(job=job)
    assert db.status() == []


@pytest.mark.cluster
def test_the_loser_of_a_race_checks_its_keys_again(db, shell, write):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR)")
    failpoint = Failpoint("before-commit")
    slow = shell.start("load", write("slow.csv", "id,v\n1,slow\n2,slow\n"), "--into", "t", "--json")
    failpoint.wait()
    db.load(write("fast.csv", "id,v\n2,fast\n"), into="t")
    failpoint.release()
    assert json.loads(slow.communicate()[0])["rejected"] == 1
    assert rows(db) == [(1, "slow"), (2, "fast")]


def test_concurrent_updates_of_one_row_are_all_applied(db, write):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0)")
    groups = [{"statements": "UPDATE t SET n = n + :n WHERE id = :id"}]
    with ThreadPoolExecutor(5) as threads:
        list(threads.map(lambda n: db.load(write(f"{n}.csv", f"id,n\n1,{10**n}\n"), into="t", groups=groups), range(5)))
    assert rows(db) == [(1, 11111)]


def test_one_key_many_times(db, write):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT CHECK (n <= 15000)); INSERT INTO t VALUES (1, 0)")
    groups = [{"statements": "UPDATE t SET n = n + :n WHERE id = :id"}]
    report = db.load(write("in.csv", "id,n\n" + "1,1\n" * 20_000), into="t", groups=groups, max_rejects="unlimited")
    assert (rows(db), report.rejected) == ([(1, 15_000)], 5000)


def test_each_insert_of_a_group_makes_a_row_where_there_is_no_primary_key(db, write):
    db.sql("CREATE TABLE t (n INT CHECK (n > -3))")
    groups = [{"statements": ["INSERT INTO t VALUES (:n)", "INSERT INTO t VALUES (-:n)"]}]
    db.load(write("in.csv", "n\n1\n2\n3\n"), into="t", groups=groups)
    assert (rows(db), rejects(db)) == ([(-2,), (-1,), (1,), (2,)], [(3, "CHECK")])


@pytest.mark.parametrize(
    ("type_", "first", "change", "last"),
    [
        ("INT[]", "[0]", "list_append(v, :id)", "[0, 1, 1, 1]"),
        ("DOUBLE", "0", "-v", "-0.0"),
        ("DOUBLE[]", "[0]", "[-v[1]]", "[-0.0]"),
        ("DOUBLE", "'nan'", "v + 1", "nan"),
        ("DECIMAL(38,0)", "9" * 30, "v + 1", f"1{'0' * 29}2"),
        ("DECIMAL(2,2)", "0", "v + 0.25", ".75"),
        ("BOOLEAN", "NULL", "v IS NULL OR NOT v", "true"),
        ("DATE", "'2026-01-30'", "v + 1", "2026-02-02"),
    ],
)
def test_a_statement_reads_exactly_what_the_last_one_wrote(db, write, type_, first, change, last):
    db.sql(f"CREATE TABLE t (id INT PRIMARY KEY, v {type_}, seen VARCHAR)")
    db.sql(f"INSERT INTO t VALUES (1, CAST({first} AS {type_}), NULL)")
    statements = [f"UPDATE t SET v = {change} WHERE id = :id", "UPDATE t SET seen = CAST(v AS VARCHAR) WHERE id = :id"]
    db.load(write("in.csv", "1\n1\n1\n"), into="t", fields="id INT", groups=[{"statements": statements}])
    assert rows(db, "SELECT seen, CAST(v AS VARCHAR) FROM t") == [(last, last)]


def test_order_by_source_file_applies_the_files_in_the_order_of_their_names(db, write):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT, _source_file VARCHAR)")
    sources = [write("b.csv", "id,n\n1,2\n"), write("a.csv", "id,n\n1,1\n")]
    db.load(sources, into="t", mode="upsert", order_by="_source_file")
    assert db.sql("SELECT n FROM t")["n"].to_pylist() == [2]


def test_order_by_with_nothing_but_groups_that_ignore(db, write):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    assert db.load(write("in.csv", "id,n\n1,1\n"), into="t", order_by="n", groups=[{"when": "id = 1"}]).ignored == 1


def test_records_without_a_key_are_judged_once_when_a_bucket_takes_several_passes(db, write, monkeypatch):
    passes = divide_keys(monkeypatch, bucket_bytes=1 << 30, pass_bytes=20_000)
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    source = write("in.csv", "id,n\n" + "".join(f"{number},{number % 3}\n" for number in range(9000)))
    groups = [{"when": "n = 0", "statements": "INSERT INTO t VALUES (:id, :n)"}]
    report = db.load(source, into="t", groups=groups, max_rejects="unlimited")
    assert (report.affected, report.rejected, len(rows(db))) == (3000, 6000, 3000)
    assert max(passes.values()) >= 2
