"""Where the parts of a Delta table are, and how deltalake is told."""

import os
import re
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from bulkfence.storage import Storage, is_local, normalise

LOG_FOLDER = "_delta_log"
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:/")
_HADOOP_LOCAL = re.compile(r"\Afile:(/(?!/)|//localhost/)")


class DeltaStamp(NamedTuple):
    """What a Delta table that is a source is known by."""

    version: int
    rows: str
    """A digest of its live files and its schema. Copies of a table keep its id, however they are written to."""
    table_id: str

    def __str__(self) -> str:
        return f"delta:{self.version}:{self.rows}:{self.table_id}"

    @classmethod
    def parse(cls, stamp: str) -> Self | None:
        """None for any other stamp, such as UNREADABLE."""
        found = re.fullmatch(r"delta:(\d+):(\w+):(.*)", stamp)
        return cls(int(found[1]), found[2], found[3]) if found else None


UNREADABLE = "delta:unreadable"
"""The stamp of a table whose log could not be read when it was listed."""


def entry_url(location: str, version: int, suffix: str = "json") -> str:
    return f"{location}/{LOG_FOLDER}/{entry_name(version, suffix)}"


def entry_name(version: int, suffix: str = "json") -> str:
    return f"{version:020}.{suffix}"


def file_url(location: str, logged_path: str) -> str:
    """Where the file of an action is. Its path is a URI, either absolute or relative to the table."""
    if not _SCHEME.match(logged_path):
        return os.path.join(location, unquote(logged_path))
    if logged_path.startswith("file:"):  # which `normalise` decodes
        return normalise(_HADOOP_LOCAL.sub("file:///", logged_path))
    return normalise(unquote(logged_path))


def table_uri(location: str) -> str:
    return ("file://" + quote(location)) if is_local(location) else quote(location, ":/")


def storage_options(storage: Storage, location: str) -> dict[str, str] | None:
    if is_local(location):
        return None
    settings = storage.s3_settings
    options = settings.as_options(
        key="AWS_ACCESS_KEY_ID",
        secret="AWS_SECRET_ACCESS_KEY",
        token="AWS_SESSION_TOKEN",
        endpoint="AWS_ENDPOINT_URL",
        region="AWS_REGION",
        profile="AWS_PROFILE",
    )
    if settings.endpoint:
        options["AWS_ALLOW_HTTP"] = "true" if settings.endpoint.startswith("http:") else "false"
    if not storage.is_signed(location):
        options["AWS_SKIP_SIGNATURE"] = "true"
    return options
