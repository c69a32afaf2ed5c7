"""How work tells its engine that it is still moving, so that a slow request is not taken for a hung one."""

import threading
import time


class Pulse:
    def __init__(self) -> None:
        self.last_beat = time.monotonic()

    def attach(self) -> None:
        """Take the beats of the calling thread from now on."""
        _thread.pulse = self

    def silence(self) -> float:
        return time.monotonic() - self.last_beat


_thread = threading.local()


def beat() -> None:
    if pulse := getattr(_thread, "pulse", None):
        pulse.last_beat = time.monotonic()
