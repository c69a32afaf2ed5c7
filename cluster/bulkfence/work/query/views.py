"""A query's tables as views over their own files, where that gives the rows that a scan would."""

import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.storage import Storage
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.definition import Column
from bulkfence.tables.faults import Fault
from bulkfence.tables.filters import ArrowStream, json_objects
from bulkfence.tables.types import Type, quoted, string_literal
from bulkfence.work.query.plain_files import FieldNames, common_fields
from bulkfence.work.query.plan import QueryPlan, QueryTable
from bulkfence.work.read.stored_rows import lacking_value
from bulkfence.work.read.table_file import TableFile

_HARMLESS_FUNCTIONS = {"range", "generate_series", "unnest"}


@dataclass(frozen=True)
class FileView:
    table: QueryTable
    files: tuple[TableFile, ...]
    fields: FieldNames
    lacking: dict[str, pa.Array]
    """For each column that the files lack, such as a partition's, its value in each file."""

    def create(self, connection: DuckDBPyConnection) -> None:
        outputs = [
            f"{self._by_file(connection, column) if field is None else f'files.{quoted(field)}'} AS {quoted(column.name)}"
            for column, field in zip(self.table.columns, self.fields, strict=True)
        ]
        paths = ", ".join(string_literal(table_file.file.url) for table_file in self.files)
        # Statistics leave NaN out, and DuckDB would go by them.
        connection.execute(
            f"CREATE TEMP VIEW {quoted(self.table.name)} AS SELECT {', '.join(outputs) or 'NULL::BOOLEAN AS _'} "
            f"FROM read_parquet([{paths}], hive_partitioning = false, can_have_nan = true) AS files"
        )

    @property
    def has_floats(self) -> bool:
        return any(_has_floats(column.type) for column in self.table.columns)

    def _by_file(self, connection: DuckDBPyConnection, column: Column) -> str:
        name, values = f"{self.table.name} {column.name}", self.lacking[column.name]
        as_list = pa.ListArray.from_arrays([0, len(values)], values)
        connection.register("by file", ArrowStream(pa.table({"list": as_list})))
        connection.execute(f'SET VARIABLE {quoted(name)} = (FROM "by file")')
        connection.unregister("by file")
        return f"getvariable({string_literal(name)})[files.file_index::BIGINT + 1]"

    def require_unchanged(self, storage: Storage) -> None:
        for table_file in self.files:
            StoredContent(storage, table_file.file).require_unchanged(may_grow=False)


def file_views(connection: DuckDBPyConnection, storage: Storage, plan: QueryPlan) -> dict[str, FileView]:
    """By name, the tables that DuckDB can read by itself."""
    if not (plan.reads_files and any(table.files for table in plan.tables) and _only_reads(connection, plan.text)):
        return {}
    views = (_file_view(storage, table, plan.buffer_size) for table in plan.tables)
    return {view.table.name: view for view in views if view}


def _file_view(storage: Storage, table: QueryTable, buffer_size: int) -> FileView | None:
    if not table.files or (fields := common_fields(storage, table, buffer_size)) is None:
        return None
    lacking = {}
    for column in (column for column, field in zip(table.columns, fields, strict=True) if field is None):
        texts = [table_file.partition.get(column.name) for table_file in table.files]
        if column.type.is_float and any(texts):  # DuckDB's constants lose the sign of -0.0
            return None
        values = {text: lacking_value(column, text) for text in set(texts)}
        if any(isinstance(value, Fault) or not (column.nullable or value.is_valid) for value in values.values()):
            return None
        lacking[column.name] = pa.array([values[text] for text in texts], arrow_type(column.type))
    return FileView(table, table.files, fields, lacking)


def _has_floats(type_: Type) -> bool:
    return type_.is_float or any(_has_floats(child) for _, child in type_.children)


def _only_reads(connection: DuckDBPyConnection, text: str) -> bool:
    """Whether it is a SELECT that calls no table function that could open a file.

    DuckDB may also write to any file that it is allowed to read, and could show columns that the table has dropped.
    """
    (parsed,) = connection.execute(f"SELECT json_serialize_sql({string_literal(text)})").fetchall()[0]
    try:
        tree = json.loads(parsed)
    except RecursionError:
        return False
    return not tree["error"] and not any(map(_may_open_a_file, json_objects(tree)))


def _may_open_a_file(node: dict[str, Any]) -> bool:
    if node.get("type") == "TABLE_FUNCTION":
        return node["function"].get("function_name") not in _HARMLESS_FUNCTIONS
    return node.get("type") == "BASE_TABLE" and "/" in "".join(node["qualified_name"]["path"])
