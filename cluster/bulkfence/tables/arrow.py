"""Column types and constants as Arrow has them."""

from collections.abc import Iterable
from datetime import datetime
from typing import cast

import pyarrow as pa

from bulkfence.errors import Refused
from bulkfence.storage.paths import as_path
from bulkfence.tables.definition import Column
from bulkfence.tables.types import MAX_PRECISION, Kind, Type

_SCALARS = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "REAL": pa.float32(),
    "DOUBLE": pa.float64(),
    "CHAR": pa.string(),
    "VARCHAR": pa.string(),
    "VARBINARY": pa.binary(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
}

_HOLDERS = {
    **{arrow: Type(cast(Kind, kind)) for kind, arrow in _SCALARS.items()},
    pa.uint8(): Type("SMALLINT"),
    pa.uint16(): Type("INTEGER"),
    pa.uint32(): Type("BIGINT"),
    pa.uint64(): Type("DECIMAL", precision=20),
    pa.float16(): Type("REAL"),
    pa.date64(): Type("DATE"),
    **dict.fromkeys((pa.large_string(), pa.string_view()), Type("VARCHAR")),
    **dict.fromkeys((pa.large_binary(), pa.binary_view()), Type("VARBINARY")),
}


def arrow_type(type_: Type) -> pa.DataType:
    children = [(name, arrow_type(child)) for name, child in type_.children]
    match type_.kind:
        case "DECIMAL":
            return pa.decimal128(type_.precision, type_.scale)
        case "ARRAY":
            return pa.list_(children[0][1])
        case "MAP":
            return pa.map_(children[0][1], children[1][1])
        case "STRUCT":
            return pa.struct(children)
    return _SCALARS[type_.kind]


def arrow_schema(columns: Iterable[Column]) -> pa.Schema:
    return pa.schema([pa.field(column.name, arrow_type(column.type), column.nullable) for column in columns])


def is_compact(type_: pa.DataType) -> bool:
    """Whether it is one of the forms that the Parquet writer is fastest with, in place of a column's own type."""
    return bool(pa.types.is_dictionary(type_) or pa.types.is_decimal64(type_))


def constant(text: str | None, type_: Type) -> pa.Scalar:
    """A DEFAULT or a partition value, from its text. Raises ValueError unless it fits exactly."""
    target = arrow_type(type_)
    if text is None:
        return pa.scalar(None, target)
    if type_.length is not None and len(text if type_.is_text else text.encode()) > type_.length:
        raise ValueError(f"longer than {type_.length}")
    if type_.kind == "VARBINARY":
        return pa.scalar(as_path(text).encode(errors="surrogateescape"), target)
    if type_.kind == "TIMESTAMPTZ" and datetime.fromisoformat(text).tzinfo is None:
        return pa.scalar(text).cast(pa.timestamp("us")).cast(target)
    return pa.scalar(text).cast(target)


def default_value(column: Column, now: datetime) -> pa.Scalar:
    if column.default and column.default.now:
        return pa.scalar(now.date() if column.type.kind == "DATE" else now, arrow_type(column.type))
    return constant(column.default.text if column.default else None, column.type)


def type_of(found: pa.DataType, column: str) -> Type:
    """The type that holds every value of an Arrow type."""
    is_a = pa.types
    if isinstance(found, pa.UuidType) or is_a.is_time(found) or is_a.is_null(found):
        return Type("VARCHAR")
    if isinstance(found, pa.BaseExtensionType) or is_a.is_dictionary(found):
        return type_of(found.storage_type if isinstance(found, pa.BaseExtensionType) else found.value_type, column)
    if is_a.is_timestamp(found):
        return Type("TIMESTAMPTZ" if found.tz else "TIMESTAMP")
    if is_a.is_decimal(found) and 0 <= found.scale <= found.precision <= MAX_PRECISION:
        return Type("DECIMAL", precision=found.precision, scale=found.scale)
    if is_a.is_map(found):
        return Type(
            "MAP", children=(("key", type_of(found.key_type, column)), ("value", type_of(found.item_type, column)))
        )
    if is_a.is_struct(found) and found.num_fields:
        return Type("STRUCT", children=tuple((field.name, type_of(field.type, column)) for field in found))
    if is_a.is_nested(found) and hasattr(found, "value_type"):
        return Type("ARRAY", children=(("element", type_of(found.value_type, column)),))
    if known := _HOLDERS.get(pa.binary() if is_a.is_fixed_size_binary(found) else found):
        return known
    raise Refused(
        f"Column {column} has the type {found}, which no column type holds. Convert it, or give a column list without it."
    )
