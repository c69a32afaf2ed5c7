"""Local paths: their spelling in stored documents, their links, and who may read them."""

import functools
import os
import stat
from collections.abc import Iterable
from pathlib import PurePath

# Python holds a byte of a name that is not UTF-8 as a lone surrogate, which no document can store.
# In a URL it is one of the last private-use characters instead.
_TO_URL = {0xDC00 + byte: 0x10FE00 + byte for byte in range(128, 256)}
_TO_PATH = {stored: surrogate for surrogate, stored in _TO_URL.items()}
_TO_SHOWN = {0x10FE00 + byte: f"\\x{byte:02x}" for byte in range(128, 256)}


def as_url(path: str) -> str:
    return path if path.isascii() else path.translate(_TO_URL)


def as_path(url: str) -> str:
    return url if url.isascii() else url.translate(_TO_PATH)


def as_shown(text: str) -> str:
    return text if text.isascii() else text.translate(_TO_SHOWN)


def is_local(url: str) -> bool:
    return not url.startswith("s3://")


def real_paths(urls: Iterable[str]) -> list[str]:
    """With every link resolved. Each folder is looked at once."""
    real_folder = functools.cache(os.path.realpath)

    def resolved(path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.realpath(path) if os.path.islink(path) else os.path.join(real_folder(folder), name)

    return [as_url(resolved(as_path(url))) if is_local(url) else url for url in urls]


def is_within(url: str, folder: str) -> bool:
    return url == folder or url.startswith(folder.rstrip("/") + "/")


def barred_from(sources: Iterable[str], copy: str) -> int:
    """The permission bits that a copy of these files' records must not have."""
    files = {as_path(url) for url in sources if is_local(url)}
    folders = {
        parent
        for folder in set(map(os.path.dirname, files))
        for parent in (PurePath(folder), *PurePath(folder).parents)
    }
    # A folder that also holds the copy keeps the same users out of both.
    needs = [(path, stat.S_IROTH) for path in files] + [
        (str(path), stat.S_IXOTH) for path in folders - set(PurePath(copy).parents)
    ]
    barred, group = 0, os.stat(copy).st_gid
    for path, for_others in needs:
        found = os.stat(path)
        if not found.st_mode & for_others:
            barred |= stat.S_IRWXO
            if not found.st_mode & for_others << 3 or found.st_gid != group:
                return stat.S_IRWXO | stat.S_IRWXG
    return barred


def bar(path: str, bits: int) -> None:
    mode = stat.S_IMODE(os.stat(path).st_mode)
    if mode & bits:
        os.chmod(path, mode & ~bits)
