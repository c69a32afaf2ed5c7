"""CREATE TABLE."""

import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace
from sqlglot import exp

from bulkfence.errors import Refused
from bulkfence.formats.packing import codec_called
from bulkfence.formats.registry import spec_of
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.load.retention.dropping import delete_data
from bulkfence.sql.constraints import change_kept, new_record
from bulkfence.sql.hive_text import SERDE_PROPERTIES, with_serde_rules
from bulkfence.sql.unfinished_tables import finished_table
from bulkfence.storage import normalise
from bulkfence.tables import ddl
from bulkfence.tables.definition import Constraint, Table
from bulkfence.tables.kept import constraints_of, following, primary_among, with_constraints
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.table_kinds import kind_named
from bulkfence.tables.time_patterns import require_time_columns
from bulkfence.targets import open_file_target, open_target
from bulkfence.targets.files import FileTarget
from bulkfence.targets.kept_constraints import kept_in

if TYPE_CHECKING:
    from bulkfence.engines.client import Pool


_HIVE_PROPERTIES = {
    "skip.header.line.count": "skip",
    "skip.footer.line.count": "footer",
    "field.delim": "delimiter",
    "escape.delim": "escape",
    "serialization.null.format": "null",
    "parquet.compression": "compression",
    "orc.compress": "compression",
}
_HIVE_DEFAULTS = {"format": "csv", "delimiter": "\x01", "quote": "none", "null": "\\N"}


def parse_create_table(statement: exp.Create) -> ddl.ParsedCreate:
    if statement.kind != "TABLE":
        ddl.unsupported(f"CREATE {statement.kind}")
    return ddl.parse_create(statement)


def create_table(home: Home, pool: Callable[[], "Pool"], parsed: ddl.ParsedCreate, *, if_missing: bool) -> None:
    catalog = Catalog(home)
    if not finished_table(home, parsed.name):
        table = _with_columns(home, pool, parsed)
        if catalog.add(_made(home, pool, table, parsed)):
            return
        delete_data(home, table)  # another statement has taken the name meanwhile
    if not if_missing:
        raise name_is_taken(parsed.name)


def name_is_taken(name: str) -> Refused:
    return Refused(f"There is already a table {name}. Drop it first, or use IF NOT EXISTS or another name.")


def new_table(home: Home, parsed: ddl.ParsedCreate) -> Table:
    """The definition for a statement that has its columns, and a location that has nothing yet."""
    return _with_declared(home, _as_listed(table_from(parsed), parsed), parsed)


def _as_listed(table: Table, parsed: ddl.ParsedCreate) -> Table:
    return ddl.checked_table(table, [] if table.kind == "iceberg" else parsed.partitions)


def _with_declared(home: Home, table: Table, parsed: ddl.ParsedCreate) -> Table:
    """The definition of a table whose location has no constraints of its own, with those of the statement."""
    declared = parsed.constraints.checked(table)
    table = with_constraints(table, [*declared, *constraints_of(table)])
    table = replace(table, columns=table.loaded_columns, kept=new_record(table, declared))
    return parsed.constraints.with_references(table, Catalog(home).get)


def _made(home: Home, pool: Callable[[], "Pool"], bare: Table, parsed: ddl.ParsedCreate) -> Table:
    """Make a table at its location, or attach what is there. Returns its whole definition."""
    target = open_target(home, bare)
    if isinstance(target, FileTarget) and target.exists():
        return _attached(home, pool, bare, parsed)
    table = _with_declared(home, bare, parsed)
    target = open_target(home, table)
    return replace(table, is_draft=True) if home.drafts is not None and not target.exists() else target.create()


def _attached(home: Home, pool: Callable[[], "Pool"], table: Table, parsed: ddl.ParsedCreate) -> Table:
    """A table of files that is there. It keeps its constraints, and gains those that are declared if its rows do."""
    declared = parsed.constraints.checked(table)
    if (key := primary_among(declared)) and parsed.columns:
        # The key makes its columns NOT NULL, unless the format's own schema has them otherwise.
        theirs = () if table.is_external else open_target(home, table).attach().columns
        required = set(key.columns) - {column.name for column in theirs if column.nullable}
        columns = (replace(column, nullable=False) if column.name in required else column for column in table.columns)
        table = replace(table, columns=tuple(columns))
    table = open_target(home, table).create()
    target = open_file_target(home, table)
    kept = kept_in(target.snapshot(), table)
    with suppress(Refused):  # it can be read all the same, and a load says which column it lacks
        table = following(table, kept)
    declared = [_in_kept_order(constraint, kept.constraints if kept else ()) for constraint in declared]
    known = {constraint.meaning for constraint in (kept.constraints if kept else ())}
    new = [constraint for constraint in declared if constraint.meaning not in known]
    with_all = with_constraints(table, [*constraints_of(table), *declared])
    references = parsed.constraints.with_references(with_all, Catalog(home).get).references
    if new:
        table = _with_added(home, pool, table, target, new)
    return replace(table, references=references)


def _in_kept_order(declared: Constraint, kept: Sequence[Constraint]) -> Constraint:
    """A key is the same in whatever order its columns are listed."""
    same = (one for one in kept if sorted(one.meaning) == sorted(declared.meaning))
    return replace(declared, columns=next(same, declared).columns)


def _with_added(
    home: Home, pool: Callable[[], "Pool"], table: Table, target: FileTarget, new: list[Constraint]
) -> Table:
    """Where nothing may be written yet, the constraints are the definition's alone, until a load stores them."""
    stores = home.drafts is None
    try:
        target.require_writable()
    except Refused:
        stores = False
    with suppress(PermissionError):
        kept = change_kept(home, pool, table, target, (), new, stores=stores)
        if stores:
            return following(table, kept)
    return with_constraints(table, [*constraints_of(table), *new])


def _with_columns(home: Home, pool: Callable[[], "Pool"], parsed: ddl.ParsedCreate) -> Table:
    """The table, with the columns that the statement lists or else those that are at its location."""
    table = table_from(parsed)
    if parsed.columns or not table.location:
        return _as_listed(table, parsed)
    if parsed.partitions and not table.is_external:
        raise Refused("PARTITIONED BY needs a column list. Leave it out to attach the table with its own partitions.")
    table = open_target(home, table).attach()
    if table.kind == "delta":  # the limits of CREATE TABLE are not those of the programs that made it
        return table
    if not table.is_external:
        return ddl.checked_table(table, table.partitioned_by)
    from bulkfence.sql.discover import discover  # the one kind of DDL that needs engines

    return discover(home, pool, table, parsed)


def table_from(parsed: ddl.ParsedCreate) -> Table:
    """The table that a statement describes, before its columns and constraints are checked."""
    is_plain_files = parsed.is_external or parsed.using or parsed.is_hive_text or "format" in parsed.properties
    kind = kind_named(parsed.using or "") or ("folder" if is_plain_files else "delta")
    table = Table(parsed.name, (*parsed.columns, *parsed.partition_columns), kind=kind, identity=secrets.token_hex(4))
    if kind == "delta":
        from bulkfence.targets.delta.properties import checked_properties

        table = replace(table, properties=checked_properties(parsed.properties))
    elif parsed.properties and not table.is_external:
        raise Refused(f"A {kind} table takes no properties, such as {next(iter(parsed.properties))}.")
    has_transforms = any(transform for transform, _ in parsed.transforms)
    if (has_transforms and kind != "iceberg") or (parsed.partitions and table.is_database):
        raise Refused(
            f"That PARTITIONED BY is not supported for a {kind} table. A Delta or external table takes only "
            "columns there, and a PostgreSQL table has no such clause."
        )
    if kind == "iceberg":
        transforms = tuple((transform or "identity", table.column(name).name) for transform, name in parsed.transforms)
        return replace(table, location=parsed.location, transforms=transforms)
    if table.is_database:
        return replace(table, location=parsed.location or "", parse_options=ParseOptions(format="jsonl"))
    table = replace(table, location=parsed.location and normalise(parsed.location))
    if not table.is_external:
        return table
    if not parsed.is_external:
        raise Refused(f"A table in {parsed.using or 'a format of plain files'} is made with CREATE EXTERNAL TABLE.")
    parse_options, codec = _parse_options(parsed)
    if table.columns:
        require_time_columns(parse_options, table.columns)
    return replace(table, parse_options=parse_options, codec=codec)


def _parse_options(parsed: ddl.ParsedCreate) -> tuple[ParseOptions, str]:
    from bulkfence.load.job.options import validated
    from bulkfence.load.job.read_options import ReadOptions

    is_serde = ":" in parsed.properties.get("format", "")
    is_hive = parsed.is_hive_text and not is_serde and "dialect" not in map(str.lower, parsed.properties)
    known: dict[str, object] = {
        **(_HIVE_DEFAULTS if is_hive else {}),
        **({"format": parsed.using} if parsed.using else {}),
    }
    for key, value in parsed.properties.items():
        name = _HIVE_PROPERTIES.get(key.lower(), key.lower().replace("-", "_"))
        if not is_serde or name in ("format", "skip", "footer", "header", "round", "compression"):
            known[name] = _option_value(name, value)
    if is_serde:
        known["serde_option"] = {key: value for key, value in parsed.properties.items() if key != "format"}
    codec, least_fields = str(known.pop("compression", "")).lower(), str(known.pop("least_fields", 0))
    if not re.fullmatch(r"[0-9]{1,4}", least_fields):
        raise Refused("TBLPROPERTIES: least_fields is a number of fields.")
    serde_properties = {name: str(known.pop(name)) for name in SERDE_PROPERTIES if name in known}
    parse_options = replace(validated(ReadOptions, known, "TBLPROPERTIES: ").parse_options(), hive=is_hive)
    parse_options = with_serde_rules(parse_options, serde_properties, pads="pad" not in known)
    if parse_options.format is None and not (
        parse_options.positions or parse_options.delimiter or parse_options.dialect
    ):
        raise Refused("An external table needs a format, as in STORED AS csv.")
    parse_options = replace(
        parse_options, format=parse_options.format or ("fixed" if parse_options.positions else "csv")
    )
    parse_options = replace(
        parse_options, is_wary=parse_options.format in ("csv", "fixed"), least_fields=int(least_fields)
    )
    if parse_options.format == "csv" and not parse_options.binary:  # a table that has none stored has raw bytes
        parse_options = replace(parse_options, binary="base64" if is_hive else "prefixed")
    if parse_options.format in ("json", "jsonl") and parse_options.binary == "raw":
        raise Refused("JSON spells bytes in base64 or hex, and never raw. Give the property binary one of those.")
    if parse_options.format == "fixed" and not parse_options.positions:
        raise Refused("A fixed-width table needs TBLPROPERTIES ('positions' = 'id=1-6,name=7-26').")
    spec = spec_of(str(parse_options.format))
    if parse_options.footer and spec.describes_itself:
        raise Refused(f"{spec.name} files have no lines, so they have no footer to skip.")
    codecs = spec.codecs
    codec = codec_called(codec) or codecs[0]
    if codec not in codecs:
        raise Refused(f"The compression of {parse_options.format} files is one of {', '.join(codecs)}, not {codec}.")
    return parse_options, codec


def _option_value(name: str, text: str) -> str | list[str]:
    if name == "delimiter":
        return ddl.unescaped(text)
    if name in ("date_format", "timestamp_format"):  # a comma or a semicolon is common within a pattern
        return text.split(" | ")
    return text.split(",") if name == "map" else text
