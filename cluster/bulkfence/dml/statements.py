"""The statements of a load's groups: those that a job file gives, or those that a mode stands for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sqlglot import exp

from bulkfence.dml.expressions import Scope, Value, parse
from bulkfence.errors import Refused
from bulkfence.ledger.records import LoadSpec
from bulkfence.tables.conditions import conjuncts
from bulkfence.tables.definition import Table
from bulkfence.tables.dml_group import MAX_STATEMENTS, Group


@dataclass
class Statement:
    kind: Literal["insert", "update", "delete"]
    values: dict[int, Value] = field(default_factory=dict)
    """By column."""
    key: list[Value] = field(default_factory=list)
    condition: str = "true"
    """What else the old row must meet to be found."""
    if_missing: Literal["mark", "ignore"] = "mark"
    if_duplicate: Literal["mark", "ignore"] = "mark"
    only_if_first_missed: bool = False


@dataclass
class CompiledGroup:
    when: str
    statements: list[Statement]


def groups_of(
    table: Table,
    spec: LoadSpec,
    present: Sequence[Collection[str]],
    lacking: Sequence[Collection[str | None]],
    scope: Scope,
) -> list[CompiledGroup]:
    if spec.groups:
        return _from_job(table, spec.groups, scope)
    groups = _from_mode(table, spec, present, scope)
    if any(lacking):  # in the same scope, so that the fields stay as they were staged
        return _from_mode(
            table, spec, [set(has) - set(not_) for has, not_ in zip(present, lacking, strict=True)], scope
        )
    return groups


def _from_job(table: Table, groups: Sequence[Group], scope: Scope) -> list[CompiledGroup]:
    compiled = []
    for number, group in enumerate(groups, 1):
        where = f"Group {number}"
        if len(group.statements) > MAX_STATEMENTS:
            raise Refused(f"{where} has more than {MAX_STATEMENTS} statements.")
        when = scope.condition(parse(group.when, where), f"{where}, when", "fields") if group.when else "true"
        places = (f"{where}, statement {place}" for place in range(1, len(group.statements) + 1))
        statements = [
            _statement(table, parse(text, place), scope, place)
            for text, place in zip(group.statements, places, strict=True)
        ]
        compiled.append(CompiledGroup(when, _as_group(statements, group, where)))
    return compiled


def _from_mode(table: Table, spec: LoadSpec, present: Sequence[Collection[str]], scope: Scope) -> list[CompiledGroup]:
    """`present` has the columns that each source fills. Sources that fill the same share a group."""
    mode, where = spec.mode, f"--mode {spec.mode}"
    if mode in ("upsert", "update", "delete"):
        _require_primary_key(table, where)
    sources: dict[tuple[int, ...], list[int]] = {}
    for number, names in enumerate(present):
        filled = {name.lower() for name in (*names, *(table.primary_key if mode not in ("insert", "replace") else ()))}
        sources.setdefault(
            tuple(index for index, each in enumerate(table.columns) if each.name.lower() in filled), []
        ).append(number)
    keys = _key_places(table)
    groups = []
    for filled_, numbers in sources.items():
        wanted = keys if mode == "delete" else filled_
        values = {
            index: scope.assigned(exp.Placeholder(this=table.columns[index].name), index, where, "nothing")
            for index in wanted
        }
        key = [values.get(index) or scope.default(index) for index in keys]
        changed = {index: value for index, value in values.items() if index not in keys}
        if spec.absent == "keep":
            values |= {index: scope.if_given(index, value, otherwise="default") for index, value in changed.items()}
            changed = {index: scope.if_given(index, value, otherwise="stored") for index, value in changed.items()}
        insert = Statement(
            "insert", {index: values.get(index) or scope.default(index) for index in range(len(table.columns))}, key
        )
        update = Statement("update", changed, key)
        statements = {"upsert": [update, insert], "update": [update], "delete": [Statement("delete", key=key)]}.get(
            mode, [insert]
        )
        when = f'"#source" IN ({", ".join(map(str, numbers))})' if len(sources) > 1 else "true"
        groups.append(
            CompiledGroup(when, _as_group(statements, Group(insert_for_missing_update=mode == "upsert"), where))
        )
    return groups


def _as_group(statements: list[Statement], group: Group, where: str) -> list[Statement]:
    for statement in statements:
        statement.if_missing, statement.if_duplicate = group.missing_rows, group.duplicate_rows
    if group.insert_for_missing_update:
        if [each.kind for each in statements[:2]] != ["update", "insert"]:
            raise Refused(f"{where}: insert_for_missing_update needs an UPDATE, then an INSERT.")
        statements[0].if_missing = "ignore"
        statements[1].only_if_first_missed, statements[1].key = True, statements[0].key
    return statements


def _statement(table: Table, node: exp.Expr, scope: Scope, where: str) -> Statement:
    if not isinstance(node, exp.Insert | exp.Update | exp.Delete):
        raise Refused(f"{where} must be an INSERT, an UPDATE or a DELETE.")
    target = node.this.this if isinstance(node.this, exp.Schema) else node.this
    if target.name.lower() != table.name.lower() or target.db or target.alias:
        raise Refused(f"{where} must name the load's own table, {table.name}, without an alias.")
    if others := sorted(
        {key for key, value in node.args.items() if value} - {"this", "expression", "expressions", "where"}
    ):
        raise Refused(f"{where}: {others[0].strip('_').upper()} is not supported.")
    if isinstance(node, exp.Insert):
        return _insert(table, node, scope, where)
    _require_primary_key(table, where)
    statement = _naming_a_row(table, node, scope, where)
    for assignment in node.expressions if isinstance(node, exp.Update) else ():
        if not (isinstance(assignment, exp.EQ) and isinstance(assignment.this, exp.Column)):
            raise Refused(f"{where}: SET takes column = expression.")
        index = table.columns.index(table.column(assignment.this.name))
        if index in _key_places(table) or index in statement.values:
            raise Refused(f"{where} cannot set {assignment.this.name}: it is in the primary key, or set twice.")
        statement.values[index] = scope.assigned(assignment.expression, index, where, "columns")
    return statement


def _insert(table: Table, node: exp.Insert, scope: Scope, where: str) -> Statement:
    columns = [table.column(each.name) for each in node.this.expressions] or list(table.columns)
    rows = node.expression.expressions if isinstance(node.expression, exp.Values) else []
    if len(rows) != 1 or not len(set(columns)) == len(columns) == len(rows[0].expressions):
        raise Refused(f"{where} must have one row of VALUES, with one value for each of its {len(columns)} columns.")
    given = dict(zip(columns, rows[0].expressions, strict=True))
    values = {
        index: scope.assigned(given[column], index, where, "nothing") if column in given else scope.default(index)
        for index, column in enumerate(table.columns)
    }
    return Statement("insert", values, [values[index] for index in _key_places(table)])


def _naming_a_row(table: Table, node: exp.Update | exp.Delete, scope: Scope, where: str) -> Statement:
    key: dict[str, exp.Expr] = {}
    rest = []
    for part in conjuncts(node.args["where"].this) if node.args.get("where") else ():
        sides = [(part.this, part.expression), (part.expression, part.this)] if isinstance(part, exp.EQ) else []
        named = [
            (table.column(left.name).name, right)
            for left, right in sides
            if isinstance(left, exp.Column) and not right.find(exp.Column)
        ]
        if named and named[0][0] in table.primary_key and named[0][0] not in key:
            key[named[0][0]] = named[0][1]
        else:
            rest.append(part)
    if len(key) < len(table.primary_key):
        needed = " AND ".join(f"{name} = ..." for name in table.primary_key)
        raise Refused(f"{where} must name one row by the whole primary key: WHERE {needed}")
    values = [
        scope.assigned(key[name], index, where, "nothing")
        for name, index in zip(table.primary_key, _key_places(table), strict=True)
    ]
    condition = scope.condition(exp.and_(*rest), where, "columns") if rest else "true"
    return Statement("update" if isinstance(node, exp.Update) else "delete", key=values, condition=condition)


def _key_places(table: Table) -> list[int]:
    return [table.columns.index(table.column(name)) for name in table.primary_key]


def _require_primary_key(table: Table, where: str) -> None:
    if not table.primary_key:
        raise Refused(f"{where} finds rows by their primary key, and table {table.name} has none.")
