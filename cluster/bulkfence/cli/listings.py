"""Loads, files, rejects, engines and log entries, as lists for people."""

from collections.abc import Mapping, Sequence
from typing import Any

from bulkfence.display.next_steps import Caller
from bulkfence.display.summary import bad_file_paths, cleaned_away, place_of
from bulkfence.display.text import columns, counted, short, visible
from bulkfence.engines.messages import EngineInfo
from bulkfence.ledger.log import LogEntry
from bulkfence.ledger.reports import Cause, OpenRejects, Report
from bulkfence.load.job.sources import IN_MEMORY, STANDARD_INPUT
from bulkfence.sizes import format_size

_SOURCE_WIDTH = 40
_UNNAMED_SOURCES = {IN_MEMORY: "(from Python)", STANDARD_INPUT: "(standard input)"}


def load_listing(reports: Sequence[Report]) -> str:
    """A failed load has its cause on a line of its own."""
    rows = [
        [
            report.load_id,
            visible(report.table),
            report.mode or "",
            report.state,
            f"{report.started_at:%Y-%m-%d %H:%M:%S}",
            f"{report.read:,}",
            f"{report.affected:,}" if report.state == "committed" else "-",
            f"{report.input_rejected + report.rejected:,}",
            _source(report),
        ]
        for report in reports
    ]
    headings = ["Load", "Table", "Mode", "State", "Started (UTC)", "Read", "Affected", "Rejects", "Source"]
    heading, *lines = columns([headings, *rows], right=[5, 6, 7])
    causes = [f"\n  {visible(report.error['message'])}" if report.error else "" for report in reports]
    return "\n".join([heading, *(line + cause for line, cause in zip(lines, causes, strict=True))])


def _source(report: Report) -> str:
    if report.undoes or report.resubmits:
        return f"load {report.undoes}" if report.undoes else f"rejects of {report.resubmits}"
    if not report.sources:
        return "(statement)" if report.is_delete else "(rows)"
    first = _UNNAMED_SOURCES.get(report.sources[0]) or short(report.sources[0])
    if len(first) > _SOURCE_WIDTH:
        first = f"...{first[3 - _SOURCE_WIDTH :]}"
    return f"{first} and more" if report.sources[1:] else first


def file_listing(files: Sequence[Mapping[str, Any]]) -> str:
    rows = [
        [
            short(file["source"]),
            file["state"],
            file["load_id"],
            f"{file['loaded_at']:%Y-%m-%d %H:%M:%S}" if file["loaded_at"] else "",
            format_size(file["bytes"]),
            f"{file['records']:,}",
            "" if file["rejected"] is None else f"{file['rejected']:,}",
            visible(file["cause"] or ""),
        ]
        for file in files
    ]
    headings = ["File", "State", "Load", "Loaded (UTC)", "Size", "Records", "Rejected", "Cause"]
    return "\n".join(columns([headings, *rows], right=[4, 5, 6])) if rows else "There are no such files."


def reject_listing(report: Report) -> str:
    rejects = report.input_rejected + report.rejected
    if not report.causes:
        pending = f"{counted(rejects, 'reject')} so far, which will be listed once it ends"
        return f"Load {report.load_id} has {pending if rejects and report.state != 'aborted' else 'no rejects'}."
    lines = _causes_with_examples(report.causes)
    if report.cleaned_at:
        return "\n".join([*lines, "", cleaned_away(report)])
    return "\n".join(
        [
            *lines,
            "",
            "Bad files:",
            *(f"  {short(path)}" for path in bad_file_paths(report)),
            f"Log: {short(report.log or '')}",
        ]
    )


def open_reject_listing(rejects: OpenRejects, caller: Caller) -> str:
    left_out = [
        f"Load {load_id} is left out: its folder is in another home, or was deleted."
        for load_id in rejects.missing_loads
    ]
    if not rejects.causes:
        where = " in this home" if left_out else ""
        return "\n".join([f"Table {visible(rejects.table)} has no open rejects{where}.", *left_out])
    lines = [*_causes_with_examples(rejects.causes), ""]
    for load in rejects.loads:
        lines.append(f"Load {load.load_id} has {counted(load.input_rejected + load.rejected, 'open reject')} in:")
        lines += [f"  {short(path)}" for path in bad_file_paths(load)]
    return "\n".join(
        [*lines, *left_out, "", "Correct a load's files, then:", f"  {caller.call('resubmit', 'LOAD_ID', files=True)}"]
    )


def _causes_with_examples(causes: Sequence[Cause]) -> list[str]:
    lines = []
    for cause in causes:
        column = f" in {visible(cause.error_field)}" if cause.error_field else ""
        lines.append(f"{cause.count:,} {cause.error_name} ({cause.error_code}){column}")
        lines += columns([[place_of(example), visible(example.message)] for example in cause.examples], indent="  ")
    return lines


def engine_listing(engines: Sequence[EngineInfo]) -> str:
    rows = [
        [
            engine.id,
            engine.node[:8],
            str(engine.pid or ""),
            engine.state,
            f"{format_size(engine.memory_bytes)} of {format_size(engine.memory_limit_bytes)}",
            str(engine.open_requests),
        ]
        for engine in engines
    ]
    return "\n".join(columns([["Engine", "Node", "Pid", "State", "Memory", "Requests"], *rows], [2, 4, 5]))


def log_listing(entries: Sequence[LogEntry]) -> str:
    rows = [[entry.log_id, f"{entry.at:%Y-%m-%d %H:%M:%S}", entry.code, visible(entry.cause)] for entry in entries]
    return "\n".join(columns([["Entry", "Time (UTC)", "Code", "Cause"], *rows]))


def log_entry(entry: LogEntry) -> str:
    names = ("log_id", "at", "code", "cause", "request", "engine", "node", "pid")
    facts = [[name, visible(str(value))] for name in names if (value := getattr(entry, name)) is not None]
    return "\n".join([*columns(facts), "", *map(visible, entry.traceback.splitlines())]).rstrip()
