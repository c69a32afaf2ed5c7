"""From what the user typed to a list of files."""

import glob
import os
from collections.abc import Iterable

from bulkfence.errors import Refused
from bulkfence.storage import FileInfo, Storage, describe, is_local, natural_order, normalise
from bulkfence.storage.base import is_hidden


def list_sources(storage: Storage, patterns: Iterable[str | os.PathLike[str]]) -> list[FileInfo]:
    """In the order given, and by name within a folder or glob. A file that is named twice is read once."""
    files: dict[str, FileInfo] = {}
    for pattern in patterns:
        try:
            found = _expand(storage, normalise(pattern), os.fspath(pattern))
        except OSError as error:
            raise Refused(storage.redact(f"Cannot read {describe(error)}.")) from None
        for file in sorted(found, key=lambda each: natural_order(each.url)):
            if is_local(file.url) and not os.access(file.url, os.R_OK):
                raise Refused(f"Cannot read {file.url}: Permission denied.")
            files.setdefault(file.url, file)
    if not files:
        raise Refused("Give at least one source.")
    return list(files.values())


def _expand(storage: Storage, url: str, typed: str) -> list[FileInfo]:
    store = storage.at(url)
    if file := store.stat(url):
        return [file]
    if store.is_folder(url):
        if files := store.walk(url):
            return files
        raise Refused(f"The folder {typed} has no files.")
    if is_local(url) and os.path.exists(url):
        raise Refused(f"{typed} is not a regular file. A load has to be able to read its source again.")
    if not glob.has_magic(typed):
        raise Refused(f"There is no file or folder {typed}.")
    if is_local(url) and not os.path.isabs(os.path.expanduser(typed)):
        url = os.path.normpath(f"{glob.escape(os.getcwd())}/{typed}")
    wants_hidden = is_hidden(url.rpartition("/")[2])
    files = []
    for match in store.glob(url):
        if wants_hidden or not is_hidden(match.rpartition("/")[2]):
            files += [file] if (file := store.stat(match)) else store.walk(match.rstrip("/"))
    if not files:
        raise Refused(f"No file matches {typed}.")
    return files
