"""ALTER TABLE ADD and DROP of keys and checks, which are kept with the table.

Either is a version of the table, written only if it follows the one whose rows were checked. A load that was planned
before it finds the change at its commit, and starts over.
"""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from bulkfence import failpoints
from bulkfence.errors import Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.tables.constraint_changes import ConstraintChanges, Dropping
from bulkfence.tables.definition import Constraint, Kept, Table
from bulkfence.tables.kept import constraints_of, following, in_words, name_of, primary_among, to_keep
from bulkfence.targets import open_target
from bulkfence.targets.announcements import current_table
from bulkfence.targets.database import DatabaseTarget
from bulkfence.targets.files import Change, FileSnapshot, FileTarget
from bulkfence.targets.kept_constraints import as_text, kept_in, require_referred_keys
from bulkfence.targets.retries import too_many_conflicts, tries
from bulkfence.work.read.table_file import TableFile

if TYPE_CHECKING:
    from bulkfence.engines.client import Pool


def alter_constraints(home: Home, pool: Callable[[], "Pool"], changes: ConstraintChanges) -> None:
    catalog = Catalog(home)
    if changes.if_exists and not catalog.find(changes.table):
        return
    table = current_table(home, changes.table)
    target, added = open_target(home, table), changes.added.checked(table)
    if isinstance(target, DatabaseTarget):
        now = target.alter_constraints(changes.dropped, added)
        catalog.update(
            table, lambda stored: replace(stored, primary_key=now.primary_key, uniques=now.uniques, checks=now.checks)
        )
        return
    target.require_writable()
    kept = change_kept(home, pool, table, target, changes.dropped, added)
    try:
        catalog.update(table, lambda stored: following(stored, kept))
    except Refused:
        if added:  # after a DROP, there may be more that this definition cannot enforce
            raise


def change_kept(
    home: Home,
    pool: Callable[[], "Pool"],
    table: Table,
    target: FileTarget,
    dropped: Sequence[Dropping],
    added: Sequence[Constraint],
    *,
    stores: bool = True,
) -> Kept | None:
    """Check the stored rows and write the version that keeps the changed constraints. Returns those."""
    check = _RowCheck(home, pool, table, target, added)
    for _ in tries():
        snapshot = target.snapshot()
        found = kept_in(snapshot, table)
        before = to_keep(table, found) or Kept()
        kept = _with(table, _without(table, before, dropped), added)
        if dropped:
            _require_unneeded(home, table, before, kept)
        if added:
            following(table, _revised(kept))  # refuses a definition that lacks a column for any of them
        check.require_sound(snapshot)
        if kept == (found or Kept()):
            return found
        kept = _revised(replace(kept, checked_at=snapshot.version + 1) if added else kept)
        failpoints.reach("before-constraints")
        if not stores or snapshot.commit(Change(constraints=as_text(kept))):
            return kept
    raise too_many_conflicts(table)


def new_record(table: Table, constraints: Sequence[Constraint]) -> Kept | None:
    """What a new table keeps."""
    return _revised(_with(table, Kept(), constraints)) if constraints else None


def _revised(kept: Kept) -> Kept:
    """By the clock, so that it is also later than any that a RESTORE has taken away."""
    return replace(kept, revision=max(kept.revision + 1, time.time_ns() // 1000))


def _without(table: Table, kept: Kept, dropped: Sequence[Dropping]) -> Kept:
    for name, if_exists in dropped:
        known = list({one.meaning: one for one in (*constraints_of(table), *kept.constraints)}.values())
        known = [
            constraint for constraint in known if constraint in kept.constraints or not _has(kept.dropped, constraint)
        ]
        named = (constraint for constraint in known if name_of(constraint, table).lower() == str(name).lower())
        gone = primary_among(known) if name is None else next(named, None)
        if gone:
            others = tuple(constraint for constraint in kept.constraints if constraint != gone)
            kept = replace(kept, constraints=others, dropped=(*kept.dropped, gone))
        elif not if_exists:
            names = ", ".join(f"{name_of(constraint, table)} is {in_words(constraint)}" for constraint in known)
            what = "PRIMARY KEY" if name is None else f"constraint {name}"
            raise Refused(f"Table {table.name} has no {what} that bulkfence keeps.{names and f' Of its own, {names}.'}")
    return kept


def _with(table: Table, kept: Kept, added: Sequence[Constraint]) -> Kept:
    """Adding one that is there changes at most its name, so a statement can be run again."""
    for new in added:
        others = [constraint for constraint in kept.constraints if constraint.meaning != new.meaning]
        if new.kind == "PRIMARY KEY" and (primary := primary_among(others)):
            raise Refused(
                f"Table {table.name} already has {in_words(primary)}, which is kept at its location. "
                "To change it, use ALTER TABLE with DROP PRIMARY KEY."
            )
        if any(name_of(other, table).lower() == name_of(new, table).lower() for other in others) and new.name:
            raise Refused(f"Table {table.name} already has a constraint {new.name}.")
        if new.name or not _has(kept.constraints, new):
            still_dropped = tuple(old for old in kept.dropped if old.meaning != new.meaning)
            kept = replace(kept, constraints=(*others, new), dropped=still_dropped)
    return kept


def _has(constraints: Sequence[Constraint], sought: Constraint) -> bool:
    return any(constraint.meaning == sought.meaning for constraint in constraints)


def _require_unneeded(home: Home, table: Table, before: Kept, after: Kept) -> None:
    staying = {tuple(map(str.lower, key.columns)) for key in after.constraints}
    gone = {tuple(map(str.lower, key.columns)) for key in after.dropped if key not in before.dropped} - staying
    keys = tuple(key for key in table.keys if tuple(map(str.lower, key)) not in gone)
    require_referred_keys(Catalog(home), table, replace(table, primary_key=(), uniques=keys))


class _RowCheck:
    """Holds the stored rows against new constraints, and after another's commit only what that has changed."""

    def __init__(
        self, home: Home, pool: Callable[[], "Pool"], table: Table, target: FileTarget, added: Sequence[Constraint]
    ) -> None:
        self._home, self._pool, self._table, self._target, self._added = home, pool, table, target, added
        self._sound: set[tuple[str, ...]] = set()

    def require_sound(self, snapshot: FileSnapshot) -> None:
        if not self._added:
            return
        # A folder's listing is not part of its version, so others may have put files there meanwhile.
        for _ in tries():
            files = snapshot.files()
            new = [file for file in files if file.identity not in self._sound]
            if not new:
                return
            self._check(new, [file for file in files if file.identity in self._sound])
            self._sound = {file.identity for file in files}
        raise too_many_conflicts(self._table)

    def _check(self, new: list[TableFile], sound: list[TableFile]) -> None:
        from bulkfence.load.stored_check import first_breach

        table = self._table
        engines = self._pool().client([self._home.url, self._target.data_folder("")], table.parse_options)
        if breach := first_breach(engines, table, self._added, new, sound=sound):
            raise Refused(f"The rows of table {table.name} break {breach}. Nothing was changed.")
