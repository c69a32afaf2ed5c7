"""--every: looks at the sources again and again, and loads what is new."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from bulkfence.engines.client import Pool
from bulkfence.errors import Error, Refused
from bulkfence.ledger.home import Home
from bulkfence.ledger.log import storage_failure
from bulkfence.ledger.plans import FileFault, Setbacks
from bulkfence.ledger.reports import Report
from bulkfence.load.job.durations import parse_duration
from bulkfence.load.job.job_file import Job
from bulkfence.load.job.packed_sources import opened_up
from bulkfence.load.job.sources import IN_MEMORY, STANDARD_INPUT, Listing, Unlistable, list_sources
from bulkfence.load.run.heartbeat import publish_look, publish_stopped_feed
from bulkfence.load.run.watch import Watch

RETRY_SECONDS = 300
"""The longest that a file error or a failure stands before the same files are tried again."""


def interval_of(job: Job) -> float:
    """The seconds between looks. Refuses the options that make no sense in a feed."""
    unfit = {
        "a replace": job.spec().mode == "replace",
        "force": job.force,
        "load_id": job.load_id,
        "dry_run": job.dry_run,
        "standard input": STANDARD_INPUT in job.sources,
        "a DataFrame or an Arrow stream": IN_MEMORY in job.sources,
    }
    if given := [name for name, is_given in unfit.items() if is_given]:
        raise Refused(
            f"every loads only what is new, each time in a load of its own, so it does not go with {given[0]}."
        )
    seconds = parse_duration(job.every or "", "every")
    if seconds <= 0:
        raise Refused("every cannot be 0. Give the time between two looks, such as 30s.")
    return seconds


class Feed:
    """Only a fault in the command itself ends a feed. After any other failure it tries again."""

    def __init__(self, home: Home, job: Job, watch: Watch, load: Callable[[Listing, Setbacks], Report]) -> None:
        self._home, self._job, self._watch, self._load = home, job, watch, load
        self._seconds = interval_of(job)
        self._set_aside: dict[str, tuple[FileFault, float]] = {}
        """By URL, each file error and when it was met."""
        self._last: Report | None = None
        self._failed_listing, self._failures, self._retry_at = "", 0, 0.0

    def run(self, pool: Pool) -> Report:
        """Until the watch is stopped. Returns the report of the last look."""
        try:
            report = self._look_until_stopped(pool)
        except KeyboardInterrupt:
            publish_stopped_feed(pool, self._job.into)
            raise
        publish_stopped_feed(pool, self._job.into)
        return report

    def _look_until_stopped(self, pool: Pool) -> Report:
        while True:
            began = time.monotonic()
            report = self._look()
            self._watch.phase = "waiting"
            publish_look(pool, report.table, self._seconds, report)
            if self._is_news(report):
                self._watch.on_round(report)
            self._last = report
            if report.state == "stopped" or self._watch.stop.wait(max(began + self._seconds - time.monotonic(), 0)):
                return report

    def _look(self) -> Report:
        listing = None
        try:
            listing = list_sources(self._home.storage, self._job.sources, exclude=self._job.exclude, may_be_empty=True)
            listing = opened_up(self._home.storage, listing, self._job)
            is_too_soon = self._failures > 0 and time.monotonic() < self._retry_at
            if self._last and is_too_soon and listing.digest() == self._failed_listing:
                return self._last
            report = self._load(listing, self._known_faults(listing))
        except (Error, OSError) as cause:
            error = cause if isinstance(cause, Error) else storage_failure(self._home, cause, "looking for new files")
            if (
                self._last is None
                and isinstance(error, Refused)
                and not (error.source or isinstance(error, Unlistable))
            ):
                raise
            self._failed_listing, self._failures = listing.digest() if listing else "", self._failures + 1
            self._retry_at = time.monotonic() + min(self._seconds * 2 ** min(self._failures, 32), RETRY_SECONDS)
            return error.report or Report("", self._job.into, "failed", "", datetime.now(UTC), error=error.to_json())
        self._failures = 0
        self._note_faults(listing, report)
        return report

    def _known_faults(self, listing: Listing) -> Setbacks:
        """The files that were set aside a moment ago and are still the same. Reading them at each look would be a waste."""
        if self._set_aside:
            stamps, oldest = {file.url: file.stamp for file in listing.files}, time.monotonic() - RETRY_SECONDS
            self._set_aside = {
                url: (fault, at)
                for url, (fault, at) in self._set_aside.items()
                if stamps.get(url) == fault.stamp and at > oldest
            }
        return Setbacks({url: fault for url, (fault, _) in self._set_aside.items()})

    def _note_faults(self, listing: Listing, report: Report) -> None:
        causes = {file.source: file.cause or "" for file in report.files if file.state == "set_aside"}
        for file in listing.files if causes else ():
            if file.url in causes:
                self._set_aside.setdefault(file.url, (FileFault(file.stamp, causes[file.url]), time.monotonic()))

    def _is_news(self, report: Report) -> bool:
        """Whether a look has done or found anything that the one before did not."""
        last = self._last
        if last is None or report.state in ("committed", "stopped"):
            return True
        return _trouble_in(report) != _trouble_in(last)


def _trouble_in(report: Report) -> object:
    files = [(file.source, file.state, file.cause) for file in report.files if file.state != "loaded"]
    return files, report.error["message"] if report.error else None
