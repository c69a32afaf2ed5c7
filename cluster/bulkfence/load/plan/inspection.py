"""Has engines look at a load's files, and says which of them lack columns that it needs."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from bulkfence.engines.client import EngineClient
from bulkfence.errors import Refused
from bulkfence.formats.io.stored_bytes import is_worth_keeping
from bulkfence.formats.names import loosely
from bulkfence.formats.source import Source
from bulkfence.ledger.plans import LoadSpec
from bulkfence.load.plan.formulas import require_fields, require_sound_formulas
from bulkfence.load.plan.sizing import files_per_split
from bulkfence.sizes import ceil_div
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.key_fields import column_behind
from bulkfence.tables.lineage import is_stamp_field, without_lineage
from bulkfence.tables.types import Type
from bulkfence.work.load.load_split import InputSchema
from bulkfence.work.read.blame import Failure
from bulkfence.work.read.inspect_sources import Candidate, Finding, InspectSources
from bulkfence.work.read.stamps import Stamps
from bulkfence.work.shape.formulas import Formulas
from bulkfence.work.write.partitions import partition_in


@dataclass(frozen=True)
class SourceNeeds:
    """What a load asks of each of its sources."""

    columns: tuple[Column, ...]
    """Those that it cannot do without."""
    json_columns: tuple[str, ...] = ()
    """Text columns whose values have to be JSON."""
    formulas: Formulas | None = None

    @classmethod
    def of(cls, schema: InputSchema, json_columns: tuple[str, ...] = ()) -> Self:
        if schema.formulas is None:
            return cls(schema.columns, json_columns)
        require_sound_formulas(schema.formulas)
        as_text = tuple(name for name in json_columns if name not in schema.formulas.shaping.sets)
        return cls(schema.formulas.copied, as_text, schema.formulas)

    @functools.cached_property
    def stored(self) -> tuple[Column, ...]:
        """Those of `columns` that stand for data, and are not fields that the load works out."""
        return tuple(column for column in self.columns if not (column_behind(column) or is_stamp_field(column)))

    @functools.cached_property
    def from_source(self) -> tuple[Column, ...]:
        """Those of `stored` that only a source can fill."""
        return without_lineage(self.stored)

    @functools.cached_property
    def lineage(self) -> tuple[Column, ...]:
        return tuple(column for column in self.stored if column not in self.from_source)


def inspect_files(
    engines: EngineClient, files: list[Candidate], *, table: Table, spec: LoadSpec, needs: SourceNeeds
) -> list[Finding | Failure]:
    """Each file's layout, and how it stands to what the table has."""
    needed, in_formulas = needs.stored, needs.formulas.used if needs.formulas else frozenset()
    names = {column.name for column in needed} | in_formulas
    template = InspectSources(
        files=[],
        columns=spec.offered(table),
        parse_options=spec.parse_options,
        fewer=tuple(field for field in spec.offered(table) if field.name in names) if spec.mode == "delete" else (),
        originals=spec.originals,
        alternatives=spec.alternatives,
        sought=_sought(table, spec, needed),
        same_keys=spec.updates_by_key and not spec.absent,
        json_columns=needs.json_columns,
        goes_on=spec.sets_files_aside,
        are_declared=bool(spec.fields),
        unused=_unused(table, spec, names),
        in_formulas=in_formulas,
        as_found=spec.shaping.as_found,
    )
    size = min(ceil_div(len(files), engines.engine_count), files_per_split(len(files), engines.engine_count))
    requests = (dataclasses.replace(template, files=files[at : at + size]) for at in range(0, len(files), size))
    findings: list[Finding | Failure] = []
    with engines.threads() as threads:
        for answer in threads.map(engines.call, requests):
            looked_at = (candidate.file for candidate in files[len(findings) : len(findings) + size])
            engines.kept_by |= {file.url: answer.engine for file in looked_at if is_worth_keeping(file)}
            findings += answer.value
    return findings


def _unused(table: Table, spec: LoadSpec, needed: Collection[str]) -> set[str]:
    """The fields on offer that no row gets a value from."""
    if spec.groups or spec.mode == "delete":
        return {column.name for column in spec.offered(table)}.difference(needed)
    return spec.shaping.sets.keys() - spec.shaping.used


def _sought(table: Table, spec: LoadSpec, needed: Sequence[Column]) -> set[str]:
    """The columns for which a file that lacks them does not simply load NULL."""
    order = {column.name for column in needed if spec.orders_by(column)}
    if spec.updates_by_key:
        return order | {column.name for column in spec.offered(table) if spec.absent == "keep"}
    required = set() if _may_lack_keys(spec) else {column.name for column in needed if not column.is_optional}
    return order | required | {column.name for column in needed if column.default or spec.groups}


def _may_lack_keys(spec: LoadSpec) -> bool:
    """A field that only one group uses is missing whenever that group has no record."""
    return bool(spec.allow_missing or spec.allow_missing_keys or spec.groups or spec.resubmits)


def require_columns(
    needs: SourceNeeds, spec: LoadSpec, stamps: Stamps, seen: Collection[str], finding: Finding
) -> None:
    """`seen` are the fields that the table's earlier files had."""
    if needs.formulas:
        require_fields(needs.formulas, spec, finding, seen=seen)
    layout, url, needed = finding.source.layout, finding.source.file.url, needs.from_source
    _require_room_for_stamps(needs, spec, stamps, finding.source)
    present = set(layout.fields) - {None, *finding.unmentioned}
    enough = {*(layout.fields if _may_lack_keys(spec) else present), *finding.source.folder_fields}
    order = next(filter(spec.orders_by, needed), None) if spec.order_by else None
    if order and not spec.resubmits:  # it has a rule of its own
        enough.add(order.name)
    missing = [
        column.name for column in needed if column.name not in enough and not (column.default or column.is_optional)
    ]
    if original := spec.originals.get(url):  # a bad file lacks what its source did, as the columns added since
        missing = [name for name in missing if name in original.present]
    others = ", ".join(layout.left_out[:10])
    is_refused = (missing and not spec.allow_missing) or (others and not present)
    if is_refused and "\ufffd" in others:
        raise Refused(f"The header of {url} is not UTF-8 ({others}). Pass --encoding, such as cp1252.")
    if others and not present:
        raise Refused(f"{url} has no field for any column of the table. Pass --map SOURCE=COLUMN to use {others}.")
    if order and order.name not in (*present, *finding.source.folder_fields):
        _require_excuse_for_order(
            order, spec, url, is_json=order.name in finding.unmentioned, was_seen=order.name in seen
        )
    if is_refused:
        names = ", ".join(missing[:10])
        if len(missing) > 10:
            names += f" and {len(missing) - 10} more"
        hint = f"--map SOURCE=COLUMN to use another field ({others}), or " if others else ""
        for folder, name in itertools.product(partition_in(url), missing):
            if loosely(folder) == loosely(name):  # it is too far up to count unasked
                hint = f"--map {folder}={name} to use its folder {folder}=, or "
        raise Refused(f"{url} has no field for {names}. Pass {hint}--allow-missing to load NULL.")


def _require_excuse_for_order(column: Column, spec: LoadSpec, url: str, *, is_json: bool, was_seen: bool) -> None:
    """For a file that lacks the order column. Its records would all be ignored, or all win, by NULL or a DEFAULT."""
    if spec.resubmits or (spec.allow_missing_keys and is_json):
        return
    lack = f"{url} has no field for {column.name}, which --order-by needs. Fill it with --map or --set"
    if spec.mode == "delete":
        raise Refused(f"{lack}, or leave out --order-by to delete the keys whatever their age.")
    may_be_heartbeats = is_json and was_seen and (spec.groups or spec.shaping.where)
    may_take_default = column.default and spec.records_only_insert
    if not (spec.allow_missing or may_be_heartbeats or may_take_default):
        meaning = "order its records by the DEFAULT" if column.default else "take its records for the oldest"
        raise Refused(f"{lack}, or pass --allow-missing to {meaning}.")


def _require_room_for_stamps(needs: SourceNeeds, spec: LoadSpec, stamps: Stamps, source: Source) -> None:
    """A lineage column that is too short for its value is like any other column that the source lacks."""
    if spec.allow_missing or (source.layout.keys and _may_lack_keys(spec)):
        return
    for column in needs.lineage:
        if (text := stamps.too_long(column, source)) and not (column.default or column.name in source.present):
            raise Refused(
                f"{column.name} is {column.type}, which is too short for {text}. "
                "Make the column longer, or pass --allow-missing to load NULL."
            )


def require_no_nested_hex(table: Table, spec: LoadSpec, source: Source) -> None:
    """Bytes within a nested value are read as base64, which would take hex digits for other bytes."""
    if spec.parse_options.binary != "hex" or not source.layout.is_text or spec.resubmits:
        return
    for column in spec.offered(table):
        if column.type.is_nested and _has_bytes(column.type) and column.name in source.present:
            raise Refused(
                f"{source.file.url}: --binary hex does not hold for the bytes inside {column.name}. Declare them as "
                "text with --fields, and decode them with --set and unhex or from_base64."
            )


def _has_bytes(type_: Type) -> bool:
    return type_.kind == "VARBINARY" or any(_has_bytes(child) for _, child in type_.children)
