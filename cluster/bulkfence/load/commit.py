"""The one commit. It is the only truth about whether a load happened."""

import secrets
from typing import Any

from msgspec.structs import replace

from bulkfence import failpoints
from bulkfence.errors import Error, Refused
from bulkfence.formats.source import Span
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.history import Commit, History
from bulkfence.ledger.records import Loaded, Manifest, Plan, Report
from bulkfence.load.outcome import committed_report, is_same_table
from bulkfence.load.plan.freshness import require_fresh
from bulkfence.load.references import fence_related_loads
from bulkfence.load.retries import too_many_conflicts, tries
from bulkfence.load.run.load_run import LoadRun
from bulkfence.load.strategies.base import PendingChange
from bulkfence.storage import FileInfo
from bulkfence.tables.spelling import Precedent
from bulkfence.targets.base import Snapshot
from bulkfence.work.splitting import position_after

_MOST_STORAGE_FAILURES = 3


def commit(run: LoadRun, change: PendingChange[Any], report: Report, error_files: dict[int, FileInfo]) -> Report | None:
    """Make a change visible, with its rejects. Returns the report, or None if the change has to be worked out again.

    Each try reads version V, checks everything again, announces V + 1 in the journal, and writes V + 1 or nothing.
    """
    plan, journal = run.plan, run.journal
    entry = _store_manifest(run, change, report, error_files)
    lost_replies = 0
    for _ in tries():
        try:
            snapshot = change.snapshot()
            history = snapshot.history()
            if earlier := committed_report(run.folder, history, plan):  # a try whose reply was lost
                return earlier
            _require_still_wanted(run, snapshot, history)
            if not change.still_holds(snapshot):
                break
            head = history.extended(entry, snapshot.version + 1)
            failpoints.reach("before-commit-entry")
            journal.announce_commit(snapshot.version + 1)
            if fence_related_loads(run.folder.home, plan) and not change.still_holds(snapshot):
                break
            failpoints.reach("before-commit")
            if change.write(snapshot, head):
                failpoints.reach("after-commit")
                return report
        except Refused:
            if not lost_replies:
                journal.withdraw_commit()
            raise
        except OSError:
            lost_replies += 1
            if lost_replies > _MOST_STORAGE_FAILURES:
                raise
    else:
        raise too_many_conflicts(plan.table)
    if not lost_replies:  # otherwise a write may still be on its way to the table
        journal.withdraw_commit()
    return None


def _store_manifest(
    run: LoadRun, change: PendingChange[Any], report: Report, error_files: dict[int, FileInfo]
) -> Commit:
    """Store all that the commit makes true, and return the entry of the table's history that points to it."""
    plan, loaded = run.plan, _loaded_ranges(run)
    name = report.manifest = secrets.token_hex(8)
    manifest = Manifest(plan.generation, tuple(change.added), error_files, loaded, report, tuple(change.removed))
    run.folder.save_manifest(name, manifest)
    return Commit(
        load_id=plan.load_id,
        generation=plan.generation,
        manifest=name,
        loaded=loaded,
        error_tables=tuple(error_files),
        replaces=plan.spec.replaces_all and plan.spec.derived_from is None,
        precedents=_precedents(plan),
    )


def _loaded_ranges(run: LoadRun) -> tuple[Loaded, ...]:
    """How much of each source file the table will have."""
    sources = run.plan.sources
    spans = [list(source.before) for source in sources]
    ends = [source.begin for source in sources]
    for point, bases in run.progress.tally.chain.points():
        for piece in point.pieces:
            spans[piece.source].append(Span(piece.extent.end, piece.extent.checksum))
            ends[piece.source] = position_after(bases[piece.source], piece.extent)
    given_rows = f"{run.folder.given_rows}/"  # those of an INSERT or of standard input, which cannot come again
    return tuple(
        Loaded(source.file, tuple(spans[number]), ends[number], source.real_path)
        for number, source in enumerate(sources)
        if not source.file.url.startswith(given_rows)
    )


def _precedents(plan: Plan) -> tuple[Precedent, ...]:
    """What the load's files showed of their spellings. Hand-corrected records say nothing about the next delivery."""
    layouts = {id(source.layout): source.layout for source in plan.sources if not source.corrects}  # most are shared
    found = (
        Precedent(column, layout.delimiter, replace(spelling, basis=""))
        for layout in layouts.values()
        for column, spelling in layout.spellings.items()
        if spelling.basis not in ("", "earlier loads")
    )
    return tuple(dict.fromkeys(found))


def _require_still_wanted(run: LoadRun, snapshot: Snapshot, history: History) -> None:
    """Raise if what has happened to the table since the plan was made rules the load out."""
    plan = run.plan
    if not is_same_table(Catalog(run.folder.home), plan):
        raise Error(f"Table {plan.table.name} was dropped while it was being loaded.")
    require_fresh(plan, history)
    if plan.spec.derived_from and plan.spec.derived_from != snapshot.rows_digest():
        raise Refused(
            f"Table {plan.table.name} changed after its rows were read, and overwriting it would lose that change. "
            "Run the statement again."
        )
