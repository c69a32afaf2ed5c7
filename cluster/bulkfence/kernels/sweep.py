"""The one part of applying records that depends on order: which rows exist and who holds which value, record by record.

Every row has been given a number, and so has every value of every constraint. A row is a line of slots in `current`:

    slots below `keys`         for each primary or unique key, the value that the row holds
    then, below `constraints`  for each reference, the value that the row needs some row to hold
    the rest                   the versions of its columns; the first is NO_VALUE if there is no such row

`holder` has the row that holds each value, and `referrers` how many rows need it. Other arrays are by position of the
statement in its group, then by record.
"""

from bulkfence.kernels.arrays import Bytes, Int32s, Int64s
from bulkfence.kernels.compiler import inlined, kernel
from bulkfence.kernels.outcomes import (
    APPLIED,
    DELETED,
    FAULT,
    KEPT,
    MISSED,
    NO_VALUE,
    OLDER,
    PASSED_OVER,
    SKIPPED,
    STATEMENT,
    STILL_REFERRED_TO,
    WROTE,
)
from bulkfence.tables.faults import Fault, fault_of, pack_fault

# Who holds a value, if not one of the numbered rows.
FREE = -1
ELSEWHERE = -2
"""A stored row that no statement names."""

_pack_fault, _fault_of = inlined(pack_fault), inlined(fault_of)


@kernel
def sweep(
    rows: Int64s,
    if_absent: Int32s,
    if_present: Int32s,
    values: Int32s,
    ignores_duplicates: Bytes,
    only_if_first_missed: Bytes,
    keys: int,
    constraints: int,
    current: Int32s,
    holder: Int32s,
    referrers: Int64s,
    found: Int32s,
    results: Int32s,
    fates: Int32s,
) -> None:
    """Apply the records in turn, each wholly or not at all. work/keys/checker.py describes the arrays.

    The last three are filled in. `found` gets the slots of each statement's row as they were before it.
    """
    for record in range(rows.shape[1]):
        fault, statement, applied = 0, len(rows) - 1, False
        for position in range(len(rows)):
            row, old, new = rows[position, record], found[position, record], values[position, record]
            for slot in range(len(old)):
                old[slot] = current[row, slot]
            result = if_absent[position, record] if old[constraints] == NO_VALUE else if_present[position, record]
            if fault or (only_if_first_missed[position, record] and results[0, record] != MISSED):
                result = SKIPPED
            for earlier in range(position):
                if results[earlier, record] == OLDER and rows[earlier, record] == row:
                    result = SKIPPED
            if result == WROTE or result == DELETED:
                refusal = _try_move(row, old, new, keys, constraints, current, holder, referrers)
                if not refusal:
                    applied = True
                elif _fault_of(refusal) == Fault.DUPLICATE_KEY.value and ignores_duplicates[position, record]:
                    result = PASSED_OVER
                else:
                    result = refusal
            results[position, record] = result
            if result > 0:
                fault, statement = result, position
        if fault:
            _undo(record, rows, found, results, keys, constraints, current, holder, referrers)
        fates[FAULT, record], fates[STATEMENT, record] = fault, statement
        fates[APPLIED, record] = applied and not fault


@kernel
def take_back(
    first: int,
    rows: Int64s,
    found: Int32s,
    results: Int32s,
    fates: Int32s,
    keys: int,
    constraints: int,
    current: Int32s,
    holder: Int32s,
    referrers: Int64s,
) -> None:
    """Undo a sweep from its last record back to `first`."""
    for record in range(rows.shape[1] - 1, first - 1, -1):
        if fates[APPLIED, record]:
            _undo(record, rows, found, results, keys, constraints, current, holder, referrers)


@inlined
def _undo(
    record: int,
    rows: Int64s,
    found: Int32s,
    results: Int32s,
    keys: int,
    constraints: int,
    current: Int32s,
    holder: Int32s,
    referrers: Int64s,
) -> None:
    """Put the rows that a record's statements changed back as they found them."""
    for position in range(len(rows) - 1, -1, -1):
        if results[position, record] == WROTE or results[position, record] == DELETED:
            _move(rows[position, record], found[position, record], keys, constraints, current, holder, referrers)


@inlined
def _try_move(
    row: int, old: Int32s, new: Int32s, keys: int, constraints: int, current: Int32s, holder: Int32s, referrers: Int64s
) -> int:
    """Give the row its new values and return 0, or leave it and return the fault."""
    for slot in range(keys):
        if new[slot] >= 0 and holder[new[slot]] != FREE and holder[new[slot]] != row:
            return _pack_fault(Fault.DUPLICATE_KEY.value, slot)
    _move(row, new, keys, constraints, current, holder, referrers)
    broken = _broken_reference(old, new, keys, constraints, holder, referrers)
    if broken < 0:
        return 0
    _move(row, old, keys, constraints, current, holder, referrers)
    return _pack_fault(Fault.FOREIGN_KEY.value, broken)


@inlined
def _broken_reference(old: Int32s, new: Int32s, keys: int, constraints: int, holder: Int32s, referrers: Int64s) -> int:
    """The constraint that a row has broken by moving from the old values to the new, or -1."""
    for slot in range(keys):
        if old[slot] >= 0 and holder[old[slot]] == FREE and referrers[old[slot]] > 0:
            return slot + STILL_REFERRED_TO
    for slot in range(keys, constraints):
        # A reference that the row already had is not checked again.
        if new[slot] >= 0 and new[slot] != old[slot] and holder[new[slot]] == FREE:
            return slot
    return -1


@inlined
def _move(
    row: int, new: Int32s, keys: int, constraints: int, current: Int32s, holder: Int32s, referrers: Int64s
) -> None:
    """Give the row its new values, and keep `holder` and `referrers` in step."""
    for slot in range(len(new)):
        if new[slot] == KEPT or new[slot] == current[row, slot]:
            continue
        for value, step in ((current[row, slot], -1), (new[slot], 1)):
            if value >= 0 and slot < keys:
                holder[value] = row if step > 0 else FREE
            elif value >= 0 and slot < constraints:
                referrers[value] += step
        current[row, slot] = new[slot]
