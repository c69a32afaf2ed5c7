"""Finds a row that is too large for the buffer."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.formats.binary.decoded_size import row_sizes


def oversized_row(rows: pa.Table, limit: int) -> tuple[int, int] | None:
    """The index and size of the first row whose values take more than `limit` bytes."""
    if not len(rows) or rows.get_total_buffer_size() <= limit:
        return None
    columns = [column.combine_chunks() if column.num_chunks > 1 else column.chunk(0) for column in rows.columns]
    if sum(map(_most_bytes, columns)) <= limit:
        return None
    sizes = np.sum([row_sizes(column) for column in columns], axis=0)
    first = int(np.argmax(sizes > limit))
    return (first, int(sizes[first])) if sizes[first] > limit else None


def _most_bytes(values: pa.Array) -> int:
    if pa.types.is_dictionary(values.type):
        return int(values.dictionary.nbytes)
    if pa.types.is_string(values.type) or pa.types.is_binary(values.type):
        # All values together are a cheap bound, which is enough for all but the widest columns.
        return int(values.nbytes if values.nbytes < 1 << 20 else pc.max(pc.binary_length(values)).as_py() or 0)
    return int(values.nbytes) if pa.types.is_nested(values.type) else 16
