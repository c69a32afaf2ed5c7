"""Holds what statements would write against a table's keys and references."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bulkfence.kernels.arrays import Bytes, Int32s, Int64s
from bulkfence.kernels.outcomes import NO_VALUE
from bulkfence.tables.definition import Reference, Table
from bulkfence.work.hashing import Keys, kernels, keys_of
from bulkfence.work.keys.holders import Holders, Key
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.request import Context


@dataclass(frozen=True)
class RelatedRows:
    """All the stored rows that a load's keys depend on."""

    own: StoredRows
    parents: dict[str, StoredRows]
    children: list[tuple[StoredRows, Reference]]

    @property
    def table(self) -> Table:
        return self.own.table


def needs_single_bucket(table: Table) -> bool:
    """Whether records with different values of the first key can bear on each other."""
    return len(table.keys) > 1 or any(reference.table == table.name for reference in table.references)


def keys_at_stake(related: RelatedRows, changing: Collection[str], *, finds_rows: bool) -> list[Key]:
    """The keys that can refuse a load which changes these columns. `finds_rows` is whether it has statements."""
    table, keys = related.table, []
    references = list(enumerate(table.references, len(table.keys)))
    for slot, names in enumerate(table.keys):
        inward = {
            reference_slot: reference.columns
            for reference_slot, reference in references
            if (reference.table, reference.key) == (table.name, names)
        }
        children = [
            (rows, reference.columns) for rows, reference in related.children if finds_rows and reference.key == names
        ]
        # Statements find their row by its primary key, and so see for themselves whether that is taken.
        if not finds_rows or inward or children or names != table.primary_key:
            keys.append(Key({slot: names, **inward}, held_in=(related.own, names), needed_in=children))
    for slot, reference in references:
        if reference.table != table.name:
            parent = related.parents[reference.table]
            keys.append(Key({slot: reference.columns}, held_in=(parent, reference.key), needed_in=[]))
    return [key for key in keys if any(name in changing for names in key.slots.values() for name in names)]


@dataclass(frozen=True)
class Proposals:
    """What some records' statements would do, by position and record."""

    rows: Int64s
    """The number of the row that the statement names."""
    if_absent: Int32s
    """The result if that row does not exist."""
    if_present: Int32s
    """The result if the row exists, unless a key or a reference refuses it."""
    values: Int32s
    """The row's new slots."""
    ignores_duplicates: Bytes
    only_if_first_missed: Bytes


@dataclass(frozen=True)
class Ruling:
    """What came of proposals, by position and record."""

    rows: Int64s
    found: Int32s
    """The row's slots as the statement found them."""
    results: Int32s
    fates: Int32s
    """Each record's FAULT, STATEMENT and APPLIED, as kernels/outcomes.py describes them."""


class ConstraintChecker:
    """Applies proposals in order, and refuses those that break a key or a reference.

    `current` has each row's slots as the records so far have left them. The first `constraints` of them are for keys
    and references, and the other `versions` for its values. kernels/sweep.py says more.
    """

    def __init__(self, table: Table, keys: list[Key], holders: Holders, *, rows: int, versions: int) -> None:
        self.keys, self._holders = keys, holders
        self._claims, self.constraints = len(table.keys), len(table.keys) + len(table.references)
        self.current = np.full((rows, self.constraints + versions), NO_VALUE, np.int32)

    @classmethod
    def of_stored_rows(
        cls, context: Context, table: Table, keys: list[Key], stored: pa.Table, *, rows: int, versions: int
    ) -> "ConstraintChecker":
        """One that starts with these rows, under the first row numbers."""
        holders = Holders(context)
        checker = cls(table, keys, holders, rows=rows, versions=versions)
        for key in keys:
            for slot, names in key.slots.items():
                numbers = checker.current[: len(stored), slot] = holders.number(key, keys_of(stored, names))
                if slot < len(table.keys):
                    holders.holder[numbers[numbers >= 0]] = np.flatnonzero(numbers >= 0)
        checker.current[: len(stored), checker.constraints :] = np.arange(len(stored)).reshape(-1, 1)
        return checker

    def number(self, key: Key, values: Keys) -> Int32s:
        """The numbers that stand for a key's values in slots."""
        return self._holders.number(key, values)

    def sweep(self, proposals: Proposals) -> Ruling:
        """Apply the records in turn, each wholly or not at all."""
        self._holders.look_up(self.keys)
        rows = proposals.rows
        ruling = Ruling(
            rows=rows,
            found=np.empty_like(proposals.values),
            results=np.empty(rows.shape, np.int32),
            fates=np.empty((3, rows.shape[1]), np.int32),
        )
        kernels("sweep").sweep(
            rows,
            proposals.if_absent,
            proposals.if_present,
            proposals.values,
            proposals.ignores_duplicates,
            proposals.only_if_first_missed,
            *self._state(),
            ruling.found,
            ruling.results,
            ruling.fates,
        )
        return ruling

    def take_back(self, ruling: Ruling, first: int) -> None:
        """Undo the last sweep, but for the records before `first`."""
        kernels("sweep").take_back(first, ruling.rows, ruling.found, ruling.results, ruling.fates, *self._state())

    def _state(self) -> tuple[int, int, Int32s, Int32s, Int64s]:
        return self._claims, self.constraints, self.current, self._holders.holder, self._holders.referrers
