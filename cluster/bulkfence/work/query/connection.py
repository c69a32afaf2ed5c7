"""The DuckDB of one query: its share of the engine, its folder to spill to, and the files that it may open."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from duckdb import DuckDBPyConnection

from bulkfence.sizes import MIB
from bulkfence.tables.filters import lock, unlocked_sandbox
from bulkfence.tables.types import string_literal

_ENGINE_ITSELF = 256 * MIB
_MEMORY_PER_THREAD = 96 * MIB
_SPILL_PREFIX = "bulkfence-spill-"
_preparing = ThreadPoolExecutor(1, "connect")
_spare: list[Future[DuckDBPyConnection]] = []


def memory_share(engine_memory: int, queries: int) -> int:
    """What a query may hold before it spills. There is always room for another request beside it."""
    return max((engine_memory - _ENGINE_ITSELF) // max(queries, 2), 32 * MIB)


def new_connection() -> DuckDBPyConnection:
    """One that no query has used."""
    try:
        return _spare.pop().result()
    except IndexError:
        return _connect()


def prepare_connection() -> None:
    """Has the next one made meanwhile, since that takes longer than a small query."""
    if not _spare:
        with suppress(RuntimeError):  # the process is ending
            _spare.append(_preparing.submit(_connect))


def _connect() -> DuckDBPyConnection:
    connection = unlocked_sandbox(threads=1, async_threads=0)
    connection.execute("SET parquet_metadata_cache = true")
    return connection


def confine(connection: DuckDBPyConnection, paths: Iterable[str], spill: str, memory: int, most_threads: int) -> None:
    """After this, the connection opens no other files, and no setting can be changed."""
    threads = max(min(most_threads, os.cpu_count() or 1, memory // _MEMORY_PER_THREAD), 1)
    connection.execute(
        f"SET threads = {threads}; SET memory_limit = '{memory}B'; SET temp_directory = {string_literal(spill)}; "
        f"SET max_temp_directory_size = '{shutil.disk_usage(spill).free // 2}B'; "
        f"SET allowed_paths = [{', '.join(map(string_literal, paths))}]"
    )
    lock(connection)


@contextmanager
def spill_folder() -> Iterator[str]:
    """A temporary folder that is locked while it is in use. This also deletes those that dead engines have left."""
    for left in Path(tempfile.gettempdir()).glob(f"{_SPILL_PREFIX}*"):
        with suppress(OSError), _locked(left):
            shutil.rmtree(left)
    made = Path(tempfile.mkdtemp(prefix="bulkfence-"))
    folder = made.with_name(_SPILL_PREFIX + made.name.removeprefix("bulkfence-"))
    with _locked(made):
        made.rename(folder)  # only now, or another engine could take it for a dead one's
        try:
            yield str(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
