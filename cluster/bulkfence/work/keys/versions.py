"""The values of the rows that statements work on. A row only has numbers of versions, which say where they are."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from bulkfence.formats.binary.decoded_size import row_sizes
from bulkfence.formats.shapes import repeated
from bulkfence.kernels.arrays import Int32s, Int64s


class Versions:
    """A table that only grows. Arrow would copy all of it to add rows, and all of its chunks to take some."""

    def __init__(self, rows: pa.Table) -> None:
        self.schema, self.count, self._runs = rows.schema, len(rows), [rows]

    @property
    def nbytes(self) -> int:
        return sum(run.nbytes for run in self._runs)

    def add(self, rows: pa.Table) -> None:
        """Add versions, under the next numbers."""
        self.count += len(rows)
        # Each run is more than twice as long as the next, so there are few, and a row is seldom copied.
        while self._runs and len(self._runs[-1]) <= 2 * len(rows):
            rows = pa.concat_tables([self._runs.pop(), rows])
        self._runs.append(rows.combine_chunks())

    def keep_only(self, numbers: Int32s, name: str) -> None:
        """Free one column's values in all versions but these. No version changes its number."""
        is_dead, start = np.ones(self.count, bool), 0
        is_dead[numbers[numbers >= 0]] = False
        for place, run in enumerate(self._runs):
            kept = run[name].take(pa.array(np.arange(len(run)), mask=is_dead[start : start + len(run)]))
            self._runs[place] = run.set_column(self.schema.get_field_index(name), name, kept)
            start += len(run)

    def sizes(self, numbers: Int32s, name: str) -> Int64s:
        """The bytes that `take` would give for each of these versions."""
        sizes, start = np.zeros(len(numbers), np.int64), 0
        for run in self._runs:
            inside = np.flatnonzero((numbers >= start) & (numbers < start + len(run)))
            distinct, places = np.unique(numbers[inside] - start, return_inverse=True)
            sizes[inside] = row_sizes(run[name].take(distinct).combine_chunks())[places]
            start += len(run)
        return sizes

    def take(self, numbers: Int32s, name: str) -> pa.Array:
        """One column of these versions, with NULL for NO_VALUE."""
        parts, places, start, taken = [], np.zeros(len(numbers), np.int32), 0, 0
        for run in self._runs:
            inside = np.flatnonzero((numbers >= start) & (numbers < start + len(run)))
            parts.append(run[name].take(numbers[inside] - start))
            places[inside] = np.arange(taken, taken + len(inside))
            start, taken = start + len(run), taken + len(inside)
        return repeated(_one_array(parts), pa.array(places, mask=numbers < 0))


def _one_array(parts: Sequence[pa.ChunkedArray]) -> pa.Array:
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type).combine_chunks()
