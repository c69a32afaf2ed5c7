"""An engine's memory limit, and the last words of one that dies."""

import ctypes
import faulthandler
import os
import resource
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from bulkfence.sizes import MIB

ENVIRONMENT = {
    # Arrow's own allocator reserves address space up front, and so gets far past RLIMIT_DATA.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    # An engine is one core's worth of work.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
OUT_OF_MEMORY = "The engine outgrew its memory limit."

_WATCH_SECONDS = 0.05
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_PROCESS = psutil.Process()


def private_memory() -> int:
    """Resident memory that is the process's own: libraries and Ray's object store are shared."""
    usage = _PROCESS.memory_info()
    return int(usage.rss - getattr(usage, "shared", 0))


def reuse_freed_memory(limit: int) -> None:
    """By default glibc returns each large buffer to the kernel, and every batch pays for its pages again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, min(limit // 2, 1024 * MIB))


def raise_fence(limit: int, last_words: str) -> None:
    """Call this after all imports. Past the limit an allocation fails; if one gets through, the process exits."""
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
    """The kernel counts what is mapped and not only what is used. So each thread that starts adds its stack."""
    unused, first_threads = max(_PROCESS.memory_info().data - private_memory(), 0), _PROCESS.num_threads()
    stack, most_threads = max(resource.getrlimit(resource.RLIMIT_STACK)[0], 2 * MIB), first_threads
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]

    def renew() -> None:
        nonlocal most_threads
        most_threads = max(most_threads, _PROCESS.num_threads())  # glibc keeps an ended thread's stack for the next
        soft = limit + unused + stack * (most_threads - first_threads)
        resource.setrlimit(resource.RLIMIT_DATA, (soft if hard < 0 else min(soft, hard), hard))

    renew()
    return renew


def bury(pid: int, born: float, last_words: str) -> str:
    """On the engine's node: make sure that its process is gone, and return what it wrote as it died."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if abs(process.create_time() - born) < 2:
            process.kill()
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.005)
    path = Path(last_words)
    with suppress(FileNotFoundError):
        words = path.read_text(errors="replace")
        path.unlink()
        return words
    return ""
