"""The rows that a stream has handed out, so that another run of its query can go on after them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from bulkfence.formats.shapes import plain, value_bytes


class OtherRows(Exception):
    """A run does not begin with the rows that were handed out, as when a query leaves their order open."""


class Delivered:
    def __init__(self) -> None:
        self._digest = _Digest()

    def rest_of(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """A run's rows, less its first if those are the very ones that earlier runs gave."""
        earlier, again = self._digest, _Digest()
        is_repeating = earlier.rows > 0
        for batch in batches:
            repeated = min(earlier.rows - again.rows, len(batch)) if is_repeating else 0
            if repeated:
                again.add(batch.slice(0, repeated))
                is_repeating = again.rows < earlier.rows
                if not (is_repeating or again.equals(earlier)):
                    raise OtherRows
            if len(rest := batch.slice(repeated)):
                earlier.add(rest)
                yield rest
        if is_repeating:
            raise OtherRows


class _Digest:
    """Of rows in their order, wherever the batches end and whatever lies under a NULL."""

    def __init__(self) -> None:
        self.rows, self._is_complete = 0, True
        self._hashes = defaultdict[str, xxhash.xxh3_128](xxhash.xxh3_128)

    def add(self, batch: pa.RecordBatch) -> None:
        self.rows += len(batch)
        for place, values in enumerate(batch.columns):
            self._add(str(place), values)

    def equals(self, other: "_Digest") -> bool:
        ours, theirs = ({path: part.digest() for path, part in each._hashes.items()} for each in (self, other))
        return self._is_complete and ours == theirs

    def _add(self, path: str, values: pa.Array) -> None:
        is_a, values = pa.types, plain(values)
        if is_a.is_union(values.type):
            self._is_complete = False
            return
        self._hashes[f"{path} valid"].update(np.asarray(values.is_valid()).data)
        if values.null_count == len(values):
            return
        if values.null_count:
            values = values.drop_null()
        if is_a.is_struct(values.type):
            for place in range(values.type.num_fields):
                self._add(f"{path}.{place}", values.field(place))
        elif is_a.is_nested(values.type):
            lists = pa.ListArray.from_arrays(values.offsets, values.values)  # a map is one too
            self._hashes[f"{path} lengths"].update(np.asarray(pc.list_value_length(lists)).data)
            self._add(f"{path}.items", lists.flatten())
        elif is_a.is_string(values.type) or is_a.is_binary(values.type):
            self._hashes[f"{path} lengths"].update(np.asarray(pc.binary_length(values)).data)
            self._hashes[path].update(value_bytes(values)[0].data)
        elif is_a.is_boolean(values.type):
            self._hashes[path].update(np.asarray(values).data)
        else:
            width = values.type.byte_width
            self._hashes[path].update(values.buffers()[1].slice(values.offset * width, len(values) * width))
