"""Where rows land, and how one commit makes them visible."""

from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.tables.definition import Table
from bulkfence.targets.base import Target
from bulkfence.targets.folder import FolderTarget


def open_target(home: Home, table: Table) -> Target:
    if table.kind == "folder":
        return FolderTarget(home.storage, table, Catalog(home).location(table))
    from bulkfence.targets.delta import DeltaTarget  # engines and `status` do without deltalake

    return DeltaTarget(home.storage, table, Catalog(home).location(table))
