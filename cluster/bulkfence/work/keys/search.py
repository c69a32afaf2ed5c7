"""Key values: hashing them, and finding them among a table's rows."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bulkfence.formats.batch import Batch
from bulkfence.kernels.arrays import Int64s
from bulkfence.tables.bounds import UNBOUNDED, Bounds, may_overlap
from bulkfence.work.hashing import Keys, hashes_of, kernels, keys_of
from bulkfence.work.read.several_files import FEW_ROWS, picked_from
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.request import Context

_LEAST_FILTER_BYTES = 1 << 15
"""This much stays in a core's first cache, and lets far fewer of a large table's rows through when few are sought."""


class HashSet:
    """A quick filter for hashes. It never says no to one that it has, and says yes to at most a few in a hundred of the rest."""

    def __init__(self, hashes: Int64s, *, only_repeated: bool = False) -> None:
        seen = np.zeros(max(1 << (2 * len(hashes)).bit_length(), _LEAST_FILTER_BYTES), np.uint8)
        twice = np.zeros(len(seen) if only_repeated else 1, np.uint8)
        kernels().mark(hashes, seen, twice)
        self._bits = twice if only_repeated else seen

    def may_have(self, hashes: Int64s) -> NDArray[np.bool_]:
        found = np.empty(len(hashes), np.uint8)
        kernels().look_up(hashes, self._bits, found)
        return found.view(bool)


def joined(parts: Sequence[Keys]) -> Keys:
    """Several runs of a key's values, end to end."""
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
        """The least and greatest value in each of the key's columns."""
        return [_bounds(values) for values in joined(self._extremes)]


def matching(
    context: Context, stored: StoredRows, names: Sequence[str], wanted: Keys | Sought
) -> Iterator[tuple[int, Batch]]:
    """(file, batch) with the keys of all the rows that have one of these, and of a few that do not.

    A file whose statistics rule the keys out is not opened.
    """
    if not stored.files:
        return
    wanted = wanted if isinstance(wanted, Sought) else Sought(wanted)
    if not wanted.hashes:
        return
    hashes = np.concatenate(wanted.hashes)
    sought, ranges = HashSet(hashes), dict(zip(names, wanted.ranges(), strict=True))
    indexes = [
        index
        for index, file in enumerate(stored.files)
        if all(may_overlap(file.bounds.get(name, UNBOUNDED), bounds) for name, bounds in ranges.items())
    ]

    def pick(context: Context, rows: StoredRows, index: int) -> Iterator[Batch]:
        for batch in rows.read(context, index, names):
            batch.remove(~sought.may_have(hashes_of(keys_of(batch.rows, names))))
            if len(batch.rows):
                yield batch

    is_unique = tuple(names) == stored.table.primary_key
    yield from picked_from(context, stored, indexes, pick, are_few=is_unique and len(hashes) <= FEW_ROWS)


def _bounds(values: pa.Array) -> Bounds:
    if pa.types.is_floating(values.type):  # NaN is a key like any other, and in no file's bounds
        return UNBOUNDED
    edges = pc.min_max(values).as_py()
    return edges["min"], edges["max"]
