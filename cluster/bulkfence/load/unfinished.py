"""An index of unfinished loads by what they load, so that typing the same load again finds it."""

import hashlib
from collections.abc import Iterator, Sequence

import msgspec

from bulkfence.ledger.home import Home
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.records import LoadSpec, Plan
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Table


def same_loads(home: Home, table: Table, files: Sequence[FileInfo], spec: LoadSpec) -> Iterator[LoadFolder]:
    """Newest first."""
    key = _key(table, files, spec)
    for name in reversed(home.store.names(f"{home.url}/unfinished")):
        if name.startswith(key):
            yield LoadFolder(home, name.removeprefix(key))


def all_loads(home: Home) -> list[LoadFolder]:
    return [LoadFolder(home, name.partition("-")[2]) for name in home.store.names(f"{home.url}/unfinished")]


def mark(home: Home, plan: Plan) -> None:
    home.store.write(_marker(home, plan), b"")


def unmark(home: Home, plan: Plan) -> None:
    home.store.delete([_marker(home, plan)])


def _marker(home: Home, plan: Plan) -> str:
    return f"{home.url}/unfinished/{_key(plan.table, plan.files, plan.spec)}{plan.load_id}"


def _key(table: Table, files: Sequence[FileInfo], spec: LoadSpec) -> str:
    key = msgspec.json.encode([table.identity, [file.url for file in files], spec], order="deterministic")
    return f"{hashlib.sha256(key).hexdigest()[:32]}-"
