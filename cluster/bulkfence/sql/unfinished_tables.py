"""What a CREATE TABLE AS SELECT leaves if it does not finish: a definition with `made_by`, and an empty table."""

from contextlib import suppress

from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home, new_id
from bulkfence.ledger.loads import LoadFolder
from bulkfence.load import cleanup
from bulkfence.load.report.status import status
from bulkfence.tables.definition import Table
from bulkfence.targets import open_target
from bulkfence.targets.announcements import current_table, is_filled


def finished_table(home: Home, name: str) -> Table | None:
    """The table of this name, if there is one. One whose statement has died before its commit is removed."""
    table = Catalog(home).find(name)
    if table is None or table.made_by is None:
        return table
    if home.drafts is not None:
        return current_table(home, name)
    folder = LoadFolder(home, table.made_by)
    if folder.last_entry() and status(folder).state == "running":
        raise Refused(f"Table {table.name} is being created, by load {folder.load_id}. Wait for that, or abort it.")
    return None if discard(home, table) else current_table(home, name)


def discard(home: Home, table: Table) -> bool:
    """Give up the load of an unfinished table, and remove the table. False if the load turns out to have committed."""
    folder = LoadFolder(home, str(table.made_by))
    if folder.last_entry():
        with suppress(Refused):  # if it has committed
            cleanup.abort(folder)
    if is_filled(home, table):
        return False
    # From here on, a statement that is only slow can no longer finish the table.
    settle(home, table, replace(table, made_by=new_id()))
    target = open_target(home, table)
    found = target.attach().columns if target.exists() else table.columns
    if [column.name for column in found] == [column.name for column in table.columns]:  # or another has made it since
        target.unmake()
    if not folder.last_entry():
        home.store.delete_folder(folder.url)
    Catalog(home).remove(table)
    return True


def settle(home: Home, table: Table, outcome: Table) -> None:
    """Replace the definition of an unfinished table, unless another statement has taken it over."""

    def change(stored: Table) -> Table:
        if stored.made_by == table.made_by:
            return outcome
        if stored.made_by is None and outcome.made_by is None:  # a reader has found it filled
            return stored
        raise Refused(
            f"Another statement is creating or dropping table {table.name} at the same time. Wait for it to end."
        )

    Catalog(home).update(table, change)
