"""Writes the Grafana dashboards: uv run python dashboards/generate.py"""

from pathlib import Path

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import DataSourceRef

SOURCE = DataSourceRef(type_val="prometheus", uid="${source}")


def panel(kind, title: str, description: str, unit: str, queries: dict[str, str]):
    """`queries` are by legend."""
    built = kind.Panel().title(title).description(description).unit(unit).min(0).datasource(SOURCE)
    for letter, (legend, query) in zip("ABCD", queries.items(), strict=False):
        built.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend))
    return built.span(6).height(4) if kind is stat else built.span(12).height(8)


def rate(metric: str, by: str) -> str:
    return f"sum by ({by}) (rate(bulkfence_{metric}_total[$__rate_interval]))"


def increase(metric: str, by: str = "", over: str = "$__rate_interval") -> str:
    return f"sum by ({by}) (increase(bulkfence_{metric}_total[{over}]))"


def slowest(metric: str, by: str = "") -> str:
    buckets = f"sum by (le{', ' * bool(by)}{by}) (rate(bulkfence_{metric}_seconds_bucket[$__rate_interval]))"
    return f"histogram_quantile(0.95, {buckets})"


ENGINES = [
    panel(stat, "Healthy engines", "Engines that take requests.", "short", {"": 'bulkfence_engines{state="healthy"}'}),
    panel(stat, "Room for replacements", "At 0 with no healthy engine, new work gets reason 4.", "short",
          {"": "sum(bulkfence_engines_max) - sum(bulkfence_engines)"}),
    panel(stat, "Fullest engine", "Its share of engine_memory.", "percentunit",
          {"": "max(bulkfence_engine_memory_largest_bytes) / max(bulkfence_engine_memory_limit_bytes)"}),
    panel(stat, "Engines lost", "Over the time shown.", "short", {"": increase("engine_replacements", over="$__range")}),
    panel(timeseries, "Engines by state", "A terminated engine counts until it has cooled down.", "short",
          {"{{state}}": "bulkfence_engines", "maximum": "bulkfence_engines_max"}),
    panel(timeseries, "Memory", "Private memory, without Ray's object store.", "bytes",
          {"fullest engine": "bulkfence_engine_memory_largest_bytes", "limit of each": "bulkfence_engine_memory_limit_bytes",
           "all engines": "bulkfence_engine_memory_used_bytes"}),
    panel(timeseries, "Replacements by cause", "Each has an entry for `bulkfence log`.", "short",
          {"{{cause}}": increase("engine_replacements", "cause")}),
    panel(timeseries, "Errors by code and reason", "Requests that failed for good.", "short",
          {"{{code}} {{reason}}": increase("errors", "code, reason")}),
    panel(timeseries, "Waiting work", "Requests that wait for an engine, and splits not yet asked for.", "short",
          {"queue": "bulkfence_queue_depth", "backlog": "bulkfence_backlog_splits"}),
    panel(timeseries, "Latency, 95th percentile", "In an engine by kind of request, and in the queue.", "s",
          {"{{kind}}": slowest("request_duration", "kind"), "queue": slowest("queue_wait")}),
]  # fmt: skip

LOADS = [
    panel(stat, "Running", "Loads whose drivers are alive.", "short", {"": 'bulkfence_loads{state="running"}'}),
    panel(stat, "Waiting to be resumed", "Failed, stopped or interrupted.", "short",
          {"": 'sum(bulkfence_loads{state=~"failed|stopped|interrupted"})'}),
    panel(stat, "Records read", "Over the time shown.", "short", {"": increase("records_read", over="$__range")}),
    panel(stat, "Records rejected", "Over the time shown.", "short", {"": increase("records_rejected", over="$__range")}),
    panel(timeseries, "Records a second", "Behind recovery points.", "short", {"{{table}}": rate("records_read", "table")}),
    panel(timeseries, "Source bytes a second", "As stored.", "Bps", {"{{table}}": rate("source_bytes", "table")}),
    panel(timeseries, "Share rejected", "Of the records read.", "percentunit",
          {"{{table}}": f"{rate('records_rejected', 'table')} / ({rate('records_read', 'table')} > 0)"}),
    panel(timeseries, "Rejects by cause", "Counted when a load commits.", "short",
          {"{{table}} {{phase}} {{name}}": "sum by (table, phase, name) (bulkfence_rejects_total)"}),
    panel(timeseries, "Loads by state", "Of the last 1,000.", "short", {"{{state}}": "bulkfence_loads"}),
    panel(timeseries, "Age of the last recovery point", "Of the running load that has gone longest without one.", "s",
          {"age": "bulkfence_recovery_point_age_seconds"}),
    panel(timeseries, "Sink acknowledgement, 95th percentile", "From sending rejects until they are durable.", "s",
          {"latency": slowest("sink_acknowledgement")}),
    panel(timeseries, "Sink backlog", "Batches of rejects being written.", "short", {"batches": "bulkfence_sink_backlog"}),
]  # fmt: skip

FEEDS = [
    panel(stat, "Feeds", "Those that run, or that died without being stopped.", "short",
          {"": "count(bulkfence_feed_interval_seconds) or vector(0)"}),
    panel(stat, "Failing feeds", "Their last look failed.", "short", {"": "sum(bulkfence_feed_failing) or vector(0)"}),
    panel(stat, "Files set aside", "`bulkfence files TABLE` has the causes.", "short",
          {"": 'sum(bulkfence_files{state="set_aside"})'}),
    panel(stat, "Failed loads", "Over the time shown.", "short", {"": increase("failed_loads", over="$__range")}),
    panel(timeseries, "Files left over", "Set aside or waiting.", "short", {"{{table}} {{state}}": "bulkfence_files"}),
    panel(timeseries, "Failed loads by table", "Those that failed while they were planned too.", "short",
          {"{{table}}": increase("failed_loads", "table")}),
    panel(timeseries, "Time since the last rows", "It climbs when the sender is silent.", "s",
          {"{{table}}": "time() - bulkfence_last_rows_timestamp_seconds"}),
    panel(timeseries, "Time since the last look", "It climbs when the feed's process has died.", "s",
          {"{{table}}": "time() - bulkfence_feed_last_look_timestamp_seconds"}),
]  # fmt: skip


def dashboards() -> dict[str, str]:
    """JSON by file name."""
    files = {}
    boards = ("engines", "Engine (FMP) health", ENGINES), ("loads", "Loads", LOADS), ("feeds", "Feeds", FEEDS)
    for name, title, panels in boards:
        board = dashboard.Dashboard(f"bulkfence: {title}").uid(f"bulkfence-{name}").tags(["bulkfence"]).refresh("10s")
        board.time("now-1h", "now").with_variable(
            dashboard.DatasourceVariable("source").label("Prometheus").type("prometheus")
        )
        for built in panels:
            board.with_panel(built)
        files[f"{name}.json"] = JSONEncoder(sort_keys=True, indent=2).encode(board.build()) + "\n"
    return files


if __name__ == "__main__":
    for file, text in dashboards().items():
        (Path(__file__).parent / "grafana" / file).write_text(text)
