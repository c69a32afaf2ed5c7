"""Picks a few rows out of several files at once. A small load is one request, which would leave all other cores idle."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from bulkfence.formats.batch import Batch
from bulkfence.formats.io.stored_bytes import SMALL_FILE
from bulkfence.sizes import MIB
from bulkfence.storage import is_local
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.request import Context

FEW_ROWS = 1 << 12
_FILES_AT_ONCE = 4
_LEAST_LOCAL_BYTES = 8 * MIB
"""Less than this is mostly Python's work, which threads cannot share."""


def picked_from(
    context: Context,
    stored: StoredRows,
    indexes: Collection[int],
    pick: Callable[[Context, StoredRows, int], Iterator[Batch]],
    *,
    are_few: bool,
) -> Iterator[tuple[int, Batch]]:
    """(file, batch) for all that `pick` gives for each file, in order. Only few rows can wait in memory for their turn."""
    files = [stored.files[index].file for index in indexes]
    least_bytes = _LEAST_LOCAL_BYTES if all(is_local(file.url) for file in files) else SMALL_FILE * len(files)
    if not (are_few and sum(file.size for file in files) >= least_bytes) or len(files) < 2 or context.shrink:
        in_turn = stored.in_turn(context, indexes)
        yield from ((index, batch) for index, rows in in_turn for batch in pick(context, rows, index))
        return
    with_small_batches = replace(context, shrink=1)
    with ThreadPoolExecutor(_FILES_AT_ONCE) as threads:
        try:
            picked = threads.map(
                lambda index: [(index, batch) for batch in pick(with_small_batches, stored, index)], indexes
            )
        except RuntimeError as error:  # the fence has no room for a thread's stack
            raise MemoryError(str(error)) from error
        for batches in picked:
            yield from batches
