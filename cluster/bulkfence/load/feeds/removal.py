"""The conditions that pick the rows of a file or of a load, by the table's lineage columns."""

from collections.abc import Iterable, Sequence

from bulkfence.errors import Refused
from bulkfence.ledger.commits import commits_bearing
from bulkfence.ledger.file_records import FileRecord, Naming
from bulkfence.ledger.history import History
from bulkfence.storage import lasting_name
from bulkfence.tables.lineage import LOAD_ID, SOURCE_FILE, lineage_of
from bulkfence.tables.types import quoted


def why_not_by(history: History, name: str, filled: Iterable[str]) -> str | None:
    """Why a lineage column cannot pick some rows, if it cannot. `filled` are the columns that those rows got."""
    if name not in lineage_of(history.table):
        return f"table {history.table.name} has no column {name}"
    if name in history.memory.foreign_lineage:
        return f"a source has filled {name} with values of its own"
    return None if name in filled else f"they were loaded without a value for {name}"


def rows_of_loads(history: History, load_ids: Iterable[str]) -> str:
    return _is_one_of(history, LOAD_ID, load_ids)


def require_swappable(history: History, record: FileRecord) -> None:
    """Refuse a changed file whose old rows cannot be told from all others."""
    assert record.taken is not None
    reason = why_not_by(history, SOURCE_FILE, record.taken.lineage)
    if not reason and _shared_namings(history, record):
        reason = why_not_by(history, LOAD_ID, record.taken.lineage)
        reason = reason and f"another file has had the same name, and {reason}"
    if reason:
        raise Refused(
            f"{record.file.url} has changed, and --replace-changed cannot find its old rows, because {reason}. "
            f"Take them back with `bulkfence undo {record.taken.load_id}`, or delete them and pass --allow-changed."
        )


def rows_of_files(history: History, records: Sequence[FileRecord]) -> str:
    """The rows that came from these files, those of their resubmitted rejects included."""
    shared = [naming for record in records for naming in _shared_namings(history, record)]
    own = [naming.name for record in records if record.taken for naming in record.taken.namings if naming not in shared]
    conditions = [_is_one_of(history, SOURCE_FILE, own)] if own else []
    commits = history.commits() if shared else []
    for naming in shared:
        load_ids = (commit.load_id for commit in commits_bearing(naming, commits))
        conditions.append(f"({_is_one_of(history, SOURCE_FILE, [naming.name])} AND {rows_of_loads(history, load_ids)})")
    return _any_of(conditions)


def _shared_namings(history: History, record: FileRecord) -> list[Naming]:
    namings = record.taken.namings if record.taken else ()
    entries = history.names(naming.name for naming in namings)

    def is_shared(naming: Naming) -> bool:
        entry = entries.get(lasting_name(naming.name))
        return entry is None or entry.id != record.id or entry.is_shared

    return list(filter(is_shared, namings))


def _is_one_of(history: History, name: str, values: Iterable[str]) -> str:
    literals = ("'" + value.replace("'", "''") + "'" for value in dict.fromkeys(values))
    return f"{quoted(lineage_of(history.table)[name].name)} IN ({', '.join(literals)})"


def _any_of(conditions: Sequence[str]) -> str:
    """As a balanced tree, since parsers recurse."""
    if len(conditions) == 1:
        return conditions[0]
    middle = len(conditions) // 2
    return f"({_any_of(conditions[:middle])} OR {_any_of(conditions[middle:])})"
