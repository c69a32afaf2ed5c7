"""The home: where definitions, loads and the log are kept."""

import hashlib
import os
import re
import secrets
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from bulkfence.storage import Storage, Store, normalise, require_lasting
from bulkfence.storage.at_once import map_at_once
from bulkfence.tables.definition import Table

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Home:
    def __init__(self, url: str, storage: Storage, drafts: Iterable[Table] | None = None) -> None:
        """With `drafts`, as for a dry run, new definitions are only added to those, and nothing is made."""
        self.url, self.storage = url, storage
        self.drafts = None if drafts is None else list(drafts)

    @property
    def store(self) -> Store:
        return self.storage.at(self.url)

    def read_all(self, read: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """Make one small read for each item. On S3 they overlap."""
        return map_at_once(self.url, read, items)


def home_url(given: str | os.PathLike[str] | None) -> str:
    # An empty one is refused, since an unset variable would otherwise lead to another home.
    url = normalise(given if given is not None else os.environ.get("BULKFENCE_HOME") or "warehouse")
    require_lasting(url, "The home (--home)")
    return url


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def age_of(id_: str) -> timedelta | None:
    """None for an id that `new_id` did not make."""
    try:
        return datetime.now(UTC) - datetime.strptime(id_[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
    except ValueError:
        return None


def slug(name: str) -> str:
    """A user's name as one safe part of a path. Names that differ only in letter case share it."""
    name = name.lower()
    if re.fullmatch(r"[a-z0-9][a-z0-9_]*", name):
        return name
    readable = re.sub(r"[^a-z0-9]+", "_", name).strip("_")[:40]
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:12]}".lstrip("-")
