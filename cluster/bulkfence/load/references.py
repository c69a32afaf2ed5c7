"""Orders the commits of loads that a foreign key ties together, although each has a table of its own.

A load announces its commit in its journal, then fences the announced commits of such loads, then checks its references
once more. Of two loads, at least one sees the other's announcement. The other has then either committed, which the
check finds, or has to try again, and finds this one in its turn.
"""

from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.ledger.plans import Plan
from bulkfence.load import unfinished
from bulkfence.load.outcome import fence
from bulkfence.targets import open_target


def fence_related_loads(home: Home, plan: Plan) -> bool:
    """Fence the announced commits of related loads, after announcing one's own.

    Returns whether other tables bear on the load, so that it has to check again.
    """
    table, catalog = plan.table, Catalog(home)
    if table.is_database:  # the server orders them
        return False
    parents = {catalog.get(reference.table).identity for reference in table.references} - {table.identity}
    referrers = catalog.referring_to(table) if _may_remove_keys(plan) else []
    children = {child.identity for child, _ in referrers} - {table.identity}
    if not (parents or children):
        return False
    for folder in unfinished.all_loads(home):
        last = folder.last_entry()
        if last is None or (version := last.entry.committing) is None:
            continue
        other = folder.plan(last.entry.generation)
        if other.table.identity in children or (other.table.identity in parents and _may_remove_keys(other)):
            fence(open_target(home, other.table), version, other)
    return True


def _may_remove_keys(plan: Plan) -> bool:
    return not plan.spec.only_inserts or plan.removes is not None
