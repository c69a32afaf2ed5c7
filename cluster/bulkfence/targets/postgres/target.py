"""A PostgreSQL table: defining it, compiling loads for it and exporting it for scans."""

import dataclasses
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from bulkfence.dml.source_fields import SourceFields
from bulkfence.errors import Refused
from bulkfence.ledger.home import Home
from bulkfence.ledger.plans import LoadSpec
from bulkfence.ledger.selection import Selection
from bulkfence.tables.definition import Column, Constraint, Table
from bulkfence.tables.types import quoted
from bulkfence.tables.widening import Additions, namesake
from bulkfence.targets.database import DatabaseLoad, DatabaseTarget
from bulkfence.targets.new_column import other_type, with_column
from bulkfence.targets.postgres import constraints, export, new_columns, tombstones
from bulkfence.targets.postgres.behaviour import Behaviour
from bulkfence.targets.postgres.columns import declared, server_columns
from bulkfence.targets.postgres.commits import PostgresSnapshot
from bulkfence.targets.postgres.own_tables import create_own_tables, require_rights
from bulkfence.targets.postgres.server import ServerTable, require_uncut
from bulkfence.targets.postgres.sessions import end_sessions_named, session_name


class PostgresTarget(DatabaseTarget):
    def __init__(self, home: Home, table: Table) -> None:
        self.table, self._on_server = table, ServerTable(home, table)

    @property
    def location(self) -> str:
        return self._on_server.location

    def attach(self) -> Table:
        with self._on_server.connected() as connection:
            require_uncut(connection, self._on_server.names)
            columns = tuple(column.as_ours() for column in self._on_server.columns(connection).values())
            return replace(self.table, columns=columns, primary_key=self._on_server.primary_key(connection))

    def exists(self) -> bool:
        with self._on_server.connected() as connection:
            require_uncut(connection, [*self._on_server.names, *(column.name for column in self.table.columns)])
            return bool(server_columns(connection, self._on_server.qualified))

    def create(self) -> Table:
        table, exists = self.table, self.exists()
        with self._on_server.connected() as connection:
            if not exists:
                self._on_server.create(connection)
                return table
            found, key = self._on_server.columns(connection), self._on_server.primary_key(connection)
            has_all = constraints.has_declared(self._on_server, connection)
        if not has_all or table.primary_key not in ((), key):
            raise Refused(
                f"{self._on_server.qualified} exists, with constraints of its own. Attach it without a column list, "
                "and add any that it lacks with ALTER TABLE."
            )
        for column in table.columns:
            if not found[column.name].is_of(column.type):
                raise Refused(
                    f"Column {column.name} of {self._on_server.qualified} is {found[column.name].sized}, "
                    f"not {column.type}. Give that type, or no column list."
                )
        columns = tuple(replace(found[column.name].as_ours(), type=column.type) for column in table.columns)
        return replace(
            table, columns=columns, primary_key=key if set(key) <= {column.name for column in columns} else ()
        )

    def unmake(self) -> None:
        name = self._on_server.qualified
        if self.exists():
            with self._on_server.connected() as connection, connection.transaction():
                connection.execute(f"LOCK TABLE {name}")
                if not connection.execute(f"SELECT FROM {name} LIMIT 1").rowcount:
                    connection.execute(f"DROP TABLE {name}")

    def add_column(self, column: Column) -> Table:
        with self._on_server.connected() as connection:
            connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"bulkfence {self._on_server.qualified}"])
            require_uncut(connection, [column.name])
            found = self._on_server.columns(connection)
            name = namesake(column.name, found)
            if name is None:
                connection.execute(
                    f"ALTER TABLE {self._on_server.qualified} ADD {quoted(column.name)} {declared(column.type)}"
                )
                return with_column(self.table, column)
        if not found[name].is_of(column.type):
            raise other_type(self.table, column, name=name, found=found[name].sized)
        return with_column(self.table, replace(found[name].as_ours(), type=column.type))

    def with_own_keys(self) -> Table:
        with self._on_server.connected() as connection:
            return constraints.with_own_keys(self._on_server, connection)

    def alter_constraints(self, dropped: Sequence[tuple[str | None, bool]], added: Sequence[Constraint]) -> Table:
        return constraints.alter_constraints(self._on_server, dropped, added)

    def delete_void_tombstones(self) -> None:
        tombstones.delete_void_tombstones(self._on_server)

    def widened(self, additions: Additions) -> Table:
        return new_columns.widened(self._on_server, additions)

    def is_locked_by(self, generation: str) -> bool:
        return new_columns.is_being_added(self._on_server, generation)

    def release(self, generation: str) -> None:
        self._on_server.ask(lambda connection: end_sessions_named(connection, session_name(generation)))

    def require_writable(self) -> None:
        with self._on_server.connected() as connection:
            self._on_server.columns(connection)
            self._on_server.require_no_twin(connection)
            if connection.execute("SELECT WHERE current_setting('transaction_read_only') = 'on'").rowcount:
                raise Refused(
                    f"{self.location} can only be read: the server is a standby, or the role's transactions are read-only."
                )
            create_own_tables(connection, self._on_server)
            require_rights(connection, self._on_server)

    def snapshot(self) -> PostgresSnapshot:
        return PostgresSnapshot(self._on_server)

    def compile(self, spec: LoadSpec, fields: SourceFields, started: datetime) -> DatabaseLoad:
        # Only a load needs these, and they are slow to import.
        from bulkfence.targets.postgres.apply import PostgresLoad
        from bulkfence.targets.postgres.deletes import has_values
        from bulkfence.targets.postgres.plpgsql import compile_plpgsql

        if spec.replace_where and (spec.groups or spec.statement_fields):
            raise Refused(
                "On PostgreSQL, replace_where cannot be combined with fields or groups. DELETE the rows first, and then load."
            )
        on_server = self._on_server
        with on_server.with_table() as connection:
            if spec.removes_in_bulk and not spec.deletes:
                on_server.require_replaceable(connection, spec)
            columns = new_columns.as_they_will_be(self.table, on_server.columns(connection))
            behaviour = Behaviour.of(connection, on_server.qualified)
        selection = Selection.load(on_server.home.storage, spec.deletes) if spec.deletes else None
        spec = replace(spec, removes=selection.condition) if selection else spec
        dml = compile_plpgsql(on_server, spec, fields, started, columns, behaviour)
        if selection and selection.values is not None:
            dml = dataclasses.replace(dml, replaced=has_values(self.table, selection.values))
        return PostgresLoad(on_server, spec, dml)

    def reads_alike(self, condition: str) -> bool:
        from bulkfence.targets.postgres.expressions import ServerScope

        with self._on_server.connected() as connection:
            columns = self._on_server.columns(connection)
        try:
            ServerScope(self.table, LoadSpec(), datetime.now(UTC), columns).replace_where(condition)
        except Refused:
            return False
        return True

    def export(self, path: str, columns: Sequence[Column], limit: int | None) -> Table:
        return export.export(self._on_server, path, columns, limit)

    def as_scanned(self, columns: Sequence[Column], limit: int | None) -> Table:
        return export.as_scanned(self._on_server, columns, limit)
