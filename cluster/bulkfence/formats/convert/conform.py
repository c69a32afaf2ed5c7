"""Makes typed values fit a column, with a fault for each that does not.

Whatever is not an exact cast goes through text and the converters, so one set of rules decides what fits.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.convert.columns import ColumnBuilder
from bulkfence.formats.convert.json_text import to_text
from bulkfence.formats.convert.time_steps import given_time_spelling
from bulkfence.formats.convert.zones import localise
from bulkfence.formats.names import NameMatcher, unmatched
from bulkfence.formats.shapes import as_lists, list_offsets, plain, relisted, value_bytes
from bulkfence.kernels import spans as s
from bulkfence.kernels.arrays import Bytes, Int64s
from bulkfence.kernels.machine import PADDING
from bulkfence.kernels.times import FIRST_DAY, LAST_DAY, MICROS_PER_DAY
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.definition import Column
from bulkfence.tables.faults import Fault
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.spelling import Spelling
from bulkfence.tables.types import Type

Conformed = tuple[pa.Array, Int64s | None]
"""The values, and unless all of them fit, a fault or 0 for each. A faulty value is unspecified."""

NULL_WORD = r"^[ \t]*(?i:na|n/a|null|\\n)[ \t]*$"
"""What means NULL outside text columns."""
_BLOCK_FIELDS = 1 << 14
_WALL_CLOCK_TYPES = (pa.date32(), *map(pa.timestamp, ("s", "ms", "us", "ns")))


class Incompatible(Exception):
    """No value of the source's type could fit."""


def conform(values: pa.Array, type_: Type, read_spec: ReadSpec) -> Conformed:
    """The values as the column's type. Raises Incompatible if no value of their own type could fit."""
    values, target = plain(values), arrow_type(type_)
    if values.null_count == len(values):
        return pa.nulls(len(values), target), None
    if type_.is_nested:
        return _nested(values, type_, read_spec)
    if pa.types.is_nested(values.type):
        raise Incompatible
    if read_spec.parse_options.timezone and type_.kind == "TIMESTAMPTZ" and values.type in _WALL_CLOCK_TYPES:
        local, faults = conform(values, Type("TIMESTAMP"), read_spec)
        instants, more = localise(
            local.view(pa.int64()), np.asarray(local.is_valid()), read_spec.parse_options.timezone
        )
        return instants, first_faults([faults, more])
    if values.type != target and _casts_exactly(values.type, target):
        with suppress(pa.ArrowInvalid):
            values = values.cast(target)
    if values.type == target and (read_spec.trusted or _all_fit(values, type_)):
        return values, None
    text = values if pa.types.is_binary(values.type) else to_text(values)
    converted, faults = from_text(
        text, type_, read_spec.parse_options, spelling_of_times(values.type, type_, read_spec)
    )
    # Arrow spells a time past its calendar as "<value out of range: ...>".
    if pa.types.is_temporal(values.type) and (unspelled := pc.starts_with(text, "<")).true_count:
        faults = first_faults([faults_where(np.asarray(unspelled.fill_null(False)), Fault.BAD_DATETIME), faults])
    return converted, faults


def spelling_of_times(source: pa.DataType, type_: Type, read_spec: ReadSpec) -> Spelling | None:
    """How the options spell dates and timestamps in a typed source's text or bare numbers."""
    if pa.types.is_temporal(source):
        return None
    spelling = given_time_spelling("".join(read_spec.path[:1]), type_, read_spec.parse_options)
    return spelling and replace(spelling, mark=".")


def from_text(text: pa.Array, type_: Type, parse_options: ParseOptions, spelling: Spelling | None = None) -> Conformed:
    """Converts strings or binaries by the rules for a text file's quoted fields."""
    data, offsets = value_bytes(text)
    buffer = np.concatenate([data, np.zeros(PADDING, np.uint8)])
    spans = np.where(np.asarray(text.is_valid()), offsets[:-1] | s.QUOTED | np.diff(offsets) << 32, 0)
    return from_spans(buffer, spans, type_, parse_options, spelling)


def from_spans(
    buffer: Bytes, spans: Int64s, type_: Type, parse_options: ParseOptions, spelling: Spelling | None
) -> Conformed:
    """The same for fields in a padded buffer."""
    count = len(spans)
    builder = ColumnBuilder(
        [type_], [0], ParseOptions(round=parse_options.round, timezone=parse_options.timezone), compact=False
    )
    if spelling:
        builder.spell(0, spelling)
    zone = parse_options.timezone if type_.kind == "TIMESTAMPTZ" else None
    if zone:
        builder.tell_local_times(0)
    builder.begin(count)
    faults, records = np.empty(count, np.int64), np.zeros((s.RECORD_ROWS, min(count, _BLOCK_FIELDS)), np.int64)
    for first in range(0, count, _BLOCK_FIELDS):
        block = spans[first : first + _BLOCK_FIELDS]
        records[s.FAULT] = 0
        if type_.is_text and len(present := block[block != 0]):  # the stretch that is checked for UTF-8
            starts = present & s.QUOTED - 1
            records[s.START], records[s.END] = starts.min(), (starts + (present >> 32)).max()
        builder.convert(buffer, block.reshape(1, -1), records, 0, len(block))
        faults[first : first + len(block)] = records[s.FAULT, : len(block)]
    (values,) = builder.finish(buffer)
    if len(values) < count:
        values = values.take(pa.array(np.cumsum(faults == 0) - 1, mask=faults != 0))
    values, more = from_local_times(values, zone) if zone else (values, None)
    return values, first_faults([faults if faults.any() else None, more])


def from_local_times(doubled: pa.Array, zone: str) -> Conformed:
    """Instants, from timestamps as the converters give them after `tell_local_times`."""
    numbers = doubled.view(pa.int64())
    return localise(pc.shift_right(numbers, 1), np.asarray(pc.bit_wise_and(numbers, 1).fill_null(0)) == 1, zone)


def without_null_words(texts: pa.Array) -> pa.Array:
    """The texts, with NULL in place of each word for it."""
    texts = plain(texts)
    return pc.if_else(pc.match_substring_regex(texts, NULL_WORD), None, texts)


def faults_where(is_faulty: NDArray[np.bool_], fault: Fault) -> Int64s | None:
    """The faults of a `Conformed`, if those values have this one."""
    return np.where(is_faulty, fault, 0) if is_faulty.any() else None


def first_faults(faults: list[Int64s | None]) -> Int64s | None:
    """For each value, the first fault that any of the checks found."""
    first = None
    for later in faults:
        if later is not None:
            first = later if first is None else np.where(first != 0, first, later)
    return first


def _casts_exactly(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether Arrow's safe cast keeps each value or else fails."""
    is_a = pa.types
    if is_a.is_integer(source):
        return bool(is_a.is_integer(target) or is_a.is_decimal(target) or is_a.is_floating(target))
    pairs = (
        (is_a.is_decimal, is_a.is_decimal),
        (is_a.is_float32, is_a.is_float64),
        (is_a.is_timestamp, is_a.is_timestamp),
        (is_a.is_string, is_a.is_binary),
    )
    return any(first(source) and second(target) for first, second in pairs)


def _all_fit(values: pa.Array, type_: Type) -> bool:
    if type_.holds_bytes:
        if type_.length is not None and pc.max(pc.binary_length(values)).as_py() > type_.length:
            return False
        data = np.frombuffer(values.buffers()[2] or b"", np.uint8)
        if type_.is_text and data.max(initial=0) > 127:
            return _is_valid(values)
    elif pa.types.is_decimal(values.type):  # a file can hold more digits than its own type declares
        return _is_valid(values)
    elif pa.types.is_temporal(values.type):
        unit = 1 if type_.kind == "DATE" else MICROS_PER_DAY
        edges = pc.min_max(values)
        return bool(FIRST_DAY * unit <= edges["min"].value and edges["max"].value < (LAST_DAY + 1) * unit)
    return True


def _is_valid(values: pa.Array) -> bool:
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _nested(values: pa.Array, type_: Type, read_spec: ReadSpec) -> Conformed:
    source, types = values.type, [child for _, child in type_.children]
    if type_.kind == "STRUCT" and pa.types.is_struct(source):
        return _struct(values, type_, read_spec)
    if pa.types.is_map(source):
        values = as_lists(values)
    if type_.kind == "STRUCT" or not pa.types.is_list(values.type):
        raise Incompatible
    elements = values.flatten()
    if type_.kind == "ARRAY":
        elements, faults = conform(elements, types[0], read_spec)
        return relisted(values, elements), parents_faults(values, faults)
    if not pa.types.is_struct(elements.type) or elements.type.num_fields != 2:
        raise Incompatible
    keys, items = (conform(part, child, read_spec) for part, child in zip(elements.flatten(), types, strict=True))
    return make_map(values, keys, items, type_)


def make_map(lists: pa.Array, keys: Conformed, items: Conformed, type_: Type) -> Conformed:
    """Maps with the lengths of `lists`, from their conformed keys and items."""
    missing = np.asarray(keys[0].is_null())
    is_bad = missing | _are_repeated(lists, keys[0])
    faults = parents_faults(lists, first_faults([keys[1], items[1], faults_where(is_bad, Fault.BAD_CHARACTER)]))
    offsets, key_values, item_values = list_offsets(lists), keys[0], items[0]
    if missing.any():  # Arrow allows no NULL key, even in a row that is about to be rejected
        offsets = pa.array(np.concatenate([[0], np.cumsum(~missing)])[offsets], pa.int32())
        key_values, item_values = key_values.filter(~missing), item_values.filter(~missing)
    return pa.MapArray.from_arrays(offsets, key_values, item_values, arrow_type(type_), mask=lists.is_null()), faults


def has_repeated_keys(values: pa.Array) -> bool:
    """Whether any map among the values, at any depth, has a key twice."""
    if pa.types.is_struct(values.type):
        return any(map(has_repeated_keys, values.flatten()))
    if pa.types.is_map(values.type):
        lists = as_lists(values)
        keys, items = lists.flatten().flatten()
        return bool(_are_repeated(lists, keys).any()) or has_repeated_keys(items)
    return pa.types.is_list(values.type) and has_repeated_keys(values.flatten())


def _are_repeated(lists: pa.Array, keys: pa.Array) -> NDArray[np.bool_]:
    """For each key, whether its map has it earlier. Keys that are spelled apart, such as 1 and 01, can be one value."""
    repeated = np.zeros(len(keys), bool)
    if pa.types.is_nested(keys.type) or keys.null_count == len(keys):
        return repeated
    codes = pc.dictionary_encode(keys, null_encoding="encode").indices.to_numpy()
    pairs = np.repeat(np.arange(len(lists)) << 32, np.diff(list_offsets(lists))) | codes
    if np.diff(np.sort(pairs)).all():
        return repeated
    order = np.argsort(pairs, kind="stable")
    repeated[order[1:][np.diff(pairs[order]) == 0]] = True
    return repeated


def parents_faults(lists: pa.Array, faults: Int64s | None) -> Int64s | None:
    """For each list, the first fault among its elements."""
    if faults is None:
        return None
    faulty = np.flatnonzero(faults)[::-1]  # backwards, so that each list keeps its first fault
    found = np.zeros(len(lists), np.int64)
    found[np.searchsorted(list_offsets(lists), faulty, side="right") - 1] = faults[faulty]
    return found


def _struct(values: pa.Array, type_: Type, read_spec: ReadSpec) -> Conformed:
    matcher = NameMatcher([Column(name, child) for name, child in type_.children], {})
    names = matcher.match([field.name for field in values.type], "A struct")
    found = dict(zip(names, values.flatten(), strict=True))
    read_spec.leave_out(unmatched(values.type.names, names))
    parts = [
        conform(found.get(name, pa.nulls(len(values))), child, read_spec.within(name)) for name, child in type_.children
    ]
    return make_struct(parts, values.is_null(), type_)


def make_struct(parts: list[Conformed], is_null: pa.Array, type_: Type) -> Conformed:
    fields = list(arrow_type(type_))
    built = pa.StructArray.from_arrays([part for part, _ in parts], fields=fields, mask=is_null)
    return built, first_faults([faults for _, faults in parts])
