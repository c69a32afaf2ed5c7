"""No value is changed on a guess."""

import io
import json
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bulkfence
from bulkfence import Refused


def rows(db, query="FROM t ORDER BY id"):
    return [tuple(row.values()) for row in db.sql(query).to_pylist()]


def column(db, name):
    return [value for (value,) in rows(db, f"SELECT {name} FROM t ORDER BY id")]


def test_a_value_that_its_column_rejects_is_no_evidence_now_or_later(db, write):
    db.sql("CREATE TABLE t (id INT, qty INT, kg DECIMAL(9,3))")
    db.load(write("a.csv", 'id,qty,kg\n1,2,1.250\n2,"1,5",2.500\n'), into="t")
    db.load(write("b.csv", "id,qty,kg\n3,1,3.125\n"), into="t")
    assert column(db, "kg") == [Decimal("1.25"), Decimal("3.125")]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("far", [0, 20_000])
def test_one_stray_comma_never_makes_a_point_a_thousands_mark(db, write, delimiter, far):
    db.sql("CREATE TABLE t (id INT, kg DECIMAL(9,3))")
    lines = ["id|kg", '1|"1,5"', *["2|7"] * far, "3|1.250", "4|2.500"]
    with pytest.raises(Refused, match=r"1\.250.*--decimal-separator"):
        db.load(write("a.csv", "\n".join(lines).replace("|", delimiter)), into="t")


@pytest.mark.parametrize("earlier", [["id;n\n1;1.234,5", "id,n\n2,1234.5"], ['id,n\n1,"1.234,5"\n2,"0,5"']])
def test_memory_never_makes_thousands_between_commas(db, write, earlier):
    db.sql("CREATE TABLE t (id INT, n DECIMAL(9,3))")
    for number, text in enumerate([*earlier, "id,n\n3,1.250"]):
        db.load(write(f"{number}.csv", text), into="t")
    assert column(db, "n")[-1] == Decimal("1.25")


def test_memory_settles_a_file_and_the_report_says_so(db, shell, write):
    db.sql("CREATE TABLE t (id INT, day DATE, n DOUBLE)")
    first = shell.json("load", write("1.csv", "id;day;n\n1;31/01/2026;0,5\n"), "--into", "t")
    assert first["spellings"] == {
        "day": [{"spelling": "day first", "settled_by": "values", "files": 1}],
        "n": [{"spelling": "decimal comma", "settled_by": "values", "files": 1}],
    }
    summary = shell.run("load", write("2.csv", "id;day;n\n2;01/02/2026;1,234\n"), "--into", "t").stdout
    assert "Spellings: day: day first (as in earlier loads); n: decimal comma (as in earlier loads)." in summary
    assert rows(db)[1] == (2, date(2026, 2, 1), 1.234)
    with pytest.raises(Refused, match="--date-format"):
        db.load(write("3.csv", "id|day|n\n3|01/02/2026|1\n"), into="t")


def test_memory_gives_way_to_what_a_file_shows_far_from_its_start(db, write):
    db.sql("CREATE TABLE t (id INT, day DATE)")
    db.load(write("1.csv", "id,day\n0,31/01/2026\n"), into="t")
    db.load(write("2.csv", "id,day\n" + "1,01/02/2026\n" * 20_000 + "2,01/31/2026\n" * 500), into="t")
    assert rows(db, "SELECT DISTINCT day FROM t WHERE id = 1") == [(date(2026, 1, 2),)]


def test_a_packed_date_starts_with_its_year_unless_the_format_says_otherwise(db, write):
    db.sql("CREATE TABLE t (id INT, day DATE)")
    db.load(write("1.csv", "id,day\n1,31/01/2026\n2,20110315\n3,20111315\n4,30012026\n"), into="t")
    db.load(write("2.csv", "id,day\n5,31/01/26\n6,20110315\n7,260131\n"), into="t", date_format="%d/%m/%y")
    db.load(write("3.csv", "id,day\n8,20110315\n"), into="t", date_format="%d%m%Y")
    assert {id_: str(day) for id_, day in rows(db)} == {
        1: "2026-01-31",
        2: "2011-03-15",
        4: "2026-01-30",
        5: "2026-01-31",
        6: "2011-03-15",
        8: "0315-11-20",
    }


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_a_key_that_a_json_file_lacks_throughout_is_a_missing_column(db, write, key):
    db.sql(f"CREATE TABLE t (id INT {key}, n INT DEFAULT 7, note VARCHAR)")
    lacks_both = write("1.jsonl", '{"id":1}\n{"id":2,"n":"x"}\n')
    with pytest.raises(Refused, match=r"no field for note.*--allow-missing"):
        db.load(lacks_both, into="t")
    assert db.load(lacks_both, into="t", allow_missing=True).input_rejected == 1
    late = "".join(f'{{"id":{id_}}}\n' for id_ in range(3, 20_000)) + '{"id":20000,"n":null,"note":"x"}'
    db.load(write("2.jsonl", late), into="t")
    assert rows(db, "SELECT n, count(*) FROM t GROUP BY n ORDER BY n") == [(7, 1), (None, 19_998)]


@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize("keys", [("firstName", "first_name"), ("first_name", "First Name")])
def test_a_json_key_may_change_its_spelling(db, write, keys, count):
    db.sql("CREATE TABLE t (id INT, first_name VARCHAR)")
    records = [{"id": 1, keys[0]: "a"}] * count + [{"id": 2, keys[1]: "b", "late": 1}]
    report = db.load(write("in.jsonl", "\n".join(map(json.dumps, records))), into="t")
    assert (column(db, "first_name"), report.left_out_fields) == (["a"] * count + ["b"], ["late"])


@pytest.mark.parametrize(
    "bad", ['{"id":2,"body":"x",', '{"id":"two","body":"x"}', '{"body":"x"}', '{"id":-1,"body":"x"}']
)
@pytest.mark.parametrize("step", [1, -1])
def test_a_rejected_line_brings_no_column_into_an_upsert(db, write, bad, step):
    db.sql(
        "CREATE TABLE t (id INT PRIMARY KEY CHECK (id > 0), city VARCHAR, body VARCHAR); INSERT INTO t VALUES (1, 'Lyon', 'kept')"
    )
    db.load(write("in.jsonl", "\n".join(['{"id":1,"city":"Nice"}', bad][::step])), into="t", mode="upsert")
    assert rows(db) == [(1, "Nice", "kept")]


def resubmit_corrected(db, report, old, new):
    bad_file = Path(report.bad_files[-1].input_bad)
    bad_file.write_bytes(bad_file.read_bytes().replace(old, new))
    db.resubmit(report.load_id, bad_file)


def test_a_resubmitted_json_record_lacks_only_what_its_file_lacked(db, write):
    db.sql("CREATE TABLE t (id INT, n INT DEFAULT 7, m INT DEFAULT 8)")
    resubmit_corrected(db, db.load(write("in.jsonl", '{"id":1,"n":1}\n{"id":"x"}\n'), into="t"), b'"x"', b"2")
    assert rows(db) == [(1, 1, 8), (2, None, 8)]


@pytest.mark.parametrize("format_", ["parquet", "avro"])
def test_a_resubmitted_binary_record_has_the_values_of_its_neighbours(db, write, format_):
    db.sql("CREATE TABLE t (id INT, name VARCHAR, raw VARBINARY, tags ARRAY<VARCHAR>, ratio DOUBLE)")
    records = [{"id": id_, "name": b"Bo", "raw": "text", "tags": [b"a"], "ratio": 0.1} for id_ in ("1", "x")]
    data = io.BytesIO()
    if format_ == "parquet":
        table = pa.Table.from_pylist(records)
        pq.write_table(table.set_column(4, "ratio", table["ratio"].cast(pa.float32())), data)
    else:
        types = ["string", "bytes", "string", {"type": "array", "items": "bytes"}, "float"]
        fields = [{"name": name, "type": type_} for name, type_ in zip(records[0], types, strict=True)]
        fastavro.writer(data, {"type": "record", "name": "r", "fields": fields}, records)
    resubmit_corrected(db, db.load(write(f"in.{format_}", data.getvalue()), into="t"), b'"x"', b'"2"')
    first, second = rows(db)
    assert (second[1:], second[1:4]) == (first[1:], ("Bo", b"text", ["a"]))


def test_a_reject_is_read_in_its_own_sources_order_or_refused(db, write):
    db.sql("CREATE TABLE t (id INT, day DATE)")
    sources = (
        write("a.csv", "id,day\n1,31/01/2026\nx,01/02/2026\n"),
        write("b.csv", "id,day\n3,01/31/2026\nx,03/04/2026\n"),
    )
    report = db.load(sources, into="t")
    with pytest.raises(Refused, match="day or the month first"):
        db.resubmit(report.load_id, write("fixed.csv", "id,day\n4,03/04/2026\n"))
    with pytest.raises(Refused, match="day or the month first"):
        db.resubmit(report.load_id, write("2-b.csv/mixed.csv", "id,day\n4,03/04/2026\n5,30/01/2026\n6,31/01/2026\n"))
    db.resubmit(report.load_id, write("plain.csv", "id,day\n5,2026-05-06\n"), force=True)  # it corrects no reject
    resubmit_corrected(db, report, b"x", b"4")
    assert column(db, "day")[2:] == [date(2026, 3, 4), date(2026, 5, 6)]


def test_fixed_width_text_that_no_field_covers_is_reported(db, write):
    db.sql("CREATE TABLE t (id INT, name VARCHAR)")
    report = db.load(write("a.txt", "001abc002def\n"), into="t", positions="id=1-3,name=4-6")
    assert report.left_out_fields == ["characters from 7"]
    report = db.load(write("b.txt", "1 x abc  \n"), into="t", positions="id=1,name=5-7")
    assert report.left_out_fields == ["characters 2-4"]


def test_a_limit_does_not_reach_below_a_window(db):
    db.sql("CREATE TABLE t (x INT); INSERT INTO t VALUES (1), (2), (3), (4)")
    assert rows(db, "SELECT * REPLACE (sum(x) OVER () AS x) FROM t LIMIT 2") == [(10,), (10,)]
    assert rows(db, "SELECT t.* REPLACE (count(*) OVER () AS x) FROM t LIMIT 1") == [(4,)]


def test_a_json_string_stays_a_string_in_a_json_column(db, write, postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    values = ["12", 12, "true", 'a "b"', {"k": "12"}, None]
    with postgres.connect() as connection:
        connection.execute("CREATE TABLE documents (id int, doc jsonb, plain json)")
        db.sql(f"CREATE TABLE t USING postgres LOCATION '{postgres.url}?table=documents'")
        lines = (json.dumps({"id": id_, "doc": value, "plain": value}) for id_, value in enumerate(values))
        db.load(write("in.jsonl", "\n".join(lines)), into="t")
        statement = "INSERT INTO t VALUES (:id, :payload, '[' || :doc || ']')"
        source, fields = (
            write("more.jsonl", '{"id":9,"payload":"12","doc":"12"}'),
            "id INT, payload VARCHAR, doc VARCHAR",
        )
        db.load(source, into="t", fields=fields, groups=[{"statements": statement}])
        found = connection.execute("SELECT doc, plain FROM documents ORDER BY id").fetchall()
    assert found == [*((value, value) for value in values), ("12", [12])]


COLUMNS = ("id", "qty", "kg", "day", "note")
SPOILERS = {
    "id": ["x", "1,5", "0,5", ""],
    "qty": ["1,5", "1.5", "1.234,5", "99999999999"],
    "kg": ["1,5", "1.5", "0,125", "0.125", "1,250", "1.250", "1,234.5", "1.2.3", "x"],
    "day": ["20110315", "01/31/2026", "31/01/2026", "31/01/26", "2026-02-30", "13.01.2026", "x"],
}


def any_records(draw, count):
    """As text, mostly of values that can be read in two ways. At least two show the order of the dates."""
    mark, pattern = draw.choice(".,"), draw.choice(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y-%m-%d"])
    clear = set(draw.sample(range(count), draw.choice([0, 0, 0, 1, 2, 3, count])))
    late = set(draw.sample(range(count), draw.choice([2, 3, count])))
    return [
        {
            "id": str(id_),
            "qty": str(draw.randrange(100)),
            "kg": f"{draw.randrange(1, 999)}{mark}{'5' if id_ in clear else '250'}",
            "day": (date(2026, 1, 2) + timedelta(draw.randrange(10) + 12 * (id_ in late))).strftime(pattern),
            "note": f"n{id_}",
        }
        for id_ in range(count)
    ]


def as_file(records, format_, delimiter):
    if format_ == "jsonl":
        return [json.dumps(record) for record in records], {}
    if format_ == "fixed":
        positions = {name: f"{12 * at + 1}-{12 * at + 12}" for at, name in enumerate(COLUMNS)}
        return ["".join(value.ljust(12) for value in record.values()) for record in records], {"positions": positions}
    return [delimiter.join(f'"{value}"' for value in record.values()) for record in records], {}


@pytest.mark.parametrize("mode", ["insert", "upsert", "update", "delete", "replace"])
@pytest.mark.parametrize("format_", ["csv", "fixed", "jsonl"])
def test_spoiling_one_record_changes_no_other(db, write, format_, mode, effort, draw):
    tables, compared = iter(range(1 << 30)), 0

    def outcome(lines, options):
        """The table's rows by key, or None if the load is refused."""
        name = f"t{next(tables)}"
        db.sql(f"CREATE TABLE {name} (id INT PRIMARY KEY, qty INT, kg DECIMAL(12,3), day DATE, note VARCHAR)")
        if mode != "insert":
            db.sql(f"INSERT INTO {name} SELECT range, -1, -1, '2000-01-01', 'old' FROM range({len(records)})")
        header = [delimiter.join(COLUMNS)] if format_ == "csv" else []
        try:
            db.load(write(name, "\n".join(header + lines)), into=name, format=format_, mode=mode, **options)
        except (Refused, bulkfence.TooManyRejects):
            return None
        return {row["id"]: row for row in db.scan(name).to_arrow().to_pylist()}

    while compared < 3 * effort:
        records, delimiter = any_records(draw, draw.choice([4, 6, 30])), draw.choice(",;\t")
        if (before := outcome(*as_file(records, format_, delimiter))) is None:
            continue
        for name in SPOILERS:
            victim = draw.randrange(len(records))
            spoiled = [dict(record) for record in records]
            spoiled[victim][name] = draw.choice(SPOILERS[name])
            lines, options = as_file(spoiled, format_, delimiter)
            if draw.random() < 0.2:
                lines[victim] = lines[victim][: draw.randrange(14, len(lines[victim]))].rstrip('"')
            if (after := outcome(lines, options)) is not None:
                compared += 1
                others = [id_ for id_ in range(len(records)) if id_ != victim]
                assert [after.get(id_) for id_ in others] == [before.get(id_) for id_ in others], "\n".join(lines)


@pytest.mark.parametrize("format_", ["csv", "fixed", "jsonl"])
@pytest.mark.parametrize("mode", ["insert", "upsert", "update", "delete", "replace"])
def test_a_column_that_was_seen_in_two_spellings_is_never_settled_from_memory(db, write, format_, mode, effort, draw):
    kinds = [("day", "31/01/2026", "01/31/2026", "01/02/2026"), ("kg", "1.234,5", "1,234.5", "1,250")]
    for round_, (name, *spellings, unclear) in enumerate(kinds * effort):
        table = f"t{round_}"
        key = name if mode == "delete" else "id"
        db.sql(f"CREATE TABLE {table} (id INT, qty INT, kg DECIMAL(12,3), day DATE, note VARCHAR, PRIMARY KEY ({key}))")
        history = spellings + draw.choices(spellings, k=draw.randrange(3))
        draw.shuffle(history)

        def load(number, value, table=table, name=name):
            record = {"id": "1", "qty": "1", "kg": "1", "day": "2026-01-01", "note": "n", name: value}
            lines, options = as_file([record], format_, delimiter := draw.choice(";\t"))
            header = [delimiter.join(COLUMNS)] if format_ == "csv" else []
            source = write(f"{table}-{number}", "\n".join(header + lines))
            db.load(
                source, into=table, format=format_, mode=mode, max_rejects="unlimited", duplicates="load", **options
            )

        for number, value in enumerate(history):
            load(number, value)
        with pytest.raises(Refused, match=f"column {name}"):
            load("last", unclear)


@pytest.mark.parametrize("format_", ["parquet", "jsonl"])
def test_a_file_that_matches_no_column_is_an_error(db, write, format_):
    source = write(f"lake/a.{format_}", '{"x": 1}\n' * 200)
    if format_ == "parquet":
        pq.write_table(pa.table({"x": [1]}), source)
    db.sql(f"CREATE TABLE t (id INT); CREATE EXTERNAL TABLE e (id INT) STORED AS {format_} LOCATION '{source.parent}'")
    with pytest.raises(bulkfence.DataMismatch, match="no field for any column"):
        db.sql("FROM e")
    with pytest.raises(Refused, match="no field for any column"):
        db.load(source, into="t", allow_missing=True)
    if format_ == "jsonl":
        source.write_text(source.read_text() + '{"id": 1}')
        assert rows(db, "SELECT count(*), sum(id) FROM e") == [(201, 1)]


@pytest.mark.parametrize("kind", ["delta", "postgres"])
def test_json_records_that_differ_in_their_keys_need_to_be_told_what_that_means(db, write, postgres, monkeypatch, kind):
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    location = f"LOCATION '{postgres.url}?table=absent'" if kind == "postgres" else ""
    db.sql(f"""CREATE TABLE t (id INT PRIMARY KEY, a INT, b VARCHAR DEFAULT 'new', c INT) USING {kind} {location};
               INSERT INTO t VALUES (1, 1, 'old', 1), (2, 2, 'old', 2)""")
    source = write("in.jsonl", '{"id":1,"a":5}\n{"id":2,"b":null}\n{"id":3,"a":6}\n{"id":1,"b":"x"}')
    with pytest.raises(Refused, match="--absent keep"):
        db.load(source, into="t", mode="upsert")
    db.load(source, write("more.csv", "id,c\n3,7\n"), into="t", mode="upsert", absent="keep")
    assert rows(db) == [(1, 5, "x", 1), (2, 2, None, 2), (3, 6, "new", 7)]
    db.load(source, into="t", mode="update", absent="null", force=True)
    assert rows(db) == [(1, None, "x", None), (2, None, None, None), (3, 6, None, None)]


@pytest.mark.parametrize("mode", ["insert", "upsert"])
def test_the_reject_of_a_json_file_without_a_good_record_is_resubmitted_by_its_own_keys(db, write, mode):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT DEFAULT 7)")
    sources = write("1.jsonl", '{"id":1,"a":5}'), write("2.jsonl", '{"id":2,"a":"x"}')
    resubmit_corrected(db, db.load(sources, into="t", mode=mode), b'"x"', b"5")
    assert rows(db) == [(1, 5, 7), (2, 5, 7)]


def test_json_files_may_lack_keys_that_only_other_files_or_groups_use(db, write):
    db.load(write("feed/1.jsonl", '{"id":1,"n":1}'), write("feed/2.jsonl", '{"id":2}'), into="t", infer=True)
    groups = [
        {"when": "id > 5", "statements": "INSERT INTO t VALUES (:id, :n)"},
        {"statements": "INSERT INTO t (id) VALUES (:id)"},
    ]
    db.load(write("3.jsonl", '{"id":3}'), into="t", groups=groups)
    assert rows(db) == [(1, 1), (2, None), (3, None)]


def test_the_closer_of_two_json_keys_fills_the_column(db, write):
    db.sql("CREATE TABLE t (id INT, user_name VARCHAR)")
    lines = '{"_id":9,"id":1,"username":"b","user_name":"a"}\n{"_id":8,"username":"c"}'
    report = db.load(write("in.jsonl", lines), into="t")
    assert (rows(db), report.left_out_fields) == ([(1, "a"), (None, "c")], ["_id", "a second key for user_name"])


def test_remembered_points_do_not_make_a_comma_part_thousands(db, write):
    db.sql("CREATE TABLE t (id INT, kg DECIMAL(9,3))")
    db.load(write("1.tsv", "id\tkg\n1\t1.5\n"), into="t")
    with pytest.raises(Refused, match="--decimal-separator"):
        db.load(write("2.tsv", "id\tkg\n2\t1,250\n"), into="t")


def test_a_correction_is_not_read_by_a_mark_that_its_source_never_showed_in_that_form(db, write):
    db.sql("CREATE TABLE t (id INT, kg DECIMAL(9,3)); CREATE TABLE u (id INT, kg DECIMAL(9,3))")
    fixed = write("fixed.csv", "id,kg\n2,1.250\n")
    db.resubmit(db.load(write("1.csv", 'id,kg\n1,2\n2,"1,2504"\n'), into="t").load_id, fixed)
    assert column(db, "kg") == [2, Decimal("1.25")]
    with pytest.raises(Refused, match="fraction or thousands"):
        db.resubmit(db.load(write("2.csv", "id;kg\n1;0,5\nx;1,25\n"), into="u").load_id, fixed)


def test_inference_takes_no_evidence_from_text(db, write):
    db.load(write("in.csv", 'id,sizes,kg\n1,"38,40",1.250\n2,"40,42",2.500\n3,XL,3\n'), into="t", infer=True)
    assert column(db, "kg") == [Decimal("1.25"), Decimal("2.5"), 3]
