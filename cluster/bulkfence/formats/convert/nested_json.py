"""Nested columns from JSON text. All values at one place in a column's type are converted together."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from bulkfence.errors import Refused
from bulkfence.formats.batch import Flags, ReadSpec
from bulkfence.formats.convert.array_literals import literals_as_json
from bulkfence.formats.convert.binary import from_nested_base64
from bulkfence.formats.convert.conform import (
    Conformed,
    conform,
    faults_where,
    first_faults,
    from_spans,
    make_map,
    make_struct,
    parents_faults,
    spelling_of_times,
    without_null_words,
)
from bulkfence.formats.convert.json_tape import Tape, tapes_of
from bulkfence.formats.names import NameMatcher, are_distinct, unmatched
from bulkfence.formats.shapes import plain, relisted
from bulkfence.kernels.arrays import Int32s, Int64s
from bulkfence.kernels.json_tape import ARRAY, MALFORMED, NULL, OBJECT, STRING
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.definition import Column
from bulkfence.tables.faults import Fault
from bulkfence.tables.types import Type

_NO_FIELD, _AMBIGUOUS = -1, -2
"""In place of the field that an object's member fills."""


def from_json(texts: pa.Array, type_: Type, read_spec: ReadSpec, *, only_json: bool = False) -> Conformed:
    """Nested values from their JSON text or, unless `only_json`, arrays also from PostgreSQL's literals."""
    texts = plain(texts)
    if not only_json:
        texts = without_null_words(texts)
        texts = literals_as_json(texts, type_) if type_.kind == "ARRAY" else texts
    arrays, faults, first = [], np.zeros(len(texts), np.int64), 0
    for tape in tapes_of(texts):
        array, found = _converted(tape, np.maximum(tape.roots, 0), type_, read_spec)
        if found is not None:
            faults[first : first + len(array)] = found
        if len(malformed := first + np.flatnonzero(tape.roots == MALFORMED)):
            written = texts.view(pa.binary()).take(malformed).to_pylist()
            faults[malformed[[not text.decode(errors="replace").isspace() for text in written]]] = Fault.BAD_CHARACTER
        arrays.append(array)
        first += len(array)
    whole = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays or [pa.nulls(0, arrow_type(type_))])
    return whole, faults if faults.any() else None


def _converted(tape: Tape, values: Int64s, type_: Type, read_spec: ReadSpec) -> Conformed:
    kinds = tape.kinds.take(values)
    if not kinds.any():
        return pa.nulls(len(values), arrow_type(type_)), None
    convert: Callable[[Tape, Int64s, Type, ReadSpec], Conformed]
    match type_.kind:
        case "STRUCT":
            convert, fits = _structs, kinds == OBJECT
        case "ARRAY":
            convert, fits = _arrays, kinds == ARRAY
        case "MAP":
            convert, fits = _maps, (kinds == OBJECT) | _are_lists_of_entries(tape, values, kinds == ARRAY)
        case "VARBINARY":
            convert, fits = _binaries, kinds == STRING
        case _ if type_.is_text or kinds.max() >= ARRAY:
            return conform(tape.texts(values), type_, read_spec)
        case _:
            spelling = spelling_of_times(pa.string(), type_, read_spec)
            return from_spans(tape.buffer, tape.spans.take(values), type_, read_spec.parse_options, spelling)
    array, faults = convert(tape, values if fits.all() else np.where(fits, values, 0), type_, read_spec)
    return array, first_faults([faults_where(~fits & (kinds != NULL), Fault.BAD_CHARACTER), faults])


def _binaries(tape: Tape, strings: Int64s, type_: Type, read_spec: ReadSpec) -> Conformed:
    return from_nested_base64(tape.texts(strings), type_)


def _arrays(tape: Tape, arrays: Int64s, type_: Type, read_spec: ReadSpec) -> Conformed:
    members, sizes = tape.members(arrays)
    elements, faults = _converted(tape, members, type_.children[0][1], read_spec)
    lists = _lists(arrays, sizes)
    return relisted(lists, elements), parents_faults(lists, faults)


def _lists(parents: Int64s, sizes: Int32s) -> pa.Array:
    """Lists of these sizes, with nothing in them yet."""
    offsets = _offsets(sizes)
    return pa.ListArray.from_arrays(offsets, pa.nulls(offsets[-1]), mask=pa.array(parents == 0))


def _offsets(sizes: Int32s) -> Int32s:
    offsets = np.zeros(len(sizes) + 1, np.int32)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def _are_lists_of_entries(tape: Tape, values: Int64s, is_array: Flags) -> Flags:
    """A map may also be written as a list of pairs, or of objects with a key and a value."""
    if not is_array.any():
        return is_array
    entries, sizes = tape.members(np.where(is_array, values, 0))
    kinds, found = tape.kinds.take(entries), is_array.copy()
    is_odd = (kinds != OBJECT) & ((kinds != ARRAY) | (tape.sizes(entries) != 2))
    found[np.repeat(np.arange(len(values)), sizes)[is_odd]] = False
    return found


def _maps(tape: Tape, maps: Int64s, type_: Type, read_spec: ReadSpec) -> Conformed:
    items, sizes = tape.members(maps)
    keys = ~tape.keys(items).astype(np.int64)
    if (is_list := tape.kinds.take(maps) == ARRAY).any():
        is_entry = np.repeat(is_list, sizes)
        keys[is_entry], items[is_entry] = _sides(tape, items[is_entry])
    (_, key_type), (_, item_type) = type_.children
    sides = _converted(tape, keys, key_type, read_spec), _converted(tape, items, item_type, read_spec)
    return make_map(_lists(maps, sizes), *sides, type_)


def _sides(tape: Tape, entries: Int64s) -> tuple[Int64s, Int64s]:
    """The entries' keys, and their values."""
    is_pair = tape.kinds.take(entries) == ARRAY
    objects, rows = np.where(is_pair, 0, entries), np.full(tape.key_count + 1, 2)  # the last row takes the rest
    for key, name in tape.names(objects).items():
        rows[key] = {"key": 0, "value": 1}.get(name, 2)
    keys, values, _ = tape.table(objects, rows)
    keys[is_pair], values[is_pair] = tape.members(entries[is_pair])[0].reshape(-1, 2).T
    return keys, values


def _structs(tape: Tape, objects: Int64s, type_: Type, read_spec: ReadSpec) -> Conformed:
    found, missing = _members_by_field(tape, objects, type_, read_spec), np.zeros(len(objects), np.int64)
    parts = [
        _converted(tape, found.get(place, missing), child, read_spec.within(name))
        for place, (name, child) in enumerate(type_.children)
    ]
    array, faults = make_struct(parts, pa.array(objects == 0), type_)
    # Each JSON object has its own keys, so two for one field cost only their record, as they do for a column.
    return array, first_faults([faults_where(found.get(_AMBIGUOUS, missing) != 0, Fault.BAD_CHARACTER), faults])


def _members_by_field(tape: Tape, objects: Int64s, type_: Type, read_spec: ReadSpec) -> dict[int, Int64s]:
    """By the place of each field that any of the objects has, each object's member for it."""
    matcher = NameMatcher([Column(name, child) for name, child in type_.children], {})
    places, rows = {name: place for place, (name, _) in enumerate(type_.children)}, {_NO_FIELD: 0}

    def rows_for(names: Sequence[str]) -> list[int]:
        try:
            matched = matcher.match(names, "")
        except Refused:
            return [rows.setdefault(_AMBIGUOUS, len(rows))] * len(names)
        read_spec.leave_out(unmatched(names, matched))
        return [rows.setdefault(_NO_FIELD if name is None else places[name], len(rows)) for name in matched]

    names = tape.names(objects)
    if are_distinct(names.values()):
        by_key = np.zeros(tape.key_count, np.int64)
        by_key[list(names)] = rows_for(list(names.values()))
        table = tape.table(objects, by_key)
    else:  # what a key fills may depend on its neighbours
        shapes, shape_of_each = _shapes(tape, objects)
        by_shape = [rows_for([names[key] for key in shape]) for shape in shapes]
        starts = np.cumsum([0, *map(len, by_shape)])[shape_of_each]
        table = tape.table(objects, np.fromiter(itertools.chain.from_iterable(by_shape), np.int64), starts)
    return dict(zip(rows, table, strict=True))


def _shapes(tape: Tape, objects: Int64s) -> tuple[list[list[int]], Int32s]:
    """The distinct lists of keys that the objects have, and which of them each has."""
    members, sizes = tape.members(objects)
    keys = tape.keys(members)
    buffers = [None, pa.py_buffer(_offsets(sizes) * keys.itemsize), pa.py_buffer(keys)]
    coded = pa.Array.from_buffers(pa.binary(), len(objects), buffers).dictionary_encode()
    return [
        np.frombuffer(shape, keys.dtype).tolist() for shape in coded.dictionary.to_pylist()
    ], coded.indices.to_numpy()
