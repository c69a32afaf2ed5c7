"""Calls that wait for a distant store at the same time.

`where` is the URL that the calls work on. On a local disk there is nothing to wait for, so they run in turn, without threads.
"""

import contextvars
import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar, overload

from bulkfence.storage.paths import is_local

_THREADS = 32
_A = TypeVar("_A")
_B = TypeVar("_B")
_C = TypeVar("_C")


@overload
def at_once(where: str, a: Callable[[], _A], b: Callable[[], _B], /) -> tuple[_A, _B]: ...
@overload
def at_once(where: str, a: Callable[[], _A], b: Callable[[], _B], c: Callable[[], _C], /) -> tuple[_A, _B, _C]: ...
@overload
def at_once(where: str, /, *calls: Callable[[], Any]) -> tuple[Any, ...]: ...
def at_once(where: str, /, *calls: Callable[[], Any]) -> tuple[Any, ...]:
    """The calls' results. If any fail, the first of those in this order raises, once none is under way any more."""
    if len(calls) < 2 or is_local(where):
        return tuple(call() for call in calls)
    futures = [_pool().submit(contextvars.copy_context().run, call) for call in calls[1:]]
    try:
        first = calls[0]()
        # Running what no thread has taken up means that nested calls cannot deadlock in a full pool.
        rest = [call() if future.cancel() else future.result() for call, future in zip(calls[1:], futures, strict=True)]
    finally:
        wait([future for future in futures if not future.cancel()])
    return (first, *rest)


def map_at_once(where: str, function: Callable[[_A], _B], items: Iterable[_A]) -> list[_B]:
    """The function's result for each item, in order, as `at_once` would give them."""
    return list(at_once(where, *(functools.partial(function, item) for item in items)))


def begin(where: str, call: Callable[[], _A]) -> Callable[[], _A]:
    """Starts a call that only reads, and gives a function that waits for its result. Nobody has to ask for that.

    For a local `where`, the call is made when its result is first asked for.
    """
    if is_local(where):
        return functools.cache(call)
    future = _pool().submit(contextvars.copy_context().run, call)
    return functools.cache(lambda: call() if future.cancel() else future.result())


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, thread_name_prefix="bulkfence-at-once")


os.register_at_fork(after_in_child=_pool.cache_clear)
