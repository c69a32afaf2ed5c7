"""Avro records go from their blocks to Arrow without becoming Python objects."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.formats.binary.avro_flat import Block
from bulkfence.formats.binary.avro_nodes import Node
from bulkfence.formats.convert.columns import gather
from bulkfence.formats.convert.typed import without_columns
from bulkfence.kernels import avro as k
from bulkfence.kernels.arrays import Bytes, Int64s
from bulkfence.kernels.machine import PADDING
from bulkfence.kernels.times import MICROS_PER_DAY

_DAMAGED = "a block does not hold the records that it announces"
_BYTES_PER_VALUE = 16
_USUAL_UUID = "^[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$"


class Decoded(NamedTuple):
    """Some records as arrays, and as they were written."""

    rows: pa.RecordBatch
    buffer: Bytes
    edges: Int64s
    """Where each record starts in the buffer, and the last ends."""


class Decoder:
    """Decodes the blocks of one schema with a kernel. kernels/avro.py explains the plan and the levels."""

    def __init__(self, record: Node) -> None:
        self._record, self._steps, self._level_count = record, dict[Node, int](), 1
        plan: list[list[int]] = []
        for field in record.children:
            self._add_steps(plan, field, 0)
        self._plan = np.array(plan, np.int64)
        self._has_values = self._plan[:, k.KIND] != k.NEXT_ITEM
        self._widths = np.bincount(self._plan[self._has_values, k.LEVEL])
        """By level, the values that each of its rows has."""

    def _add_steps(self, plan: list[list[int]], node: Node, level: int) -> None:
        own = self._steps[node] = len(plan)
        plan.append([node.kind, node.width, node.null_branch, level, 0, 0])
        if node.kind == k.ITEMS:
            level, self._level_count = self._level_count, self._level_count + 1
        for child in node.children:
            self._add_steps(plan, child, level)
        if node.kind == k.ITEMS:
            plan.append([k.NEXT_ITEM, 0, -1, level, own + 1, 0])
        plan[own][k.JUMP] = len(plan)

    def batches(self, blocks: Iterable[Block], places: Sequence[int], batch_bytes: int) -> Iterator[Decoded]:
        """Decodes the fields at these places."""
        most_values = batch_bytes // _BYTES_PER_VALUE
        rooms = least = np.full(self._level_count, max(most_values // len(self._steps), 1))
        for buffer, block_edges in _joined(blocks, batch_bytes // 2):
            (counts, ends), at, done = block_edges.T, 0, 0
            while done < counts[-1]:
                levels = np.zeros((self._level_count, k.LEVEL_SLOTS), np.int64)
                levels[:, k.ROOM] = np.minimum(rooms, ends[-1] - at + 1)
                levels[0, k.ROOM] = min(rooms[0], counts[-1] - done)
                decoded = self._decode(buffer, at, levels, places)
                has_ended = (done < counts) & (counts <= done + len(decoded.rows))
                if (decoded.edges[counts[has_ended] - done] != ends[has_ended]).any():
                    raise ValueError(_DAMAGED)
                at, done = int(decoded.edges[-1]), done + len(decoded.rows)
                if len(decoded.rows):
                    yield decoded
                # The next batch shares out its room as this one used it. It gets more if not even one record fitted.
                used = levels[:, k.ROWS]
                factor = max(most_values / (used @ self._widths), 0 if len(decoded.rows) else 2)
                rooms = np.maximum(least, (used * factor).astype(np.int64))

    def _decode(self, buffer: Bytes, at: int, levels: Int64s, places: Sequence[int]) -> Decoded:
        sizes = levels[self._plan[:, k.LEVEL], k.ROOM] * self._has_values
        self._plan[:, k.FIRST] = sizes.cumsum() - sizes
        words, valid = np.zeros(sizes.sum(), np.int64), np.zeros(sizes.sum(), np.uint8)
        edges = np.full(levels[0, k.ROOM] + 1, at)
        count = k.decode_records(buffer, len(buffer) - PADDING, self._plan, levels, words, valid, edges)
        if count < 0:
            raise ValueError(_DAMAGED)

        def array(node: Node, name: str, rows: int) -> pa.Array:
            first = self._plan[self._steps[node], k.FIRST]
            own, flags = words[first : first + rows], valid[first : first + rows]
            validity = None if flags.all() else pa.py_buffer(np.packbits(flags, bitorder="little"))
            if not node.children:
                return _leaves(node, name, buffer, own, validity)
            buffers, inner_rows = [validity], rows
            if node.kind == k.ITEMS:
                offsets = np.zeros(rows + 1, np.int32)
                offsets[1:] = own.cumsum()
                buffers, inner_rows = [validity, pa.py_buffer(offsets)], int(offsets[-1])
            children = [array(child, name, inner_rows) for child in node.children]
            if pa.types.is_map(node.type):
                children = [pa.StructArray.from_arrays(children, fields=[node.type.key_field, node.type.item_field])]
            return pa.Array.from_buffers(node.type, rows, buffers, children=children)

        names = [self._record.type[place].name for place in places]
        arrays = [array(self._record.children[place], name, count) for place, name in zip(places, names, strict=True)]
        rows = pa.record_batch(arrays, names) if places else without_columns(count)
        return Decoded(rows, buffer, edges[: count + 1])


def _joined(blocks: Iterable[Block], size: int) -> Iterator[tuple[Bytes, Int64s]]:
    """The bytes of some blocks, padded, and for each edge of a block how many records and bytes precede it."""
    held, edges = bytearray(), [(0, 0)]
    for block in blocks:
        data = block.bytes_.getvalue()
        if block.num_records < 0 or (data and block.num_records == 0):
            raise ValueError(_DAMAGED)
        held += data
        edges.append((edges[-1][0] + block.num_records, len(held)))
        if len(held) >= size:
            held += bytes(PADDING)
            yield np.frombuffer(held, np.uint8), np.array(edges, np.int64)
            held, edges = bytearray(), [(0, 0)]
    yield np.frombuffer(held + bytes(PADDING), np.uint8), np.array(edges, np.int64)


def _leaves(node: Node, name: str, buffer: Bytes, words: Int64s, validity: pa.Buffer | None) -> pa.Array:
    def array_of(type_: pa.DataType, values: np.ndarray) -> pa.Array:
        return pa.Array.from_buffers(type_, len(words), [validity, pa.py_buffer(values)])

    if pa.types.is_decimal(node.type):
        wide = np.empty(2 * len(words), np.int64)
        if not k.decode_decimals(buffer, words, wide):
            raise ValueError(f"a value of {name} has more digits than its type allows")
        return array_of(node.type, wide)
    if node.kind in (k.SIZED, k.FIXED):
        values = gather(buffer, words, node.type, validity)
        return _usual_uuids(values) if node.logical == "uuid" else values
    if node.type == pa.bool_():
        return array_of(node.type, np.packbits(words & 255, bitorder="little"))
    if node.kind == k.BITS:
        return array_of(node.type, words.astype(f"i{node.width}", copy=False))
    numbers = array_of(pa.int64(), words)
    if node.symbols is not None:
        return pa.array(node.symbols, pa.string()).take(numbers)
    if node.logical in ("time-millis", "time-micros"):
        return _times_of_day(numbers, 1000 if node.logical == "time-millis" else 1, name)
    return (numbers.cast(pa.int32()) if node.type == pa.date32() else numbers).view(node.type)


def _usual_uuids(texts: pa.Array) -> pa.Array:
    """In lower case, and with their hyphens."""
    is_odd = pc.invert(pc.match_substring_regex(texts, _USUAL_UUID)).fill_null(False)
    if not is_odd.true_count:
        return texts
    respelled = [str(uuid.UUID(text)) for text in texts.filter(is_odd).to_pylist()]
    return pc.replace_with_mask(texts, is_odd, pa.array(respelled, pa.string()))


def _times_of_day(numbers: pa.Array, micros_each: int, name: str) -> pa.Array:
    """As text, with a fraction only where it is not zero."""
    if pc.or_(pc.less(numbers, 0), pc.greater_equal(numbers, MICROS_PER_DAY // micros_each)).true_count:
        raise ValueError(f"a value of {name} is not a time of day")
    texts = pc.multiply(numbers, micros_each).view(pa.time64("us")).cast(pa.string())
    return pc.replace_substring(texts, ".000000", "")
