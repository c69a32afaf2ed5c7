"""JSON texts taken apart, with a number for each value in them. kernels/json_tape.py has the layout."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from bulkfence.formats.convert.columns import gather
from bulkfence.formats.shapes import value_bytes
from bulkfence.kernels import json_tape as k
from bulkfence.kernels.arrays import Bytes, Int32s, Int64s
from bulkfence.kernels.machine import PADDING

_USUAL_ROOM = (1 << 19) - 1
"""The values on one tape, unless a single text has more."""


class Tape:
    """The values in as many of the texts between `edges` as there is room for."""

    def __init__(self, buffer: Bytes, edges: Int64s, room: int) -> None:
        self.buffer, self.kinds, self.spans = buffer, np.empty(room, np.uint8), np.empty(room, np.int64)
        self._links, slots = np.empty((k.LINK_ROWS, room), np.int32), np.zeros(1 << room.bit_length(), np.int32)
        counts, roots = np.zeros(k.COUNT_SLOTS, np.int64), np.empty(len(edges) - 1, np.int64)
        counts[k.SCRATCH] = edges[-1] + PADDING
        taken = k.fill_tape(buffer, edges, self.kinds, self.spans, self._links, slots, counts, roots)
        self.key_count = int(counts[k.KEYS])
        self.roots = roots[:taken]
        """Each text's value, or MALFORMED."""

    def sizes(self, values: Int64s) -> Int32s:
        """How many members each has."""
        sizes: Int32s = self._links[k.SIZE].take(values)
        return sizes

    def members(self, parents: Int64s) -> tuple[Int64s, Int32s]:
        """The members of each of the parents in turn, and how many each has."""
        sizes = self.sizes(parents)
        members = np.empty(sizes.sum(), np.int64)
        k.list_members(self._links, parents, members)
        return members, sizes

    def keys(self, members: Int64s) -> Int32s:
        """The numbers of the keys of objects' members. The value `~number` is the key as a string."""
        keys: Int32s = self._links[k.KEY].take(members)
        return keys

    def table(self, objects: Int64s, rows: Int64s, starts: Int64s | None = None) -> Int64s:
        """The objects' members, with a column for each object, and null where it has none for a row.

        `rows` goes by a key's number or, with `starts`, by a member's place in its object plus that object's start.
        """
        table = np.zeros((rows.max(initial=0) + 1, len(objects)), np.int64)
        k.sort_members(self._links, objects, np.empty(0, np.int64) if starts is None else starts, rows, table)
        return table

    def names(self, objects: Int64s) -> dict[int, str]:
        """The distinct keys of these objects, by their numbers."""
        is_used = np.zeros(self.key_count, np.uint8)
        k.mark_keys(self._links, objects, is_used)
        distinct = np.flatnonzero(is_used)
        names = self.texts(~distinct).view(pa.binary()).to_pylist()
        return {key: name.decode(errors="replace") for key, name in zip(distinct.tolist(), names, strict=True)}

    def texts(self, values: Int64s) -> pa.Array:
        """A string's text, and the JSON of any other value but null."""
        kinds = self.kinds.take(values)
        validity = None if kinds.all() else pa.py_buffer(np.packbits(kinds, bitorder="little"))
        texts = gather(self.buffer, self.spans.take(values), pa.string(), validity)
        if kinds.max(initial=k.NULL) < k.ARRAY:
            return texts
        data, edges = value_bytes(texts)
        data, offsets = data.copy(), edges.astype(np.int32)
        k.tighten(data, offsets, kinds)
        buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data[: offsets[-1]])]
        return pa.Array.from_buffers(pa.string(), len(values), buffers)


def tapes_of(texts: pa.Array) -> Iterator[Tape]:
    """The tapes that hold the texts, in order. Each is good only until the next is made, which takes its scratch space."""
    data, edges = value_bytes(texts.fill_null("") if texts.null_count else texts)
    buffer = np.empty(2 * (len(data) + PADDING), np.uint8)
    buffer[: len(data)], buffer[len(data) : len(data) + PADDING] = data, 0
    usual = room = min(len(data) // 2 + len(texts) + 2, _USUAL_ROOM)
    while len(edges) > 1:
        tape = Tape(buffer, edges, room)
        if taken := len(tape.roots):
            yield tape
        del tape
        edges, room = edges[taken:], usual if taken else 2 * room + 1
