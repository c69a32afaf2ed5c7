"""INSERT, as a load: the rows are put in the load's folder, and engines check and write them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from bulkfence.engines.client import Pool
from bulkfence.errors import Refused
from bulkfence.formats.names import NameMatcher
from bulkfence.ledger.home import Home
from bulkfence.ledger.plans import LoadSpec, Mode
from bulkfence.ledger.reports import Report
from bulkfence.load.job.spool import in_slices, spool
from bulkfence.load.job.streams import as_stream, rows_read_by
from bulkfence.scan.stream import row_too_large
from bulkfence.sql.pushdown import Query
from bulkfence.sql.select import run_query
from bulkfence.sql.statement_load import StatementLoad
from bulkfence.storage import FileInfo
from bulkfence.tables import ddl
from bulkfence.tables.definition import Table
from bulkfence.tables.lineage import lineage_name, without_lineage
from bulkfence.tables.parsing import Statement
from bulkfence.targets import open_target
from bulkfence.targets.announcements import current_table
from bulkfence.work.scan.row_size import oversized_row

_QUERY_STARTS = (TokenType.SELECT, TokenType.VALUES, TokenType.WITH, TokenType.FROM)


def run_insert(home: Home, pool: Callable[[], Pool], statement: Statement) -> Report:
    """Run an INSERT statement. Its query goes to DuckDB as it was typed."""
    tokens = statement.tokens
    first = next((index for index, token in enumerate(tokens) if token.token_type in _QUERY_STARTS), None)
    if first is None:
        raise Refused("INSERT needs VALUES or a SELECT.")
    while tokens[first - 1].token_type == TokenType.L_PAREN:
        first -= 1
    cut = tokens[first].start - statement.start
    head = statement.parse(f"{statement.text[:cut]}\nSELECT 1")
    named = head.this.this if isinstance(head.this, exp.Schema) else head.this
    clauses = {key for node in (head, named) for key, value in node.args.items() if value}
    if others := sorted(clauses - {"this", "expression", "overwrite", "by_name"}):
        ddl.unsupported(f"INSERT with {others[0].upper()}")
    table = current_table(home, ddl.table_name(named))
    listed = [table.column(name.name).name for name in head.this.expressions]
    overwrite, query = bool(head.args.get("overwrite")), statement.text[cut:]
    reads_itself = overwrite and table.name.lower() in map(str.lower, Query(query).names())
    derived_from = open_target(home, table).snapshot().all_rows_digest() if reads_itself else None
    load = StatementLoad(home, pool, "INSERT")

    def copied(rows: pa.RecordBatchReader) -> FileInfo:
        names = listed
        if head.args.get("by_name"):
            names = rows.schema.names
        elif not names:
            has_all = len(rows.schema) == len(table.columns)
            names = [column.name for column in (table.columns if has_all else without_lineage(table.columns))]
        if len(names) != len(rows.schema):
            raise Refused(f"INSERT has {len(rows.schema)} values for {len(names)} columns of {table.name}.")
        schema = pa.schema(zip(names, rows.schema.types, strict=True))
        return _copy_for(load, table, schema, (batch.rename_columns(names) for batch in rows))

    copy = run_query(home, pool, query, copied)
    report = load.run(table, [copy], insert_spec(overwrite=overwrite, derived_from=derived_from))
    load.require_not_stopped(table)
    return report


def insert_data(home: Home, pool: Callable[[], Pool], name: str, data: Any, *, overwrite: bool) -> Report:
    table, load = current_table(home, name), StatementLoad(home, pool, "INSERT")
    schema, batches = as_stream(data, "insert")
    spec = insert_spec(overwrite=overwrite, derived_from=rows_read_by(home, table, [data]) if overwrite else None)
    return load.run(table, [_copy_for(load, table, schema, batches)], spec)


def insert_spec(*, overwrite: bool = False, derived_from: str | None = None) -> LoadSpec:
    mode: Mode = "replace" if overwrite else "insert"
    return LoadSpec(mode=mode, allow_missing=True, force=True, derived_from=derived_from)


def copy_rows(load: StatementLoad, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> FileInfo:
    """Copies a statement's rows to where its load takes them as its source."""

    def checked() -> Iterator[pa.RecordBatch]:
        limit, rows_before = load.pool().settings.buffer_size, 0
        for batch, _ in in_slices(batches):
            if batch.nbytes > limit and (found := oversized_row(pa.table(batch), limit)):
                raise row_too_large(f"{load.verb}, record {rows_before + found[0] + 1}", found[1], limit)
            rows_before += len(batch)
            yield batch

    return spool(load.folder, schema, checked())


def _copy_for(load: StatementLoad, table: Table, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> FileInfo:
    open_target(load.folder.home, table).require_writable()
    given = {name.lower() for name in schema.names}
    columns = [column for column in table.columns if not lineage_name(column) or column.name.lower() in given]
    matched = NameMatcher(columns, {}).match(schema.names, "The INSERT")
    if None in matched:
        raise Refused(f"Table {table.name} has no column {schema.names[matched.index(None)]}.")
    return copy_rows(load, schema, batches)
