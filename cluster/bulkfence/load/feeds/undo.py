"""Plans how a load and its resubmits are taken back, or says which later work stands in the way.

Where no later commit has touched their data files, those files leave the table, and the ones that they took out come
back as copies. Files go by their labels, so one in which the load marked rows leaves, and comes back as it was.
A merge does not count as touching a file: the load's rows are cut out of the file that they went to.
Otherwise, the rows of an insert are found by their `_load_id`.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.ledger.commits import Before, Commit
from bulkfence.ledger.file_records import FileRecord
from bulkfence.ledger.history import History
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.manifests import Manifest
from bulkfence.ledger.moves import Cut
from bulkfence.ledger.plans import Plan, Undo
from bulkfence.load.feeds.removal import rows_of_loads, why_not_by
from bulkfence.load.feeds.trail import Trail, labels_added
from bulkfence.storage.at_once import map_at_once
from bulkfence.tables.lineage import LOAD_ID
from bulkfence.targets.base import Snapshot, Target
from bulkfence.targets.files import FileTarget
from bulkfence.work.read.table_file import TableFile, file_label

_MOST_NAMED = 5


class _NotByFiles(Exception):
    """Why the load's data files cannot simply be taken out."""


def plan_undo(plan: Plan, target: Target, snapshot: Snapshot, undone: LoadFolder, generation: str) -> Plan:
    """Fill in an empty plan. It stays empty if the load has been undone already."""
    history = snapshot.history()
    commits = history.commits()
    load = next((commit for commit in commits if commit.generation == generation), None)
    if load is None:
        raise _cannot(undone.load_id, f"table {plan.table.name} no longer has it, having been put back or made anew")
    if load.undone_by:
        return plan
    later = [commit for commit in commits[load.number :] if not commit.undone_by and not commit.undoes]
    family = [load, *(commit for commit in later if commit.resubmits == generation)]
    _require_no_later_work(load, [commit for commit in later if commit not in family])
    holders, displaced = _records_without(history, family)
    plan = replace(plan, head=history.head, noted=holders, swapped=displaced)
    try:
        return replace(plan, undo=_by_files(history, target, family, commits))
    except _NotByFiles as obstacle:
        if reason := _why_not_by_load_id(history, family, commits):
            raise _cannot(load.load_id, f"{obstacle}, and its rows cannot be picked out, since {reason}") from None
    removes = rows_of_loads(history, (commit.load_id for commit in family))
    rows = (0, 0, _inserted_by(history, family))
    return replace(
        plan, undo=Undo(generations=tuple(commit.generation for commit in family), rows=rows), removes=removes
    )


def rows_left_hint(plan: Plan, deleted: int) -> str | None:
    """What to say if an undo by `_load_id` has found fewer rows than the load inserted."""
    missing = plan.undo.rows[2] - deleted if plan.undo else 0
    if missing <= 0:
        return None
    return f"Later work has deleted or updated {missing:,} of the load's rows. An updated row stays in the table."


def _cannot(load_id: str, reason: str) -> Refused:
    return Refused(f"Load {load_id} cannot be undone: {reason}.")


def _named(commits: Iterable[Commit]) -> str:
    """Later loads, newest first, which is the order in which they can be undone."""
    ids = [commit.load_id for commit in commits][::-1]
    more = f" and {len(ids) - _MOST_NAMED:,} more" if len(ids) > _MOST_NAMED else ""
    return f"{'load' if len(ids) == 1 else 'loads'} {', '.join(ids[:_MOST_NAMED])}{more}"


def _require_no_later_work(load: Commit, others: Sequence[Commit]) -> None:
    if load.undoes:
        raise _cannot(load.load_id, "it is itself an undo. Load the files again by their names")
    if load.is_assumed:
        raise _cannot(load.load_id, "it wrote no rows, and which of the table's came from its files is not known")
    if load.predates_reset:
        raise _cannot(load.load_id, "the table's record of files has been reset since")
    if replaces := [commit for commit in others if commit.replaces]:
        raise _cannot(load.load_id, f"its rows were replaced by {_named(replaces)}")
    if load.replaces and others:  # they may have loaded the very files whose rows would come back
        raise _cannot(load.load_id, f"it replaced the table, and {_named(others)} came after it. Undo that first")
    if siblings := [commit for commit in others if load.resubmits and commit.resubmits == load.resubmits]:
        raise _cannot(load.load_id, f"more of the same rejects were resubmitted by {_named(siblings)}. Undo that first")


def _records_without(
    history: History, family: Sequence[Commit]
) -> tuple[tuple[FileRecord, ...], tuple[FileRecord, ...]]:
    """The records of the loads' files once they are undone: those that have their names, and those that do not."""
    entries = [(commit, before) for commit in family[::-1] for before in history.before(commit.generation)]
    records = history.records(before.id for _, before in entries)
    holders = {record.id for record in history.by_name([record.file.url for record in records.values()]).values()}
    for commit, before in entries:
        now = records[before.id]
        if now.taken is None or now.state == "replaced" or now.taken.number != commit.number:
            later, what = (now.taken.load_id, "took more of") if now.taken else (now.load_id, "changed")
            if now.state == "replaced":
                later, what = now.load_id, "replaced the rows of"
            raise _cannot(family[0].load_id, f"load {later} {what} {now.file.url}. Undo that first")
        earlier = before.record.taken if before.record else None
        undone = replace(now, state="undone", load_id=commit.load_id, cause=None, taken=earlier, undone=now.taken)
        records[now.id] = undone
        if old := _earlier_file(history, before):
            if now.id in holders:
                # The table has the old file's rows again, and what has its name is not to be loaded unasked.
                records[old.id] = replace(undone, id=old.id, taken=old.taken, copy_of=old.copy_of)
                holders = holders - {now.id} | {old.id}
            else:
                records[old.id] = replace(old, state="loaded")
    return (
        tuple(record for record in records.values() if record.id in holders),
        tuple(record for record in records.values() if record.id not in holders),
    )


def _earlier_file(history: History, before: Before) -> FileRecord | None:
    """The record that a load's file took the place of, as it stands now.

    None if that file has no rows any more, or has turned up under another name and so lives on by itself.
    """
    for then in filter(None, (before.renamed, before.displaced)):
        now = history.records([then.id])[then.id]
        if now.taken and now.file.url == then.file.url:
            return now
    return None


def _by_files(history: History, target: Target, family: Sequence[Commit], commits: Sequence[Commit]) -> Undo:
    if not isinstance(target, FileTarget):
        raise _NotByFiles("its table is on a server")
    try:
        load, manifests = family[0], [_manifest(history, commit) for commit in family]
    except FileNotFoundError:
        raise _NotByFiles("its folder, or that of a resubmit, is gone from the home") from None
    sizes = {stored.label: stored.file.size for stored in target.snapshot().files()}
    now = set(sizes)
    before: dict[str, TableFile] = {}
    if not all(commit.only_inserts for commit in family):
        before = _files_before(target, load)
    later = [commit for commit in commits[load.number :] if not commit.undone_by]
    merges = [merge for merge in history.merges() if (merge.version or 0) > (load.version or 0)]
    trail = Trail(target, _with_manifests(history, [*merges, *(commit for commit in later if commit.undoes)]))
    files, cuts = set(now), dict[str, Cut]()
    for commit, manifest in zip(family[::-1], manifests[::-1], strict=True):
        added = trail.follow(labels_added(target, manifest))
        # Anyone can edit a file of an external table, and its rows are then elsewhere.
        edited = {label for label in added.cuts if label in now and sizes[label] != trail.written[label].size}
        if gone := added.labels - files | edited:
            raise _NotByFiles(_what_became_of(history, gone, later, merges, added.merges))
        files = files - added.whole | (set(before) if commit.replaces_rows else _labels_removed(manifest))
        for label, cut in added.cuts.items():
            cuts[label] = Cut(cut.rows, tuple(sorted((*cut.ranges, *(cuts[label].ranges if label in cuts else ())))))
    restored = sorted(files - now)
    if not before.keys() >= set(restored):
        raise _NotByFiles(f"the rows of other loads were changed by its resubmits, {_named(family[1:])}")
    earlier = {commit.generation for commit in commits[: load.number]}
    sweeping = [
        commit for commit in later if (earlier.intersection(commit.undoes) if commit.undoes else commit.removes_in_bulk)
    ]
    if restored and sweeping:
        raise _NotByFiles(f"{_named(sweeping)} might have removed the rows that would come back")
    store = history.home.storage.at(target.location)
    needed = [url for label in restored for url in before[label].urls]
    if not all(map_at_once(target.location, store.stat, needed)):
        raise _NotByFiles("the data files that it took out of the table have been deleted since")
    reports = [manifest.report for manifest in manifests]
    return Undo(
        generations=tuple(commit.generation for commit in family),
        dropped=tuple(sorted(now - files)),
        cuts=cuts,
        restored=tuple(restored),
        version=load.version,
        revives=bool(restored or load.replaces),
        rows=(
            sum(report.deleted for report in reports),
            sum(report.updated for report in reports),
            _inserted_by(history, family),
        ),
    )


def _inserted_by(history: History, family: Sequence[Commit]) -> int:
    """How many rows, as far as the home can tell. Release 0.2.0 counted only records."""
    rows = 0
    for commit in family:
        with suppress(FileNotFoundError):
            report = _manifest(history, commit).report
            rows += report.affected if commit.version is None else report.inserted
    return rows


def _labels_removed(manifest: Manifest) -> set[str]:
    return {file_label(url, manifest.earlier_marks.get(url, "")) for url in (*manifest.removed, *manifest.marked)}


def _with_manifests(history: History, commits: Sequence[Commit]) -> list[tuple[Commit, Manifest]]:
    def read(commit: Commit) -> tuple[Commit, Manifest] | None:
        with suppress(FileNotFoundError):  # it came from another home
            return commit, _manifest(history, commit)
        return None

    return list(filter(None, history.home.read_all(read, commits)))


def _files_before(target: FileTarget, load: Commit) -> dict[str, TableFile]:
    """By label, the table's data files before a load that changed stored rows."""
    files = None if load.version is None else target.files_before(load.version)
    if files is None:
        raise _NotByFiles("the rows that it changed or deleted are no longer kept")
    return {stored.label: stored for stored in files}


def _manifest(history: History, commit: Commit) -> Manifest:
    return LoadFolder(history.home, commit.load_id).manifest(commit.manifest)


def _what_became_of(
    history: History, labels: set[str], later: Sequence[Commit], merges: Sequence[Commit], followed: Sequence[Commit]
) -> str:
    """Why the files that had a load's rows are not in the table. `followed` are the merges that moved those rows."""
    known = {commit.generation for commit, _ in _with_manifests(history, merges)}
    unknown = [merge for merge in merges if merge.generation not in known]
    culprit = _who_touched(history, labels, later)
    if unknown and not culprit:
        return f"{_named_merge(unknown[0])} may have merged its data files, and this home has no record of how"
    merged = f", which {_named_merge(followed[-1])} had merged" if followed else ""
    return f"{culprit or 'another program'} has rewritten or removed its data files{merged}"


def _named_merge(merge: Commit) -> str:
    return f"{merge.merges} {merge.load_id}"


def _who_touched(history: History, labels: set[str], later: Sequence[Commit]) -> str | None:
    def has_touched(commit: Commit) -> bool:
        try:
            return commit.replaces_rows or not labels.isdisjoint(_labels_removed(_manifest(history, commit)))
        except FileNotFoundError:  # it came from another home
            return True

    touched = [commit for commit in later if not commit.only_inserts and has_touched(commit)]
    return _named(touched) if touched else None


def _why_not_by_load_id(history: History, family: Sequence[Commit], commits: Sequence[Commit]) -> str | None:
    if not all(commit.only_inserts for commit in family):
        return "it did more than insert"
    ids = {commit.load_id for commit in family}
    if any(commit.load_id in ids and commit not in family for commit in commits):
        return "a load from another home has the same id"
    reasons = (why_not_by(history, LOAD_ID, commit.lineage) for commit in family)
    return next(filter(None, reasons), None)
