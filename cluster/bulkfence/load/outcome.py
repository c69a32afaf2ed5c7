"""Finding out whether a load has committed, when its own driver cannot tell us."""

from bulkfence.errors import Error, Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.history import History
from bulkfence.ledger.home import Home
from bulkfence.ledger.journal import Journal
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.plans import Plan
from bulkfence.ledger.reports import Report
from bulkfence.targets.base import Snapshot, Target
from bulkfence.targets.retries import tries


def resolve_announcement(journal: Journal, target: Target, plan: Plan) -> Report | None:
    """Find out what became of the commit that the journal announces, and make sure that the answer cannot change.

    Returns the report if the load turns out committed.
    """
    version = journal.entry.committing
    if version is None:
        return None
    return committed_report(journal.folder, fence(target, version, plan).history(), plan)


def fence(target: Target, version: int, plan: Plan) -> Snapshot:
    """Make sure that a version which a load has announced exists. A driver that is only paused then cannot write it."""
    for _ in tries():
        snapshot = target.snapshot()
        if snapshot.version >= version:
            return snapshot
        snapshot.fence()
    raise Error(
        f"Table {plan.table.name} is behind the version that load {plan.load_id} last read, "
        "as if it had been put back from a copy. Abort the load, and run it again."
    )


def committed_report(folder: LoadFolder, history: History, plan: Plan) -> Report | None:
    """The load's report, if the table's history has the load."""
    found = history.find(plan.generation)
    if found is None:
        return None
    try:
        return folder.manifest(found.manifest).report
    except FileNotFoundError:  # a copy of this home has committed it, and has the counts
        return Report(plan.load_id, plan.table.name, "committed", plan.location, plan.started)


def is_same_table(catalog: Catalog, plan: Plan) -> bool:
    """Whether the plan's table is still there, and not a new one of the same name."""
    table = catalog.find(plan.table.name)
    return table is not None and table.identity == plan.table.identity


def require_same_table(home: Home, plan: Plan) -> None:
    if not is_same_table(Catalog(home), plan):
        raise Refused(f"Table {plan.table.name} was dropped while it was being loaded.")
