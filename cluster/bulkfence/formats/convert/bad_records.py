"""The rejects of binary formats, as lines of JSON that load to the values that the records themselves would have given.

JSON has no bytes. A binary column reads a string as base64 and any other reads it as text, so each value is spelled
for its column, whichever of the two the source held.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

import msgspec
import pyarrow as pa

from bulkfence.formats.convert.json_text import json_lines, to_text
from bulkfence.formats.convert.named_months import with_named_month, with_named_months
from bulkfence.formats.convert.objects import encode_json
from bulkfence.formats.names import loosely
from bulkfence.formats.paths import Members
from bulkfence.formats.shapes import as_lists, list_offsets, plain, relisted
from bulkfence.tables.definition import Column
from bulkfence.tables.types import Type


def lines_from_arrow(records: pa.RecordBatch, types: Sequence[Type | None], *, names_months: bool) -> pa.Array:
    """`types` are those that the fields are read as."""
    if types:
        arrays = [
            _spelled_for(values, type_, names_months) for values, type_ in zip(records.columns, types, strict=True)
        ]
        records = pa.record_batch(arrays, records.schema.names)
    return json_lines(records).view(pa.binary())


def record_type(members: Members, columns: Sequence[Column]) -> Type:
    """The struct that a record is read as, with the source's names and nesting."""
    types = {column.name: column.type for column in columns}

    def struct(members: Members, whole: Type | None) -> Type:
        children = dict(whole.children) if whole and whole.kind == "STRUCT" else {}
        steps = [step for rivals in members.groups for step in rivals.steps.values()]
        children |= {step.name: types[column] for step in steps for column in step.columns if column in types}
        for step in steps:
            if step.paths:
                (own,) = member_types([step.name], Type("STRUCT", children=tuple(children.items())))
                children[step.name] = own if own and own.kind == "MAP" else struct(step.members, own)
        return Type("STRUCT", children=tuple(children.items()))

    return struct(members, None)


def shown_values(values: pa.Array, type_: Type) -> pa.Array:
    """As text for a message, in which bytes that are not UTF-8 are replaced."""
    text = to_text(_spelled_for(values, type_, names_months=False)).view(pa.binary())
    return pa.array([value and value.decode(errors="replace") for value in text.to_pylist()], pa.string())


def _spelled_for(values: pa.Array, type_: Type | None, names_months: bool) -> pa.Array:
    values = plain(values)
    found = values.type
    if type_ is None:
        return values
    if pa.types.is_binary(found) or pa.types.is_string(found):
        return values.view(pa.binary() if type_.kind == "VARBINARY" else pa.string())
    if names_months and type_.is_temporal and pa.types.is_temporal(found):
        return with_named_months(to_text(values))
    if pa.types.is_float32(found) and type_.kind == "DOUBLE":  # its shortest digits would give another double
        return values.cast(pa.float64())
    if pa.types.is_struct(found) and found.num_fields:
        names = [field.name for field in found]
        types = member_types(names, type_)
        members = [
            _spelled_for(member, child, names_months) for member, child in zip(values.flatten(), types, strict=True)
        ]
        return pa.StructArray.from_arrays(members, names, mask=values.is_null())
    if pa.types.is_map(found) and type_.kind == "MAP":
        entries = as_lists(values)
        keys, items = (
            _spelled_for(part, child, names_months)
            for part, (_, child) in zip(entries.flatten().flatten(), type_.children, strict=True)
        )
        return pa.MapArray.from_arrays(list_offsets(entries), keys, items, mask=values.is_null())
    if pa.types.is_map(found) and type_.kind == "STRUCT" and type_.children:  # paths go into it
        items = next((child for _, child in type_.children if child.kind == "VARBINARY"), type_.children[0][1])
        return _spelled_for(values, Type("MAP", children=(("key", Type("VARCHAR")), ("value", items))), names_months)
    if pa.types.is_list(found) and type_.is_nested:
        return relisted(values, _spelled_for(values.flatten(), _element_type(type_), names_months))
    return values


def lines_from_objects(records: Iterable[Any], row: Type, *, names_months: bool) -> pa.Array:
    return pa.array([encode_json(_object_for(record, row, names_months)) for record in records], pa.binary())


def _object_for(value: Any, type_: Type | None, names_months: bool) -> Any:
    if type_ is None:
        return value
    if names_months and type_.is_temporal and isinstance(value, date):
        return with_named_month(value.isoformat())
    if isinstance(value, bytes) and type_.kind != "VARBINARY":
        text = json.dumps(value.decode(errors="surrogateescape"), ensure_ascii=False)
        return msgspec.Raw(text.encode(errors="surrogateescape"))
    if isinstance(value, str) and type_.kind == "VARBINARY":
        return value.encode(errors="surrogatepass")
    if isinstance(value, Mapping) and type_.kind == "STRUCT":
        types = member_types([str(key) for key in value], type_)
        return {
            key: _object_for(item, child, names_months) for (key, item), child in zip(value.items(), types, strict=True)
        }
    if isinstance(value, Mapping) and type_.kind == "MAP":
        return {key: _object_for(item, type_.children[1][1], names_months) for key, item in value.items()}
    if isinstance(value, list | tuple) and type_.is_nested:
        return [_object_for(element, _element_type(type_), names_months) for element in value]
    return value


def member_types(names: Sequence[str], struct: Type) -> list[Type | None]:
    """The type of the struct's field that each name matches, or None if it matches none."""
    exact, loose = dict(struct.children), {loosely(name): child for name, child in struct.children}
    return [exact.get(name) or loose.get(loosely(name)) for name in names]


def _element_type(type_: Type) -> Type:
    """The type of an array's elements. A map may come as a list of its entries."""
    return type_.children[0][1] if type_.kind == "ARRAY" else Type("STRUCT", children=type_.children)
