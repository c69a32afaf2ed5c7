"""A table's address on a server, connections to it, and what the server's catalog says of it."""

import re
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar
from urllib.parse import parse_qsl, quote, urlencode

import psycopg

from bulkfence.errors import Refused, RowsInUse
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.ledger.plans import LoadSpec
from bulkfence.tables.definition import Table
from bulkfence.tables.types import quoted
from bulkfence.targets.postgres.cascades import first_cascade
from bulkfence.targets.postgres.columns import ServerColumn, primary_key, server_columns
from bulkfence.targets.postgres.create_table import create_table_sql
from bulkfence.targets.postgres.sessions import Connection, begin, connect
from bulkfence.targets.postgres.time_limits import TimeLimits

_HAS_PASSWORD = re.compile(r"\w+://[^/@:]*:(?!\d+/)[^@]*@")  # libpq takes # and ? as part of one, unlike urlsplit
_SECRET_OPTION = re.compile("password|secret|scram_")
_Answer = TypeVar("_Answer")


class ServerTable:
    def __init__(self, home: Home, table: Table) -> None:
        self.home, self.table, self.location = home, table, str(table.location)
        address, _, query = self.location.partition("?")
        options = dict(parse_qsl(query))
        if _HAS_PASSWORD.match(self.location) or any(_SECRET_OPTION.search(name) for name in options):
            raise Refused("A LOCATION is stored, so it cannot hold a password. Use PGPASSWORD or ~/.pgpass.")
        if not address.startswith(("postgres://", "postgresql://")):
            raise Refused("A postgres table needs LOCATION 'postgresql://host/database?table=schema.name'.")
        schema, _, name = options.pop("table", table.name).rpartition(".")
        self.names = schema or "public", name
        self.server = f"{address}?{urlencode(options, quote_via=quote)}"
        self.qualified = ".".join(map(quoted, self.names))
        self._kept: Connection | None = None
        self._kept_lock = threading.Lock()
        self._time_limits: TimeLimits | None = None

    def beside(self, name: str) -> str:
        """The qualified name of another table in this one's schema."""
        return f"{quoted(self.names[0])}.{quoted(name)}"

    def _connect(self) -> Connection:
        connection = connect(self.server)
        try:
            self._time_limits = TimeLimits.of(connection)
        except psycopg.Error:
            connection.close()
            raise
        return connection

    def ask(self, question: Callable[[Connection], _Answer]) -> _Answer:
        """Do something brief that is safe to repeat, on a connection that is kept for as long as this object is."""
        with self._kept_lock, self.as_os_error():
            if self._kept:
                try:
                    return question(self._kept)
                except psycopg.Error:
                    if not self._kept.closed:  # which the server may have done while it was idle
                        raise
            self._kept = self._connect()
            weakref.finalize(self, self._kept.close)
            return question(self._kept)

    @contextmanager
    def connected(self, name: str = "bulkfence") -> Iterator[Connection]:
        """A transaction that commits at the end of the block."""
        with self.as_os_error(), self._connect() as connection:
            begin(connection, name)
            yield connection

    @contextmanager
    def with_table(self, name: str = "bulkfence") -> Iterator[Connection]:
        """A transaction that sees the table, and is taken back unless the block commits it. A dry run's tables are made in it."""
        with self.connected(name) as connection:
            try:
                for table in (self.home.drafts or ()) if self.table.is_draft else ():
                    draft = ServerTable(self.home, table) if table.kind == self.table.kind else None
                    if draft and table.is_draft and draft.server == self.server:
                        draft.create(connection)
                yield connection
            finally:
                with suppress(psycopg.Error):
                    connection.rollback()  # or a pooler would have to drop its connection to the server
                connection.close()

    @contextmanager
    def as_os_error(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            message = " ".join(str(error).partition("\nCONTEXT")[0].split())
            if self._time_limits and (advice := self._time_limits.advice(error)):
                message = f"{message.rstrip('.')}. {advice}"
            raise OSError(0, message, self.location) from error

    def columns(self, connection: Connection) -> dict[str, ServerColumn]:
        found = server_columns(connection, self.qualified)
        if not found:
            raise Refused(
                f"The server has no table {self.qualified}. Check the LOCATION, or list columns to create it."
            )
        if missing := [column.name for column in self.table.committed_columns if column.name not in found]:
            raise Refused(
                f"The server's table {self.qualified} has no column {missing[0]}. Names there heed letter case."
            )
        return found

    def create(self, connection: Connection) -> None:
        connection.execute(create_table_sql(self.table, self._qualified_name_of))

    def _qualified_name_of(self, name: str) -> str:
        return (
            self.qualified
            if name == self.table.name
            else ServerTable(self.home, Catalog(self.home).get(name)).qualified
        )

    def primary_key(self, connection: Connection) -> tuple[str, ...]:
        """A view that has none from the table beneath it can be given one, which only says how its rows are found."""
        key = primary_key(connection, self.qualified)
        return self.table.primary_key if not key and self.is_view(connection) else key

    def is_view(self, connection: Connection) -> bool:
        query = "SELECT FROM pg_class WHERE oid = to_regclass(%s) AND relkind = 'v'"
        return bool(connection.execute(query, [self.qualified]).rowcount)

    def require_no_twin(self, connection: Connection) -> None:
        """Refuse two tables that are one on the server.

        Definitions up to release 0.2.0 may have names that the server cuts, which is harmless unless two meet.
        """
        kept = as_kept(connection, self.names)
        if kept == self.names:
            return
        for table in Catalog(self.home).tables():
            other = ServerTable(self.home, table) if table.kind == self.table.kind else self
            if other.server == self.server and other.names != self.names and as_kept(connection, other.names) == kept:
                raise Refused(
                    f"Tables {self.table.name} and {table.name} are one table on the server, which has cut their names "
                    f"to {'.'.join(kept)}. Drop one of them, and create it again with a shorter name in its LOCATION."
                )

    def require_replaceable(self, connection: Connection, spec: LoadSpec) -> None:
        if cascade := first_cascade(connection, self.qualified, all_rows=spec.replaces_all):
            key, child = cascade
            # Where it is only for the sake of a changed file, that file is at fault, and not the command.
            raise (RowsInUse if spec.replace_changed else Refused)(
                f"Taking rows out of {self.qualified} could change other rows, in {child}, whose foreign key {key} has "
                "an ON DELETE action. Use the mode upsert, or the mode delete, which does what that key says."
            )


def as_kept(connection: Connection, names: Sequence[str]) -> tuple[str, ...]:
    """The server cuts each name to 63 bytes of its own encoding, unless it was built with another limit."""
    rows = connection.execute("SELECT unnest(CAST(CAST(%s AS text[]) AS name[]))", [list(names)])
    return tuple(name for (name,) in rows)


def require_uncut(connection: Connection, names: Sequence[str]) -> None:
    for name, kept in zip(names, as_kept(connection, names), strict=True):
        if name != kept:
            raise Refused(
                f"The name {name} is too long for PostgreSQL, which would cut it to {kept} and could then take it for "
                "another. Use a shorter one, or that spelling for what already exists."
            )
