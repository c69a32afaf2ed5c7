"""Applies a load's staged records in PostgreSQL, in a transaction that stays open until the load's commit.

The driver only passes on bytes that engines have made. It holds the connection so that, if it dies, the server
takes everything back.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import tee

import numpy as np
import psycopg
import pyarrow as pa

from bulkfence import failpoints
from bulkfence.formats.shapes import value_bytes
from bulkfence.kernels.arrays import Int64s
from bulkfence.ledger.records import LoadSpec, RecoveryPoint, RowCounts, Segment
from bulkfence.targets.database import DatabaseLoad
from bulkfence.targets.postgres.commits import PostgresTransaction, end_sessions_named, rows_digest
from bulkfence.targets.postgres.copy_staging import TUPLES, CopyStaging
from bulkfence.targets.postgres.plpgsql import COUNTS_SETTING, RECORDS_TABLE, SERVER_TROUBLE, VERDICTS_TABLE, PlpgsqlDml
from bulkfence.targets.postgres.server import Connection, ServerTable
from bulkfence.work.keys import verdicts
from bulkfence.work.work_files import WorkFolder

_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_ROWS_PER_TRY = 1 << 17
_MOST_DEADLOCKS = 10
_REFERS_TO_ITSELF = "SELECT FROM pg_constraint WHERE conrelid = confrelid AND conrelid = to_regclass(%s)"

_Chunk = list[tuple[int, pa.RecordBatch]]
"""Batches of tuples, each with how many of the load's records precede its split."""


class PostgresLoad(DatabaseLoad):
    def __init__(self, on_server: ServerTable, spec: LoadSpec, dml: PlpgsqlDml) -> None:
        self.on_server, self.spec, self.dml = on_server, spec, dml
        self.fields, self.json_columns = dml.fields, dml.json_columns

    def staging(self, folder: WorkFolder) -> CopyStaging:
        return CopyStaging(self.on_server.table, folder, self.dml.fields, self.dml.extras)

    def replaced_rows_digest(self) -> str:
        return rows_digest(self.on_server, self.dml.replaced)

    @contextmanager
    def apply(
        self, generation: str, folder: WorkFolder, points: Iterator[RecoveryPoint], require_running: Callable[[], None]
    ) -> Iterator[PostgresTransaction]:
        name = f"bulkfence {generation}"
        with self.on_server.with_table(name) as connection:
            # An earlier driver of this load may only be paused, with the locks of all that it has applied.
            end_sessions_named(connection, name)
            for deadlocks in range(_MOST_DEADLOCKS + 1):
                points, for_this_attempt = tee(points)
                attempt = _Attempt(self, connection, folder, require_running)
                try:
                    attempt.run(for_this_attempt, locks_table=deadlocks > 0)
                    break
                except psycopg.errors.DeadlockDetected:
                    connection.execute("ROLLBACK")
                    if deadlocks == _MOST_DEADLOCKS:
                        raise
            failpoints.reach("after-decisions")
            yield PostgresTransaction(self.on_server, connection, attempt.verdicts, attempt.counts)


class _Attempt:
    """One transaction. Each chunk of records is tried in bulk, and one by one only if that fails."""

    def __init__(
        self, load: PostgresLoad, connection: Connection, folder: WorkFolder, require_running: Callable[[], None]
    ) -> None:
        self._on_server, self._spec, self._dml = load.on_server, load.spec, load.dml
        self._connection, self._folder, self._storage = connection, folder, load.on_server.home.storage
        self._require_running = require_running
        self._bases = [0]
        """How many of the load's records precede each split."""
        self.verdicts: dict[int, list[Segment]] = defaultdict(list)
        self.counts = RowCounts()

    def run(self, points: Iterator[RecoveryPoint], *, locks_table: bool) -> None:
        execute, spec, table = self._connection.execute, self._spec, self._on_server.qualified
        execute("BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE")
        execute(self._dml.create_records)
        execute(
            f"CREATE TABLE {VERDICTS_TABLE} (place bigint, fault bigint, field text, message text, g integer, s integer)"
        )
        if locks_table or spec.removes_in_bulk:
            execute(f"LOCK TABLE {table} IN EXCLUSIVE MODE")
        if spec.removes_in_bulk:
            self._on_server.require_replaceable(self._connection, all_rows=spec.replaces_all)
            self.counts += RowCounts(deleted=execute(f"DELETE FROM {table} t WHERE {self._dml.replaced}").rowcount)

        if spec.order_by:  # the server has to sort all of the records
            self._one_by_one(self._chunks(points))
            return
        # One statement checks references only at its end, and so would let a row refer to a later one.
        in_bulk = (self._dml.copy_into or self._dml.all_at_once) and not execute(_REFERS_TO_ITSELF, [table]).rowcount
        for chunk in self._chunks(points):
            if not (in_bulk and self._in_bulk(chunk)):
                self._one_by_one([chunk])

    def _chunks(self, points: Iterator[RecoveryPoint]) -> Iterator[_Chunk]:
        chunk: _Chunk = []
        for point in points:
            base = self._bases[-1]
            self._bases.append(base + point.records)
            for batch in self._folder.read(self._storage, point.staged, TUPLES):
                chunk.append((base, batch))
                if _rows_in(chunk) >= _ROWS_PER_TRY:
                    yield chunk
                    chunk = []
                    failpoints.reach("while-applying")
                    self._require_running()
        if chunk:
            yield chunk

    def _in_bulk(self, chunk: _Chunk) -> bool:
        """Try a chunk in one statement, and return whether every record landed.

        If not, nothing is left of the try, which has cost no more than the chunk.
        """
        execute, dml = self._connection.execute, self._dml
        execute("SAVEPOINT chunk")
        try:
            count = self._copy(dml.copy_into or self._emptied(), chunk)
            count = execute(dml.all_at_once).rowcount if dml.all_at_once else count
        except psycopg.Error as error:
            if not error.sqlstate or error.sqlstate.startswith(SERVER_TROUBLE):
                raise
            count = -1
        landed = count == _rows_in(chunk)
        execute("RELEASE chunk" if landed else "ROLLBACK TO chunk; RELEASE chunk")
        if landed:
            self.counts += RowCounts(inserted=count)
        return landed

    def _one_by_one(self, chunks: Iterable[_Chunk]) -> None:
        into, parts = self._emptied(), list[Int64s]()
        for chunk in chunks:
            self._copy(into, chunk)
            parts += [batch.column(0).to_numpy() + base for base, batch in chunk]
        self._connection.execute(self._dml.one_by_one)
        for (counts,) in self._connection.execute("SELECT CAST(current_setting(%s) AS bigint[])", [COUNTS_SETTING]):
            self.counts += RowCounts(*counts)
        cursor, ordinals = (
            self._connection.execute(f"SELECT * FROM {VERDICTS_TABLE}"),
            np.concatenate([np.empty(0, np.int64), *parts]),
        )
        while rows := cursor.fetchmany(_ROWS_PER_TRY):
            places, *rest = zip(*rows, strict=True)
            told = pa.table([ordinals[np.array(places) - 1], *map(list, rest)], schema=verdicts.VERDICTS)
            splits = np.searchsorted(self._bases, told["ordinal"].to_numpy(), side="right") - 1
            for segment in self._folder.write(self._storage, told, splits):
                self.verdicts[segment.key].append(segment)

    def _emptied(self) -> str:
        self._connection.execute(f"TRUNCATE {RECORDS_TABLE}, {VERDICTS_TABLE} RESTART IDENTITY")
        return self._dml.copy_records

    def _copy(self, into: str, chunk: _Chunk) -> int:
        cursor = self._connection.cursor()
        with cursor.copy(f"COPY {into} FROM STDIN (FORMAT binary)") as copy:
            copy.write(_HEADER)
            for _, batch in chunk:
                copy.write(value_bytes(batch.column(1))[0].data)
            copy.write(_TRAILER)
        return int(cursor.rowcount)


def _rows_in(chunk: _Chunk) -> int:
    return sum(len(batch) for _, batch in chunk)
