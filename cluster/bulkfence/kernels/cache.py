"""Where compiled kernels are kept between runs. Installs with the same source share them."""

import functools
import hashlib
import os
import re
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(r"^from bulkfence\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def cache_folder(source: Path) -> Path:
    """For the kernels of one file. Numba notices a change only in that file, so key on all that it imports too."""
    return _folder_for(_with_imports(source))


def cache_folder_of_all() -> Path:
    return _folder_for({each for source in _PACKAGE.glob("kernels/*.py") for each in _with_imports(source)})


def is_compiled() -> bool:
    return (cache_folder_of_all() / "compiled").exists()


def note_compiled() -> None:
    (cache_folder_of_all() / "compiled").touch()


def _folder_for(sources: set[Path]) -> Path:
    digest = hashlib.sha256(os.environ.get("NUMBA_BOUNDSCHECK", "").encode())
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
            if (imported := each.with_suffix(".py")).exists() and imported.name != "numba_cache.py":
                found |= _with_imports(imported)
    return found


@functools.cache
def _text_of(source: Path) -> str:
    return source.read_text(encoding="utf-8")
