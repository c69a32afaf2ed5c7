"""Has a table's definition follow the commit that adds columns, although the two are stored apart.

A load announces its columns in the definition and then commits. Whoever finds an announcement asks the table whether
that load has written its version, and so the definition is right even if the load's driver has died.
"""

from contextlib import suppress

from msgspec.structs import replace

from bulkfence.errors import Refused, TableChanged
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.tables.definition import Announcement, Table
from bulkfence.targets import open_target
from bulkfence.targets.database import DatabaseTarget
from bulkfence.targets.kept_constraints import with_kept


def current_table(home: Home, name: str, *, for_load: str | None = None) -> Table:
    """A table's definition, with all the columns that loads have committed, and as other programs have left it."""
    return up_to_date(home, Catalog(home).get(name), for_load=for_load)


def up_to_date(home: Home, stored: Table, *, for_load: str | None = None) -> Table:
    """The same, for a definition that has just been read."""
    catalog = Catalog(home)
    table = _followed(home, _settled(home, stored))
    if table.made_by not in (None, for_load):
        if not is_filled(home, table):
            raise Refused(
                f"There is no table {table.name} yet: its CREATE TABLE AS SELECT has not finished. "
                "If that is no longer running, run it again."
            )
        table = replace(table, made_by=None)
    if table != stored:
        with suppress(OSError, Refused):  # this may be a reader without the right to write
            _follow_renamed_keys(catalog, stored, table)
            catalog.update(stored, lambda now: table if now == stored else now)
    return replace(table, announced=())


def is_filled(home: Home, table: Table) -> bool:
    """Whether the load of its CREATE TABLE AS SELECT has committed."""
    target = open_target(home, table)
    commits = target.snapshot().recorded_history().commits() if target.exists() else ()
    return any(commit.load_id == table.made_by for commit in commits)


def with_latest_constraints(home: Home, table: Table) -> Table:
    """The definition with the keys and checks that its table has now."""
    target = open_target(home, table)
    if not isinstance(target, DatabaseTarget):
        return with_kept(home, table, target.snapshot())
    key = table.primary_key if table.is_draft else target.with_own_keys().primary_key
    if key != table.primary_key and home.drafts is None:
        with suppress(OSError, Refused):  # this may be a reader without the right to write
            Catalog(home).update(table, lambda stored: replace(stored, primary_key=key))
    return replace(table, primary_key=key)


def announce_columns(home: Home, table: Table, generation: str, version: int) -> None:
    """Note what a load has pending, before it writes this version. Raises TableChanged if others have added columns."""
    announcement = Announcement(generation, version, table.columns, table.parse_options)

    def with_announcement(stored: Table) -> Table:
        stored = _settled(home, stored)
        if stored.columns != table.committed_columns:
            raise TableChanged(table.name)
        others = (other for other in stored.announced if other.generation != generation)
        return replace(stored, announced=(*others, announcement))

    Catalog(home).update(table, with_announcement)


def without_announcements(home: Home, table: Table) -> Table:
    """The definition, once each announced commit has either happened or can no longer happen."""
    while (table := _settled(home, table)).announced:
        open_target(home, table).snapshot().fence()
    return table


def _followed(home: Home, table: Table) -> Table:
    if table.is_draft or table.is_external or table.is_database:
        return table
    try:
        return open_target(home, table).followed() or table
    except (OSError, Refused):  # whoever needs the log says what is wrong with it
        return table


def _follow_renamed_keys(catalog: Catalog, before: Table, after: Table) -> None:
    """Give the new names of a table's keys to the other tables that refer to them."""
    if before.keys == after.keys:
        return
    names = dict(zip(before.keys, after.keys, strict=True))

    def renamed(child: Table) -> Table:
        references = (
            replace(one, key=names.get(one.key, one.key)) if one.table == before.name else one
            for one in child.references
        )
        return replace(child, references=tuple(references))

    for child in {child.name: child for child, _ in catalog.referring_to(before) if child.name != before.name}.values():
        catalog.update(child, renamed)


def _settled(home: Home, table: Table) -> Table:
    """The definition without the announcements whose versions are written, and with what those have added."""
    if not table.announced:
        return table
    snapshot = open_target(home, table).snapshot()
    history = snapshot.recorded_history()
    for announcement in table.announced:
        if history.find(announcement.generation):
            table = replace(table, columns=announcement.columns, parse_options=announcement.parse_options)
    return replace(table, announced=tuple(other for other in table.announced if other.version > snapshot.version))
