"""The loads that a table has committed. A commit names the head of this history, and nothing else does.

It is kept in immutable segments that merge like the digits of a binary counter, so that reading n loads
takes log n files and storing them n log n entries.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from msgspec import Struct

from bulkfence.ledger import codec
from bulkfence.ledger.records import Loaded
from bulkfence.storage import FileInfo, Store, lasting_name
from bulkfence.storage.paths import real_paths
from bulkfence.tables.spelling import Precedent, Spelling

_NO_FILES_DELIMITER = "\n"


class Commit(Struct, frozen=True, omit_defaults=True):
    """What a table remembers of one load."""

    load_id: str
    generation: str
    manifest: str
    loaded: tuple[Loaded, ...]
    error_tables: tuple[int, ...] = ()
    replaces: bool = False
    precedents: tuple[Precedent, ...] = ()
    spellings: dict[str, Spelling] = {}
    """Version 1 has these instead: by column, the last file's spelling unless that was the plain one."""


class _Segment(Struct, frozen=True):
    FORMAT_VERSION: ClassVar[int] = 2
    older: int | None
    commits: tuple[Commit, ...]


@dataclass(frozen=True)
class Known:
    """A file that the table has rows of, and the load that last took it."""

    load_id: str
    loaded: Loaded


class History:
    def __init__(self, store: Store, folder: str, head: int | None) -> None:
        self._store, self._folder, self._head = store, folder, head
        self._segments: list[_Segment] = []
        while head is not None:
            self._segments.insert(0, codec.load(store, self._url(head), _Segment))
            head = self._segments[0].older
        self.commits = [commit for segment in self._segments for commit in segment.commits]

    def find(self, generation: str) -> Commit | None:
        return next((commit for commit in self.commits if commit.generation == generation), None)

    def known_among(self, files: Sequence[FileInfo]) -> dict[str, Known]:
        """By URL, what the table last took of each file that it knows, under that name or through a link."""
        known: dict[str, Known] = {}
        for commit in self.commits:
            if commit.replaces:
                known.clear()
            for loaded in commit.loaded:
                for name in filter(None, (loaded.file.url, loaded.real_path)):
                    known[lasting_name(name)] = Known(commit.load_id, loaded)
        urls = [file.url for file in files] if known else []
        found = (
            known.get(lasting_name(real)) or known.get(lasting_name(url))
            for url, real in zip(urls, real_paths(urls), strict=True)
        )
        return {url: entry for url, entry in zip(urls, found, strict=True) if entry}

    def precedents(self) -> tuple[Precedent, ...]:
        """Every way in which the table has seen its columns spelled."""
        found: list[Precedent] = []
        for commit in self.commits:
            found += commit.precedents
            for column, spelling in commit.spellings.items():
                # Files with plain numbers left no trace then, so a mark settles nothing. It can still disagree.
                found.append(Precedent(column, None if spelling.order else _NO_FILES_DELIMITER, spelling))
        return tuple(dict.fromkeys(found))

    def extended(self, commit: Commit, version: int) -> int:
        """Store this history with one more commit, and return the head for table version `version` to name."""
        newest = _Segment(self._head, (commit,))
        for segment in reversed(self._segments):
            if len(segment.commits) > len(newest.commits):
                break
            newest = _Segment(segment.older, segment.commits + newest.commits)
        while True:
            head = version << 24 | secrets.randbits(24)
            if self._store.create(self._url(head), codec.encode(newest)):
                return head

    def _url(self, head: int) -> str:
        return f"{self._folder}/{head:016x}.json"
