"""Compiles a load's groups for PostgreSQL, which then applies the records itself, so that its own rules all hold."""

from dataclasses import dataclass, replace
from datetime import datetime

import psycopg.sql
from sqlglot import exp

from bulkfence.dml.expressions import Expression
from bulkfence.dml.groups import groups_of
from bulkfence.dml.names import ORDER_VALUE, SOURCE, SOURCE_FILE, field_name
from bulkfence.dml.ordering import is_older, order_place
from bulkfence.dml.source_fields import SourceFields
from bulkfence.dml.statements import CompiledGroup, Statement
from bulkfence.errors import Refused
from bulkfence.ledger.plans import LoadSpec
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.faults import Fault
from bulkfence.tables.types import quoted
from bulkfence.targets.postgres.behaviour import Behaviour
from bulkfence.targets.postgres.columns import TEXT_TYPES, ServerColumn, sent_as
from bulkfence.targets.postgres.expressions import SERVER_DEFAULT, ServerScope
from bulkfence.targets.postgres.generated import REJECT_IF_ONE_DIFFERS, first_that_differs
from bulkfence.targets.postgres.record_loop import record_loop, reject_as_missing
from bulkfence.targets.postgres.server import ServerTable
from bulkfence.targets.postgres.tombstones import ServerTombstones

RECORDS_TABLE = "pg_temp.bulkfence_records"
_ORDER_FUNCTION = "pg_temp.bulkfence_order_value"
"""It goes with RECORDS_TABLE at the end of the transaction, since its argument is a row of that."""
_PLACE_COLUMN = "place bigint GENERATED ALWAYS AS IDENTITY"
_COUNT_ROWS = "GET DIAGNOSTICS affected = ROW_COUNT;"
_NUMBERS = ("smallint", "integer", "bigint", "numeric")
_COUNTERS = {"insert": "inserts", "update": "updates", "delete": "deletes"}
"""The variable in which the rows that the statements change are counted."""


@dataclass(frozen=True)
class InBulk:
    """A way to apply a chunk of records at once. It has worked if it has changed one row for each record."""

    copy_into: str | None = None
    """For a plain insert whose tuples the table takes as they are: the table and its columns."""
    repeated_key: str | None = None
    """A query that has a row if two of the staged records have one key. The statements are then not worth trying."""
    update: str | None = None
    insert: str | None = None


@dataclass(frozen=True)
class PlpgsqlDml:
    """The SQL with which the server takes a load's staged records."""

    fields: tuple[Column, ...]
    extras: tuple[str, ...]
    create_records: str
    copy_records: str
    """What COPY fills with the staged records: that table and its columns."""
    one_by_one: str
    """Applies the staged records in order, and notes those that do not simply land."""
    in_bulk: InBulk | None
    replaced: str
    """The condition on the rows that a replace takes away."""
    json_columns: tuple[str, ...]
    """The fields that are text to us and JSON to the server."""
    tombstones: ServerTombstones | None
    behaviour: Behaviour
    numbered: tuple[ServerColumn, ...]
    """The columns that have a sequence, and get values from the records."""
    needs_utc: bool
    """Whether the time zone bears on what the statements work out. If not, defaults and triggers get the server's own."""
    key_types: tuple[str, ...]


@dataclass(frozen=True)
class _Destination:
    """The table that statements are compiled for."""

    table: Table
    qualified: str
    columns: dict[str, ServerColumn]
    behaviour: Behaviour
    compares_generated: bool
    """A mode leaves generated columns to the server, and compares the results. A group's statements run as they are."""

    def column(self, index: int) -> ServerColumn:
        return self.columns[self.table.columns[index].name]

    def without_generated(self, statement: Statement) -> tuple[Statement, dict[ServerColumn, str]]:
        """The statement to run, and the values that the record has for the generated columns."""
        places = {index for index in statement.values if self.compares_generated and self.column(index).is_generated}
        expected = {self.column(index): value.sql for index, value in _given(statement).items() if index in places}
        values = {index: value for index, value in statement.values.items() if index not in places}
        return replace(statement, values=values), expected


@dataclass(frozen=True)
class _Ordering:
    """--order-by, compiled for the server."""

    column: ServerColumn
    from_fields: str
    """Works out a record's value, and raises if that is not one of the column's type."""
    tombstones: ServerTombstones | None

    @property
    def value(self) -> str:
        """Text is ordered by code point, as in tables of files."""
        return f'(r.{ORDER_VALUE} COLLATE "C")' if self.column.base in TEXT_TYPES else f"r.{ORDER_VALUE}"

    @property
    def records(self) -> str:
        """The query for the records in order. A bad value must not fail it, so that is NULL until the record's turn."""
        with_values = f"SELECT *, {_ORDER_FUNCTION}(r) AS {ORDER_VALUE} FROM {RECORDS_TABLE} AS r"
        return f"SELECT * FROM ({with_values}) AS r ORDER BY {self.value} NULLS FIRST, r.place"

    @property
    def create_function(self) -> str:
        body = f"BEGIN RETURN {self.from_fields}; EXCEPTION WHEN data_exception THEN RETURN NULL; END"
        return (
            f"CREATE FUNCTION {_ORDER_FUNCTION}(r {RECORDS_TABLE}) RETURNS {self.column.base} LANGUAGE plpgsql "
            f"AS {exp.Literal.string(body).sql('postgres')}"
        )

    def has_newer(self, table: str, has_key: str) -> str:
        """The condition that a row, or a tombstone, is newer than the record."""
        is_newer = is_older(self.value, f"t.{quoted(self.column.name)}")
        return f"EXISTS (SELECT FROM {table} t WHERE {has_key} AND {is_newer})"


def compile_plpgsql(
    on_server: ServerTable,
    spec: LoadSpec,
    fields: SourceFields,
    started: datetime,
    server: dict[str, ServerColumn],
    behaviour: Behaviour,
) -> PlpgsqlDml:
    """Compile the load's groups, or its mode. `server` has the table's columns."""
    table = on_server.table
    target = _Destination(table, on_server.qualified, server, behaviour, compares_generated=not spec.groups)
    scope = ServerScope(table, spec, started, server)
    groups = groups_of(table, spec, fields, scope)
    if not spec.groups:
        _require_no_generated_set(target, spec)
    ordering, order = None, "r.place"
    if (place := order_place(table, spec)) is not None:
        name = table.columns[place].name
        tombstones = ServerTombstones(on_server, name, server) if table.primary_key else None
        ordering = _Ordering(server[name], f"CAST({scope.order_field(name)} AS {server[name].base})", tombstones)
    elif spec.order_by:
        order = f"{scope.order_field(spec.order_by)} NULLS FIRST, {order}"
    records = ordering.records if ordering else f"SELECT * FROM {RECORDS_TABLE} AS r ORDER BY {order}"
    body = "\n".join(
        _group(target, number if spec.groups else 1, group, ordering) for number, group in enumerate(groups, 1)
    )
    loop = record_loop(body, records, bad_value=Fault.BAD_EXPRESSION if spec.groups else Fault.TARGET_REFUSED)

    extras = {}
    if scope.uses_source_file:
        extras[SOURCE_FILE] = "text"
    if not spec.groups and _sources_may_differ(fields):
        extras[SOURCE] = "integer"
    staged = {field_name(index): _staged_type(field) for index, field in enumerate(scope.used)} | extras
    columns = [f"{quoted(name)} {type_}" for name, type_ in staged.items()]
    create_records = f"CREATE TABLE {RECORDS_TABLE} ({', '.join([*columns, _PLACE_COLUMN])}) ON COMMIT DROP"
    assigned = {
        target.column(index) for group in groups for statement in group.statements for index in _given(statement)
    }
    needs_utc = scope.heeds_time_zone  # before --replace-where, which is always read in UTC
    return PlpgsqlDml(
        fields=tuple(scope.used),
        extras=tuple(extras),
        create_records=f"{create_records}; {ordering.create_function}" if ordering else create_records,
        copy_records=f"{RECORDS_TABLE} ({', '.join(map(quoted, staged))})",
        one_by_one=f"DO {exp.Literal.string(loop).sql('postgres')}",
        in_bulk=_in_bulk(target, groups, spec, list(staged)),
        replaced=scope.replace_where(spec.removed_rows or "true").sql,
        json_columns=scope.json_fields(by_name=not spec.groups),
        tombstones=ordering.tombstones if ordering else None,
        behaviour=behaviour,
        numbered=tuple(column for column in assigned if column.sequence and column.base in _NUMBERS),
        needs_utc=needs_utc,
        key_types=tuple(server[name].base for name in table.primary_key),
    )


def _require_no_generated_set(target: _Destination, spec: LoadSpec) -> None:
    for name in spec.shaping.sets:
        if name in target.columns and target.columns[name].is_generated and name not in target.table.primary_key:
            raise Refused(f"--set {name} would have no effect, since the server generates that column.")


def _given(statement: Statement) -> dict[int, Expression]:
    """The values that the statement does not leave to the server."""
    return {index: value for index, value in statement.values.items() if value != SERVER_DEFAULT}


def _staged_type(field: Column) -> str:
    type_ = sent_as(field.type)
    return "bytea" if type_ == "text" else type_


def _sources_may_differ(fields: SourceFields) -> bool:
    """Whether sources may fill different columns, so that a mode's groups have to tell them apart."""
    return len(fields.present) > 1 and (bool(fields.lacking) or len(set(map(frozenset, fields.present))) > 1)


def _group(target: _Destination, number: int, group: CompiledGroup, ordering: _Ordering | None) -> str:
    lines = [f"group_number := {number}; IF {group.when.sql} THEN"]
    for position, statement in enumerate(group.statements, 1):
        steps = _statement(target, statement, is_first=position == 1)
        if ordering:
            steps = _unless_older(target.table, target.qualified, group.statements[:position], steps, ordering)
        lines += [f"statement_number := {position};", *steps]
    return "\n".join([*lines, "EXIT groups; END IF;"])


def _unless_older(
    table: Table, target: str, statements: list[Statement], steps: list[str], ordering: _Ordering
) -> list[str]:
    """The steps of the last of a group's `statements` so far, for a record that is not too late for its key."""
    *earlier, statement = statements
    has_key, tombstones, older = _has_key(table, statement), ordering.tombstones, f"older[{len(statements)}]"
    lines = [] if earlier else [f"IF r.{ORDER_VALUE} IS NULL THEN PERFORM {ordering.from_fields}; END IF;"]
    if not (has_key and tombstones):
        return [*lines, *steps]

    # A record is judged once for each row, as that was before the record.
    lines.append(f"{older} := NULL;")
    for position, other in enumerate(earlier, 1):
        if other.key == statement.key:
            lines.append(f"{older} := older[{position}];")
            break
        if _has_key(table, other):
            is_same = " AND ".join(f"{a.sql} = {b.sql}" for a, b in zip(other.key, statement.key, strict=True))
            lines.append(f"IF ({is_same}) THEN {older} := older[{position}]; END IF;")
    lines.append(f"""
        IF {older} IS NULL THEN
            {older} := {ordering.has_newer(target, has_key)};
            IF has_tombstones AND NOT {older} THEN {older} := {ordering.has_newer(tombstones.qualified, has_key)}; END IF;
        END IF;""")
    if statement.kind == "delete":
        # Of one with a condition that finds no row, nobody can tell whether it would have deleted it.
        note = f"{tombstones.note([part.sql for part in statement.key], f'r.{ORDER_VALUE}')};"
        steps = [*steps, f"IF NOT missed THEN {note} END IF;" if statement.condition else note]
    return [*lines, f"IF NOT {older} THEN", *steps, "END IF;"]


def _statement(target: _Destination, statement: Statement, *, is_first: bool) -> list[str]:
    behaviour, counter = target.behaviour, _COUNTERS[statement.kind]
    where = f"WHERE {_has_key(target.table, statement) or 'false'}"
    if statement.condition:
        where += f" AND {statement.condition.sql}"
    statement, expected = target.without_generated(statement)
    differing = f"{first_that_differs(expected)} INTO culprit" if expected else ""
    # RETURNING has nothing of a row that is sent elsewhere, and rules may forbid it.
    looks_up = bool(behaviour.destinations and _has_key(target.table, statement))
    if expected and behaviour.has_rules and not looks_up:
        raise Refused(
            f"The server generates {next(iter(expected)).name}. Since {target.qualified} has rules, the source's values "
            "for it can only be checked if the records have a primary key. Remove that field from the source."
        )
    returned = "" if looks_up else differing
    lines = (
        _insert(target, statement, returned)
        if statement.kind == "insert"
        else _change(target, statement, where, returned)
    )
    if behaviour.destinations:
        written = behaviour.rows_written
        lines = [f"written := {written};", *lines]
        lines.append(f"IF affected = 0 THEN affected := CAST({written} > written AS int); END IF;")
    if expected:
        look_up = f"SELECT {differing} FROM {target.qualified} t {where};" if looks_up else ""
        lines = ["culprit := NULL;", *lines, f"IF affected > 0 THEN {look_up} {REJECT_IF_ONE_DIFFERS} END IF;"]
    lines.append(f"{counter} := {counter} + affected;")
    if statement.kind == "insert":
        return ["IF missed THEN", *lines, "END IF;"] if statement.only_if_first_missed else lines

    lines.append("missed := affected = 0;")
    # A trigger may have kept the row as it is. Only a lock tells that from a row which policies show but protect.
    lock = "FOR NO KEY UPDATE" if behaviour.has_policies and behaviour.is_table and statement.kind == "update" else ""
    if behaviour.destinations and (lock or not behaviour.has_policies):
        lines.append(f"IF missed THEN PERFORM FROM {target.qualified} t {where} {lock}; missed := NOT FOUND; END IF;")
    if statement.if_missing == "mark":
        has_written = not is_first or behaviour.has_triggers or behaviour.has_rules
        lines.append(f"IF missed THEN {reject_as_missing(has_written=has_written)} END IF;")
    return lines


def _insert(target: _Destination, statement: Statement, returned: str) -> list[str]:
    values = {quoted(target.column(index).name): value.sql for index, value in _given(statement).items()}
    row = f"({', '.join(values)}) OVERRIDING SYSTEM VALUE VALUES ({', '.join(values.values())})"
    insert = f"INSERT INTO {target.qualified} AS t {row if values else 'DEFAULT VALUES'}"
    end = _ending(returned)
    if statement.if_duplicate == "mark":
        return [f"{insert} {end}"]
    if target.behaviour.takes_on_conflict:
        return [f"{insert} ON CONFLICT DO NOTHING {end}"]
    # The server counts the row that it has taken back, so that must not pass for one that was sent elsewhere.
    skip = "affected := 0; written := 'NaN';"
    return [f"BEGIN {insert} {end} EXCEPTION WHEN unique_violation OR exclusion_violation THEN {skip} END;"]


def _change(target: _Destination, statement: Statement, where: str, returned: str) -> list[str]:
    """The steps of an UPDATE or a DELETE."""
    if statement.kind == "delete":
        return [f"DELETE FROM {target.qualified} t {where}; {_COUNT_ROWS}"]
    lines, assignments = [], []
    for index, value in statement.values.items():
        column = target.column(index)
        name = quoted(column.name)
        if not column.is_always_identity or value == SERVER_DEFAULT:
            assignments.append(f"{name} = {value.sql}")
            continue
        why = psycopg.sql.quote(f"The row has another {column.name}, which is GENERATED ALWAYS and cannot change")
        lines.append(f"""PERFORM FROM {target.qualified} t {where} AND t.{name} <> {value.sql};
            IF FOUND THEN RAISE USING MESSAGE = {why}, COLUMN = {psycopg.sql.quote(column.name)}; END IF;""")
    if assignments:
        return [*lines, f"UPDATE {target.qualified} t SET {', '.join(assignments)} {where} {_ending(returned)}"]
    find = f"SELECT {returned}" if returned else "PERFORM"
    return [*lines, f"{find} FROM {target.qualified} t {where}; {_COUNT_ROWS}"]


def _ending(returned: str) -> str:
    return f"RETURNING {returned}; {_COUNT_ROWS}" if returned else f"; {_COUNT_ROWS}"


def _has_key(table: Table, statement: Statement) -> str | None:
    """The condition that a row is the one which the statement names. None if it names none that could be stored."""
    if not statement.key or SERVER_DEFAULT in statement.key:
        return None
    parts = zip(table.primary_key, statement.key, strict=True)
    return " AND ".join(f"t.{quoted(name)} = {value.sql}" for name, value in parts)


def _in_bulk(target: _Destination, groups: list[CompiledGroup], spec: LoadSpec, staged: list[str]) -> InBulk | None:
    if spec.groups or spec.order_by or len(groups) != 1:
        return None
    statements = groups[0].statements
    if any(target.without_generated(statement)[1] for statement in statements):  # which are compared row by row
        return None
    if statements[0].kind == "insert":
        return _plain_insert(target, statements[0], staged)
    return _plain_update(target, *statements) if statements[0].kind == "update" else None


def _plain_insert(target: _Destination, insert: Statement, staged: list[str]) -> InBulk | None:
    behaviour = target.behaviour
    # One statement checks references only at its end, and so would let a row refer to a later one.
    if not _given(insert) or behaviour.has_rules or behaviour.refers_to_itself:
        return None
    names_by_field = {value.field: quoted(target.column(index).name) for index, value in _given(insert).items()}
    if behaviour.takes_copy and len(_given(insert)) == len(staged) and names_by_field.keys() == set(staged):
        return InBulk(copy_into=f"{target.qualified} ({', '.join(names_by_field[field] for field in staged)})")
    return InBulk(insert=_insert_all(target, insert, RECORDS_TABLE))


def _plain_update(target: _Destination, update: Statement, insert: Statement | None = None) -> InBulk | None:
    """With `insert`, an upsert."""
    has_key, values = _has_key(target.table, update), target.without_generated(update)[0].values
    if not (has_key and values and target.behaviour.takes_any_order):
        return None
    if any(target.column(index).is_always_identity for index in values):  # which is compared row by row
        return None
    keys = (
        f"SELECT {', '.join(f'{part.sql} AS k{place}' for place, part in enumerate(update.key))} FROM {RECORDS_TABLE} r"
    )
    names = ", ".join(f"k{place}" for place in range(len(update.key)))
    assignments = ", ".join(f"{quoted(target.column(index).name)} = {value.sql}" for index, value in values.items())
    # OFFSET has all new records found before the first is inserted, or each search might read the rows inserted so far.
    new = f"(SELECT * FROM {RECORDS_TABLE} r WHERE NOT EXISTS (SELECT FROM {target.qualified} t WHERE {has_key}) OFFSET 0)"
    return InBulk(
        repeated_key=f"SELECT FROM ({keys}) AS keys GROUP BY {names} HAVING count(*) > 1 LIMIT 1",
        update=f"UPDATE {target.qualified} t SET {assignments} FROM {RECORDS_TABLE} r WHERE {has_key}",
        insert=_insert_all(target, insert, new) if insert else None,
    )


def _insert_all(target: _Destination, insert: Statement, records: str) -> str:
    values = {quoted(target.column(index).name): value.sql for index, value in _given(insert).items()}
    rows = f"SELECT {', '.join(values.values())} FROM {records} r ORDER BY r.place"
    return f"INSERT INTO {target.qualified} ({', '.join(values)}) OVERRIDING SYSTEM VALUE {rows}"
