"""Key values: hashing them, numbering them, and finding them among a table's rows."""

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
        _, *buffers = (_read_only(each) for each in values.buffers())
        if len(buffers) == 2:
            kernels().hash_bytes(buffers[1], buffers[0].view(np.int32)[values.offset :], hashes)
        else:
            size = values.type.byte_width
            words = buffers[0][values.offset * size : (values.offset + len(values)) * size].view(np.int64)
            kernels().hash_words(words.reshape(len(hashes), -1), hashes)
    return hashes


def _read_only(buffer: pa.Buffer | None) -> NDArray[np.uint8]:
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


def kernels() -> Any:
    """Imported late, since the driver imports this package to make its requests and needs no Numba."""
    return importlib.import_module("bulkfence.formats.kernels.keys")


def joined(parts: Sequence[Keys]) -> Keys:
    return [pa.concat_arrays(list(columns)) if len(parts) > 1 else columns[0] for columns in zip(*parts, strict=True)]


def numbered(parts: Sequence[Keys], only_repeated: bool = False) -> tuple[list[Int64s], int]:
    """The same number for the same value, across all parts, and how many numbers there are.

    A value with a NULL in it equals no other, and gets -1. So, if asked, may one that occurs only once.
    """
    keys = joined(parts)
    wanted = np.logical_and.reduce([np.asarray(values.is_valid()) for values in keys])
    if only_repeated:
        hashes = hashes_of(keys)
        wanted &= HashSet(hashes, only_repeated=True).may_have(hashes)
    codes, count = np.zeros(np.count_nonzero(wanted), np.int64), 1
    for values in keys:
        coded = (values if wanted.all() else values.filter(wanted)).dictionary_encode()
        if count > 1:
            coded = pa.array(codes * len(coded.dictionary) + coded.indices.to_numpy()).dictionary_encode()
        codes, count = coded.indices.to_numpy().astype(np.int64), len(coded.dictionary)
    numbers = np.full(len(wanted), -1, np.int32)
    numbers[wanted] = codes
    return np.split(numbers, np.cumsum([len(part[0]) for part in parts])[:-1]), count


def matching(
    context: Context, stored: StoredRows, names: Sequence[str], wanted: Keys, columns: Sequence[str] = ()
) -> Iterator[tuple[int, Batch]]:
    """(file, batch) of all the rows that have one of these keys, and of a few that do not.

    A file whose statistics rule the keys out is not opened.
    """
    if not stored.files or not len(wanted[0]):
        return
    sought, ranges = HashSet(hashes_of(wanted)), dict(zip(names, map(_bounds, wanted), strict=True))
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
