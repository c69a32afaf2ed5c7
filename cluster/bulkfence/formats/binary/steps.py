"""Reading columns whose decoded size a file does not tell.

They are decoded a few rows at a time, in steps, and a batch ends when its steps have filled it. The other columns are
read in whole batches, which is faster.
"""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from bulkfence.sizes import KIB

FIRST_STEP_ROWS = 8
_LEAST_ROOM_FOR_A_ROW = 16 * KIB
"""Long values may follow short ones without warning, so even those are read only so many at a time."""


def step_rows(sample: pa.RecordBatch, batch_bytes: int) -> int:
    """How many rows like those of the sample to decode at once."""
    row_bytes = sample.get_total_buffer_size() // max(len(sample), 1)
    return max(int(batch_bytes // max(row_bytes, _LEAST_ROOM_FOR_A_ROW)), 1)


def with_stepped_columns(
    batches: Iterable[pa.RecordBatch], steps: Iterator[pa.RecordBatch], *, places: Sequence[int], batch_bytes: int
) -> Iterator[pa.RecordBatch]:
    """Put the columns of `steps` into the batches of the same rows, at these ascending places."""
    left_over: list[pa.RecordBatch] = []
    for batch in batches:
        while len(batch):
            stepped = _take(steps, left_over, most_rows=len(batch), batch_bytes=batch_bytes)
            joined, batch = batch.slice(0, len(stepped)), batch.slice(len(stepped))
            for place, field, values in zip(places, stepped.schema, stepped.columns, strict=True):
                joined = joined.add_column(place, field, values)
            yield joined


def _take(
    steps: Iterator[pa.RecordBatch], left_over: list[pa.RecordBatch], *, most_rows: int, batch_bytes: int
) -> pa.RecordBatch:
    """The next steps as one batch. What the last of them has past `most_rows` is kept in `left_over`."""
    taken, rows, size = [], 0, 0
    while rows < most_rows and size < batch_bytes:
        step = left_over.pop() if left_over else next(steps)
        if len(step) > most_rows - rows:
            left_over.append(step.slice(most_rows - rows))
            step = step.slice(0, most_rows - rows)
        taken.append(step)
        rows, size = rows + len(step), size + step.get_total_buffer_size()
    return pa.concat_batches(taken) if len(taken) > 1 else taken[0]
