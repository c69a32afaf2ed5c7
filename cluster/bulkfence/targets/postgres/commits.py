"""A table's versions. Each is a row of bulkfence_commits, written in the transaction that has the load's rows."""

from contextlib import suppress

import psycopg

from bulkfence import failpoints
from bulkfence.errors import Error
from bulkfence.ledger.documents import FolderDocuments
from bulkfence.ledger.history import History
from bulkfence.ledger.records import Segment
from bulkfence.targets.base import Snapshot
from bulkfence.targets.database import Transaction
from bulkfence.targets.postgres.columns import server_columns
from bulkfence.targets.postgres.server import Connection, ServerTable


class PostgresSnapshot(Snapshot):
    def __init__(self, on_server: ServerTable) -> None:
        self._on_server, self.version = on_server, 0
        self._head: int | None = None
        latest = f"SELECT version, head FROM {_markers(on_server)} WHERE target = %s ORDER BY version DESC LIMIT 1"
        with on_server.connected() as connection:
            if server_columns(connection, on_server.markers):
                found = connection.execute(latest, [on_server.table.identity]).fetchone()
                self.version, self._head = found or (0, None)

    def recorded_history(self) -> History:
        home, table = self._on_server.home, self._on_server.table
        return History(
            home, table, FolderDocuments(home.store, f"{home.url}/postgres/{table.identity}/history"), self._head
        )

    def rows_digest(self) -> str:
        return rows_digest(self._on_server, "true")

    def commit_history(self, head: int | None) -> bool:
        with self._on_server.connected() as connection:
            return _insert_marker(connection, self._on_server, self.version + 1, self._head if head is None else head)

    def fence(self) -> None:
        with self._on_server.connected() as connection:
            # A paused driver may be holding this version's row, uncommitted.
            end_sessions_named(connection, _committer_name(self._on_server, self.version + 1))
            _insert_marker(connection, self._on_server, self.version + 1, self._head)


class PostgresTransaction(Transaction):
    def __init__(self, on_server: ServerTable, connection: Connection, verdicts: dict[int, list[Segment]]) -> None:
        self._on_server, self.connection, self.verdicts = on_server, connection, verdicts

    def commit(self, *, version: int, head: int) -> bool:
        on_server, connection = self._on_server, self.connection
        # After a COMMIT that failed, the connection may live on without the rows, and must not commit the marker alone.
        if connection.info.transaction_status != psycopg.pq.TransactionStatus.INTRANS:
            raise Error(f"The transaction at {on_server.location} was lost before it could commit.")
        with on_server.as_os_error():
            connection.execute("SELECT set_config('application_name', %s, true)", [_committer_name(on_server, version)])
            if not _insert_marker(connection, on_server, version, head):
                return False
            failpoints.reach("before-server-commit")
            connection.execute("COMMIT")
        return True


def create_markers(connection: Connection, on_server: ServerTable) -> None:
    """Make the table of versions unless it is there. Call this in a transaction."""
    # Two that create it at once would collide in the server's catalog.
    connection.execute("SELECT pg_advisory_xact_lock(hashtext('bulkfence_commits'))")
    if not server_columns(connection, on_server.markers):
        columns = "target text, version bigint, head bigint, PRIMARY KEY (target, version)"
        connection.execute(f"CREATE TABLE {on_server.markers} ({columns})")


def rows_digest(on_server: ServerTable, condition: str) -> str:
    """A text that changes with the committed rows that meet a condition on `t`, whoever changes them."""
    with on_server.with_table() as connection:
        # A row's xmin is the transaction that wrote it. A view has none.
        for mark in ("CAST(CAST(t.xmin AS text) AS bigint)", "hashtext(CAST(t.* AS text))"):
            with suppress(psycopg.errors.UndefinedColumn, psycopg.errors.InsufficientPrivilege):
                query = f"SELECT count(*), sum({mark}) FROM {on_server.qualified} t WHERE {condition}"
                return repr(connection.execute(query).fetchone())
    return f"version {PostgresSnapshot(on_server).version}"


def end_sessions_named(connection: Connection, name: str) -> None:
    """End the other sessions of this application name, which takes back their transactions."""
    others = "application_name = %s AND pid <> pg_backend_pid()"
    connection.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}", [name])


def _committer_name(on_server: ServerTable, version: int) -> str:
    return f"bulkfence {on_server.table.identity} {version}"


def _insert_marker(connection: Connection, on_server: ServerTable, version: int, head: int | None) -> bool:
    insert = f"INSERT INTO {_markers(on_server)} VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
    return bool(connection.execute(insert, [on_server.table.identity, version, head]).rowcount)


def _markers(on_server: ServerTable) -> str:
    """The table of versions, for a query that has parameters."""
    return on_server.markers.replace("%", "%%")
