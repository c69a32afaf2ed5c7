import pytest

import bulkfence


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("int", "INTEGER"), ("int2", "SMALLINT"), ("int8", "BIGINT"), ("long", "BIGINT"), ("bool", "BOOLEAN"),
        ("float", "DOUBLE"), ("float4", "REAL"), ("real", "REAL"), ("double precision", "DOUBLE"),
        ("numeric(5)", "DECIMAL(5,0)"), ("text", "VARCHAR"), ("string", "VARCHAR"), ("char", "CHAR(1)"),
        ("character varying(9)", "VARCHAR(9)"), ("bytea", "VARBINARY"), ("datetime", "TIMESTAMP"),
        ("timestamp(6) with time zone", "TIMESTAMPTZ"), ("int[]", "ARRAY<INTEGER>"),
        ("map<string, array<date>>", "MAP<VARCHAR, ARRAY<DATE>>"),
        ("struct<a: int, b text>", 'STRUCT<"a" INTEGER, "b" VARCHAR>'),
    ],
)  # fmt: skip
def test_type_aliases(db, written, meant):
    assert db.sql(f"CREATE TABLE t (c {written}); DESCRIBE T")["type"].to_pylist() == [meant]


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("CREATE TABLE t (a INT, A INT)", "names A twice"),
        ("CREATE TABLE t (a)", "has no type"),
        ("CREATE TABLE t (a DECIMAL)", "precision and a scale"),
        ("CREATE TABLE t (a DECIMAL(39,0))", "1 to 38"),
        ("CREATE TABLE t (a TIME)", "TIME is not supported"),
        ("CREATE TABLE t (a TIMESTAMP(9))", "not supported"),
        ("CREATE TABLE t (a INT DEFAULT 1.5)", "does not fit"),
        ("CREATE TABLE t (a VARCHAR(2) DEFAULT 'abc')", "does not fit"),
        ("CREATE TABLE t (a INT AUTO_INCREMENT)", "not supported"),
        ("CREATE TABLE t (a VARCHAR COLLATE nocase)", "not supported"),
        ("CREATE TEMPORARY TABLE t (a INT)", "not supported"),
        ("CREATE TABLE t (a INT) PARTITIONED BY (b)", "no column b"),
        ("CREATE TABLE t (a INT) PARTITIONED BY (a)", "not a partition column"),
        ("CREATE TABLE t (a INT, d DATE) PARTITIONED BY (month(d))", "not supported"),
        ("CREATE TABLE t_e1 (a INT)", "error tables"),
        ("CREATE TABLE s.t (a INT)", "no schema"),
        (f"CREATE TABLE {'t' * 129} (a INT)", "128"),
        ("CREATE TABLE t (a INT", "syntax error"),
        ("CREATE VIEW v AS SELECT 1", "not supported"),
        ("DROP TABLE t", "no table t"),
        ("SELECT 'open", "not closed"),
        ("  ;", "no SQL"),
    ],
)
def test_refusals(db, statement, reason):
    with pytest.raises(bulkfence.Refused, match=reason):
        db.sql(statement)
    assert len(db.sql("SHOW TABLES")) == 0


def test_create_show_and_drop(db):
    db.sql('CREATE TABLE "../Odd; name" (a INT); CREATE TABLE b (a INT); CREATE TABLE IF NOT EXISTS B (other INT)')
    with pytest.raises(bulkfence.Refused, match="already"):
        db.sql("CREATE TABLE B (a INT)")
    tables = db.sql("SHOW TABLES").to_pylist()
    assert [table["name"] for table in tables] == ["../Odd; name", "b"]
    assert all(table["location"].rpartition("/")[0] == f"{db.home}/tables" for table in tables)
    assert len(db.sql('DROP TABLE "../odd; NAME", b; DROP TABLE IF EXISTS b; SHOW TABLES')) == 0
