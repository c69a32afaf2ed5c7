"""Hashes of key values, sets of hashes, and a hash table that gives each value a number."""

from bulkfence.kernels.arrays import Bytes, Int32s, Int64s
from bulkfence.kernels.compiler import inlined, kernel
from bulkfence.kernels.machine import byte_at, copy, multiply, shift_right, word_at
from bulkfence.kernels.outcomes import NO_VALUE

EMPTY = -1
"""In the hash table. Any other entry has 31 bits of a value's hash, and below them 32 for its number."""

_ODD_MULTIPLIER = 0x2545F4914F6CDD1D


@inlined
def _mixed(hash_: int, word: int) -> int:
    hash_ = multiply(hash_ ^ word, _ODD_MULTIPLIER)
    return hash_ ^ shift_right(hash_, 29)


@kernel
def hash_words(words: Int64s, hashes: Int64s) -> None:
    """Mix each row of `words` into its hash. Staged records are sharded by these, so they must never change."""
    for row in range(len(hashes)):
        for index in range(words.shape[1]):
            hashes[row] = _mixed(_mixed(hashes[row], words[row, index]), 1)


@kernel
def hash_bytes(data: Bytes, offsets: Int32s, hashes: Int64s) -> None:
    """Mix each text into its hash."""
    for row in range(len(hashes)):
        hashes[row] = _mixed_with_bytes(hashes[row], data, offsets[row] + 0, offsets[row + 1] + 0)  # + 0 widens


@inlined
def _mixed_with_bytes(hash_: int, data: Bytes, at: int, end: int) -> int:
    """The hash with the length and the bytes of `data[at:end]` mixed in."""
    hash_, tail = _mixed(hash_, end - at), 0
    while at + 8 <= end:
        hash_, at = _mixed(hash_, word_at(data, at)), at + 8
    for place in range(at, end):
        tail = tail << 8 | byte_at(data, place)
    return _mixed(_mixed(hash_, tail), 1)


@kernel
def mark(hashes: Int64s, seen: Bytes, seen_twice: Bytes) -> None:
    """Set each hash's bit, in `seen_twice` too if it was set already. Both have a power of two of bytes."""
    for hash_ in hashes:
        place, bit = shift_right(hash_, 24) & (len(seen) - 1), 1 << shift_right(hash_, 61)
        seen_twice[place & (len(seen_twice) - 1)] |= seen[place] & bit
        seen[place] |= bit


@kernel
def look_up(hashes: Int64s, bits: Bytes, found: Bytes) -> None:
    """Whether each hash's bit is set, as `mark` sets it."""
    for row in range(len(hashes)):
        found[row] = bits[shift_right(hashes[row], 24) & (len(bits) - 1)] >> shift_right(hashes[row], 61) & 1


@kernel
def number(
    data: Bytes,
    offsets: Int64s,
    is_valid: Bytes,
    table: Int64s,
    known: Bytes,
    edges: Int64s,
    count: int,
    adds: bool,
    numbers: Int32s,
) -> int:
    """Give each of the valid values in `data` its number, and return how many numbers there then are.

    `known` has the numbered values end to end, between their `edges`. All three must have room for the new ones.
    """
    # With the hashes out of the way, the processor can wait for several entries of the table at once.
    for row in range(len(numbers)):
        numbers[row] = shift_right(_mixed_with_bytes(0, data, offsets[row], offsets[row + 1]), 33)
    for row in range(len(numbers)):
        hash_ = numbers[row] + 0  # widened to 64 bits
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        numbers[row] = NO_VALUE
        if not is_valid[row]:
            continue
        place = hash_ & (len(table) - 1)
        while table[place] != EMPTY:
            other = table[place] & 0xFFFFFFFF
            is_alike = table[place] >> 32 == hash_ and edges[other + 1] - edges[other] == size
            if is_alike and _are_equal(data, start, known, edges[other], size):
                numbers[row] = other
                break
            place = (place + 1) & (len(table) - 1)
        if adds and table[place] == EMPTY:
            copy(known, edges[count], data, start, size)
            table[place], edges[count + 1], numbers[row] = hash_ << 32 | count, edges[count] + size, count
            count += 1
    return count


@inlined
def _are_equal(left: Bytes, left_at: int, right: Bytes, right_at: int, size: int) -> bool:
    for at in range(0, size - 7, 8):
        if word_at(left, left_at + at) != word_at(right, right_at + at):
            return False
    for at in range(size & -8, size):
        if byte_at(left, left_at + at) != byte_at(right, right_at + at):
            return False
    return True


@kernel
def rehash(table: Int64s, larger: Int64s) -> None:
    """Copy the entries of the hash table into a larger one that is empty."""
    for entry in table:
        if entry != EMPTY:
            place = (entry >> 32) & (len(larger) - 1)
            while larger[place] != EMPTY:
                place = (place + 1) & (len(larger) - 1)
            larger[place] = entry
