"""Where compiled kernels are kept between runs."""

import functools
import hashlib
import os
from pathlib import Path


@functools.cache
def cache_folder() -> Path:
    """Numba notices a change only in a kernel's own file, not in what it calls, so key on all the source."""
    here = Path(__file__).parent
    digest = hashlib.sha256(f"{here}:{os.environ.get('NUMBA_BOUNDSCHECK')}".encode())
    for source in (*sorted(here.glob("*.py")), here.parent / "tables" / "faults.py"):
        digest.update(source.read_bytes())
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bulkfence", "kernels")
    return Path(os.environ.get("NUMBA_CACHE_DIR") or default, digest.hexdigest()[:16])


def is_compiled() -> bool:
    return (cache_folder() / "compiled").exists()


def note_compiled() -> None:
    (cache_folder() / "compiled").touch()
