"""How a load's records get into its table: straight, by way of their keys, or by way of statements."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from msgspec import structs

from bulkfence.errors import Refused
from bulkfence.ledger.records import Intent
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.dml import Program
from bulkfence.tables.filters import Check, Filter
from bulkfence.tables.key_fields import column_behind
from bulkfence.targets.partitions import fits_a_folder_name
from bulkfence.work.copy_staging import CopyStaging
from bulkfence.work.keys.staging import Staging
from bulkfence.work.load_split import Intake
from bulkfence.work.segments import WorkFolder

if TYPE_CHECKING:
    from bulkfence.load.server_program import ServerProgram


@dataclass(frozen=True)
class Method:
    table: Table
    intake: Intake
    checks: tuple[Check, ...]
    replaced: Filter | None
    """The stored rows that --replace-where takes away."""
    program: Program | None = None
    on_server: "ServerProgram | None" = None

    @property
    def has_statements(self) -> bool:
        return bool(self.program or self.on_server)

    @property
    def reads_twice(self) -> bool:
        """Whether a record's fate depends on others, so that a first reading only stages what decides it."""
        return bool(self.has_statements or self.table.keys or self.table.references)

    def staging(self, folder: WorkFolder) -> Staging:
        if self.on_server:
            return CopyStaging(self.table, folder, self.on_server.fields, self.on_server.extras)
        program = self.program
        return (
            Staging(self.table, folder, program.fields, program.extras, program)
            if program
            else Staging(self.table, folder)
        )


def method_of(
    table: Table, target: Any, intent: Intent, present: Sequence[Sequence[str]], started: datetime,
    lacking: Sequence[Collection[str | None]] = (),
) -> Method:  # fmt: skip
    """Raises Refused if the options do not fit the table.

    `present` has the fields of each source. Those in `lacking` are only read, to reject the records that have them.
    """
    # What is imported below brings in DuckDB and sqlglot, which a plain load does without.
    checks: tuple[Check, ...] = ()
    replaced, is_on_server = None, table.kind == "postgres"
    in_folders = table.partition_columns if table.kind == "folder" else ()
    too_long = {
        condition: f"The value of {column.name} is too long for a folder's name"
        for column in in_folders
        if (condition := fits_a_folder_name(column))
    }
    table = structs.replace(table, checks=(*too_long, *table.checks))
    if table.checks or intent.replace_where:
        from bulkfence.scan.conditions import make_filter, row_check

        checks = (
            () if is_on_server else tuple(row_check(table, text, started, too_long.get(text)) for text in table.checks)
        )
        if intent.replace_where:
            checks += (row_check(table, intent.replace_where, started, passes_null=False),)
            replaced = make_filter(table, intent.replace_where, started)

    def intake(used: Collection[Column], checks: tuple[Check, ...] = ()) -> Intake:
        """Fields that the user declared are checked even where no statement uses them."""
        names = {each.name for each in (*used, *(column for check in checks for column in check.filter.columns))}
        columns = intent.fields or tuple(each for each in intent.offered(table) if each.name in names)
        key_fields = tuple(field for field in used if column_behind(field))
        return Intake((*columns, *key_fields), intent.reading, started, checks=checks)

    if is_on_server:
        from bulkfence.load.server_program import compile_for_server

        if checks and (intent.groups or intent.fields):
            raise Refused("On PostgreSQL, replace_where cannot be combined with fields or groups.")
        with target.with_table() as connection:
            if intent.mode == "replace":
                target.require_replaceable(connection, all_rows=intent.replaces_all)
            compiled = compile_for_server(
                table, intent, present, started, lacking, target.qualified, target.columns(connection)
            )
        return Method(table, intake(compiled.fields, checks), checks, replaced, on_server=compiled)
    if not intent.has_program:
        return Method(
            table, Intake(table.columns, intent.reading, started, table.partitioned_by, checks), checks, replaced
        )
    from bulkfence.load.program import compile_program

    program = compile_program(table, intent, present, started, lacking)
    return Method(table, intake(program.fields), checks, replaced, program)
