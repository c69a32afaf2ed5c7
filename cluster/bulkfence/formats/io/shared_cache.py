"""What an engine keeps from one request for a later one, such as an open stream or a file's footer."""

import math
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import TTLCache

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


class SharedCache(Generic[_Key, _Value]):
    """A cache of a few values that each last so many seconds, with the lock that an engine's threads need."""

    def __init__(self, *, size: int, seconds: float = math.inf, size_of: Callable[[_Value], int] | None = None) -> None:
        self._cache: TTLCache[_Key, _Value] = TTLCache(size, seconds, getsizeof=size_of)
        self._lock = threading.Lock()

    def get(self, key: _Key) -> _Value | None:
        with self._lock:
            return self._cache.get(key)

    def put(self, key: _Key, value: _Value) -> None:
        with self._lock:
            self._cache[key] = value

    def pop(self, key: _Key) -> _Value | None:
        with self._lock:
            return self._cache.pop(key, None)

    def take(self, suits: Callable[[_Key], bool]) -> _Value | None:
        """Removes and returns the newest value whose key suits, for values that only one thread can use at a time."""
        with self._lock:
            self._cache.expire()
            keys = list(filter(suits, self._cache))
            return self._cache.pop(keys[-1], None) if keys else None

    def take_best(self, score: Callable[[_Key], int | None]) -> _Value | None:
        """The same, for the value whose key scores highest. One that scores None does not suit."""
        with self._lock:
            self._cache.expire()
            scores = {key: found for key in self._cache if (found := score(key)) is not None}
            return self._cache.pop(max(scores, key=scores.__getitem__), None) if scores else None

    def clear(self) -> None:
        with self._lock:
            self._cache.clear()

    def expire(self) -> None:
        """Lets go of what has run out of time, which otherwise waits for the cache's next use."""
        with self._lock:
            self._cache.expire()
