"""What every kind of table needs to add a column while others may be adding it too, or already have."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from bulkfence.errors import Refused, TableChanged
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.definition import Column, Pending, Table
from bulkfence.tables.widening import Additions, namesake, with_additions
from bulkfence.targets.retries import too_many_conflicts, tries


def with_column(table: Table, column: Column) -> Table:
    """The definition with a column, which it may have already."""
    name = namesake(column.name, [known.name for known in table.columns])
    if name is None:
        return replace(table, columns=(*table.columns, column))
    known = table.column(name)
    if known.is_followed and arrow_type(known.type) == arrow_type(column.type):
        own = replace(known, type=column.type, is_followed=False)
        return replace(table, columns=tuple(own if other is known else other for other in table.columns))
    if known.type != column.type:
        raise other_type(table, column, name=name, found=str(known.type))
    return table


def other_type(table: Table, column: Column, *, name: str, found: str, is_required: bool = False) -> Refused:
    """The refusal of a column whose name is taken."""
    if is_required:
        found += " NOT NULL"
    return Refused(
        f"Table {table.name} already has a column {name}, which is {found} and not {column.type}. "
        "Give that type, or another name."
    )


def despite_conflicts(table: Table, conflict: type[Exception], add: Callable[[], Column]) -> Table:
    """Look and add until no other writer commits in between. `add` returns the column as the table then has it."""
    for _ in tries():
        try:
            return with_column(table, add())
        except conflict:
            continue
    raise too_many_conflicts(table)


def with_pending(table: Table, additions: Additions, stored: Sequence[Column] = (), schema_id: str = "") -> Table:
    """The definition under which a load adds these. `stored` are the columns that the location has on record."""
    columns, names = with_additions(table.columns, additions, stored), {column.name for column in stored}
    found = tuple(column.name for column in columns[len(table.columns) :] if column.name in names)
    return replace(table, columns=columns, pending=Pending(table.columns, schema_id, found))


def require_schema_id(table: Table, schema_id: str) -> None:
    """A load can add only to the very schema that it was planned for."""
    if table.pending and table.pending.schema_id != schema_id:
        raise TableChanged(table.name)
