"""Who owns a load. Each step creates the journal's next entry, so of two drivers only one can take it."""

import os
import secrets
import socket
import time
from datetime import UTC, datetime
from typing import Any

import psutil
from msgspec.structs import replace

from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.records import Entry, Owner

HEARTBEAT_SECONDS = 5
SILENT_SECONDS = 30
"""A driver on another machine that has been silent this long is shown as interrupted. Safety needs no clock."""


class Superseded(Exception):
    """Another driver, or `abort`, has taken the load."""


class Journal:
    """One driver's hold on a load."""

    def __init__(self, folder: LoadFolder, number: int, entry: Entry) -> None:
        self.folder, self._number, self.entry = folder, number, entry
        self._last_beat = time.monotonic()

    @classmethod
    def claim(cls, folder: LoadFolder, last: tuple[int, Entry] | None, **fields: Any) -> "Journal":
        """Take a load over from its `last` entry, or begin it."""
        me = Owner(_machine(), os.getpid(), psutil.Process().create_time(), secrets.token_hex(6))
        number, entry = last or (0, Entry("running", "", me, datetime.now(UTC)))
        journal = cls(folder, number, entry)
        journal.append(state="running", owner=me, report=None, **fields)
        return journal

    def append(self, **changes: Any) -> None:
        entry = replace(self.entry, at=datetime.now(UTC), **changes)
        if self.entry.generation not in ("", entry.generation):
            entry = replace(entry, earlier_generations=(*entry.earlier_generations, self.entry.generation))
        if not self.folder.create_entry(self._number + 1, entry):
            raise Superseded
        self._number, self.entry = self._number + 1, entry

    def require_ownership(self) -> None:
        if self.folder.has_entry(self._number + 1):
            raise Superseded

    def beat(self) -> None:
        if time.monotonic() - self._last_beat > HEARTBEAT_SECONDS:
            self._last_beat = time.monotonic()
            self.folder.home.store.write(_signal(self.folder, self.entry, "alive"), str(time.time()).encode())

    def stop_requested(self) -> bool:
        return self.folder.home.store.stat(_signal(self.folder, self.entry, "stop")) is not None


def request_stop(folder: LoadFolder, entry: Entry) -> None:
    folder.home.store.write(_signal(folder, entry, "stop"), b"")


def owner_is_alive(folder: LoadFolder, entry: Entry) -> bool:
    owner = entry.owner
    if owner.host == _machine():
        try:
            process = psutil.Process(owner.pid)
            return abs(process.create_time() - owner.born) < 2 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
    try:
        last_beat = float(folder.home.store.read(_signal(folder, entry, "alive")))
    except FileNotFoundError:
        last_beat = 0
    return time.time() - max(last_beat, entry.at.timestamp()) < SILENT_SECONDS


def _signal(folder: LoadFolder, entry: Entry, name: str) -> str:
    return f"{folder.url}/work/{entry.generation}/{name}-{entry.owner.token}"


def _machine() -> str:
    """Process ids mean the same only within one of these. Containers can share a host name."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()}:{os.stat(namespace).st_ino if os.path.exists(namespace) else 0}"
