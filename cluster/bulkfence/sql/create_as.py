"""CREATE TABLE AS SELECT. The query runs first, and the table counts as there only once its load has committed."""

from collections.abc import Callable
from contextlib import suppress
from typing import cast

import pyarrow as pa
from msgspec.structs import replace
from sqlglot import exp

from bulkfence import failpoints
from bulkfence.engines.client import Pool
from bulkfence.errors import Error, Refused, Stopped
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.sql import create
from bulkfence.sql.insert import copy_rows, insert_spec
from bulkfence.sql.pushdown import Query
from bulkfence.sql.select import result_columns, run_query
from bulkfence.sql.statement_load import StatementLoad
from bulkfence.sql.unfinished_tables import discard, finished_table, settle
from bulkfence.storage import FileInfo
from bulkfence.tables import ddl
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.parsing import Statement
from bulkfence.targets import open_target


def create_as(home: Home, pool: Callable[[], Pool], statement: Statement, head: str, query: str) -> None:
    """`head` is the statement up to its AS."""
    node = cast(exp.Create, statement.parse(head))
    renames = _take_bare_names(node)
    parsed = create.parse_create_table(node)
    if finished_table(home, parsed.name):
        if node.args.get("exists"):
            return
        raise create.name_is_taken(parsed.name)
    load = StatementLoad(home, pool, "CREATE TABLE")

    def copied(rows: pa.RecordBatchReader) -> tuple[Table, FileInfo]:
        parsed.columns = _columns(home, parsed, rows.schema, query, renames)
        table = replace(create.new_table(home, parsed), made_by=load.folder.load_id)
        if not open_target(home, table).is_vacant():
            raise Refused(
                f"CREATE TABLE AS SELECT needs a new or empty LOCATION, unlike {table.location}. "
                "To add rows to what is there, attach it and use INSERT."
            )
        names = [column.name for column in (*parsed.columns, *parsed.partition_columns)]
        schema = pa.schema(zip(names, rows.schema.types, strict=True))
        return table, copy_rows(load, schema, (batch.rename_columns(names) for batch in rows))

    table, copy = run_query(home, pool, query, copied)
    if open_target(home, table).is_vacant() and Catalog(home).add(table):
        _fill(home, table, load, copy)
        return
    home.store.delete_folder(load.folder.url)
    raise Refused(
        f"Another statement has taken the name or the location of table {parsed.name} meanwhile. Use another one."
    )


def _fill(home: Home, table: Table, load: StatementLoad, copy: FileInfo) -> None:
    try:
        made = open_target(home, table).create()
        settle(home, table, made)
        failpoints.reach("before-filling")
        load.run(made, [copy], insert_spec())
    except Stopped:
        raise
    except (Error, OSError):
        with suppress(Error, OSError):  # the next statement that makes or drops the table does the same
            discard(home, table)
        raise
    failpoints.reach("after-filling")
    settle(home, table, replace(made, made_by=None))
    load.require_not_stopped(table)


def _take_bare_names(node: exp.Create) -> list[str]:
    """Takes out a list such as (a, b), which only gives the query's columns other names."""
    listed = [item for item in node.this.expressions if isinstance(item, exp.Identifier | exp.ColumnDef)]
    if not all(isinstance(item, exp.Identifier) for item in listed):
        return []
    return [ddl.checked_name(item.pop().name) for item in listed]


def _columns(home: Home, parsed: ddl.ParsedCreate, schema: pa.Schema, query: str, renames: list[str]) -> list[Column]:
    """Those that the statement lists, or else the query's. Partition columns with a type take its last values."""
    count, listed = len(schema) - len(parsed.partition_columns), len(parsed.columns or renames)
    if count < 0 or listed not in (0, count):
        listed += len(parsed.partition_columns)
        raise Refused(f"The query has {len(schema)} values for {listed} columns of {parsed.name}.")
    if parsed.columns:
        return parsed.columns
    given = schema.names[:count]
    columns = result_columns(pa.schema(zip(renames or given, schema.types[:count], strict=True)))
    # A query's rows do not carry the lengths of CHAR, VARCHAR and VARBINARY.
    copied = Query(query).copied_columns(Catalog(home).find)
    return [
        replace(column, type=copied[name].type) if name in copied and given.count(name) == 1 else column
        for name, column in zip(given, columns, strict=True)
    ]
