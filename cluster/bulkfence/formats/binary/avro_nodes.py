"""An Avro schema as the tree that the decoder goes by, and which columns its arrays can fill."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from fastavro.read import LOGICAL_READERS

from bulkfence.errors import Refused
from bulkfence.formats.names import NameMatcher
from bulkfence.kernels import avro as k
from bulkfence.tables.definition import Column
from bulkfence.tables.types import MAX_LEVELS, MAX_PRECISION, Type

# By Avro's type and logical type: the encoding, its width, and the values' type.
_PLAIN = {
    ("boolean", None): (k.BITS, 1, pa.bool_()),
    ("int", None): (k.LONG, 0, pa.int64()),
    ("long", None): (k.LONG, 0, pa.int64()),
    ("enum", None): (k.LONG, 0, pa.string()),
    ("float", None): (k.BITS, 4, pa.float32()),
    ("double", None): (k.BITS, 8, pa.float64()),
    ("string", None): (k.SIZED, 0, pa.string()),
    ("bytes", None): (k.SIZED, 0, pa.binary()),
    ("fixed", None): (k.FIXED, 0, pa.binary()),
    ("int", "date"): (k.LONG, 0, pa.date32()),
    ("long", "timestamp-millis"): (k.LONG, 0, pa.timestamp("ms", "UTC")),
    ("long", "timestamp-micros"): (k.LONG, 0, pa.timestamp("us", "UTC")),
    ("long", "timestamp-nanos"): (k.LONG, 0, pa.timestamp("ns", "UTC")),
    ("long", "local-timestamp-nanos"): (k.LONG, 0, pa.timestamp("ns")),
    ("long", "local-timestamp-millis"): (k.LONG, 0, pa.timestamp("ms")),
    ("long", "local-timestamp-micros"): (k.LONG, 0, pa.timestamp("us")),
}
# These become text, which the decoder has to spell.
_SPELLED: dict[tuple[str, str | None], tuple[int, int, pa.DataType]] = {
    ("string", "uuid"): (k.SIZED, 0, pa.string()),
    ("int", "time-millis"): (k.LONG, 0, pa.string()),
    ("long", "time-micros"): (k.LONG, 0, pa.string()),
}
_MOST_NODES = 1 << 16
"""Named types that refer to each other can make a short schema a huge tree."""


@dataclass(eq=False)
class Node:
    """One place in a record's schema."""

    kind: int
    type: pa.DataType
    width: int = 0
    children: tuple[Node, ...] = ()
    """A record's fields, an array's item, or a map's key and value."""
    symbols: list[str] | None = None
    logical: str | None = None
    is_plain: bool = False
    """Whether its schema is a simple type of Arrow's, written out in its place."""
    null_branch: int = -1
    """Which branch is null, if it is a union."""


class _Unsupported(Exception):
    pass


def tree_of(record: dict[str, Any]) -> Node | None:
    """None if the schema has a mixed union, a record that holds itself, or anything else that only fastavro reads."""
    try:
        return _Parser().node(record, 0)
    except _Unsupported:
        return None


class _Parser:
    def __init__(self) -> None:
        self._named, self._count = dict[str, Any](), 0

    def node(self, schema: Any, depth: int) -> Node:
        self._count += 1
        if depth > MAX_LEVELS or self._count > _MOST_NODES:
            raise _Unsupported
        if isinstance(schema, list):
            if len(schema) != 2 or "null" not in schema or isinstance(other := schema[1 - schema.index("null")], list):
                raise _Unsupported
            node = self.node(other, depth)
            node.null_branch = schema.index("null")
            return node
        if isinstance(schema, str) and schema in self._named:
            node = self.node(self._named[schema], depth)
            node.is_plain = False
            return node
        schema = schema if isinstance(schema, dict) else {"type": schema}
        if schema["type"] in ("record", "enum", "fixed") and "name" in schema:
            self._named[schema["name"]] = schema
        if schema["type"] == "record" and schema["fields"]:
            members = tuple(self.node(field["type"], depth + 1) for field in schema["fields"])
            names = (field.get("columnName", field["name"]) for field in schema["fields"])
            return Node(
                k.RECORD, pa.struct(zip(names, (member.type for member in members), strict=True)), children=members
            )
        if schema["type"] == "array":
            item = self.node(schema["items"], depth + 1)
            return Node(k.ITEMS, pa.list_(pa.field("item", item.type, item.null_branch >= 0)), children=(item,))
        if schema["type"] == "map":
            key, value = self.node("string", depth + 1), self.node(schema["values"], depth + 1)
            return Node(k.ITEMS, pa.map_(key.type, value.type), children=(key, value))
        if schema["type"] == "fixed" and schema["size"] < 1 and depth > 1:  # a few bytes could announce endless items
            raise _Unsupported
        return _leaf(schema)


def _leaf(schema: dict[str, Any]) -> Node:
    base, logical = str(schema["type"]), schema.get("logicalType")
    is_decimal = logical == "decimal" and base in ("bytes", "fixed") and schema["precision"] <= MAX_PRECISION
    key = base, None if is_decimal else logical
    found = _PLAIN.get(key) or _SPELLED.get(key)
    if found is None and f"{base}-{logical}" not in LOGICAL_READERS:  # Avro has an unknown logical type ignored
        found, logical = _PLAIN.get((base, None)), None
    if found is None:
        raise _Unsupported
    kind, width, type_ = found
    return Node(
        kind,
        pa.decimal128(schema["precision"], schema.get("scale", 0)) if is_decimal else type_,
        schema["size"] if base == "fixed" else width,
        symbols=schema["symbols"] if base == "enum" else None,
        logical=logical,
        is_plain=key in _PLAIN,
    )


def suits(found: pa.DataType, type_: Type) -> bool:
    """Whether decoded arrays of one type are the way to fill the other.

    Not where a value would go through its text, which Arrow and Python spell differently, or has another shape.
    """
    children = [child for _, child in type_.children]
    if pa.types.is_struct(found):
        return type_.kind == "STRUCT" and _members_suit(found, type_)
    if pa.types.is_map(found):
        return type_.kind == "MAP" and all(map(suits, (found.key_type, found.item_type), children))
    if pa.types.is_list(found) and type_.kind == "MAP":
        entry = found.value_type
        is_entry = pa.types.is_struct(entry) and entry.names == ["key", "value"] and not found.value_field.nullable
        return is_entry and all(map(suits, (side.type for side in entry), children))
    if pa.types.is_list(found):
        return type_.kind == "ARRAY" and suits(found.value_type, children[0])
    if pa.types.is_timestamp(found):
        return not (type_.holds_bytes or type_.is_nested)
    return type_.is_float if found == pa.float32() else not type_.is_nested


def _members_suit(found: pa.StructType, type_: Type) -> bool:
    types, matcher = dict(type_.children), NameMatcher([Column(name, child) for name, child in type_.children], {})
    try:
        names = matcher.match(found.names, "")
    except Refused:
        return False
    return all(suits(member.type, types[name]) for member, name in zip(found, names, strict=True) if name is not None)
