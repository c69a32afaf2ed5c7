"""Files on local disk or S3, named by an absolute path or an s3:// URL."""

import functools
import os
import re
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast
from urllib.parse import unquote

from bulkfence.errors import Refused
from bulkfence.storage.base import FileInfo, Store
from bulkfence.storage.grants import GrantedStore, Grants
from bulkfence.storage.local import LocalStore
from bulkfence.storage.paths import as_path, as_url, is_local
from bulkfence.storage.s3_settings import S3Settings

if TYPE_CHECKING:
    from bulkfence.storage.s3 import S3Store

__all__ = [
    "FileInfo",
    "Storage",
    "Store",
    "describe",
    "is_local",
    "lasting_name",
    "natural_order",
    "normalise",
    "require_lasting",
]

_WORKING_DIRECTORY = re.compile(r"\A/.*?/runtime_resources/working_dir_files/[^/]+")
_URL_PASSWORD = re.compile(r"(?<=://)[^/@:\s]*:[^/@\s]+@")


class Storage:
    """The caller's way to its files. It travels with each request, credentials included, and is never stored."""

    def __init__(self, variables: Mapping[str, str] = os.environ) -> None:
        self.s3_settings = S3Settings.from_variables(variables)
        self.grants = Grants()

    def at(self, url: str) -> Store:
        """The store that holds the URL."""
        if is_local(url):
            return _LOCAL
        if self.grants.settings_for(url) is None:
            return _s3_store(self.s3_settings)
        return cast(Store, GrantedStore(lambda url: _s3_store(self.grants.settings_for(url) or self.s3_settings)))

    def is_signed(self, url: str) -> bool:
        """Whether requests for an s3:// URL are signed. They are not for a public bucket, or without credentials."""
        return _s3_store(self.grants.settings_for(url) or self.s3_settings).is_signed(url)

    def redact(self, text: str) -> str:
        """The text without the caller's secrets, its tables', nor this process's own."""
        for name, callers in dict.fromkeys(
            (*self.s3_settings.secrets.items(), *self.grants.secrets(), ("PGPASSWORD", None))
        ):
            for secret in filter(None, (callers, os.environ.get(name))):
                text = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", f"<{name}>", text)
        return _URL_PASSWORD.sub("", text)


_LOCAL = LocalStore()
_making_store = threading.Lock()


def _s3_store(settings: S3Settings) -> "S3Store":
    with _making_store:  # a command's first requests come from several threads
        return _cached_s3_store(settings)


@functools.lru_cache(maxsize=16)
def _cached_s3_store(settings: S3Settings) -> "S3Store":
    from bulkfence.storage.s3 import S3Store  # takes 0.3 s, which local work should not pay

    return S3Store(settings)


def normalise(location: str | os.PathLike[str]) -> str:
    """The one spelling of a location that means the same in every process."""
    text = os.fspath(location)
    scheme, separator, rest = text.partition("://")
    if not text:
        raise Refused("A path is empty. If it comes from a shell variable, check that the variable is set.")
    if not separator:
        return as_url(os.path.abspath(os.path.expanduser(text)))
    if scheme.lower() == "file":
        return as_url(os.path.abspath(unquote(rest, errors="surrogateescape")))
    if scheme.lower() not in ("s3", "s3a"):
        raise Refused(f"{scheme}:// is not supported: give a local path or an s3:// URL.")
    if "@" in rest.partition("/")[0]:
        raise Refused("An s3:// URL cannot hold credentials: set the AWS_* variables instead.")
    return "s3://" + rest.rstrip("/")


def require_lasting(url: str, what: str) -> str:
    """Refuses a place that cannot keep what is written there. Ray deletes a job's working directory after the job."""
    if as_path(url) != url:
        raise Refused(f"{what} cannot go into {url}, whose name is not UTF-8.")
    if _WORKING_DIRECTORY.match(url):
        raise Refused(f"{what} would vanish with the job's working directory. Give an s3:// URL or an absolute path.")
    return url


def lasting_name(url: str) -> str:
    """What a source is known by. Ray unpacks a job's working directory to another path whenever anything in it changes."""
    return _WORKING_DIRECTORY.sub("job:", url) if "working_dir_files" in url else url


def natural_order(url: str) -> tuple[list[str | int], str]:
    """A sort key that puts part-2 before part-10."""
    parts = re.split(r"([0-9]+)", url)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], url


def describe(error: BaseException) -> str:
    """An exception as part of a sentence."""
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{as_url(str(error.filename))}: {error.strerror.rstrip('.')}"
    return f"{type(error).__name__}: {error}".rstrip(".: ")
