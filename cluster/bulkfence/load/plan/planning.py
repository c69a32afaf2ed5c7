"""Decides what a load will read, or refuses it, before any work is done."""

import dataclasses
import secrets
from collections.abc import Callable, Sequence
from datetime import datetime

from msgspec.structs import replace

from bulkfence.engines.client import EngineClient
from bulkfence.errors import Refused
from bulkfence.formats.source import Source
from bulkfence.ledger.history import Known
from bulkfence.ledger.records import LoadSpec, Plan
from bulkfence.load.plan.chain import estimated_size
from bulkfence.load.replace import rows_digest
from bulkfence.load.strategies.method import Method, method_of
from bulkfence.sizes import MIB
from bulkfence.storage import FileInfo
from bulkfence.storage.paths import real_paths
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.key_fields import column_behind
from bulkfence.targets.base import Target
from bulkfence.work.read.inspect_sources import InspectSources

_FEWEST_PER_ENGINE, _MOST_PER_ENGINE = 3, 8
_LEAST_SPLIT, _AMPLE_SPLIT, _MOST_SPLIT = 8 * MIB, 160 * MIB, 256 * MIB
_FEWEST_FILES, _MOST_FILES = 256, 1024
_BY_KEY = ("upsert", "update", "delete")


def make_plan(
    engines: Callable[[], EngineClient], load_id: str, started: datetime, table: Table, target: Target,
    spec: LoadSpec, files: Sequence[FileInfo], split_size: int | None,
) -> Plan:  # fmt: skip
    offered = Table(table.name, spec.offered(table))
    for column in spec.parse_options.map.values():
        offered.column(column)
    # With no source yet, this finds what is wrong with the statements, and which fields they cannot do without.
    present = [] if spec.mode in _BY_KEY else [column.name for column in offered.columns]
    method = method_of(table, target, spec, [present], started)
    snapshot = target.snapshot()
    history = snapshot.history()
    known = history.known_among(files) if spec.checks_sources else {}
    parse_options = replace(spec.parse_options, precedents=history.precedents())

    to_probe = [file for file in files if file.url not in known or known[file.url].loaded.file.stamp != file.stamp]
    sources = (
        _probe(engines(), table, replace(spec, parse_options=parse_options), method, to_probe, known)
        if to_probe
        else []
    )
    links = zip(sources, real_paths(source.file.url for source in sources), strict=True)
    sources = [source if real == source.file.url else replace(source, real_path=real) for source, real in links]
    engine_count = engines().engines if sources else 1
    loaded_by = {url: each.load_id for url, each in known.items()}
    generation = secrets.token_hex(8)
    return Plan(
        load_id,
        generation,
        started,
        table,
        target.location,
        spec,
        tuple(files),
        tuple(sources),
        loaded_by,
        split_size or _split_size(sum(map(estimated_size, sources)), engine_count, table),
        _files_at_once(len(sources), engine_count),
        version=Plan.FORMAT_VERSION,
        replaced_rows=rows_digest(table, snapshot, method) if spec.mode == "replace" else "",
    )


def _split_size(total: int, engines: int, table: Table) -> int:
    """Each engine gets the same number of splits: enough to even out their work, and few, since each has a cost."""
    each = min(max(total // (engines * _AMPLE_SPLIT), _FEWEST_PER_ENGINE), _MOST_PER_ENGINE)
    if table.kind == "postgres":  # the server is the slow part, and has nothing to do until the first is done
        each = 4 * _MOST_PER_ENGINE
    return min(max(total // (each * engines) + 1, _LEAST_SPLIT), _MOST_SPLIT)


def _files_at_once(count: int, engines: int) -> int:
    return min(max(-(-count // (engines * _FEWEST_PER_ENGINE)), _FEWEST_FILES), _MOST_FILES)


def _probe(
    engines: EngineClient, table: Table, spec: LoadSpec, method: Method, files: list[FileInfo], known: dict[str, Known]
) -> list[Source]:
    pairs = [(file, known[file.url].loaded if file.url in known else None) for file in files]
    size = min(-(-len(pairs) // engines.engines), _files_at_once(len(pairs), engines.engines))
    needed = tuple(column for column in method.input_schema.columns if not column_behind(column))
    template = InspectSources(
        files=[],
        columns=spec.offered(table),
        parse_options=spec.parse_options,
        fewer=needed if spec.mode == "delete" else (),
        originals=spec.originals,
        alternatives=spec.alternatives,
        sought=_sought(table, spec, needed),
        same_keys=spec.updates_by_key and not spec.absent,
        json_columns=method.on_server.json_columns if method.on_server else (),
    )
    probes = (dataclasses.replace(template, files=pairs[at : at + size]) for at in range(0, len(pairs), size))
    sources = []
    for finding in (finding for findings in engines.call_all(probes) for finding in findings):
        if finding.source is None:
            continue
        url = finding.source.file.url
        # Applying a resent file again by key repeats no row.
        if finding.changed and not spec.allow_changed and (spec.mode == "insert" or spec.groups):
            raise Refused(
                f"{url} has changed since load {known[url].load_id} put it into {table.name}. It may be new data "
                "or a corrected resend; pass --allow-changed to load all of it again."
            )
        _require_columns(needed, spec, finding.source, finding.unmentioned)
        sources.append(finding.source)
    return sources


def _sought(table: Table, spec: LoadSpec, needed: Sequence[Column]) -> set[str]:
    """The columns for which a file that lacks them does not simply load NULL."""
    if spec.updates_by_key:
        return {column.name for column in spec.offered(table) if spec.absent == "keep"}
    return {column.name for column in needed if column.default or not _may_lack_keys(spec)}


def _may_lack_keys(spec: LoadSpec) -> bool:
    """A field that only one group uses is missing whenever that group has no record."""
    return bool(spec.allow_missing or spec.allow_missing_keys or spec.groups or spec.resubmits)


def _require_columns(needed: Sequence[Column], spec: LoadSpec, source: Source, unmentioned: Sequence[str]) -> None:
    layout, url = source.layout, source.file.url
    present = set(layout.fields) - {None, *unmentioned}
    enough = set(layout.fields) if _may_lack_keys(spec) else present
    missing = [column.name for column in needed if column.name not in enough and not column.default]
    others = ", ".join(layout.left_out[:10])
    is_refused = (missing and not spec.allow_missing) or (others and not present)
    if is_refused and "\ufffd" in others:
        raise Refused(f"The header of {url} is not UTF-8 ({others}). Pass --encoding, such as cp1252.")
    if others and not present:
        raise Refused(f"{url} has no field for any column of the table. Pass --map SOURCE=COLUMN to use {others}.")
    if is_refused:
        names = ", ".join(missing[:10]) + (f" and {len(missing) - 10} more" if len(missing) > 10 else "")
        hint = f"--map SOURCE=COLUMN to use another field ({others}), or " if others else ""
        raise Refused(f"{url} has no field for {names}. Pass {hint}--allow-missing to load NULL.")
