"""A load's groups and statements as the compilers see them, whether a job file or a mode gave them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from bulkfence.dml.expressions import Expression, Scope
from bulkfence.errors import Refused
from bulkfence.tables.definition import Table
from bulkfence.tables.dml_group import Group


@dataclass(frozen=True)
class Statement:
    """An INSERT, UPDATE or DELETE of one row."""

    kind: Literal["insert", "update", "delete"]
    key: list[Expression]
    """The row's primary key."""
    values: dict[int, Expression] = field(default_factory=dict)
    """What it assigns, by the column's place in the table."""
    condition: Expression | None = None
    """What else the old row must meet to be found."""
    if_missing: Literal["mark", "ignore"] = "mark"
    if_duplicate: Literal["mark", "ignore"] = "mark"
    only_if_first_missed: bool = False


@dataclass(frozen=True)
class CompiledGroup:
    """The statements that run for each record which meets `when`, and no earlier group's."""

    when: Expression
    statements: list[Statement]


ALWAYS = Expression("true")


def with_options(statements: list[Statement], group: Group, where: str) -> list[Statement]:
    """The statements, told what their group wants done about missing and duplicate rows."""
    statements = [
        replace(statement, if_missing=group.missing_rows, if_duplicate=group.duplicate_rows) for statement in statements
    ]
    if not group.insert_for_missing_update:
        return statements
    if [statement.kind for statement in statements[:2]] != ["update", "insert"]:
        raise Refused(f"{where}: insert_for_missing_update needs an UPDATE, then an INSERT.")
    update, insert, *rest = statements
    return [replace(update, if_missing="ignore"), replace(insert, only_if_first_missed=True, key=update.key), *rest]


def whole_row(table: Table, values: Mapping[int, Expression], scope: Scope) -> dict[int, Expression]:
    """An INSERT's values, with a stamp or a default for each column that it leaves out."""
    return {
        index: values.get(index) or scope.stamp(index) or scope.default(index) for index in range(len(table.columns))
    }


def with_stamps(table: Table, values: Mapping[int, Expression], scope: Scope) -> dict[int, Expression]:
    """An UPDATE's assignments, with a stamp for each lineage column that it leaves out and that is no part of the key."""
    left_out = sorted(set(range(len(table.columns))) - {*values, *key_places(table)})
    return {**values, **{index: stamp for index in left_out if (stamp := scope.stamp(index))}}


def key_places(table: Table) -> list[int]:
    """The places in the table of its primary key's columns."""
    return [table.columns.index(table.column(name)) for name in table.primary_key]


def require_primary_key(table: Table, where: str) -> None:
    if not table.primary_key:
        raise Refused(
            f"{where} finds rows by their primary key, and table {table.name} has none. "
            f"Add one with: ALTER TABLE {table.name} ADD PRIMARY KEY (column)"
        )
