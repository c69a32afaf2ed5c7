"""Finding out whether a load has committed, when its own driver cannot tell us."""

import random
import time
from collections.abc import Iterator

from bulkfence.errors import Error
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.history import History
from bulkfence.ledger.journal import Journal
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.records import Plan, Report
from bulkfence.targets.base import Change, Snapshot, Target

MOST_TRIES = 200


def settle(journal: Journal, target: Target, plan: Plan) -> Report | None:
    """Close the question that an earlier try left open. Returns the report if the load turns out committed."""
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
        snapshot.commit(Change())
    raise Error(f"Table {plan.table.name} is behind the version that load {plan.load_id} last read.")


def committed_report(folder: LoadFolder, history: History, plan: Plan) -> Report | None:
    found = history.find(plan.generation)
    if found is None:
        return None
    try:
        return folder.manifest(found.manifest).report
    except FileNotFoundError:  # a copy of this home has committed it, and has the counts
        return Report(plan.load_id, plan.table.name, "committed", plan.location, plan.started)


def is_same_table(catalog: Catalog, plan: Plan) -> bool:
    table = catalog.find(plan.table.name)
    return table is not None and table.identity == plan.table.identity


def tries() -> Iterator[None]:
    for attempt in range(MOST_TRIES):
        yield
        time.sleep(random.uniform(0, min(0.02 * 2**attempt, 0.5)))
