"""How large a load's splits are."""

from bulkfence.sizes import KIB, MIB, ceil_div
from bulkfence.tables.definition import Table

_FEWEST_PER_ENGINE, _MOST_PER_ENGINE = 3, 8
_LEAST_SPLIT, _AMPLE_SPLIT, _MOST_SPLIT = 8 * MIB, 160 * MIB, 256 * MIB
_LEAST_PER_COLUMN = 128 * KIB  # each split writes a file, which has a cost for each column
_FEWEST_FILES, _MOST_FILES = 256, 1024


def bytes_per_split(total: int, engine_count: int, table: Table) -> int:
    """Each engine gets the same number of splits: enough to even out their work, and few, since each has a cost."""
    per_engine = min(max(total // (engine_count * _AMPLE_SPLIT), _FEWEST_PER_ENGINE), _MOST_PER_ENGINE)
    per_engine = min(per_engine, max(total // (engine_count * _LEAST_PER_COLUMN * len(table.columns)), 1))
    if table.is_database:  # the server is the slow part, and has nothing to do until the first split is done
        per_engine = 4 * _MOST_PER_ENGINE
    return min(max(total // (per_engine * engine_count) + 1, _LEAST_SPLIT), _MOST_SPLIT)


def files_per_split(file_count: int, engine_count: int) -> int:
    """The most small files to put in one split."""
    return min(max(ceil_div(file_count, engine_count * _FEWEST_PER_ENGINE), _FEWEST_FILES), _MOST_FILES)
