"""A report for people: what happened, did the table change, where are the rejects, what do I type next."""

from __future__ import annotations

import os
from collections import Counter
from typing import TYPE_CHECKING

from bulkfence.display.next_steps import Caller
from bulkfence.display.text import columns, counted, short, visible
from bulkfence.errors import first_few
from bulkfence.sizes import format_size

if TYPE_CHECKING:
    from bulkfence.ledger.file_records import FileState
    from bulkfence.ledger.reports import Cause, Example, LoadRejects, Report
    from bulkfence.tables.obstacles import Obstacle

_FILES_SHOWN = 10
_STATES: dict[FileState, str] = {"loaded": "loaded", "undone": "undone", "set_aside": "set aside", "waiting": "waiting"}
_CAUSES_SHOWN = 8
_VALUE_SHOWN = 40
_NAMES_SHOWN = 5
_OBSTACLES_SHOWN = 20
_SETTLED_BY = {
    "values": "as the values show",
    "other columns": "as other columns show",
    "earlier loads": "as in earlier loads",
    "column type": "since nothing else fits the column",
    "convention": "by convention",
}


def summary(
    report: Report,
    caller: Caller,
    *,
    with_error: bool = True,
    with_stats: bool = False,
    open_rejects_call: str | None = None,
) -> str:
    """The text that ends a load. For an earlier one, whose rejects may be settled by now, give an `open_rejects_call`."""
    causes = [
        [f"{cause.count:,}", cause.error_name, visible(cause.error_field or ""), *_first(cause)]
        for cause in report.causes[:_CAUSES_SHOWN]
    ]
    lines = [_headline(report, with_error), *columns(causes, right=[0], indent="  ")]
    if hidden := report.causes[_CAUSES_SHOWN:]:
        lines.append(f"  and {counted(len(hidden), 'more cause')}: {caller.call('rejects', report.load_id)}")
    created = [visible(line) for line in (report.ddl or "").splitlines()]
    if report.ddl and not report.load_id and report.state == "checked":
        return "\n".join([*created, *(f"-- {note}" for note in _text_columns(report))])
    blocks = [
        created,
        lines,
        [*_rows(report), *_files(report), *_notes(report)],
        _stats(report) if with_stats else [],
        _next_step(report, caller, open_rejects_call),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _headline(report: Report, with_error: bool) -> str:
    table, rejects = visible(report.table), report.input_rejected + report.rejected
    records = (
        f"{report.affected:,} of {counted(report.read, 'record')}"
        if report.affected != report.read
        else counted(report.read, "record")
    )
    rejected = ""
    if rejects:
        rejected = f" {rejects:,} {'was' if rejects == 1 else 'were'} rejected{':' if report.causes else '.'}"
    done = f"{format_size(report.done_bytes)} of {format_size(report.source_bytes)}"
    unchanged = (
        f"Whether table {table} has changed is not known." if report.in_doubt else f"Table {table} has not changed."
    )
    match report.state:
        case "committed" if report.undoes:
            return f"Undid load {report.undoes} in {table}, as load {report.load_id}."
        case "checked" if report.undoes:
            return f"A real run would undo load {report.undoes}. {unchanged}"
        case "skipped" if report.undoes:
            return f"Nothing to do: load {report.undoes} has already been undone."
        case "committed" if report.is_delete:
            return f"Deleted {counted(report.deleted, 'row')} from {table}, as load {report.load_id}."
        case "committed" if report.assume_loaded:
            return f"Table {table} now counts {counted(report.read, 'record')} as loaded. No row was written."
        case "committed":
            return f"Loaded {records} into {table} in {report.seconds:.1f} s.{rejected}"
        case "checked":
            return f"A real run would load {records}. {unchanged}{rejected}"
        case "skipped" if report.resubmits:
            return f"Nothing to load: {table} already has these records."
        case "skipped" if report.is_repeat:
            return f"Nothing was loaded, because load {report.load_id} has already ended. New data needs a new id."
        case "skipped" if report.files or not report.skipped_files:
            return f"Nothing was loaded into {table}{'' if report.files else ', because no file is ready'}."
        case "skipped" if report.undone_files:
            return f"Nothing was loaded into {table}."
        case "skipped":
            files = "this file" if report.skipped_files == 1 else "these files"
            return f"Nothing to load: {table} already has {files}."
        case "running":
            return f"Load {report.load_id} into {table} is running, at {done}.{rejected}"
        case "aborted":
            return f"Load {report.load_id} was aborted. {unchanged}"
        case "failed":
            reason = f": {visible(report.error['message'])}" if report.error and with_error else "."
            return f"{f'Load {report.load_id}' if report.load_id else 'The load'} failed{reason} {unchanged}{rejected}"
    return f"Load {report.load_id} was {report.state} at {done}. {unchanged}{rejected}"


def _rows(report: Report) -> list[str]:
    if report.state not in ("committed", "checked") or report.assume_loaded:
        return []
    counts = {"inserted": report.inserted, "updated": report.updated, "deleted": report.deleted}
    would = "would be " if report.state == "checked" else ""
    parts = [f"{count:,} {would}{what}" for what, count in counts.items() if count]
    return [f"Rows: {', '.join(parts) or 'none changed'}."]


def _files(report: Report) -> list[str]:
    """How many of a load's files had each fate, and why any were left."""
    counts = Counter(file.state for file in report.files)
    would = "would be " if report.state == "checked" else ""
    parts = [f"{counts[state]:,} {would}{words}" for state, words in _STATES.items() if counts[state]]
    if (known := report.skipped_files - report.undone_files) > 0 and (parts or report.undone_files):
        parts.append(f"{known:,} skipped, which the table already has")
    lines = [f"Files: {', '.join(parts)}."] if parts else []
    if report.undone_files:
        lines.append(
            f"Skipped {counted(report.undone_files, 'file')} whose load was undone. To load one again, name the file itself."
        )
    left = sorted(
        (file for file in report.files if file.state in ("set_aside", "waiting")), key=lambda file: file.state
    )
    for file in left[:_FILES_SHOWN]:
        taken = f" after {counted(file.records, 'record')}" if file.records else ""
        cause = visible((file.cause or "").replace(file.source, file.source.rpartition("/")[2]))
        lines.append(f"  {short(file.source)} is {_STATES[file.state]}{taken}. {cause}")
    if len(left) > _FILES_SHOWN:
        lines.append(f"  and {len(left) - _FILES_SHOWN:,} more, which `bulkfence files` lists")
    return lines


def _first(cause: Cause) -> list[str]:
    example = cause.examples[0]
    shown = example.message if cause.error_field is None else "" if example.value is None else _quoted(example.value)
    return [f"first at {place_of(example)}", visible(shown)]


def _quoted(value: str) -> str:
    return f'"{value[:_VALUE_SHOWN]}"...' if len(value) > _VALUE_SHOWN else f'"{value}"'


def place_of(example: Example) -> str:
    name = visible(example.source.rpartition("/")[2])
    return f"{name}:{example.source_line}" if example.source_line else f"{name}, record {example.source_seq}"


def _notes(report: Report) -> list[str]:
    notes = [visible(report.hint)] if report.hint else []
    notes += map(visible, report.warnings)
    if report.cleaned_at and report.causes:
        notes.append(cleaned_away(report))
    if report.foreign_files:
        names = ", ".join(map(short, report.foreign_files[:_NAMES_SHOWN]))
        notes.append(
            f"Left {counted(len(report.foreign_files), 'file')} in place that did not read as the table's: {names}"
        )
    if report.ignored:
        why = "had landed before, or had nothing to change" if report.resubmits else "had nothing to change"
        notes.append(f"Ignored {counted(report.ignored, 'record')} that {why}.")
    if report.resumed_bytes:
        notes.append(f"Resumed: {format_size(report.resumed_bytes)} did not have to be read again.")
    if guesses := _guessed_spellings(report):
        notes.append(guesses)
    if report.title_lines:
        notes.append(f"Skipped {counted(report.title_lines, 'title line')}.")
    if report.multiline_records:
        notes.append(f"{counted(report.multiline_records, 'record')} had line breaks inside quotes.")
    if report.added_columns:
        columns = first_few([visible(f"{name} {type_}") for name, type_ in report.added_columns.items()], most=20)
        notes.append(f"{'Added' if report.state == 'committed' else 'Would add'} for new fields: {columns}")
    if report.left_out_fields:
        names = first_few([visible(name) or "(unnamed)" for name in report.left_out_fields], most=20)
        notes.append(f"Left out, because the table has no such column: {names}")
    return [*notes, *_text_columns(report)]


def cleaned_away(report: Report) -> str:
    return f"The rejects and their bad files were cleaned away on {report.cleaned_at:%Y-%m-%d}."


def _text_columns(report: Report) -> list[str]:
    """Why inferred columns are text. Those with one cause share a line."""
    names: dict[Obstacle, list[str]] = {}
    for name, obstacle in report.text_columns.items():
        names.setdefault(obstacle, []).append(name)
    lines = [
        f"Kept as text: {first_few(found, _NAMES_SHOWN)}, because {obstacle.reason}."
        + (f" To type it, infer a new table with {' or '.join(obstacle.options)}" if obstacle.options else "")
        for obstacle, found in names.items()
    ]
    if hidden := list(names.values())[_OBSTACLES_SHOWN:]:
        lines[_OBSTACLES_SHOWN:] = [
            f"Kept as text: {counted(sum(map(len, hidden)), 'more column')}, which --json names."
        ]
    return list(map(visible, lines))


def _guessed_spellings(report: Report) -> str | None:
    """One line for the spellings that no option gave."""
    names: dict[str, list[str]] = {}
    for column, spellings in report.spellings.items():
        for used in spellings:
            if used.settled_by != "option":
                names.setdefault(f"{used.spelling} ({_SETTLED_BY[used.settled_by]})", []).append(visible(column))
    parts = [f"{first_few(found, _NAMES_SHOWN)}: {how}" for how, found in names.items()]
    return f"Spellings: {'; '.join(parts)}." if parts else None


def _stats(report: Report) -> list[str]:
    if not report.partitions or report.state == "aborted":
        return []
    headings = {
        "Requested": "requested",
        "Applied": "applied",
        "Rejected": "rejected",
        **({"Affected": "affected"} if report.has_effect else {}),
        **({"Ignored": "ignored"} if report.ignored else {}),
        "DistWait(ms)": "dist_wait_ms",
        "PrepareWait(ms)": "prepare_wait_ms",
        "ExecuteWait(ms)": "execute_wait_ms",
    }
    counts = [[getattr(worker, name) for name in headings.values()] for worker in report.partitions]
    labels = [*(str(worker.pno) for worker in report.partitions), "Ctot"]
    rows = [
        [label, *(f"{count:,}" for count in row)]
        for label, row in zip(labels, [*counts, map(sum, zip(*counts, strict=True))], strict=True)
    ]
    return columns([["PNo.", *headings], *rows], right=range(len(headings) + 1))


def _next_step(report: Report, caller: Caller, open_rejects_call: str | None) -> list[str]:
    if report.state == "failed" and not report.source_bytes and not (report.undoes or report.is_delete):  # in planning
        return []
    paths = bad_file_paths(report)
    where = short(os.path.dirname(report.log or "")) + "/"
    resume = f"  {caller.call('resume', report.load_id)}"
    abort = f"  {caller.call('abort', report.load_id)}"
    if report.in_doubt:
        return ["Its commit may have gone through. To find out, and to finish the load if not:", resume]
    if report.state in ("stopped", "interrupted"):
        return ["To go on:", resume]
    if report.state == "failed" and report.is_dry_run:
        rejects = f"The rejects are in {where}. " if paths else ""
        return [f"{rejects}This was a dry run. Once the cause is mended, run it again."]
    if report.state == "failed" and report.error and report.error["code"] == "REJECT_LIMIT":
        return [
            f"The rejects are in {where}. Correct the source and load it again, or accept them:",
            f"  {caller.call('resume', report.load_id, max_rejects='unlimited')}",
        ]
    if report.state == "failed" and report.error and report.error["code"] == "REFUSED":
        return ["Load again as the message says. To delete what this load left:", abort]
    if report.state == "failed":
        return ["Once the cause is mended:", resume, "Or, to give this load up:", abort]
    if report.state == "committed" and paths and open_rejects_call:
        return [f"The rejects are in {where}. To see which are still open:", f"  {open_rejects_call}"]
    if report.state == "committed" and paths:
        if os.path.dirname(paths[0]) != os.path.dirname(report.log or ""):
            where += "*/"  # a folder for each source
        return [f"Correct the files in {where}, then:", f"  {caller.call('resubmit', report.load_id, files=True)}"]
    return [f"The rejects are in {where}."] if paths else []


def bad_file_paths(report: Report | LoadRejects) -> list[str]:
    return [path for files in report.bad_files for path in (files.input_bad, files.sql_bad) if path]
