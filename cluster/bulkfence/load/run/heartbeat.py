"""Tells the home and the controller that a load's driver is alive, whatever the driver is waiting for."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from bulkfence.engines.client import EngineClient
from bulkfence.engines.messages import LoadNews
from bulkfence.ledger.journal import Journal
from bulkfence.ledger.records import Report
from bulkfence.tables.faults import CODES, Fault

_SECONDS = 1
_PHASE_OF_ERROR_TABLE = {1: "acquisition", 2: "application"}


@contextmanager
def beating(engines: EngineClient, journal: Journal, progress: Callable[[], tuple[Report, int]]) -> Iterator[None]:
    """Beat once a second, from a thread. `progress` gives the report so far, and about how many splits are left."""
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
    """Give the controller a load's counts, for the metrics."""
    rejects = Counter[tuple[str, str]]()
    for cause in report.causes:
        phase = _PHASE_OF_ERROR_TABLE[CODES[Fault[cause.error_name]].error_table]
        rejects[phase, cause.error_name] += cause.count
    news = LoadNews(
        load=f"{engines.home.url} {report.load_id}",
        table=report.table,
        state=report.state,
        totals={"read": report.read, "rejected": report.input_rejected + report.rejected, "bytes": report.done_bytes},
        rejects=rejects,
        splits_left=splits_left,
    )
    engines.tell_of_load(news)
