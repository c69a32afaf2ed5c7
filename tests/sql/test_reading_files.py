"""A query gives the same whether DuckDB reads a table's files itself, or scans feed it."""

from datetime import date, datetime
from decimal import Decimal

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bulkfence
from bulkfence.work.query import running

VALUES = {
    "b BOOLEAN": ["true", "false"],
    "tiny TINYINT": ["-128", "0", "127"],
    "n INT": ["-1", "0", "2", "7"],
    "big BIGINT": [str(2**63 - 1), str(-(2**63)), "2"],
    "r REAL": ["0.1", "'nan'", "'-inf'"],
    "x DOUBLE": ["'-0.0'", "0.5", "'nan'", "'inf'", "9"],
    "small DECIMAL(5,2)": ["0.01", "-999.99"],
    "wide DECIMAL(38,10)": ["-1.5", "9999999999999999999999999999.9999999999"],
    "s VARCHAR": ["'10'", "'9'", "'été'", "'it''s'", f"'{'z' * 90}'"],
    "c CHAR(3)": ["'a '", "'a'", "''"],
    "bin VARBINARY": [r"'\xFF\x00'", "'a'"],
    "day DATE": ["'0001-01-01'", "'1582-10-10'", "'9999-12-31'"],
    "ts TIMESTAMP": ["'2026-01-01 00:00:00.000999'", "'1969-12-31 23:59:59.5'"],
    "tz TIMESTAMPTZ": ["'2026-01-31 10:00:00.000001+01'", "'1970-01-01 00:00:00+00'"],
    "list INT[]": ["[]", "[1, NULL]"],
    "pair STRUCT(a INT, z VARCHAR)": ["{a: 1, z: NULL}", "{a: NULL, z: 'z'}"],
    "tags MAP(VARCHAR, INT)": ["MAP {}", "MAP {'k': 1, 'l': NULL}"],
}
NAMES = {column.split()[0]: column for column in VALUES}
NESTED = ("list", "pair", "tags")


class BothWays:
    def __init__(self, db, monkeypatch):
        self.db, self.feeds_all, self.viewed = db, False, set()
        file_views = running.file_views

        def watched(*arguments):
            views = {} if self.feeds_all else file_views(*arguments)
            self.viewed = set(views)
            return views

        monkeypatch.setattr(running, "file_views", watched)

    def outcome(self, query):
        try:
            rows = self.db.sql(query)
        except (bulkfence.DataMismatch, bulkfence.RowTooLarge, bulkfence.AccessFailed) as error:
            return type(error), error.message
        return rows.schema, repr([column.to_pylist() for column in rows.columns])

    def require_same(self, query):
        """Returns the tables whose files DuckDB read, in the run that gave the outcome."""
        self.feeds_all = True
        fed = self.outcome(query)
        self.feeds_all = False
        assert self.outcome(query) == fed, query
        return self.viewed


@pytest.fixture
def both(db, monkeypatch):
    return BothWays(db, monkeypatch)


def literal(draw, name):
    type_ = NAMES[name].partition(" ")[2]
    return f"CAST({draw.choice([*VALUES[NAMES[name]], 'NULL'])} AS {type_})"


def random_query(draw, names):
    flat = [name for name in names if name not in NESTED]
    one, other, shown = draw.choice(flat), draw.choice(flat), draw.choice(names)
    operator = draw.choice(["=", "<", "<=", ">", ">=", "<>", "IS DISTINCT FROM"])
    where = draw.choice(["", f"WHERE t.{other} {operator} {literal(draw, other)}", f"WHERE t.{other} IS NULL"])
    return draw.choice(
        [
            f"SELECT id, {', '.join(names)} FROM t {where} ORDER BY id",
            f"SELECT id, {shown}, typeof({shown}) FROM t {where} ORDER BY {one} DESC, id LIMIT 3",
            f"SELECT min({one}), max({one}), count({shown}), count(*) FROM t {where}",
            f"SELECT min(id), count(*) FROM t {where} GROUP BY {shown} ORDER BY 1",
            f"SELECT t.id, u.id FROM t JOIN t u USING ({one}) {where} ORDER BY ALL",
            f"SELECT count(*) FROM t {where}",
        ]
    )


@pytest.mark.parametrize("kind", ["delta", "iceberg", "external"])
@pytest.mark.parametrize("is_partitioned", [False, True])
def test_random_queries_give_the_same_values_and_types(db, both, draw, effort, kind, is_partitioned):
    names = [name for name in NAMES if kind != "iceberg" or name != "tiny"]
    by = draw.sample(["b", "n", "small", "s", "day", "ts"], 2) if is_partitioned else []
    names.sort(key=lambda name: by.index(name) if name in by else -1)
    definition = f"t (id INT NOT NULL, {', '.join(NAMES[name] for name in names)})"
    partitions = f"PARTITIONED BY ({', '.join(by)})" if by else ""
    if kind == "external":
        db.sql(f"CREATE EXTERNAL TABLE {definition} {partitions} STORED AS parquet")
    else:
        db.sql(f"CREATE TABLE {definition} USING {kind} {partitions}")
    for first in range(0, 12, 4):
        rows = (f"({first + row}, {', '.join(literal(draw, name) for name in names)})" for row in range(4))
        db.sql(f"INSERT INTO t VALUES {', '.join(rows)}")

    assert both.require_same("SELECT id, x, day, wide, s, b, n, small, ts, tz FROM t ORDER BY id") == {"t"}
    assert both.require_same("FROM t ORDER BY id") == ({"t"} if kind == "delta" else set())
    assert sum(len(both.require_same(random_query(draw, names))) for _ in range(10 * effort)) > 0


def test_what_the_files_do_not_show_is_left_to_scans(db, both, write):
    db.sql("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR) TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')")
    db.load(write("in.csv", "id,v\nx,y\n" + "".join(f"{number},a\n" for number in range(1000))), into="t")
    db.sql("ALTER TABLE t ADD COLUMN later DATE")
    assert both.require_same("SELECT count(*), count(later), (FROM t_e1 SELECT max(t_e1)) FROM t") == {"t", "t_e1"}
    db.sql("INSERT INTO t VALUES (-1, 'b', DATE '2026-01-01')")
    assert both.require_same("SELECT count(*), count(later) FROM t") == set()
    assert both.require_same("SELECT max(v) FROM t") == {"t"}
    db.sql("DELETE FROM t WHERE id = 5")
    assert both.require_same("SELECT count(*), (SELECT count(*) FROM t_e1) FROM t") == {"t_e1"}


@pytest.mark.parametrize(
    ("column", "values", "options", "is_plain"),
    [
        ("V BIGINT", pa.array([1, None]), {}, True),
        ("v VARCHAR", pa.array(["a", None], pa.large_string()), {}, True),
        ("v DATE", pa.array([date(2026, 1, 1)]), {}, True),
        ("v INT NOT NULL", pa.array([1], pa.int32()), {}, True),
        ("v INT NOT NULL", pa.array([1, None], pa.int32()), {}, False),
        ("v INT", pa.array([1, 2**40]), {}, False),
        ("v INT", pa.array(["1"]), {}, False),
        ("v BIGINT", pa.array([1]), {"write_page_checksum": True}, False),
        ("v VARCHAR(2)", pa.array(["abc"]), {}, False),
        ("v VARCHAR", pa.array([b"\xff"]).view(pa.string()), {}, False),
        ("v VARCHAR", pa.array(["x" * (17 << 20)]), {}, False),
        ("v DATE", pa.array([3_000_000], pa.date32()), {}, False),
        ("v DATE", pa.array([3_000_000], pa.date32()), {"write_statistics": False}, False),
        ("v DECIMAL(3,0)", pa.array([Decimal(12345)], pa.decimal128(5)).view(pa.decimal128(3)), {}, False),
        ("v TIMESTAMP", pa.array([1001], pa.timestamp("ns")), {}, False),
        ("v TIMESTAMP", pa.array([datetime(2026, 1, 1)]), {"use_deprecated_int96_timestamps": True}, False),
        ("w BIGINT", pa.array([1]), {}, False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_programs_file_is_checked_as_a_scan_would(db, both, tmp_path, column, values, options, is_plain):
    pq.write_table(pa.table({"v": values}), tmp_path / "it's.parquet", **options)
    db.sql(f"CREATE EXTERNAL TABLE t ({column}) STORED AS parquet LOCATION '{tmp_path}/it''s.parquet'")
    assert both.require_same("FROM t") == ({"t"} if is_plain else set())


def test_an_old_calendar_and_a_name_like_a_glob_are_left_to_scans(db, both, tmp_path):
    days = pa.table({"day": [date(1000, 1, 6)]})
    for folder in ("old", "odd"):
        (tmp_path / folder).mkdir()
        db.sql(f"CREATE EXTERNAL TABLE {folder} (day DATE) STORED AS parquet LOCATION '{tmp_path / folder}'")
    pq.write_table(days.replace_schema_metadata({"org.apache.spark.version": "2.4.0"}), tmp_path / "old/a.parquet")
    for name in ("a[b].parquet", "ab.parquet"):
        pq.write_table(days, tmp_path / "odd" / name)
    assert both.require_same("FROM old UNION ALL FROM odd") == set()


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_the_least_and_greatest_floats_are_values_and_not_a_footers_bounds(db, both, kind):
    db.sql(f"CREATE TABLE t (x DOUBLE, r REAL, s STRUCT(x DOUBLE)) USING {kind}")
    db.sql("INSERT INTO t VALUES (0, 0, {x: 0}), (5, 5, {x: 5})")
    for value in ("x", "r", "s.x"):
        query = f"SELECT min({value}), max({value}) FROM t"
        assert both.require_same(query) == {"t"} or kind == "iceberg"
        assert both.outcome(query)[1] == "[[0.0], [5.0]]"


def test_the_statistics_of_an_early_writer_hide_no_row(db, corpus):
    file = corpus / "parquet-testing/fixed_length_decimal.parquet"  # has 1 to 24, and says that 2 is the least
    db.sql(f"CREATE EXTERNAL TABLE t (value DECIMAL(25,2)) STORED AS parquet LOCATION '{file}'")
    assert db.sql("SELECT count(*) FROM t WHERE value < 2")[0].to_pylist() == [1]
    assert len(db.scan("t", where="value < 2").to_arrow()) == 1


def test_a_few_rows_of_many_files_come_from_a_scan(db, both):
    db.sql("CREATE TABLE t PARTITIONED BY (part) AS SELECT range AS id, range AS part FROM range(20)")
    assert both.require_same("FROM t LIMIT 2") == set()
    assert both.require_same("FROM t ORDER BY id LIMIT 2") == {"t"}


def test_a_stream_goes_on_through_scans_where_duckdb_cannot_read_a_later_file(db, tmp_path):
    (folder := tmp_path / "files").mkdir()
    rows = pa.table({"v": pa.array(range(1_500_000)).cast(pa.decimal128(30))})
    pq.write_table(rows, folder / "a.parquet")
    pq.write_table(rows[:9], folder / "b.parquet", use_dictionary=False, column_encoding="BYTE_STREAM_SPLIT")
    db.sql(f"CREATE EXTERNAL TABLE t (v DECIMAL(30,0)) STORED AS parquet LOCATION '{folder}'")
    assert db.sql_reader("FROM t").read_all().equals(pa.concat_tables([rows, rows[:9]]))


def test_a_damaged_file_is_named_by_a_scan(db, both, tmp_path):
    deltalake.write_deltalake(tmp_path / "t", pa.table({"v": [f"text {number}" for number in range(5000)]}))
    db.sql(f"CREATE TABLE t USING delta LOCATION '{tmp_path / 't'}'")
    (file,) = (tmp_path / "t").glob("*.parquet")
    file.write_bytes(b"PAR1" + bytes(2000) + file.read_bytes()[2004:])
    with pytest.raises(bulkfence.AccessFailed, match=file.name):
        db.sql("SELECT sum(length(v)) FROM t")


@pytest.mark.parametrize(
    "query",
    [
        "FROM t, read_text('{other}')",
        "FROM t, '{other}'",
        "FROM t, read_blob('{own}')",
        "FROM t, '{own}'",
        "FROM t, query('FROM read_blob(''{own}'')')",
        "FROM t, glob('{own}/../*')",
        "COPY (PIVOT t ON id) TO '{own}' (USE_TMP_FILE false)",
        "COPY t TO '{own}'",
        "SET enable_external_access = true",
        "INSTALL httpfs",
    ],
)
def test_a_query_opens_no_file_by_itself(db, write, tmp_path, query):
    db.sql("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)")
    (own,) = (tmp_path / "warehouse").rglob("part-*.parquet")
    before = own.read_bytes()
    with pytest.raises(bulkfence.Refused):
        db.sql(query.format(own=own, other=write("other.csv", "a\n1\n")))
    assert own.read_bytes() == before


def test_a_statement_opens_no_file_while_it_is_parsed(db, write, tmp_path):
    write("schema.sql", "private words")
    write("load.sql", "")
    with pytest.raises(bulkfence.Refused) as refused:
        db.sql(f"IMPORT DATABASE '{tmp_path}'")
    assert "private" not in refused.value.message and "words" not in refused.value.message
