"""Applies a load's staged records in PostgreSQL, in a transaction that stays open until the load's commit.

The driver only passes on bytes that engines have made. It holds the connection so that, if it dies, the server
takes everything back.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import tee

import numpy as np
import psycopg
import pyarrow as pa

from bulkfence import failpoints
from bulkfence.dml.names import ORDINAL
from bulkfence.errors import Refused, RowsInUse
from bulkfence.formats.shapes import value_bytes
from bulkfence.kernels.arrays import Int64s
from bulkfence.ledger.plans import LoadSpec
from bulkfence.ledger.work_documents import RecoveryPoint, RowCounts
from bulkfence.targets.database import DatabaseLoad, StagedRecords
from bulkfence.targets.postgres.commits import PostgresTransaction, digest_of_rows_where
from bulkfence.targets.postgres.copy_staging import CopyStaging
from bulkfence.targets.postgres.new_columns import add_pending, prepare_to_lock
from bulkfence.targets.postgres.plpgsql import RECORDS_TABLE, InBulk, PlpgsqlDml
from bulkfence.targets.postgres.record_loop import (
    BREACHES_SETTING,
    COUNTS_SETTING,
    VERDICT_COLUMNS,
    VERDICTS_TABLE,
    is_fault_of_a_record,
    is_policy_breach,
)
from bulkfence.targets.postgres.sequences import lagging_sequences
from bulkfence.targets.postgres.server import ServerTable
from bulkfence.targets.postgres.sessions import Connection, end_sessions_named, session_name
from bulkfence.targets.postgres.tombstones import take_turn
from bulkfence.work.keys.verdicts import VERDICTS
from bulkfence.work.work_files import WorkFolder

_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_ROWS_PER_TRY = 1 << 17
_MOST_DEADLOCKS = 10
_FEW_ROWS = 100
# A type's operators are found only on the search path. Without its own, citext would be compared as plain text.
_FIND_OPERATORS = """SELECT set_config('search_path', concat_ws(', ', nullif(current_setting('search_path'), ''),
        string_agg(CAST(CAST(typnamespace AS regnamespace) AS text), ', ')), true)
    FROM pg_type WHERE format_type(oid, -1) = ANY (%s)"""

_Chunk = list[pa.RecordBatch]
"""Batches of tuples that are tried together."""


class PostgresLoad(DatabaseLoad):
    def __init__(self, on_server: ServerTable, spec: LoadSpec, dml: PlpgsqlDml) -> None:
        self.on_server, self.spec, self.dml = on_server, spec, dml
        self.fields, self.json_columns = dml.fields, dml.json_columns

    def staging(self, folder: WorkFolder) -> CopyStaging:
        return CopyStaging(folder, self.dml.fields, self.dml.extras)

    def replaced_rows_digest(self) -> str:
        return digest_of_rows_where(self.on_server, self.dml.replaced)

    @contextmanager
    def apply(
        self, generation: str, folder: WorkFolder, points: Iterator[RecoveryPoint], require_running: Callable[[], None]
    ) -> Iterator[PostgresTransaction]:
        on_server, name = self.on_server, session_name(generation)
        # An earlier driver of this load may only be paused, with the locks of all that it has applied.
        on_server.ask(lambda connection: end_sessions_named(connection, name))
        prepare_to_lock(on_server, self.spec)
        deadlocks, defers = 0, True
        while True:
            points, for_this_attempt = tee(points)
            records = StagedRecords(on_server.home.storage, self.staging(folder), for_this_attempt)
            with on_server.with_table(name) as connection:
                attempt = _Attempt(self, connection, records, require_running)
                try:
                    attempt.run(generation, locks_table=deadlocks > 0, defers=defers)
                except psycopg.errors.DeadlockDetected:
                    if (deadlocks := deadlocks + 1) > _MOST_DEADLOCKS:
                        raise
                    continue
                except _DeferredBreach:
                    defers = False
                    continue
                numbered = self.dml.numbered if attempt.counts.inserted or attempt.counts.updated else ()
                sequences = list(lagging_sequences(connection, on_server, numbered))
                failpoints.reach("after-decisions")
                yield PostgresTransaction(
                    on_server, connection, records.verdicts, attempt.counts, attempt.tombstones, sequences
                )
                return


class _DeferredBreach(Exception):
    """The load as a whole breaks a deferred constraint. Only checking it after each statement shows which records do."""


class _Attempt:
    """One transaction. Each chunk of records is tried in bulk, and one by one only if that fails."""

    def __init__(
        self, load: PostgresLoad, connection: Connection, records: StagedRecords, require_running: Callable[[], None]
    ) -> None:
        self._on_server, self._spec, self._dml = load.on_server, load.spec, load.dml
        self._connection, self._records, self._require_running = connection, records, require_running
        self._has_temporary_tables = False
        self._breaches: list[str | None] = []
        self.counts = RowCounts()
        self.tombstones: str | None = None

    def run(self, generation: str, *, locks_table: bool, defers: bool) -> None:
        """With `defers`, constraints are checked when they are declared to be. Otherwise all are checked at once."""
        execute, spec, dml = self._connection.execute, self._spec, self._dml
        if not defers:
            execute("SET CONSTRAINTS ALL IMMEDIATE")
        if any("." in type_ for type_ in dml.key_types):
            execute(_FIND_OPERATORS, [list(dml.key_types)])
        add_pending(self._on_server, self._connection, generation)
        if spec.removes_in_bulk or (locks_table and self._may_lock()):
            take_turn(self._on_server, self._connection)
            execute(f"LOCK TABLE {self._on_server.qualified} IN EXCLUSIVE MODE")
        if spec.removes_in_bulk:
            self.counts += RowCounts(deleted=self._remove_old_rows())
        if not dml.needs_utc:
            execute("SET LOCAL TimeZone TO DEFAULT")

        if spec.order_by:  # the server has to sort all of the records
            self._one_by_one(self._chunks())
        else:
            for chunk in self._chunks():
                if not (dml.in_bulk and self._in_bulk(dml.in_bulk, chunk)):
                    self._one_by_one([chunk])
        try:
            execute("SET CONSTRAINTS ALL IMMEDIATE")
        except psycopg.Error as error:
            if defers and is_fault_of_a_record(error):
                raise _DeferredBreach from error
            raise

    def _may_lock(self) -> bool:
        query = "SELECT WHERE has_table_privilege(%s, 'UPDATE, DELETE, TRUNCATE')"
        return bool(self._connection.execute(query, [self._on_server.qualified]).rowcount)

    def _remove_old_rows(self) -> int:
        on_server = self._on_server
        if not self._spec.deletes:  # which does what the server's foreign keys declare
            on_server.require_replaceable(self._connection, self._spec)
        try:
            return self._connection.execute(f"DELETE FROM {on_server.qualified} t WHERE {self._dml.replaced}").rowcount
        except psycopg.errors.ForeignKeyViolation as error:
            if not (self._spec.removes or self._spec.deletes):
                raise
            detail = (error.diag.message_detail or str(error)).rstrip(".")
            if self._spec.deletes:
                raise RowsInUse(f"The rows cannot be deleted: {detail}.") from None
            raise RowsInUse(f"The old rows cannot go: {detail}. Use the mode upsert.") from None

    def _chunks(self) -> Iterator[_Chunk]:
        chunk: _Chunk = []
        for batch in self._records.batches():
            chunk.append(batch)
            if _rows_in(chunk) >= _ROWS_PER_TRY:
                yield chunk
                chunk = []
                failpoints.reach("while-applying")
                self._require_running()
        if chunk:
            yield chunk

    def _in_bulk(self, way: InBulk, chunk: _Chunk) -> bool:
        """Try a chunk at once, and return whether every record landed.

        If not, nothing is left of the try, which has cost no more than the chunk.
        """
        execute = self._connection.execute
        if not way.copy_into:
            self._empty_temporary_tables()
        if way.update:
            self._guard_joins()
        count, written, inserted, updated = _rows_in(chunk), self._rows_written(), 0, 0
        execute("SAVEPOINT chunk")
        try:
            copied = self._copy(way.copy_into or self._dml.copy_records, chunk)
            if way.copy_into:
                inserted = copied
            elif not (way.repeated_key and execute(way.repeated_key).rowcount):
                updated = execute(way.update).rowcount if way.update else 0
                inserted = execute(way.insert).rowcount if way.insert and updated < count else 0
            # The server does not count the rows that a trigger sends elsewhere.
            landed = count == (inserted + updated or self._rows_written() - written)
        except psycopg.Error as error:
            if not is_fault_of_a_record(error):
                raise
            landed = False
        execute("RELEASE chunk" if landed else "ROLLBACK TO chunk; RELEASE chunk")
        if landed:
            self.counts += RowCounts(inserted=count - updated, updated=updated)
        return landed

    def _guard_joins(self) -> None:
        """A planner whose statistics say that the table is next to empty would compare each row with each record."""
        execute = self._connection.execute
        (((explained,),),) = execute(f"EXPLAIN (FORMAT JSON) SELECT FROM {self._on_server.qualified}")
        execute(f"SET LOCAL enable_nestloop TO {'off' if explained['Plan']['Plan Rows'] < _FEW_ROWS else 'DEFAULT'}")

    def _rows_written(self) -> int:
        if not self._dml.behaviour.destinations:
            return 0
        ((count,),) = self._connection.execute(f"SELECT {self._dml.behaviour.rows_written}")
        return int(count)

    def _one_by_one(self, chunks: Iterable[_Chunk]) -> None:
        self._empty_temporary_tables()
        ordinals = [np.empty(0, np.int64)]
        for chunk in chunks:
            self._copy(self._dml.copy_records, chunk)
            ordinals += [batch[ORDINAL].to_numpy() for batch in chunk]
        if tombstones := self._dml.tombstones:
            tombstones.begin(self._connection, replaces_all=self._spec.replaces_all)
        self._run_loop()
        if tombstones and tombstones.store(self._connection):
            self.tombstones = tombstones.name
        for (counts,) in self._connection.execute("SELECT CAST(current_setting(%s) AS bigint[])", [COUNTS_SETTING]):
            self.counts += RowCounts(*counts)
        self._store_verdicts(np.concatenate(ordinals))

    def _run_loop(self) -> None:
        """The loop starts over for each policy that is breached for the first time, and then knows its message."""
        connection = self._connection
        while True:
            try:
                with connection.transaction():
                    connection.execute(self._dml.one_by_one)
                return
            except psycopg.Error as error:
                if not is_policy_breach(error) or error.diag.message_primary in self._breaches:
                    raise
                self._breaches.append(error.diag.message_primary)
            connection.execute(
                "SELECT set_config(%s, CAST(CAST(%s AS text[]) AS text), true)", [BREACHES_SETTING, self._breaches]
            )

    def _store_verdicts(self, ordinals: Int64s) -> None:
        """Fetch the server's verdicts. `ordinals` are those of the records in RECORDS_TABLE, in order."""
        cursor = self._connection.execute(f"SELECT * FROM {VERDICTS_TABLE}")
        while rows := cursor.fetchmany(_ROWS_PER_TRY):
            places, *other_columns = zip(*rows, strict=True)
            columns = [ordinals[np.array(places) - 1], *map(list, other_columns)]
            self._records.store_verdicts(pa.table(columns, schema=VERDICTS))

    def _empty_temporary_tables(self) -> None:
        """They are made when first needed, which is never if COPY takes all the records."""
        if self._has_temporary_tables:
            self._connection.execute(f"TRUNCATE {RECORDS_TABLE}, {VERDICTS_TABLE} RESTART IDENTITY")
            return
        try:
            self._connection.execute(f"CREATE TABLE {VERDICTS_TABLE} ({VERDICT_COLUMNS}) ON COMMIT DROP")
        except psycopg.errors.InsufficientPrivilege:
            raise Refused(
                f"This load into {self._on_server.qualified} needs temporary tables, which this role may not create. "
                "Grant it TEMPORARY on the database."
            ) from None
        self._connection.execute(self._dml.create_records)
        self._has_temporary_tables = True

    def _copy(self, into: str, chunk: _Chunk) -> int:
        cursor = self._connection.cursor()
        with cursor.copy(f"COPY {into} FROM STDIN (FORMAT binary)") as copy:
            copy.write(_HEADER)
            for batch in chunk:
                copy.write(value_bytes(batch.column(1))[0].data)
            copy.write(_TRAILER)
        return int(cursor.rowcount)


def _rows_in(chunk: _Chunk) -> int:
    return sum(len(batch) for batch in chunk)
