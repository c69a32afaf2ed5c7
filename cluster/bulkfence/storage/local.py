"""Local disk."""

import errno
import fcntl
import glob
import os
import secrets
import shutil
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath

from bulkfence.storage.base import FileFacts, FileInfo, is_hidden
from bulkfence.storage.inodes import has_writer, inode_of
from bulkfence.storage.paths import as_path, as_url
from bulkfence.storage.uploads import Uploads


class LocalStore:
    def stat(self, url: str) -> FileInfo | None:
        try:
            found = os.stat(as_path(url))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise
        return _file_info(url, found) if stat.S_ISREG(found.st_mode) else None

    def facts(self, url: str) -> FileFacts | None:
        try:
            descriptor = os.open(as_path(url), os.O_RDONLY | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:
            is_open = has_writer(descriptor)  # first, so that the size is not that of a write which has ended since
            found = os.fstat(descriptor)
            if not stat.S_ISREG(found.st_mode):
                return None
            return FileFacts(_file_info(url, found), found.st_mtime, inode_of(descriptor, found), is_open)
        finally:
            os.close(descriptor)

    def stat_series(self, folder: str, names: list[str]) -> list[FileInfo | None]:
        return [self.stat(f"{folder}/{name}") for name in reversed(names)][::-1]

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(name for name in os.listdir(folder) if not name.startswith("."))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def walk(self, folder: str, *, hidden: bool = False, shown: str = "") -> list[FileInfo]:
        if hidden:
            tree = os.walk(as_path(folder), onerror=_raise_unless_gone)
            paths: Iterable[str] = (f"{parent}/{name}" for parent, _, names in tree for name in names)
        else:
            paths = _visible_files(as_path(folder), shown)
        return [file for path in paths if (file := self.stat(as_url(path)))]

    def glob(self, pattern: str) -> dict[str, FileInfo | None]:
        return {url: self.stat(url) for url in map(as_url, glob.glob(as_path(pattern), recursive=True))}

    def is_folder(self, url: str) -> bool:
        return os.path.isdir(as_path(url))

    def is_readable(self, url: str) -> bool:
        return os.access(as_path(url), os.R_OK)

    def read(self, url: str) -> bytes:
        with open(as_path(url), "rb") as file:
            return file.read()

    def read_into(self, url: str, offset: int, buffer: memoryview) -> int:
        with open(as_path(url), "rb") as file:
            file.seek(offset)
            return file.readinto(buffer)

    def begin_read(self, file: FileInfo, start: int, end: int) -> Callable[[], memoryview | None]:
        with open(as_path(file.url), "rb", buffering=0) as opened:
            data = os.pread(opened.fileno(), end - start, start)
        return lambda: memoryview(data) if len(data) == end - start else None

    def create(self, url: str, data: bytes) -> bool:
        with _temporary_beside(url) as temporary:
            _write_durably(temporary, data)
            try:
                os.link(temporary, url)
            except FileExistsError:
                return False
        _fsync(os.path.dirname(url))
        return True

    def write(self, url: str, data: bytes) -> None:
        with self.writing(url) as temporary:
            _write_durably(temporary, data)
        _fsync(os.path.dirname(url))

    def swap(self, url: str, expected: bytes, data: bytes | None) -> bool:
        with _opened(os.path.dirname(url)) as folder:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if not self.stat(url) or self.read(url) != expected:
                return False
            if data is None:
                self.delete([url])
            else:
                self.write(url, data)
            return True

    @contextmanager
    def writing(self, url: str, uploads: Uploads | None = None) -> Iterator[str]:
        os.makedirs(os.path.dirname(url), exist_ok=True)  # without waiting for the disk, which `sync` does
        with _temporary_beside(url) as temporary:
            yield temporary
            os.replace(temporary, url)

    def sync(self, urls: Iterable[str]) -> None:
        files = list(urls)
        folders = {os.path.dirname(file) for file in files}
        for path in (*files, *folders):
            _fsync(path)
        parents = set(map(os.path.dirname, folders))
        for above in parents.union(*(map(str, PurePath(parent).parents) for parent in parents)) - folders:
            if os.access(above, os.R_OK | os.W_OK):  # or `staged` cannot have made a folder in it
                _fsync(above)

    def move(self, source: str, target: str) -> None:
        make_folder(os.path.dirname(target))
        os.replace(source, target)

    def delete(self, urls: Iterable[str]) -> None:
        for url in urls:
            with suppress(FileNotFoundError):
                os.unlink(as_path(url))

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(folder, onerror=lambda _call, _path, raised: _raise_unless_gone(raised[1]))

    def delete_empty_folders(self, folder: str) -> None:
        for parent, _, names in os.walk(as_path(folder), topdown=False):
            if not names:
                with suppress(OSError):  # it holds a folder with files, or has just gained a file
                    os.rmdir(parent)


def _file_info(url: str, found: os.stat_result) -> FileInfo:
    # The change time catches a rewrite that kept the size and put the old modification time back.
    return FileInfo(url, found.st_size, f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}")


def _visible_files(root: str, shown: str) -> list[str]:
    """The files below a folder that are not hidden.

    Links come last, so that a file which is also reached without one is listed under that name.
    """
    files: list[str] = []
    folders, links, seen = [root], deque[str](), set[str]()
    while folders or links:
        path = folders.pop() if folders else links.popleft()
        real = os.path.realpath(path)
        if real in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
            if path != root and error.errno == errno.ENOTDIR:
                files.append(path)
            continue
        for entry in (entry for entry in entries if not is_hidden(entry.name) or entry.name == shown):
            if entry.is_symlink():
                links.append(entry.path)
            elif entry.is_dir():
                folders.append(entry.path)
            elif (real_file := f"{real}/{entry.name}") not in seen:
                seen.add(real_file)
                files.append(entry.path)
    return files


@contextmanager
def _temporary_beside(url: str) -> Iterator[str]:
    folder = os.path.dirname(url)
    make_folder(folder)
    temporary = f"{folder}/.draft-{secrets.token_hex(8)}"
    try:
        yield temporary
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def make_folder(folder: str) -> None:
    """Makes a folder and its parents, whose entries have to be as durable as the files in them."""
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        make_folder(parent)
        os.makedirs(folder, exist_ok=True)
        _fsync(parent)


def _write_durably(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _fsync(path: str) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def _raise_unless_gone(error: BaseException) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
