"""Who holds each value of a key and how many rows refer to it, as far as a load's records can bear on that."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from bulkfence.kernels.arrays import Int32s
from bulkfence.kernels.outcomes import NO_VALUE
from bulkfence.work.hashing import Keys, hashes_of, kernels, keys_of
from bulkfence.work.keys.numbering import Numbering, grown
from bulkfence.work.keys.search import HashSet, Sought, matching
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.request import Context

SEARCHES = 2
"""How often the stored rows are searched for new values of a key, before all of its values are kept instead."""
BATCHES_KEPT = 16
"""The memory that those may take. If they need more, the searches go on."""
_BYTES_TO_KEEP_A_VALUE = 48

Place = tuple[StoredRows, tuple[str, ...]]
"""Stored rows, and the columns in which they have a key's values."""


@dataclass
class Key:
    """A primary or unique key, of the load's table or of a parent."""

    slots: dict[int, tuple[str, ...]]
    """The constraints of the load's table that claim or need its values, with their columns."""
    held_in: Place
    needed_in: list[Place]
    new_values: Sought = field(default_factory=Sought)
    """The values that have numbers, and have not been looked for among the stored rows."""
    searches: int = 0
    is_kept: bool = False
    """Whether every stored value has a number."""

    @property
    def kind(self) -> int:
        """Keeps this key's values apart from equal ones of other keys, in a `Numbering`."""
        return min(self.slots)


class Holders:
    """Numbers the values of keys, and finds out which of them stored rows hold or refer to.

    `holder` and `referrers` are by the number of a value. They are right once `look_up` has been called.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._numbering, self._looked_up = context, Numbering(), 0
        self.holder, self.referrers = np.empty(0, np.int32), np.empty(0, np.int64)

    def number(self, key: Key, values: Keys) -> Int32s:
        """The values' numbers. Those that are new are noted, for `look_up` to look for."""
        last = self._numbering.count - 1
        numbers = self._add(values, key.kind)
        if self._numbering.count - 1 > last and not key.is_kept:
            # New numbers are given out in order, so a value is new where the highest number so far rises.
            is_first = np.diff(np.maximum.accumulate(np.maximum(numbers, last)), prepend=last) > 0
            key.new_values.add([column.filter(is_first) for column in values])
        return numbers

    def number_contested(self, key: Key, values: Keys) -> Int32s:
        """Like `number`, but most values that occur only once get none. It takes all that will ever be claimed."""
        held, hashes = list(self._search(key.held_in, values)), hashes_of(values)
        everyones = np.concatenate([hashes, *map(hashes_of, held)]) if held else hashes
        is_contested = HashSet(everyones, only_repeated=True).may_have(hashes)
        numbers = np.full(len(hashes), NO_VALUE, np.int32)
        numbers[is_contested] = self._add([column.filter(is_contested) for column in values], key.kind)
        self._note(key, held, [], self._numbering.find)
        return numbers

    def look_up(self, keys: Iterable[Key]) -> None:
        """Find out what the stored rows have to do with the values that are new since the last call."""
        for key in keys:
            if not key.new_values.hashes:
                continue
            if key.searches == SEARCHES and (everything := self._read_all(key)):
                held, *needed = everything
                self._note(key, held, needed, self._add)
                key.is_kept = True
            else:
                wanted = key.new_values
                found = (self._search(place, wanted) for place in key.needed_in)
                self._note(key, self._search(key.held_in, wanted), found, self._numbering.find)
            key.new_values, key.searches = Sought(), key.searches + 1
        self._looked_up = self._numbering.count

    def _add(self, values: Keys, kind: int) -> Int32s:
        numbers = self._numbering.add(values, kind)
        self.holder = grown(self.holder, self._numbering.count, kernels("sweep").FREE)
        self.referrers = grown(self.referrers, self._numbering.count, 0)
        return numbers

    def _note(
        self, key: Key, held: Iterable[Keys], needed: Iterable[Iterable[Keys]], number: Callable[[Keys, int], Int32s]
    ) -> None:
        """Note which new values stored rows hold or need. Older ones are left alone: records may have changed them."""
        sweep = kernels("sweep")
        for values in held:
            numbers = number(values, key.kind)
            new = numbers[numbers >= self._looked_up]
            self.holder[new[self.holder[new] == sweep.FREE]] = sweep.ELSEWHERE
        for child in needed:
            for values in child:
                numbers = number(values, key.kind)
                np.add.at(self.referrers, numbers[numbers >= self._looked_up], 1)

    def _search(self, place: Place, wanted: Keys | Sought) -> Iterator[Keys]:
        stored, names = place
        return (keys_of(batch.rows, names) for _, batch in matching(self._context, stored, names, wanted))

    def _read_all(self, key: Key) -> list[list[Keys]] | None:
        """The values that are held, and those that each child needs. None if they would take too much memory."""
        room, everything = BATCHES_KEPT * self._context.batch_bytes, []
        for stored, names in (key.held_in, *key.needed_in):
            everything.append(found := list[Keys]())
            for batch in stored.read_all(self._context, names):
                found.append(keys_of(batch.rows, names))
                room -= 2 * batch.rows.nbytes + _BYTES_TO_KEEP_A_VALUE * len(batch.rows)
                if room < 0:
                    return None
        return everything
