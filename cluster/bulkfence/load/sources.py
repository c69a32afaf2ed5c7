"""From what the user typed to a list of files."""

import functools
import glob
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from bulkfence.errors import Refused
from bulkfence.ledger.home import Home, new_id
from bulkfence.ledger.loads import LoadFolder
from bulkfence.sizes import MIB
from bulkfence.storage import FileInfo, Storage, describe, is_local, natural_order, normalise
from bulkfence.storage.base import is_hidden

if TYPE_CHECKING:
    from bulkfence.load.job import Job

STANDARD_INPUT = "-"


@contextmanager
def given_files(home: Home, job: "Job") -> Iterator[tuple["Job", Callable[[], list[FileInfo]]]]:
    """The job, and a way to its files. A named load that exists already does not ask for them.

    Standard input cannot be read twice, so it is first copied into the load's folder. The load then has a name.
    """
    has_input = STANDARD_INPUT in job.sources
    folder = LoadFolder(home, job.load_id or new_id())

    @functools.cache
    def files() -> list[FileInfo]:
        copy = f"{folder.staged_rows}/stdin"
        if has_input:
            with home.store.staged(copy) as draft, open(draft, "wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file, MIB)
            home.store.sync([copy])
        return list_sources(home.storage, [copy if each == STANDARD_INPUT else each for each in job.sources])

    if not (job.load_id or has_input):
        files()
    try:
        yield job.model_copy(update={"load_id": folder.load_id}) if has_input else job, files
    finally:
        if has_input and not folder.last_entry():
            home.store.delete_folder(folder.url)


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
        raise Refused(f"{typed} is not a regular file. To load from a pipe, give - as the source.")
    if not glob.has_magic(typed):
        raise Refused(f"There is no file or folder {typed}.")
    if is_local(url) and not os.path.isabs(os.path.expanduser(typed)):
        url = os.path.normpath(f"{glob.escape(os.getcwd())}/{typed}")
    wants_hidden = is_hidden(url.rpartition("/")[2])
    files = []
    for match, file in store.glob(url).items():
        if wants_hidden or not is_hidden(match.rpartition("/")[2]):
            files += [file] if file else store.walk(match.rstrip("/"))
    if not files:
        raise Refused(f"No file matches {typed}.")
    return files
