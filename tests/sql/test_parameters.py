from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import bulkfence
from bulkfence.ledger.catalog import Catalog
from bulkfence.sql.parameters import with_parameters
from bulkfence.sql.pushdown import Query

TEXTS = ["", "it's", "'; DROP TABLE t; --", "\\", "\\'", "?", "$a", "$$", "/*", 'é\n"`', "{{ x }}"]


@pytest.mark.parametrize(
    "value",
    [
        None, True, -5, 2**62, 0.1 + 0.2, float("inf"), Decimal("-1.50"), b"\0'\xff", date(2026, 1, 31), [1, None], {"a'": "b'"},
        datetime(2026, 1, 31, 1, 2, 3, 4), datetime(2026, 1, 31, tzinfo=UTC), np.int64(3), *TEXTS,
    ],
)  # fmt: skip
def test_a_value_comes_back_as_it_was(db, value):
    assert db.sql("SELECT 'é?' AS a, ? AS v -- ?", [value])["v"].to_pylist() == [value]


def test_every_kind_of_statement_takes_them_and_text_stays_text(db):
    db.sql("CREATE TABLE t (id INT, note VARCHAR)")
    db.sql(
        f"INSERT INTO t VALUES {', '.join(['(?, ?)'] * len(TEXTS))}",
        [part for pair in enumerate(TEXTS) for part in pair],
    )
    db.sql("CREATE TABLE u AS FROM t WHERE note IN $texts AND id>=0-$least", {"texts": set(TEXTS), "least": -1})
    for number, text in enumerate(TEXTS):
        assert db.sql_reader("SELECT id FROM t WHERE note=$1", [text]).read_all()["id"].to_pylist() == [number]
        assert db.sql("DELETE FROM t WHERE note = ?", [text])["deleted"].to_pylist() == [1]
    assert (
        db.sql("SELECT count(*), DATE '2026-01-01' + ? FROM u LIMIT ?", [timedelta(days=1), 1])[0][0].as_py()
        == len(TEXTS) - 1
    )


def test_a_parameter_prunes_like_a_literal(db):
    db.sql("CREATE TABLE t (id INT, note VARCHAR); INSERT INTO t VALUES (1, 'a'); INSERT INTO t VALUES (2, 'm')")
    for condition, value in (("note = ?", "m"), ("note IN ?", ["m", "n"]), ("id > ?", 1)):
        where = Query(with_parameters(f"FROM t WHERE {condition}", [value])).need(Catalog(db._home).get("t")).where
        assert len(db.scan("t", where=where).files) == 1


def test_a_value_is_no_name_and_a_list_is_that_of_sql(db):
    db.sql("CREATE TABLE t (id INT); INSERT INTO t VALUES (1), (2)")
    for statement in ("FROM ?", "DELETE FROM ?", "DROP TABLE ?"):
        with pytest.raises(bulkfence.Refused):
            db.sql(statement, ["t"])
    assert [len(db.sql("FROM t WHERE id NOT IN ?", [ids])) for ids in ([], [1], [1, None])] == [2, 1, 0]


@pytest.mark.parametrize(
    ("script", "parameters", "sentence"),
    [
        ("SELECT ?, ?", [1], r"parameters are \$1, \$2, and values were given for \$1\."),
        ("SELECT $a", {"b": 1}, r"are \$a, and values were given for \$b"),
        ("SELECT 1", [1], "has no parameter"),
        ("SELECT 'a' IN ?", ["banana"], "has to be a list"),
        ("SELECT ?", [pd.Timestamp("2026-01-01 00:00:00.000000999")], "past the microsecond"),
        ("SELECT ?, $1", [1], "one kind"),
        ("SELECT ?", "a", "Put the value in a list"),
        ("SELECT ?", [object()], "has no value in SQL"),
        ("SELECT ?", [Decimal("1" * 39)], "at most 38 digits"),
        ("SELECT ?", ["a\0b"], "NUL"),
        ("SELECT 1 {# , ? , #}", ["#}; DROP TABLE t; {#"], "It is not clear which"),
        ("SELECT 1 IN (?)", [[1, 2]], r"Write IN \? for it"),
        ("SELECT ?", ["a\udc80"], "not valid Unicode"),
        ("SELECT ?", None, "no value was given"),
    ],
)
def test_refusals(db, script, parameters, sentence):
    with pytest.raises(bulkfence.Refused, match=sentence):
        db.sql(script, parameters)


def test_duckdbs_own_quotes_hold_beside_parameters(db):
    script = r"SELECT $$';?$$ AS a, ? AS b, E'\';?' AS c, $x$'$x$ AS d, ? AS e, ? AS f"
    rows = db.sql(script, ["; DROP TABLE t; ", pd.NA, pd.NaT]).to_pylist()
    assert rows == [{"a": "';?", "b": "; DROP TABLE t; ", "c": "';?", "d": "'", "e": None, "f": None}]


@pytest.mark.parametrize("value", ["?", "E'lake'", "$$lake$$", "'la' || 'ke'"])
@pytest.mark.parametrize(
    "clause",
    [
        "LOCATION {}",
        "STORED AS csv TBLPROPERTIES ('null' = {})",
        "STORED AS csv TBLPROPERTIES ({} = 'a')",
        "ROW FORMAT DELIMITED NULL DEFINED AS {}",
        "ROW FORMAT SERDE {}",
    ],
)
def test_a_clause_takes_only_plain_text(db, clause, value):
    external = "" if clause.startswith("LOCATION") else "EXTERNAL"
    with pytest.raises(bulkfence.Refused, match=r"plain (text in )?single quotes|syntax"):
        db.sql(f"CREATE {external} TABLE t (a INT) {clause.format(value)}", ["lake"] if value == "?" else None)


def test_a_binary_default_is_never_its_escapes(db):
    with pytest.raises(bulkfence.Refused, match="without escapes"):
        db.sql("CREATE TABLE t (v VARBINARY DEFAULT ?)", [b"\0A"])


def test_names_and_properties_need_no_quotes(db, tmp_path):
    db.sql(f"""CREATE EXTERNAL TABLE $t ($a INT, _id STRUCT<$oid VARCHAR>) STORED AS csv LOCATION '{tmp_path}/t'
        TBLPROPERTIES (encoding = latin-1, header = true)""")
    assert db.scan("$t").to_arrow().schema.field("_id").type.field(0).name == "$oid"
    assert len(db.sql("DESCRIBE $t")) == 2
