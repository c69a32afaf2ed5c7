"""Holds what statements would write against a table's keys and references."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bulkfence.formats.arrays import Bytes, Int64s
from bulkfence.tables.definition import Reference, Table
from bulkfence.work.keys.values import Keys, joined, kernels, keys_of, matching, numbered
from bulkfence.work.request import Context
from bulkfence.work.stored import StoredRows


@dataclass(frozen=True)
class Surroundings:
    """All the stored rows that a load's keys depend on."""

    own: StoredRows
    parents: dict[str, StoredRows]
    children: list[tuple[StoredRows, Reference]]

    @property
    def table(self) -> Table:
        return self.own.table


def constrained_columns(table: Table) -> list[str]:
    return list(
        dict.fromkeys(name for names in (*table.keys, *(each.columns for each in table.references)) for name in names)
    )


def is_entangled(table: Table) -> bool:
    """Whether records with different values of the first key can bear on each other."""
    return len(table.keys) > 1 or any(each.table == table.name for each in table.references)


class Judge:
    """`candidates` has, for each statement, the row that each record would write.

    `initial` has the stored rows that those statements start from, which have the first row numbers.
    """

    def __init__(
        self, context: Context, around: Surroundings, candidates: Sequence[pa.Table], initial: pa.Table | None
    ) -> None:
        self._kernel, self._context, self._around, table = kernels(), context, around, around.table
        self._parts = [*candidates, *([initial] if initial is not None else [])]
        self._statements, width = len(candidates), len(table.keys) + len(table.references)
        self.values = np.full((len(candidates[0]), len(candidates), width), -1, np.int32)
        self._current = np.full((0 if initial is None else len(initial), width), -1, np.int32)
        self._holders: list[Int64s] = [np.empty(0, np.int64)]
        self._referrers: list[Int64s] = [np.empty(0, np.int64)]
        references = list(enumerate(table.references, len(table.keys)))
        for slot, key in enumerate(table.keys):
            inward = [
                (index, each.columns) for index, each in references if (each.table, each.key) == (table.name, key)
            ]
            children = [pair for pair in around.children if pair[1].key == key] if initial is not None else []
            # Statements find their row by its primary key, and so have already seen whether that is taken.
            if initial is None or inward or children or key != table.primary_key:
                self._number([(slot, key), *inward], around.own, key, children)
        for slot, reference in references:
            if reference.table != table.name:
                self._number([(slot, reference.columns)], around.parents[reference.table], reference.key, [])

    def _number(
        self, slots: list[tuple[int, tuple[str, ...]]], holders: StoredRows, key: tuple[str, ...],
        children: list[tuple[StoredRows, Reference]],
    ) -> None:  # fmt: skip
        """Number the values of one key, as they occur in the given slots, and find who holds and needs each."""
        ours = [keys_of(part, names) for _, names in slots for part in self._parts]
        wanted = joined(ours)
        held = [keys_of(batch.rows, key) for _, batch in matching(self._context, holders, key, wanted)]
        needed, counts = self._needed(children, wanted)
        is_claim = slots[0][0] < len(self._around.table.keys)
        numbers, count = numbered([*ours, *held, *needed], only_repeated=is_claim and len(slots) == 1 and not children)
        found, base = iter(numbers), sum(map(len, self._holders))
        holder, referrers = np.full(count + 1, self._kernel.FREE), np.zeros(count + 1, np.int64)
        starting = np.empty(0, np.int64)
        for slot, _ in slots:
            for statement, part in zip(range(len(self._parts)), found, strict=False):
                shifted = np.where(part >= 0, part + base, -1) if base else part
                if statement < self._statements:
                    self.values[:, statement, slot] = shifted
                else:
                    self._current[: len(part), slot] = shifted
                    starting = part if is_claim and slot == slots[0][0] else starting
        for _, part in zip(held, found, strict=False):
            holder[part] = self._kernel.ELSEWHERE
        holder[starting] = np.arange(len(starting))
        for times, part in zip(counts, found, strict=False):
            np.add.at(referrers, part, times)
        self._holders.append(holder[:-1])  # the last took what had no number
        self._referrers.append(referrers[:-1])

    def _needed(self, children: list[tuple[StoredRows, Reference]], wanted: Keys) -> tuple[list[Keys], list[Int64s]]:
        values, counts = [], []
        for child, reference in children:
            for _, batch in matching(self._context, child, reference.columns, wanted):
                grouped = batch.rows.group_by(list(reference.columns), use_threads=False).aggregate([([], "count_all")])
                values.append(keys_of(grouped.select(range(len(reference.columns))), reference.columns))
                counts.append(grouped.column(len(reference.columns)).to_numpy())
        return values, counts

    def keep_involved(self) -> Int64s:
        """Forget the records whose values have no numbers, and return which are left."""
        involved = np.flatnonzero(functools.reduce(np.maximum, self.values[:, 0].T) >= 0)
        self.values = self.values[involved]
        return involved

    def sweep(self, order: Int64s, results: Int64s, rows: Int64s, lenient: Bytes, count: int) -> Int64s:
        """The kernel's verdicts, by record. `count` is how many row numbers there are."""
        current = np.pad(self._current, ((0, count - len(self._current)), (0, 0)), constant_values=-1)
        verdicts, undo = np.zeros((len(results), 4), np.int64), np.empty(self.values.shape[1:], np.int32)
        self._kernel.sweep(
            order, results, rows, lenient, self.values, len(self._around.table.keys), current,
            np.concatenate(self._holders), np.concatenate(self._referrers), undo, verdicts,
        )  # fmt: skip
        return verdicts
