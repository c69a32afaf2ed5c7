"""The one commit. It is the only truth about whether a load happened."""

import functools
import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from bulkfence import failpoints
from bulkfence.errors import Error, Refused, TableChanged
from bulkfence.ledger.commits import Commit
from bulkfence.ledger.file_records import FileRecord
from bulkfence.ledger.history import History
from bulkfence.ledger.manifests import Manifest
from bulkfence.ledger.plans import Plan
from bulkfence.ledger.reports import Report
from bulkfence.load.feeds.recording import update_of_load, update_of_notes
from bulkfence.load.outcome import committed_report, require_same_table
from bulkfence.load.plan.freshness import StalePlan, require_fresh
from bulkfence.load.references import fence_related_loads
from bulkfence.load.resubmit.records import store_corrections
from bulkfence.load.run.load_run import LoadRun
from bulkfence.load.same_rows import has_same_rows
from bulkfence.load.strategies.base import PendingChange
from bulkfence.storage import FileInfo
from bulkfence.storage.at_once import at_once, begin
from bulkfence.tables.kept import demand_the_same, following
from bulkfence.targets.announcements import announce_columns, current_table
from bulkfence.targets.base import Snapshot, Target
from bulkfence.targets.kept_constraints import kept_in
from bulkfence.targets.retries import too_many_conflicts, tries

_MOST_STORAGE_FAILURES = 3


class _Miss(Enum):
    """Why a try did not commit."""

    OUTDATED = auto()
    """The stored rows that the change was worked out from are no longer the same."""
    LOST_RACE = auto()
    """Someone else wrote the version that it announced."""


def commit(run: LoadRun, change: PendingChange[Any], report: Report, error_files: dict[int, FileInfo]) -> Report | None:
    """Make a change visible, with its rejects. Returns the report, or None if the change has to be worked out again."""
    entry, manifest = _manifest_of(run, change, report, error_files)
    as_read = run.progress.tally.records()
    if not run.plan.spec.resubmits:  # hand-corrected records say nothing about the next delivery
        entry = replace(entry, learned=run.progress.tally.currencies.learned())

    @functools.cache
    def store_manifest() -> None:
        at_once(
            run.folder.url, run.journal.require_ownership, lambda: run.folder.save_manifest(entry.manifest, manifest)
        )

    lost_replies = 0  # after one, a write may still be on its way to the table, so the announcement has to stay
    for _ in tries():
        try:
            outcome = _try_commit(run, change, report, entry, as_read, store_manifest)
        except Refused:
            if not lost_replies:
                run.journal.withdraw_commit()
            raise
        except OSError:
            lost_replies += 1
            if lost_replies > _MOST_STORAGE_FAILURES:
                raise
            continue
        if isinstance(outcome, Report):
            if outcome.manifest == entry.manifest:  # an earlier change may have committed, with a lost reply
                run.manifest = manifest
            return outcome
        if outcome is _Miss.OUTDATED:
            if not lost_replies:
                run.journal.withdraw_commit()
            return None
    raise too_many_conflicts(run.plan.table)


def _try_commit(
    run: LoadRun,
    change: PendingChange[Any],
    report: Report,
    entry: Commit,
    as_read: list[FileRecord | None],
    store_manifest: Callable[[], None],
) -> Report | _Miss:
    """Read version V, check everything again, announce V + 1 in the journal, and write V + 1 or nothing.

    Returns the report if the load has committed.
    """
    plan, home = run.plan, run.folder.home
    require_table = begin(home.url, lambda: require_same_table(home, plan))
    snapshot, _ = at_once(home.url, change.snapshot, store_manifest)
    history = snapshot.history()
    if earlier := committed_report(run.folder, history, plan):  # a try whose reply was lost
        return earlier
    require_table()
    _require_still_wanted(plan, snapshot, history)
    # After the snapshot, so that a vacuum which it misses takes the version that is about to be announced.
    require_files = begin(plan.location, change.require_files)
    if not change.still_holds(snapshot):
        return _Miss.OUTDATED
    entry = replace(entry, version=snapshot.version + 1, digests=change.digests(snapshot))
    update = update_of_load(history, plan, entry, as_read)
    if change.tombstones:
        update.memory = update.memory.with_tombstones(change.tombstones.after)
    head = history.extended(update, snapshot.version + 1)
    require_files()
    failpoints.reach("before-commit-entry")
    run.journal.announce_commit(snapshot.version + 1)
    if plan.table.pending:
        announce_columns(home, plan.table, plan.generation, snapshot.version + 1)
    if fence_related_loads(home, plan) and not change.still_holds(snapshot):
        return _Miss.OUTDATED
    failpoints.reach("before-commit")
    if not change.write(snapshot, head):
        return _Miss.LOST_RACE
    failpoints.reach("after-commit")
    run.commit_number = update.memory.commits
    if plan.table.pending:
        with suppress(Error, OSError):  # whoever next opens the table does the same
            current_table(home, plan.table.name)
    return report


def commit_notes(target: Target, plan: Plan) -> None:
    """For a load with nothing to read: have the table remember which files wait, are set aside or have moved.

    One write does that, so it needs no journal. If another load has dealt with those files meanwhile, its word stands.
    """
    if not plan.has_news or plan.spec.dry_run:
        return
    for _ in tries():
        snapshot = target.snapshot()
        history = snapshot.history()
        try:
            require_fresh(plan, history)
        except StalePlan:
            return
        if snapshot.commit_history(history.extended(update_of_notes(history, plan), snapshot.version + 1)):
            return
    raise too_many_conflicts(plan.table)


def _manifest_of(
    run: LoadRun, change: PendingChange[Any], report: Report, error_files: dict[int, FileInfo]
) -> tuple[Commit, Manifest]:
    """The entry for the table's history, and the manifest that it points to, with all that the commit makes true."""
    plan = run.plan
    name = report.manifest = secrets.token_hex(8)
    entry = Commit(
        load_id=plan.load_id,
        generation=plan.generation,
        manifest=name,
        at=datetime.now(UTC),
        error_tables=tuple(error_files),
        only_inserts=plan.spec.assume_loaded or (plan.spec.only_inserts and plan.removes is None),
        is_assumed=plan.spec.assume_loaded,
        removes_in_bulk=plan.spec.mode == "replace" or plan.removes is not None,
        replaces_rows=plan.spec.replaces_all,
        replaces=plan.spec.replaces_all and plan.spec.derived_from is None,
        undoes=plan.undo.generations if plan.undo else (),
        resubmits=plan.resubmission.first if plan.resubmission else None,
        tombstones=change.tombstones.own if change.tombstones else None,
        merges=plan.spec.merges,
    )
    corrections = store_corrections(run.engines, run.folder, plan, error_files)
    copies = {url: tuple(files) for url, files in change.copies.items()}
    manifest = Manifest(
        plan.generation, tuple(change.added), error_files, report, tuple(change.removed), entry, copies, corrections
    )
    manifest = replace(
        manifest,
        marked=dict(change.marked),
        earlier_marks=change.earlier_marks(),
        feed_files=tuple(change.feed_files),
        moves=tuple(change.moves),
    )
    if change.tombstones:
        manifest = replace(manifest, tombstones=change.tombstones.after)
    return entry, manifest


def _require_still_wanted(plan: Plan, snapshot: Snapshot, history: History) -> None:
    """Raise if what has happened to the table since the plan was made rules the load out."""
    require_fresh(plan, history)
    if not demand_the_same(plan.table, following(plan.table, kept_in(snapshot, plan.table))):
        raise TableChanged(plan.table.name)
    if plan.spec.derived_from and plan.table.left_out:
        raise Refused(
            f"The location of table {plan.table.name} has a column {plan.table.left_out[0]} that its definition lacks, "
            "which overwriting it with its own rows would lose. Add the column with ALTER TABLE ADD COLUMN."
        )
    if plan.spec.derived_from and not has_same_rows(snapshot, plan.spec.derived_from):
        raise Refused(
            f"Table {plan.table.name} changed after its rows were read, and overwriting it would lose that change. "
            "Run the statement again."
        )
