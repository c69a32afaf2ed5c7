"""Where rows land, and how one commit makes them visible."""

from __future__ import annotations

import importlib
import importlib.util
from typing import TYPE_CHECKING

from bulkfence.errors import Refused
from bulkfence.ledger.home import Home
from bulkfence.tables.definition import Table
from bulkfence.tables.table_kinds import TABLE_KINDS

if TYPE_CHECKING:  # they bring in Arrow, which a command that opens no table does without
    from bulkfence.targets.database import DatabaseTarget
    from bulkfence.targets.files import FileTarget


def open_target(home: Home, table: Table) -> FileTarget | DatabaseTarget:
    """The target of a table. Its kind is imported only now, since libraries are slow to load and some are optional."""
    kind = TABLE_KINDS[table.kind]
    if kind.library and not importlib.util.find_spec(kind.library):
        raise Refused(f"Table {table.name} needs the {table.kind} extra: install bulkfence[{table.kind}].")
    if table.is_draft and not kind.is_database:
        from bulkfence.targets.folder.draft import DraftTarget

        return DraftTarget(home, table)
    module = importlib.import_module(f"bulkfence.targets.{table.kind}.target")
    target: FileTarget | DatabaseTarget = getattr(module, kind.target)(home, table)
    return target


def open_file_target(home: Home, table: Table) -> FileTarget:
    """The target of a table that is known to be made of files."""
    from bulkfence.targets.files import FileTarget

    target = open_target(home, table)
    if not isinstance(target, FileTarget):
        raise TypeError(f"Table {table.name} has no files.")
    return target
