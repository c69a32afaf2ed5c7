"""CREATE TABLE."""

import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec.structs import replace
from sqlglot import exp

from bulkfence.errors import Refused
from bulkfence.formats.registry import spec_of
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.sql.definitions import delete_data
from bulkfence.storage import normalise
from bulkfence.tables import ddl
from bulkfence.tables.definition import Table
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.table_kinds import kind_named
from bulkfence.targets import open_target

if TYPE_CHECKING:
    from bulkfence.engines.client import Pool

_CODEC_ALIASES = {"zlib": "gzip", "deflate": "gzip", "bzip2": "bz2", "zstandard": "zstd", "uncompressed": "none"}
_HIVE_PROPERTIES = {
    "skip.header.line.count": "skip",
    "skip.footer.line.count": "footer",
    "field.delim": "delimiter",
    "serialization.null.format": "null",
    "parquet.compression": "compression",
    "orc.compress": "compression",
}
_HIVE_DEFAULTS = {"format": "csv", "delimiter": "\x01", "quote": "none", "null": "\\N"}


def draft_of(statement: exp.Create) -> ddl.Draft:
    if statement.kind != "TABLE":
        ddl.unsupported(f"CREATE {statement.kind}")
    return ddl.draft_from(statement)


def create_table(home: Home, pool: Callable[[], "Pool"], draft: ddl.Draft, *, if_missing: bool) -> None:
    catalog = Catalog(home)
    if not catalog.find(draft.name):
        table = draft.constraints.applied_to(_with_columns(home, pool, draft), catalog.get)
        if table.checks:
            from bulkfence.tables.conditions import row_check

            for check in table.checks:
                row_check(table, check, datetime.now(UTC))  # refuses one that cannot be enforced
        target = open_target(home, table)
        is_draft = home.drafts is not None and not target.exists()
        if catalog.add(replace(table, is_draft=True) if is_draft else target.create()):
            return
        delete_data(home, table)  # another statement has taken the name meanwhile
    if not if_missing:
        raise Refused(f"There is already a table {draft.name}.")


def _with_columns(home: Home, pool: Callable[[], "Pool"], draft: ddl.Draft) -> Table:
    """The table, with the columns that the statement lists or else those that are at its location."""
    table = table_from(draft)
    if draft.columns or not table.location:
        return ddl.checked_table(table, [] if table.kind == "iceberg" else draft.partitions)
    if draft.partitions and not table.is_external:
        raise Refused("Without a column list, the partitions too come from the table that is there.")
    table = open_target(home, table).attach()
    if not table.is_external:
        return ddl.checked_table(table, table.partitioned_by)
    from bulkfence.sql.discover import discover  # the one kind of DDL that needs engines

    return discover(home, pool, table, draft)


def table_from(draft: ddl.Draft) -> Table:
    """The table that a statement describes, before its columns and constraints are checked."""
    is_plain_files = draft.is_external or draft.using or draft.is_hive_text or "format" in draft.properties
    kind = kind_named(draft.using or "") or ("folder" if is_plain_files else "delta")
    table = Table(draft.name, (*draft.columns, *draft.partition_columns), kind=kind, identity=secrets.token_hex(4))
    if draft.properties and not table.is_external:
        raise Refused(f"A {kind} table takes no properties, such as {next(iter(draft.properties))}.")
    has_transforms = any(transform for transform, _ in draft.transforms)
    if (has_transforms and kind != "iceberg") or (draft.partitions and table.is_database):
        raise Refused(f"That PARTITIONED BY is not supported for a {kind} table.")
    if kind == "iceberg":
        transforms = tuple((transform or "identity", table.column(name).name) for transform, name in draft.transforms)
        return replace(table, location=draft.location, transforms=transforms)
    if table.is_database:
        return replace(table, location=draft.location or "", parse_options=ParseOptions(format="jsonl"))
    table = replace(table, location=draft.location and normalise(draft.location))
    if not table.is_external:
        return table
    if not draft.is_external:
        raise Refused(f"A table in {draft.using or 'a format of plain files'} is made with CREATE EXTERNAL TABLE.")
    parse_options, codec = _parse_options(draft)
    return replace(table, parse_options=parse_options, codec=codec)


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
        if not is_serde or name in ("format", "skip", "footer", "header", "round", "compression"):
            known[name] = _option_value(name, value)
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
    spec = spec_of(str(parse_options.format))
    if parse_options.footer and spec.describes_itself:
        raise Refused(f"{spec.name} files have no lines, so they have no footer to skip.")
    codecs = spec.codecs
    codec = _CODEC_ALIASES.get(codec, codec) or codecs[0]
    if codec not in codecs:
        raise Refused(f"The compression of {parse_options.format} files is one of {', '.join(codecs)}, not {codec}.")
    return parse_options, codec


def _option_value(name: str, text: str) -> str | list[str]:
    if name == "delimiter":
        return ddl.unescaped(text)
    return text.split(",") if name == "map" else text
