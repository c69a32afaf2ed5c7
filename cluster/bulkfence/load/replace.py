"""Keeps a replace from removing more than it was meant to."""

import hashlib
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, cast

from bulkfence.engines.client import EngineClient
from bulkfence.errors import Refused
from bulkfence.ledger.history import History
from bulkfence.ledger.home import Home
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.records import Plan
from bulkfence.load.strategies.method import Method, method_of
from bulkfence.scan.plan import Relation, prune
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Table
from bulkfence.targets.base import Snapshot, Target
from bulkfence.targets.folder.target import FolderSnapshot
from bulkfence.targets.ownership import has_own_suffix
from bulkfence.work.read.recognise_files import RecogniseFiles

_FILES_PER_REQUEST = 64


def rows_digest(table: Table, snapshot: Snapshot, method: Method | None = None) -> str:
    """Changes whenever the table's rows may have, or with `method`, those that it replaces."""
    if table.kind == "postgres":
        return str(
            cast(Any, snapshot).rows_digest(method.on_server.replaced if method and method.on_server else "true")
        )
    where = method.replaced if method else None
    if isinstance(snapshot, FolderSnapshot) and where is None:
        return files_digest(snapshot.candidates())
    return files_digest(
        [each.file for each in prune(Relation(table, table.parse_options, snapshot.files(), True), where)]
    )


def files_digest(files: Sequence[FileInfo]) -> str:
    return hashlib.sha256(repr([(file.url, file.stamp) for file in files]).encode()).hexdigest()[:16]


def require_no_newer_rows(home: Home, plan: Plan, target: Target) -> None:
    """For a replace that is taken up again, perhaps long after its source was made."""
    if plan.replaced_rows:
        method = method_of(
            plan.table, target, plan.spec, [source.layout.present for source in plan.sources], plan.started
        )
        has_changed = rows_digest(plan.table, target.snapshot(), method) != plan.replaced_rows
    else:  # a plan of version 2
        has_changed = _was_loaded_since(home, target.snapshot().history(), plan.started)
    if has_changed:
        raise Refused(
            f"Table {plan.table.name} may have changed since load {plan.load_id} began, and that load would replace "
            f"the newer rows. To let it: bulkfence resume {plan.load_id} --force. "
            f"To give it up: bulkfence abort {plan.load_id}"
        )


def _was_loaded_since(home: Home, history: History, moment: datetime) -> bool:
    for last in history.commits[-1:]:
        try:
            report = LoadFolder(home, last.load_id).manifest(last.manifest).report
        except FileNotFoundError:  # from another home, at an unknown time
            return True
        return report.started_at + timedelta(seconds=report.seconds) > moment
    return False


def foreign_among(engines: EngineClient, table: Table, files: Sequence[FileInfo]) -> list[str]:
    """The URLs of the files in an external table's folder that do not hold its rows. Anyone may have put them there."""
    parts = (list(files[at : at + _FILES_PER_REQUEST]) for at in range(0, len(files), _FILES_PER_REQUEST))
    foreign = [url for found in engines.call_all(RecogniseFiles(table, part) for part in parts) for url in found]
    for url in foreign:
        if has_own_suffix(url, table):
            raise Refused(
                f"{url} does not read as a file of table {table.name}, so it will not be replaced. "
                "Move it out of the table's folder, or delete it."
            )
    return foreign
