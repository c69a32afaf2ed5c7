"""Numbers for key values, so that kernels can work with arrays where the values would need a hash table."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bulkfence import liveness
from bulkfence.kernels.arrays import Int32s
from bulkfence.work.hashing import Keys, has_no_null, is_text, kernels, read_only, words_of

_VALUES_AT_ONCE = 1 << 16


class Numbering:
    """Equal values of one `kind` get one number, from 0 in the order in which they come.

    A value with a NULL in it equals no other, and gets NO_VALUE.
    """

    def __init__(self) -> None:
        self.count = 0
        self._table = np.full(1, kernels().EMPTY)
        self._known, self._edges = np.empty(0, np.uint8), np.zeros(1, np.int64)

    def add(self, keys: Keys, kind: int = 0) -> Int32s:
        """The values' numbers, with new ones for those that have none yet."""
        return self._numbers(keys, kind, adds=True)

    def find(self, keys: Keys, kind: int = 0) -> Int32s:
        """The values' numbers, with NO_VALUE for those that have not been added."""
        return self._numbers(keys, kind, adds=False)

    def _numbers(self, keys: Keys, kind: int, adds: bool) -> Int32s:
        numbers = np.empty(len(keys[0]), np.int32)
        for start in range(0, len(numbers), _VALUES_AT_ONCE):
            part = [values.slice(start, _VALUES_AT_ONCE) for values in keys]
            is_valid = has_no_null(part)
            _, offsets, data = map(read_only, _packed(part, kind).buffers())
            if adds:
                self._make_room(len(is_valid), len(data))
            self.count = kernels().number(
                data,
                offsets.view(np.int64),
                is_valid.view(np.uint8),
                self._table,
                self._known,
                self._edges,
                self.count,
                adds,
                numbers[start : start + _VALUES_AT_ONCE],
            )
            liveness.beat()
        return numbers

    def _make_room(self, values: int, size: int) -> None:
        most = self.count + values
        self._known = grown(self._known, self._edges[self.count] + size, 0)
        self._edges = grown(self._edges, most + 1, 0)
        if len(self._table) <= most * 3 // 2:
            larger = np.full(1 << (2 * most).bit_length(), kernels().EMPTY)
            kernels().rehash(self._table, larger)
            self._table = larger


def grown(array: NDArray[Any], least: int, filler: int) -> NDArray[Any]:
    """The array itself if it is long enough. Otherwise a copy with room to spare, so that copies are few."""
    if len(array) >= least:
        return array
    larger = np.empty(max(least, len(array) * 3 // 2), array.dtype)
    larger[: len(array)], larger[len(array) :] = array, filler
    return larger


def _packed(keys: Keys, kind: int) -> pa.Array:
    """Each value as one string of bytes: the kind, then each column's words or length, then the texts."""
    count, texts = len(keys[0]), [values.cast(pa.large_binary()) for values in keys if is_text(values)]
    fixed = [pc.binary_length(values).cast(pa.int64()) if is_text(values) else values for values in keys]
    words = np.column_stack([np.full(count, kind), *map(words_of, fixed)])
    offsets = np.arange(count + 1) * words[0].nbytes
    heads = pa.Array.from_buffers(pa.large_binary(), count, [None, pa.py_buffer(offsets), pa.py_buffer(words)])
    return pc.binary_join_element_wise(heads, *texts, pa.scalar(b"", pa.large_binary())) if texts else heads
