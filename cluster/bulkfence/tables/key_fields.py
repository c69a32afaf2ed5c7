"""Fields that say whether a record has a key for a column, which is not the same as having a value in it."""

from bulkfence.tables.definition import Column
from bulkfence.tables.types import Type

_PREFIX = "\thas "  # no name that users give has a tab


def key_field(column: str) -> Column:
    return Column(_PREFIX + column, Type("BOOLEAN"))


def column_behind(field: Column) -> str | None:
    """The column's name, if this is its key field."""
    return field.name.removeprefix(_PREFIX) if field.name.startswith(_PREFIX) else None
