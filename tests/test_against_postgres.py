"""Random records and groups, through us all at once and through PostgreSQL one at a time."""

import random
import re

import psycopg
import pytest

from bulkfence.work.keys import holders, statements
from support.judging import judge_here

FIELDS = {"op": "VARCHAR", "id": "INT", "other": "INT", "code": "VARCHAR", "amount": "VARCHAR", "kind": "INT"}
AMOUNT = "CAST(:amount AS DECIMAL(6,2))"
INSERT = f"INSERT INTO t (id, code, balance, kind, boss) VALUES (:id, :code, {AMOUNT}, :kind, :other)"
ADD = f"UPDATE t SET balance = balance + {AMOUNT} WHERE id = :id"
GROUPS = [
    {"statements": [INSERT]},
    {"statements": [ADD]},
    {"statements": [ADD, INSERT], "insert_for_missing_update": True},
    {"statements": ["UPDATE t SET code = :code, kind = :kind, boss = :other WHERE id = :id AND balance < 7"]},
    {"statements": ["DELETE FROM t WHERE id = :id"]},
    {"statements": ["DELETE FROM t WHERE id = :id", INSERT]},
    {"statements": [ADD.replace("+", "-"), ADD.replace(":id", ":other")]},
    {"statements": [INSERT, "UPDATE t SET code = code || 'x' WHERE id = :other"]},
    {"statements": ["UPDATE t SET kind = mod(kind, 4) + 1, boss = boss + 1 WHERE id = :id"]},
    {"statements": ["UPDATE t SET code = :code WHERE id = :id", "DELETE FROM t WHERE id = :other AND balance > 3"]},
    {"statements": [f"{ADD} AND kind < 3", INSERT, ADD.replace(":id", ":other")], "insert_for_missing_update": True},
    {"statements": []},
]
SQLSTATES = {"23505": "DUPLICATE_KEY", "23503": "FOREIGN_KEY", "23502": "NOT_NULL", "23514": "CHECK"}


def schema(draw):
    def maybe(clause):
        return clause if draw.random() < 0.5 else ""

    return f"""CREATE TABLE kinds (kind INT PRIMARY KEY); INSERT INTO kinds VALUES (1), (2), (3);
        CREATE TABLE t (id INT PRIMARY KEY, code VARCHAR(3) {maybe("UNIQUE")},
            balance DECIMAL(6,2) {maybe("NOT NULL")} {maybe("CHECK (balance >= 0)")},
            kind INT {maybe("REFERENCES kinds (kind)")}, boss INT {maybe("REFERENCES t (id)")}
            {maybe(", UNIQUE (kind, boss, code)")});
        INSERT INTO t VALUES (1, 'a', 5, 1, NULL), (2, 'b', 0, 2, 1);
        CREATE TABLE children (parent INT REFERENCES t (id)); INSERT INTO children VALUES (2)"""


def records(draw, groups):
    keys = draw.choice([4, 12, 60])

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


def apply_in_postgres(connection, group, record):
    """The record's fate: "affected", "ignored", or an error's name and statement."""
    if group is None:
        return "NO_GROUP", None
    changed, number = False, 0
    try:
        with connection.transaction():
            for number, text in enumerate(group["statements"], 1):
                if number == 2 and changed and group.get("insert_for_missing_update"):
                    continue
                # Read from a row, a field is not folded as a constant before the statement has found its row.
                connection.execute("SELECT set_config('test.amount', %s, true)", [record["amount"] or ""])
                text = text.replace(":amount", "(SELECT nullif(current_setting('test.amount'), ''))")
                text = re.sub(r":(\w+)", lambda name: f"CAST(%({name[1]})s AS {FIELDS[name[1]]})", text)
                is_insert = text.startswith("INSERT")
                lenient = " ON CONFLICT DO NOTHING" * (is_insert and group["duplicate_rows"] == "ignore")
                count = connection.execute(text + lenient, record).rowcount
                may_miss = group["missing_rows"] == "ignore" or (number == 1 and group.get("insert_for_missing_update"))
                if not (count or is_insert or may_miss):
                    raise Missing
                changed |= count > 0
    except Missing:
        return "MISSING_ROW", number
    except psycopg.Error as error:
        return "BAD_EXPRESSION" if error.sqlstate.startswith("22") else SQLSTATES[error.sqlstate], number
    return "affected" if changed else "ignored"


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(24 * metafunc.config.getoption("--effort")))


@pytest.fixture
def oracle(postgres):
    with postgres.connect() as connection:
        connection.execute("DROP SCHEMA IF EXISTS oracle CASCADE; CREATE SCHEMA oracle")
        connection.execute("SET search_path = oracle; SET synchronous_commit = off")
        yield connection


def shrink_limits(monkeypatch, draw):
    """So that a few records cross many windows' edges, and every way of guessing and of looking up gets its turn."""
    judge_here(monkeypatch)
    monkeypatch.setattr(statements, "LEAST_WINDOW", draw.choice([1, 5, 20]))
    monkeypatch.setattr(statements, "MOST_STEPS", draw.choice([3, 10, 1000]))
    monkeypatch.setattr(statements, "ROUND_IN_STEPS", draw.choice([2, 10, 1000]))
    monkeypatch.setattr(holders, "SEARCHES", draw.choice([0, 1, 1000]))
    monkeypatch.setattr(holders, "BATCHES_KEPT", draw.choice([0, 1, 1]))


def test_rows_and_rejects_agree(db, oracle, write, monkeypatch, seed):
    draw = random.Random(seed)
    if seed % 2:
        shrink_limits(monkeypatch, draw)
    script = schema(draw)
    db.sql(script)
    oracle.execute(script)
    for round_ in range(2):
        groups = [
            {
                "when": f"op = '{number}'",
                **group,
                **{key: draw.choice(["mark", "mark", "ignore"]) for key in ("missing_rows", "duplicate_rows")},
            }
            for number, group in enumerate([GROUPS[0], *draw.sample(GROUPS, draw.randint(1, 4))])
        ]
        rows, options = (
            records(draw, len(groups)),
            {"groups": groups, "fields": ", ".join(map(" ".join, FIELDS.items()))},
        )
        if seed % 4 == 0:  # a plain insert takes another path
            groups, options = (
                [{**GROUPS[0], "duplicate_rows": "mark", "missing_rows": "mark"}],
                {"map": {"amount": "balance", "other": "boss"}},
            )
            rows = [{**row, "op": "0"} for row in rows if row["amount"] != "lots"]
        text = "".join(",".join("" if value is None else str(value) for value in row.values()) + "\n" for row in rows)
        source = write(f"{round_}.csv", ",".join(FIELDS) + "\n" + text)
        report = db.load(source, into="t", max_rejects="unlimited", split_size=draw.choice([None, 700]), **options)

        fates = [
            apply_in_postgres(oracle, groups[int(row["op"])] if row["op"].isdigit() else None, row) for row in rows
        ]
        rejects = db.sql(f"SELECT SourceSeq, ErrorName, DMLSeq FROM t_e2 WHERE LoadId = '{report.load_id}'").to_pylist()
        assert [tuple(each.values()) for each in rejects] == [
            (seq, *fate) for seq, fate in enumerate(fates, 1) if isinstance(fate, tuple)
        ]
        assert (report.affected, report.ignored) == (fates.count("affected"), fates.count("ignored"))
        ours = [tuple(row.values()) for row in db.sql("FROM t ORDER BY id").to_pylist()]
        assert ours == oracle.execute("SELECT * FROM t ORDER BY id").fetchall()
