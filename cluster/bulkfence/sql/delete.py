"""DELETE, as a load without records.

A condition on one row is worked out where the rows are. Any other runs as a query first, which finds the values that
the chosen rows have in the columns that it names. All rows with those values meet the condition alike.
"""

from collections.abc import Callable

import pyarrow as pa
import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from bulkfence.engines.client import Pool
from bulkfence.errors import Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.ledger.plans import LoadSpec
from bulkfence.ledger.selection import Selection
from bulkfence.scan.plan import find_definition
from bulkfence.sizes import MIB
from bulkfence.sql.pushdown import as_duckdb_matches
from bulkfence.sql.select import run_query
from bulkfence.sql.statement_load import StatementLoad
from bulkfence.tables import ddl
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.conditions import require_enforceable
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.error_tables import error_table_of, owner_of
from bulkfence.tables.expressions import is_over_one_row
from bulkfence.tables.filters import query
from bulkfence.tables.implicit_casts import CannotCheck, require_exact_query
from bulkfence.tables.parsing import Statement, outside_parentheses
from bulkfence.tables.types import quoted
from bulkfence.targets import open_target
from bulkfence.targets.announcements import current_table
from bulkfence.targets.database import DatabaseTarget

_MOST_VALUE_BYTES = 64 * MIB
_VOLATILE = (
    "SELECT DISTINCT function_name FROM duckdb_functions() WHERE stability = 'VOLATILE' AND function_name <> 'error'"
)


def run_delete(home: Home, pool: Callable[[], Pool], statement: Statement) -> pa.Table:
    """Returns the number of deleted rows."""
    delete = _parsed(statement)
    name = ddl.table_name(delete.this)
    if error_table_of(name):
        raise Refused(f"{name} is an error table, whose rows go with their loads: see bulkfence clean --older-than.")
    table = current_table(home, name)
    selection = _selection(home, pool, table, delete, statement)
    load = StatementLoad(home, pool, "DELETE")
    report = load.run(table, [], LoadSpec(deletes=selection.store(load.folder)))
    load.require_not_stopped(table)
    return pa.table({"deleted": [report.deleted]}, metadata={"result": "Deleted"})


def _parsed(statement: Statement) -> exp.Delete:
    try:
        delete = sqlglot.parse_one(statement.text, read="duckdb")
    except (sqlglot.errors.SqlglotError, RecursionError):
        delete = None
    if not isinstance(delete, exp.Delete) or not delete.this:
        raise Refused("The DELETE statement has a syntax error. Its form is DELETE FROM table [WHERE condition].")
    if delete.this.alias and not (delete.args.get("where") or delete.args.get("using")):
        raise Refused(f"The DELETE statement has a syntax error near {delete.this.alias!r}, which is not WHERE.")
    clauses = {key for node in (delete, delete.this) for key, value in node.args.items() if value}
    if others := sorted(clauses - {"this", "alias", "db", "catalog", "using", "where"}):
        ddl.unsupported(f"DELETE with {others[0].upper().rstrip('_')}")
    if isinstance(delete.this, exp.Table) and delete.this.alias_column_names:
        ddl.unsupported("DELETE with other names for the columns")
    return delete


def _selection(
    home: Home, pool: Callable[[], Pool], table: Table, delete: exp.Delete, statement: Statement
) -> Selection:
    def selected() -> Selection:
        return _by_condition(home, table, delete, statement) or _by_query(home, pool, table, delete, statement)

    try:
        _require_exact(home, table, delete)
    except CannotCheck:
        selected()  # which has a better message for a statement that is simply wrong
        raise
    return selected()


def _require_exact(home: Home, table: Table, delete: exp.Delete) -> None:
    rows = exp.select("1").from_(delete.this.copy())
    rows.set("joins", [exp.Join(this=other.copy()) for other in delete.args.get("using") or ()])
    rows = rows.where(delete.args["where"].this) if delete.args.get("where") else rows
    catalog = Catalog(home)
    tables = {
        name: table if name.lower() == table.name.lower() else find_definition(home, name)
        for name in {as_duckdb_matches(node.name) for node in delete.find_all(exp.Table) if node.name}
        if catalog.find(owner_of(name))
    }
    require_exact_query(tables, rows)


def _by_condition(home: Home, table: Table, delete: exp.Delete, statement: Statement) -> Selection | None:
    """None if it takes a query to tell which rows are meant."""
    where = delete.args.get("where")
    if delete.args.get("using") or (where and not is_over_one_row(where.this)):
        return None
    if delete.find(exp.Any, exp.All):  # to DuckDB these are subqueries, even over a list
        return None
    condition = _after(statement, TokenType.WHERE) if where else "true"
    alias = delete.this.alias_or_name.lower()
    qualified = [column for column in delete.find_all(exp.Column) if column.parts[0].name.lower() == alias]
    if qualified and alias not in (column.name.lower() for column in table.columns):
        if not all(len(column.parts) == 2 for column in qualified):
            return None
        for column in qualified:
            column.set("table", None)
        condition = delete.args["where"].this.sql("duckdb")
    elif qualified and any(column.table for column in qualified):
        return None
    require_enforceable(table, condition)
    target = open_target(home, table)
    return None if isinstance(target, DatabaseTarget) and not target.reads_alike(condition) else Selection(condition)


def _by_query(
    home: Home, pool: Callable[[], Pool], table: Table, delete: exp.Delete, statement: Statement
) -> Selection:
    _require_steady(statement)
    alias, columns = quoted(delete.this.alias_or_name), _named_columns(table, delete)
    rest = f", {_after(statement, TokenType.USING)}" if delete.args.get("using") else ""
    rest = rest or (f"WHERE {_after(statement, TokenType.WHERE)}" if delete.args.get("where") else "")
    outputs = ", ".join(f"{alias}.{quoted(column.name)}" for column in columns) or "true"
    schema = pa.schema((column.name, arrow_type(column.type)) for column in columns)
    values = run_query(home, pool, f"SELECT DISTINCT {outputs} FROM {quoted(table.name)} AS {alias} {rest}", _picked)
    if not (columns and len(values)):
        return Selection("true" if len(values) else "false")
    values = values.rename_columns(schema.names)
    return Selection(values=values if table.is_database else values.cast(schema))  # a server's DECIMAL may be NaN


def _picked(rows: pa.RecordBatchReader) -> pa.Table:
    batches, size = [], 0
    for batch in rows:
        batches.append(batch)
        if (size := size + batch.nbytes) > _MOST_VALUE_BYTES:
            raise Refused(
                f"The rows that this DELETE picks have over {_MOST_VALUE_BYTES // MIB} MiB of distinct values in "
                "the columns that it names. Delete them in parts, or keep the others with INSERT OVERWRITE."
            )
    return pa.Table.from_batches(batches, rows.schema)


def _require_steady(statement: Statement) -> None:
    """Under a function such as random(), two rows with the same values need not meet the condition alike."""
    volatile = set(query(_VOLATILE).column(0).to_pylist())
    for token, following in zip(statement.tokens, statement.tokens[1:], strict=False):
        if token.text.lower() in volatile and following.token_type == TokenType.L_PAREN:
            raise Refused(f"The condition of a DELETE must give the same answer each time, unlike {token.text}().")


def _named_columns(table: Table, delete: exp.Delete) -> list[Column]:
    """All that the condition may depend on."""
    alias = delete.this.alias_or_name.lower()
    names = {node.name.lower() for node in delete.find_all(exp.Identifier)}
    of_whole_rows = (
        column.name.lower() == alias or (column.is_star and column.table.lower() == alias)
        for column in delete.find_all(exp.Column)
    )
    is_open = any(of_whole_rows) or delete.find(exp.Columns, exp.PositionalColumn) is not None
    return [column for column in table.columns if is_open or column.name.lower() in names]


def _after(statement: Statement, keyword: TokenType) -> str:
    """The statement as typed, from after a keyword of its own."""
    token = next(token for token in outside_parentheses(statement.tokens) if token.token_type == keyword)
    return statement.text[token.end + 1 - statement.start :].strip()
