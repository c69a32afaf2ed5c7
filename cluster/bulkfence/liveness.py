"""How work tells its engine that it is still moving, so that a slow request is not taken for a hung one."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Pulse:
    def __init__(self) -> None:
        self.last_beat = time.monotonic()
        self.excuses = 0

    def attach(self) -> None:
        """Take the beats of the calling thread from now on."""
        _thread.pulse = self

    def silence(self) -> float:
        return 0 if self.excuses else time.monotonic() - self.last_beat


_thread = threading.local()


def beat() -> None:
    if pulse := getattr(_thread, "pulse", None):
        pulse.last_beat = time.monotonic()


@contextmanager
def excused() -> Iterator[None]:
    """For a step that cannot beat, and whose length does not depend on the request."""
    pulse = getattr(_thread, "pulse", None) or Pulse()
    pulse.excuses += 1
    try:
        yield
    finally:
        beat()
        pulse.excuses -= 1
