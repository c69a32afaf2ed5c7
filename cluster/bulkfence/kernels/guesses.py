"""The loops behind work/keys/guesses.py. Arrays are by position of the statement, then by record."""

from typing import Any

from numpy.typing import NDArray

from bulkfence.kernels.arrays import Bytes, Int32s, Int64s
from bulkfence.kernels.compiler import kernel


@kernel
def carry_errors(writers: Int32s, adds: Bytes, errors: NDArray[Any], drifts: NDArray[Any]) -> None:
    """Work out in `drifts` how far the value that each statement found is from the one that it should have found.

    A statement that adds to a value which was off by some amount leaves one that is off by as much.
    `writers` says which statement left the value that each one found, or is negative. The others are flat.
    """
    positions, records = writers.shape
    for record in range(records):
        for position in range(positions):
            writer = writers[position, record]
            if writer >= 0 and adds[writer]:
                drifts[position * records + record] = errors[writer] + drifts[writer]


@kernel
def link(
    rows: Int64s,
    is_step: Bytes,
    latest: Int64s,
    lasts: Int64s,
    sources: Int64s,
    closings: Int64s,
    after: Int64s,
    steps: Int64s,
) -> None:
    """Find what each statement has to wait for, and in which step each record is done.

    A statement is known by its flat index. If it is the first to name its row, then -1 less that index stands for the
    row as it is at the start. `latest` gets the last statement for each row, and starts as -1. `lasts` gets the last
    of each record. The other four are filled in as `Links` in work/keys/guesses.py describes them.
    """
    positions, records = rows.shape
    for record in range(records):
        awaited, begins, length = -1 - record, 0, 0
        for position in range(positions):
            if not is_step[position, record]:
                continue
            statement, row = position * records + record, rows[position, record]
            source = latest[row] if latest[row] >= 0 else -1 - statement
            closing, other = source, source % records
            if source >= 0 and other != record:
                closing = lasts[other]  # which alone knows whether its record stands
                if steps[other] > begins:
                    awaited, begins = closing, steps[other]
            sources[statement], closings[statement], after[statement] = source, closing, lasts[record]
            latest[row], lasts[record], length = statement, statement, length + 1
        # The first statement has no other of its record before it. Its flat index is the record's.
        after[record], steps[record] = awaited, begins + length
