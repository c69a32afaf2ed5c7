"""The one part of enforcing keys that depends on order: who holds which value, record by record.

Every value of every constraint has been given a number, and every row another.
"""

from bulkfence.formats.arrays import Bytes, Int32s, Int64s
from bulkfence.formats.faults import Fault
from bulkfence.formats.kernels.compiler import inlined, kernel
from bulkfence.formats.kernels.machine import byte_at, multiply, shift_right, word_at
from bulkfence.tables.dml import (
    APPLIED,
    DELETED,
    FAULT,
    PASSED_OVER,
    SKIPPED,
    STATEMENT,
    STILL_REFERRED_TO,
    VETO,
    VETO_RECORD,
)

FREE, ELSEWHERE = -1, -2
"""Who holds a value, if not one of the numbered rows."""

_ODD_MULTIPLIER = 0x2545F4914F6CDD1D


@kernel
def sweep(
    order: Int64s, results: Int64s, rows: Int64s, lenient: Bytes, values: Int32s, keys: int,
    current: Int32s, holder: Int64s, referrers: Int64s, undo: Int32s, verdicts: Int64s,
) -> None:  # fmt: skip
    """`results`, `rows` and `lenient` are by record and statement, and `values` then by constraint too.

    A row claims its first `keys` values, and needs someone to hold the rest. `current` has each row's values.
    """
    for record in order:
        fault = applied = veto = statement = 0
        for statement in range(results.shape[1]):
            result, row, new = results[record, statement], rows[record, statement], values[record, statement]
            if result == SKIPPED:
                continue
            taken = _taken(new, keys, row, holder)
            if result == PASSED_OVER or result & 255 == Fault.DUPLICATE_KEY.value:
                # If the insert before it is taken back, this one may fail the same way. Saying so now saves a round.
                if taken >= 0 or _unheld(new, keys, holder, current[row]) >= 0:
                    veto |= 1 << statement
            elif result < 0 and result != DELETED and taken >= 0:
                veto |= 1 << statement
                result = SKIPPED if lenient[record, statement] else Fault.DUPLICATE_KEY.value | taken << 8
            elif result < 0:
                for index in range(len(new)):
                    undo[statement, index] = current[row, index]
                    new[index] = -1 if result == DELETED else new[index]
                _move(row, new, keys, current, holder, referrers)
                applied |= 1 << statement
                broken = _broken_reference(undo[statement], new, keys, holder, referrers)
                if broken >= 0:
                    result, veto = Fault.FOREIGN_KEY.value | broken << 8, veto | 1 << statement
            if result > 0:
                fault = result
                break
        if fault:
            for earlier in range(statement, -1, -1):
                if applied >> earlier & 1:
                    _move(rows[record, earlier], undo[earlier], keys, current, holder, referrers)
            veto |= VETO_RECORD if results[record, statement] < 0 else 0
        verdicts[record, FAULT], verdicts[record, STATEMENT] = fault, statement
        verdicts[record, APPLIED], verdicts[record, VETO] = 0 if fault else applied, veto


@inlined
def _taken(new: Int32s, keys: int, row: int, holder: Int64s) -> int:
    for index in range(keys):
        if new[index] >= 0 and holder[new[index]] != FREE and holder[new[index]] != row:
            return index
    return -1


@inlined
def _unheld(new: Int32s, keys: int, holder: Int64s, old: Int32s) -> int:
    """A reference that the row already had is not checked again."""
    for index in range(keys, len(new)):
        if new[index] >= 0 and new[index] != old[index] and holder[new[index]] == FREE:
            return index
    return -1


@inlined
def _broken_reference(old: Int32s, new: Int32s, keys: int, holder: Int64s, referrers: Int64s) -> int:
    for index in range(keys):
        if old[index] >= 0 and holder[old[index]] == FREE and referrers[old[index]] > 0:
            return index + STILL_REFERRED_TO
    return _unheld(new, keys, holder, old)


@inlined
def _move(row: int, new: Int32s, keys: int, current: Int32s, holder: Int64s, referrers: Int64s) -> None:
    for index in range(len(new)):
        for value, step in ((current[row, index], -1), (new[index], 1)):
            if value >= 0 and index < keys:
                holder[value] = row if step > 0 else FREE
            elif value >= 0:
                referrers[value] += step
        current[row, index] = new[index]


@inlined
def _mixed(hash_: int, word: int) -> int:
    hash_ = multiply(hash_ ^ word, _ODD_MULTIPLIER)
    return hash_ ^ shift_right(hash_, 29)


@kernel
def hash_words(words: Int64s, hashes: Int64s) -> None:
    """Mix each row of `words` into its hash. Staged keys are shelved by these, so they must never change."""
    for row in range(len(hashes)):
        for index in range(words.shape[1]):
            hashes[row] = _mixed(_mixed(hashes[row], words[row, index]), 1)


@kernel
def hash_bytes(data: Bytes, offsets: Int32s, hashes: Int64s) -> None:
    for row in range(len(hashes)):
        at, end = offsets[row] + 0, offsets[row + 1] + 0
        hash_, tail = _mixed(hashes[row], end - at), 0
        while at + 8 <= end:
            hash_, at = _mixed(hash_, word_at(data, at)), at + 8
        for place in range(at, end):
            tail = tail << 8 | byte_at(data, place)
        hashes[row] = _mixed(_mixed(hash_, tail), 1)


@kernel
def mark(hashes: Int64s, seen: Bytes, seen_twice: Bytes) -> None:
    """Set each hash's bit, in `seen_twice` too if it was set already. Both have a power of two of bytes."""
    for hash_ in hashes:
        place, bit = shift_right(hash_, 24) & len(seen) - 1, 1 << shift_right(hash_, 61)
        seen_twice[place & len(seen_twice) - 1] |= seen[place] & bit
        seen[place] |= bit


@kernel
def look_up(hashes: Int64s, bits: Bytes, found: Bytes) -> None:
    for row in range(len(hashes)):
        found[row] = bits[shift_right(hashes[row], 24) & len(bits) - 1] >> shift_right(hashes[row], 61) & 1
