"""Decides what a load will read, or refuses it, before any record is read."""

import secrets
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from bulkfence.engines.client import EngineClient
from bulkfence.ledger.records import LoadSpec, Plan
from bulkfence.load.plan.chain import estimated_size
from bulkfence.load.plan.inspection import inspect_files
from bulkfence.load.plan.sizing import bytes_per_split, files_per_split
from bulkfence.load.strategies.base import Strategy
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Table


def make_plan(
    strategy: Strategy,
    files: Sequence[FileInfo],
    *,
    load_id: str,
    split_size: int | None,
    engines: Callable[[], EngineClient],
) -> Plan:
    """Plan a load of the files that are new to the table. `engines` is called only if there may be any."""
    table, spec = strategy.table, strategy.spec
    offered = Table(table.name, spec.offered(table))
    for name in spec.parse_options.map.values():
        offered.column(name)  # refuses a --map to a column that is not there
    needs = strategy.source_needs()

    history = strategy.target.snapshot().history()
    known = history.known_among(files) if spec.checks_sources else {}
    maybe_new = [file for file in files if file.url not in known or known[file.url].loaded.file.stamp != file.stamp]
    sources, engine_count = [], 1
    if maybe_new:
        with_precedents = replace(spec, parse_options=replace(spec.parse_options, precedents=history.precedents()))
        sources = inspect_files(engines(), maybe_new, table=table, spec=with_precedents, needs=needs, known=known)
        engine_count = engines().engine_count

    return Plan(
        load_id=load_id,
        generation=secrets.token_hex(8),
        started=strategy.started,
        table=table,
        location=strategy.target.location,
        spec=spec,
        files=tuple(files),
        sources=tuple(sources),
        loaded_by={url: entry.load_id for url, entry in known.items()},
        split_size=split_size or bytes_per_split(sum(map(estimated_size, sources)), engine_count, table),
        split_files=files_per_split(len(sources), engine_count),
        version=Plan.FORMAT_VERSION,
        replaced_rows=strategy.replaced_rows_digest() if spec.mode == "replace" else "",
    )


def plan_again(strategy: Strategy, old: Plan, engines: EngineClient, *, keys_differ: bool) -> Plan:
    """A new plan for a load that starts over. What the user asked for stays as it was."""
    new = make_plan(strategy, old.files, load_id=old.load_id, split_size=old.split_size, engines=lambda: engines)
    return replace(
        new, spec=old.spec, keys_differ=keys_differ, typed=old.typed, drafts=old.drafts, replaced_rows=old.replaced_rows
    )


def spec_in_effect(plan: Plan, *, keys_differ: bool) -> LoadSpec:
    """The options under which a plan's load runs. They allow for what planning has found out since it was typed."""
    spec = plan.spec
    if plan.version < 3:  # which took any JSON file to have all the columns
        spec = replace(spec, allow_missing_keys=True)
    return replace(spec, absent="keep") if keys_differ else spec
