"""Who owns a load. Each step creates the journal's next entry, so of two drivers only one can take it."""

import os
import secrets
import socket
import time
from datetime import UTC, datetime
from typing import Any, Self

from msgspec.structs import replace

from bulkfence.ledger import states
from bulkfence.ledger.journal_entries import Entry, Owner
from bulkfence.ledger.loads import LastEntry, LoadFolder
from bulkfence.ledger.reports import Report
from bulkfence.processes import find_process, start_time
from bulkfence.storage.at_once import at_once

HEARTBEAT_SECONDS = 5
SILENT_SECONDS = 30
"""A driver on another machine that has been silent this long is shown as interrupted. Safety needs no clock."""


class Superseded(Exception):
    """Another driver, or `abort`, has taken the load."""


class Journal:
    """One driver's hold on a load. Each move raises Superseded if someone else has moved first."""

    def __init__(self, folder: LoadFolder, number: int, entry: Entry) -> None:
        self.folder, self._number, self.entry = folder, number, entry
        self._last_beat = time.monotonic()
        self.is_begun_here = False
        """Whether no other driver has had the load, so that no earlier work is there to look for."""

    @classmethod
    def begin(cls, folder: LoadFolder, last: LastEntry | None, *, generation: str, max_rejects: str | None) -> Self:
        """Begin a load. `last` is the end of an earlier one that had the same id."""
        state = states.after(last.entry.state if last else None, "begin")
        earlier = last.entry.generations if last else ()
        entry = Entry(state, generation, _new_owner(), datetime.now(UTC), max_rejects, earlier_generations=earlier)
        journal = cls(folder, last.number if last else 0, entry)
        journal._create(entry)
        journal.is_begun_here = True
        return journal

    @classmethod
    def take_over(cls, folder: LoadFolder, last: LastEntry, *, max_rejects: str | None = None) -> Self:
        """Take an unfinished load from whoever has it, to resume or abort it."""
        journal = cls(folder, last.number, last.entry)
        journal._move("take over", owner=_new_owner(), report=None, max_rejects=max_rejects or last.entry.max_rejects)
        return journal

    def note_resumed(self, resumed_bytes: int) -> None:
        self._move("go on", resumed_bytes=resumed_bytes)

    def start_over(self, generation: str) -> None:
        """Go on under a new plan."""
        earlier = self.entry.generations
        self._move("go on", generation=generation, earlier_generations=earlier, resumed_bytes=0)

    def announce_commit(self, version: int) -> None:
        """Say which version of the table the load is about to write."""
        self._move("go on", committing=version)

    def withdraw_commit(self) -> None:
        """Say that the announced version, if there is one, is certain not to hold the load."""
        if self.entry.committing is not None:
            self._move("go on", committing=None)

    def pause(self, report: Report) -> None:
        """Leave the load stopped or failed, as the report says, for someone to take over."""
        self._move(states.move_to(report.state), report=report)

    def end(self, report: Report) -> None:
        """End the load as the report says."""
        self._move(states.move_to(report.state), report=report, committing=None)

    def _move(self, move: states.Move, **changes: Any) -> None:
        self._create(replace(self.entry, state=states.after(self.entry.state, move), at=datetime.now(UTC), **changes))

    def _create(self, entry: Entry) -> None:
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

    def may_go_on(self) -> bool:
        """False if someone has asked the load to stop. Raises Superseded if it has another owner."""
        home, stop = self.folder.home, _signal(self.folder, self.entry, "stop")
        _, request = at_once(home.url, self.require_ownership, lambda: home.store.stat(stop))
        return request is None


def request_stop(folder: LoadFolder, entry: Entry) -> None:
    folder.home.store.write(_signal(folder, entry, "stop"), b"")


def owner_is_alive(folder: LoadFolder, entry: Entry) -> bool:
    owner = entry.owner
    if owner.host == _machine():
        return find_process(owner.pid, owner.born) is not None
    try:
        last_beat = float(folder.home.store.read(_signal(folder, entry, "alive")))
    except FileNotFoundError:
        last_beat = 0
    return time.time() - max(last_beat, entry.at.timestamp()) < SILENT_SECONDS


def _new_owner() -> Owner:
    return Owner(_machine(), os.getpid(), start_time(os.getpid()), secrets.token_hex(6))


def _signal(folder: LoadFolder, entry: Entry, name: str) -> str:
    return f"{folder.url}/work/{entry.generation}/{name}-{entry.owner.token}"


def _machine() -> str:
    """Process ids mean the same only within one of these. Containers can share a host name."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()}:{os.stat(namespace).st_ino if os.path.exists(namespace) else 0}"
