"""Has a table's definition follow its Delta log, in which other programs add, rename, widen and drop columns."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import pyarrow as pa
from msgspec.structs import replace

from bulkfence.errors import Refused, TableChanged
from bulkfence.formats.io.delta_state import DeltaState, logged_fields
from bulkfence.tables.arrow import arrow_type, type_of
from bulkfence.tables.column_mapping import MappedField
from bulkfence.tables.definition import Column, Default, Demands, Table
from bulkfence.tables.renaming import with_names
from bulkfence.tables.row_rules import nested_not_null
from bulkfence.tables.types import Type
from bulkfence.tables.widening import namesake
from bulkfence.targets.delta.listing import names_in_version

_CONSTRAINT = "delta.constraints."
_SPARK_TYPE = "__CHAR_VARCHAR_TYPE_STRING"
"""Spark logs varchar(n) and char(n) as string, and keeps the column's type as it was declared under this key."""
_TEXT_TYPE = re.compile(
    r"`(?:[^`]|``)*`|'(?:[^'\\]|\\.)*'|\b(string|varchar|char)\b(?:\((\d+)\))?(?!\s*:)", re.IGNORECASE
)


def logged_columns(state: DeltaState, *, passes_over: bool = False) -> tuple[Column, ...]:
    """The table's columns. One that no type holds is refused, or with `passes_over` left out."""
    columns = []
    for field, logged in zip(state.schema, state.logged_schema["fields"], strict=True):
        try:
            type_ = _with_lengths(type_of(field.type, field.name), logged["metadata"].get(_SPARK_TYPE, ""))
        except Refused:
            if passes_over:
                continue
            raise
        expression = logged["metadata"].get("delta.generationExpression")
        columns.append(Column(field.name, type_, field.nullable, Default(generated=expression) if expression else None))
    return tuple(columns)


def _with_lengths(type_: Type, declared: str) -> Type:
    """The type with the lengths that Spark's spelling of it gives its texts, which come in the same order."""
    texts = [(found[1].upper(), found[2]) for found in _TEXT_TYPE.finditer(declared) if found[1]]

    def limited(part: Type) -> Type:
        if part.is_text and texts:
            kind, length = texts.pop(0)
            return Type("CHAR" if kind == "CHAR" else "VARCHAR", int(length)) if length else part
        return replace(part, children=tuple((name, limited(child)) for name, child in part.children))

    return limited(type_) if texts else type_


def _demands(state: DeltaState, names: Collection[str]) -> Demands:
    conditions = [
        (f"constraint {key[len(_CONSTRAINT) :]}", text)
        for key, text in sorted(state.configuration.items())
        if key.lower().startswith(_CONSTRAINT)
    ]
    for field in logged_fields(state.logged_schema):
        if invariant := field["metadata"].get("delta.invariants"):
            text = str(invariant)  # if it cannot be read, it cannot be evaluated either, which refuses a load
            with suppress(ValueError, LookupError, TypeError):
                text = json.loads(invariant)["expression"]["expression"]
            conditions.append((f"invariant of {field['name']}", text))
    held = pa.schema(field for field in state.schema if field.name in names)
    required = tuple((rule.condition, rule.message) for rule in nested_not_null(held))
    return Demands(tuple(conditions), required, all_statistics="clustering" in state.writer_features)


def mapping_needed(state: DeltaState) -> bool:
    """Whether the files' fields cannot simply be taken for the columns."""
    return state.column_mapping.by != "none" or any(name.startswith("typeWidening") for name in state.reader_features)


def followed(table: Table, state: DeltaState) -> Table:
    """The definition as of this version. It keeps what only it can say, such as keys, defaults and lengths."""
    count, table = len(table.columns), _renamed(table, state)
    logged = {column.name: column for column in logged_columns(state, passes_over=True)}
    may_come_back = state.column_mapping.by == "none"
    columns, has_lost_one = {}, len(table.columns) < count
    for column in table.columns:
        if theirs := logged.get(column.name):
            columns[column.name] = _followed_column(column, theirs, may_come_back=may_come_back)
        elif may_come_back and column.is_optional and not (column.is_followed or namesake(column.name, logged)):
            columns[column.name] = column  # a RESTORE has taken it, and the next rows bring it back
        else:
            has_lost_one = True
    for name, column in logged.items():
        if name not in columns and name not in table.left_out:
            columns[name] = replace(column, is_optional=column.nullable, is_followed=True)
    if has_lost_one:  # the old order means nothing now
        columns = {name: columns[name] for name in (*logged, *columns) if name in columns}
    mapping = state.column_mapping if mapping_needed(state) else None
    return replace(
        table,
        columns=tuple(columns.values()),
        left_out=tuple(name for name in table.left_out if name in state.schema.names),
        partitioned_by=state.partitioned_by,
        demands=_demands(state, columns),
        parse_options=replace(table.parse_options, column_mapping=mapping),
    )


def _followed_column(ours: Column, theirs: Column, *, may_come_back: bool) -> Column:
    default = theirs.default or (None if ours.generated else ours.default)
    type_ = _followed_type(ours.type, theirs.type, may_come_back=may_come_back and not ours.is_followed)
    nullable = theirs.nullable
    return replace(ours, type=type_, nullable=nullable, default=default, is_optional=ours.is_optional and nullable)


def _followed_type(ours: Type, theirs: Type, *, may_come_back: bool) -> Type:
    if not (ours.is_nested and ours.kind == theirs.kind):
        return ours if theirs.length is None and arrow_type(ours) == arrow_type(theirs) else theirs
    known, logged = dict(ours.children), dict(theirs.children)
    was_restored = may_come_back and logged.keys() < known.keys()
    names = known if was_restored else dict.fromkeys((*(name for name in known if name in logged), *logged))
    children = (
        (name, _followed_type(known[name], logged[name], may_come_back=may_come_back))
        if name in known and name in logged
        else (name, logged.get(name) or known[name])
        for name in names
    )
    return replace(ours, children=tuple(children))


def _renamed(table: Table, state: DeltaState) -> Table:
    """The definition with the names that its columns have now. One whose name another has taken is gone."""
    now = names_in_version(state, table)
    return with_names(table, {column.name: now.get(column.name, column.name) for column in table.columns})


def as_declared(table: Table, state: DeltaState) -> Table:
    """The whole definition for a CREATE TABLE whose location has a table. Refuses one that does not fit that."""
    where = f"The Delta table at {state.location}"
    logged = {column.name: column for column in logged_columns(state, passes_over=True)}
    for column in table.columns:
        theirs = logged.get(column.name)
        if not (theirs and theirs.nullable == column.nullable and _holds(theirs.type, column.type)):
            raise Refused(
                f"{where} does not have column {column.name} as table {table.name} defines it. Attach it without a column list."
            )
    names = {column.name for column in table.columns}
    left_out = [field for field in state.schema if field.name not in names]
    if required := [field.name for field in left_out if not field.nullable]:
        raise Refused(
            f"{where} has a NOT NULL column {required[0]} that table {table.name} lacks. Add it to the column list, or give none."
        )
    if state.partitioned_by != table.partitioned_by:
        raise Refused(
            f"{where} is not partitioned as table {table.name} is. Attach it without a column list and PARTITIONED BY."
        )
    mapping = state.column_mapping if mapping_needed(state) else None
    table = replace(table, parse_options=replace(table.parse_options, column_mapping=mapping))
    return followed(replace(table, left_out=tuple(field.name for field in left_out)), state)


def _holds(theirs: Type, ours: Type) -> bool:
    """Whether the types are the same, but for lengths and for struct members that only one of them has."""
    if not (ours.is_nested and ours.kind == theirs.kind):
        return bool(arrow_type(ours) == arrow_type(theirs))
    fewer, more = sorted((dict(theirs.children), dict(ours.children)), key=len)
    return all(name in more and _holds(more[name], type_) for name, type_ in fewer.items())


def require_current(table: Table, state: DeltaState, *, changes_rows: bool) -> None:
    """Raises TableChanged unless files that were written under this definition are right for this version.

    New rows may lack a column or struct member that was added since. Rows that were stored must not lose it.
    """
    table = replace(table, columns=table.committed_columns)
    now = followed(table, state)
    ours, theirs = _written_as(table), _written_as(now)
    gained = [column for column in now.columns if (column.name,) not in ours]
    if (
        (table.partitioned_by, table.demands) != (now.partitioned_by, now.demands)
        or not (ours == theirs if changes_rows else ours.items() <= theirs.items())
        or any(column.default or not column.nullable for column in gained)
    ):
        raise TableChanged(table.name)
    names = {column.name for column in table.columns}
    for field in state.logged_schema["fields"]:
        needs_value = not field["nullable"] or "delta.generationExpression" in field["metadata"]
        if field["name"] not in names and (changes_rows or needs_value):
            raise Refused(
                f"The Delta table at {state.location} has a column {field['name']} that {table.name} lacks, "
                f"which {'changing its rows would lose' if changes_rows else 'each row needs'}."
            )


def _written_as(table: Table) -> dict[tuple[str, ...], object]:
    """For each column and part of one, all that decides how it is checked and written."""
    mapping = table.parse_options.column_mapping
    row = MappedField("", "", children=mapping.columns if mapping and mapping.by != "none" else ())

    def parts(type_: Type, parent: MappedField | None, *place: str) -> Iterator[tuple[tuple[str, ...], object]]:
        mapped = parent.child(place[-1]) if parent else None
        yield place, (replace(type_, children=()), mapped and (mapped.physical_name, mapped.id))
        for name, child in type_.children:
            yield from parts(child, mapped, *place, name)

    found = dict(part for column in table.columns for part in parts(column.type, row, column.name))
    return found | {(column.name,): (found[column.name,], column.nullable, column.default) for column in table.columns}
