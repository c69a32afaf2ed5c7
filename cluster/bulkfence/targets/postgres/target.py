"""A PostgreSQL table. A load's marker is a row of bulkfence_commits, in the transaction that has its rows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import psycopg
import sqlglot
from msgspec.structs import replace

from bulkfence import failpoints
from bulkfence.errors import Error, Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.history import History
from bulkfence.ledger.home import Home
from bulkfence.tables.definition import MAX_NAME_LENGTH, Column, Table
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.types import Type, quoted
from bulkfence.targets.base import Change
from bulkfence.targets.new_column import namesake, other_type, with_column
from bulkfence.targets.postgres.cascades import first_cascade
from bulkfence.targets.postgres.columns import ServerColumn, declared, server_columns
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.write.file_writers import HiveStyleWriter

_HAS_PASSWORD = re.compile(r"\w+://[^/@:]*:(?!\d+/)[^@]*@")  # libpq takes # and ? as part of one, unlike urlsplit
_SECRET_OPTION = re.compile("password|secret|scram_")
_SETTINGS = """SET TimeZone = 'UTC'; SET DateStyle = ISO; SET extra_float_digits = 3;
    SET standard_conforming_strings = on; SET client_encoding = 'UTF8'"""


class PostgresTarget:
    def __init__(self, home: Home, table: Table) -> None:
        self.home, self.table, self.location = home, table, str(table.location)
        address, _, query = self.location.partition("?")
        options = dict(parse_qsl(query))
        if _HAS_PASSWORD.match(self.location) or any(_SECRET_OPTION.search(name) for name in options):
            raise Refused("A LOCATION is stored, so it cannot hold a password. Use PGPASSWORD or ~/.pgpass.")
        if not address.startswith(("postgres://", "postgresql://")):
            raise Refused("A postgres table needs LOCATION 'postgresql://host/database?table=schema.name'.")
        schema, _, name = options.pop("table", table.name).rpartition(".")
        self._names = schema or "public", name
        self.server = f"{address}?{urlencode(options, quote_via=quote)}"
        self.qualified = ".".join(map(quoted, self._names))
        self.markers = f"{quoted(self._names[0])}.bulkfence_commits"
        self.transaction: Any = None
        """The open connection that holds a load's rows, once they have been applied."""

    @contextmanager
    def connected(self, name: str = "bulkfence") -> Iterator[Any]:
        with self.as_os_error(), psycopg.connect(self.server, autocommit=True, application_name=name) as connection:
            connection.execute(_SETTINGS)
            yield connection

    @contextmanager
    def with_table(self, name: str = "bulkfence") -> Iterator[Any]:
        """A connection that sees the table. A dry run's own tables are made in a transaction that is never committed."""
        with self.connected(name) as connection:
            try:
                if self.table.is_draft:
                    connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
                    for table in self.home.drafts or ():
                        draft = PostgresTarget(self.home, table) if table.kind == "postgres" else None
                        if draft and table.is_draft and draft.server == self.server:
                            draft._make(connection)
                yield connection
            finally:
                connection.close()  # leaving the block would otherwise commit

    @contextmanager
    def as_os_error(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise OSError(0, " ".join(str(error).partition("\nCONTEXT")[0].split()), self.location) from error

    def columns(self, connection: Any) -> dict[str, ServerColumn]:
        found = server_columns(connection, self.qualified)
        if not found:
            raise Refused(f"The server has no table {self.qualified}.")
        if missing := [column.name for column in self.table.columns if column.name not in found]:
            raise Refused(
                f"The server's table {self.qualified} has no column {missing[0]}. Names there heed letter case."
            )
        return found

    def attach(self) -> Table:
        with self.connected() as connection:
            _require_uncut(connection, self._names)
            columns = tuple(each.as_ours() for each in self.columns(connection).values())
            return replace(self.table, columns=columns, primary_key=self._primary_key(connection))

    def exists(self) -> bool:
        with self.connected() as connection:
            _require_uncut(connection, [*self._names, *(column.name for column in self.table.columns)])
            return bool(server_columns(connection, self.qualified))

    def _make(self, connection: Any) -> None:
        connection.execute(f"CREATE TABLE {self.qualified} ({', '.join(self._definition())})")

    def create(self) -> Table:
        table, exists = self.table, self.exists()
        with self.connected() as connection:
            if not exists:
                self._make(connection)
                return table
            found, key = self.columns(connection), self._primary_key(connection)
        if table.uniques or table.checks or table.references or table.primary_key not in ((), key):
            raise Refused(f"{self.qualified} exists, with constraints of its own. Attach it without a column list.")
        for column in table.columns:
            if not found[column.name].is_of(column.type):
                raise Refused(
                    f"Column {column.name} of {self.qualified} is {found[column.name].sized}, not {column.type}."
                )
        columns = tuple(replace(found[each.name].as_ours(), type=each.type) for each in table.columns)
        return replace(table, columns=columns, primary_key=key if set(key) <= {each.name for each in columns} else ())

    def add_column(self, column: Column) -> Table:
        with self.connected() as connection, connection.transaction():
            # Whoever waits for the lock must then see what the one before has added.
            connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"bulkfence {self.qualified}"])
            _require_uncut(connection, [column.name])
            found = self.columns(connection)
            name = namesake(column.name, found)
            if name is None:
                connection.execute(f"ALTER TABLE {self.qualified} ADD {quoted(column.name)} {declared(column.type)}")
                return with_column(self.table, column)
        if not found[name].is_of(column.type):
            raise other_type(self.table, column, name=name, found=found[name].sized)
        return with_column(self.table, replace(found[name].as_ours(), type=column.type))

    def require_writable(self) -> None:
        with self.connected() as connection, connection.transaction():
            self.columns(connection)
            self._require_no_twin(connection)
            # Two that create it at once would collide in the server's catalog.
            connection.execute("SELECT pg_advisory_xact_lock(hashtext('bulkfence_commits'))")
            if not server_columns(connection, self.markers):
                connection.execute(
                    f"CREATE TABLE {self.markers} (target text, version bigint, head bigint, PRIMARY KEY (target, version))"
                )

    def _require_no_twin(self, connection: Any) -> None:
        """Definitions up to release 0.2.0 may have names that the server cuts, which is harmless unless two meet."""
        kept = _as_kept(connection, self._names)
        if kept == self._names:
            return
        for table in Catalog(self.home).tables():
            other = PostgresTarget(self.home, table) if table.kind == "postgres" else self
            if (
                other.server == self.server
                and other._names != self._names
                and _as_kept(connection, other._names) == kept
            ):
                raise Refused(
                    f"Tables {self.table.name} and {table.name} are one table on the server, which has cut their names "
                    f"to {'.'.join(kept)}. Drop one of them, and create it again with a shorter name in its LOCATION."
                )

    def require_replaceable(self, connection: Any, *, all_rows: bool) -> None:
        if cascade := first_cascade(connection, self.qualified, all_rows=all_rows):
            key, child = cascade
            raise Refused(
                f"Replacing rows of {self.qualified} could change other rows, in {child}, whose foreign key {key} has "
                "an ON DELETE action. Use the mode upsert."
            )

    def snapshot(self) -> "PostgresSnapshot":
        with self.connected() as connection:
            markers = self.markers.replace("%", "%%")
            latest = f"SELECT version, head FROM {markers} WHERE target = %s ORDER BY version DESC LIMIT 1"
            found = (
                server_columns(connection, self.markers)
                and connection.execute(latest, [self.table.identity]).fetchone()
            )
        return PostgresSnapshot(self, *(found or (0, None)))

    def writer(self) -> HiveStyleWriter:
        return HiveStyleWriter(self.table)

    def drop(self) -> None:
        """It always has a LOCATION, so its rows stay."""

    def data_folder(self, generation: str) -> str:
        return f"{self.home.url}/postgres/{self.table.identity}/{generation}"

    def export(self, path: str, columns: Sequence[Column], limit: int | None) -> Table:
        """Returns the file's definition. It has one snapshot, which engines can read in splits and again after a loss."""

        def value(column: Column) -> str:
            name = quoted(column.name)
            if column.type.kind == "VARBINARY":
                return f"translate(encode({name}, 'base64'), E'\\n', '')"
            if column.type.is_nested:
                return f"to_json({name})"
            return f"CAST({name} AS text)" if column.type.is_text else name

        # Each line starts with a mark, or a row of NULLs would be a blank line.
        rows = f"SELECT {', '.join(['1', *map(value, columns)])} FROM {self.qualified} LIMIT {limit or 'ALL'}"
        command = f"COPY ({rows}) TO STDOUT (FORMAT csv)"
        with self.connected() as connection, connection.cursor().copy(command) as copy, open(path, "wb") as file:
            file.writelines(copy)
        mark = Column("#" * (MAX_NAME_LENGTH + 1), Type("VARCHAR"))
        return Table(
            self.table.name, (mark, *columns), parse_options=ParseOptions("csv", ",", header=False, base64=True)
        )

    def _primary_key(self, connection: Any) -> tuple[str, ...]:
        query = """SELECT attname FROM pg_index JOIN pg_attribute
                   ON attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1])
                   WHERE indrelid = to_regclass(%s) AND indisprimary ORDER BY array_position(indkey, attnum)"""
        return tuple(name for (name,) in connection.execute(query, [self.qualified]))

    def _definition(self) -> Iterator[str]:
        def listed(names: Sequence[str]) -> str:
            return f"({', '.join(map(quoted, names))})"

        table = self.table
        for column in table.columns:
            default = column.default
            value = "NULL" if not default else "CURRENT_TIMESTAMP" if default.now else psycopg.sql.quote(default.text)
            yield f"{quoted(column.name)} {declared(column.type)} DEFAULT {value}{' NOT NULL' * (not column.nullable)}"
        yield from (f"{'PRIMARY KEY' if key == table.primary_key else 'UNIQUE'} {listed(key)}" for key in table.keys)
        for check in table.checks:
            tree = sqlglot.parse_one(check, read="duckdb")
            for name in tree.find_all(sqlglot.exp.Column):
                name.set("this", sqlglot.exp.to_identifier(table.column(name.name).name, quoted=True))
            yield f"CHECK ({tree.sql('postgres')})"
        for each in table.references:
            parent = self if each.table == table.name else PostgresTarget(self.home, Catalog(self.home).get(each.table))
            yield f"FOREIGN KEY {listed(each.columns)} REFERENCES {parent.qualified} {listed(each.key)}"


def _as_kept(connection: Any, names: Sequence[str]) -> tuple[str, ...]:
    """The server cuts each name to 63 bytes of its own encoding, unless it was built with another limit."""
    (kept,) = connection.execute("SELECT CAST(CAST(%s AS text[]) AS name[])", [list(names)]).fetchone()
    return tuple(kept)


def _require_uncut(connection: Any, names: Sequence[str]) -> None:
    for name, kept in zip(names, _as_kept(connection, names), strict=True):
        if name != kept:
            raise Refused(
                f"The name {name} is too long for PostgreSQL, which would cut it to {kept} and could then take it for "
                "another. Use a shorter one, or that spelling for what already exists."
            )


class PostgresSnapshot:
    def __init__(self, target: PostgresTarget, version: int, head: int | None) -> None:
        self._target, self.version, self._head = target, version, head

    def history(self) -> History:
        home = self._target.home
        return History(home.store, f"{home.url}/postgres/{self._target.table.identity}/history", self._head)

    def files(self) -> list[TableFile]:
        return []

    def rows_digest(self, condition: str) -> str:
        """Changes with the committed rows that meet a condition on `t`, whoever changes them."""
        target = self._target
        with target.with_table() as connection:
            # A row's xmin is the transaction that wrote it. A view has none.
            for mark in ("CAST(CAST(t.xmin AS text) AS bigint)", "hashtext(CAST(t.* AS text))"):
                with suppress(psycopg.errors.UndefinedColumn, psycopg.errors.InsufficientPrivilege):
                    query = f"SELECT count(*), sum({mark}) FROM {target.qualified} t WHERE {condition}"
                    return repr(connection.execute(query).fetchone())
        return f"version {self.version}"

    def commit(self, change: Change) -> bool:
        target = self._target
        if not change.generation:
            with target.connected() as connection:
                # A paused driver may be holding this version's row, uncommitted.
                connection.execute(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s",
                    [self._committer],
                )
                return self._mark(connection, self._head)
        connection = target.transaction
        # After a COMMIT that failed, the connection may live on without the rows, and must not commit the marker alone.
        if connection is None or connection.info.transaction_status != psycopg.pq.TransactionStatus.INTRANS:
            raise Error(f"The transaction at {target.location} was lost before it could commit.")
        with target.as_os_error():
            connection.execute("SELECT set_config('application_name', %s, true)", [self._committer])
            if not self._mark(connection, change.head):
                return False
            failpoints.reach("before-server-commit")
            connection.execute("COMMIT")
        return True

    @property
    def _committer(self) -> str:
        return f"bulkfence {self._target.table.identity} {self.version + 1}"

    def _mark(self, connection: Any, head: int | None) -> bool:
        insert = f"INSERT INTO {self._target.markers.replace('%', '%%')} VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
        return bool(connection.execute(insert, [self._target.table.identity, self.version + 1, head]).rowcount)
