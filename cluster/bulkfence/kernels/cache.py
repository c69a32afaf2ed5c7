"""Where compiled kernels are kept between runs. Installs with the same source share them."""

import functools
import hashlib
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(r"^from bulkfence\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_NO_MACHINE_CODE = ("cache.py", "numba_cache.py")
_LAYOUT = 2
"""Of the files in a folder."""


def cache_folder(source: Path) -> Path:
    """For the kernels of one file. Numba notices a change only in that file, so key on all that it imports too."""
    return _folder_for(_with_imports(source))


def is_compiled() -> bool:
    """Whether the usual kernels are likely to be in the cache. Nothing but speed and a message depends on it."""
    return os.path.exists(_note())


def note_compiled() -> None:
    with suppress(OSError):
        _note().parent.mkdir(parents=True, exist_ok=True)
        _note().touch()


def _note() -> Path:
    sources = {each for source in _PACKAGE.glob("kernels/*.py") for each in _with_imports(source)}
    return _folder_for(sources) / f"compiled-{sys.implementation.cache_tag}"


def _folder_for(sources: set[Path]) -> Path:
    digest = hashlib.sha256(f"{_LAYOUT}:{os.environ.get('NUMBA_BOUNDSCHECK')}".encode())
    for source in sorted(sources):
        digest.update(_text_of(source).encode())
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bulkfence", "kernels")
    return Path(os.environ.get("NUMBA_CACHE_DIR") or default, digest.hexdigest()[:16])


@functools.cache
def _with_imports(source: Path) -> set[Path]:
    found = {source}
    for module, names in _IMPORT.findall(_text_of(source)):
        place = _PACKAGE.joinpath(*module.split("."))
        for each in [place / name for name in re.findall(r"\w+", names)] if place.is_dir() else [place]:
            if (imported := each.with_suffix(".py")).exists() and imported.name not in _NO_MACHINE_CODE:
                found |= _with_imports(imported)
    return found


@functools.cache
def _text_of(source: Path) -> str:
    return source.read_text(encoding="utf-8")
