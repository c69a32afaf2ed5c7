"""S3, through s3fs. Every failure leaves here as an OSError that names its URL."""

import errno
import functools
import os
import random
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from http import HTTPStatus
from typing import Any, TypeVar

from aiobotocore.session import AioSession
from botocore.exceptions import BotoCoreError, ClientError
from fsspec.asyn import get_loop, sync
from fsspec.utils import glob_translate

from bulkfence.storage.base import FileFacts, FileInfo, is_hidden
from bulkfence.storage.s3_connection import Connection
from bulkfence.storage.s3_settings import S3Settings
from bulkfence.storage.uploads import Uploads

_SCHEME = "s3://"
_DELETE_BATCH = 1000  # the most keys that DeleteObjects takes
_PAUSES_AFTER_CONFLICT = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
_Reply = TypeVar("_Reply")


class S3Store:
    def __init__(self, settings: S3Settings) -> None:
        self._settings = settings
        self._connecting = threading.Lock()

    def is_signed(self, url: str) -> bool:
        with _naming(url):
            return not self._fs(url).anon

    def _fs(self, url: str) -> Connection:
        with self._connecting:  # a command's first requests come from several threads, and one search for keys will do
            return self._unsigned if self._settings.is_public(url) else self._usual

    @functools.cached_property
    def _usual(self) -> Connection:
        """Without credentials anywhere, only a public bucket can be meant."""
        settings, session = self._settings, AioSession(profile=self._settings.profile)
        if settings.key or settings.secret:
            return Connection(settings, session, key=settings.key, secret=settings.secret, token=settings.token)
        return Connection(settings, session) if sync(get_loop(), session.get_credentials) else self._unsigned

    @functools.cached_property
    def _unsigned(self) -> Connection:
        return Connection(self._settings, AioSession(), anon=True)

    def stat(self, url: str) -> FileInfo | None:
        facts = self.facts(url)
        return facts.file if facts else None

    def facts(self, url: str) -> FileFacts | None:
        bucket, key = _split(url)
        if not key:
            return None
        try:
            reply = self._on_object(url, lambda fs: fs.call_s3("head_object", Bucket=bucket, Key=key))
        except FileNotFoundError:
            return None
        return FileFacts(FileInfo(url, reply["ContentLength"], reply["ETag"]), reply["LastModified"].timestamp())

    def stat_series(self, folder: str, names: list[str]) -> list[FileInfo | None]:
        (bucket, key), found = _split(folder), dict[str, FileInfo]()
        for page in self._pages(folder, StartAfter=f"{key}/{names[0][:-1]}".lstrip("/"), MaxKeys=4 * len(names)):
            found |= {file.url: file for file in _files_in(page, bucket)}
            if max(found, default="") >= f"{folder}/{names[-1]}":
                break
        return [found.get(f"{folder}/{name}") for name in names]

    def names(self, folder: str) -> list[str]:
        found = set()
        for page in self._pages(folder, Delimiter="/"):
            found |= {entry["Prefix"][:-1] for entry in page.get("CommonPrefixes", ())}
            found |= {entry["Key"] for entry in page.get("Contents", ())}
        return sorted(name for key in found if (name := key.rpartition("/")[2]))

    def walk(self, folder: str, *, hidden: bool = False, shown: str = "") -> list[FileInfo]:
        bucket, _ = _split(folder)
        files = (file for page in self._pages(folder) for file in _files_in(page, bucket))
        below = len(folder) + 1
        return [
            file
            for file in files
            if hidden or not any(is_hidden(name) and name != shown for name in file.url[below:].split("/"))
        ]

    def glob(self, pattern: str) -> dict[str, FileInfo | None]:
        # Not s3fs's own, which asks about each folder's name, and leaves out a folder that it fails to list.
        bucket, key = _split(pattern)
        matches = re.compile(glob_translate(key)).match
        found = dict(self._candidates(f"{_SCHEME}{bucket}", key.split("/")))
        end = "/" if key.endswith("/**") else ""  # which matches the folder before it too
        return {url: file for url, file in sorted(found.items()) if matches(_split(url)[1] + ("" if file else end))}

    def _candidates(self, folder: str, patterns: list[str]) -> Iterator[tuple[str, FileInfo | None]]:
        """What may match these patterns, which are for the levels below a folder."""
        (first, *rest), bucket = patterns, _split(folder)[0]
        stem = re.split(r"[*?[]", first)[0]
        if rest and stem == first:
            yield from self._candidates(f"{folder}/{first}", rest)
        elif "**" in first:
            for file in self.walk(folder, hidden=True):
                yield file.url, file
                above = file.url
                while len(above := above.rpartition("/")[0]) >= len(folder):
                    if _split(above)[1]:
                        yield above, None
        else:
            for page in self._pages(folder, stem, Delimiter="/"):
                for url in (f"{_SCHEME}{bucket}/{entry['Prefix'][:-1]}" for entry in page.get("CommonPrefixes", ())):
                    if not rest:
                        yield url, None
                    elif fnmatchcase(url.rpartition("/")[2], first):
                        yield from self._candidates(url, rest)
                yield from ((file.url, file) for file in _files_in(page, bucket))

    def is_folder(self, url: str) -> bool:
        return bool(next(self._pages(url, MaxKeys=1)).get("Contents")) or not _split(url)[1]

    def is_readable(self, url: str) -> bool:
        return True

    def read(self, url: str) -> bytes:
        # To read in parts, s3fs would first ask for the size.
        return bytes(self._on_object(url, lambda fs: fs.cat_file(url, max_concurrency=1)))

    def read_into(self, url: str, offset: int, buffer: memoryview) -> int:
        if not buffer:
            return 0
        data, _ = self._begin_range(url, offset, offset + len(buffer))()
        buffer[: len(data)] = data
        return len(data)

    def begin_read(self, file: FileInfo, start: int, end: int) -> Callable[[], memoryview | None]:
        reply = self._begin_range(file.url, start, end)

        @functools.cache
        def unless_changed() -> memoryview | None:
            data, etag = reply()
            return data if len(data) == end - start and file.stamp in ("", etag) else None

        return unless_changed

    def _begin_range(self, url: str, start: int, end: int) -> Callable[[], tuple[memoryview, str]]:
        with _naming(url):
            begun = [self._fs(url).begin_read(*_split(url), start, end)]

        def reply(fs: Connection) -> tuple[memoryview, str]:
            try:
                return (begun.pop() if begun else fs.begin_read(*_split(url), start, end)).result()
            except OSError as error:
                if _status_of(error) != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    raise
                return memoryview(b""), ""  # the object ends before the range

        return lambda: self._on_object(url, reply)

    def create(self, url: str, data: bytes) -> bool:
        try:
            self._put_if(url, data, IfNoneMatch="*")
        except OSError as error:
            # A conflict has no one error code, and a PUT sent again after a lost reply conflicts with itself.
            try:
                return self.read(url) == data
            except FileNotFoundError:
                raise error from None
        return True

    def _put_if(self, url: str, data: bytes, **condition: str) -> None:
        """A 409 says that another request for the key was under way, which may itself have failed."""
        bucket, key = _split(url)
        for pause in (*_PAUSES_AFTER_CONFLICT, None):
            try:
                self._call("put_object", url, Bucket=bucket, Key=key, Body=data, **condition)
                return
            except OSError as error:
                if pause is None or _status_of(error) != HTTPStatus.CONFLICT:
                    raise
                time.sleep(random.uniform(pause / 2, pause))

    def write(self, url: str, data: bytes) -> None:
        with self._asking(url) as fs:
            fs.pipe_file(url, data)

    def swap(self, url: str, expected: bytes, data: bytes | None) -> bool:
        found = self.stat(url)
        if found is None or not self._holds(url, expected):
            return False
        if data is None:
            self.delete([url])
            return True
        try:
            self._put_if(url, data, IfMatch=found.stamp)
        except OSError:
            if self.stat(url) == found:
                raise
            return self._holds(url, data)
        return True

    def _holds(self, url: str, data: bytes) -> bool:
        try:
            return self.read(url) == data
        except FileNotFoundError:
            return False

    @contextmanager
    def writing(self, url: str, uploads: Uploads | None = None) -> Iterator[str]:
        # s3fs publishes what an open file holds even when the writer fails, so upload only whole files.
        with ExitStack() as stack:
            path = stack.enter_context(tempfile.NamedTemporaryFile(prefix="bulkfence-")).name
            yield path
            with self._asking(url) as fs:
                size, upload = os.path.getsize(path), fs.begin_upload(*_split(url), path)
            temporary = stack.pop_all()

        def wait() -> None:
            with temporary, self._asking(url):
                upload.result()

        if uploads:
            uploads.add(size, wait)
        else:
            wait()

    def sync(self, urls: Iterable[str]) -> None:
        """An object is durable once its PUT is answered."""

    def move(self, source: str, target: str) -> None:
        self._on_object(source, lambda fs: fs.cp_file(source, target))
        self.delete([source])

    def delete(self, urls: Iterable[str]) -> None:
        # Not `rm`, which would read a key's `*` or `[` as a pattern.
        all_urls = list(urls)
        for first in range(0, len(all_urls), _DELETE_BATCH):
            batch = all_urls[first : first + _DELETE_BATCH]
            request = {"Objects": [{"Key": _split(url)[1]} for url in batch], "Quiet": True}
            reply = self._call("delete_objects", batch[0], Bucket=_split(batch[0])[0], Delete=request)
            for failure in reply.get("Errors", ()):
                raise OSError(errno.EIO, failure["Message"], failure["Key"])

    def delete_folder(self, folder: str) -> None:
        self.delete(file.url for file in self.walk(folder, hidden=True))

    def delete_empty_folders(self, folder: str) -> None:
        """A bucket has none."""

    def _pages(self, folder: str, stem: str = "", **options: Any) -> Iterator[dict[str, Any]]:
        """Lists what starts with `stem` in a folder. Raises PermissionError where that is forbidden."""
        bucket, key = _split(folder)
        while True:
            try:
                page = self._call(
                    "list_objects_v2", folder, Bucket=bucket, Prefix=(key and f"{key}/") + stem, **options
                )
            except OSError as error:
                if _status_of(error) != HTTPStatus.FORBIDDEN:
                    raise
                raise PermissionError(errno.EACCES, error.strerror, folder) from error
            yield page
            if not page["IsTruncated"]:
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _on_object(self, url: str, request: Callable[[Connection], _Reply]) -> _Reply:
        """S3 says 403 for a missing object, unless the keys may list the whole bucket. A listing then tells which."""
        try:
            with self._asking(url) as fs:
                return request(fs)
        except OSError as error:
            if _status_of(error) != HTTPStatus.FORBIDDEN:
                raise
            if self._is_missing(url):
                raise FileNotFoundError(errno.ENOENT, "The specified key does not exist.", url) from error
        with self._asking(url) as fs:  # it may just have been made
            return request(fs)

    def _is_missing(self, url: str) -> bool:
        """False unless a listing shows it. Keys for `team/*` may not ask about `team`, which is only their folder."""
        folder, _, name = url.rpartition("/")

        def is_unlisted() -> bool:
            page = next(self._pages(folder, name, MaxKeys=1))
            return all(entry["Key"] != _split(url)[1] for entry in page.get("Contents", ()))

        with suppress(PermissionError):
            return is_unlisted()
        try:
            self.is_folder(url)
        except PermissionError:
            return False
        with suppress(PermissionError):  # the keys work now, so a refusal is no passing fault
            return is_unlisted()
        return True

    def _call(self, method: str, url: str, **arguments: Any) -> Any:
        with self._asking(url) as fs:
            return fs.call_s3(method, **arguments)

    @contextmanager
    def _asking(self, url: str) -> Iterator[Connection]:
        with _naming(url):
            fs = self._fs(url)
        try:
            with _naming(url):
                yield fs
        except OSError as error:
            if fs.anon and _status_of(error) == HTTPStatus.FORBIDDEN:
                why = "the bucket is declared public" if self._settings.is_public(url) else "no credentials were found"
                error.strerror = f"{str(error.strerror).rstrip('.')}. The request was not signed, since {why}."
            raise


def _files_in(page: dict[str, Any], bucket: str) -> Iterator[FileInfo]:
    for entry in page.get("Contents", ()):
        if not entry["Key"].endswith(("/", "_$folder$")):  # consoles and Hadoop mark folders with empty objects
            yield FileInfo(f"{_SCHEME}{bucket}/{entry['Key']}", entry["Size"], entry["ETag"])


def _status_of(error: BaseException | None) -> int | None:
    """The HTTP status of the reply that led to an error."""
    if isinstance(error, ClientError):
        return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    return _status_of(error.__cause__) if error else None


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix(_SCHEME).partition("/")
    return bucket, key


@contextmanager
def _naming(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, BotoCoreError, ClientError) as error:
        if _began_as_memory_error(error):  # which botocore takes for a fault of the connection
            raise MemoryError from error
        code = errno.ENOENT if isinstance(error, FileNotFoundError) else errno.EIO
        raise OSError(code, getattr(error, "strerror", None) or str(error), url) from error


def _began_as_memory_error(error: BaseException | None) -> bool:
    if isinstance(error, BotoCoreError) and isinstance(inner := error.kwargs.get("error"), BaseException):
        return _began_as_memory_error(inner)
    return error is not None and (isinstance(error, MemoryError) or _began_as_memory_error(error.__cause__))
