"""CREATE TABLE."""

import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace
from sqlglot import exp

from bulkfence.errors import Refused
from bulkfence.formats.registry import spec_of
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.sql.definitions import delete_data
from bulkfence.storage import normalise
from bulkfence.tables import ddl
from bulkfence.tables.definition import Table, TableKind
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.targets import open_target

if TYPE_CHECKING:
    from bulkfence.engines.client import Pool

_TABLE_FORMATS: dict[str, TableKind] = {
    "delta": "delta",
    "iceberg": "iceberg",
    "postgres": "postgres",
    "postgresql": "postgres",
}
_CODEC_ALIASES = {"zlib": "gzip", "deflate": "gzip", "bzip2": "bz2", "zstandard": "zstd", "uncompressed": "none"}
_HIVE_PROPERTIES = {
    "skip.header.line.count": "skip", "field.delim": "delimiter", "serialization.null.format": "null",
    "parquet.compression": "compression", "orc.compress": "compression",
}  # fmt: skip
_HIVE_DEFAULTS = {"format": "csv", "delimiter": "\x01", "quote": "none", "null": "\\N"}


def draft_of(statement: exp.Create) -> ddl.Draft:
    if statement.kind != "TABLE":
        ddl.unsupported(f"CREATE {statement.kind}")
    return ddl.draft_from(statement)


def create_table(home: Home, pool: Callable[[], "Pool"], draft: ddl.Draft, if_missing: bool) -> None:
    catalog = Catalog(home)
    if not catalog.find(draft.name):
        table = table_from(draft)
        if not draft.columns and table.location and table.kind != "folder":
            if draft.partitions:
                raise Refused("Without a column list, the partitions too come from the table that is there.")
            table = cast(Any, open_target(home, table)).attach()
            table = ddl.checked_table(table, table.partitioned_by)
        elif not draft.columns and table.location:
            from bulkfence.sql.discover import discover  # the one kind of DDL that needs engines

            table = discover(home, pool, table, draft)
        else:
            table = ddl.checked_table(table, [] if table.kind == "iceberg" else draft.partitions)
        table = draft.constraints.applied_to(table, catalog.get)
        if table.checks:
            from bulkfence.tables.conditions import row_check

            for check in table.checks:
                row_check(table, check, datetime.now(UTC))
        target = open_target(home, table)
        is_draft = home.drafts is not None and not target.exists()
        if catalog.add(replace(table, is_draft=True) if is_draft else target.create()):
            return
        delete_data(home, table)
    if not if_missing:
        raise Refused(f"There is already a table {draft.name}.")


def table_from(draft: ddl.Draft) -> Table:
    table = Table(draft.name, (*draft.columns, *draft.partition_columns), identity=secrets.token_hex(4))
    is_plain_files = draft.is_external or draft.using or draft.is_hive_text or "format" in draft.properties
    kind = _TABLE_FORMATS.get(draft.using or "", "folder" if is_plain_files else "delta")
    if kind != "folder" and draft.properties:
        raise Refused(f"A {kind} table takes no properties, such as {next(iter(draft.properties))}.")
    if (kind != "iceberg" and any(transform for transform, _ in draft.transforms)) or (
        kind == "postgres" and draft.partitions
    ):
        raise Refused(f"That PARTITIONED BY is not supported for a {kind} table.")
    if kind == "iceberg":
        spec = tuple((transform or "identity", table.column(name).name) for transform, name in draft.transforms)
        return replace(table, kind=kind, location=draft.location, transforms=spec)
    if kind == "postgres":
        return replace(table, kind=kind, location=draft.location or "", parse_options=ParseOptions(format="jsonl"))
    table = replace(table, location=draft.location and normalise(draft.location))
    if kind == "delta":
        return table
    if not draft.is_external:
        raise Refused(f"A table in {draft.using or 'a format of plain files'} is made with CREATE EXTERNAL TABLE.")
    parse_options, codec = _parse_options(draft)
    return replace(table, kind="folder", parse_options=parse_options, codec=codec)


def _parse_options(draft: ddl.Draft) -> tuple[ParseOptions, str]:
    from bulkfence.load.job.options import ReadOptions, validated

    is_serde = ":" in draft.properties.get("format", "")
    is_hive = draft.is_hive_text and not is_serde
    known: dict[str, object] = {
        **(_HIVE_DEFAULTS if is_hive else {}),
        **({"format": draft.using} if draft.using else {}),
    }
    for key, value in draft.properties.items():
        name = _HIVE_PROPERTIES.get(key.lower(), key.lower().replace("-", "_"))
        if not is_serde or name in ("format", "skip", "header", "round", "compression"):
            known[name] = ddl.unescaped(value) if name == "delimiter" else value.split(",") if name == "map" else value
    if is_serde:
        known["serde_option"] = {key: value for key, value in draft.properties.items() if key != "format"}
    codec = str(known.pop("compression", "")).lower()
    parse_options = replace(validated(ReadOptions, known, "TBLPROPERTIES: ").parse_options(), hive=is_hive)
    if parse_options.format is None and not (parse_options.positions or parse_options.delimiter):
        raise Refused("An external table needs STORED AS, or a ROW FORMAT.")
    parse_options = replace(
        parse_options, format=parse_options.format or ("fixed" if parse_options.positions else "csv")
    )
    if parse_options.format == "fixed" and not parse_options.positions:
        raise Refused("A fixed-width table needs TBLPROPERTIES ('positions' = 'id=1-6,name=7-26').")
    codecs = spec_of(str(parse_options.format)).codecs
    codec = _CODEC_ALIASES.get(codec, codec) or codecs[0]
    if codec not in codecs:
        raise Refused(f"The compression of {parse_options.format} files is one of {', '.join(codecs)}, not {codec}.")
    return parse_options, codec
