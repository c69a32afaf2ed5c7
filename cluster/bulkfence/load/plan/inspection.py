"""Has engines look at a load's files, and refuses those that do not fit it."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from bulkfence.engines.client import EngineClient
from bulkfence.errors import Refused
from bulkfence.formats.source import Source
from bulkfence.ledger.history import Known
from bulkfence.ledger.records import LoadSpec
from bulkfence.load.plan.sizing import files_per_split
from bulkfence.sizes import ceil_div
from bulkfence.storage import FileInfo
from bulkfence.storage.paths import real_paths
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.key_fields import column_behind
from bulkfence.work.read.inspect_sources import InspectSources


@dataclass(frozen=True)
class SourceNeeds:
    """What a load asks of each of its sources."""

    columns: tuple[Column, ...]
    """Those that it cannot do without."""
    json_columns: tuple[str, ...] = ()
    """Text columns whose values have to be JSON."""


def inspect_files(
    engines: EngineClient,
    files: list[FileInfo],
    *,
    table: Table,
    spec: LoadSpec,
    needs: SourceNeeds,
    known: dict[str, Known],
) -> list[Source]:
    """The files that have something to load, each with its layout. `known` is what the table already has of them."""
    needed = tuple(column for column in needs.columns if not column_behind(column))
    template = InspectSources(
        files=[],
        columns=spec.offered(table),
        parse_options=spec.parse_options,
        fewer=needed if spec.mode == "delete" else (),
        originals=spec.originals,
        alternatives=spec.alternatives,
        sought=_sought(table, spec, needed),
        same_keys=spec.updates_by_key and not spec.absent,
        json_columns=needs.json_columns,
    )
    pairs = [(file, known[file.url].loaded if file.url in known else None) for file in files]
    size = min(ceil_div(len(pairs), engines.engine_count), files_per_split(len(pairs), engines.engine_count))
    requests = (dataclasses.replace(template, files=pairs[at : at + size]) for at in range(0, len(pairs), size))
    sources = []
    for finding in itertools.chain.from_iterable(engines.call_all(requests)):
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
    return _with_real_paths(sources)


def _with_real_paths(sources: list[Source]) -> list[Source]:
    """Notes where each link leads, so that the table knows the file under either name."""
    links = zip(sources, real_paths(source.file.url for source in sources), strict=True)
    return [source if real == source.file.url else replace(source, real_path=real) for source, real in links]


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
        names = ", ".join(missing[:10])
        if len(missing) > 10:
            names += f" and {len(missing) - 10} more"
        hint = f"--map SOURCE=COLUMN to use another field ({others}), or " if others else ""
        raise Refused(f"{url} has no field for {names}. Pass {hint}--allow-missing to load NULL.")
