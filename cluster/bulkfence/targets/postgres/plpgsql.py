"""Compiles a load's groups for PostgreSQL, which then applies the records itself, so that its own rules all hold."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import pyarrow as pa
from sqlglot import exp

from bulkfence.dml.compiled import SOURCE, SOURCE_FILE
from bulkfence.dml.expressions import Scope, Value, parse
from bulkfence.dml.statements import CompiledGroup, Statement, groups_of
from bulkfence.errors import Refused
from bulkfence.ledger.records import LoadSpec
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.faults import Fault
from bulkfence.tables.types import INTEGER_BYTES, quoted
from bulkfence.targets.postgres.columns import TEXT_TYPES, ServerColumn, declared, sent_as

RECORDS, VERDICTS = "pg_temp.bulkfence_records", "pg_temp.bulkfence_verdicts"
# Trouble with the server, the connection, rights or the statement itself, which is no record's fault.
SERVER_TROUBLE = ("08", "0A", "25", "28", "3D", "3F", "40", "42", "53", "55", "57", "58", "XX")
_JSON_TYPES = ("json", "jsonb")
_ROUNDING = ("time", "date", "interval", "numeric")
_ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_COMPARISONS = (*_ORDERINGS, exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In)
# The parts of a condition that mean the same to DuckDB, which judges the records, and to the server, which deletes.
_PORTABLE = (
    *_COMPARISONS, exp.Is, exp.Like, exp.And, exp.Or, exp.Not, exp.Paren, exp.Neg, exp.Column, exp.Identifier,
    exp.Literal, exp.Boolean, exp.Null, exp.DataType,
)  # fmt: skip
_FAULTS = {
    "23502": Fault.NOT_NULL,
    "23503": Fault.FOREIGN_KEY,
    "23505": Fault.DUPLICATE_KEY,
    "23514": Fault.CHECK,
    "BF001": Fault.MISSING_ROW,
}


@dataclass(frozen=True)
class PlpgsqlDml:
    fields: tuple[Column, ...]
    extras: tuple[str, ...]
    create_records: str
    copy_records: str
    """What COPY fills with the staged records: that table and its columns."""
    one_by_one: str
    """Applies the staged records in order, each in a subtransaction, and notes those that do not simply land."""
    copy_into: str | None
    """For a plain insert whose tuples the table takes as they are: the table and its columns."""
    all_at_once: str | None
    """For any other plain insert: one statement for all the staged records."""
    replaced: str
    """The condition on the rows that a replace takes away."""
    json_columns: tuple[str, ...]
    """The fields that are text to us and JSON to the server."""


class _ServerScope(Scope):
    """Each expression is first bound in DuckDB's sandbox, which refuses any function that could reach further."""

    def __init__(self, table: Table, spec: LoadSpec, started: datetime, server: dict[str, ServerColumn]) -> None:
        super().__init__(table, spec.offered(table), started, spec.parse_options.round)
        self._server, self._is_for_server = server, False
        self._uses, self._uses_as_json = Counter[str](), Counter[str]()

    def field(self, name: str, where: str) -> str:
        plain = super().field(name, where)
        if not self._is_for_server:
            return plain
        type_ = self.used[int(plain[1:])].type if plain.startswith("f") else None
        if type_ is None or sent_as(type_) != "text":
            return f"r.{plain}"
        # Sent as bytes, so that text the server cannot hold fails its own record, and not the COPY.
        # The way through cstring sheds the collation "C" that convert_from gives, which no index would match.
        text = f"textin(textout(convert_from(r.{plain}, 'UTF8')))"
        return text if type_.is_text else f"CAST({text} AS {declared(type_)})"

    def column(self, name: str) -> str:
        return f"t.{quoted(self._table.column(name).name)}" if self._is_for_server else super().column(name)

    def for_server(self, node: exp.Expr, where: str, names: str) -> str:
        self.type_of(self.sql(node, where, names), where)
        self._uses.update(field.name.lower() for field in node.find_all(exp.Placeholder))
        node = self._as_duckdb_means_it(node.copy(), where, names)
        self._is_for_server, self.dialect = True, "postgres"
        try:
            return self.sql(node, where, names)
        finally:
            self._is_for_server, self.dialect = False, "duckdb"

    def _as_duckdb_means_it(self, node: exp.Expr, where: str, names: str) -> exp.Expr:
        """Text is ordered by code point, a backslash in LIKE is a backslash, and a REAL is compared with a REAL."""
        comparisons = [
            (part, {each: self.type_of(self.sql(each, where, names), where) for each in part.iter_expressions()})
            for part in node.find_all(*_COMPARISONS)
            if not part.find_ancestor(exp.Lambda)
        ]
        for part, types in comparisons[::-1]:
            for operand in list(part.iter_expressions()):
                if isinstance(part, _ORDERINGS) and all(map(pa.types.is_string, types.values())):
                    operand.replace(exp.paren(exp.Collate(this=exp.cast(operand, "text"), expression=exp.var('"C"'))))
                elif pa.float32() in types.values() and operand.is_number:
                    operand.replace(exp.cast(operand, "real", dialect="postgres"))
        holder = exp.paren(node, copy=False)
        for like in list(holder.find_all(exp.Like, exp.ILike))[::-1]:
            if not isinstance(like.parent, exp.Escape):
                like.replace(exp.Escape(this=like.copy(), expression=exp.Literal.string("")))
        return holder

    def condition(self, node: exp.Expr, where: str, names: str, null: bool = False) -> str:
        return self.for_server(node, where, names)

    def default(self, index: int) -> Value:
        return Value("DEFAULT")

    def json_fields(self, by_name: bool) -> tuple[str, ...]:
        """The text fields that go nowhere but straight into JSON columns. Without groups, a field's name says where."""
        if by_name:
            names = {name.lower() for name, column in self._server.items() if column.base in _JSON_TYPES}
        else:
            names = {name for name, count in self._uses_as_json.items() if count == self._uses[name]}
        return tuple(field.name for name, field in self._offered.items() if name in names and field.type.is_text)

    def if_given(self, index: int, value: Value, *, otherwise: Literal["stored", "default"]) -> Value:
        name = self._table.columns[index].name
        theirs = self._server[name]
        fallback = (
            f"t.{quoted(name)}" if otherwise == "stored" else f"CAST({theirs.default or 'NULL'} AS {theirs.base})"
        )
        return Value(f"CASE WHEN r.{self._key_field(name)} THEN {value.sql} ELSE {fallback} END")

    def assigned(self, node: exp.Expr, index: int, where: str, names: str) -> Value:
        if node.sql().upper() in ("DEFAULT", '"DEFAULT"'):
            return self.default(index)
        column, sql = self._table.columns[index], self.for_server(node, where, names)
        theirs = self._server[column.name]
        if isinstance(node, exp.Placeholder) and theirs.base in _JSON_TYPES:
            self._uses_as_json[node.name.lower()] += 1
        offered = self._offered.get(node.name.lower()) if isinstance(node, exp.Placeholder) else None
        is_same = offered is not None and offered.type == column.type
        field = super().field(node.name, where) if is_same and theirs.takes_as_sent(column.type) else None
        if theirs.base in TEXT_TYPES:  # an explicit cast to its length would cut it
            return Value(f"CAST({sql} AS text)", field=field)
        is_number = theirs.base == "numeric" or column.type.kind in INTEGER_BYTES
        exact = "numeric" if is_number else "timestamp" if theirs.base == "date" else theirs.base
        if field or self._rounds or not (is_number or theirs.base.startswith(_ROUNDING)):
            return Value(f"CAST({sql} AS {theirs.base})", field=field)
        rounded, failure = (
            f"CAST({sql} AS {theirs.sized})",
            f"CAST('more precise than it can be: ' || {sql} AS {theirs.base})",
        )
        return Value(f"CASE WHEN {rounded} <> CAST({sql} AS {exact}) THEN {failure} ELSE {rounded} END")


def compile_plpgsql(
    table: Table, spec: LoadSpec, present: Sequence[Collection[str]], started: datetime,
    lacking: Sequence[Collection[str | None]], target: str, server: dict[str, ServerColumn],
) -> PlpgsqlDml:  # fmt: skip
    scope = _ServerScope(table, spec, started, server)
    groups = groups_of(table, spec, present, lacking, scope)
    order, is_older = "", "false"
    if spec.order_by:
        value = scope.for_server(exp.Placeholder(this=spec.order_by), "--order-by", "fields")
        order = f"{value} NULLS FIRST, "
        if stored := next((each for each in table.columns if each.name.lower() == spec.order_by.lower()), None):
            is_older = f"t.{quoted(stored.name)} IS NOT NULL AND coalesce({value} < t.{quoted(stored.name)}, true)"
    body = "\n".join(
        _group(table, target, number, each, is_older, bool(spec.groups)) for number, each in enumerate(groups, 1)
    )
    extras = (
        *[SOURCE_FILE] * (f'r."{SOURCE_FILE}"' in body),
        *[SOURCE] * (len(present) > 1 and not spec.groups and _may_differ(present, lacking)),
    )
    columns = [
        f"f{index} {'bytea' if sent_as(each.type) == 'text' else sent_as(each.type)}"
        for index, each in enumerate(scope.used)
    ]
    columns += [f"{quoted(name)} {'integer' if name == SOURCE else 'text'}" for name in extras]
    faults = " ".join(f"WHEN '{state}' THEN {fault.value}" for state, fault in _FAULTS.items())
    unfit = Fault.BAD_EXPRESSION if spec.groups else Fault.TARGET_REFUSED
    loop = f"""
        #variable_conflict use_column
        DECLARE r record; g integer; s integer; n bigint; changed boolean; missed boolean; detail text; culprit text;
        BEGIN FOR r IN SELECT * FROM {RECORDS} AS r ORDER BY {order}r.place LOOP
            g := NULL; s := NULL; changed := false;
            BEGIN
                <<groups>> BEGIN {body} g := NULL; END;
                IF NOT changed THEN
                    INSERT INTO {VERDICTS} VALUES (r.place, CASE WHEN g IS NULL THEN {Fault.NO_GROUP.value} ELSE 0 END,
                        NULL, CASE WHEN g IS NULL THEN 'No group takes the record' END, g, NULL);
                END IF;
            EXCEPTION WHEN OTHERS THEN
                IF left(SQLSTATE, 2) IN {SERVER_TROUBLE} THEN RAISE; END IF;
                GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, culprit = COLUMN_NAME;
                INSERT INTO {VERDICTS} VALUES (r.place,
                    CASE SQLSTATE {faults} ELSE
                        CASE left(SQLSTATE, 2) WHEN '22' THEN {unfit.value} ELSE {Fault.TARGET_REFUSED.value} END END,
                    nullif(culprit, ''), left(concat_ws('. ', SQLERRM, nullif(detail, '')), 500), g, s);
            END;
        END LOOP; END"""
    copy_into, all_at_once = _plain_insert(table, target, groups, spec, len(columns))
    return PlpgsqlDml(
        tuple(scope.used),
        extras,
        f"CREATE TABLE {RECORDS} ({', '.join([*columns, 'place bigint GENERATED ALWAYS AS IDENTITY'])})",
        f"{RECORDS} ({', '.join([*(f'f{index}' for index in range(len(scope.used))), *map(quoted, extras)])})",
        f"DO {exp.Literal.string(loop).sql('postgres')}",
        copy_into,
        all_at_once,
        _replaced(scope, spec),
        scope.json_fields(by_name=not spec.groups),
    )


def _may_differ(present: Sequence[Collection[str]], lacking: Sequence[Collection[str | None]]) -> bool:
    return bool(lacking) or len(set(map(frozenset, present))) > 1


def _group(table: Table, target: str, number: int, group: CompiledGroup, is_older: str, is_users: bool) -> str:
    when = group.when.replace(f'"{SOURCE}" IN', f'r."{SOURCE}" IN')
    lines = [f"g := {number if is_users else 1}; IF {when} THEN"]
    for position, statement in enumerate(group.statements, 1):
        lines += [f"s := {position};", *_statement(table, target, statement, is_older)]
    return "\n".join([*lines, "EXIT groups; END IF;"])


def _statement(table: Table, target: str, statement: Statement, is_older: str) -> list[str]:
    values = {quoted(table.columns[index].name): value.sql for index, value in statement.values.items()}
    key = " AND ".join(
        f"t.{quoted(name)} = {value.sql}" for name, value in zip(table.primary_key, statement.key, strict=True)
    )
    has_key = bool(key) and "DEFAULT" not in (value.sql for value in statement.key)
    stale = [f"EXIT groups WHEN EXISTS (SELECT FROM {target} t WHERE {key} AND {is_older});"] * (
        is_older != "false" and has_key
    )
    counted = "GET DIAGNOSTICS n = ROW_COUNT; changed := changed OR n > 0;"
    if statement.kind == "insert":
        insert = (
            f"INSERT INTO {target} ({', '.join(values)}) OVERRIDING SYSTEM VALUE VALUES ({', '.join(values.values())})"
        )
        insert += " ON CONFLICT DO NOTHING" * (statement.if_duplicate == "ignore")
        return [*stale, f"IF {'missed' if statement.only_if_first_missed else 'true'} THEN {insert}; {counted} END IF;"]
    where = f"WHERE {key if has_key else 'false'} AND {statement.condition}"
    if statement.kind == "delete":
        change = f"DELETE FROM {target} t {where}"
    elif values:
        change = f"UPDATE {target} t SET {', '.join(f'{name} = {sql}' for name, sql in values.items())} {where}"
    else:
        change = f"PERFORM FROM {target} t {where}"
    missing = "IF missed THEN RAISE SQLSTATE 'BF001' USING MESSAGE = 'No row has the record''s key'; END IF;"
    return [*stale, f"{change}; {counted} missed := n = 0;", *[missing] * (statement.if_missing == "mark")]


def _plain_insert(
    table: Table, target: str, groups: list[CompiledGroup], spec: LoadSpec, staged: int
) -> tuple[str | None, str | None]:
    if spec.groups or spec.order_by or len(groups) != 1 or [each.kind for each in groups[0].statements] != ["insert"]:
        return None, None
    values = {
        quoted(table.columns[index].name): each
        for index, each in groups[0].statements[0].values.items()
        if each.sql != "DEFAULT"
    }
    if not values:
        return None, None
    into = f"{target} ({', '.join(values)})"
    if [each.field for each in values.values()] == [f"f{index}" for index in range(staged)]:
        return into, None
    chosen = ", ".join(each.sql for each in values.values())
    return None, f"INSERT INTO {into} OVERRIDING SYSTEM VALUE SELECT {chosen} FROM {RECORDS} r ORDER BY place"


def _replaced(scope: _ServerScope, spec: LoadSpec) -> str:
    where = "--replace-where"
    condition = parse(spec.replace_where or "true", where)
    for part in condition.walk():
        if not isinstance(part, _PORTABLE) and not (isinstance(part, exp.Cast) and isinstance(part.this, exp.Literal)):
            raise Refused(
                f"On PostgreSQL, {where} can only compare columns and literals, with =, <, BETWEEN, IN, LIKE and the like. "
                f"The server might read {part.sql('duckdb')} in another way."
            )
    return scope.for_server(condition, where, "columns")
