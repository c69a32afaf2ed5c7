"""The log entries that error messages point to."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from traceback import format_exception

from msgspec import Struct

from bulkfence.errors import AccessFailed, Refused
from bulkfence.ledger import codec
from bulkfence.ledger.home import Home, new_id
from bulkfence.sizes import require_count
from bulkfence.storage import describe


class LogEntry(Struct, frozen=True):
    log_id: str
    at: datetime
    code: str
    cause: str
    traceback: str
    request: str
    engine: str | None = None
    node: str | None = None
    pid: int | None = None


def write_log(
    home: Home,
    code: str,
    cause: str,
    traceback: str,
    request: str,
    engine: str | None = None,
    node: str | None = None,
    pid: int | None = None,
) -> str | None:
    """Returns the entry's id, or None if the home cannot be written: that must not hide the first failure."""
    cause, traceback, request = map(home.storage.redact, (cause, traceback, request))
    entry = LogEntry(new_id(), datetime.now(UTC), code, cause, traceback, request, engine, node, pid)
    try:
        home.store.write(log_url(home, entry.log_id), codec.encode(entry))
    except OSError:
        return None
    return entry.log_id


def storage_failure(home: Home, cause: OSError, request: str) -> AccessFailed:
    message = home.storage.redact(f"Storage failed at {describe(cause)}.")
    trace = "".join(format_exception(cause))
    return AccessFailed(message, log_id=write_log(home, AccessFailed.code, message, trace, request))


def log_url(home: Home, log_id: str) -> str:
    return f"{home.url}/log/{log_id}.json"


def read_log(home: Home, log_id: str) -> LogEntry:
    url = log_url(home, log_id)
    if not re.fullmatch(r"[\w-]+", log_id) or not home.store.stat(url):
        if log_id in home.store.names(f"{home.url}/loads"):
            raise Refused(
                f"{log_id} is a load, and not a log entry. To see how it went: bulkfence status {log_id}. "
                f"To see its rejects: bulkfence rejects {log_id}"
            )
        raise Refused(f"There is no log entry {log_id} in {home.url}. To list the entries, run: bulkfence log")
    return codec.load(home.store, url, LogEntry)


def stored_log_ids(home: Home) -> list[str]:
    return [name.removesuffix(".json") for name in home.store.names(f"{home.url}/log") if name.endswith(".json")]


def latest_log_entries(home: Home, limit: int | None) -> list[LogEntry]:
    """Newest first. One that is damaged, or is cleaned away meanwhile, is left out."""
    require_count(limit, "limit")

    def read(url: str) -> LogEntry | None:
        with suppress(FileNotFoundError, codec.Damaged):
            return codec.load(home.store, url, LogEntry)
        return None

    ids = sorted(stored_log_ids(home), reverse=True)
    if limit and len(ids) > limit:  # ids tell only the second, so all of the last one's entries are read
        ids = [log_id for log_id in ids if log_id >= ids[limit - 1].rpartition("-")[0]]
    entries = filter(None, home.read_all(read, (log_url(home, log_id) for log_id in ids)))
    return sorted(entries, key=lambda entry: entry.at, reverse=True)[:limit]
