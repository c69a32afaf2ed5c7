"""From Python objects, as SerDes, fastavro and the parser of Hive's text give them, to columns."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.convert.binary import from_nested_base64
from bulkfence.formats.convert.conform import (
    Conformed,
    conform,
    faults_where,
    first_faults,
    from_text,
    make_map,
    make_struct,
    parents_faults,
    spelling_of_times,
)
from bulkfence.formats.convert.nested_values import ObjectValues
from bulkfence.formats.paths import record_members
from bulkfence.formats.shapes import relisted
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.faults import Fault
from bulkfence.tables.types import Type

_ARROW_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
}
_UNFIT = object()
"""Stands for a list that cannot be a map."""
_encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=str)


def encode_json(value: Any) -> bytes:
    try:
        return _encoder.encode(value)
    except (TypeError, UnicodeEncodeError):  # keys or text that JSON cannot have
        return _encoder.encode(ascii(value))


def from_objects(values: Sequence[Any], type_: Type, read_spec: ReadSpec, in_base64: bool = False) -> Conformed:
    """Python values as the column's type. With `in_base64`, bytes come as text that spells them so."""
    if type_.kind == "VARBINARY" and in_base64:
        return from_nested_base64(pa.array(values, pa.string()), type_)
    if not type_.is_nested:
        return _scalars(values, type_, read_spec)
    if type_.kind == "MAP":
        values = [_entries(value) for value in values]
    shape: Any = Mapping if type_.kind == "STRUCT" else list | tuple
    unfit = np.array([not (value is None or isinstance(value, shape)) for value in values], bool)
    if unfit.any():
        values = [None if is_unfit else value for value, is_unfit in zip(values, unfit, strict=True)]
    array, faults = _nested(values, type_, read_spec, in_base64)
    return array, first_faults([faults_where(unfit, Fault.BAD_CHARACTER), faults])


def _scalars(values: Sequence[Any], type_: Type, read_spec: ReadSpec) -> Conformed:
    kinds = set(map(type, values)) - {type(None)}
    if datetime in kinds and read_spec.parse_options.timezone:
        kinds.add(str)  # Arrow would not tell those with a zone from those without
    if len(kinds) == 1 and (kind := kinds.pop()) in (*_ARROW_TYPES, Decimal):
        with suppress(pa.ArrowException, OverflowError, UnicodeEncodeError, TypeError):
            return conform(
                pa.array(values, _ARROW_TYPES.get(kind, arrow_type(type_) if type_.precision else None)),
                type_,
                read_spec,
            )
    texts = pa.array([None if value is None else _text(value) for value in values], pa.binary())
    if not len(values):
        return pa.array([], arrow_type(type_)), None
    converted, faults = from_text(texts, type_, read_spec.parse_options)
    if spelling := spelling_of_times(texts.type, type_, read_spec):  # which does not hold for what is a date already
        is_date = np.array([isinstance(value, date) for value in values])
        spelled, its_faults = from_text(texts, type_, read_spec.parse_options, spelling)
        converted = pc.if_else(is_date, converted, spelled)
        faults = np.where(is_date, 0 if faults is None else faults, 0 if its_faults is None else its_faults)
    return converted, faults if faults is not None and faults.any() else None


def _text(value: Any) -> bytes:
    if isinstance(value, bytes | bytearray | msgspec.Raw):
        return bytes(value)
    if isinstance(value, bool | Mapping | list | tuple):
        return encode_json(value)
    return (value.isoformat() if isinstance(value, date) else str(value)).encode(errors="surrogatepass")


def _nested(values: Sequence[Any], type_: Type, read_spec: ReadSpec, in_base64: bool) -> Conformed:
    if type_.kind == "STRUCT":
        return _structs(values, type_, read_spec, in_base64)
    is_null = pa.array([value is None for value in values], pa.bool_())
    types = [child for _, child in type_.children]
    elements = [element for value in values if value for element in value]
    offsets = pa.array(np.cumsum([0, *(len(value or ()) for value in values)]), pa.int32())
    lists = pa.ListArray.from_arrays(offsets, pa.nulls(len(elements)), mask=is_null)
    if type_.kind == "ARRAY":
        items, faults = from_objects(elements, types[0], read_spec, in_base64)
        return relisted(lists, items), parents_faults(lists, faults)
    keys, values_ = (
        from_objects([entry[side] for entry in elements], types[side], read_spec, in_base64) for side in (0, 1)
    )
    return make_map(lists, keys, values_, type_)


def _structs(values: Sequence[Any], type_: Type, read_spec: ReadSpec, in_base64: bool) -> Conformed:
    found = ObjectValues(values, record_members((name for name, _ in type_.children), {}))
    read_spec.leave_out(found.left_out)
    parts = [from_objects(found.of(name), child, read_spec.within(name), in_base64) for name, child in type_.children]
    return make_struct(parts, pa.array([value is None for value in values], pa.bool_()), type_)


def _entries(value: Any) -> Any:
    """A map's (key, value) pairs, from a mapping or from a list of pairs or of {key, value}."""
    if isinstance(value, Mapping):
        return list(value.items())
    if not isinstance(value, list | tuple):
        return value
    entries = [(entry.get("key"), entry.get("value")) if isinstance(entry, Mapping) else entry for entry in value]
    return entries if all(isinstance(entry, list | tuple) and len(entry) == 2 for entry in entries) else _UNFIT
