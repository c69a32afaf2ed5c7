"""Random records and groups, through a load all at once and through PostgreSQL, the oracle, one at a time."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

import psycopg
import pytest

from bulkfence.work.keys import holders, statements
from support.judging import divide_keys

FIELDS = {"op": "VARCHAR", "id": "INT", "other": "INT", "code": "VARCHAR", "amount": "VARCHAR", "kind": "INT"}
AMOUNT = "CAST(:amount AS DECIMAL(6,2))"
INSERT = f"INSERT INTO t (id, code, balance, kind, boss) VALUES (:id, :code, {AMOUNT}, :kind, :other)"
ADD = f"UPDATE t SET balance = balance + {AMOUNT} WHERE id = :id"
OVERWRITE = f"UPDATE t SET code = :code, balance = {AMOUNT}, kind = :kind, boss = :other WHERE id = :id"
GROUPS_ON_ONE_ROW = [
    {"statements": [INSERT]},
    {"statements": [ADD]},
    {"statements": [ADD, INSERT], "insert_for_missing_update": True},
    {"statements": ["UPDATE t SET code = :code, kind = :kind, boss = :other WHERE id = :id AND balance < 7"]},
    {"statements": ["DELETE FROM t WHERE id = :id"]},
    {"statements": ["DELETE FROM t WHERE id = :id", INSERT]},
    {"statements": ["UPDATE t SET kind = mod(kind, 4) + 1, boss = boss + 1 WHERE id = :id"]},
    {"statements": ["UPDATE t SET balance = mod(:kind * 1000000000, 7) WHERE id = :id"]},  # overflows from 3 on
    {"statements": []},
]
GROUPS = [
    *GROUPS_ON_ONE_ROW,
    {"statements": [ADD.replace("+", "-"), ADD.replace(":id", ":other")]},
    {"statements": [INSERT, "UPDATE t SET code = code || 'x' WHERE id = :other"]},
    {"statements": ["UPDATE t SET code = :code WHERE id = :id", "DELETE FROM t WHERE id = :other AND balance > 3"]},
    {"statements": [f"{ADD} AND kind < 3", INSERT, ADD.replace(":id", ":other")], "insert_for_missing_update": True},
]
GROUP_OF_MODE = {
    "insert": {"statements": [INSERT]},
    "upsert": {"statements": [OVERWRITE, INSERT], "insert_for_missing_update": True},
}
WAYS_TO_LOAD = ["insert", "groups", "upsert", "groups", "groups"]
SQLSTATES = {"23505": "DUPLICATE_KEY", "23503": "FOREIGN_KEY", "23502": "NOT_NULL", "23514": "CHECK"}


def any_columns(draw):
    return f"""id INT PRIMARY KEY, code VARCHAR(3) {maybe(draw, "UNIQUE")}, {unkeyed_columns(draw)},
        boss INT {maybe(draw, "REFERENCES t (id)")} {maybe(draw, ", UNIQUE (kind, boss, code)")}"""


def unkeyed_columns(draw):
    return f"""balance DECIMAL(6,2) {maybe(draw, "NOT NULL")} {maybe(draw, "CHECK (balance >= 0)")},
        kind INT {maybe(draw, "REFERENCES kinds (kind)")}"""


def maybe(draw, clause):
    return clause if draw.random() < 0.5 else ""


def script_for(columns, *, has_children=True, clause=lambda table: ""):
    """Makes the table t and those that it has to do with. `clause` says where a table is to be."""
    script = f"""CREATE TABLE kinds (kind INT PRIMARY KEY) {clause("kinds")}; INSERT INTO kinds VALUES (1), (2), (3);
        CREATE TABLE t ({columns}) {clause("t")}; INSERT INTO t VALUES (1, 'a', 5, 1, NULL), (2, 'b', 0, 2, 1);"""
    if has_children:
        script += f"""CREATE TABLE children (parent INT REFERENCES t (id)) {clause("children")};
            INSERT INTO children VALUES (2)"""
    return script


@dataclass
class Job:
    records: list[dict]
    options: dict
    groups: list[dict]
    """What the options come to."""


def draw_job(draw, way, choices, keys):
    """`way` is a mode, or "groups" for some of the `choices`. `keys` is how many ids there are."""
    if way in GROUP_OF_MODE:
        records = [record for record in draw_records(draw, 1, keys) if record["amount"] != "lots"]
        options = {"mode": way, "map": {"amount": "balance", "other": "boss"}}
        group = {**GROUP_OF_MODE[way], "duplicate_rows": "mark", "missing_rows": "mark"}
        return Job([{**record, "op": "0"} for record in records], options, [group])
    groups = []
    for number, group in enumerate([GROUPS[0], *draw.sample(choices, draw.randint(1, 4))]):
        leniency = {name: draw.choice(["mark", "mark", "ignore"]) for name in ("missing_rows", "duplicate_rows")}
        groups.append({"when": f"op = '{number}'", **group, **leniency})
    options = {"groups": groups, "fields": ", ".join(map(" ".join, FIELDS.items()))}
    return Job(draw_records(draw, len(groups), keys), options, groups)


def draw_records(draw, groups, keys):
    def sometimes(value, otherwise=None):
        return value if draw.random() < 0.93 else otherwise

    return [
        {
            "op": sometimes(str(draw.randrange(groups)), "none"),
            "id": sometimes(draw.randint(1, keys)),
            "other": draw.choice([None, draw.randint(1, keys)]),
            "code": sometimes(draw.choice("abcdefghijkl"[:keys]) + draw.choice(["", "", "z"])),
            "amount": sometimes(f"{draw.randint(-300, 900) / 100}", draw.choice([None, "lots", "9999.99"])),
            "kind": sometimes(draw.randint(1, 3), draw.choice([None, 9])),
        }
        for _ in range(150)
    ]


class Missing(Exception):
    pass


def is_late(oracle, key, record):
    """Whether the key's row or tombstone is newer than the record, by the column `kind`."""
    known = "SELECT kind FROM t WHERE id = %(id)s UNION ALL SELECT kind FROM tombstones WHERE id = %(id)s"
    ((newest,),) = oracle.execute(f"SELECT max(kind) FROM ({known}) AS known", {"id": key})
    return newest is not None and (record["kind"] is None or record["kind"] < newest)


def apply_in_oracle(oracle, groups, record, rows, is_ordered):
    """The record's fate: "affected", "ignored", or an error's name and statement. `rows` counts what it changes."""
    if not record["op"].isdigit():
        return "NO_GROUP", None
    group, changed, number = groups[int(record["op"])], Counter(), 0
    try:
        with oracle.transaction():
            keys = [record["other" if "id = :other" in text else "id"] for text in group["statements"]]
            late = {key for key in keys if is_ordered and is_late(oracle, key, record)}
            for number, (text, key) in enumerate(zip(group["statements"], keys, strict=True), 1):
                if key in late:
                    continue
                if number == 2 and changed and group.get("insert_for_missing_update"):
                    continue
                # Read from a row, a field is not folded as a constant before the statement has found its row.
                oracle.execute("SELECT set_config('test.amount', %s, true)", [record["amount"] or ""])
                text = text.replace(":amount", "(SELECT nullif(current_setting('test.amount'), ''))")
                text = re.sub(r":(\w+)", lambda name: f"(SELECT CAST(%({name[1]})s AS {FIELDS[name[1]]}))", text)
                is_insert = text.startswith("INSERT")
                if is_insert and group["duplicate_rows"] == "ignore":
                    text += " ON CONFLICT DO NOTHING"
                count = oracle.execute(text, record).rowcount
                may_miss = group["missing_rows"] == "ignore" or (number == 1 and group.get("insert_for_missing_update"))
                if not (count or is_insert or may_miss):
                    raise Missing
                if is_ordered and text.startswith("DELETE") and (count or " AND " not in text):
                    oracle.execute("INSERT INTO tombstones VALUES (%s, %s)", [key, record["kind"]])
                changed += {text.split()[0]: count}
    except Missing:
        return "MISSING_ROW", number
    except psycopg.Error as error:
        return "BAD_EXPRESSION" if error.sqlstate.startswith("22") else SQLSTATES[error.sqlstate], number
    rows.update(changed)
    return "affected" if changed else "ignored"


@pytest.fixture
def oracle(postgres):
    with postgres.connect() as connection:
        connection.execute("DROP SCHEMA IF EXISTS oracle CASCADE; CREATE SCHEMA oracle")
        connection.execute("SET search_path = oracle; SET synchronous_commit = off")
        connection.execute("CREATE TABLE tombstones (id INT, kind INT)")
        yield connection


@pytest.fixture
def load_and_compare(db, oracle, write):
    numbers = itertools.count()

    def load(job, split_size):
        lines = [FIELDS, *(["" if value is None else str(value) for value in row.values()] for row in job.records)]
        source = write(f"{next(numbers)}.csv", "".join(",".join(line) + "\n" for line in lines))
        report = db.load(source, into="t", max_rejects="unlimited", split_size=split_size, **job.options)

        rows, fates, is_ordered = Counter(), [None] * len(job.records), "order_by" in job.options
        for place, record in sorted(enumerate(job.records), key=lambda pair: is_ordered and (pair[1]["kind"] or 0)):
            fates[place] = apply_in_oracle(oracle, job.groups, record, rows, is_ordered)
        rejects = db.sql(f"SELECT SourceSeq, ErrorName, DMLSeq FROM t_e2 WHERE LoadId = '{report.load_id}'")
        assert tuples(rejects) == [(seq, *fate) for seq, fate in enumerate(fates, 1) if isinstance(fate, tuple)]
        assert (report.affected, report.ignored) == (fates.count("affected"), fates.count("ignored"))
        assert (report.inserted, report.updated, report.deleted) == (rows["INSERT"], rows["UPDATE"], rows["DELETE"])
        assert Counter(tuples(db.sql("FROM t"))) == Counter(oracle.execute("SELECT * FROM t").fetchall())

    return load


def tuples(rows):
    return [tuple(row.values()) for row in rows.to_pylist()]


def pytest_generate_tests(metafunc):
    rounds = {test_rows_and_rejects_agree: 10, test_they_agree_under_order_by: 1}.get(metafunc.function, 5)
    metafunc.parametrize("round_", range(rounds * metafunc.config.getoption("--effort")))


def shrink_limits(monkeypatch, draw):
    """So that a few records cross many windows' edges, and every way of guessing and of looking up gets its turn."""
    monkeypatch.setattr(statements, "LEAST_WINDOW", draw.choice([1, 5, 20]))
    monkeypatch.setattr(statements, "FIRST_GROWTH", draw.choice([2, 8]))
    monkeypatch.setattr(statements, "MOST_STEPS", draw.choice([3, 10, 1000]))
    monkeypatch.setattr(statements, "ROUND_IN_STEPS", draw.choice([2, 10, 1000]))
    monkeypatch.setattr(holders, "SEARCHES", draw.choice([0, 1, 1000]))
    monkeypatch.setattr(holders, "BATCHES_KEPT", draw.choice([0, 1, 1]))


def test_rows_and_rejects_agree(db, oracle, load_and_compare, monkeypatch, round_, draw):
    if round_ % 2:
        shrink_limits(monkeypatch, draw)
    script = script_for(any_columns(draw))
    db.sql(script)
    oracle.execute(script)
    for _ in range(2):
        job = draw_job(draw, WAYS_TO_LOAD[round_ % 5], GROUPS, keys=draw.choice([4, 12, 60]))
        load_and_compare(job, split_size=draw.choice([None, 700]))


def test_they_agree_in_many_buckets_and_passes(db, oracle, load_and_compare, monkeypatch, round_, draw):
    way = ["insert", "groups", "insert", "upsert", "groups"][round_ % 5]
    key = "PRIMARY KEY (id)"
    if way == "insert":
        key = draw.choice([key, "UNIQUE (id)", "PRIMARY KEY (code, id)", "UNIQUE (kind, code)"])
    columns = f"id INT, code VARCHAR(3), {unkeyed_columns(draw)}, boss INT, {key}"
    script = script_for(columns, has_children=key.endswith("(id)"))
    db.sql(script)
    oracle.execute(script)
    size = 2000 if way == "insert" else 6000  # of an insert, only the keys are staged
    passes = divide_keys(monkeypatch, bucket_bytes=size, pass_bytes=size // draw.randint(2, 3))
    for _ in range(2):
        passes.clear()
        load_and_compare(draw_job(draw, way, GROUPS_ON_ONE_ROW, keys=60), split_size=draw.choice([None, 2000]))
        assert len(passes) >= 3, "buckets"
        assert max(passes.values()) >= 2, "passes"


def test_they_agree_with_postgres_as_the_target(db, postgres, oracle, load_and_compare, monkeypatch, round_, draw):
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    columns = any_columns(draw)
    oracle.execute("DROP SCHEMA IF EXISTS target CASCADE; CREATE SCHEMA target")
    db.sql(script_for(columns, clause=lambda table: f"USING postgres LOCATION '{postgres.url}?table=target.{table}'"))
    oracle.execute(script_for(columns))
    for _ in range(2):
        job = draw_job(draw, WAYS_TO_LOAD[round_ % 5], GROUPS, keys=draw.choice([4, 12, 60]))
        load_and_compare(job, split_size=draw.choice([None, 700]))


@pytest.mark.parametrize("kind", ["delta", "postgres"])
def test_they_agree_under_order_by(db, postgres, oracle, load_and_compare, monkeypatch, kind, round_, draw):
    def clause(table):
        return f"USING postgres LOCATION '{postgres.url}?table=target.{table}'" if kind == "postgres" else ""

    if round_ % 2 == 0:
        shrink_limits(monkeypatch, draw)
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    columns, keys = any_columns(draw), draw.choice([12, 60])
    oracle.execute("DROP SCHEMA IF EXISTS target CASCADE; CREATE SCHEMA target")
    db.sql(script_for(columns, clause=clause))
    oracle.execute(script_for(columns))
    deleting = [group for group in GROUPS if "DELETE" in str(group)]
    for way, choices in (("groups", 2 * deleting), ("groups", GROUPS), (WAYS_TO_LOAD[round_ % 3], GROUPS)):
        job = draw_job(draw, way, choices, keys)
        job.options["order_by"] = "kind"
        load_and_compare(job, split_size=None)
