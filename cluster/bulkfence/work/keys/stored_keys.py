"""Holds the keys of some stored rows against those of others."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bulkfence.work.hashing import keys_of
from bulkfence.work.keys.numbering import Numbering
from bulkfence.work.keys.search import matching
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.request import Context
from bulkfence.work.write.data_files import up_to

_BATCHES_AT_ONCE = 4


def distinct_keys(context: Context, stored: StoredRows, columns: Sequence[str]) -> Iterator[pa.Table]:
    """The values that these columns have together, without those with a NULL, in portions that fit in memory."""
    batches = stored.read_all(context, columns)
    distinct = (batch.rows.drop_null().group_by(list(columns), use_threads=False).aggregate([]) for batch in batches)
    while held := list(up_to(distinct, _BATCHES_AT_ONCE * context.batch_bytes)):
        yield pa.concat_tables(held)


def are_among(context: Context, keys: pa.Table, stored: StoredRows, columns: Sequence[str]) -> NDArray[np.bool_]:
    """For each row of `keys`, whether a stored row has its values in these columns."""
    sought, present = keys_of(keys, keys.column_names), Numbering()
    for _, batch in matching(context, stored, columns, sought):
        present.add(keys_of(batch.rows, columns))
    return present.find(sought) >= 0


def key_in_words(keys: pa.Table, row: int) -> str:
    return ", ".join(f"{name} = {keys[name][row].as_py()}" for name in keys.column_names)
