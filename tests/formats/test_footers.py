"""Lines at the end of a file that are no records, and the control totals in the last of them."""

import gzip
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

import bulkfence
from bulkfence.errors import Refused
from bulkfence.formats.text import ends
from support.reading import read

COLUMNS = "id INT, amount DECIMAL(6,2)"
TOTALS = {"control_count": 2, "control_sum": "amount=3"}
FIXED = {"positions": "id=1-2,amount=3-8,total=9-16"}


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("after", ["", "\n", "\n\n,,\n \n\x1a"])
@pytest.mark.parametrize(("name", "encoding"), [("in.csv", "utf-8"), ("in.csv.gz", "utf-8"), ("in.csv", "utf-16")])
def test_the_last_lines_are_no_records(write, draw, monkeypatch, line_end, after, name, encoding):
    monkeypatch.setattr(ends, "_FIRST_LOOK", draw.randint(1, 9))
    text = f"id,amount\n1,2.5\n2,3\n8,8\n\n9,9{after}".replace("\n", line_end).encode(encoding)
    path = write(name, gzip.compress(text) if name.endswith("gz") else text)
    result = read(path, COLUMNS, draw.choice([3, 1 << 20]), footer=3, encoding=encoding)
    assert (result.rows, result.rejects) == ([(1, Decimal("2.5")), (2, 3)], [])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('id,amount\n1,0.1\n2,0.2\n"T","0002","+000.30"\n', {}),
        ("id;amount\n1;999,50\n2;234,75\nT;2;1.234,25", {}),
        ("id;amount\n1;1000\n2;-3\nT;2;997,00\n", {}),
        ("id,amount\nx,1.005\n2,99999\n3,\n4,1,surplus\n5\nT,5,100001.005\n", {"round": True}),
        ("id,amount\nT,0,0\n", {}),
        ("\ufeffT|0|0\n", {}),
        ("id,amount\n1,2\nChecked by Ann\nT,1,2\n", {"footer": 2}),
        (" 1  2.50\n 2  1.00\n T00000200003.50\n", FIXED),
        ('{"id":1,"amount":0.1}\n{"id":2,"amount":0.2}\n{"end":true,"n":2,"sum":0.3}\n', {"format": "jsonl"}),
        ('{"id":1,"amount":2}\nT,1,2\n', {"format": "jsonl"}),
    ],
)
def test_totals_that_agree_let_the_file_load(write, text, options):
    result = read(write("in.txt", text), COLUMNS, **TOTALS, **options)
    assert result.end.records == len(text.splitlines()) - options.get("footer", 1) - text.startswith("id")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,amount\n1,2\nT,2,2\n", "it has 1 record, but its last line says 2"),
        ("id,amount\n1,2.50\nT,1,2.500000000000000000001\n", "adds up to 2.5, but its last line says 2.50+1"),
        ("id;amount\n1;1,25\n2;3,75\nT;2;5.000\n", "adds up to 5, but its last line says 5.000"),
        ("id,amount\n1,2\n2,1\n", "may lack its footer: amount adds up to 2, but field 3"),
        ("id,amount\n1,2\nT,one,2\n", "field 2 of its last line is no number. That line is: T,one,2"),
        ("id,amount\n1,2\n2,lots\nT,2,7\n", "line 3 has no number .* adds up to 2, and the last line says 7"),
        ("id,amount\n1,2\n2,x,5\nT,2,7\n", "line 3 has no number"),
        ("id,other\n1,2\nT,1,2\n", "fills no column amount"),
        ("\n", "is empty"),
    ],
)
def test_totals_that_do_not_agree_refuse_it(write, text, message):
    with pytest.raises(Refused, match=message) as caught:
        read(path := write("in.csv", text), COLUMNS, **TOTALS)
    assert caught.value.source == str(path)


def test_a_format_without_lines_has_no_footer(db, tmp_path):
    pyarrow.parquet.write_table(pa.table({"id": [1]}), path := tmp_path / "in.parquet")
    with pytest.raises(Refused, match="has no lines"):
        read(path, "id INT", footer=1)
    with pytest.raises(Refused, match="have no lines"):
        db.sql("CREATE EXTERNAL TABLE t (id INT) STORED AS parquet TBLPROPERTIES ('footer' = '1')")


def test_a_footer_that_moves_down_loads_only_the_new_records(db, write):
    db.sql(f"CREATE TABLE t ({COLUMNS})")
    first = db.load(write("in.csv", "id,amount\n1,1\nx,2\nT,2,3\n"), into="t", **TOTALS)
    bad_file = Path(first.bad_files[0].input_bad)
    assert bad_file.read_text() == "id,amount\nx,2\n"
    with pytest.raises(Refused, match="it has 3 records"):
        db.load(write("in.csv", "id,amount\n1,1\nx,2\n3,4\nT,1,4\n"), into="t", **TOTALS)
    assert db.load(write("in.csv", "id,amount\n1,1\nx,2\n3,4\nT,3,7\n"), into="t", **TOTALS).read == 1
    bad_file.write_text("id,amount\n2,2\n")
    db.resubmit(first.load_id, bad_file)
    assert db.sql("SELECT id FROM t ORDER BY id")["id"].to_pylist() == [1, 2, 3]


def test_a_footer_has_no_say_in_an_inferred_table(db, write):
    db.load(write("in.csv", "id,amount\n1,2.5\nTotal,many\n"), into="t", infer=True, footer=1)
    assert db.sql("FROM t").to_pylist() == [{"id": 1, "amount": Decimal("2.5")}]


def test_totals_are_checked_on_s3(db, bucket):
    db.sql(f"CREATE TABLE t ({COLUMNS})")
    text = b"id,amount\n" + b"1,0.01\n" * 30_000 + b"T,30000,300\n"
    for name, data in (("a.csv", text), ("b.csv.gz", gzip.compress(text.replace(b"1,0", b"2,0")))):
        bulkfence.storage.Storage().at(bucket).create(f"{bucket}/in/{name}", data)
    assert db.load(f"{bucket}/in", into="t", split_size=100_000, **TOTALS).affected == 60_000


@pytest.mark.parametrize("name", ["footer", "skip.footer.line.count"])
def test_an_external_table_skips_footers_and_writes_them(db, write, name):
    folder = write("t/old.csv", "id,amount\n1,1\n2,2\n8,8\nA line that is longer than a split\n").parent
    db.sql(f"CREATE EXTERNAL TABLE t ({COLUMNS}) STORED AS csv LOCATION '{folder}' TBLPROPERTIES ('{name}' = '2')")
    db.sql("INSERT INTO t VALUES (3, 3), (4, 4)")
    assert sorted(db.scan("t", split_size=7).to_arrow()["id"].to_pylist()) == [1, 2, 3, 4]
