"""Where rows land, and how one commit makes them visible."""

import importlib
import importlib.util
from typing import cast

from bulkfence.errors import Refused
from bulkfence.ledger.home import Home
from bulkfence.tables.definition import Table
from bulkfence.targets.base import Target
from bulkfence.targets.draft import DraftTarget

_EXTRAS = {"iceberg": "pyiceberg", "postgres": "psycopg"}


def open_target(home: Home, table: Table) -> Target:
    """Each kind is imported on first use: their libraries are slow to load, and two are optional."""
    if table.kind in _EXTRAS and not importlib.util.find_spec(_EXTRAS[table.kind]):
        raise Refused(f"Table {table.name} needs the {table.kind} extra: install bulkfence[{table.kind}].")
    if table.is_draft and table.kind != "postgres":
        return cast(Target, DraftTarget(home, table))
    module = importlib.import_module(f"bulkfence.targets.{table.kind}.target")
    return cast(Target, getattr(module, f"{table.kind.title()}Target")(home, table))
