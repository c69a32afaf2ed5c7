"""The loads that a table has committed. A commit names the head of this history, and nothing else does.

It is kept in immutable segments that merge like the digits of a binary counter, so that reading n loads
takes log n files and storing them n log n entries.
"""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec import Struct

from bulkfence.ledger import codec
from bulkfence.ledger.records import Loaded
from bulkfence.storage import FileInfo, Store, lasting_name
from bulkfence.tables.spelling import Spelling


class Commit(Struct, frozen=True, omit_defaults=True):
    load_id: str
    generation: str
    manifest: str
    loaded: tuple[Loaded, ...]
    error_tables: tuple[int, ...] = ()
    replaces: bool = False
    spellings: dict[str, Spelling] = {}


class _Segment(Struct, frozen=True):
    older: int | None
    commits: tuple[Commit, ...]


@dataclass(frozen=True)
class Known:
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

    def known_among(self, files: Iterable[FileInfo]) -> dict[str, Known]:
        """By URL, what the table last took of each file that it knows."""
        known: dict[str, Known] = {}
        for commit in self.commits:
            if commit.replaces:
                known.clear()
            known |= {lasting_name(loaded.file.url): Known(commit.load_id, loaded) for loaded in commit.loaded}
        return {file.url: each for file in files if (each := known.get(lasting_name(file.url)))}

    def spellings(self) -> dict[str, Spelling]:
        """By column, the last that a load settled on."""
        return {name: each for commit in self.commits for name, each in commit.spellings.items()}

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
