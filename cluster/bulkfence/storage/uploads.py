"""Lets a writer go on to its next file while earlier ones are on their way to a bucket."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from bulkfence import liveness

_MOST_FILES = 32


class Uploads:
    """For `Store.writing`. The files are in place, or a failure is raised, only when this block ends."""

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._under_way: deque[tuple[int, Callable[[], None]]] = deque()

    def add(self, size: int, wait: Callable[[], None]) -> None:
        """Takes over an upload that has begun, and waits for earlier ones while there are too many."""
        self._under_way.append((size, wait))
        self._room -= size
        while len(self._under_way) > _MOST_FILES or self._room < 0:
            self._finish_oldest()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            while self._under_way and not failure:
                self._finish_oldest()
        finally:
            while self._under_way:  # or a file could appear after its load has been cleaned up
                with suppress(OSError):
                    self._finish_oldest()

    def _finish_oldest(self) -> None:
        size, wait = self._under_way.popleft()
        self._room += size
        wait()
        liveness.beat()
