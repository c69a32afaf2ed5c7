"""Frees the heads and runs of a table's history, and its merged tombstones, once no version that stays needs them."""

from collections.abc import Collection

from bulkfence import failpoints
from bulkfence.ledger.commits import Commit
from bulkfence.ledger.history import History, Listed, Update, version_of
from bulkfence.ledger.tombstones import tombstones_folder
from bulkfence.load.retention.bin import Bin
from bulkfence.storage import FileInfo
from bulkfence.targets.base import Target
from bulkfence.targets.retries import too_many_conflicts, tries

LAST_COMMITS_KEPT = 10
"""Their heads stay however short the period, since a load or a scan of any home may just have begun to read one."""


def settled_history(target: Target, *, is_dry: bool) -> History:
    """The history in effect, which the table is first made to name.

    After a restore or a rollback it is worked out from old versions, and those are about to go.
    """
    for _ in tries():
        snapshot = target.snapshot()
        history = snapshot.history()
        if history.table.is_database and history.is_earlier:  # made anew, and perhaps about to get its rows back
            return history
        if is_dry or not (history.is_earlier or history.needs_storing):
            return history
        target.require_writable()
        snapshot.commit_history(history.extended(Update(history.memory), snapshot.version + 1))
    raise too_many_conflicts(history.table)


def first_needed_version(commits: list[Commit], cutoff: float, oldest_kept: int | None) -> int:
    """The version of the last commit before all that stays. The versions up to the next one name its head."""
    return max(
        (
            commit.version
            for commit in commits[: 1 - LAST_COMMITS_KEPT]
            if commit.version and commit.at and commit.at.timestamp() <= cutoff
            if oldest_kept is None or commit.version <= oldest_kept
        ),
        default=0,
    )


def free_history(
    history: History, location: str, commits: list[Commit], first_needed: int, spared: Collection[int | None], bin_: Bin
) -> None:
    """A run goes only with the last head that lists it. One that none lists may be part of a commit under way."""
    if not first_needed:
        return
    home, documents, sizes = history.home, history.documents, history.documents.sizes()
    heads = history.heads_among(sizes)
    old = {head for head in heads if version_of(head) < first_needed} - {history.head, *spared}
    if not old:
        return
    kept = home.read_all(history.runs_listed_by, heads.keys() - old)
    if None in kept:
        return
    runs, tombstones = _only_in(home.read_all(history.runs_listed_by, old), kept)
    # Each load's own run stays, since an undo puts the table's tombstones together from those.
    tombstones -= {run.path for commit in commits if commit.tombstones for run in commit.tombstones.runs}
    if tombstones:
        folder = tombstones_folder(location)
        store = home.storage.at(folder)
        bin_.delete(store, (file for file in store.walk(folder) if file.url.removeprefix(f"{folder}/") in tombstones))
    for names in (runs & sizes.keys(), [heads[head] for head in old]):  # the heads last, so that a rerun finds the rest
        failpoints.reach("before-deleting-history")
        if not bin_.is_dry:
            documents.delete(names)
        bin_.count(FileInfo(f"{documents.location}/{name}", sizes[name], "") for name in names)


def _only_in(old: list[Listed | None], kept: list[Listed | None]) -> tuple[set[str], set[str]]:
    runs, tombstones = set[str](), set[str]()
    for listed in filter(None, old):
        runs.update(listed.runs)
        tombstones.update(listed.tombstones)
    for listed in filter(None, kept):
        runs.difference_update(listed.runs)
        tombstones.difference_update(listed.tombstones)
    return runs, tombstones
