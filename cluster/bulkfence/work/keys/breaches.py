"""The requests that hold stored rows against a constraint that they were not written under."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from bulkfence.kernels.arrays import Int64s
from bulkfence.tables.filters import Filter
from bulkfence.work.hashing import hashes_of, keys_of
from bulkfence.work.keys.stored_keys import key_in_words
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.request import Context

_BATCHES_OF_HASHES = 8
_SUSPECTS_AT_ONCE = 1000


@dataclass(frozen=True)
class FindBreach:
    """Describes the first row that has a NULL in one of `required` or does not meet `condition`, if there is one."""

    stored: StoredRows
    required: tuple[str, ...] = ()
    condition: Filter | None = None

    def describe(self) -> str:
        return f"checking the rows of table {self.stored.table.name}"

    def run(self, context: Context) -> str | None:
        names = [column.name for column in self.condition.columns] if self.condition else self.required
        for index, stored in self.stored.in_turn(context):
            file = stored.files[index]
            for batch in stored.read(context, index, names):
                for name in self.required:
                    for row in np.flatnonzero(batch.rows[name].is_null())[:1]:
                        return f"{name} is NULL in record {batch.seqs[row] + 1} of {file.file.url}"
                if self.condition:
                    for row in np.flatnonzero(~np.asarray(self.condition.keeps(batch.rows)))[:1]:
                        return f"a row with {key_in_words(batch.rows, row) or 'any values'} does not meet it"
        return None


@dataclass(frozen=True)
class FindDuplicate:
    """Looks for a key that two rows have, among those whose hashes end in the `bits` lowest bits of `ending`.

    It holds only hashes. When those outgrow its memory it goes on with half of them, and leaves the rest to others.
    """

    stored: StoredRows
    key: tuple[str, ...]
    bits: int = 0
    ending: int = 0

    def describe(self) -> str:
        return f"checking the keys of table {self.stored.table.name}"

    def run(self, context: Context) -> "str | list[FindDuplicate]":
        """Describes the duplicate, or returns the requests for what it has left."""
        own, left = self, []
        held, size = [np.empty(0, np.int64)], 0
        for _, hashes in self._keys(context):
            held.append(own._among(hashes))
            size += held[-1].nbytes
            if size > _BATCHES_OF_HASHES * context.batch_bytes:
                held = [np.concatenate(held)]
                if found := self._duplicate_among(context, held[0]):  # halving would never part equal hashes
                    return found
                left.append(replace(own, bits=own.bits + 1, ending=own.ending | 1 << own.bits))
                own = replace(own, bits=own.bits + 1)
                held = [own._among(held[0])]
                size = held[0].nbytes
        return self._duplicate_among(context, np.concatenate(held)) or left

    def _among(self, hashes: Int64s) -> Int64s:
        return hashes[hashes & ((1 << self.bits) - 1) == self.ending] if self.bits else hashes

    def _keys(self, context: Context) -> Iterator[tuple[pa.Table, Int64s]]:
        for batch in self.stored.read_all(context, self.key):
            if len(rows := batch.rows.drop_null()):
                yield rows, hashes_of(keys_of(rows, self.key))

    def _duplicate_among(self, context: Context, hashes: Int64s) -> str | None:
        """Two keys may have one hash, so this reads the keys themselves of those that are repeated."""
        hashes.sort()
        repeated = np.unique(hashes[1:][hashes[1:] == hashes[:-1]])
        for first in range(0, len(repeated), _SUSPECTS_AT_ONCE):
            suspects, seen = repeated[first : first + _SUSPECTS_AT_ONCE], set[str]()
            for rows, theirs in self._keys(context):
                picked = rows.filter(np.isin(theirs, suspects))
                for row, values in enumerate(zip(*keys_of(picked, self.key), strict=True)):
                    # As text, since NaN is a key like any other.
                    if (text := repr([value.as_py() for value in values])) in seen:
                        return f"more than one row has {key_in_words(picked, row)}"
                    seen.add(text)
        return None
