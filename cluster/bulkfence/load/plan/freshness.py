"""Whether a plan still holds."""

from bulkfence.formats.source import Source
from bulkfence.ledger.history import History
from bulkfence.ledger.records import Plan


class StalePlan(Exception):
    """The load has to start over: the table has taken one of its files meanwhile, or its data files are gone."""


def require_fresh(plan: Plan, history: History) -> None:
    """Raise StalePlan unless the table has just as much of the load's files as when the plan was made."""
    if plan.spec.checks_sources:
        now = {url: known.load_id for url, known in history.known_among(plan.files).items()}
        if now != plan.loaded_by:
            raise StalePlan


def require_complete(plan: Plan) -> None:
    """Raise StalePlan if the plan is of an earlier format, and lacks what it takes to read its sources rightly."""
    if plan.version < 3 and any(map(_needs_version_3, plan.sources)):
        raise StalePlan


def _needs_version_3(source: Source) -> bool:
    """Version 2 does not know which keys a JSON file lacks, nor whether a format's dates have separators."""
    return bool(source.layout.keys or any(spelling.short_years for spelling in source.layout.spellings.values()))
