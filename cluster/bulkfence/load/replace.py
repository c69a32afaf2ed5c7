"""Keeps a replace from removing more than it was meant to."""

import hashlib
from collections.abc import Sequence

from bulkfence.engines.pool import Caller
from bulkfence.errors import Refused
from bulkfence.ledger.records import Plan
from bulkfence.load.method import method_of
from bulkfence.scan.plan import Relation, prune
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Table
from bulkfence.tables.filters import Filter
from bulkfence.targets.base import Snapshot, Target
from bulkfence.targets.folder import FolderSnapshot
from bulkfence.targets.ownership import has_own_suffix, is_ours
from bulkfence.work.recognise import RecogniseFiles

_FILES_PER_REQUEST = 256


def rows_digest(table: Table, snapshot: Snapshot, where: Filter | None = None) -> str:
    """Changes whenever the table's rows, or those that meet the condition, may have."""
    if table.kind == "postgres":  # of whose rows only our own loads leave a trace
        return str(len(snapshot.history().commits))
    if isinstance(snapshot, FolderSnapshot) and where is None:
        return files_digest(snapshot.candidates())
    return files_digest([each.file for each in prune(Relation(table, table.reading, snapshot.files(), True), where)])


def files_digest(files: Sequence[FileInfo]) -> str:
    return hashlib.sha256(repr([(file.url, file.stamp) for file in files]).encode()).hexdigest()[:16]


def require_no_newer_rows(plan: Plan, target: Target) -> None:
    """For a replace that is taken up again, perhaps long after its source was made."""
    present = [source.layout.present for source in plan.sources]
    where = method_of(plan.table, target, plan.intent, present, plan.started).replaced
    if rows_digest(plan.table, target.snapshot(), where) != plan.replaced_rows:
        raise Refused(
            f"Table {plan.table.name} may have changed since load {plan.load_id} began, and that load would replace "
            f"the newer rows. To let it: bulkfence resume {plan.load_id} --force. "
            f"To give it up: bulkfence abort {plan.load_id}"
        )


def data_files_among(caller: Caller, table: Table, files: Sequence[FileInfo]) -> list[str]:
    """The URLs of the files in an external table's folder that hold its rows. Anyone may have put others there."""
    theirs = [file for file in files if not is_ours(file.url)]
    parts = (theirs[at : at + _FILES_PER_REQUEST] for at in range(0, len(theirs), _FILES_PER_REQUEST))
    strangers = {url for found in caller.each(RecogniseFiles(table, part) for part in parts) for url in found}
    for url in sorted(strangers):
        if has_own_suffix(url, table):
            raise Refused(
                f"{url} does not read as a file of table {table.name}, so it will not be replaced. "
                "Move it out of the table's folder, or delete it."
            )
    return [file.url for file in files if file.url not in strangers]
