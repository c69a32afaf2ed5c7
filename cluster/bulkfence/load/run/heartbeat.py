"""Tells the home and the controller that a load's driver is alive, whatever the driver is waiting for."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from bulkfence.engines.client import EngineClient
from bulkfence.ledger.journal import Journal
from bulkfence.ledger.records import Report
from bulkfence.tables.faults import CODES, Fault

_SECONDS = 1


@contextmanager
def beating(engines: EngineClient, journal: Journal, progress: Callable[[], tuple[Report, int]]) -> Iterator[None]:
    """`progress` gives the report so far, and about how many splits are left."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_SECONDS):
            with suppress(OSError):  # the driver will meet the same trouble, and report it
                journal.beat()
            publish(engines, *progress())

    publish(engines, *progress())
    thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def publish(engines: EngineClient, report: Report, splits_left: int = 0) -> None:
    counts = {"read": report.read, "rejected": report.input_rejected + report.rejected, "bytes": report.done_bytes}
    rejects: dict[tuple[str, str], int] = {}
    for cause in report.causes:
        key = ("acquisition", "application")[CODES[Fault[cause.error_name]].error_table - 1], cause.error_name
        rejects[key] = rejects.get(key, 0) + cause.count
    engines.tell_of_load(
        splits_left, f"{engines.home.url} {report.load_id}", report.table, report.state, counts, rejects
    )
