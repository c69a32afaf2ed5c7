"""Gets an engine ready for requests. Run as a module, it compiles all kernels, or the part that its argument names."""

import importlib
import sys

from bulkfence.engines.worker import samples
from bulkfence.kernels import numba_cache
from bulkfence.kernels.cache import is_compiled, note_compiled

_REQUESTS = ("write.regroup", "load.load_split", "read.inspect_sources", "rejects.publish_rejects", "scan.scan_split")


def preload() -> None:
    """What the fork server can do for its engines. It starts no thread, and does not expect to wait for a compiler."""
    numba_cache.compiles_apart = True
    for module in _REQUESTS:
        importlib.import_module(f"bulkfence.work.{module}")
    if is_compiled():
        samples.run_usual_kernels()


def warm_up() -> None:
    """Any other kernel is loaded, or compiled, when a request first calls it."""
    preload()
    if not is_compiled():
        samples.run_usual_kernels()
        note_compiled()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["converters"]:
            samples.run_converters()
        case ["usual"]:
            samples.run_usual_kernels()
        case _:
            samples.run_all_kernels()
            note_compiled()
