"""From CREATE TABLE to a definition. A clause that would not be enforced is refused."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NoReturn, cast

from msgspec.structs import replace
from sqlglot import ErrorLevel, exp

from bulkfence.errors import Refused
from bulkfence.tables.arrow import default_value
from bulkfence.tables.constraints import Constraints
from bulkfence.tables.definition import MAX_COLUMNS, MAX_NAME_LENGTH, Column, Default, Table
from bulkfence.tables.error_tables import error_table_of
from bulkfence.tables.parsing import split_statements
from bulkfence.tables.types import MAX_LEVELS, MAX_PRECISION, Kind, Type

_ALIASES: dict[Kind, str] = {
    "BOOLEAN": "BOOLEAN",
    "TINYINT": "TINYINT",
    "SMALLINT": "SMALLINT",
    "INTEGER": "INT MEDIUMINT",
    "BIGINT": "BIGINT",
    "REAL": "FLOAT",
    "DOUBLE": "DOUBLE",
    "DECIMAL": "DECIMAL",
    "CHAR": "CHAR NCHAR BPCHAR",
    "VARCHAR": "VARCHAR NVARCHAR TEXT",
    "VARBINARY": "VARBINARY BINARY BLOB",
    "DATE": "DATE",
    "TIMESTAMP": "TIMESTAMP DATETIME TIMESTAMPNTZ",
    "TIMESTAMPTZ": "TIMESTAMPTZ TIMESTAMPLTZ",
    "ARRAY": "ARRAY LIST",
    "MAP": "MAP",
    "STRUCT": "STRUCT",
}
_HIVE_CLAUSES = {
    "fields": "delimiter",
    "escaped": "escape",
    "null": "null",
    "collection_items": "collection.delim",
    "map_keys": "mapkey.delim",
}
_KINDS = {alias: kind for kind, aliases in _ALIASES.items() for alias in aliases.split()}


def unsupported(clause: exp.Expr | str, where: str = "", advice: str = "") -> NoReturn:
    text = clause if isinstance(clause, str) else clause.sql(unsupported_level=ErrorLevel.IGNORE) or clause.key.upper()
    raise Refused(f"{where}{text} is not supported. {advice}".rstrip())


def table_name(table: exp.Expr) -> str:
    if not isinstance(table, exp.Table) or table.db or not isinstance(table.this, exp.Identifier):
        raise Refused(f"{table.sql()} is not a table's name. Tables have no schema or catalog.")
    return checked_name(table.name)


def checked_name(name: str) -> str:
    if not name or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise Refused(f"A name has 1 to {MAX_NAME_LENGTH} printable characters, unlike {name[:40]!r}.")
    return name


@dataclass
class ParsedCreate:
    """A CREATE TABLE as written. Its columns may be still to find, and its properties to check."""

    name: str
    columns: list[Column] = field(default_factory=list)
    partitions: list[str] = field(default_factory=list)
    partition_columns: list[Column] = field(default_factory=list)
    """Those that PARTITIONED BY gives a type, as Hive does."""
    transforms: list[tuple[str | None, str]] = field(default_factory=list)
    constraints: Constraints = field(default_factory=Constraints)
    is_external: bool = False
    is_hive_text: bool = False
    using: str | None = None
    location: str | None = None
    properties: dict[str, str] = field(default_factory=dict)


def parse_create(create: exp.Create) -> ParsedCreate:
    schema = create.this
    parsed = ParsedCreate(table_name(schema.this if isinstance(schema, exp.Schema) else schema))
    if error_table_of(parsed.name):
        raise Refused(f"{parsed.name} cannot be a table's name: _e1 and _e2 end the names of error tables.")
    for key, clause in (
        ("replace", "OR REPLACE"),
        ("expression", "AS SELECT in this form or place"),
        ("clone", "CLONE"),
    ):
        if create.args.get(key):
            unsupported(f"CREATE TABLE with {clause}")
    columns = (item for item in schema.expressions if not parsed.constraints.take(item))
    parsed.columns = [column_from(definition, parsed.constraints) for definition in columns]
    for property_ in create.args["properties"].expressions if create.args.get("properties") else ():
        _add_clause(parsed, property_)
    return parsed


def _add_clause(parsed: ParsedCreate, clause: exp.Expr) -> None:
    match clause:
        case exp.ExternalProperty():
            parsed.is_external = True
        case exp.PartitionedByProperty():
            for partition in (
                clause.this.expressions if isinstance(clause.this, exp.Schema | exp.Tuple) else [clause.this]
            ):
                _add_partition(parsed, partition)
        case exp.LocationProperty():
            parsed.location = _text_of(clause.this, "LOCATION")
        case exp.FileFormatProperty() if clause.name:
            parsed.using = clause.name.lower()
            parsed.is_hive_text |= parsed.using == "textfile"
        case exp.RowFormatSerdeProperty():
            parsed.properties["format"] = _text_of(clause.this, "SERDE")
            for property_ in clause.args["serde_properties"].expressions if clause.args.get("serde_properties") else ():
                _add_clause(parsed, property_)
        case exp.RowFormatDelimitedProperty():
            parsed.is_hive_text = True
            for key, value in clause.args.items():
                if value and key in _HIVE_CLAUSES:
                    parsed.properties[_HIVE_CLAUSES[key]] = unescaped(_text_of(value, "ROW FORMAT"))
                elif value and (key != "lines" or unescaped(value.name) not in ("\n", "\r\n")):
                    unsupported(f"{key.replace('_', ' ').upper()} TERMINATED BY {value.sql()}")
        case exp.SchemaCommentProperty():
            pass
        case _ if type(clause) is exp.Property:
            parsed.properties |= properties_from([clause])
        case _:
            unsupported(clause)


def properties_from(clauses: Iterable[exp.Expr]) -> dict[str, str]:
    """The names and values of TBLPROPERTIES, with or without quotes."""
    return {_text_of(clause.this, "a property"): _text_of(clause.args["value"], "a property") for clause in clauses}


def _text_of(node: exp.Expr | None, place: str) -> str:
    """A text, a number or a bare word. Nothing here is worked out, and a parameter's value is an expression."""
    if isinstance(node, exp.Literal | exp.Identifier):
        return node.name
    if node and not any(part.is_string for part in node.walk()):
        return node.sql()
    raise Refused(f"Give {place} as plain text in single quotes. A parameter or an expression cannot stand there.")


def _add_partition(parsed: ParsedCreate, node: exp.Expr) -> None:
    if isinstance(node, exp.ColumnDef):
        parsed.partition_columns.append(column_from(node))
    transform, name = None, node.name
    if not isinstance(node, exp.ColumnDef | exp.Identifier | exp.Column):
        function = re.match(r"(year|month|day|hour|bucket|truncate)s?\(", node.sql().lower())
        column, size = node.find(exp.Identifier), node.find(exp.Literal)
        if not (function and column) or bool(size) != (function[1] in ("bucket", "truncate")):
            unsupported(node, "Partitioning by ")
        transform, name = function[1] + (f"[{size.name}]" if size else ""), column.name
    parsed.partitions.append(name)
    parsed.transforms.append((transform, name))


def unescaped(text: str) -> str:
    r"""Hive's spellings of characters that cannot be typed: \t, \001, \u0001."""

    def meaning(found: re.Match[str]) -> str:
        return found[0].encode().decode("unicode_escape")

    return re.sub(r"\\([tnr\\]|[0-7]{3}|u[0-9a-fA-F]{4})", meaning, text)


def checked_table(table: Table, partitions: Sequence[str]) -> Table:
    """The table with these partition columns. Refuses one whose columns break a limit."""
    _require_distinct((column.name for column in table.columns), f"Table {table.name}")
    _require_distinct(partitions, "PARTITIONED BY")
    if not 0 < len(table.columns) <= MAX_COLUMNS:
        raise Refused(f"Table {table.name} needs 1 to {MAX_COLUMNS:,} columns.")
    table = replace(table, partitioned_by=tuple(table.column(name).name for name in partitions))
    for column in table.partition_columns:
        if column.type.is_nested or column.type.is_float or column.type.kind == "VARBINARY":
            raise Refused(
                f"{column.name} cannot be a partition column, because it is {column.type}. "
                "Choose one that is no float, binary or nested."
            )
    for column in table.columns:
        checked_name(column.name)
        if column.type.levels > MAX_LEVELS:
            raise Refused(
                f"Column {column.name} nests too deeply: at most {MAX_LEVELS} levels, of which an array or a map takes two."
            )
    if not table.stored_columns:
        raise Refused(f"Table {table.name} needs a column that is not a partition column.")
    return table


def columns_from(text: str, where: str) -> tuple[Column, ...]:
    """Parses a list of names and types. `where` says in messages what the list is."""
    try:
        (statement,) = split_statements(f"CREATE TABLE {where} ({text}\n)")
        return checked_table(Table(where, tuple(map(column_from, statement.parse().this.expressions))), []).columns
    except (Refused, ValueError) as error:
        raise Refused(f"{where} must be a list of names and types. {error}") from None


def column_from(definition: exp.Expr, constraints: Constraints | None = None) -> Column:
    if isinstance(definition, exp.Identifier) or (isinstance(definition, exp.ColumnDef) and not definition.kind):
        raise Refused(f"Column {definition.name} has no type.")
    if not isinstance(definition, exp.ColumnDef) or definition.args.get("position"):
        unsupported(definition)
    name = checked_name(definition.name)
    type_, nullable, default = type_from(cast(exp.DataType, definition.kind), name), True, None
    for constraint in definition.constraints:
        match constraint.args.get("kind"):
            case exp.NotNullColumnConstraint() as clause:
                nullable = bool(clause.args.get("allow_null"))
            case exp.DefaultColumnConstraint() as clause:
                default = _default_from(clause.this, Column(name, type_))
            case exp.CommentColumnConstraint():
                pass
            case clause:
                if not (constraints and clause and constraints.take(clause, name, constraint.name or None)):
                    unsupported(constraint, f"Column {name}: ")
    return Column(name, type_, nullable, default)


def type_from(node: exp.DataType, column: str) -> Type:
    kind = _KINDS.get(getattr(node.this, "name", ""))
    if kind is None or node.args.get("values"):
        advice = "For a UUID, JSON, a time of day and the like, use VARCHAR, which keeps their text."
        unsupported(node, f"Column {column}: the type ", advice)
    if kind in ("ARRAY", "MAP", "STRUCT"):
        return _nested_type(kind, node, column)
    if not all(size.name.isdigit() for size in node.expressions):
        unsupported(node, f"Column {column}: the type ")
    sizes = [int(size.name) for size in node.expressions]
    match kind, sizes:
        case "DECIMAL", []:
            raise Refused(f"Column {column}: DECIMAL needs a precision and a scale, as in DECIMAL(12,2).")
        case "DECIMAL", [precision, *scale] if len(scale) < 2:
            if not 1 <= precision <= MAX_PRECISION or sum(scale) > precision:
                raise Refused(
                    f"Column {column}: DECIMAL has 1 to {MAX_PRECISION} digits, which include those after the point."
                )
            return Type(kind, precision=precision, scale=sum(scale))
        case "CHAR", []:
            return Type(kind, length=1)
        case "CHAR" | "VARCHAR" | "VARBINARY", [length] if 0 < length < 1 << 31:
            return Type(kind, length=length)
        case "REAL", [bits]:
            return Type("REAL" if bits <= 24 else "DOUBLE")
        case (_, []) | ("TIMESTAMP" | "TIMESTAMPTZ", [6]):
            return Type(kind)
    unsupported(node, f"Column {column}: the type ")


def _nested_type(kind: Kind, node: exp.DataType, column: str) -> Type:
    if kind == "STRUCT":
        members = [column_from(definition) for definition in node.expressions]
        _require_distinct((member.name for member in members), f"Column {column}")
        if members and all(member == Column(member.name, member.type) for member in members):
            return Type(kind, children=tuple((member.name, member.type) for member in members))
    else:
        names = ("element",) if kind == "ARRAY" else ("key", "value")
        if len(node.expressions) == len(names):
            types = [type_from(child, column) for child in node.expressions]
            return Type(kind, children=tuple(zip(names, types, strict=True)))
    unsupported(node, f"Column {column}: the type ")


def _default_from(value: exp.Expr, column: Column) -> Default:
    value = value.unnest()
    literal = value.this if isinstance(value, exp.Cast | exp.Neg) else value
    is_now = isinstance(value, exp.CurrentDate if column.type.kind == "DATE" else exp.CurrentTimestamp)
    if isinstance(value, exp.Null):
        return Default()
    if is_now and column.type.kind in ("DATE", "TIMESTAMP", "TIMESTAMPTZ"):
        return Default(now=True)
    if not isinstance(literal, exp.Literal | exp.Boolean):
        unsupported(value, f"Column {column.name}: DEFAULT ")
    text = literal.sql().lower() if isinstance(literal, exp.Boolean) else literal.name
    if column.type.kind == "VARBINARY" and "\\" in text:
        raise Refused(f"Column {column.name}: a binary DEFAULT is the bytes of its text, so write it without escapes.")
    default = Default(f"-{text}" if isinstance(value, exp.Neg) else text)
    try:
        default_value(Column(column.name, column.type, default=default), datetime.now(UTC))
    except (ValueError, NotImplementedError):
        raise Refused(f"Column {column.name}: DEFAULT {value.sql()} does not fit {column.type}.") from None
    return default


def _require_distinct(names: Iterable[str], owner: str) -> None:
    seen = set()
    for name in names:
        if name.lower() in seen:
            raise Refused(f"{owner} names {name} twice.")
        seen.add(name.lower())
