"""Reads the SQL of a job's groups, and refuses any statement that is not about one row of the load's table."""

from collections.abc import Iterator
from contextlib import suppress

import sqlglot
from sqlglot import exp

from bulkfence.dml.comparisons import operands_of
from bulkfence.dml.expressions import Expression, Names, Scope
from bulkfence.dml.statements import (
    ALWAYS,
    CompiledGroup,
    Statement,
    key_places,
    require_primary_key,
    whole_row,
    with_options,
    with_stamps,
)
from bulkfence.errors import Refused
from bulkfence.ledger.plans import LoadSpec
from bulkfence.tables.conditions import conjuncts
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.dml_group import MAX_STATEMENTS, Group
from bulkfence.tables.expressions import parse_condition
from bulkfence.tables.implicit_casts import require_exact_expressions
from bulkfence.tables.lineage import without_lineage

_SUPPORTED_CLAUSES = {"this", "expression", "expressions", "where"}
"""sqlglot's names for the table, VALUES, SET and WHERE."""


def parse_group(table: Table, group: Group, scope: Scope, where: str) -> CompiledGroup:
    if len(group.statements) > MAX_STATEMENTS:
        raise Refused(f"{where} has more than {MAX_STATEMENTS} statements, which is the most that a group can have.")
    when = ALWAYS
    if group.when:
        place = f"{where}, when"
        when = scope.condition(parse_condition(group.when, place), place, Names.FIELDS)
    statements = [
        _statement(table, text, scope, f"{where}, statement {number}")
        for number, text in enumerate(group.statements, 1)
    ]
    return CompiledGroup(when, with_options(statements, group, where))


def require_exact_conditions(table: Table, spec: LoadSpec) -> None:
    """For a new command only, since a load that has begun has to go on as it was."""
    conditions = [parse_condition(spec.replace_where)] if spec.replace_where else []
    for text in (text for group in spec.groups for text in group.statements):
        with suppress(sqlglot.errors.SqlglotError):
            if where := sqlglot.parse_one(text, read="duckdb").args.get("where"):
                conditions += _parts_without_fields(where.this)
    if conditions:
        require_exact_expressions(table, conditions)


def _parts_without_fields(node: exp.Expr) -> list[exp.Expr]:
    """A comparison that has a field in it is made exact where it is compiled."""
    if node.find(exp.Placeholder):
        inner = [] if isinstance(node, exp.Lambda | exp.Comprehension) else list(node.iter_expressions())
        if isinstance(node, exp.Case | exp.In | exp.Between) and (operands := operands_of(node)):
            inner += [operands[0].eq(other) for other in operands[1:]]
        return [part for operand in inner for part in _parts_without_fields(operand)]
    return [node] if node.find(exp.Column) else []


def _statement(table: Table, text: str, scope: Scope, where: str) -> Statement:
    try:
        (node,) = sqlglot.parse(text, read="duckdb")
    except (sqlglot.errors.SqlglotError, ValueError):
        raise Refused(f"{where}: this is not one statement in SQL: {text}") from None
    if not isinstance(node, exp.Insert | exp.Update | exp.Delete):
        raise Refused(f"{where} must be an INSERT, an UPDATE or a DELETE.")
    target = node.this.this if isinstance(node.this, exp.Schema) else node.this
    if target.name.lower() != table.name.lower() or target.db or target.alias:
        raise Refused(f"{where} must name the load's own table, {table.name}, without an alias.")
    if others := sorted({clause for clause, value in node.args.items() if value} - _SUPPORTED_CLAUSES):
        raise Refused(f"{where}: {others[0].strip('_').upper()} is not supported.")

    if isinstance(node, exp.Insert):
        return _insert(table, node, scope, where)
    key, condition = _key_and_condition(table, node, scope, where)
    if isinstance(node, exp.Delete):
        return Statement("delete", key, condition=condition)
    return Statement("update", key, with_stamps(table, _assignments(table, node, scope, where), scope), condition)


def _insert(table: Table, node: exp.Insert, scope: Scope, where: str) -> Statement:
    columns, rows = _inserted_columns(table, node), _rows(node)
    if len(rows) != 1 or not len(set(columns)) == len(columns) == len(rows[0].expressions):
        raise Refused(f"{where} must have one row of VALUES, with one value for each of its {len(columns)} columns.")
    given = dict(zip(columns, rows[0].expressions, strict=True))
    assigned = {
        index: scope.assigned(given[column], index, where, Names.NOTHING)
        for index, column in enumerate(table.columns)
        if column in given
    }
    values = whole_row(table, assigned, scope)
    return Statement("insert", [values[index] for index in key_places(table)], values)


def _rows(node: exp.Insert) -> list[exp.Expr]:
    return node.expression.expressions if isinstance(node.expression, exp.Values) else []


def _inserted_columns(table: Table, node: exp.Insert) -> list[Column]:
    """Those that an INSERT lists. Without a list, lineage columns count only if it has a value for every column."""
    if listed := [table.column(named.name) for named in node.this.expressions]:
        return listed
    has_all = any(len(row.expressions) == len(table.columns) for row in _rows(node))
    return list(table.columns if has_all else without_lineage(table.columns))


def expressions_of(table: Table, group: Group) -> Iterator[tuple[Column | None, exp.Expr]]:
    """Every expression of a sound group, with the column that it is the value of. A condition has none."""
    if group.when:
        yield None, parse_condition(group.when)
    for text in group.statements:
        node = sqlglot.parse_one(text, read="duckdb")
        if isinstance(node, exp.Insert):
            yield from zip(_inserted_columns(table, node), _rows(node)[0].expressions, strict=True)
        elif isinstance(node, exp.Update):
            yield from ((table.column(assignment.this.name), assignment.expression) for assignment in node.expressions)
        if where := node.args.get("where"):
            yield None, where.this


def columns_set_by(table: Table, group: Group) -> set[Column]:
    """The columns to which the statements of a sound group give values of their own."""
    return {column for column, _ in expressions_of(table, group) if column}


def _assignments(table: Table, node: exp.Update, scope: Scope, where: str) -> dict[int, Expression]:
    values: dict[int, Expression] = {}
    for assignment in node.expressions:
        if not (isinstance(assignment, exp.EQ) and isinstance(assignment.this, exp.Column)):
            raise Refused(f"{where}: SET takes column = expression.")
        index = table.columns.index(table.column(assignment.this.name))
        if index in key_places(table) or index in values:
            raise Refused(f"{where} cannot set {assignment.this.name}, since it is in the primary key or is set twice.")
        values[index] = scope.assigned(assignment.expression, index, where, Names.COLUMNS)
    return values


def _key_and_condition(
    table: Table, node: exp.Update | exp.Delete, scope: Scope, where: str
) -> tuple[list[Expression], Expression | None]:
    """Parts a WHERE into the values that it gives for the primary key, and the rest."""
    require_primary_key(table, where)
    given: dict[str, exp.Expr] = {}
    rest = []
    for part in conjuncts(node.args["where"].this) if node.args.get("where") else ():
        match _column_and_value(table, part):
            case (name, value) if name in table.primary_key and name not in given:
                given[name] = value
            case _:
                rest.append(part)
    if len(given) < len(table.primary_key):
        needed = " AND ".join(f"{name} = ..." for name in table.primary_key)
        raise Refused(f"{where} must name one row by the whole primary key: WHERE {needed}")
    key = [scope.assigned(given[table.columns[index].name], index, where, Names.NOTHING) for index in key_places(table)]
    return key, scope.condition(exp.and_(*rest), where, Names.COLUMNS) if rest else None


def _column_and_value(table: Table, condition: exp.Expr) -> tuple[str, exp.Expr] | None:
    """The two sides of `column = value`, written either way round, if the value is not from the row."""
    if isinstance(condition, exp.EQ):
        for column, value in ((condition.this, condition.expression), (condition.expression, condition.this)):
            if isinstance(column, exp.Column) and not value.find(exp.Column):
                return table.column(column.name).name, value
    return None
