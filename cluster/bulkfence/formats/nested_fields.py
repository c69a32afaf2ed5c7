"""Finding the fields of a table's structs in a Parquet file by their ids, as Iceberg asks."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa

from bulkfence.formats.shapes import as_lists, plain, relisted


@dataclass(frozen=True)
class TableField:
    """A column or a part of one, as the table has it now."""

    id: int
    name: str
    mapped_names: tuple[str, ...]
    """What it is called in files that have no ids."""
    children: tuple[TableField, ...] = ()
    """A struct's fields, a list's element, or a map's key and value."""


def stored_id(field: pa.Field) -> int | None:
    """The id that a Parquet file gives a field."""
    text = (field.metadata or {}).get(b"PARQUET:field_id")
    return None if text is None else int(text)


def matched_by_id(values: pa.Array, field: TableField) -> pa.Array:
    """A file's values with the table's struct fields: those it has dropped are gone, and those it has added are NULL."""
    if not field.children:
        return values
    values = plain(values)
    if pa.types.is_struct(values.type):
        stored = list(zip(values.type, values.flatten(), strict=True))
        parts = [_struct_part(stored, child, len(values)) for child in field.children]
        return pa.StructArray.from_arrays(parts, [child.name for child in field.children], mask=values.is_null())
    if pa.types.is_map(values.type):
        lists = as_lists(values)
        parts = list(map(matched_by_id, lists.flatten().flatten(), field.children))
        return relisted(lists, pa.StructArray.from_arrays(parts, ["key", "value"]))
    if pa.types.is_list(values.type):
        return relisted(values, matched_by_id(values.flatten(), field.children[0]))
    return values


def _struct_part(stored: list[tuple[pa.Field, pa.Array]], wanted: TableField, rows: int) -> pa.Array:
    for field, values in stored:
        found = stored_id(field)
        if found == wanted.id or (found is None and field.name in wanted.mapped_names):
            return matched_by_id(values, wanted)
    return pa.nulls(rows)
