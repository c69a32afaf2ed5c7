"""The one commit. It is the only truth about whether a load happened."""

import secrets
from collections.abc import Callable

from msgspec.structs import replace

from bulkfence import failpoints
from bulkfence.errors import Error, Refused
from bulkfence.formats.source import Span
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.history import Commit, History
from bulkfence.ledger.journal import Journal
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.records import Loaded, Manifest, Plan, Report
from bulkfence.load.outcome import MOST_TRIES, committed_report, is_same_table, tries
from bulkfence.load.plan.chain import Chain, after
from bulkfence.load.references import fence_related_loads
from bulkfence.load.replace import rows_digest
from bulkfence.tables.spelling import Precedent
from bulkfence.targets.base import Change, Snapshot, Target

_MOST_STORAGE_FAILURES = 3


class StalePlan(Exception):
    """The table has taken one of the load's files meanwhile, or the load's data files are gone."""


class StaleDecisions(Exception):
    """The rows that the load's keys were checked against have changed."""


def loaded_ranges(plan: Plan, chain: Chain) -> tuple[Loaded, ...]:
    spans = [list(source.before) for source in plan.sources]
    ends = [source.begin for source in plan.sources]
    for point, bases in chain.points():
        for piece in point.pieces:
            spans[piece.source].append(Span(piece.extent.end, piece.extent.checksum))
            ends[piece.source] = after(bases[piece.source], piece)
    return tuple(
        Loaded(source.file, tuple(spans[number]), ends[number], source.real_path)
        for number, source in enumerate(plan.sources)
    )


def commit(
    journal: Journal, target: Target, plan: Plan, manifest: Manifest, still_holds: Callable[[Snapshot], bool]
) -> Report:
    """Each try reads version V, checks everything again, and writes V + 1 or nothing."""
    folder, name = journal.folder, secrets.token_hex(8)
    manifest.report.manifest = name
    folder.save_manifest(name, manifest)
    replaces = plan.spec.replaces_all
    forgets_files = replaces and plan.spec.derived_from is None
    entry = Commit(
        plan.load_id,
        plan.generation,
        name,
        manifest.loaded,
        tuple(manifest.error_files),
        forgets_files,
        _precedents(plan),
    )
    failures = 0
    for _ in tries():
        try:
            snapshot = target.snapshot()
            history = snapshot.history()
            if earlier := committed_report(folder, history, plan):  # a try whose reply was lost
                return earlier
            _check(folder, target, plan, manifest, snapshot, history)
            if not still_holds(snapshot):
                raise StaleDecisions
            head = history.extended(entry, snapshot.version + 1)
            failpoints.reach("before-commit-entry")
            journal.append(committing=snapshot.version + 1)
            if fence_related_loads(folder.home, plan) and not still_holds(snapshot):
                raise StaleDecisions
            failpoints.reach("before-commit")
            if snapshot.commit(Change(plan.generation, manifest.data_files, replaces, head, manifest.removed)):
                failpoints.reach("after-commit")
                return manifest.report
        except (StaleDecisions, Refused):
            if not failures and journal.entry.committing is not None:  # nothing is on its way to the table
                journal.append(committing=None)
            raise
        except OSError:
            failures += 1
            if failures > _MOST_STORAGE_FAILURES:
                raise
    raise Error(f"Other writers of table {plan.table.name} got in first {MOST_TRIES} times.")


def _precedents(plan: Plan) -> tuple[Precedent, ...]:
    """What the load's files showed of their spellings. Hand-corrected records say nothing about the next delivery."""
    layouts = {id(source.layout): source.layout for source in plan.sources if not source.corrects}  # most are shared
    found = (
        Precedent(column, layout.delimiter, replace(spelling, basis=""))
        for layout in layouts.values()
        for column, spelling in layout.spellings.items()
        if spelling.basis not in ("", "earlier loads")
    )
    return tuple(dict.fromkeys(found))


def require_fresh(plan: Plan, history: History) -> None:
    if plan.spec.checks_sources:
        now = {url: each.load_id for url, each in history.known_among(plan.files).items()}
        if now != plan.loaded_by:
            raise StalePlan


def _check(
    folder: LoadFolder, target: Target, plan: Plan, manifest: Manifest, snapshot: Snapshot, history: History
) -> None:
    if not is_same_table(Catalog(folder.home), plan):
        raise Error(f"Table {plan.table.name} was dropped while it was being loaded.")
    require_fresh(plan, history)
    if plan.spec.derived_from and plan.spec.derived_from != rows_digest(plan.table, snapshot):
        raise Refused(
            f"Table {plan.table.name} changed after its rows were read, and overwriting it would lose that change. "
            "Run the statement again."
        )
    data = target.data_folder(plan.generation)
    present = {file.url: file.size for file in folder.home.storage.at(data).walk(data, hidden=True)}
    if any(present.get(f"{data}/{file.path}") != file.size for file in manifest.data_files):
        raise StalePlan  # as after another tool's VACUUM
