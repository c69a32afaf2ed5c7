"""Lists every value in some JSON texts, at any depth, on a tape.

A value's number is its place in `kinds`, `spans` and each row of `links`. Number 0 is a null that stands for whatever
is missing. The members of an array or an object follow it. Each distinct key is on the tape once, as a string: they are
numbered from 0 and fill the tape from its far end.
"""

from bulkfence.kernels import json_values as j
from bulkfence.kernels.arrays import Bytes, Int32s, Int64s
from bulkfence.kernels.compiler import inlined, kernel, routine
from bulkfence.kernels.machine import byte_at, multiply, shift_right, store_1, store_2, store_4, word_at
from bulkfence.kernels.spans import LF, QUOTED, SPACE, length_of, span_of, start_of
from bulkfence.kernels.text import characters, same_bytes

NULL, STRING, BARE, ARRAY, OBJECT = range(5)
"""The kinds of value. A bare one is a number, true or false."""
# The rows of `links`: the value after this one and all that is in it, how many members it has, and its key's number.
AFTER, SIZE, KEY = range(3)
LINK_ROWS = 3
MALFORMED = -1
"""In place of a text's value, if it is not JSON or any object in it has a key twice."""
# The slots of `counts`: the values, keys and objects so far, and where the free scratch space starts.
VALUES, KEYS, _OBJECTS, SCRATCH = range(4)
COUNT_SLOTS = 4

_FULL = -2
# The links of a key: the last object that had it, and the key that came next the last time, or 0.
_LAST_OBJECT, _NEXT_KEY = AFTER, KEY
_ODD_MULTIPLIER = 0x2545F4914F6CDD1D
_END_OF_NAN, _END_OF_INFINITY, _LOWER_U = b"Nyu"
_SHORT_ESCAPES = tuple(zip(b'"\\\b\f\n\r\t', b'"\\bfnrt', strict=True))
_END_OF_KEY = int.from_bytes(b'":', "little")
_LONG_ESCAPE = int.from_bytes(rb"\u00", "little")
_HEX_DIGITS = tuple(b"0123456789abcdef")


@kernel
def fill_tape(
    buffer: Bytes,
    edges: Int64s,
    kinds: Bytes,
    spans: Int64s,
    links: Int32s,
    slots: Int32s,
    counts: Int64s,
    roots: Int64s,
) -> int:
    """Gives `roots` the value of each text between `edges`, until the tape is full. Returns how many texts it took.

    `slots` is a hash table for the keys. It starts as zeros, and its size is a power of two above that of the tape.
    """
    kinds[0], spans[0], links[_NEXT_KEY, 0], counts[VALUES], done = NULL, 0, 0, 1, 0
    while done < len(edges) - 1:
        end = edges[done + 1]
        following = byte_at(buffer, end)
        store_1(buffer, end, LF)
        at = j.skip_spaces(buffer, edges[done], end)
        root = _add_text(buffer, at, end, kinds, spans, links, slots, counts) if at < end else 0
        store_1(buffer, end, following)
        if root == _FULL:
            break
        roots[done], done = root, done + 1
    links[SIZE, 0] = 0
    return done


@inlined
def _add_text(
    buffer: Bytes, at: int, end: int, kinds: Bytes, spans: Int64s, links: Int32s, slots: Int32s, counts: Int64s
) -> int:
    """Until an array or an object is closed, its AFTER is the one that it is in. So any depth takes no stack."""
    root = value = counts[VALUES]
    parent = key = 0
    while value + 1 < len(kinds) - counts[KEYS]:
        if kinds[parent] == OBJECT:
            key, at = _key(buffer, at, end, key, kinds, spans, links, slots, counts)
            if at < 0:
                return MALFORMED
            links[KEY, value] = len(spans) - 1 - key
        links[SIZE, parent] += 1
        links[SIZE, value], byte = 0, byte_at(buffer, at)
        is_open = byte == j.OPEN_OBJECT or byte == j.OPEN_ARRAY
        if is_open:
            kinds[value], spans[value], links[AFTER, value] = OBJECT if byte == j.OPEN_OBJECT else ARRAY, at, parent
            parent, at = value, at + 1
        else:
            kind, span, at = _scalar(buffer, at, counts)
            if span < 0:
                return MALFORMED
            kinds[value], spans[value], links[AFTER, value] = kind, span, value + 1
        value, at = value + 1, j.skip_spaces(buffer, at, end)
        while parent and byte_at(buffer, at) == (j.CLOSE_OBJECT if kinds[parent] == OBJECT else j.CLOSE_ARRAY):
            closed, parent = parent, links[AFTER, parent]
            spans[closed], links[AFTER, closed] = span_of(spans[closed], at + 1) | QUOTED, value
            if kinds[closed] == OBJECT and _repeats_key(links, closed, counts):
                return MALFORMED
            at, is_open = j.skip_spaces(buffer, at + 1, end), False
        if not parent and at == end:
            counts[VALUES] = value
            return int(root)
        if not is_open:
            if not parent or byte_at(buffer, at) != j.COMMA:
                return MALFORMED
            at = j.skip_spaces(buffer, at + 1, end)
    return _FULL


@inlined
def _key(
    buffer: Bytes,
    at: int,
    end: int,
    last: int,
    kinds: Bytes,
    spans: Int64s,
    links: Int32s,
    slots: Int32s,
    counts: Int64s,
) -> tuple[int, int]:
    """(the key's place on the tape, where its value starts or -1). Keys tend to keep their order, so try that first."""
    likely = links[_NEXT_KEY, last]
    length = length_of(spans[likely])
    is_framed = likely and length < end - at and byte_at(buffer, at) == j.QUOTE
    is_as_long = is_framed and word_at(buffer, at + 1 + length) & 0xFFFF == _END_OF_KEY
    if is_as_long and same_bytes(buffer, start_of(spans[likely]), at + 1, length):
        return int(likely), j.skip_spaces(buffer, at + length + 3, end)
    after, key_end, escaped = j.after_key(buffer, at, end)
    key = _unescaped(buffer, at + 1, key_end, counts) if escaped else span_of(at + 1, key_end) | QUOTED
    if after < 0 or key < 0:
        return 0, -1
    place = _place_of(buffer, key, kinds, spans, links, slots, counts)
    links[_NEXT_KEY, last] = 0 if escaped else place
    return place, after


@inlined
def _scalar(buffer: Bytes, start: int, counts: Int64s) -> tuple[int, int, int]:
    """(its kind, its span or -1, where it ends). Converters are to take any of them as a quoted field."""
    if byte_at(buffer, start) == j.QUOTE:
        end, escaped = j.string_end(buffer, start + 1)
        if end < 0:
            return STRING, -1, end
        if escaped:
            return STRING, _unescaped(buffer, start + 1, end - 1, counts), end
        return STRING, span_of(start + 1, end - 1) | QUOTED, end
    if word_at(buffer, start) & 0xFFFFFFFF == j.NULL_WORD:
        return NULL, 0, start + 4
    end = j.scalar_end(buffer, start)
    if end < 0 or byte_at(buffer, end - 1) == _END_OF_NAN or byte_at(buffer, end - 1) == _END_OF_INFINITY:
        return BARE, -1, end
    return BARE, span_of(start, end) | QUOTED, end


@routine
def _unescaped(buffer: Bytes, start: int, end: int, counts: Int64s) -> int:
    """The span of a string's text in the scratch space, or -1 if it has half of a surrogate pair."""
    target = counts[SCRATCH]
    counts[SCRATCH] = j.unescape(buffer, start, end, target)
    return span_of(target, counts[SCRATCH]) | QUOTED if characters(buffer, target, counts[SCRATCH]) >= 0 else -1


@inlined
def _place_of(
    buffer: Bytes, key: int, kinds: Bytes, spans: Int64s, links: Int32s, slots: Int32s, counts: Int64s
) -> int:
    """A key's place on the tape, where a new one is put."""
    start, length = start_of(key), length_of(key)
    mixed, at = length, start
    while at + 8 < start + length:
        mixed = multiply(mixed ^ word_at(buffer, at), _ODD_MULTIPLIER)
        mixed, at = mixed ^ shift_right(mixed, 32), at + 8
    rest = start + length - at
    mixed = multiply(mixed ^ word_at(buffer, at) & ~(-1 << 4 * rest << 4 * rest), _ODD_MULTIPLIER)
    slot = shift_right(multiply(mixed ^ shift_right(mixed, 32), _ODD_MULTIPLIER), 32) & len(slots) - 1
    while slots[slot]:
        known = spans[len(spans) - slots[slot]]
        if length_of(known) == length and same_bytes(buffer, start_of(known), start, length):
            return int(len(spans) - slots[slot])
        slot = slot + 1 & len(slots) - 1
    counts[KEYS] += 1
    slots[slot], place = counts[KEYS], len(spans) - counts[KEYS]
    kinds[place], spans[place], links[_LAST_OBJECT, place], links[_NEXT_KEY, place] = STRING, key, 0, 0
    return int(place)


@inlined
def _repeats_key(links: Int32s, parent: int, counts: Int64s) -> bool:
    counts[_OBJECTS] += 1
    member = parent + 1
    for _ in range(links[SIZE, parent]):
        place = links.shape[1] - 1 - links[KEY, member]
        if links[_LAST_OBJECT, place] == counts[_OBJECTS]:
            return True
        links[_LAST_OBJECT, place], member = counts[_OBJECTS], links[AFTER, member]
    return False


@kernel
def list_members(links: Int32s, parents: Int64s, members: Int64s) -> None:
    """The members of each of the parents in turn."""
    count = 0
    for parent in parents:
        member = parent + 1
        for _ in range(links[SIZE, parent]):
            members[count], member, count = member, links[AFTER, member], count + 1


@kernel
def mark_keys(links: Int32s, objects: Int64s, is_used: Bytes) -> None:
    for parent in objects:
        member = parent + 1
        for _ in range(links[SIZE, parent]):
            is_used[links[KEY, member]], member = 1, links[AFTER, member]


@kernel
def sort_members(links: Int32s, objects: Int64s, starts: Int64s, rows: Int64s, table: Int64s) -> None:
    """Puts each object's members in its column of `table`.

    `rows` has the row for each key or, given `starts`, for each of an object's members from its start on.
    """
    for column in range(len(objects)):
        member = objects[column] + 1
        for place in range(links[SIZE, objects[column]]):
            table[rows[starts[column] + place if len(starts) else links[KEY, member]], column] = member
            member = links[AFTER, member]


@kernel
def tighten(text: Bytes, offsets: Int32s, kinds: Bytes) -> None:
    """Rewrites in place those of some texts that are arrays or objects, without spaces and needless escapes."""
    at = target = 0
    for row in range(len(kinds)):
        end, is_json, in_string = offsets[row + 1], kinds[row] >= ARRAY, False
        while at < end:
            byte = byte_at(text, at)
            if is_json and byte == j.BACKSLASH:
                at, target = _respell_escape(text, at, target)
                continue
            if in_string or byte > SPACE or not is_json:
                store_1(text, target, byte)
                target += 1
            at, in_string = at + 1, in_string != (byte == j.QUOTE)
        offsets[row + 1] = target


@routine
def _respell_escape(text: Bytes, at: int, target: int) -> tuple[int, int]:
    """Returns where the escape ended, and where its shortest spelling does."""
    point = j.escape_value(text, at)
    end = at + (2 if byte_at(text, at + 1) != _LOWER_U else 12 if point >> 10 == 0x36 else 6)
    for meant, written in _SHORT_ESCAPES:
        if point == meant:
            store_2(text, target, j.BACKSLASH | written << 8)
            return end, target + 2
    if point >= SPACE:
        return end, j.unescape(text, at, end, target)
    store_4(text, target, _LONG_ESCAPE)
    store_2(text, target + 4, _HEX_DIGITS[point >> 4] | _HEX_DIGITS[point & 15] << 8)
    return end, target + 6
