"""How work tells its engine that it is still moving, so that a slow request is not taken for a hung one."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Excuses:
    def __init__(self) -> None:
        self.open: set[object] = set()
        self.last_end = float("-inf")


_excuses = _Excuses()
_thread = threading.local()


class Pulse:
    def __init__(self) -> None:
        self.last_beat = time.monotonic()

    def attach(self) -> None:
        """Take the beats of the calling thread from now on."""
        _thread.pulse = self

    def silence(self) -> float:
        return 0 if _excuses.open else time.monotonic() - max(self.last_beat, _excuses.last_end)


def beat() -> None:
    if pulse := getattr(_thread, "pulse", None):
        pulse.last_beat = time.monotonic()


@contextmanager
def excused() -> Iterator[None]:
    """For a step that cannot beat and is sure to end. It excuses the whole process, since any thread may wait for it."""
    _excuses.open.add(step := object())
    try:
        yield
    finally:
        _excuses.last_end = time.monotonic()
        _excuses.open.remove(step)
