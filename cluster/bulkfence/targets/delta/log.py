"""The actions of a Delta commit, as the protocol spells them.

deltalake's own actions encode a path anew, and a remove that is spelled otherwise than its add cancels nothing.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec

from bulkfence.formats.io.deletion_vectors import DeletionVector
from bulkfence.ledger.work_documents import DataFile
from bulkfence.storage import Store
from bulkfence.storage.at_once import map_at_once
from bulkfence.storage.delta import entry_url
from bulkfence.work.read.table_file import TableFile

Action = dict[str, dict[str, Any]]

# deltalake leaves just these unescaped, so the removes that it writes for our files match our adds.
_UNESCAPED = "/!$&'()+,:;=@"
_MOST_ENTRIES_AT_ONCE = 16
_END_OF_9999 = 253_402_300_799_000


def commit_info(*, now: int, read_version: int, overwrites: bool, moves_rows: bool = False) -> Action:
    """What the table's history shows of a commit."""
    return {
        "commitInfo": {
            "timestamp": now,
            "operation": "OPTIMIZE" if moves_rows else "WRITE",
            "operationParameters": {} if moves_rows else {"mode": "Overwrite" if overwrites else "Append"},
            "readVersion": read_version,
            "engineInfo": "bulkfence",
            # On S3 a writer knows its own entry by its bytes, so no two may be the same.
            "txnId": str(uuid.uuid4()),
        }
    }


def logged_path(folder: str, file: DataFile) -> str:
    return quote(f"{folder}/{file.path}", safe=_UNESCAPED)


def add(folder: str, file: DataFile, *, now: int) -> Action:
    """Puts a file into the table. `folder` is relative to the table."""
    return {
        "add": {
            "path": logged_path(folder, file),
            "partitionValues": file.partition,
            "size": file.size,
            "modificationTime": now,
            "dataChange": True,
            "stats": file.statistics,
        }
    }


def remove(path: str, file: TableFile, *, now: int) -> Action:
    """Takes a file out of the table. Its `path` and its deletion vector have to be exactly those of its add."""
    vector = {"deletionVector": file.marks.descriptor} if isinstance(file.marks, DeletionVector) else {}
    return {
        "remove": {
            "path": path,
            "deletionTimestamp": now,
            "dataChange": True,
            "extendedFileMetadata": True,
            "partitionValues": file.partition,
            "size": file.file.size,
            **vector,
        }
    }


def without_data_change(actions: Iterable[Action]) -> Iterator[Action]:
    """The actions of a commit that only moves rows. Streams and the change feed pass over those."""
    for action in actions:
        yield {kind: {**body, "dataChange": False} if "dataChange" in body else body for kind, body in action.items()}


def lasting_transaction(application: str, version: int, configuration: Mapping[str, str]) -> Action:
    """A `txn` that must never expire."""
    transaction: dict[str, Any] = {"appId": application, "version": version}
    if "delta.setTransactionRetentionDuration" in configuration:
        # Spark then drops a txn without a time at once, and every reader drops one whose time is too long ago.
        transaction["lastUpdated"] = _END_OF_9999
    return {"txn": transaction}


def encode(actions: Iterable[Action]) -> bytes:
    return msgspec.json.Encoder().encode_lines(actions)


def decode(lines: bytes, url: str) -> list[Action]:
    try:
        return msgspec.json.Decoder().decode_lines(lines)
    except msgspec.DecodeError as error:
        raise OSError(0, f"The log entry is damaged: {error}", url) from None


def entries_backwards(store: Store, location: str, versions: range) -> Iterator[tuple[int, list[Action]]]:
    """These versions with their actions, newest first, as far as log clean-up has left them."""

    def read(version: int) -> bytes | None:
        with suppress(FileNotFoundError):
            return store.read(entry_url(location, version))
        return None

    left, count = versions[::-1], 1
    while batch := left[:count]:
        for version, lines in zip(batch, map_at_once(location, read, batch), strict=True):
            if lines is None:
                return
            yield version, decode(lines, entry_url(location, version))
        left, count = left[count:], min(4 * count, _MOST_ENTRIES_AT_ONCE)


def of_kind(actions: Iterable[Action], kind: str) -> list[dict[str, Any]]:
    return [action[kind] for action in actions if action.get(kind)]
