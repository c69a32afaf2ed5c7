"""A query under way. It has a thread of its own, and goes on between the short calls by which its client follows it."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import duckdb
import pyarrow as pa

from bulkfence.tables.arrow import arrow_schema
from bulkfence.work.query.connection import confine, memory_share, new_connection, prepare_connection, spill_folder
from bulkfence.work.query.plan import QueryPlan, QueryTable
from bulkfence.work.query.results import Failure, can_be_wide, failure_of, require_query, without_loss
from bulkfence.work.query.views import file_views
from bulkfence.work.request import Context

SILENCE_SECONDS = 15.0
"""A query ends when it has not heard from its client for this long."""
_CALL_SECONDS = 0.25
"""No call waits longer, so that others get their turn at the engine, and a long query is not taken for a hung one."""
_BATCH_ROWS, _FRUGAL_BATCH_ROWS = 8192, 256


class Inlet(NamedTuple):
    """One reading of a table that scans feed. DuckDB opens a table once for each time that the query names it."""

    table: str
    number: int


@dataclass(frozen=True)
class Progress:
    waiting: tuple[Inlet, ...] = ()
    """Those at which DuckDB waits for rows."""
    is_done: bool = False
    failure: Failure | None = None


class _Ended(Exception):
    """The query is not to go on."""


class RunningQuery:
    def __init__(self, token: str, plan: QueryPlan, context: Context) -> None:
        self._token, self._plan, self._context = token, plan, context
        self._changed = threading.Condition()
        self._has_read_files = False
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._numbers = itertools.count()
        self._waiting: list[Inlet] = []
        self._given: dict[Inlet, pa.Table | None] = {}
        self._schema: pa.Schema | None = None
        self._batches: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._row_bytes = 1
        """The mean size of a row, in the batch from a scan where that was largest."""
        self._may_gather_wide_rows = self._is_too_wide = False
        self._outcome: Progress | None = None
        self._unwanted = threading.Event()
        self.calls, self.heard_at = 0, time.monotonic()
        self._memory = memory_share(context.memory, len(running) + 1)
        running[token] = self
        threading.Thread(target=self._watch, name="query-watch", daemon=True).start()
        threading.Thread(target=self._work, name="query", daemon=True).start()

    def give(self, inlet: Inlet, rows: pa.Table | None) -> None:
        """Hands in the next rows of a table, or None at its end."""
        with self._changed:
            self._given[inlet] = rows
            self._changed.notify_all()

    def take(self) -> tuple[Progress, pa.Buffer | None]:
        """Waits briefly for news. The rows since the last call are an Arrow stream, which can carry any result."""
        with self._changed:
            self._changed.wait_for(lambda: self._outcome or self._starved() or self._is_full(), _CALL_SECONDS)
            progress, batches = self._outcome or Progress(self._starved()), self._batches
            self._batches, self._held_bytes = [], 0
            self._changed.notify_all()
        if self._outcome is progress:
            self.end()
        if progress.failure or not (batches or progress.is_done):
            return progress, None
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self._schema) as writer:
            if batches:
                writer.write_batch(pa.concat_batches(batches) if len(batches) > 1 else batches[0])
        return progress, sink.getvalue()

    def end(self) -> None:
        """Stops the query. It waits a moment for that, since a client's own process may be about to exit."""
        self._unwanted.set()
        if running.get(self._token) is self:
            running.pop(self._token, None)
        with self._changed:
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._outcome, 4 * _CALL_SECONDS)

    def _starved(self) -> tuple[Inlet, ...]:
        return tuple(inlet for inlet in self._waiting if inlet not in self._given)

    def _is_full(self) -> bool:
        return self._held_bytes >= self._context.batch_bytes

    def _watch(self) -> None:
        while not self._unwanted.wait(max(self.heard_at + SILENCE_SECONDS - time.monotonic(), 0)):
            if time.monotonic() - self.heard_at >= SILENCE_SECONDS:
                self.end()
        while not self._outcome:  # DuckDB forgets an interrupt that comes between two statements
            with self._changed, suppress(duckdb.Error):
                if self._connection:
                    self._connection.interrupt()
            time.sleep(0.01)

    def _work(self) -> None:
        try:
            with spill_folder() as spill, new_connection() as connection:
                self._connection = connection
                try:
                    self._run(connection, spill)
                finally:
                    with self._changed:
                        self._connection = None
            outcome = Progress(is_done=True)
        except BaseException as error:
            cause = MemoryError() if self._is_too_wide else error
            failure = failure_of(cause, self._memory, has_read_files=self._has_read_files)
            fitting_rows = min(max(self._context.batch_bytes // self._row_bytes, 1), _FRUGAL_BATCH_ROWS)
            outcome = Progress(failure=replace(failure, frugal_rows=fitting_rows))
        with self._changed:
            self._outcome = outcome
            self._given.clear()
            self._changed.notify_all()
        if self._plan.tables:
            prepare_connection()

    def _run(self, connection: duckdb.DuckDBPyConnection, spill: str) -> None:
        plan, storage = self._plan, self._context.storage
        views = file_views(connection, storage, plan)
        self._has_read_files = bool(views)
        if any(view.has_floats for view in views.values()):
            # It would answer min and max from statistics, which for floats are only bounds, such as -0.0 and NaN.
            connection.execute("SET disabled_optimizers = 'statistics_propagation'")
        paths = (table_file.file.url for view in views.values() for table_file in view.files)
        confine(connection, paths, spill, self._memory, 1 if plan.frugal_rows else plan.most_threads)
        require_query(connection, plan.text)  # only now, since even parsing IMPORT DATABASE opens files
        for table in plan.tables:
            if table.name in views:
                views[table.name].create(connection)
            else:
                connection.register(table.name, _Feed(self, table))
        result = without_loss(connection.sql(plan.text))
        self._may_gather_wide_rows = not plan.frugal_rows and can_be_wide(result)
        with result.to_arrow_reader(plan.frugal_rows or _BATCH_ROWS) as rows:
            self._schema = rows.schema
            for batch in rows:
                for part, size in _in_parts(batch, batch.get_total_buffer_size(), self._context.batch_bytes):
                    self._hold(part, size)
        for view in views.values():
            view.require_unchanged(storage)

    def _hold(self, batch: pa.RecordBatch, size: int) -> None:
        with self._changed:
            self._batches.append(batch)
            self._held_bytes += size
            if self._is_full():
                self._changed.notify_all()
            self._changed.wait_for(lambda: self._unwanted.is_set() or not self._is_full())
        if self._unwanted.is_set():
            raise _Ended

    def fed(self, table: str) -> Iterator[pa.RecordBatch]:
        """The rows of one reading of a table. They are asked for only as DuckDB needs them."""
        inlet, count, size = Inlet(table, next(self._numbers)), 0, 0
        while True:
            with self._changed:
                self._waiting.append(inlet)
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._unwanted.is_set() or inlet in self._given)
                self._waiting.remove(inlet)
                if self._unwanted.is_set():
                    raise _Ended
                rows = self._given.pop(inlet)
            if rows is None:
                return
            for batch in rows.to_batches():
                self._row_bytes = max(self._row_bytes, batch.nbytes // max(len(batch), 1))
                count, size = count + len(batch), size + batch.nbytes
                if count >= _BATCH_ROWS:
                    count = size = 0
                elif self._may_gather_wide_rows and size > self._memory // 4:
                    self._is_too_wide = (
                        True  # DuckDB's limit leaves out a batch of the result, which would end the engine
                    )
                    raise _Ended
                yield batch
            rows = batch = None  # before the next are asked for


def _in_parts(batch: pa.RecordBatch, size: int, most_bytes: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Each with its size. A reply is copied twice on its way, which only a small one has room for."""
    if size <= most_bytes or len(batch) < 2:
        yield batch, size
        return
    for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
        yield from _in_parts(half, half.nbytes, most_bytes)


class _Feed:
    """A table for DuckDB, which may open it several times and needs at least one column."""

    def __init__(self, query: RunningQuery, table: QueryTable) -> None:
        self._query, self._table = query, table
        self._schema = arrow_schema(table.columns) if table.columns else pa.schema([("_", pa.bool_())])

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = (
            batch if self._table.columns else pa.record_batch([pa.nulls(len(batch), pa.bool_())], self._schema)
            for batch in (() if self._table.files == () else self._query.fed(self._table.name))
        )
        return pa.RecordBatchReader.from_batches(self._schema, batches).__arrow_c_stream__(requested_schema)


running: dict[str, RunningQuery] = {}
"""This process's queries, by the tokens that their clients gave them."""
