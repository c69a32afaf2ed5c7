"""Key values: hashing them, and finding them among a table's rows."""

import functools
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bulkfence.formats.arrays import Int64s
from bulkfence.formats.batch import Batch
from bulkfence.formats.shapes import plain
from bulkfence.tables.bounds import UNBOUNDED, Bounds, may_overlap
from bulkfence.work.request import Context
from bulkfence.work.stored import StoredRows

Keys = list[pa.Array]
"""One array for each column of a key, in the form that `keys_of` gives."""


def keys_of(rows: pa.Table, names: Sequence[str]) -> Keys:
    """Equal values are equal here whatever their columns' widths."""
    return [
        _comparable(plain(column.combine_chunks() if column.num_chunks != 1 else column.chunk(0)))
        for column in rows.select(list(names)).columns
    ]


def _comparable(values: pa.Array) -> pa.Array:
    is_a, type_ = pa.types, values.type
    if is_a.is_floating(type_):
        return pc.add(values.cast(pa.float64()), 0.0)  # which makes -0.0 zero
    if is_a.is_date(type_):
        return values.cast(pa.date64())
    if is_a.is_decimal(type_):
        return values.cast(pa.decimal128(38, type_.scale))
    return values.cast(pa.int64()) if is_a.is_integer(type_) or is_a.is_boolean(type_) else values


def hashes_of(keys: Keys) -> Int64s:
    hashes = np.zeros(len(keys[0]), np.int64)
    for values in keys if len(hashes) else ():
        if is_text(values):
            _, offsets, data = map(read_only, values.buffers())
            kernels().hash_bytes(data, offsets.view(np.int32)[values.offset :], hashes)
        else:
            kernels().hash_words(words_of(values), hashes)
    return hashes


def has_no_null(keys: Keys) -> NDArray[np.bool_]:
    return np.asarray(functools.reduce(pc.and_, (values.is_valid() for values in keys)))


def is_text(values: pa.Array) -> bool:
    """Or binary. A key's other columns have a fixed width."""
    return bool(pa.types.is_string(values.type) or pa.types.is_binary(values.type))


def words_of(values: pa.Array) -> Int64s:
    """A row for each value."""
    size = values.type.byte_width
    data = read_only(values.buffers()[1])[values.offset * size : (values.offset + len(values)) * size]
    return data.view(np.int64).reshape(len(values), size // 8)


def read_only(buffer: pa.Buffer | None) -> NDArray[np.uint8]:
    """Some of Arrow's buffers are, and Numba would compile each kernel for both kinds."""
    return np.frombuffer(memoryview(buffer or b"").toreadonly(), np.uint8)


class HashSet:
    """Never says no to a hash that it has, and says yes to a few in a hundred of the rest."""

    def __init__(self, hashes: Int64s, only_repeated: bool = False) -> None:
        seen = np.zeros(1 << (2 * len(hashes)).bit_length(), np.uint8)
        twice = np.zeros(len(seen) if only_repeated else 1, np.uint8)
        kernels().mark(hashes, seen, twice)
        self._bits = twice if only_repeated else seen

    def may_have(self, hashes: Int64s) -> NDArray[np.bool_]:
        found = np.empty(len(hashes), np.uint8)
        kernels().look_up(hashes, self._bits, found)
        return found.view(bool)


def kernels(module: str = "keys") -> Any:
    """Imported late, since the driver imports this package to make its requests and needs no Numba."""
    return importlib.import_module(f"bulkfence.formats.kernels.{module}")


def joined(parts: Sequence[Keys]) -> Keys:
    return [pa.concat_arrays(list(columns)) if len(parts) > 1 else columns[0] for columns in zip(*parts, strict=True)]


class Sought:
    """As much of some key values as it takes to look for them."""

    def __init__(self, *parts: Keys) -> None:
        self.hashes: list[Int64s] = []
        self._extremes: list[Keys] = []
        for keys in parts:
            self.add(keys)

    def add(self, keys: Keys) -> None:
        if len(keys[0]):
            self.hashes.append(hashes_of(keys))
            self._extremes.append([pa.array(pc.min_max(values).values(), values.type) for values in keys])

    def ranges(self) -> list[Bounds]:
        return [_bounds(values) for values in joined(self._extremes)]


def matching(
    context: Context, stored: StoredRows, names: Sequence[str], wanted: Keys | Sought, columns: Sequence[str] = ()
) -> Iterator[tuple[int, Batch]]:
    """(file, batch) of all the rows that have one of these keys, and of a few that do not.

    A file whose statistics rule the keys out is not opened.
    """
    if not stored.files:
        return
    wanted = wanted if isinstance(wanted, Sought) else Sought(wanted)
    if not wanted.hashes:
        return
    sought = HashSet(np.concatenate(wanted.hashes))
    ranges = dict(zip(names, wanted.ranges(), strict=True))
    for index, file in enumerate(stored.files):
        if all(may_overlap(file.bounds.get(name, UNBOUNDED), bounds) for name, bounds in ranges.items()):
            for batch in stored.read(context, index, list(dict.fromkeys((*columns, *names)))):
                batch.remove(~sought.may_have(hashes_of(keys_of(batch.rows, names))))
                if len(batch.rows):
                    yield index, batch


def _bounds(values: pa.Array) -> Bounds:
    if pa.types.is_floating(values.type):  # NaN is a key like any other, and in no file's bounds
        return UNBOUNDED
    edges = pc.min_max(values).as_py()
    return edges["min"], edges["max"]
