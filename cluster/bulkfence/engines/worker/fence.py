"""An engine's memory limit, and the last words of one that dies."""

import ctypes
import faulthandler
import functools
import os
import resource
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from bulkfence.processes import find_process, is_alive
from bulkfence.sizes import MIB

OUT_OF_MEMORY = "The engine outgrew its memory limit."

_WATCH_SECONDS = 0.05
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


@functools.cache
def _this_process() -> psutil.Process:
    """Not found on import, which may have been in the fork server."""
    return psutil.Process()


def private_memory() -> int:
    """Resident memory that is the process's own: libraries and Ray's object store are shared."""
    usage = _this_process().memory_info()
    return int(usage.rss - getattr(usage, "shared", 0))


def reuse_freed_memory(limit: int) -> None:
    """Have glibc keep large buffers. It would return each to the kernel, and every batch would pay for new pages."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, min(limit // 2, 1024 * MIB))


def raise_fence(limit: int, last_words: str) -> None:
    """Limit this process's memory, and have it write to the file `last_words` if it crashes.

    Past the limit an allocation fails; if one gets through, the process exits. Call this after all imports.
    """
    words = open(last_words, "w")  # noqa: SIM115 - stays open for as long as the process lives
    faulthandler.enable(words, all_threads=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    renew_limit = _limit_data(limit) if sys.platform == "linux" else lambda: None

    def watch() -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            with suppress(MemoryError):
                renew_limit()
                if private_memory() > limit * 1.1:
                    print(OUT_OF_MEMORY, file=words, flush=True)
                    faulthandler.dump_traceback(words)
                    os._exit(1)

    threading.Thread(target=watch, name="memory-watch", daemon=True).start()


def _limit_data(limit: int) -> Callable[[], None]:
    """Set the kernel's limit, and return a function that renews it.

    The kernel counts what is mapped and not only what is used, so each thread that starts has to add its stack.
    """
    unused, first_threads = max(_this_process().memory_info().data - private_memory(), 0), _this_process().num_threads()
    stack, most_threads = max(resource.getrlimit(resource.RLIMIT_STACK)[0], 2 * MIB), first_threads
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]

    def renew() -> None:
        nonlocal most_threads
        most_threads = max(
            most_threads, _this_process().num_threads()
        )  # glibc keeps an ended thread's stack for the next
        soft = limit + unused + stack * (most_threads - first_threads)
        resource.setrlimit(resource.RLIMIT_DATA, (soft if hard < 0 else min(soft, hard), hard))

    renew()
    return renew


def bury(pid: int, born: float, last_words: str) -> str:
    """On the engine's node: make sure that its process is gone, and return what it wrote as it died."""
    if process := find_process(pid, born):
        with suppress(psutil.NoSuchProcess):
            process.kill()
        while is_alive(process):
            time.sleep(0.005)
    path = Path(last_words)
    with suppress(FileNotFoundError):
        words = path.read_text(errors="replace")
        path.unlink()
        return words
    return ""
