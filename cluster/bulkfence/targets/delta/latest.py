"""A Delta table's latest version, found from the last one that this process has seen."""

import math
import time
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

import msgspec

from bulkfence.formats.io.delta_state import DeltaState
from bulkfence.formats.io.shared_cache import SharedCache
from bulkfence.storage import FileInfo, Storage, Store
from bulkfence.storage.at_once import map_at_once
from bulkfence.storage.delta import LOG_FOLDER, entry_name, entry_url, storage_options

_MOST_NEW_ENTRIES = 16
"""For more than this, deltalake reads the log."""


class _Seen(NamedTuple):
    state: DeltaState
    entry: FileInfo
    """That of its version. A table that is made anew has another stamp."""
    asked_at: float
    """The version was the latest at some moment after this one, which is by `time.monotonic`."""


class _Transaction(msgspec.Struct, rename="camel"):
    app_id: str
    version: int


class _Action(msgspec.Struct, rename="camel"):
    """All that bears on a state but its files."""

    txn: _Transaction | None = None
    meta_data: dict[str, msgspec.Raw] | None = None
    protocol: dict[str, msgspec.Raw] | None = None


_seen = SharedCache[tuple[str, str], _Seen](size=2, seconds=60)


def latest_state(storage: Storage, location: str, *, since: float = math.inf) -> DeltaState:
    """The latest version, or with `since`, one that was the latest at some moment after that."""
    store, key, now = storage.at(location), _key(storage, location), time.monotonic()
    if seen := _seen.get(key):
        if seen.asked_at > since:
            return seen.state
        with suppress(OSError, msgspec.DecodeError):  # deltalake says what is wrong
            if later := _caught_up(store, seen, now):
                _seen.put(key, later)
                return later.state
    state = DeltaState(storage, location)
    if entry := store.stat(entry_url(location, state.version)):
        _seen.put(key, _Seen(state, entry, now))
    return state


def recent_state(storage: Storage, location: str) -> DeltaState | None:
    """The version that this process has lately read, which may no longer be the latest. It takes no call to storage."""
    seen = _seen.get(_key(storage, location))
    return seen.state if seen else None


def _caught_up(store: Store, seen: _Seen, now: float) -> _Seen | None:
    """None unless the log is the one that was seen, with at most a few more entries that leave its rules alone."""
    state, location = seen.state, seen.state.location
    names = [entry_name(state.version + ahead) for ahead in range(_MOST_NEW_ENTRIES + 2)]
    first, *later = store.stat_series(f"{location}/{LOG_FOLDER}", names)
    new = list(filter(None, takewhile(bool, later)))
    if first != seen.entry or len(new) > _MOST_NEW_ENTRIES or any(later[len(new) :]):
        return None
    if not new:
        return seen._replace(asked_at=now)

    def bearing_actions(entry: FileInfo) -> list[_Action]:
        actions = msgspec.json.Decoder(_Action).decode_lines(store.read(entry.url))
        return [action for action in actions if action != _Action()]

    actions = [action for found in map_at_once(location, bearing_actions, new) for action in found]
    if any(action.meta_data is not None or action.protocol is not None for action in actions):
        return None
    transactions = {action.txn.app_id: action.txn.version for action in actions if action.txn}
    return _Seen(state.at_later_version(state.version + len(new), transactions), new[-1], now)


def _key(storage: Storage, location: str) -> tuple[str, str]:
    return location, repr(storage_options(storage, location))
