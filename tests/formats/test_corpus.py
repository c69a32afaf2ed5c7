"""Public files from many writers, against the facts that come with them."""

import csv
import gzip
import json
import re
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import bulkfence


def scan(db, path, format_, columns="", properties="", **options):
    db.sql(f"""DROP TABLE IF EXISTS t;
        CREATE EXTERNAL TABLE t {columns} STORED AS {format_} LOCATION '{path}' {properties}""")
    return db.scan("t", **options).to_arrow()


def facts(folder):
    """(file, rows, columns, a column, its sum) for each line of SOURCE.txt that gives them."""
    for line in (folder / "SOURCE.txt").read_text().splitlines():
        if found := re.match(
            r"(\S+\.\w+): (?:codec \w+, )?rows (\d+)(?:, columns (\d+))?(?:, sum\(\"(.+?)\"\) = ([-\d.]*\d))?", line
        ):
            yield folder / found[1], int(found[2]), found[3] and int(found[3]), found[4], found[5]


@pytest.mark.parametrize(("name", "format_"), [("parquet-testing", "parquet"), ("orc", "orc"), ("avro", "avro")])
def test_rows_columns_and_sums(db, corpus, name, format_):
    listed = list(facts(corpus / name))
    assert {entry[0] for entry in listed} == set((corpus / name).glob(f"*.{format_}"))
    for path, rows, columns, column, total in listed:
        if path.name in ("int96_from_spark.parquet", "nested_structs.rust.parquet"):
            continue
        table = scan(db, path, format_)
        assert (len(table), table.num_columns) == (rows, columns or 3), path.name
        if column:
            assert sum(table[column].drop_null().to_pylist()) == Decimal(total), path.name
        in_pieces = db.scan("t", split_size=path.stat().st_size // 5).to_arrow()
        assert repr(in_pieces.to_pylist()) == repr(table.to_pylist()), path.name


def test_a_timestamp_past_the_year_9999_is_named(db, corpus):
    path = corpus / "parquet-testing" / "int96_from_spark.parquet"
    with pytest.raises(bulkfence.DataMismatch, match=r"int96_from_spark.parquet, record 6, column a: BAD_DATETIME"):
        scan(db, path, "parquet")
    micros = scan(db, path, "parquet", on_error="reject")["a"].cast(pa.int64()).to_pylist()
    assert micros == [1704141296123456, 1704070800000000, 253402225200000000, 1735599600000000, None]


def test_structs_with_one_timestamp_past_the_year_9999(db, corpus):
    path = corpus / "parquet-testing" / "nested_structs.rust.parquet"
    with pytest.raises(bulkfence.DataMismatch, match=r"record 1, column ul_observation_date: BAD_DATETIME"):
        scan(db, path, "parquet")
    names = db.sql("DESCRIBE t")["name"].to_pylist()
    others = db.scan("t", [name for name in names if name != "ul_observation_date"]).to_arrow()
    assert (len(others), len(names)) == (1, 36)


@pytest.mark.parametrize("name", ["delta_binary_packed", "delta_byte_array", "delta_encoding_required_column"])
def test_parquet_values(db, corpus, name):
    table = scan(db, corpus / "parquet-testing" / f"{name}.parquet", "parquet")
    with open(corpus / "parquet-testing" / f"{name}_expect.csv", newline="") as file:
        expected = list(csv.reader(file))[1:]
    assert [["" if value is None else str(value) for value in row.values()] for row in table.to_pylist()] == expected


def comparable(value, like):
    """Our value in the form that ORC's expected files give it."""
    if isinstance(value, dict):
        return {key: comparable(member, like[key]) for key, member in value.items()}
    if isinstance(value, list):
        items = [{"key": member[0], "value": member[1]} if isinstance(member, tuple) else member for member in value]
        return [comparable(member, other) for member, other in zip(items, like, strict=True)]
    if isinstance(value, datetime):
        return like if value == datetime.fromisoformat(like) else value
    if isinstance(value, float | Decimal):
        return like if float(value) == pytest.approx(float(like), rel=1e-6) else value
    return list(value) if isinstance(value, bytes) else str(value) if isinstance(value, date) else value


def test_orc_values(db, corpus):
    for expected in sorted((corpus / "orc" / "expected").iterdir()):
        rows = scan(db, corpus / "orc" / expected.name.replace(".jsn.gz", ".orc"), "orc", split_size=20_000).to_pylist()
        right = [json.loads(line) for line in gzip.decompress(expected.read_bytes()).splitlines()]
        assert comparable(rows, right) == right, expected.name


def test_avro_values(db, corpus):
    right = scan(db, corpus / "avro" / "weather.json", "jsonl", "(station VARCHAR, time BIGINT, temp INT)").sort_by(
        "time"
    )
    assert pc.sum(right["temp"]).as_py() == 200
    for path in (corpus / "avro").glob("*.avro"):
        assert scan(db, path, "avro", split_size=100).sort_by("time") == right, path.name


def test_fixed_width_weather(db, corpus):
    source = (corpus / "tmy2" / "SOURCE.txt").read_text()
    fields = re.findall(r"^(\d+-\d+) .*: sum (\d+), min (-?\d+), max (\d+)$", source, re.MULTILINE)
    columns = ", ".join(f"c{index} INT" for index in range(len(fields)))
    positions = ",".join(f"c{index}={field[0]}" for index, field in enumerate(fields))
    properties = f"TBLPROPERTIES ('positions' = '{positions}', 'skip' = '1')"
    table = scan(db, corpus / "tmy2" / "12839.tm2", "fixed", f"({columns})", properties, split_size="300KiB")
    assert (len(table), len(fields)) == (8760, 11)
    found = [
        tuple(str(aggregate(column).as_py()) for aggregate in (pc.sum, pc.min, pc.max)) for column in table.columns
    ]
    assert found == [field[1:] for field in fields]


def test_nested_json_lines(db, corpus):
    path = corpus / "jskos-jsonl" / "aadgenres-concepts.ndjson"
    columns = """(uri VARCHAR, notation ARRAY<VARCHAR>, prefLabel STRUCT<de VARCHAR>,
        definition MAP<VARCHAR, ARRAY<VARCHAR>>, broader ARRAY<STRUCT<uri VARCHAR>>)"""
    table = scan(db, path, "jsonl", columns)
    assert table["prefLabel"][0].as_py() == {"de": "Adressbuch"}
    counts = db.sql("SELECT count(DISTINCT uri), count(definition), count(broader), sum(len(broader)) FROM t")
    assert [column[0].as_py() for column in counts.columns] == [274, 181, 61, 61]
    assert table["notation"].to_pylist() == [json.loads(line)["notation"] for line in path.read_text().splitlines()]
