"""Between a Delta table's columns and the fields of its Parquet files, whose names, order and types may differ."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.formats.nested_fields import stored_id
from bulkfence.formats.shapes import as_lists, list_offsets, plain, relisted
from bulkfence.tables.column_mapping import MappedField
from bulkfence.tables.definition import Column
from bulkfence.tables.types import Type


def places_of(fields: Iterable[MappedField], stored: Sequence[pa.Field], by: str) -> dict[str, int]:
    """By name, where each of the table's fields is among a file's, if it is there."""
    places: dict[object, int]
    fields = list(fields)
    if by == "id" and all(field.id is not None for field in fields):
        places = {stored_id(field): place for place, field in enumerate(stored)}
        if places.keys() == {None}:
            raise Refused(
                "The Delta table has columnMapping by id, and one of its files has no field ids. "
                "Have the program that wrote it write it again."
            )
        return {field.name: places[field.id] for field in fields if field.id in places}
    places = {field.name.lower(): place for place, field in enumerate(stored)}
    return {field.name: places[key] for field in fields if (key := field.physical_name.lower()) in places}


def as_in_table(values: pa.Array, type_: pa.DataType, field: MappedField, by: str) -> pa.Array:
    """A file's values with the table's nested fields, its widened types, and the zone that INT96 times do not state."""
    is_a = pa.types
    if is_a.is_timestamp(type_) and is_a.is_timestamp(values.type):
        return values.view(pa.timestamp(values.type.unit, type_.tz))
    if not is_a.is_nested(type_):
        return values.cast(type_) if _was_widened(values.type, type_) else values
    values = plain(values)
    if is_a.is_struct(type_) and is_a.is_struct(values.type):
        known = {child.name: child for child in field.children}
        places, members = places_of(field.children, list(values.type), by), values.flatten()
        parts = [
            as_in_table(members[places[member.name]], member.type, known[member.name], by)
            if member.name in places
            else pa.nulls(len(values), member.type)
            for member in type_
        ]
        return pa.StructArray.from_arrays(parts, type_.names, mask=values.is_null())
    if is_a.is_map(type_) and is_a.is_map(values.type):
        entries = as_lists(values)
        halves = zip(entries.flatten().flatten(), (type_.key_type, type_.item_type), field.children, strict=True)
        keys, items = (as_in_table(*half, by) for half in halves)
        return pa.MapArray.from_arrays(list_offsets(entries), keys, items, mask=values.is_null())
    if is_a.is_list(type_) and is_a.is_list(values.type):
        return relisted(values, as_in_table(values.flatten(), type_.value_type, field.children[0], by))
    return values


def _was_widened(stored: pa.DataType, type_: pa.DataType) -> bool:
    """For the changes of type that a load's own conversions would not make as Delta does."""
    return bool(
        (stored, type_) in ((pa.float32(), pa.float64()), (pa.date32(), pa.timestamp("us")))
        or (pa.types.is_null(stored) and stored != type_)
    )


def as_in_files(rows: pa.Table, fields: Iterable[MappedField]) -> pa.Table:
    """The rows with physical names and field ids. A column that is not the table's own stays as it is."""
    known = {field.name: field for field in fields}
    schema = pa.schema(_physical(field, known.get(field.name)) for field in rows.schema)
    columns = [
        pa.chunked_array([chunk.view(field.type) for chunk in values.chunks], field.type)
        if pa.types.is_nested(field.type)
        else values
        for field, values in zip(schema, rows.columns, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def physical_columns(columns: Iterable[Column], fields: Iterable[MappedField]) -> tuple[Column, ...]:
    """The columns under the names that `as_in_files` gives them and their parts."""
    row = MappedField("", "", children=tuple(fields))

    def renamed(name: str, type_: Type, parent: MappedField) -> tuple[str, Type]:
        if (mapped := parent.child(name)) is None:
            return name, type_
        return mapped.physical_name, replace(type_, children=tuple(renamed(*part, mapped) for part in type_.children))

    return tuple(Column(*renamed(column.name, column.type, row), column.nullable) for column in columns)


def _physical(field: pa.Field, mapped: MappedField | None) -> pa.Field:
    if mapped is None:
        return field
    type_ = field.type
    if pa.types.is_struct(type_):
        type_ = pa.struct(_physical(member, mapped.child(member.name)) for member in type_)
    elif pa.types.is_map(type_):
        type_ = pa.map_(*map(_physical, (type_.key_field, type_.item_field), mapped.children))
    elif pa.types.is_list(type_):
        type_ = pa.list_(_physical(type_.value_field, mapped.children[0]))
    if mapped.id is None:
        return field.with_type(type_)
    return pa.field(mapped.physical_name, type_, field.nullable, {"PARQUET:field_id": str(mapped.id)})
