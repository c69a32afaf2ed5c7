"""How large Arrow's rows are once decoded, found without decoding them.

In a dictionary, a run or a view many rows can share one long value, so the size of the buffers says little.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bulkfence.kernels.arrays import Int64s

LEEWAY = 4
"""By this factor a batch may outgrow the size that was asked for. Ordinary ones do, and are not worth cutting."""

_is_a = pa.types
_BYTES = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
_BYTE_VIEWS = (pa.string_view(), pa.binary_view())
_LIST_VIEWS = pa.ListViewType | pa.LargeListViewType


def sliced_to_fit(batch: pa.RecordBatch, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    """The batch, in slices of about `batch_bytes` if its shared values would take far more than that."""
    sharing = [index for index, type_ in enumerate(batch.schema.types) if _shares_values(type_)]
    if not sharing:
        yield batch
        return
    # A few runs can stand for more rows than there is room to measure at once.
    for first in range(0, len(batch), batch_bytes):
        part = batch.slice(first, batch_bytes)
        columns = [part.column(index) for index in sharing]
        if sum(map(_most_bytes, columns)) <= LEEWAY * batch_bytes:
            yield part
            continue
        ends = np.cumsum(sum(map(row_sizes, columns)))
        if ends[-1] <= LEEWAY * batch_bytes:
            yield part
            continue
        cuts = np.flatnonzero(np.diff(ends // batch_bytes)) + 1
        for start, end in itertools.pairwise([0, *cuts, len(part)]):
            yield part.slice(start, end - start)


def row_sizes(values: pa.Array) -> Int64s:
    """The bytes of each row's values, without offsets and the like."""
    type_ = values.type
    if not len(values):
        return np.zeros(0, np.int64)
    if isinstance(type_, pa.BaseExtensionType):
        return row_sizes(values.storage)
    if type_ in _BYTES:
        return _integers(pc.binary_length(values))
    if type_ in _BYTE_VIEWS:
        return _zero_where_null(_view_lengths(values), values)
    if _is_a.is_dictionary(type_):
        return _integers(pa.array(row_sizes(values.dictionary)).take(values.indices))
    if _is_a.is_run_end_encoded(type_):
        runs = np.searchsorted(values.run_ends, np.arange(values.offset, values.offset + len(values)), side="right")
        sizes: Int64s = row_sizes(values.values.slice(runs[0], runs[-1] - runs[0] + 1))[runs - runs[0]]
        return sizes
    if _is_a.is_struct(type_):
        fields = (row_sizes(values.field(index)) for index in range(type_.num_fields))
        return _zero_where_null(sum(fields, np.zeros(len(values), np.int64)), values)
    if _is_a.is_nested(type_) and not _is_a.is_union(type_):
        return _zero_where_null(_list_sizes(values), values)
    return np.full(len(values), values.nbytes // len(values), np.int64)


def _list_sizes(lists: pa.Array) -> Int64s:
    """For maps too. Their `values` are those of the whole array, even in a slice."""
    if _is_a.is_fixed_size_list(lists.type):
        starts = (lists.offset + np.arange(len(lists))) * lists.type.list_size
        ends = starts + lists.type.list_size
    elif isinstance(lists.type, _LIST_VIEWS):
        starts = _integers(lists.offsets)
        ends = starts + _integers(lists.sizes)
    else:
        offsets = _integers(lists.offsets)
        starts, ends = offsets[:-1], offsets[1:]
    first = starts.min()
    totals = np.concatenate([[0], np.cumsum(row_sizes(lists.values.slice(first, ends.max() - first)))])
    return np.asarray(totals[ends - first] - totals[starts - first], np.int64)


def _view_lengths(values: pa.Array) -> NDArray[np.int32]:
    """Each view is four words, and the first is its length. That of a NULL may be anything."""
    return np.frombuffer(values.buffers()[1], np.int32)[4 * values.offset :: 4][: len(values)]


def _most_bytes(values: pa.Array) -> int:
    """No less than the values take. In the usual cases this is found without a look at each row."""
    type_ = values.type
    if not _shares_values(type_):
        return int(values.get_total_buffer_size())
    if _is_a.is_dictionary(type_):
        return len(values) * int(row_sizes(values.dictionary).max(initial=0))
    if _is_a.is_struct(type_):
        return sum(_most_bytes(values.field(index)) for index in range(type_.num_fields))
    if isinstance(type_, pa.ListType | pa.LargeListType):
        return _most_bytes(values.values)
    return int(row_sizes(values).sum())


def _shares_values(type_: pa.DataType) -> bool:
    if isinstance(type_, pa.BaseExtensionType):
        return _shares_values(type_.storage_type)
    if isinstance(type_, pa.DictionaryType | pa.RunEndEncodedType | _LIST_VIEWS) or type_ in _BYTE_VIEWS:
        return True
    return any(_shares_values(type_.field(index).type) for index in range(type_.num_fields))


def _integers(values: pa.Array) -> Int64s:
    return np.asarray(values.fill_null(0) if values.null_count else values, np.int64)


def _zero_where_null(sizes: NDArray[np.integer], values: pa.Array) -> Int64s:
    return np.asarray(np.where(values.is_valid(), sizes, 0) if values.null_count else sizes, np.int64)
