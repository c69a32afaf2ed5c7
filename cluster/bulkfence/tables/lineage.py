"""The columns that say where each row came from. A table that has one gets it filled by every load."""

from bulkfence.tables.definition import Column, Table
from bulkfence.tables.types import Type

SOURCE_FILE, SOURCE_LINE, LOAD_ID, LOADED_AT = "_source_file", "_source_line", "_load_id", "_loaded_at"
LINEAGE_COLUMNS = (
    Column(SOURCE_FILE, Type("VARCHAR")),
    Column(SOURCE_LINE, Type("BIGINT")),
    Column(LOAD_ID, Type("VARCHAR")),
    Column(LOADED_AT, Type("TIMESTAMPTZ")),
)


def lineage_of(table: Table) -> dict[str, Column]:
    """The table's lineage columns, by the names above."""
    names = {column.name for column in LINEAGE_COLUMNS}
    return {column.name.lower(): column for column in table.columns if column.name.lower() in names}
