"""Keeps reads from a distant store under way while earlier ones are used."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_MOST_READS = 64
_Item = TypeVar("_Item")


def drawn_ahead(items: Iterable[_Item], size_of: Callable[[_Item], int], most_bytes: int) -> Iterator[_Item]:
    """The items, for a generator that begins a read for each. It runs ahead until `most_bytes` are on their way."""
    coming: deque[tuple[int, _Item]] = deque()
    for item in items:
        coming.append((size_of(item), item))
        most_bytes -= coming[-1][0]
        del item
        while coming and (len(coming) > _MOST_READS or most_bytes + coming[0][0] <= 0):
            most_bytes += coming[0][0]
            yield coming.popleft()[1]
    while coming:
        yield coming.popleft()[1]
