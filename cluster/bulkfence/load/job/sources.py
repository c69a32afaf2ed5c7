"""From what the user typed to a list of files."""

import functools
import glob
import hashlib
import itertools
import operator
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

import msgspec

from bulkfence.errors import Refused
from bulkfence.load.job.table_folders import TableGuard, require_one_version, with_tables_whole, with_version
from bulkfence.storage import FileInfo, Storage, describe, is_local, lasting_name, natural_order, normalise
from bulkfence.storage.at_once import begin
from bulkfence.storage.base import is_hidden
from bulkfence.storage.delta import LOG_FOLDER, UNREADABLE
from bulkfence.storage.paths import as_path, as_url, matches_glob, real_paths

STANDARD_INPUT = "-"
IN_MEMORY = "arrow://memory"
"""Among a job's sources, this stands for a DataFrame or an Arrow stream."""
_BACKUP_ENDS = (".bak", ".orig", "~")
_TEMPORARY_ENDS = (".part", ".partial", ".filepart", ".tmp", ".crdownload", "._copying_")
_Found = TypeVar("_Found")


class Unlistable(Refused):
    """Storage failed while the sources were listed. A feed tries that again."""


@dataclass(frozen=True)
class Listing:
    """The files that a command's sources come to, in the order in which they load."""

    files: Sequence[FileInfo]
    named: Collection[str] = ()
    """The URLs of those that were named themselves, and not found in a folder or glob."""

    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self.files)).hexdigest()[:32]


def as_typed(sources: Iterable[str]) -> tuple[str, ...]:
    """The sources in a form that is the same when the same command is typed again."""
    return tuple(
        source if source in (STANDARD_INPUT, IN_MEMORY) else lasting_name(normalise(source)) for source in sources
    )


def list_sources(
    storage: Storage,
    patterns: Sequence[str | os.PathLike[str] | FileInfo],
    *,
    exclude: Sequence[str] = (),
    may_be_empty: bool = False,
) -> Listing:
    """In the order given, and by name within a folder or glob. A file that is reached twice is read once."""
    if not patterns:
        raise Refused("Give at least one source.")
    files: dict[object, FileInfo] = {}
    named, guard = set(), TableGuard(storage)
    urls = (normalise(pattern) for pattern in patterns if not isinstance(pattern, FileInfo) and "://" in str(pattern))
    far = {url: begin(url, functools.partial(storage.at(url).stat, url)) for url in urls if not is_local(url)}
    for pattern in patterns:
        if isinstance(pattern, FileInfo):
            files[pattern.url] = pattern
            continue
        url = normalise(pattern)
        try:
            expand = _ahead_for_glob(url, functools.partial(_expand, storage, url, os.fspath(pattern), may_be_empty))
            if file := far[url]() if url in far else storage.at(url).stat(url):
                found = [file]
            else:
                found = without_litter(with_tables_whole(expand(), url), url, exclude)
            guard.check(found, source=url)
            found = [with_version(storage, other) for other in found]
            identities = {other.url: identity for other in found if (identity := _identity(other))}
        except OSError as error:
            raise Unlistable(storage.redact(f"Cannot read {describe(error)}.")) from None
        found = [other for other in found if other.url in identities]
        for other in sorted(_without_aliases(found, identities), key=lambda other: natural_order(other.url)):
            kept = files.setdefault(identities[other.url], other)
            if other.url == url:
                named.add(kept.url)
    guard.check_named()
    require_one_version(files.values())
    return Listing(list(files.values()), named)


def _identity(file: FileInfo) -> object:
    """What all the names of one file share. None if it has gone since it was listed."""
    url = file.url
    if file.folder_format and file.stamp != UNREADABLE:
        return file.stamp, *(name for name in url.split("/") if "=" in name)  # such folders may fill columns
    if not is_local(url):
        return url
    try:
        found = os.stat(as_path(url))
    except FileNotFoundError:
        return None
    return (found.st_dev, found.st_ino) if found.st_ino else url  # some network file systems number no files


def without_litter(files: Iterable[FileInfo], source: str, exclude: Sequence[str]) -> list[FileInfo]:
    """What a folder, a glob or an archive holds, but for temporary files, backups and what --exclude gives."""
    found = _without_backups([file for file in files if not _is_temporary(file.whole_url, source)])
    return [file for file in found if not _is_excluded(file.whole_url, source, exclude)] if exclude else found


def _is_temporary(url: str, pattern: str) -> bool:
    """Whether a file has a name that programs give while they write. A glob that ends so has asked for it."""
    if url.lower().endswith(_TEMPORARY_ENDS):
        return not pattern.lower().endswith(_TEMPORARY_ENDS)
    return "/~$" in url and url.rpartition("/")[2].startswith("~$")


def _without_backups(files: list[FileInfo]) -> list[FileInfo]:
    """Leave out what an editor has kept beside a file, such as a.csv.bak. It is an older form of that file."""
    backups = [file.url for file in files if file.url.endswith(_BACKUP_ENDS)]
    stems = {url: url.removesuffix(end) for url in backups for end in _BACKUP_ENDS if url.endswith(end)}
    urls = {file.url for file in files} if stems else set()
    return [file for file in files if stems.get(file.url) not in urls]


def _is_excluded(url: str, source: str, exclude: Sequence[str]) -> bool:
    """Whether --exclude gives a file, or a folder of it below where the source starts."""
    parts = url.split("/")
    shared = len(list(itertools.takewhile(bool, map(operator.eq, parts, source.split("/")))))
    paths = ["/".join(parts[:depth]) for depth in range(shared + 1, len(parts) + 1)]
    return any(matches_glob(path, pattern) for path in paths for pattern in exclude)


def _without_aliases(files: list[FileInfo], identities: Mapping[str, object]) -> Iterable[FileInfo]:
    """Of a file's several names, one that passes through no link is the likeliest to last."""
    if len(set(identities.values())) == len(files):
        return files
    real = dict(zip(identities, real_paths(identities), strict=True))
    least_wanted_first = sorted(files, key=lambda file: (real[file.url] != file.url, natural_order(file.url)))[::-1]
    return {identities[file.url]: file for file in least_wanted_first}.values()


def _passed_over(matches: Iterable[str], pattern: str) -> set[str]:
    """Where a wildcard has led to a hidden name. One that the pattern itself starts as hidden was asked for."""
    parts = pattern.split("/")
    fixed = next((index for index, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    asked_for = [part for part in parts[fixed:] if part.startswith((".", "_"))]
    return {
        match
        for match in matches
        for name in match.rstrip("/").split("/")[fixed:]
        if is_hidden(name) and not any(fnmatchcase(name, part) for part in asked_for)
    }


def _ahead_for_glob(url: str, look: Callable[[], _Found]) -> Callable[[], _Found]:
    """A name with a star is hardly ever a file's or a folder's own, so a bucket is listed while that is being asked."""
    return begin(url, look) if "*" in url else look


def _expand(storage: Storage, url: str, typed: str, may_be_empty: bool) -> list[FileInfo]:
    """The files of a folder or glob. One that has none, not even hidden ones, is more likely to be a typing error."""
    store = storage.at(url)
    find_matches = _ahead_for_glob(url, functools.partial(store.glob, url))
    if store.is_folder(url):
        files = store.walk(url, shown=LOG_FOLDER)
        if not (files or may_be_empty or store.walk(url, hidden=True)):
            raise Refused(f"The folder {typed} has no files. Check its path, or pass --every to wait for some.")
        return files
    if is_local(url) and os.path.exists(as_path(url)):
        raise Refused(f"{typed} is not a regular file. To load from a pipe, give - as the source.")
    if not glob.has_magic(typed):
        if may_be_empty and not is_local(url):  # a bucket has no empty folders
            return []
        raise Refused(f"There is no file or folder {typed}.")
    pattern = url
    if is_local(url) and "://" not in typed and not os.path.isabs(os.path.expanduser(typed)):
        here = as_url(os.getcwd())
        url = os.path.normpath(f"{glob.escape(here)}/{typed}")
        pattern = os.path.normpath(f"{'/x' * here.rstrip('/').count('/')}/{typed}")  # as deep, with no wildcard
        find_matches = functools.partial(store.glob, url)
    files, matches = [], find_matches()
    passed_over = _passed_over(matches, pattern)
    for match, file in matches.items():
        if match not in passed_over:
            files += [file] if file else store.walk(match.rstrip("/"), shown=LOG_FOLDER)
    if not (matches or may_be_empty or any(_is_temporary(match, url) for match in store.glob(f"{url}.*"))):
        raise Refused(f"No file matches {typed}. Check the pattern, and use ** to look in the folders below.")
    return files


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        return Path(as_path(os.fspath(path))).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise Refused(f"Cannot read {os.fspath(path)}: {getattr(error, 'strerror', 'it is not UTF-8')}.") from None
