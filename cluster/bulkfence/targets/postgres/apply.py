"""Applies a load's staged records in PostgreSQL, in a transaction that stays open until the load's commit.

The driver only passes on bytes that engines have made. It holds the connection so that, if it dies, the server
takes everything back.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import tee
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa

from bulkfence import failpoints
from bulkfence.formats.shapes import value_bytes
from bulkfence.kernels.arrays import Int64s
from bulkfence.ledger.records import Plan, RecoveryPoint
from bulkfence.targets.base import Decided, Stopped
from bulkfence.targets.postgres.copy_staging import TUPLES
from bulkfence.targets.postgres.plpgsql import RECORDS, SERVER_TROUBLE, VERDICTS, PlpgsqlDml
from bulkfence.targets.postgres.target import PostgresTarget
from bulkfence.work.keys import verdicts
from bulkfence.work.work_files import WorkFolder

_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_ROWS_PER_TRY = 1 << 17
_MOST_DEADLOCKS = 10
_REFERS_TO_ITSELF = "SELECT FROM pg_constraint WHERE conrelid = confrelid AND conrelid = to_regclass(%s)"

_Chunk = list[tuple[int, pa.RecordBatch]]
"""Batches of tuples, each with how many of the load's records precede its split."""


@contextmanager
def applied(
    target: PostgresTarget, plan: Plan, dml: PlpgsqlDml, folder: WorkFolder, points: Iterator[RecoveryPoint],
    should_continue: Callable[[], bool],
) -> Iterator[Decided]:  # fmt: skip
    name = f"bulkfence {plan.generation}"
    with target.with_table(name) as connection:
        # An earlier driver of this load may only be paused, with the locks of all that it has applied.
        earlier = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s AND pid <> pg_backend_pid()"
        connection.execute(earlier, [name])
        try:
            for attempt in range(_MOST_DEADLOCKS + 1):
                points, these = tee(points)
                try:
                    decided = _Application(connection, target, plan, dml, folder, should_continue).run(
                        these, attempt > 0
                    )
                    break
                except psycopg.errors.DeadlockDetected:
                    connection.execute("ROLLBACK")
                    if attempt == _MOST_DEADLOCKS:
                        raise
            failpoints.reach("after-decisions")
            target.transaction = connection
            yield decided
        finally:
            target.transaction = None


class _Application:
    def __init__(
        self, connection: Any, target: PostgresTarget, plan: Plan, dml: PlpgsqlDml, folder: WorkFolder,
        should_continue: Callable[[], bool],
    ) -> None:  # fmt: skip
        self._connection, self._target, self._plan, self._dml = connection, target, plan, dml
        self._folder, self._go_on, self._storage = folder, should_continue, target.home.storage
        self._decided, self._bases = Decided(defaultdict(list), [], []), [0]

    def run(self, points: Iterator[RecoveryPoint], alone: bool) -> Decided:
        execute, spec, table = self._connection.execute, self._plan.spec, self._target.qualified
        execute("BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE")
        execute(self._dml.create_records)
        execute(f"CREATE TABLE {VERDICTS} (place bigint, fault bigint, field text, message text, g integer, s integer)")
        if alone or spec.mode == "replace":
            execute(f"LOCK TABLE {table} IN EXCLUSIVE MODE")
        if spec.mode == "replace":
            self._target.require_replaceable(self._connection, all_rows=spec.replaces_all)
            execute(f"DELETE FROM {table} t WHERE {self._dml.replaced}")

        # One statement checks references only at its end, and so would let a row refer to a later one.
        in_bulk = (self._dml.copy_into or self._dml.all_at_once) and not execute(_REFERS_TO_ITSELF, [table]).rowcount
        if spec.order_by:
            self._one_by_one(self._chunks(points))
        for chunk in () if spec.order_by else self._chunks(points):
            if not (in_bulk and self._in_bulk(chunk)):
                self._one_by_one([chunk])
        return self._decided

    def _chunks(self, points: Iterator[RecoveryPoint]) -> Iterator[_Chunk]:
        chunk: _Chunk = []
        for point in points:
            base = self._bases[-1]
            self._bases.append(base + point.records)
            for batch in self._folder.read(self._storage, point.staged, TUPLES):
                chunk.append((base, batch))
                if sum(len(each) for _, each in chunk) >= _ROWS_PER_TRY:
                    yield chunk
                    chunk = []
                    failpoints.reach("while-applying")
                    if not self._go_on():
                        raise Stopped
        yield from [chunk] * bool(chunk)

    def _in_bulk(self, chunk: _Chunk) -> bool:
        """Whether every record landed. If not, nothing is left of the try, which has cost no more than the chunk."""
        execute, dml = self._connection.execute, self._dml
        execute("SAVEPOINT chunk")
        try:
            count = self._copy(dml.copy_into or self._emptied(), chunk)
            count = execute(dml.all_at_once).rowcount if dml.all_at_once else count
        except psycopg.Error as error:
            if not error.sqlstate or error.sqlstate.startswith(SERVER_TROUBLE):
                raise
            count = -1
        landed = count == sum(len(batch) for _, batch in chunk)
        execute("RELEASE chunk" if landed else "ROLLBACK TO chunk; RELEASE chunk")
        return bool(landed)

    def _one_by_one(self, chunks: Iterable[_Chunk]) -> None:
        into, parts = self._emptied(), list[Int64s]()
        for chunk in chunks:
            self._copy(into, chunk)
            parts += [batch.column(0).to_numpy() + base for base, batch in chunk]
        self._connection.execute(self._dml.one_by_one)
        cursor, ordinals = (
            self._connection.execute(f"SELECT * FROM {VERDICTS}"),
            np.concatenate([np.empty(0, np.int64), *parts]),
        )
        while rows := cursor.fetchmany(_ROWS_PER_TRY):
            places, *rest = zip(*rows, strict=True)
            told = pa.table([ordinals[np.array(places) - 1], *map(list, rest)], schema=verdicts.VERDICTS)
            splits = np.searchsorted(self._bases, told["ordinal"].to_numpy(), side="right") - 1
            for segment in self._folder.write(self._storage, told, splits):
                self._decided.verdicts[segment.key].append(segment)

    def _emptied(self) -> str:
        self._connection.execute(f"TRUNCATE {RECORDS}, {VERDICTS} RESTART IDENTITY")
        return self._dml.copy_records

    def _copy(self, into: str, chunk: _Chunk) -> int:
        cursor = self._connection.cursor()
        with cursor.copy(f"COPY {into} FROM STDIN (FORMAT binary)") as copy:
            copy.write(_HEADER)
            for _, batch in chunk:
                copy.write(value_bytes(batch.column(1))[0].data)
            copy.write(_TRAILER)
        return int(cursor.rowcount)
