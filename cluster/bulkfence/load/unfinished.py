"""An index of unfinished loads, so that typing the same load again finds it.

A load's marker is a hash of its table, files and options, and then one of its table, options and sources as typed.
"""

import hashlib
import time
from collections.abc import Iterator, Sequence

import msgspec

from bulkfence import failpoints
from bulkfence.ledger.home import Home
from bulkfence.ledger.journal import Journal
from bulkfence.ledger.loads import LastEntry, LoadFolder
from bulkfence.ledger.plans import LoadSpec, Plan
from bulkfence.storage import FileInfo
from bulkfence.storage.at_once import at_once
from bulkfence.storage.at_once import begin as begin_call
from bulkfence.tables.definition import Table


def new_marker(table: Table, files: Sequence[FileInfo], spec: LoadSpec, typed: Sequence[str]) -> str:
    return _files_key(table, files, spec) + _command_key(table, spec, typed)


def marker_of(plan: Plan) -> str:
    """A plan of version 2 does not hold its marker, which has only the first part."""
    return plan.marker or _files_key(plan.table, plan.files, plan.spec)


class Markers:
    """The loads that were unfinished at one moment. On S3 they are listed while the caller goes on."""

    def __init__(self, home: Home) -> None:
        self.asked_at = time.monotonic()
        self._listed = begin_call(home.url, lambda: _markers(home))

    def same_loads(self, table: Table, files: Sequence[FileInfo], spec: LoadSpec) -> Iterator[LoadFolder]:
        """Those of the same files. Newest first."""
        key = _files_key(table, files, spec) if self._listed() else ""
        return (folder for marker, folder in reversed(self._listed()) if marker.startswith(key))

    def same_commands(self, table: Table, spec: LoadSpec, typed: Sequence[str]) -> list[LoadFolder]:
        """Those that were typed the same, whichever files they found."""
        key = _command_key(table, spec, typed)
        return [folder for marker, folder in self._listed() if marker.endswith(key)]


def all_loads(home: Home) -> list[LoadFolder]:
    return [folder for _, folder in _markers(home)]


def begin(folder: LoadFolder, plan: Plan, last: LastEntry | None = None, max_rejects: str | None = None) -> Journal:
    """Store a new load's plan and marker, and open its journal. `last` is the end of an earlier one of the same id."""
    folder.prepare(plan)
    at_once(folder.url, lambda: folder.save_plan(plan), lambda: folder.home.store.write(_url(folder.home, plan), b""))
    failpoints.reach("before-first-entry")
    journal = Journal.begin(folder, last, generation=plan.generation, max_rejects=max_rejects)
    failpoints.reach("after-first-entry")
    return journal


def unmark(home: Home, plan: Plan) -> None:
    home.store.delete([_url(home, plan)])


def _markers(home: Home) -> list[tuple[str, LoadFolder]]:
    names = (name.partition("-") for name in home.store.names(f"{home.url}/unfinished"))
    return [(marker, LoadFolder(home, load_id)) for marker, _, load_id in names]


def _url(home: Home, plan: Plan) -> str:
    return f"{home.url}/unfinished/{marker_of(plan)}-{plan.load_id}"


def _files_key(table: Table, files: Sequence[FileInfo], spec: LoadSpec) -> str:
    return _hash_of([table.identity, [file.url for file in files], spec])


def _command_key(table: Table, spec: LoadSpec, typed: Sequence[str]) -> str:
    return _hash_of([table.identity, spec, typed])[:16]


def _hash_of(values: list[object]) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="deterministic")).hexdigest()[:32]
