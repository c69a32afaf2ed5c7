"""An engine's memory limit, and the last words of one that dies."""

import ctypes
import faulthandler
import os
import resource
import sys
import threading
import time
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
    if sys.platform == "linux":
        # The kernel counts what is mapped, such as threads' stacks, and not only what is used.
        unused = max(_PROCESS.memory_info().data - private_memory(), 0)
        resource.setrlimit(resource.RLIMIT_DATA, (limit + unused, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def watch() -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            with suppress(MemoryError):
                if private_memory() > limit * 1.1:
                    print(OUT_OF_MEMORY, file=words, flush=True)
                    faulthandler.dump_traceback(words)
                    os._exit(1)

    threading.Thread(target=watch, name="memory-watch", daemon=True).start()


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
