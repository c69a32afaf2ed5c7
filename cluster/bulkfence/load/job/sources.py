"""From what the user typed to a list of files."""

import functools
import glob
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from bulkfence.errors import Refused
from bulkfence.ledger.home import Home, new_id
from bulkfence.ledger.loads import LoadFolder
from bulkfence.sizes import MIB
from bulkfence.storage import FileInfo, Storage, describe, is_local, lasting_name, natural_order, normalise
from bulkfence.storage.base import is_hidden
from bulkfence.storage.paths import as_path, as_url, real_paths

if TYPE_CHECKING:
    from bulkfence.load.job.job_file import Job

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
        copy = f"{folder.given_rows}/stdin"
        if has_input:
            with home.store.staged(copy) as draft, open(draft, "wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file, MIB)
            home.store.sync([copy])
        return list_sources(home.storage, [copy if source == STANDARD_INPUT else source for source in job.sources])

    if not (job.load_id or has_input):
        files()
    try:
        yield job.model_copy(update={"load_id": folder.load_id}) if has_input else job, files
    finally:
        if has_input and not folder.last_entry():
            home.store.delete_folder(folder.url)


def as_typed(sources: Iterable[str]) -> tuple[str, ...]:
    """The sources in a form that is the same when the same command is typed again."""
    return tuple(source if source == STANDARD_INPUT else lasting_name(normalise(source)) for source in sources)


def list_sources(storage: Storage, patterns: Iterable[str | os.PathLike[str]]) -> list[FileInfo]:
    """In the order given, and by name within a folder or glob. A file that is reached twice is read once."""
    files: dict[object, FileInfo] = {}
    for pattern in patterns:
        try:
            found = _expand(storage, normalise(pattern), os.fspath(pattern))
            identities = {file.url: _identity(file.url) for file in found}
        except OSError as error:
            raise Refused(storage.redact(f"Cannot read {describe(error)}.")) from None
        for file in sorted(_without_aliases(found, identities), key=lambda file: natural_order(file.url)):
            if not storage.at(file.url).is_readable(file.url):
                raise Refused(f"Cannot read {file.url}: Permission denied.")
            files.setdefault(identities[file.url], file)
    if not files:
        raise Refused("Give at least one source.")
    return list(files.values())


def _identity(url: str) -> object:
    if not is_local(url):
        return url
    found = os.stat(as_path(url))
    return (found.st_dev, found.st_ino) if found.st_ino else url  # some network file systems number no files


def _without_aliases(files: list[FileInfo], identities: Mapping[str, object]) -> Iterable[FileInfo]:
    """Of a file's several names, one that passes through no link is the likeliest to last."""
    if len(set(identities.values())) == len(files):
        return files
    real = dict(zip(identities, real_paths(identities), strict=True))
    least_wanted_first = sorted(files, key=lambda file: (real[file.url] != file.url, natural_order(file.url)))[::-1]
    return {identities[file.url]: file for file in least_wanted_first}.values()


def _is_passed_over(match: str, pattern: str) -> bool:
    """Whether a wildcard has led to a hidden name. One that the pattern itself starts as hidden was asked for."""
    parts = pattern.split("/")
    fixed = next((index for index, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    asked_for = [part for part in parts[fixed:] if part.startswith((".", "_"))]
    names = match.rstrip("/").split("/")[fixed:]
    return any(is_hidden(name) and not any(fnmatchcase(name, part) for part in asked_for) for name in names)


def _expand(storage: Storage, url: str, typed: str) -> list[FileInfo]:
    store = storage.at(url)
    if file := store.stat(url):
        return [file]
    if store.is_folder(url):
        if files := store.walk(url):
            return files
        raise Refused(f"The folder {typed} has no files.")
    if is_local(url) and os.path.exists(as_path(url)):
        raise Refused(f"{typed} is not a regular file. To load from a pipe, give - as the source.")
    if not glob.has_magic(typed):
        raise Refused(f"There is no file or folder {typed}.")
    pattern = url
    if is_local(url) and "://" not in typed and not os.path.isabs(os.path.expanduser(typed)):
        here = as_url(os.getcwd())
        url = os.path.normpath(f"{glob.escape(here)}/{typed}")
        pattern = os.path.normpath(f"{'/x' * here.rstrip('/').count('/')}/{typed}")  # as deep, with no wildcard
    files = []
    for match, file in store.glob(url).items():
        if not _is_passed_over(match, pattern):
            files += [file] if file else store.walk(match.rstrip("/"))
    if not files:
        raise Refused(f"No file matches {typed}.")
    return files
