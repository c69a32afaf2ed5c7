"""An inferred table takes every well-formed record of its source, and gives every value back."""

import csv
import io
import json
import math
import random
import shlex
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

NULL_WORDS = ("", "NA", "NULL", "n/a")
KINDS = [
    lambda r: str(r.randint(-(10 ** r.randint(1, 17)), 10**17)),
    lambda r: str(r.randint(0, 99)),
    lambda r: f"{r.uniform(-999, 999):.2f}",
    lambda r: repr(r.random() * 10.0 ** r.randint(-30, 30)),
    lambda r: f"{r.random():.3e}",
    lambda r: r.choice(["true", "false"]),
    lambda r: f"20{r.randint(10, 30)}-{r.randint(1, 12):02}-{r.randint(1, 28):02}",
    lambda r: f"2026-03-{r.randint(1, 28):02} {r.randint(0, 23):02}:30:00",
    lambda r: f"2026-03-{r.randint(1, 28):02}T10:30:00.5{r.choice(['Z', '+02:00'])}",
]
STRAYS = [
    *NULL_WORDS,
    *("NaN", "-inf", "1e-400", "1e999", "0.12345678901234567e-30", "9007199254740993", "9" * 19, "9" * 40, "-0"),
    *("007", "+1", "12E3", "1.50", "<=5", "-", "t", "1", "$5", "2026-02-30", "2026-01-31", "09-Mar-11"),
    *("2026-01-31 10:00:00", "2026-01-31T10:00:00+01:00", "2026-01-31 10:00:00.123456789"),
]


def types(db, table="t"):
    return {field.name: str(field.type) for field in db.scan(table).to_arrow().schema}


def rows(db, table="t"):
    return db.sql(f"SELECT * FROM {table} ORDER BY id").to_pylist()


def as_csv(columns, places=None):
    text = io.StringIO()
    records = [(number, *cells) for number, cells in enumerate(zip(*columns.values(), strict=True))]
    csv.writer(text).writerows([("id", *columns), *records[places or slice(None)]])
    return text.getvalue()


def is_given_back(value, text):
    if value is None or isinstance(value, str):
        return value == text or (value is None and text in NULL_WORDS)
    if isinstance(value, bool):
        return str(value).lower() == text
    if isinstance(value, datetime):
        written = datetime.fromisoformat(text)
        return value == written and len(text) < len("2026-01-31 10:00:00.123456789")
    if isinstance(value, date):
        return value.isoformat() == text
    if text in ("007", "+1", "12E3"):
        return False
    return text == "NaN" if math.isnan(value) else Decimal(str(value)) == Decimal(text)


@pytest.mark.parametrize("seed", range(3))
def test_a_table_takes_all_records_of_its_files_and_gives_every_value_back(db, write, seed):
    r, columns = random.Random(seed), {}
    for number in range(120):
        kind = r.choice(KINDS)
        columns[f"c{number}"] = values = [kind(r) for _ in range(60)]
        for _ in range(r.choice([0, 1, 1, 2])):
            values[r.randrange(60)] = r.choice(STRAYS)
    files = [write(f"{n}.csv", as_csv(columns, part)) for n, part in enumerate([slice(58), slice(58, None)])]
    report = db.load(*files, into="t", infer=True)
    assert (report.read, report.affected) == (60, 60)
    found = rows(db)
    for name, texts in columns.items():
        assert [text for row, text in zip(found, texts, strict=True) if not is_given_back(row[name], text)] == []
    assert {name for name, type_ in types(db).items() if type_ == "string"} == set(report.text_columns)
    assert len(set(types(db).values())) > 7


def test_json_values_come_back_at_any_depth(db, write):
    pairs = {
        "tiny": ("1.5", "1e-400"),
        "word": ("1", '"NA"'),
        "blank": ('"2026-01-31"', '""'),
        "deep": ('{"a":[1e-300]}', '{"a":[0.12345678901234567891]}'),
        "twice": ('{"a":1}', '{"a":1,"a":2}'),
        "mixed": ("[1]", "2"),
        "plain": ('{"a":[1e-300]}', '{"a":[2.5]}'),
    }
    lines = [f'{{"id":{n},{",".join(f"{json.dumps(k)}:{v[n]}" for k, v in pairs.items())}}}' for n in (0, 1)]
    report = db.load(write("in.jsonl", "\n".join(lines)), into="t", infer=True)
    assert rows(db)[1] == {
        "id": 1,
        "tiny": "1e-400",
        "word": "NA",
        "blank": "",
        "deep": {"a": ["0.12345678901234567891"]},
        "twice": '{"a":1,"a":2}',
        "mixed": "2",
        "plain": {"a": [2.5]},
    }
    assert set(report.text_columns) == {"tiny", "word", "blank", "deep.a", "twice", "mixed"}


@pytest.mark.parametrize(
    ("values", "shown", "count", "typed"),
    [
        (["1", "-", "3"], '"-"', 1, 1),
        (["1", "<=5", "3"], '"<=5"', 1, 1),
        (["13-Mar-11", "14-Mar-11"], "two digits", 2, date(2011, 3, 13)),
        (["01/02/2026 10:30", "03/02/2026 11:00"], "day or the month", 2, datetime(2026, 2, 1, 10, 30)),
        (["1,250", "2,500"], "fraction or thousands", 2, 1250),
        (["2026-01-31 10:00", "2026-01-31T10:00Z"], "offset", 1, datetime(2026, 1, 31, 10, tzinfo=UTC)),
        (["1", "007"], '"007"', 0, None),
        (["1.5", "1e-400"], '"1e-400"', 0, None),
    ],
)
def test_the_report_says_what_stood_in_the_way_and_what_would_type_a_column(db, write, values, shown, count, typed):
    source = write("in.csv", as_csv({"v": values}))
    report = db.load(source, into="t", infer=True)
    obstacle = report.text_columns["v"]
    assert ([row["v"] for row in rows(db)], len(obstacle.options)) == (values, count)
    assert shown in obstacle.reason and f"Kept as text: v, because {obstacle.reason}" in str(report)
    for number, option in enumerate(obstacle.options):
        flag, value = shlex.split(option.replace("--null=", "--null ").replace("ZONE", "UTC"))
        db.load(source, into=f"u{number}", infer=True, **{flag[2:].replace("-", "_"): value})
        assert types(db, f"u{number}")["v"] != "string"
    assert not count or rows(db, "u0")[0]["v"] == typed


@pytest.mark.parametrize(("limit", "typed", "rejects"), [(None, 0, 1), (1, 0, 1), (3, 3, 3), ("20%", 2, 2), (9, 4, 5)])
def test_rejects_are_traded_for_types_only_within_a_given_limit(db, write, limit, typed, rejects):
    columns = {
        name: ["x" if row in bad else "1" for row in range(9)]
        for name, bad in zip("abcd", [[0], [0], [1], [2, 3]], strict=True)
    }
    report = db.load(write("in.csv", as_csv(columns) + "short\n"), into="t", infer=True, max_rejects=limit)
    assert (list(types(db).values()).count("int64") - 1, report.input_rejected) == (typed, rejects)


def test_times_are_typed_as_the_converters_read_them(db, write):
    columns = {
        "stamp": ["1767225600", "1767225601"],
        "count": ["1767225600", "1767225601"],
        "db2": ["2026-01-05-12.30.45.123456", "2026-01-05-00.00.00.000000"],
        "zoned": ["2026-01-05 12:30:00 Europe/Berlin", "2026-01-05T12:30:00Z"],
        "skipped": ["2026-03-29 02:30:00", "2026-01-05T12:30:00Z"],
    }
    options = {"timestamp_format": "stamp=epoch", "timezone": "Europe/Berlin"}
    assert db.load(write("in.csv", as_csv(columns)), into="t", infer=True, **options).affected == 2
    assert list(rows(db)[0].values())[1:] == [
        datetime(2026, 1, 1, tzinfo=UTC),
        1767225600,
        datetime(2026, 1, 5, 12, 30, 45, 123456),
        datetime(2026, 1, 5, 11, 30, tzinfo=UTC),
        "2026-03-29 02:30:00",
    ]


def test_amounts_are_typed_only_where_nothing_is_lost(db, write):
    columns = {"debit": ["(33.50)", "17.25-"], "price": ["$5", "$6"], "note": ["(1)", "2"], "big": ["1.5", "2,074.54"]}
    report = db.load(write("in.csv", as_csv(columns)), into="t", infer=True)
    assert rows(db)[1] == {"id": 1, "debit": Decimal("-17.25"), "price": "$6", "note": "2", "big": Decimal("2074.54")}
    assert '"$5"' in report.text_columns["price"].reason and '"(1)"' in report.text_columns["note"].reason


def test_external_tables_and_new_fields_follow_the_same_rule(db, write):
    columns = {"n": ["1"] * 99 + ["<5"], "day": ["01/02/2026"] * 100, "x": ["1.5"] * 99 + ["NaN"]}
    source = write("in.csv", as_csv(columns))
    db.sql(f"CREATE EXTERNAL TABLE e STORED AS csv LOCATION '{source}'; CREATE TABLE t (id BIGINT)")
    report = db.load(source, into="t", new_fields="add")
    assert types(db) == types(db, "e") == {"id": "int64", "n": "string", "day": "string", "x": "double"}
    assert (len(rows(db, "e")), report.affected, set(report.text_columns)) == (100, 100, {"n", "day"})


@pytest.mark.parametrize(
    ("text", "titles", "loaded"),
    [
        ("Account;12\nOwner;Ada\n\nid;a;b;c;d\n1;2;3;4;5\n2;3;4;5;6\n3;4;5;6;7\n", 3, 3),
        ("id,a,,,\n1,x,,,\n2,y,,,\nh,i,j,k,l\nm,n,o,p,q\n", 0, 4),
        ("1,x,,,\na,b,c,d,e\nf,g,h,i,j\n", 0, 3),
        ("id,a,\n" + "1,2,\n" * 60 + "1,2,3\n", 0, 61),
    ],
)
def test_no_line_that_looks_like_a_record_is_skipped(db, write, text, titles, loaded):
    report = db.load(write("in.csv", text), into="t", infer=True)
    assert (report.title_lines, report.affected, report.input_rejected) == (titles, loaded, 0)


def test_a_repeated_header_costs_no_type(db, write):
    report = db.load(write("in.csv", "id,n\n1,2\nid,n\n3,4\n"), into="t", infer=True)
    assert (rows(db), report.input_rejected) == ([{"id": 1, "n": 2}, {"id": 3, "n": 4}], 1)


@pytest.mark.parametrize(
    ("path", "options", "records", "hints"),
    [
        ("fivethirtyeight/drug-use-by-age.csv", {}, 17, {"cocaine-frequency": ("--null=-",), "age": ()}),
        (
            "german-regionalstatistik/11111-01-01-4.csv",
            {"encoding": "latin-1", "skip": 6},
            526,
            {"column_4": ("--null=-",)},
        ),
        ("jskos-jsonl/aadgenres-concepts.ndjson", {}, 274, {}),
    ],
)
def test_public_files_load_whole_without_help(db, corpus, path, options, records, hints):
    report = db.load(corpus / path, into="t", infer=True, **options)
    assert report.affected >= records
    assert {cause.error_name for cause in report.causes} <= {"FIELD_COUNT"}
    assert {name: report.text_columns[name].options for name in hints} == hints


def test_typed_files_that_disagree_get_a_column_that_holds_both(db, tmp_path):
    pq.write_table(pa.table({"id": [1], "n": [2**53 + 1], "s": [7]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"id": [2], "n": [0.5], "s": ["x"]}), tmp_path / "2.parquet")
    db.load(tmp_path / "1.parquet", tmp_path / "2.parquet", into="t", infer=True)
    assert rows(db) == [{"id": 1, "n": "9007199254740993", "s": "7"}, {"id": 2, "n": "0.5", "s": "x"}]


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ("\\N\x01bob\n1\x01ann\n2\x01cy\n", "hive"),
        ("NaN\tbob\n1.5\tann\n2\tcy\n", "postgres"),
        ("x\ty\t5\n1\t2\t3\n4\t5\t6\n", "postgres"),
        ("NA,bob,1\n1,ann,2\n2,cy,3\n", None),
        ("..,bob,1\n1,ann,2\n2,cy,3\n", None),
        ("bob,$5.00\nann,$3\ncy,$4\n", None),
        ("bob,31-JAN-2026\nann,01-FEB-2026\ncy,02-FEB-2026\n", None),
    ],
)
def test_a_first_record_is_not_lost_as_a_header(db, write, text, dialect):
    report = db.load(write("in.txt", text), into="t", infer=True, dialect=dialect)
    assert (report.affected, db.sql("FROM t").column_names[0]) == (3, "column_1")


@pytest.mark.parametrize("dialect", [None, "spark"])
def test_a_last_field_that_is_first_filled_late_gets_a_column_without_a_header(db, write, dialect):
    report = db.load(write("in.csv", "1,a,\n" * 60 + "2,b,late\n"), into="t", infer=True, dialect=dialect)
    assert (report.affected, db.sql("SELECT max(column_3) AS v FROM t")["v"].to_pylist()) == (61, ["late"])


@pytest.mark.parametrize(("text", "name"), [(",city\n0,Rome\n1,Oslo\n", "city"), ("S1,S2\nS3,S4\nS5,S6\n", "S2")])
def test_a_header_may_have_an_unnamed_index_or_names_like_its_values(db, write, text, name):
    report = db.load(write("in.csv", text), into="t", infer=True)
    assert (report.affected, db.sql("FROM t").column_names[1]) == (2, name)
