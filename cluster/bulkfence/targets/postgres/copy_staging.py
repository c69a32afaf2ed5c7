"""The first read of a load into PostgreSQL: each record's fields are staged as a tuple of binary COPY."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from bulkfence.dml.names import ORDINAL
from bulkfence.formats.convert.json_text import to_text
from bulkfence.formats.shapes import plain
from bulkfence.sizes import ceil_div
from bulkfence.work.staging import OrderedStaging

_TUPLES = pa.schema([(ORDINAL, pa.int64()), ("tuple", pa.binary())])
_DAYS_TO_2000 = 10_957  # the server counts time from there
_MICROSECONDS_PER_DAY = 86_400_000_000
_COUNT_BYTES, _LENGTH_BYTES = 2, 4
_ROWS_AT_ONCE = 8192  # so that the tuples stay in the cache while each column is added to them


@dataclass(frozen=True)
class CopyStaging(OrderedStaging):
    """Stages records as the bytes that the driver passes on to the server."""

    @property
    def encoded_schema(self) -> pa.Schema:
        return _TUPLES

    def encoded(self, rows: pa.Table) -> Iterable[pa.RecordBatch]:
        for batch in rows.to_batches(_ROWS_AT_ONCE):
            yield pa.record_batch([batch[ORDINAL], tuples_of(batch.columns[:-1], len(batch))], _TUPLES)


def tuples_of(columns: list[pa.Array], count: int) -> pa.Array:
    """Each row as the bytes that COPY takes: the number of fields, then each one's length and value."""
    sizes, writers = np.full(count, _COUNT_BYTES + _LENGTH_BYTES * len(columns)), []
    for values in columns:
        valid = np.asarray(values.is_valid()).view(np.uint8) if values.null_count else np.ones(count, np.uint8)
        size, put = _encoder(plain(values))
        sizes += np.where(valid, size, 0)
        writers.append((put, valid))
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    target, ends = np.empty(offsets[-1], np.uint8), offsets[:-1] + _COUNT_BYTES
    target[ends - 2], target[ends - 1] = divmod(len(columns), 256)
    for put, valid in writers:  # each adds its field to every tuple, and moves `ends` on
        put(target, ends, valid)
    return pa.Array.from_buffers(
        pa.binary(), count, [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(target)]
    )


def _encoder(values: pa.Array) -> tuple[np.ndarray | int, Callable[..., None]]:
    """The size of each value, and what writes them. columns.py says which type each is sent as."""
    from bulkfence.kernels import postgres_copy as kernels  # the driver imports this module too

    is_a, type_ = pa.types, values.type
    if is_a.is_nested(type_) or (is_a.is_decimal(type_) and type_.precision > 18):
        values = to_text(values)
    if is_a.is_string(values.type) or is_a.is_binary(values.type):
        offsets = _numbers(values, np.int32, len(values) + 1).copy()
        data = np.frombuffer(memoryview(values.buffers()[2] or b"").toreadonly(), np.uint8)
        return np.diff(offsets), functools.partial(kernels.put_bytes, offsets=offsets, data=data)
    if is_a.is_decimal(type_):
        # A numeric has a header of 8 bytes, then 2 bytes for each four digits on either side of the point.
        whole, places = ceil_div(type_.precision - type_.scale, 4), ceil_div(type_.scale, 4)
        words = np.frombuffer(values.buffers()[1], np.int64)[2 * values.offset :][: 2 * len(values) : 2].copy()
        return 8 + 2 * (whole + places), functools.partial(
            kernels.put_numerics, words=words, scale=type_.scale, whole=whole, places=places
        )
    if is_a.is_boolean(type_):
        values = values.cast(pa.int8())
    width = 2 if is_a.is_int8(type_) else values.type.byte_width
    words = _numbers(values, np.dtype(f"i{values.type.byte_width}"), len(values)).astype(np.int64)
    if is_a.is_temporal(type_):
        words -= _DAYS_TO_2000 * (1 if is_a.is_date(type_) else _MICROSECONDS_PER_DAY)
    return width, functools.partial(kernels.put_words, words=words, width=width)


def _numbers(values: pa.Array, kind: DTypeLike, count: int) -> np.ndarray:
    """A view of the array's values or offsets."""
    return np.frombuffer(values.buffers()[1], kind)[values.offset :][:count]
