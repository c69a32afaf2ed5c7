"""Mistakes as people type them. Each gets one line that names it, and changes nothing."""

import gzip
import shlex

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from support.places import place

LOAD = "load a.csv --into t"
COMMANDS = {
    "sql": "either as one argument in quotes",
    "sql 'SELECT 1' --csv --json": "--csv does not go with --json",
    "sql -f nowhere.sql": "Cannot read nowhere.sql: No such file",
    "status --wait": "--wait needs the id of a load",
    "status first --limit 1": "Leave them out, or the load's id",
    "status --home ''": "A path is empty",
    "status --home gs://lake": "gs:// is not supported",
    "status --home s3://key:secret@lake": "cannot hold credentials",
    "cluster start --address 127.0.0.1:1": "a local one would go unused",
    "engines --engines 0": "engines must be a whole number from 1 up",
    "engines --engine-memory 1MiB": "engine_memory must be at least",
    "engines --engines 3 --max-engines 2": "max_engines cannot be less than engines",
    "clean --older-than=-1d": "--older-than",
    "resubmit first a.csv": "Load first has no rejects",
    "load --into t": "There is nothing to load",
    "load '' --into t": "check that the variable is set",
    "load empty --into t": "has no files. Check its path",
    "load /dev/null --into t": "is not a regular file",
    "load a.csv --into u --infer --load-id first": "Use another --load-id",
    "load a.csv --into v --infer --ddl v.sql": "Give --ddl or --infer, not both",
    "load a.csv --into other --ddl v.sql": "Give --into one that it does: v",
    "load a.csv --into v --ddl script.sql": "may hold only CREATE TABLE statements",
    "load empty.jsonl --into v --infer": "has no records to infer a table from",
    "load empty.xlsx --into t": "is empty, which a workbook cannot be",
    "load orc.csv --into t": "pass --format orc",
    "load wide.csv --into t": "pass --encoding utf-16-le",
    "load a.parquet.gz --into t": "Unpack it first",
    "load --job a.csv": "must hold keys and values",
    f"{LOAD} --format fixed --force": "needs positions",
    f"{LOAD} --max-rejects few": "a percentage such as 2%",
    f"{LOAD} --mode upsert --replace-where true": "Leave the mode out",
    f"{LOAD} --absent keep": "goes with the modes upsert and update",
    f"{LOAD} --replace-changed --allow-changed": "not both",
    f"{LOAD} --replace-changed --mode upsert": "replace_changed goes with the mode insert",
    f"{LOAD} --assume-loaded --mode replace": "assume_loaded changes no row",
    f"{LOAD} --delete-when true --delete-when false": "Give delete_when once",
    f"{LOAD} --delimiter ';' --line-end ';'": "The line end cannot be part of the delimiter",
    f"{LOAD} --comment '\"'": "A comment cannot start with the quote",
    f"{LOAD} --delimiter '\"'": "cannot hold the quote",
    f"{LOAD} --fields 'id BIGINT (' --force": "must be a list of names and types",
    f"{LOAD} --mode upsert --order-by tags": "needs a column of single values",
    f"{LOAD} --set 'id = [1]' --force": "Use CAST to convert it",
    f"{LOAD} --replace-where 'id > name'": "Cannot compare",
}
GROUPS = {
    "statements: [SELECT 1]": "must be an INSERT, an UPDATE or a DELETE",
    "statements: [UPDATE WHERE]": "this is not one statement in SQL",
    "statements: ['DELETE FROM t WHERE id = :id RETURNING id']": "RETURNING is not supported",
    "statements: ['INSERT INTO t (id) VALUES (1), (2)']": "must have one row of VALUES",
    "statements: ['INSERT INTO t (id) VALUES (id)']": "A field is written :id",
    "statements: ['UPDATE t SET (name, tags) = (1, 2) WHERE id = :id']": "SET takes column = expression",
    "statements: ['DELETE FROM t WHERE id = :id'], insert_for_missing_update: true": "needs an UPDATE, then an INSERT",
    "statements: [" + "'DELETE FROM t WHERE id = :id', " * 33 + "]": "more than 32 statements",
    "when: 'id IN (SELECT 1)'": "without a query",
}
EXTERNAL = "CREATE EXTERNAL TABLE e (a INT)"
STATEMENTS = {
    "CREATE TABLE e (a INT) STORED AS csv": "is made with CREATE EXTERNAL TABLE",
    "CREATE TABLE e (a INT, b DOUBLE) PARTITIONED BY (b)": "cannot be a partition column",
    "CREATE TABLE e (a INT) USING iceberg LOCATION 'visits'": "catalog:namespace.table",
    "CREATE TABLE e (a INT) USING iceberg TBLPROPERTIES ('x' = 'y')": "takes no properties",
    "CREATE TABLE e (a INT) USING postgres LOCATION 'shop'": "needs LOCATION 'postgresql://",
    f"{EXTERNAL} LOCATION 'empty'": "needs a format",
    f"{EXTERNAL} STORED AS fixed LOCATION 'empty'": "needs TBLPROPERTIES ('positions'",
    f"{EXTERNAL} STORED AS jsonl LOCATION 'empty' TBLPROPERTIES ('binary' = 'raw')": "never raw",
    f"{EXTERNAL} STORED AS csv LOCATION 'empty' TBLPROPERTIES ('nested' = 'json')": "only with STORED AS textfile",
    "CREATE EXTERNAL TABLE e STORED AS csv LOCATION 'empty'": "Check the LOCATION, or list the columns",
    "ALTER TABLE t ADD COLUMN n INT NOT NULL": "since it is NULL in the rows already there",
    "SHOW CREATE TABLE main.t": "Tables have no schema",
    "INSERT INTO t": "INSERT needs VALUES or a SELECT",
    "INSERT INTO t (nothing) VALUES (1)": "has no column nothing",
    "SELECT nothing FROM t, t AS again": "has no column nothing",
}


@pytest.fixture
def refuses(db, shell, write, tmp_path):
    db.sql("CREATE TABLE t (id BIGINT PRIMARY KEY, name VARCHAR, tags ARRAY<INT>)")
    db.load(write("a.csv", "id,name,tags\n1,Ada,[]\n"), into="t", load_id="first")

    def check(command, words):
        said = shell.run(*command, status=2).stderr
        assert words in said and said.count("\n") == 1, command

    yield check
    assert db.sql("SELECT id FROM t").to_pylist() == [{"id": 1}]


def test_commands(refuses, write, tmp_path):
    (tmp_path / "empty").mkdir()
    write("v.sql", "CREATE TABLE v (id INT)")
    write("script.sql", "CREATE TABLE v (id INT); SELECT 1")
    write("empty.jsonl", "")
    write("empty.xlsx", "")
    write("wide.csv", "id,name,tags\n2,Ben,[]\n".encode("utf-16-le"))
    rows = pa.table({"id": [2]})
    pa.orc.write_table(rows, tmp_path / "orc.csv")
    pq.write_table(rows, tmp_path / "a.parquet")
    write("a.parquet.gz", gzip.compress((tmp_path / "a.parquet").read_bytes()))
    for command, words in COMMANDS.items():
        refuses(shlex.split(command), words)


def test_groups(refuses, write):
    for group, words in GROUPS.items():
        job = write("job.yaml", f"sources: a.csv\ninto: t\nforce: true\ngroups: [{{{group}}}]")
        refuses(["load", "--job", job], words)
    for option in ("--mode=upsert", "--delete-when=true"):
        refuses(["load", "--job", job, option], "shorthand for a group")


def test_statements(refuses, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "folder.csv").mkdir()
    for statement, words in STATEMENTS.items():
        refuses(["sql", statement], words)
    refuses(["sql", "FROM t", "--output", "folder.csv"], "is a folder")


def test_postgres(refuses, db, request, write):
    _, where = place("postgres", request)
    refuses(["sql", f"CREATE TABLE p {where}"], "The server has no table")
    db.sql(f"CREATE TABLE p (id BIGINT, tags ARRAY<INT>) {where}; INSERT INTO p VALUES (1, [1])")
    for statement, words in {
        f"CREATE TABLE q (other INT) {where}": "has no column other",
        f"CREATE TABLE q (id DATE) {where}": "Give that type, or no column list",
        f"CREATE TABLE q (id BIGINT PRIMARY KEY) {where}": "Attach it without a column list",
        f"CREATE TABLE q (id BIGINT REFERENCES t (id)) {place('postgres', request)[1]}": "within its database",
        "DELETE FROM p WHERE len(tags) = 1": "cannot pick rows by the nested column",
        "ALTER TABLE p SET TBLPROPERTIES ('a' = 'b')": "Only a Delta table's properties",
    }.items():
        refuses(["sql", statement], words)
    refuses(["optimize", "p"], "its server's job")
    refuses(
        ["load", "a.csv", "--into", "p", "--replace-where", "id = 1", "--fields", "id BIGINT"], "cannot be combined"
    )


def test_mysqls_bytes_are_not_taken_for_hex(refuses, db, write):
    db.sql("CREATE TABLE wallets (address VARBINARY)")
    source = write("a.txt", "0x52\n")
    refuses(["load", source, "--into", "wallets", "--dialect", "mysql"], "--binary with raw")
    db.load(source, into="wallets", dialect="mysql", binary="raw")
    assert db.sql("FROM wallets").to_pylist() == [{"address": b"0x52"}]
