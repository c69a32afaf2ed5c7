"""What happened to files, for people."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from bulkfence.cli.output import columns, counted, short, visible
from bulkfence.ledger.file_records import FileState
from bulkfence.ledger.reports import Report
from bulkfence.sizes import format_size

_MOST_SHOWN = 10
_STATES: dict[FileState, str] = {"loaded": "loaded", "undone": "undone", "set_aside": "set aside", "waiting": "waiting"}


def file_lines(report: Report) -> list[str]:
    """How many of a load's files had each fate, and why any were left."""
    counts = Counter(file.state for file in report.files)
    would = "would be " if report.state == "checked" else ""
    parts = [f"{counts[state]:,} {would}{words}" for state, words in _STATES.items() if counts[state]]
    if report.skipped_files and parts:
        parts.append(f"{report.skipped_files:,} skipped, which the table already has")
    lines = [f"Files: {', '.join(parts)}."] if parts else []
    left = sorted(
        (file for file in report.files if file.state in ("set_aside", "waiting")), key=lambda file: file.state
    )
    for file in left[:_MOST_SHOWN]:
        taken = f" after {counted(file.records, 'record')}" if file.records else ""
        cause = visible((file.cause or "").replace(file.source, file.source.rpartition("/")[2]))
        lines.append(f"  {short(file.source)} is {_STATES[file.state]}{taken}. {cause}")
    if len(left) > _MOST_SHOWN:
        lines.append(f"  and {len(left) - _MOST_SHOWN:,} more, which `bulkfence files` lists")
    return lines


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
