"""What an editor, a type checker and a notebook make of the client."""

import subprocess
import sys
from datetime import date, timedelta
from decimal import Decimal

import polars as pl
import pytest

import bulkfence
from support.commands import EXAMPLES

PROGRAM = """\
from datetime import timedelta
from pathlib import Path
import bulkfence

db = bulkfence.connect("home", engines=2, engine_memory="1GiB")
report = db.load("a.csv", into="t", mode="upsert", ddl=Path("t.sql"), max_rejects="1%", null=["-"], min_age=timedelta(1))
db.load(job="a.yaml", var={"n": 1}, set={"a": ":b"}, groups=[{"when": "true", "missing_rows": "ignore"}])
count: int = report.affected + len(db.status(table="t", state="failed")) + db.scan("t").to_polars().height
db.load("a.csv", into="t", mode="upsrt")  # wrong
db.load("a.csv", into="t", max_reject=1)  # wrong
db.load("a.csv", into="t", skip="one")  # wrong
bulkfence.connect(engine=2)  # wrong
"""


@pytest.mark.cluster
def test_a_type_checker_catches_wrong_keywords_and_no_right_one(write, tmp_path):
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", write("program.py", PROGRAM).name]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    flagged = {int(line.split(":")[1]) for line in printed.splitlines() if ": error:" in line}
    assert flagged == {number for number, line in enumerate(PROGRAM.splitlines(), 1) if "# wrong" in line}, printed


@pytest.fixture
def report(db):
    return db.load(EXAMPLES / "orders.csv", into="orders", ddl=EXAMPLES / "orders.sql", load_id="first")


def test_a_report_prints_its_summary_with_the_next_step_in_python(report):
    assert str(report).startswith("Loaded 9 of 12 records into orders") and str(report).endswith(
        "db.resubmit('first', files)"
    )
    assert repr(report) == "<Report first: committed, table 'orders', 12 read, 9 affected, 3 rejected>"


def test_a_notebook_gets_a_sources_values_as_text(db, write):
    db.sql("CREATE TABLE t (id INT)")
    page = db.load(write("a.csv", "id\n1\n</pre><script>\n"), into="t")._repr_html_()
    assert "&lt;script&gt;" in page and page.count("<") == 2


def test_a_scan_prints_without_reading_and_becomes_a_polars_frame(report, db, connect):
    with connect(db.home) as other:
        scan = other.scan("orders", columns=["unit_price", "shipped_on"], where="quantity > 500")
        heading, *columns, _ = repr(scan).splitlines()
        assert other._attached is None
        assert heading.startswith("Scan of orders where quantity > 500 (1 file, ")
        assert [line.split() for line in columns] == [["unit_price", "DECIMAL(8,2)"], ["shipped_on", "DATE"]]
        assert scan.to_polars().rows() == [(Decimal("1.05"), date(2026, 1, 6))]
        assert other.scan("orders", columns=["quantity"], limit=0).to_polars().schema == {"quantity": pl.Int32}


def test_a_timedelta_serves_as_a_length_of_time(db, write):
    db.sql("CREATE TABLE t (id INT)")
    assert [file.state for file in db.load(write("a.csv", "id\n1\n"), into="t", min_age=timedelta(hours=1)).files] == [
        "waiting"
    ]


def test_a_misspelt_setting_gets_a_suggestion():
    with pytest.raises(bulkfence.Refused, match="Did you mean engine_memory"):
        bulkfence.connect(engine_memroy="1GiB")


def test_a_report_prints_after_the_working_directory_has_gone(report, tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert f"Correct the files in {tmp_path}/warehouse/loads/first/" in str(report)
