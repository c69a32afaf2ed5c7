"""Key values in a form that compares, and their hashes."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bulkfence.formats.shapes import plain
from bulkfence.kernels.arrays import Int64s

Keys = list[pa.Array]
"""One array for each column of a key, in the form that `keys_of` gives."""


def keys_of(rows: pa.Table, names: Sequence[str]) -> Keys:
    """The named columns as a key. Equal values are equal here whatever their columns' widths."""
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
    """Whether the values are strings or binaries. A key's other columns have a fixed width."""
    return bool(pa.types.is_string(values.type) or pa.types.is_binary(values.type))


def words_of(values: pa.Array) -> Int64s:
    """Values of a fixed width as 64-bit words, with a row for each value."""
    size = values.type.byte_width
    data = read_only(values.buffers()[1])[values.offset * size : (values.offset + len(values)) * size]
    return data.view(np.int64).reshape(len(values), size // 8)


def read_only(buffer: pa.Buffer | None) -> NDArray[np.uint8]:
    """A buffer as a read-only array. Some of Arrow's buffers are so, and Numba would compile kernels for both kinds."""
    return np.frombuffer(memoryview(buffer or b"").toreadonly(), np.uint8)


def kernels(module: str = "keys") -> Any:
    """A module of kernels.

    Imported late, since the driver imports this package to make its requests and needs no Numba.
    """
    return importlib.import_module(f"bulkfence.kernels.{module}")
