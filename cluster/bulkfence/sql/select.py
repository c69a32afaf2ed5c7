"""SELECT: plans a query, has an engine run it, and starts it over where that can help."""

import itertools
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TypeVar

import psutil
import pyarrow as pa

from bulkfence.engines.client import EngineClient, Pool
from bulkfence.errors import EngineLost, Error, Refused
from bulkfence.formats.registry import spec_of_file
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.scan.plan import find_relation
from bulkfence.scan.scan import Scan
from bulkfence.sizes import MIB, format_size
from bulkfence.sql.delivered import Delivered, OtherRows
from bulkfence.sql.exchange import Exchange, QueryFailed, QueryLost
from bulkfence.sql.pushdown import Query
from bulkfence.storage import is_local
from bulkfence.tables.arrow import type_of
from bulkfence.tables.definition import Column
from bulkfence.tables.error_tables import SETTLED_BY, owner_of
from bulkfence.tables.filters import misspelt_column
from bulkfence.tables.parsing import hiding_passwords
from bulkfence.work.query.plan import QueryPlan, QueryTable
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.rejects.settled_by import PartlySettledFile

_Result = TypeVar("_Result")
_NO_SUCH_TABLE = re.compile(r"Table with name (.+) does not exist")
_FEW_ROWS, _FEW_FILES = 100_000, 8
_FREE_RESTARTS = 2
"""For a query that was lost between two calls, which is most likely another request's doing."""
_LOST = (
    "The query was lost, because its engine ended or had not heard from this client for too long. "
    "To see whether engines are being replaced: bulkfence engines"
)


def result_columns(schema: pa.Schema) -> list[Column]:
    """Columns that hold a query's result exactly."""
    columns, names = [], set()
    for field in schema:
        if field.name.lower() in names:
            raise Refused(f"The query has two columns called {field.name}. Rename one with AS, or leave it out.")
        names.add(field.name.lower())
        try:
            if "arrow.opaque" in str(field.type):  # DuckDB's own encoding of a type such as BIGNUM
                raise Refused(field.name)
            columns.append(Column(field.name, type_of(field.type, field.name)))
        except Refused:
            raise Refused(
                f"The query's column {field.name} has the type {field.type}, which no column type holds. "
                "Use CAST to give it another."
            ) from None
    return columns


def run_query(
    home: Home, pool: Callable[[], Pool], text: str, use: Callable[[pa.RecordBatchReader], _Result]
) -> _Result:
    """Gives the query's rows to `use`, which must leave nothing behind if they fail, since it may then get them anew."""
    runs = _Runs(home, pool, text)
    while True:
        try:
            with runs.next_run() as rows:
                return use(rows)
        except (QueryFailed, QueryLost) as setback:
            runs.prepare_for_another(setback)


def stream_query(home: Home, pool: Callable[[], Pool], text: str) -> pa.RecordBatchReader:
    """The query's rows as they come. It ends when the reader is dropped."""
    runs, delivered = _Runs(home, pool, text), Delivered()

    def schema_and_batches() -> Iterator[pa.Schema | pa.RecordBatch]:
        schema, setbacks = None, list[QueryFailed | QueryLost]()
        with hiding_passwords():
            while True:
                try:
                    with runs.next_run() as rows:
                        if schema is None:
                            yield (schema := rows.schema)
                        elif rows.schema != schema:
                            raise OtherRows
                        yield from delivered.rest_of(rows)
                        return
                except (QueryFailed, QueryLost) as setback:
                    runs.prepare_for_another(setback)
                    setbacks.append(setback.with_traceback(None))
                except OtherRows:
                    raise runs.error_of(setbacks[-1]) from None

    batches = schema_and_batches()
    return pa.RecordBatchReader.from_batches(next(batches), batches)


def all_rows(rows: pa.RecordBatchReader) -> pa.Table:
    """A whole result in this process's own memory, unless it would leave the machine short."""
    batches, size, room = [], 0, psutil.virtual_memory().available // 2
    for batch in rows:
        if (size := size + batch.get_total_buffer_size()) > room:
            raise Error(
                f"The query was stopped, because its result had outgrown {format_size(room // MIB * MIB)}, which is half "
                "of the free memory. Look for a join that lacks its condition, or stream the rows with --output, --csv, "
                "--json or sql_reader."
            )
        batches.append(batch.copy_to(pa.default_cpu_memory_manager()))  # out of the cluster's object store
    return pa.Table.from_batches(batches, rows.schema)


class _Runs:
    """The runs of one query, all over its tables as they were at first."""

    def __init__(self, home: Home, pool: Callable[[], Pool], text: str) -> None:
        self._catalog, self._scans = Catalog(home), dict[str, Scan]()
        query = Query(text)
        for name in query.names():
            if self._catalog.find(owner_of(name)):
                relation = find_relation(home, name)
                need = query.need(relation.table)
                self._scans[name] = Scan(
                    pool,
                    relation,
                    columns=need.columns,
                    where=need.where,
                    limit=need.limit,
                    where_is_hint=need.filters_first,
                )
        tables = tuple(
            QueryTable(name, scan.relation.table, scan.columns, scan.relation.trusted, _files_for_duckdb(scan))
            for name, scan in self._scans.items()
        )
        self._plan = QueryPlan(text, tables, buffer_size=0)
        self._engines: EngineClient | None = None
        self._open_queries = set[Callable[[], None]]()
        self._retries, self._free_restarts = 0, _FREE_RESTARTS
        if query.makes_rows() or any(table.files != () for table in tables):  # any other is not worth starting Ray for
            self._engines = engines = pool().client(
                file.file.url for scan in self._scans.values() for file in scan.files
            )
            self._plan = replace(
                self._plan, buffer_size=engines.settings.buffer_size, most_threads=engines.engine_count
            )
            self._retries, self._open_queries = engines.settings.retries, pool().open_queries

    @contextmanager
    def next_run(self) -> Generator[pa.RecordBatchReader, None, None]:
        with closing(Exchange(self._engines, self._plan, self._scans).replies(self._open_queries)) as replies:
            first = next(replies)
            yield pa.RecordBatchReader.from_batches(
                first.schema, itertools.chain(first, itertools.chain.from_iterable(replies))
            )

    def prepare_for_another(self, setback: QueryFailed | QueryLost) -> None:
        """Raises the query's error, unless another run may fare better."""
        failure = setback.failure if isinstance(setback, QueryFailed) else None
        if failure and failure.remedy == "scans":
            self._plan = replace(self._plan, reads_files=False)
        elif failure and failure.remedy == "frugality" and not self._plan.frugal_rows:
            self._plan = replace(self._plan, reads_files=False, frugal_rows=failure.frugal_rows)
        elif isinstance(setback, QueryLost) and not setback.loss and self._free_restarts:
            self._free_restarts -= 1
        elif isinstance(setback, QueryLost) and self._retries:
            self._retries -= 1
        else:
            raise self.error_of(setback) from None

    def error_of(self, setback: QueryFailed | QueryLost) -> Error:
        if isinstance(setback, QueryLost):
            lost = setback.loss or EngineLost(_LOST)
            return self._engines.count_error(lost) if self._engines else lost
        if missing := _NO_SUCH_TABLE.search(setback.failure.error.message):
            try:
                self._catalog.get(owner_of(missing[1]))
            except Refused as refused:
                return refused
        tables = [scan.relation.table for scan in self._scans.values()]
        return misspelt_column(setback.failure.error, tables) or setback.failure.error


def _files_for_duckdb(scan: Scan) -> tuple[TableFile, ...] | None:
    """The scan's files, unless it is clear without opening them that a scan has to read them, or does it sooner."""

    def may_be_plain(table_file: TableFile) -> bool:
        file = table_file.file
        is_parquet = spec_of_file(file.url, scan.relation.parse_options).name == "parquet"
        is_worked_out = isinstance(table_file, PartlySettledFile) and SETTLED_BY in scan.columns
        return is_parquet and is_local(file.url) and not (file.member or table_file.marks or is_worked_out)

    # DuckDB has to be told of all files, which takes a look at each. A scan with a limit opens only those that it needs.
    is_short = scan.limit is not None and scan.limit <= _FEW_ROWS and len(scan.files) > _FEW_FILES
    if scan.relation.database or is_short or not all(map(may_be_plain, scan.files)):
        return None
    return tuple(replace(table_file, bounds={}) for table_file in scan.files)
