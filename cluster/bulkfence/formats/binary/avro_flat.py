"""Avro records of plain fields go from Arrow to their blocks without becoming Python objects."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bulkfence.formats.shapes import value_bytes
from bulkfence.kernels import avro as k
from bulkfence.kernels.machine import PADDING


@dataclass(frozen=True)
class Block:
    """As much of an Avro block as fastavro's reader and writer share."""

    bytes_: io.BytesIO
    num_records: int


def flat_block(arrays: Sequence[pa.Array], nullable: Sequence[bool]) -> Block:
    """Encodes rows as one block. The arrays are as `for_avro` gives them."""
    count, is_a = len(arrays[0]), pa.types
    words, valid = np.empty((len(arrays), count), np.int64), np.ones((len(arrays), count), np.uint8)
    plan, parts, size = [], [np.empty(0, np.uint8)], 0
    for field, values in enumerate(arrays):
        if values.null_count:
            valid[field] = values.is_valid()
        if is_a.is_decimal(values.type):
            step, edges = (k.DECIMAL, 0), 16 * np.arange(count + 1)
            data = np.frombuffer(values.buffers()[1], np.uint8)[16 * values.offset :][: 16 * count]
        elif is_a.is_string(values.type) or is_a.is_binary(values.type):
            step, (data, edges) = (k.SIZED, 0), value_bytes(values)
        else:
            numbers = values.cast(pa.int8()) if is_a.is_boolean(values.type) else values
            width = numbers.type.byte_width
            step = (k.LONG, 0) if is_a.is_integer(values.type) else (k.BITS, width)
            words[field] = np.frombuffer(numbers.buffers()[1], f"i{width}")[numbers.offset :][:count]
        if step[0] in (k.DECIMAL, k.SIZED):
            words[field] = edges[:-1] + size | np.diff(edges) << 32
            parts.append(data)
            size += len(data)
        plan.append((*step, 0 if nullable[field] else -1))
    target = np.empty(size + k.MOST_OVERHEAD * words.size + PADDING, np.uint8)
    end = k.encode_records(np.concatenate(parts), np.array(plan, np.int64), words, valid, target)
    return Block(io.BytesIO(target[:end].data), count)
