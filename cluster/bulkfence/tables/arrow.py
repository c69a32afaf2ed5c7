"""Column types and constants as Arrow has them."""

from collections.abc import Iterable
from datetime import datetime

import pyarrow as pa

from bulkfence.tables.definition import Column
from bulkfence.tables.types import Type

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


def constant(text: str | None, type_: Type) -> pa.Scalar:
    """A DEFAULT or a partition value, from its text. Raises ValueError unless it fits exactly."""
    target = arrow_type(type_)
    if text is None:
        return pa.scalar(None, target)
    if type_.length is not None and len(text if type_.is_text else text.encode()) > type_.length:
        raise ValueError(f"longer than {type_.length}")
    if type_.kind == "TIMESTAMPTZ" and datetime.fromisoformat(text).tzinfo is None:
        return pa.scalar(text).cast(pa.timestamp("us")).cast(target)
    return pa.scalar(text).cast(target)


def default_value(column: Column, now: datetime) -> pa.Scalar:
    if column.default and column.default.now:
        return pa.scalar(now.date() if column.type.kind == "DATE" else now, arrow_type(column.type))
    return constant(column.default.text if column.default else None, column.type)
