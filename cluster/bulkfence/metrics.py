"""The metrics that the controller serves. docs/monitoring.md lists them."""

import time
from collections import Counter as Tally
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

MOST_TABLES = 200
"""Tables past this many share the label "other"."""
SCRAPED_SECONDS = 70
"""By when Prometheus, which scrapes once a minute by default, has seen a new series."""
_LOADS_KEPT = 1000
_SILENT_SECONDS = 30
_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 600)
_ENGINE_STATES = ("starting", "healthy", "unstable", "terminated")
_LOAD_STATES = ("running", "stopped", "interrupted", "failed", "aborted", "committed", "skipped", "checked")
_ERRORS = (("SQL5104N", ""), ("SQL5105N", ""), ("SQL5197N", ""), ("SQL5199N", "1"), ("SQL5199N", "4"))


@dataclass
class _Load:
    state: str = "running"
    counts: dict[str, int] = field(default_factory=dict)
    heard: float = 0
    advanced: float = 0
    progress: tuple[int, ...] = ()


@dataclass
class _Feed:
    started: float
    process: str
    interval: float
    heard: float
    is_failing: bool


@dataclass
class _Table:
    first_heard: float
    failed_loads: int = 0
    last_rows: float | None = None
    files_left: Mapping[str, int] = field(default_factory=dict)
    feed: _Feed | None = None


class TableMetrics:
    """How each table is being fed: its failed loads, its files that are left over, and the feed that looks for more."""

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}
        self._tables: dict[str, _Table] = {}

    def label(self, name: str) -> str:
        """One for each table, however its name was typed."""
        if len(self._labels) < MOST_TABLES:
            self._labels.setdefault(name.lower(), name)
        label = self._labels.get(name.lower(), "other")
        self._tables.setdefault(label, _Table(first_heard=time.time()))
        return label

    def observe_load(
        self, name: str, state: str, process: str, has_landed: bool, files_left: Mapping[str, int] | None
    ) -> None:
        table = self._tables[self.label(name)]
        if state == "failed":
            table.failed_loads += 1
        if has_landed:
            table.last_rows = time.time()
        if table.feed is None and files_left is not None:  # a feed knows better than a load of some other files
            table.files_left = files_left
        if table.feed and table.feed.process == process:  # a feed does not look while it loads
            table.feed.heard = time.time()

    def observe_look(self, name: str, process: str, interval: float, files_left: Mapping[str, int] | None) -> None:
        table, now = self._tables[self.label(name)], time.time()
        started = table.feed.started if table.feed else now
        table.feed = _Feed(started, process, interval, heard=now, is_failing=files_left is None)
        if files_left is not None:
            table.files_left = files_left

    def observe_stopped_feed(self, name: str) -> None:
        table = self._tables[self.label(name)]
        table.feed, table.files_left = None, {}

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"bulkfence_{name}", meaning, labels=["table", *labels])

        failed = CounterMetricFamily("bulkfence_failed_loads", "Loads that failed.", labels=["table"])
        files = gauge("files", "Files that the last look or load set aside or left waiting.", "state")
        last_rows = gauge("last_rows_timestamp_seconds", "When a load last committed records.")
        started = gauge("feed_start_timestamp_seconds", "When the feed first looked.")
        heard = gauge("feed_last_look_timestamp_seconds", "When the feed last looked, or was last seen loading.")
        interval = gauge("feed_interval_seconds", "The feed's --every.")
        failing = gauge("feed_failing", "1 if the feed's last look failed.")
        for name, table in list(self._tables.items()):  # this runs in the thread of a scrape
            # increase() does not see the value that a series starts with, so a new table's failures have to wait.
            failed.add_metric([name], table.failed_loads if time.time() - table.first_heard > SCRAPED_SECONDS else 0)
            for state in ("set_aside", "waiting"):
                files.add_metric([name, state], table.files_left.get(state, 0))
            if table.last_rows is not None:
                last_rows.add_metric([name], table.last_rows)
            if feed := table.feed:
                started.add_metric([name], feed.started)
                heard.add_metric([name], feed.heard)
                interval.add_metric([name], feed.interval)
                failing.add_metric([name], feed.is_failing)
        yield from (failed, files, last_rows, started, heard, interval, failing)


class Metrics:
    """Every series that an alert takes the increase of starts at zero, or its first event would go unseen."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.tables = TableMetrics()
        self.registry.register(self.tables)
        self._loads: OrderedDict[str, _Load] = OrderedDict()
        self._sinks: dict[str, int] = {}

        self._engines = self._gauge("engines", "Engines by state.", "state")
        self._most_engines = self._gauge("engines_max", "max_engines, added up over the nodes.")
        self._memory = self._gauge("engine_memory_used_bytes", "Private memory of all engines.")
        self._largest = self._gauge("engine_memory_largest_bytes", "Private memory of the fullest engine.")
        self._limit = self._gauge("engine_memory_limit_bytes", "What each engine is allowed.")
        self._queue = self._gauge("queue_depth", "Requests that wait for an engine.")
        self._backlog = self._gauge("backlog_splits", "Splits that loads have still to run.")
        self._states = self._gauge("loads", "The last 1,000 loads by state.", "state")
        self._age = self._gauge("recovery_point_age_seconds", "The longest that a running load has been without one.")
        self._sink_backlog = self._gauge("sink_backlog", "Batches of rejects that sinks are writing.")
        self.replacements = self._counter("engine_replacements", "Engines lost, by cause.", "cause")
        self.errors = self._counter("errors", "Requests that failed for good.", "code", "reason")
        self._rejects = self._counter("rejects", "Rejects of committed loads.", "table", "phase", "name")
        self._totals = {
            "read": self._counter("records_read", "Source records behind recovery points.", "table"),
            "rejected": self._counter("records_rejected", "Those of them that were rejected.", "table"),
            "bytes": self._counter("source_bytes", "Source bytes behind recovery points.", "table"),
        }
        self.queue_wait = self._histogram("queue_wait", "How long requests waited for an engine.")
        self.requests = self._histogram("request_duration", "How long engines took.", "kind")
        self._acknowledgement = self._histogram("sink_acknowledgement", "From sending rejects until they are durable.")
        for cause in ("memory", "crash", "hang", "node"):
            self.replacements.labels(cause)
        for code, reason in _ERRORS:
            self.errors.labels(code, reason)

    def serve(self, host: str, port: int) -> None:
        start_http_server(port, host, self.registry)

    def observe_pool(
        self, states: Sequence[str], most: int, memory: Sequence[int], limit: int, queue: int, backlog: int
    ) -> None:
        for state in _ENGINE_STATES:
            self._engines.labels(state).set(states.count(state))
        values = {
            self._most_engines: most, self._memory: sum(memory), self._largest: max(memory, default=0),
            self._limit: limit, self._queue: queue, self._backlog: backlog,
        }  # fmt: skip
        for gauge, value in values.items():
            gauge.set(value)
        self._refresh_loads()

    def observe_load(
        self, load_id: str, table: str, state: str, counts: Mapping[str, int], rejects: Mapping[tuple[str, str], int]
    ) -> None:
        """`counts` run from the load's very start, so news that is repeated or lost changes no total."""
        load, now = (
            self._loads.setdefault(load_id, _Load(counts=dict(counts) if state == "running" else {})),
            time.time(),
        )
        label = self.tables.label(table)
        for name, total in counts.items():
            self._totals[name].labels(label).inc(max(total - load.counts.get(name, 0), 0))
            load.counts[name] = max(total, load.counts.get(name, 0))
        if state == "committed" != load.state:
            for (phase, name), count in rejects.items():
                self._rejects.labels(label, phase, name).inc(count)
        if load.progress != tuple(counts.values()) or load.state != "running":
            load.progress, load.advanced = tuple(counts.values()), now
        load.state, load.heard = state, now
        while len(self._loads) > _LOADS_KEPT:
            self._loads.popitem(last=False)
        self._refresh_loads()

    def observe_sink(self, sink: str, writing: int, seconds: float | None) -> None:
        self._sinks[sink] = writing
        self._sink_backlog.set(sum(self._sinks.values()))
        if seconds is not None:
            self._acknowledgement.observe(max(seconds, 0))

    def _refresh_loads(self) -> None:
        now = time.time()
        for load in self._loads.values():
            if load.state == "running" and now - load.heard > _SILENT_SECONDS:
                load.state = "interrupted"
        states = Tally(load.state for load in self._loads.values())
        for state in _LOAD_STATES:
            self._states.labels(state).set(states[state])
        self._age.set(max((now - load.advanced for load in self._loads.values() if load.state == "running"), default=0))

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"bulkfence_{name}", meaning, labels, registry=self.registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"bulkfence_{name}_total", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, *labels: str) -> Histogram:
        return Histogram(f"bulkfence_{name}_seconds", meaning, labels, registry=self.registry, buckets=_SECONDS)
