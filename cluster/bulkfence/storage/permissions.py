"""Keeps copies of a source's records from the users who may not read the source."""

import os
import stat
from collections.abc import Iterable
from pathlib import PurePath

from bulkfence.storage.paths import as_path, is_local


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
        try:
            found = os.stat(path)
        except FileNotFoundError:  # renamed since it was listed, so nothing says who may read it
            return stat.S_IRWXO | stat.S_IRWXG
        if not found.st_mode & for_others:
            barred |= stat.S_IRWXO
            if not found.st_mode & for_others << 3 or found.st_gid != group:
                return stat.S_IRWXO | stat.S_IRWXG
    return barred


def bar(path: str, bits: int) -> None:
    mode = stat.S_IMODE(os.stat(path).st_mode)
    if mode & bits:
        os.chmod(path, mode & ~bits)
