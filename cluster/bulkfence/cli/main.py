"""The `bulkfence` command. Each subcommand converts its arguments and calls the client's method."""

import functools
import io
import os
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, cast, get_args

import click

from bulkfence.cli import completion, listings
from bulkfence.cli.flags import SETTINGS, Commands, LazyCommand, common_flags, engine_flags, load_flags, report_flags
from bulkfence.cli.optimize import optimize_summary
from bulkfence.cli.progress import watching
from bulkfence.cli.rows import print_json, print_result, print_rows_csv, print_rows_json
from bulkfence.cli.session import EXIT_STATUS, LISTED, Session, exit_status
from bulkfence.client import connect
from bulkfence.display.next_steps import InShell
from bulkfence.display.summary import summary
from bulkfence.display.text import visible
from bulkfence.errors import Error, Refused, Stopped
from bulkfence.ledger.reports import Report
from bulkfence.ledger.states import State
from bulkfence.load.job.sources import read_text

_LIMIT_HELP = f"List only the newest N. The default is {LISTED}, or all with --json."


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="bulkfence")
def bulkfence() -> None:
    """Load files into tables. Every record lands exactly once, in the table or in the rejects.

    To begin: bulkfence load orders.csv --into orders --infer
    """


def _command(
    group: click.Group = bulkfence, *flag_sets: Callable[[], list[click.Parameter]], name: str | None = None
) -> Callable[[Callable[..., int | None]], click.Command]:
    """Makes a function a subcommand with these flags. It is given a `Session` in place of the common ones."""

    def more_flags() -> list[click.Parameter]:
        return [flag for flags in (*flag_sets, common_flags) for flag in flags()]

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def run(home: str | None, json: bool, address: str | None = None, verbose: bool = False, **values: Any) -> int:
            settings: dict[str, Any] = {setting.name: values.pop(setting.name, None) for setting in SETTINGS}
            with connect(home, address=address, **settings) as db:
                session = Session(db, json, InShell(["--home", home] if home else []), verbose)
                try:
                    return function(session, **values) or 0
                except Error as error:
                    report = error.report
                    if report is None:
                        raise
                    _complain(str(error))
                    session.show(report, lambda: session.summary(report, with_error=False))
                    return error.exit_status

        command: click.Command = group.command(name, cls=LazyCommand, more_flags=more_flags)(run)
        return command

    return decorate


@_command(bulkfence, load_flags, report_flags, engine_flags)
@click.argument("sources", nargs=-1, shell_complete=completion.paths)
def load(session: Session, sources: tuple[str, ...], **options: Any) -> int:
    """Load files, folders or globs, local or on S3. A source of - is standard input.

    \b
    Examples:
      bulkfence load orders.csv --into orders --infer
      bulkfence load 'drop/*.csv.gz' --into orders --ddl orders.sql
      bulkfence load changes.jsonl --into orders --mode upsert
    """
    given: dict[str, Any] = {
        name: list(value) if isinstance(value, tuple) else value for name, value in options.items() if value != ()
    }
    rounds = 0

    def show_round(report: Report) -> None:
        nonlocal rounds
        rounds += 1
        session.show(report, lambda: f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {session.summary(report)}\n")
        sys.stdout.flush()

    with watching(show_round) as watch:
        report = session.db.load(*sources, watch=watch, **given)
    if rounds:  # a feed, which has shown its reports
        return EXIT_STATUS["stopped"] if report.state == "stopped" else 0
    return session.show_report(report)


@_command(bulkfence, engine_flags)
@click.argument("statements", required=False)
@click.option(
    "-f",
    "--file",
    metavar="FILE",
    shell_complete=completion.paths,
    help="Read the statements from a file, or from standard input with -.",
)
@click.option("--csv", is_flag=True, help="Print the rows as CSV.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    shell_complete=completion.paths,
    help="Write the rows to one file, in the format of its suffix.",
)
def sql(session: Session, statements: str | None, file: str | None, csv: bool, output: str | None) -> None:
    """Run SQL, and print the last statement's rows.

    Example: bulkfence sql "SELECT errorname, count(*) FROM orders_e1 GROUP BY 1"
    """
    if (statements is None) == (file is None):
        raise Refused("Give the SQL either as one argument in quotes, or with -f FILE.")
    if csv and (session.as_json or output):
        raise Refused("--csv does not go with --json or --output. To write a CSV file, pass only --output NAME.csv.")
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
@click.argument("load_id", shell_complete=completion.load_ids, required=False)
@click.option("--wait", is_flag=True, help="Wait for the load to end, and exit as it did.")
@click.option("--table", metavar="TABLE", shell_complete=completion.tables, help="List only this table's loads.")
@click.option(
    "--state",
    metavar="STATE",
    type=click.Choice(get_args(State), case_sensitive=False),
    help=f"List only the loads in one state: {', '.join(get_args(State))}.",
)
@click.option("--limit", metavar="N", type=click.IntRange(min=1), help=_LIMIT_HELP)
def status(session: Session, load_id: str | None, wait: bool, limit: int | None, **filters: Any) -> int:
    """List loads, newest first, or show one in full."""
    if load_id:
        filters["limit"] = limit
        report = session.db.status(load_id, wait=wait, **filters)
        open_rejects = session.caller.open_rejects(report.table)
        session.show(report, lambda: summary(report, session.caller, with_stats=True, open_rejects_call=open_rejects))
        return exit_status(report) if wait else 0
    if wait:
        raise Refused("--wait needs the id of a load. To list the running ones: bulkfence status --state running")
    what = "such loads" if any(filters.values()) else "loads yet"
    session.show_newest(lambda most: session.db.status(limit=most, **filters), limit, listings.load_listing, what)
    return 0


@_command(bulkfence, engine_flags)
@click.argument("load_id", shell_complete=completion.load_ids, required=False)
@click.option(
    "--table",
    metavar="TABLE",
    shell_complete=completion.tables,
    help="Show the open rejects of all of this table's loads.",
)
def rejects(session: Session, load_id: str | None, table: str | None) -> None:
    """Show a load's or a table's rejects by cause and column, with examples and the bad files' paths."""
    if table and not load_id:
        found = session.db.rejects(table=table)
        session.show(found, lambda: listings.open_reject_listing(found, session.caller))
        return
    if table or not load_id:
        raise Refused("Give either the id of a load, which bulkfence status lists, or --table TABLE.")
    report = session.db.status(load_id)
    keys = ("load_id", "table", "state", "input_rejected", "rejected", "causes", "bad_files", "log")
    session.show({key: getattr(report, key) for key in keys}, lambda: listings.reject_listing(report))


@_command()
@click.argument("load_id", shell_complete=completion.load_ids)
def stop(session: Session, load_id: str) -> None:
    """Stop a load at its next recovery point."""
    session.show_report(session.db.stop(load_id))


@_command(bulkfence, report_flags, engine_flags)
@click.argument("load_id", shell_complete=completion.load_ids)
@click.option(
    "--max-rejects", metavar="LIMIT", help="Set a new reject limit: a number, a share such as 2%, or unlimited."
)
@click.option("--force", is_flag=True, help="Let a replace remove rows that were loaded after it began.")
def resume(session: Session, load_id: str, max_rejects: str | None, force: bool) -> int:
    """Go on with a load from its recovery points."""
    with watching() as watch:
        report = session.db.resume(load_id, max_rejects=max_rejects, force=force, watch=watch)
    return session.show_report(report)


@_command(bulkfence, report_flags, engine_flags)
@click.argument("load_id", shell_complete=completion.load_ids)
@click.argument("files", nargs=-1, shell_complete=completion.paths, required=True)
@click.option(
    "--max-rejects", metavar="LIMIT", help="Allow this many rejects: a number, a share such as 2%, or unlimited."
)
@click.option("--dry-run", is_flag=True, help="Do everything but the commit.")
@click.option("--absent", metavar="keep|null", help="Say what becomes of a column whose key a JSON record lacks.")
@click.option("--force", is_flag=True, help="Also take records edited after landing, or those of a replaced load.")
def resubmit(session: Session, load_id: str, files: tuple[str, ...], **options: Any) -> int:
    """Load corrected bad files as their load did, but for the records that an earlier resubmit has landed."""
    with watching() as watch:
        report = session.db.resubmit(load_id, *files, watch=watch, **options)
    return session.show_report(report)


@_command(bulkfence, report_flags, engine_flags)
@click.argument("load_id", shell_complete=completion.load_ids)
@click.option("--dry-run", is_flag=True, help="Only say how many rows would go.")
def undo(session: Session, load_id: str, dry_run: bool) -> int:
    """Take back the rows of a committed load and of its resubmits, in one commit."""
    with watching() as watch:
        report = session.db.undo(load_id, dry_run=dry_run, watch=watch)
    return session.show_report(report)


@_command()
@click.argument("table", shell_complete=completion.tables)
@click.argument("glob", required=False)
def files(session: Session, table: str, glob: str | None) -> None:
    """List the files that a table was given, and what became of each.

    Example: bulkfence files orders '2026-01-*.csv'
    """
    found = session.db.files(table, glob).to_pylist()
    session.show(found, lambda: listings.file_listing(found))


@_command(bulkfence, engine_flags)
@click.argument("table", shell_complete=completion.tables)
@click.option("--dry-run", is_flag=True, help="Only say how many files would be left.")
def optimize(session: Session, table: str, dry_run: bool) -> None:
    """Merge a table's small files, in one commit that is safe beside running loads."""
    with watching() as watch:
        done = session.db.optimize(table, dry_run=dry_run, watch=watch)
    session.show(done, lambda: optimize_summary(done))


@_command(name="reset-files")
@click.argument("table", shell_complete=completion.tables)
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
@click.argument("load_id", shell_complete=completion.load_ids)
def abort(session: Session, load_id: str) -> None:
    """Give up a load that has not committed, and delete its files."""
    session.show_report(session.db.abort(load_id))


@_command(bulkfence, engine_flags)
@click.argument("table", shell_complete=completion.tables, required=False)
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
@click.argument("log_id", required=False, shell_complete=completion.log_ids)
@click.option("--limit", metavar="N", type=click.IntRange(min=1), help=_LIMIT_HELP)
def log(session: Session, log_id: str | None, limit: int | None) -> None:
    """List the failures of engines and storage, newest first, or show one with its traceback."""
    if log_id is None:
        session.show_newest(lambda most: session.db.log(limit=most), limit, listings.log_listing, "log entries")
        return
    entry = session.db.log(log_id)
    session.show(entry, lambda: listings.log_entry(entry))


@_command(bulkfence, engine_flags)
def engines(session: Session) -> None:
    """Show each engine's id, node, pid, state, memory and open requests."""
    found = session.db.engines()
    session.show(found, lambda: listings.engine_listing(found))


@bulkfence.command(name="completion")
@click.argument("shell", type=click.Choice(completion.SHELLS))
def completion_script(shell: str) -> None:
    """Print the script that makes a shell complete commands, options, tables and load ids.

    \b
    In ~/.bashrc or ~/.zshrc:    eval "$(bulkfence completion bash)"   # or zsh
    In fish's config.fish:       bulkfence completion fish | source
    """
    print(completion.script(bulkfence, shell))


@bulkfence.group(cls=Commands)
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
        failure: Error = Refused(" ".join(error.format_message().split()))
    except click.Abort:
        failure = Stopped("The command was interrupted. To see whether it left a load to resume: bulkfence status")
    except Error as error:
        failure = error
    _complain(str(failure))
    if "--json" in arguments:
        print_json({"error": failure.to_json()})
    return failure.exit_status


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        cast(io.TextIOWrapper, stream).reconfigure(errors="backslashreplace")
    status_ = _run(sys.argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    # The cluster is already down, and unloading Ray, Arrow and DuckDB one by one would only add time.
    os._exit(status_)
