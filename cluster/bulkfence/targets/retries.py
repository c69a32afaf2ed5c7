"""Trying again when another writer of the table gets in first."""

import random
import time
from collections.abc import Iterator

from bulkfence.errors import Error
from bulkfence.tables.definition import Table

MOST_TRIES = 200


def tries() -> Iterator[None]:
    """Yields once for each try, with a random pause between them that grows."""
    for attempt in range(MOST_TRIES):
        yield
        time.sleep(random.uniform(0, min(0.02 * 2**attempt, 0.5)))


def too_many_conflicts(table: Table) -> Error:
    return Error(
        f"Other writers of table {table.name} committed first, {MOST_TRIES} times in a row. Try again when it is less busy."
    )
