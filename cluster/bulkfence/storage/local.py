"""Local disk."""

import glob
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath

from bulkfence.storage.base import FileInfo, is_hidden


class LocalStore:
    def stat(self, url: str) -> FileInfo | None:
        try:
            found = os.stat(url)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(found.st_mode):
            return None
        # The change time catches a rewrite that kept the size and put the old modification time back.
        return FileInfo(url, found.st_size, f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}")

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(name for name in os.listdir(folder) if not name.startswith("."))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def walk(self, folder: str, *, hidden: bool = False) -> list[FileInfo]:
        files = []
        for parent, folders, names in os.walk(folder, onerror=_raise_unless_gone, followlinks=not hidden):
            folders[:] = [name for name in folders if hidden or not is_hidden(name)]
            shown = (name for name in names if hidden or not is_hidden(name))
            files += [info for name in shown if (info := self.stat(f"{parent}/{name}"))]
        return files

    def glob(self, pattern: str) -> dict[str, FileInfo | None]:
        return {match: self.stat(match) for match in glob.glob(pattern, recursive=True)}

    def is_folder(self, url: str) -> bool:
        return os.path.isdir(url)

    def read(self, url: str) -> bytes:
        with open(url, "rb") as file:
            return file.read()

    def read_into(self, url: str, offset: int, buffer: memoryview) -> int:
        with open(url, "rb") as file:
            file.seek(offset)
            return file.readinto(buffer)

    def begin_read(self, file: FileInfo, start: int, end: int) -> Callable[[], bytes | None]:
        with open(file.url, "rb", buffering=0) as opened:
            data = os.pread(opened.fileno(), end - start, start)
        return lambda: data if len(data) == end - start else None

    def create(self, url: str, data: bytes) -> bool:
        with _draft(url) as draft:
            _write_durably(draft, data)
            try:
                os.link(draft, url)
            except FileExistsError:
                return False
        _fsync(os.path.dirname(url))
        return True

    def write(self, url: str, data: bytes) -> None:
        with self.staged(url) as draft:
            _write_durably(draft, data)
        _fsync(os.path.dirname(url))

    @contextmanager
    def staged(self, url: str) -> Iterator[str]:
        os.makedirs(os.path.dirname(url), exist_ok=True)  # without waiting for the disk, which `sync` does
        with _draft(url) as draft:
            yield draft
            os.replace(draft, url)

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
        _make_folder(os.path.dirname(target))
        os.replace(source, target)

    def delete(self, urls: Iterable[str]) -> None:
        for url in urls:
            with suppress(FileNotFoundError):
                os.unlink(url)

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(folder, onerror=lambda _call, _path, raised: _raise_unless_gone(raised[1]))


@contextmanager
def _draft(url: str) -> Iterator[str]:
    folder = os.path.dirname(url)
    _make_folder(folder)
    draft = f"{folder}/.draft-{secrets.token_hex(8)}"
    try:
        yield draft
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _make_folder(folder: str) -> None:
    """A new folder's entry has to be as durable as the files in it."""
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        _make_folder(parent)
        os.makedirs(folder, exist_ok=True)
        _fsync(parent)


def _write_durably(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _fsync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _raise_unless_gone(error: BaseException) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
