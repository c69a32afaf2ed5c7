"""Tells the home and the controller that a load's driver is alive, and the controller how loads and feeds fare."""

import os
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from bulkfence.engines.client import EngineClient, Pool
from bulkfence.engines.messages import LoadNews, LookNews
from bulkfence.errors import Error
from bulkfence.ledger.home import new_id
from bulkfence.ledger.journal import Journal
from bulkfence.ledger.reports import Report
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
    engines.tell_of_load(_news_of(engines.home.url, report, splits_left))


def run_and_publish(load: Callable[[], Report], table: str, connected: Callable[[], Pool | None]) -> Report:
    """Run a load, and publish an end that it comes to without a driver. No cluster is started for the sake of that."""

    def tell(report: Report) -> None:
        if pool := connected():
            pool.cluster.tell_of_load(report.load_id, _news_of(pool.home.url, report, splits_left=0), can_move=False)

    try:
        report = load()
    except (Error, OSError) as error:
        if not (isinstance(error, Error) and error.report):  # a driver's failure has a report, and is published
            tell(Report(new_id(), table, "failed", "", datetime.now(UTC)))
        raise
    if report.state == "skipped" and not report.is_repeat and (report.load_id or report.files):
        tell(report)
    return report


def publish_look(pool: Pool, table: str, interval: float, outcome: Report | Error) -> None:
    """Tell the controller that a feed has looked, whatever came of it. This does not wait for an answer."""
    files_left = None if isinstance(outcome, Error) or outcome.state == "failed" else _files_left(outcome)
    pool.cluster.tell_of_look(LookNews(table, _this_process(), interval, files_left))


def publish_stopped_feed(pool: Pool, table: str) -> None:
    """Tell the controller that a feed was stopped on purpose, so that no alert misses it."""
    pool.cluster.tell_of_stopped_feed(table)


def _news_of(home_url: str, report: Report, splits_left: int) -> LoadNews:
    rejects = Counter[tuple[str, str]]()
    for cause in report.causes:
        phase = _PHASE_OF_ERROR_TABLE[CODES[Fault[cause.error_name]].error_table]
        rejects[phase, cause.error_name] += cause.count
    # An INSERT, a resubmit or an undo has not looked at the files that earlier loads left.
    has_looked = (report.files or report.skipped_files) and not (report.resubmits or report.undoes)
    return LoadNews(
        load=f"{home_url} {report.load_id}",
        table=report.table,
        state=report.state,
        totals={"read": report.read, "rejected": report.input_rejected + report.rejected, "bytes": report.done_bytes},
        rejects=rejects,
        splits_left=splits_left,
        process=_this_process(),
        has_landed=report.state == "committed" and report.affected > 0,
        files_left=_files_left(report) if has_looked and report.state in ("committed", "skipped") else None,
    )


def _files_left(report: Report) -> dict[str, int]:
    return dict(Counter(file.state for file in report.files if file.state in ("set_aside", "waiting")))


def _this_process() -> str:
    return f"{socket.gethostname()} {os.getpid()}"
