"""The `bulkfence` command. Each subcommand converts its arguments and calls the client's method."""

import functools
import io
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import click

from bulkfence.cli import output
from bulkfence.cli.files import file_listing
from bulkfence.cli.flags import SETTINGS, LazyCommand, common_flags, engine_flags, load_flags
from bulkfence.cli.optimize import optimize_summary
from bulkfence.cli.output import columns, visible
from bulkfence.cli.progress import watching
from bulkfence.cli.rows import print_result, print_rows_csv, print_rows_json
from bulkfence.cli.summary import load_listing, open_reject_listing, reject_listing, round_summary, summary
from bulkfence.client import Database, connect, read_text
from bulkfence.errors import Error, Refused, Stopped
from bulkfence.ledger.reports import Report
from bulkfence.sizes import format_size

_EXIT_STATUS = {"failed": 1, "aborted": 1, "stopped": 3, "interrupted": 3}
_FILES_SET_ASIDE = 4


@dataclass
class Session:
    """One run of a command: its connection, and how it prints."""

    db: Database
    as_json: bool
    home_words: list[str]

    def show(self, value: object, for_people: Callable[[], str]) -> None:
        if self.as_json:
            output.print_json(value)
        else:
            print(for_people())

    def show_report(self, report: Report) -> int:
        """Prints a load's report, and returns the exit status that the load had."""
        self.show(report, lambda: summary(report, self.home_words))
        has_set_aside = any(file.state == "set_aside" for file in report.files)
        return _EXIT_STATUS.get(report.state, _FILES_SET_ASIDE if has_set_aside else 0)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="bulkfence")
def bulkfence() -> None:
    """Load files into tables. Every record lands exactly once, in the table or in the rejects."""


def _command(
    group: click.Group = bulkfence, *flag_sets: Callable[[], list[click.Parameter]], name: str | None = None
) -> Callable[[Callable[..., int | None]], click.Command]:
    """Makes a function a subcommand with these flags. It is given a `Session` in place of the common ones."""

    def more_flags() -> list[click.Parameter]:
        return [flag for flags in (*flag_sets, common_flags) for flag in flags()]

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def run(home: str | None, json: bool, address: str | None = None, **values: Any) -> int:
            settings = {setting.name: values.pop(setting.name, None) for setting in SETTINGS}
            with connect(home, address=address, **settings) as db:
                session = Session(db, json, ["--home", home] if home else [])
                try:
                    return function(session, **values) or 0
                except Error as error:
                    report = error.report
                    if report is None:
                        raise
                    _complain(str(error))
                    session.show(report, lambda: summary(report, session.home_words, with_error=False))
                    return error.exit_status

        command: click.Command = group.command(name, cls=LazyCommand, more_flags=more_flags)(run)
        return command

    return decorate


@_command(bulkfence, load_flags, engine_flags)
@click.argument("sources", nargs=-1)
@click.option("--into", metavar="TABLE", help="The table to load.")
@click.option("--job", metavar="FILE", help="A job file. Flags override its keys.")
def load(session: Session, sources: tuple[str, ...], into: str | None, **options: Any) -> int:
    """Load files, folders or globs, local or on S3.

    Example: bulkfence load 'feeds/*.csv.gz' --into orders --ddl orders.sql
    """
    given = {name: value for name, value in options.items() if value != ()}
    rounds = 0

    def show_round(report: Report) -> None:
        nonlocal rounds
        rounds += 1
        session.show(report, lambda: round_summary(report, session.home_words))
        sys.stdout.flush()

    with watching(show_round) as watch:
        report = session.db.load(*sources, into=into, watch=watch, **given)
    if rounds:  # a feed, which has shown its reports
        return _EXIT_STATUS["stopped"] if report.state == "stopped" else 0
    return session.show_report(report)


@_command(bulkfence, engine_flags)
@click.argument("statements", required=False)
@click.option("-f", "--file", metavar="FILE", help="Read the statements from a file, or from standard input with -.")
@click.option("--csv", is_flag=True, help="Print the rows as CSV.")
@click.option("-o", "--output", metavar="FILE", help="Write the rows to one file, in the format of its suffix.")
def sql(session: Session, statements: str | None, file: str | None, csv: bool, output: str | None) -> None:
    """Run SQL, and print the last statement's rows.

    Example: bulkfence sql "SELECT errorname, count(*) FROM orders_e1 GROUP BY 1"
    """
    if (statements is None) == (file is None) or (csv and (session.as_json or output)):
        raise Refused("Give either statements or -f FILE, and --csv without --json or --output.")
    script = sys.stdin.read() if file == "-" else read_text(file) if file else statements or ""
    streams = (csv or session.as_json) and output is None
    rows = session.db.sql_reader(script) if streams else session.db.sql(script, output=output)
    if rows is None:
        if not csv:
            session.show([], lambda: "Done.")
    elif session.as_json:
        print_rows_json(rows if streams else rows.to_reader())
    elif csv:
        print_rows_csv(rows)
    else:
        print_result(rows)


@_command()
@click.argument("load_id", required=False)
@click.option("--wait", is_flag=True, help="Wait for the load to end, and exit as it did.")
def status(session: Session, load_id: str | None, wait: bool) -> int:
    """List loads, newest first, or show one with its STATS."""
    if load_id:
        exit_status = session.show_report(session.db.status(load_id, wait=wait))
        return exit_status if wait else 0
    if wait:
        raise Refused("--wait needs a LOAD_ID.")
    reports = session.db.status()
    session.show(reports, lambda: load_listing(reports))
    return 0


@_command(bulkfence, engine_flags)
@click.argument("load_id", required=False)
@click.option("--table", metavar="TABLE", help="Show the open rejects of all of this table's loads.")
def rejects(session: Session, load_id: str | None, table: str | None) -> None:
    """Show a load's or a table's rejects by cause and column, with examples and the bad files' paths."""
    if table and not load_id:
        found = session.db.rejects(table=table)
        session.show(found, lambda: open_reject_listing(found, session.home_words))
        return
    if table or not load_id:
        raise Refused("Give either a LOAD_ID or --table TABLE.")
    report = session.db.status(load_id)
    keys = ("load_id", "table", "state", "input_rejected", "rejected", "causes", "bad_files", "log")
    session.show({key: getattr(report, key) for key in keys}, lambda: reject_listing(report))


@_command()
@click.argument("load_id")
def stop(session: Session, load_id: str) -> None:
    """Stop a load at its next recovery point."""
    session.show_report(session.db.stop(load_id))


@_command(bulkfence, engine_flags)
@click.argument("load_id")
@click.option("--max-rejects", metavar="VALUE", help="A new reject limit: N, P% or unlimited.")
@click.option("--force", is_flag=True, help="Let a replace remove rows that were loaded after it began.")
def resume(session: Session, load_id: str, max_rejects: str | None, force: bool) -> int:
    """Go on with a load from its recovery points."""
    with watching() as watch:
        report = session.db.resume(load_id, max_rejects=max_rejects, force=force, watch=watch)
    return session.show_report(report)


@_command(bulkfence, engine_flags)
@click.argument("load_id")
@click.argument("files", nargs=-1, required=True)
@click.option("--max-rejects", metavar="VALUE", help="N, P% or unlimited.")
@click.option("--dry-run", is_flag=True, help="Do everything but the commit.")
@click.option("--absent", metavar="VALUE", help="For JSON records that differ in their keys: keep or null.")
@click.option("--force", is_flag=True, help="Also take records edited after landing, or those of a replaced load.")
def resubmit(session: Session, load_id: str, files: tuple[str, ...], **options: Any) -> int:
    """Load corrected bad files as their load did, but for the records that an earlier resubmit has landed."""
    with watching() as watch:
        report = session.db.resubmit(load_id, *files, watch=watch, **options)
    return session.show_report(report)


@_command(bulkfence, engine_flags)
@click.argument("load_id")
@click.option("--dry-run", is_flag=True, help="Only say how many rows would go.")
def undo(session: Session, load_id: str, dry_run: bool) -> int:
    """Take back the rows of a committed load and of its resubmits, in one commit."""
    with watching() as watch:
        report = session.db.undo(load_id, dry_run=dry_run, watch=watch)
    return session.show_report(report)


@_command()
@click.argument("table")
@click.argument("glob", required=False)
def files(session: Session, table: str, glob: str | None) -> None:
    """List the files that a table was given, and what became of each.

    Example: bulkfence files orders '2026-01-*.csv'
    """
    found = session.db.files(table, glob).to_pylist()
    session.show(found, lambda: file_listing(found))


@_command(bulkfence, engine_flags)
@click.argument("table")
@click.option("--dry-run", is_flag=True, help="Only say how many files would be left.")
def optimize(session: Session, table: str, dry_run: bool) -> None:
    """Merge a table's small files, in one commit that is safe beside running loads."""
    with watching() as watch:
        done = session.db.optimize(table, dry_run=dry_run, watch=watch)
    session.show(done, lambda: optimize_summary(done))


@_command(name="reset-files")
@click.argument("table")
@click.option("--keep", is_flag=True, help="Forget nothing: the table has the rows of all that it remembers.")
def reset_files(session: Session, table: str, keep: bool) -> None:
    """Make a table forget which files it has loaded. Its rows and rejects stay."""
    session.db.reset_files(table, keep=keep)
    forgotten = (
        f"Table {visible(table)} has forgotten its files, so its next load takes all that it finds. First load those "
        "whose rows it has with --assume-loaded."
    )
    kept = f"Table {visible(table)} goes on with the files that it remembers."
    session.show({"table": table, "kept": keep}, lambda: kept if keep else forgotten)


@_command()
@click.argument("load_id")
def abort(session: Session, load_id: str) -> None:
    """Give up a load that has not committed, and delete its files."""
    session.show_report(session.db.abort(load_id))


@_command(bulkfence, engine_flags)
@click.argument("table", required=False)
@click.option("--older-than", metavar="AGE", help="Also delete old versions' files, rejects and logs, as in 30d.")
@click.option("--force", is_flag=True, help="Allow an age under 7 days, or under a table's own retention.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
def clean(session: Session, table: str | None, **options: Any) -> int:
    """Delete files that dead attempts left, for all tables or for one."""
    from bulkfence.cli.clean import clean_summary, run_clean

    cleaned, failure = run_clean(lambda: session.db.clean(table, **options))
    session.show(cleaned, lambda: clean_summary(cleaned, is_dry=options["dry_run"]))
    if failure:
        _complain(str(failure))
    return failure.exit_status if failure else 0


@_command()
@click.argument("log_id")
def log(session: Session, log_id: str) -> None:
    """Show the log entry that an error message points to."""
    entry = session.db.log(log_id)
    facts = {
        name: getattr(entry, name) for name in ("log_id", "at", "code", "cause", "request", "engine", "node", "pid")
    }
    lines = columns([[name, visible(str(value))] for name, value in facts.items() if value is not None])
    session.show(entry, lambda: "\n".join([*lines, "", *map(visible, entry.traceback.splitlines())]).rstrip())


@_command(bulkfence, engine_flags)
def engines(session: Session) -> None:
    """Show each engine's id, node, pid, state, memory and open requests."""
    found = session.db.engines()
    rows = [
        [
            engine.id,
            engine.node[:8],
            str(engine.pid or ""),
            engine.state,
            f"{format_size(engine.memory_bytes)} of {format_size(engine.memory_limit_bytes)}",
            str(engine.open_requests),
        ]
        for engine in found
    ]
    session.show(
        found, lambda: "\n".join(columns([["Engine", "Node", "Pid", "State", "Memory", "Requests"], *rows], [2, 4, 5]))
    )


@bulkfence.group()
def cluster() -> None:
    """Keep a local cluster warm between commands."""


@_command(cluster, engine_flags, name="start")
def cluster_start(session: Session) -> None:
    """Start the local cluster and its engines."""
    session.db.cluster_start()
    _show_cluster(session)


@_command(cluster, name="stop")
def cluster_stop(session: Session) -> None:
    """Stop the local cluster. Loads that it was running can be resumed."""
    was_running = session.db.cluster_stop()
    session.show(
        {"running": False}, lambda: "The local cluster has stopped." if was_running else "No local cluster is running."
    )


@_command(cluster, name="status")
def cluster_status(session: Session) -> None:
    """Say whether the local cluster is running, and where."""
    _show_cluster(session)


def _show_cluster(session: Session) -> None:
    found = session.db.cluster_status()
    facts = {"running": bool(found), "address": found and found.address, "pid": found and found.pid}
    session.show(
        facts, lambda: f"The local cluster is running at {found.address}." if found else "No local cluster is running."
    )


def _complain(message: str) -> None:
    print(f"bulkfence: {visible(message)}", file=sys.stderr)


def _run(arguments: list[str]) -> int:
    try:
        return int(bulkfence.main(arguments, "bulkfence", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return Refused.exit_status
    except click.ClickException as error:
        failure: Error = Refused(error.format_message())
    except click.Abort:
        failure = Stopped("Interrupted.")
    except Error as error:
        failure = error
    _complain(str(failure))
    if "--json" in arguments:
        output.print_json({"error": failure.to_json()})
    return failure.exit_status


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        cast(io.TextIOWrapper, stream).reconfigure(errors="backslashreplace")
    status_ = _run(sys.argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    # The cluster is already down, and unloading Ray, Arrow and DuckDB one by one would only add time.
    os._exit(status_)
