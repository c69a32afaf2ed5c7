"""Which history is in effect after a rollback, which changes a table's snapshot but leaves its properties as they are."""

from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot

from bulkfence.ledger.history import History, HistoryInDoubt, version_of


def history_in_effect(recorded: History, metadata: TableMetadata) -> History:
    """The latest history that was committed by the current snapshot or one of its ancestors."""
    by_id = {snapshot.snapshot_id: snapshot for snapshot in metadata.snapshots}
    ancestors = _ancestors(by_id, metadata.current_snapshot_id)
    if not ancestors:
        return recorded.at(None)
    versions = {snapshot.sequence_number or 0 for snapshot in ancestors}
    oldest, picked = min(versions), _cherry_picked(by_id, ancestors)
    history = recorded
    while history.head is not None and (version := version_of(history.head)) not in versions:
        if version in picked:
            raise HistoryInDoubt(recorded.table, "A load's snapshot was cherry-picked after a rollback")
        if version < oldest:
            kept = {snapshot.sequence_number for snapshot in metadata.snapshots}
            if all(number in kept for number in range(version, oldest)):  # so expiry has not cut the line to it
                raise HistoryInDoubt(recorded.table, "The current snapshot does not descend from the last load's")
            break
        previous = history.previous()
        if previous is None:
            raise HistoryInDoubt(recorded.table, "The table was rolled back past a load of release 0.2.0")
        history = previous
    return history


def _ancestors(by_id: dict[int, Snapshot], snapshot_id: int | None) -> list[Snapshot]:
    """A snapshot and those before it, up to one that has expired. Java keeps that one's id, and pyiceberg erases it."""
    found = []
    while snapshot_id is not None and snapshot_id in by_id:
        found.append(by_id[snapshot_id])
        snapshot_id = found[-1].parent_snapshot_id
    return found


def _cherry_picked(by_id: dict[int, Snapshot], ancestors: list[Snapshot]) -> set[int | None]:
    """The versions whose changes these snapshots have made again."""
    sources = {snapshot.summary["source-snapshot-id"] for snapshot in ancestors if snapshot.summary is not None}
    return {snapshot.sequence_number for snapshot_id, snapshot in by_id.items() if str(snapshot_id) in sources}
