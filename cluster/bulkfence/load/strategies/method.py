"""How a load's records get into its table: straight, by way of their keys, or by way of statements."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from msgspec import structs

from bulkfence.dml.compiled import CompiledDml
from bulkfence.errors import Refused
from bulkfence.ledger.records import LoadSpec
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.filters import Check, Filter
from bulkfence.tables.key_fields import column_behind
from bulkfence.targets.postgres.copy_staging import CopyStaging
from bulkfence.work.keys.staging import Staging
from bulkfence.work.load.load_split import InputSchema
from bulkfence.work.work_files import WorkFolder
from bulkfence.work.write.partitions import fits_a_folder_name

if TYPE_CHECKING:
    from bulkfence.targets.postgres.plpgsql import PlpgsqlDml


@dataclass(frozen=True)
class Method:
    table: Table
    input_schema: InputSchema
    checks: tuple[Check, ...]
    replaced: Filter | None
    """The stored rows that --replace-where takes away."""
    dml: CompiledDml | None = None
    on_server: "PlpgsqlDml | None" = None

    @property
    def has_statements(self) -> bool:
        return bool(self.dml or self.on_server)

    @property
    def reads_twice(self) -> bool:
        """Whether a record's fate depends on others, so that a first reading only stages what decides it."""
        return bool(self.has_statements or self.table.keys or self.table.references)

    def staging(self, folder: WorkFolder) -> Staging:
        if self.on_server:
            return CopyStaging(self.table, folder, self.on_server.fields, self.on_server.extras)
        dml = self.dml
        return Staging(self.table, folder, dml.fields, dml.extras, dml) if dml else Staging(self.table, folder)


def method_of(
    table: Table, target: Any, spec: LoadSpec, present: Sequence[Sequence[str]], started: datetime,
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
    if table.checks or spec.replace_where:
        from bulkfence.tables.conditions import make_filter, row_check

        checks = (
            () if is_on_server else tuple(row_check(table, text, started, too_long.get(text)) for text in table.checks)
        )
        if spec.replace_where:
            checks += (row_check(table, spec.replace_where, started, passes_null=False),)
            replaced = make_filter(table, spec.replace_where, started)

    def input_schema(used: Collection[Column], checks: tuple[Check, ...] = ()) -> InputSchema:
        """Fields that the user declared are checked even where no statement uses them."""
        names = {each.name for each in (*used, *(column for check in checks for column in check.filter.columns))}
        columns = spec.fields or tuple(each for each in spec.offered(table) if each.name in names)
        key_fields = tuple(field for field in used if column_behind(field))
        return InputSchema((*columns, *key_fields), spec.parse_options, started, checks=checks)

    if is_on_server:
        from bulkfence.targets.postgres.plpgsql import compile_plpgsql

        if checks and (spec.groups or spec.fields):
            raise Refused("On PostgreSQL, replace_where cannot be combined with fields or groups.")
        with target.with_table() as connection:
            if spec.mode == "replace":
                target.require_replaceable(connection, all_rows=spec.replaces_all)
            compiled = compile_plpgsql(
                table, spec, present, started, lacking, target.qualified, target.columns(connection)
            )
        return Method(table, input_schema(compiled.fields, checks), checks, replaced, on_server=compiled)
    if not spec.has_statements:
        return Method(
            table,
            InputSchema(table.columns, spec.parse_options, started, table.partitioned_by, checks),
            checks,
            replaced,
        )
    from bulkfence.dml.compiler import compile_dml

    dml = compile_dml(table, spec, present, started, lacking)
    return Method(table, input_schema(dml.fields), checks, replaced, dml)
