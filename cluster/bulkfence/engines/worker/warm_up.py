"""Gets an engine ready for requests. Run as a module, it compiles all kernels, or with `usual` those of most loads."""

import fcntl
import importlib
import subprocess
import sys
import threading

from bulkfence.engines.worker import samples
from bulkfence.kernels.cache import KernelSet, is_compiled, note_compiled, shared_folder
from bulkfence.sizes import GIB

_ROOM_FOR_A_COMPILER = GIB
"""It takes some 300 MiB."""
_REQUESTS = ("write.regroup", "load.load_split", "read.inspect_sources", "rejects.publish_rejects", "scan.scan_split")


def preload() -> None:
    """Imports the requests, and loads the usual kernels if it can. The fork server runs this, so it starts no thread."""
    for module in _REQUESTS:
        importlib.import_module(f"bulkfence.work.{module}")
    if is_compiled("usual"):
        samples.run_usual_kernels()


def warm_up(memory: int) -> None:
    """A kernel that is not in the cache is compiled when a request first calls it."""
    if memory < _ROOM_FOR_A_COMPILER and not is_compiled("all"):
        _compile_apart("all")
    preload()
    if not is_compiled("usual"):
        threading.Thread(target=_compile_apart, args=("usual",), name="compile", daemon=True).start()


def _compile_apart(kernels: KernelSet) -> None:
    """In another process, so on another core and outside the fence. One engine of a machine does it."""
    shared_folder().mkdir(parents=True, exist_ok=True)
    with open(shared_folder() / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_compiled(kernels):
            # If it fails, so will the request that needs the kernel, and say why.
            subprocess.run([sys.executable, "-P", "-m", __name__, kernels], check=False)


def compile_kernels(kernels: KernelSet) -> None:
    samples.run_usual_kernels()
    note_compiled("usual")
    if kernels == "all":
        samples.run_all_kernels()
        note_compiled("all")


if __name__ == "__main__":
    compile_kernels("usual" if sys.argv[1:] == ["usual"] else "all")
