import sys
from pathlib import Path

import pytest

import bulkfence

pytestmark = pytest.mark.cluster

SERDES = """
import pickle

import bulkfence
from pipe_helpers import SEPARATOR


class Pipes(bulkfence.SerDe):
    def deserialize(self, record):
        if record == b"boom":
            raise RuntimeError("no such luck")
        number, name = record.decode().split(self.options.get("separator", SEPARATOR))
        return {"ID": number, "name": name}

    def serialize(self, row):
        return self.options.get("separator", SEPARATOR).join([str(row["id"]), row["name"].upper()]).encode()


class Pickles(bulkfence.SerDe):
    def read(self, stream):
        yield from pickle.load(stream)

    def write(self, stream, batches):
        rows = [row for batch in batches for row in batch.to_pylist()]
        pickle.dump([*rows[:1], pa.RecordBatch.from_pylist(rows[1:], self.schema)], stream)


import pyarrow as pa
"""


@pytest.fixture(autouse=True)
def serdes(write, tmp_path, monkeypatch):
    write("my_serdes.py", SERDES)
    write("pipe_helpers.py", "SEPARATOR = '|'")
    monkeypatch.chdir(tmp_path)
    yield
    assert "my_serdes" not in sys.modules, "a SerDe is imported only inside engines"


def create(db, serde, more=""):
    db.sql(f"CREATE EXTERNAL TABLE t (id INT, name VARCHAR) ROW FORMAT SERDE 'my_serdes:{serde}' {more}")


def test_lines(db):
    create(db, "Pipes", "WITH SERDEPROPERTIES ('separator' = '~')")
    db.sql("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    assert [path.read_bytes() for path in Path(db.home).rglob("*.dat")] == [b"1~A\n2~B\n"]
    assert db.scan("t", ["name"], where="id = 2", split_size=3).to_arrow().to_pylist() == [{"name": "B"}]


def test_whole_files(db):
    create(db, "Pickles", "TBLPROPERTIES ('compression' = 'gzip')")
    db.sql("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, NULL); CREATE TABLE copy (id INT, name VARCHAR NOT NULL)")
    assert db.scan("t").to_arrow().to_pydict() == {"id": [1, 2, 3], "name": ["a", "b", None]}
    report = db.load(list(Path(db.home).rglob("*.dat.gz")), into="copy", format="my_serdes:Pickles")
    assert Path(report.bad_files[0].sql_bad).read_text() == '{"id":3,"name":null}\n'


def test_a_value_error_rejects_its_record(db, write):
    db.sql("CREATE TABLE t (id INT, name VARCHAR)")
    report = db.load(write("in.txt", "1|a\nno pipe\nx|c\n4|d"), into="t", format="my_serdes:Pipes")
    assert Path(report.bad_files[0].input_bad).read_text() == "no pipe\nx|c\n"
    first, second = db.scan("t_e1").to_arrow().to_pylist()
    assert (first["ErrorName"], "not enough values" in first["Message"], second["ErrorField"]) == (
        "BAD_RECORD",
        True,
        "id",
    )


def test_any_other_exception_fails_only_its_own_request(db, write):
    engines = {engine.pid for engine in db.engines() if engine.state == "healthy"}
    create(db, "Pipes", f"LOCATION '{write('lake/in.txt', 'boom').parent}'")
    with pytest.raises(bulkfence.AccessFailed, match=r"SQL5105N: .*in\.txt: RuntimeError: no such luck") as raised:
        db.scan("t").to_arrow()
    assert "in deserialize" in db.log(raised.value.log_id).traceback
    with pytest.raises(bulkfence.AccessFailed, match="AttributeError"):
        db.sql("INSERT INTO t VALUES (1, NULL)")
    write("lake/in.txt", "1|a")
    assert len(db.scan("t").to_arrow()) == 1
    assert engines <= {engine.pid for engine in db.engines() if engine.state == "healthy"}


def test_edited_code_reaches_engines_that_have_the_old(db, write):
    create(db, "Pipes", f"LOCATION '{write('in.txt', '1|a;2')}'")
    assert db.scan("t").to_arrow()["name"].to_pylist() == ["a;2"]
    write("pipe_helpers.py", "SEPARATOR = '|a;'")
    assert db.scan("t").to_arrow()["name"].to_pylist() == ["2"]


def test_a_serde_that_is_nowhere(db, write):
    db.sql(f"CREATE EXTERNAL TABLE t (id INT) ROW FORMAT SERDE 'nowhere:Nothing' LOCATION '{write('in.txt', '1')}'")
    with pytest.raises(bulkfence.AccessFailed, match="No module named 'nowhere'"):
        db.scan("t").to_arrow()
