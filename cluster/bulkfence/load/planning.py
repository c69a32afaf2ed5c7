"""Decides what a load will read, or refuses it, before any record is read."""

import functools
import itertools
import secrets
from collections.abc import Callable, Iterator
from datetime import datetime

from msgspec.structs import replace

from bulkfence.dml.ordering import require_stored_order
from bulkfence.engines.client import EngineClient
from bulkfence.errors import Refused
from bulkfence.formats.names import mapped_columns
from bulkfence.ledger.file_records import FileRecord
from bulkfence.ledger.history import History
from bulkfence.ledger.home import Home
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.plans import LoadSpec, Plan, Setbacks
from bulkfence.load import unfinished
from bulkfence.load.feeds.arrivals import find_arrivals, unsettled_files
from bulkfence.load.feeds.copies import hold_copies
from bulkfence.load.feeds.duplicates import settle_duplicates
from bulkfence.load.feeds.fates import Fate
from bulkfence.load.feeds.path_values import PathValues
from bulkfence.load.feeds.removal import SwappedRows
from bulkfence.load.feeds.rules import Rules
from bulkfence.load.feeds.undo import plan_undo
from bulkfence.load.job.sources import Listing
from bulkfence.load.plan.chain import estimated_size
from bulkfence.load.plan.inspection import inspect_files, require_columns
from bulkfence.load.plan.sizing import bytes_per_split, files_per_split
from bulkfence.load.report.status import last_entry
from bulkfence.load.resubmit.family import Family
from bulkfence.load.resubmit.records import pass_over_landed
from bulkfence.load.strategies import choose_strategy
from bulkfence.load.strategies.base import Strategy
from bulkfence.tables.definition import Table
from bulkfence.tables.time_patterns import require_time_columns
from bulkfence.targets.base import Snapshot
from bulkfence.targets.kept_constraints import with_kept
from bulkfence.work.read.blame import Failure
from bulkfence.work.read.inspect_sources import Finding
from bulkfence.work.read.stamps import Stamps

_MOST_SKIPPED_NAMED = 20


def empty_plan(strategy: Strategy, load_id: str) -> Plan:
    """The plan of a load that has nothing to read."""
    return blank_plan(strategy.table, strategy.target.location, strategy.spec, load_id, strategy.started)


def blank_plan(table: Table, location: str, spec: LoadSpec, load_id: str, started: datetime) -> Plan:
    return Plan(
        load_id=load_id,
        generation=secrets.token_hex(8),
        started=started,
        table=table,
        location=location,
        spec=spec,
        files=(),
        sources=(),
        split_size=1,
        version=Plan.FORMAT_VERSION,
    )


def make_plan(
    strategy: Strategy,
    snapshot: Snapshot,
    listing: Listing,
    *,
    typed: tuple[str, ...],
    folder: LoadFolder,
    split_size: int | None,
    engines: Callable[[], EngineClient],
    setbacks: Setbacks,
) -> Plan:
    """Plan a load of the files that are new to the table. `engines` is called only if there may be any."""
    table, spec = with_kept(folder.home, strategy.table, snapshot), strategy.spec
    if table != strategy.table:
        strategy = choose_strategy(folder.home, table, spec, strategy.started)
    plan = empty_plan(strategy, folder.load_id)
    if spec.deletes:
        return replace(plan, head=snapshot.history().head)
    if spec.undoes:
        undone = LoadFolder(folder.home, spec.undoes)
        return plan_undo(plan, strategy.target, snapshot, undone, last_entry(undone).entry.generation)
    require_stored_order(table, spec)
    offered = Table(table.name, spec.offered(table))
    mapped = () if spec.new_fields == "add" else mapped_columns(spec.parse_options.map)  # it may name new ones
    for name in (*mapped, *spec.parse_options.control_sums):
        offered.column(name)  # refuses a column that is not there
    if spec.new_fields != "add":
        require_time_columns(spec.parse_options, (*offered.columns, *table.columns))

    history = snapshot.history()
    family = Family(LoadFolder(folder.home, spec.resubmits), history) if spec.resubmits else None
    files, undone_files = (family.admit(listing.files, spec), 0) if family else unsettled_files(history, listing, spec)
    arrivals = find_arrivals(
        folder.home,
        history,
        Listing(files, listing.named),
        spec,
        typed=typed,
        given_rows=folder.given_rows,
        growing=setbacks.growing,
    )
    fates = [Fate(arrival, f"{plan.generation}-{number}") for number, arrival in enumerate(arrivals)]
    _decide(fates, strategy, history, setbacks, engines, Stamps(plan.load_id, plan.started))
    resubmission = pass_over_landed(family, fates, plan, engines) if family else None

    loading = [fate for fate in fates if fate.source]
    sources = tuple(fate.source for fate in loading if fate.source)
    noted = [(fate.as_record(folder.load_id, spec), fate.record) for fate in fates if fate.state and not fate.source]
    noted += [(fate.leaves, None) for fate in fates if fate.leaves]
    swapped = tuple(fate.swaps for fate in loading if fate.swaps)
    not_skipped = {fate.arrival.url for fate in fates if fate.source or fate.state in ("waiting", "set_aside")}
    skipped = (file.url for file in listing.files if file.url not in not_skipped)
    engine_count = engines().engine_count if sources else 1
    return replace(
        plan,
        files=tuple(arrival.facts.file for arrival in arrivals),
        sources=sources,
        typed=typed,
        named=tuple(arrival.url for arrival in arrivals if arrival.is_named),
        head=history.head,
        records=tuple(_record_of(fate, folder.load_id, spec) for fate in loading),
        noted=tuple(record for record, _ in noted),
        has_news=history.needs_storing or any(record != earlier for record, earlier in noted),
        swapped=swapped,
        removes=SwappedRows(history).condition(swapped) if swapped else None,
        resubmission=resubmission,
        setbacks=setbacks,
        skipped=tuple(itertools.islice(skipped, _MOST_SKIPPED_NAMED)),
        skipped_files=len(listing.files) - len(not_skipped),
        undone_files=undone_files + sum(fate.state == "undone" and not fate.source for fate in fates),
        split_size=split_size or bytes_per_split(sum(map(estimated_size, sources)), engine_count, table),
        split_files=files_per_split(len(sources), engine_count),
        replaced_rows=strategy.replaced_rows_digest() if spec.mode == "replace" else "",
    )


def _decide(
    fates: list[Fate],
    strategy: Strategy,
    history: History,
    setbacks: Setbacks,
    engines: Callable[[], EngineClient],
    stamps: Stamps,
) -> None:
    """Settle what becomes of each file. A file error is raised, unless the load sets such files aside."""
    table, spec, needs = strategy.table, strategy.spec, strategy.source_needs()
    require_fit = functools.partial(require_columns, needs, spec, stamps, history.memory.filled)
    values = PathValues(table, spec, stamps.started)
    rules = Rules(table, spec, history.memory, setbacks, values, require_fit)
    candidates = [rules.candidate(fate) for fate in fates]
    findings: Iterator[Finding | Failure] = iter([])
    if wanted := [candidate for candidate in candidates if candidate]:
        memory = history.memory
        parse_options = replace(
            spec.parse_options,
            precedents=memory.precedents,
            currencies=memory.currencies,
            stray_currencies=memory.stray_currencies,
        )
        with_precedents = replace(spec, parse_options=parse_options)
        findings = iter(inspect_files(engines(), wanted, table=table, spec=with_precedents, needs=needs))
    rules.decide(fates, [next(findings) if candidate else None for candidate in candidates])
    swapped_rows = SwappedRows(history)
    for fate in fates:
        if fate.swaps:
            try:
                swapped_rows.require_known(fate.swaps)
            except Refused as error:
                fate.fail(spec, error)
    if wanted:
        settle_duplicates(fates, history, table, spec, engines(), values)
    rules.hold_back(fates)
    hold_copies(fates, spec)


def _record_of(fate: Fate, load_id: str, spec: LoadSpec) -> FileRecord | None:
    return None if fate.arrival.is_given else fate.as_record(load_id, spec)


def plan_again(strategy: Strategy, old: Plan, folder: LoadFolder, engines: EngineClient) -> Plan:
    """A new plan for a load that starts over. What the user asked for stays as it was."""
    listing = Listing(old.files, set(old.named))
    new = make_plan(
        strategy,
        strategy.target.snapshot(),
        listing,
        typed=old.typed,
        folder=folder,
        split_size=old.split_size,
        engines=lambda: engines,
        setbacks=old.setbacks,
    )
    return replace(
        new,
        spec=old.spec,
        keys_differ=old.keys_differ,
        surveyed=old.surveyed,
        obstacles=old.obstacles,
        drafts=old.drafts,
        replaced_rows=old.replaced_rows,
        skipped=tuple(dict.fromkeys((*old.skipped, *new.skipped)))[:_MOST_SKIPPED_NAMED],
        skipped_files=max(old.skipped_files - _skipped_after_a_look(old), 0) + new.skipped_files,
        undone_files=max(old.undone_files, new.undone_files),
        listing=old.listing,
        marker=unfinished.marker_of(old),
    )


def _skipped_after_a_look(plan: Plan) -> int:
    """How many of the files that it skips are among `files`, and so are counted again by the next plan."""
    left = sum(record.state in ("waiting", "set_aside") for record in plan.noted)
    return len(plan.files) - len(plan.sources) - left


def strategy_of(home: Home, plan: Plan) -> Strategy:
    """The strategy for a plan, whose options allow for what planning has found out since they were typed."""
    spec = replace(plan.spec, removes=plan.removes)
    if plan.version < 3:  # which took any JSON file to have all the columns, and knew no lineage
        spec = replace(spec, allow_missing_keys=True, stamps_rows=False)
    if plan.keys_differ:
        spec = replace(spec, absent="keep")
    return choose_strategy(home, plan.table, spec, plan.started)
