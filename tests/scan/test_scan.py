import gzip
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

import bulkfence
from bulkfence.formats.base import format_of
from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.io.streams import open_content
from bulkfence.formats.source import Piece
from bulkfence.ledger.catalog import Catalog
from bulkfence.sql.pushdown import Need, Query
from bulkfence.storage import Storage
from bulkfence.tables.conditions import make_filter
from support.servers import wait_until

COUNT = 9_000_000


@pytest.fixture(scope="module")
def long_file(tmp_path_factory):
    """One compressed file, which takes several replies."""
    path = tmp_path_factory.mktemp("long") / "numbers.csv.gz"
    duckdb.sql(f"COPY (SELECT range AS id, range AS a, range AS b FROM range({COUNT})) TO '{path.with_suffix('')}'")
    path.write_bytes(gzip.compress(path.with_suffix("").read_bytes(), 1))
    return path


def external(db, path, format_="csv", columns="id BIGINT, a BIGINT, b BIGINT"):
    db.sql(f"CREATE EXTERNAL TABLE t ({columns}) STORED AS {format_} LOCATION '{path}'")


def open_requests(db):
    return sum(engine.open_requests for engine in db.engines())


@pytest.mark.cluster
@pytest.mark.parametrize("suffix", [".gz", ""])
def test_an_engine_lost_in_mid_scan_repeats_and_loses_no_row(db, long_file, suffix):
    external(db, str(long_file).removesuffix(".gz") + suffix)
    wait_until(
        lambda: sum(engine.state == "healthy" for engine in db.engines()) == 2
    )  # the last test may have killed some
    seen = killed = 0
    for batch in db.scan("t"):
        assert (batch["id"][0].as_py(), batch["id"][-1].as_py()) == (seen, seen + len(batch) - 1)
        seen += len(batch)
        if not killed:
            killed = [os.kill(engine.pid, signal.SIGKILL) for engine in db.engines() if engine.state == "healthy"]
    assert (seen, len(killed)) == (COUNT, 2)


@pytest.mark.cluster
def test_a_paused_or_dropped_scan_holds_no_engine(db, long_file):
    external(db, long_file.with_suffix(""))
    batches = iter(db.scan("t", split_size="1MiB"))
    next(batches)
    wait_until(lambda: open_requests(db) == 0, seconds=5)
    del batches
    assert len(db.scan("t", limit=5).to_arrow()) == 5


@pytest.mark.cluster
def test_a_scan_whose_client_dies_frees_its_engines(db, long_file):
    external(db, long_file.with_suffix(""))
    script = """if True:
        import bulkfence, os, sys
        for _ in bulkfence.connect(sys.argv[1]).scan("t", split_size="1MiB"):
            os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", script, db.home]).returncode == -9
    wait_until(lambda: open_requests(db) == 0, seconds=15)


@pytest.mark.parametrize("format_", ["parquet", "csv"])
def test_pieces_that_take_many_replies_or_none_keep_their_order(db, tmp_path, monkeypatch, format_):
    monkeypatch.setattr("bulkfence.work.request.BATCH_BYTES", 1 << 14)
    ids, path = list(range(60_000)), tmp_path / f"rows.{format_}"
    texts = ["x" if number % 9000 == 1 else str(number) for number in ids]
    rows = pa.table({"id": texts, "note": ['a\n7,""\n8,' * 3] * len(ids)})
    if format_ == "parquet":
        pq.write_table(rows, path, row_group_size=15_000)
    else:
        duckdb.from_arrow(rows).write_csv(str(path))
    external(db, path, format_, "id INT, note VARCHAR")
    scan = db.scan("t", on_error="reject", split_size=path.stat().st_size // 11)
    assert scan.to_arrow()["id"].to_pylist() == [number for number in ids if number % 9000 != 1]
    assert scan.rejects["SourceSeq"].to_pylist() == list(range(2, 60_000, 9000))


def test_a_limit_ends_early(db, tmp_path, write):
    write("lake/1.csv", "id\n1\n2\n3\n")
    write("lake/2.csv.gz", "not gzip, and never opened")
    external(db, tmp_path / "lake", columns="id INT")
    assert db.scan("t", limit=2).to_arrow()["id"].to_pylist() == [1, 2]
    assert len(db.sql("SELECT * FROM t LIMIT 3")) == 3
    assert len(db.scan("t", limit=0).to_arrow()) == 0


def test_a_filter_on_one_of_a_thousand_partitions_opens_only_its_files(db, tmp_path, write):
    for part in range(1000):
        write(f"lake/part={part}/rows.parquet", "damaged, so opening it fails the scan")
    pq.write_table(pa.table({"id": [7]}), tmp_path / "lake/part=500/rows.parquet")
    db.sql(f"CREATE EXTERNAL TABLE t (id INT) PARTITIONED BY (part INT) STORED AS parquet LOCATION '{tmp_path}/lake'")
    assert db.scan("t", where="part = 500 AND id > 0").to_arrow().to_pylist() == [{"id": 7, "part": 500}]
    assert db.sql("SELECT sum(id) AS n FROM t AS x WHERE x.part BETWEEN 500 AND 500").to_pylist() == [{"n": 7}]
    with pytest.raises(bulkfence.AccessFailed):
        db.scan("t", where="part IN (500, 501)").to_arrow()


@pytest.mark.parametrize("format_", ["parquet", "orc"])
def test_row_groups_and_stripes_that_cannot_match_are_passed_over(db, tmp_path, format_):
    rows, path = pa.table({"id": range(100_000), "a": range(100_000), "b": range(100_000)}), tmp_path / "rows"
    pq.write_table(rows, path, row_group_size=10_000) if format_ == "parquet" else orc.write_table(
        rows, path, stripe_size=1024, batch_size=10_000
    )
    external(db, path, format_)
    table, storage = Catalog(db._home).get("t"), Storage()
    file, read_spec = (
        storage.at("/").stat(str(path)),
        ReadSpec(table.columns, table.parse_options, filter=make_filter(table, "id = 54321", datetime.now(UTC))),
    )
    with open_content(StoredContent(storage, file)) as content:
        source = format_of(format_).detect_layout(content, file, table.columns, table.parse_options)
        reader = format_of(format_).reader(content, source, Piece(0), read_spec)
        assert (sum(len(batch.rows) for batch in reader.batches()), reader.extent.records) == (10_000, 100_000)


def test_a_managed_tables_statistics_rule_out_files(db, write):
    db.sql("CREATE TABLE t (id INT)")
    location = db.load(write("low.csv", "id\n1\n2\n"), into="t").location
    for file in Storage().at("/").walk(location):
        os.remove(file.url)
    db.load(write("high.csv", "id\n8\n9\n"), into="t")
    assert db.scan("t", where="id > 2").to_arrow()["id"].to_pylist() == [8, 9]


def test_pushing_down_never_changes_an_answer(db, tmp_path, effort, draw):
    values = {
        "n": ["NULL", "-1", "0", "2", "7"],
        "x": ["NULL", "-0.0", "0.5", "'nan'::DOUBLE", "9"],
        "s": ["NULL", "'10'", "'9'", "'b'", f"'{'z' * 40}'"],
        "ts": ["NULL", "TIMESTAMP '2026-01-01 00:00:00.000999'", "TIMESTAMP '2026-01-01'", "DATE '2026-01-02'"],
        "p": ["NULL", "1", "2"],
    }
    definition, oracle = "t (n INT, x DOUBLE, s VARCHAR, ts TIMESTAMP, p INT)", duckdb.connect()
    db.sql(f"CREATE TABLE {definition} PARTITIONED BY (p)")
    oracle.execute(f"CREATE TABLE {definition}")
    for _ in range(6):
        insert = "INSERT INTO t VALUES " + ", ".join(
            f"({', '.join(draw.choice(choices) for choices in values.values())})" for _ in range(4)
        )
        db.sql(insert)
        oracle.execute(insert)

    def condition(depth=0):
        name = draw.choice(list(values))
        one, other = draw.choice(values[name]), draw.choice(values[name])
        simple = [
            f"t.{name} {draw.choice(['=', '<', '<=', '>', '>=', '<>'])} {one}",
            f"{one} < t.{name}",
            f"t.{name} IS NULL",
            f"t.{name} IN ({one}, {other})",
            f"t.{name} BETWEEN {one} AND {other}",
        ]
        if depth < 2 and draw.random() < 0.4:
            both = draw.choice([" AND ", " OR "]).join([condition(depth + 1), condition(depth + 1)])
            return f"{draw.choice(['', 'NOT '])}({both})"
        return draw.choice(simple)

    for _ in range(30 * effort):
        joined = draw.choice(
            ["t", "t", "t LEFT JOIN range(3) r ON n = r.range", "range(3) r LEFT JOIN t ON n = r.range"]
        )
        where = " AND ".join(condition() for _ in range(draw.randint(1, 2)))
        query = f"SELECT count(*), sum(n)::INT, min(s) FROM {joined} WHERE {where}"
        assert [tuple(db.sql(query).to_pylist()[0].values())] == oracle.execute(query).fetchall(), query


@pytest.mark.parametrize(
    ("query", "need"),
    [
        ("SELECT count(*) FROM t", Need([])),
        ("SELECT a FROM t WHERE b = 1 AND random() < 0.5", Need(["a", "b"], "(b = 1)")),
        ("SELECT a FROM t WHERE b = 1", Need(["a", "b"], "(b = 1)", filters_first=True)),
        ("SELECT * FROM t LIMIT 5", Need(None, None, 5)),
        ("SELECT DISTINCT a FROM t LIMIT 5", Need(["a"])),
        ("SELECT t FROM t", Need()),
        ("SELECT x FROM t AS u (x) WHERE x = 1", Need()),
        ("SELECT a FROM t WHERE a = 1 UNION SELECT a FROM t", Need(["a"])),
        ("WITH t AS (SELECT a + 1 AS a FROM main.t) SELECT a FROM t WHERE a = 1", Need(["a"])),
    ],
)
def test_what_a_query_needs(db, query, need):
    db.sql("CREATE TABLE t (a INT, b INT, c INT)")
    assert Query(query).need(Catalog(db._home).get("t")) == need


def test_joins_and_aggregates_over_tables_and_error_tables(db, write):
    db.sql("CREATE TABLE t (id INT, v VARCHAR); CREATE EXTERNAL TABLE u (id INT, w INT) STORED AS avro")
    db.load(write("in.csv", "id,v\n1,a\n2,b\nx,c\n"), into="t")
    db.sql("INSERT INTO u VALUES (1, 10), (1, 20), (3, 30)")
    query = """WITH sums AS (SELECT id, sum(w)::INT AS total FROM u GROUP BY id)
               SELECT v, total, (SELECT count(*) FROM T_E1) AS rejects, (SELECT count(*) FROM t a, t b) AS pairs
               FROM t LEFT JOIN sums USING (id) ORDER BY v"""
    assert db.sql(query).to_pydict() == {"v": ["a", "b"], "total": [30, None], "rejects": [1, 1], "pairs": [4, 4]}


@pytest.mark.cluster
def test_a_scan_feeds_duckdb_polars_pandas_and_ray(db):
    db.sql("CREATE TABLE t (id BIGINT); INSERT INTO t VALUES (9007199254740993), (NULL), (1)")
    scan, right = db.scan("t", where="id IS DISTINCT FROM 1"), [9007199254740993, None]
    assert [row[0] for row in duckdb.sql("FROM scan").fetchall()] == right
    assert pl.DataFrame(scan)["id"].to_list() == right
    assert int(scan.to_pandas()["id"][0]) == right[0]
    assert [row["id"] for row in scan.to_ray().take_all()] == right
    assert db.scan("t", limit=1).to_ray().count() == 1


@pytest.mark.parametrize("where", ["nope = 1", "id = 1; SELECT 1", "id IN (SELECT 1)", "1) FROM input --", "id ="])
def test_a_bad_condition_is_refused(db, where):
    db.sql("CREATE TABLE t (id INT)")
    with pytest.raises(bulkfence.Refused):
        db.scan("t", where=where)


@pytest.mark.cluster
def test_rows_outlive_an_embedded_cluster_and_one_engine_is_enough_to_insert_a_select(tmp_path):
    script = """if True:
        import bulkfence, gc, pyarrow.compute as pc
        with bulkfence.connect(engines=1) as db:
            db.sql("CREATE TABLE t (id BIGINT); INSERT INTO t FROM range(3000000); INSERT INTO t SELECT id + 1 FROM t")
            rows = db.scan("t").to_arrow()
        gc.collect()
        assert pc.sum(rows["id"]).as_py() == 3000000**2
    """
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env={**os.environ, "XDG_STATE_HOME": str(tmp_path)}, check=True
    )
