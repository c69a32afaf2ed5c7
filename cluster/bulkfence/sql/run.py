"""Runs a script, statement by statement."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pyarrow as pa
from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from bulkfence.errors import Refused
from bulkfence.ledger.home import Home
from bulkfence.sql import create, definitions
from bulkfence.sql.constraints import alter_constraints
from bulkfence.sql.show_create import show_create
from bulkfence.tables import ddl
from bulkfence.tables.constraint_changes import parse_changes
from bulkfence.tables.parsing import Statement, hiding_passwords, outside_parentheses, split_statements

if TYPE_CHECKING:
    from bulkfence.engines.client import Pool


_OWN_STATEMENTS = ("CREATE", "DROP", "ALTER", "INSERT", "DELETE")
_QUERY_STARTS = ("SELECT", "VALUES", "WITH", "FROM", "TABLE", "PIVOT", "UNPIVOT", "(")


@hiding_passwords()
def run_script(home: Home, pool: Callable[[], "Pool"], script: str, output: str | None = None) -> pa.Table | None:
    """Returns the last statement's rows, if it has any. Only statements that read or write rows start Ray.

    With `output`, those rows go into that file, and their number is returned.
    """
    statements = _statements(script)
    if output is not None:
        return _run_into(home, pool, statements, output)
    for statement in statements:
        rows = _run(home, pool, statement)
    return rows


@hiding_passwords()
def stream_script(home: Home, pool: Callable[[], "Pool"], script: str) -> pa.RecordBatchReader | None:
    """The same, with the last statement's rows as a stream."""
    *earlier, last = _statements(script)
    for statement in earlier:
        _run(home, pool, statement)
    rows = _run(home, pool, last, streams=True)
    return rows.to_reader() if isinstance(rows, pa.Table) else rows


def _statements(script: str) -> list[Statement]:
    if not (statements := split_statements(script)):
        raise Refused("There is no SQL statement to run.")
    return statements


def _run_into(home: Home, pool: Callable[[], "Pool"], statements: list[Statement], name: str) -> pa.Table:
    from bulkfence.sql.output import Output

    if statements[-1].words(1)[0] in (*_OWN_STATEMENTS, "SHOW", "DESCRIBE", "DESC"):
        raise Refused("With an output file, the last statement has to be a SELECT.")
    output = Output(home, name)
    for statement in statements[:-1]:
        _run(home, pool, statement)
    return pa.table({"written": [output.write(pool, statements[-1].text)]}, metadata={"result": "Wrote"})


def _run(
    home: Home, pool: Callable[[], "Pool"], statement: Statement, *, streams: bool = False
) -> pa.Table | pa.RecordBatchReader | None:
    match statement.words(5):
        case ["SHOW", "TABLES"]:
            return definitions.show_tables(home)
        case ["SHOW", "CREATE", "TABLE", _]:
            return show_create(home, statement.tokens[-1].text)
        case ["SHOW", "CREATE", *_]:
            raise Refused("The statement's form is SHOW CREATE TABLE name. Tables have no schema or catalog.")
        case ["DESCRIBE" | "DESC", _] | ["DESCRIBE" | "DESC", "TABLE", _]:
            return definitions.describe(home, statement.tokens[-1].text)
        case ["ALTER", *_] if changes := parse_changes(statement):
            alter_constraints(home, pool, changes)
            return None
        case ["CREATE", *_] if parts := _head_and_query(statement):
            from bulkfence.sql.create_as import create_as

            create_as(home, pool, statement, *parts)
            return None
        case ["CREATE" | "DROP" | "ALTER", *_]:
            _define(home, pool, statement.parse())
            return None
        case ["INSERT", *_]:
            from bulkfence.sql.insert import run_insert

            run_insert(home, pool, statement)
            return None
        case ["DELETE", *_]:
            from bulkfence.sql.delete import run_delete

            return run_delete(home, pool, statement)
    from bulkfence.sql.select import all_rows, run_query, stream_query

    return stream_query(home, pool, statement.text) if streams else run_query(home, pool, statement.text, all_rows)


def _head_and_query(statement: Statement) -> tuple[str, str] | None:
    """The two sides of the AS in CREATE TABLE AS SELECT. The query goes to DuckDB as it was typed."""
    tokens = statement.tokens
    for token in outside_parentheses(tokens[:-1]) if "TABLE" in statement.words(4) else ():
        if token.token_type == TokenType.ALIAS and tokens[tokens.index(token) + 1].text.upper() in _QUERY_STARTS:
            return statement.text[: token.start - statement.start], statement.text[token.end + 1 - statement.start :]
    return None


def _define(home: Home, pool: Callable[[], "Pool"], statement: exp.Expr) -> None:
    match statement:
        case exp.Create():
            create.create_table(
                home, pool, create.parse_create_table(statement), if_missing=bool(statement.args.get("exists"))
            )
        case exp.Drop():
            definitions.drop(home, statement)
        case exp.Alter():
            definitions.alter(home, statement)
        case _:
            ddl.unsupported(statement)


@hiding_passwords()
def create_from_file(home: Home, pool: Callable[[], "Pool"], name: str, script: str, path: str) -> None:
    """For --ddl: create those of the script's tables that are missing, the load's own among them."""
    tables = []
    for statement in split_statements(script):
        parsed = statement.parse()
        if not isinstance(parsed, exp.Create) or parsed.kind != "TABLE":
            raise Refused(f"{path} may hold only CREATE TABLE statements. Run others with: bulkfence sql -f {path}")
        tables.append(ddl.parse_create(parsed))
    if name.lower() not in (table.name.lower() for table in tables):
        created = ", ".join(table.name for table in tables)
        raise Refused(
            f"{path} does not create the table {name}. Give --into one that it does: {created or 'it has none'}."
        )
    for table in tables:
        create.create_table(home, pool, table, if_missing=True)
