"""From a WHERE condition to the filter that a scan pushes down."""

from datetime import UTC, datetime

from sqlglot import exp

from bulkfence.errors import Error, Refused
from bulkfence.sizes import ceil_div
from bulkfence.tables.arrow import arrow_schema
from bulkfence.tables.clock import at_time
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.expressions import never_raising, parse_condition
from bulkfence.tables.filters import Check, Filter, holds, misspelt_column

_MOST_RANGES = 256
_MIRRORED: dict[type[exp.Expr], type[exp.Expr]] = {
    exp.EQ: exp.EQ,
    exp.LT: exp.GT,
    exp.LTE: exp.GTE,
    exp.GT: exp.LT,
    exp.GTE: exp.LTE,
}


def make_filter(table: Table, where: str, now: datetime) -> Filter:
    """Parses a condition, and finds what of it can rule out whole files.

    `now` is what the clock shows to the condition, whenever and wherever it is evaluated.
    """
    condition = parse_condition(where)
    names = {node.name.lower() for node in condition.find_all(exp.Identifier)}
    columns = tuple(column for column in table.columns if column.name.lower() in names)
    stopped = at_time(condition, now)
    # As typed wherever possible, since sqlglot need not write back exactly what it read. The line end ends a comment.
    text = f"{where}\n" if stopped == condition else stopped.sql("duckdb")
    try:
        holds(text, arrow_schema(columns).empty_table())
    except Error as error:
        raise misspelt_column(error, [table]) or Refused(" ".join(error.message.split())) from None
    partitions = {name.lower() for name in table.partitioned_by}
    parts = conjuncts(stopped)
    on_partitions = [part for part in parts if is_simple(part) and _names(part) and _names(part) <= partitions]
    bounds = _Bounds(table)
    on_bounds = [each for part in parts if (each := bounds.condition(part))]
    return Filter(
        text,
        columns,
        " AND ".join(f"({part.sql('duckdb')})" for part in on_partitions) or None,
        " AND ".join(on_bounds) or None,
        tuple(bounds.columns),
    )


def row_check(
    table: Table, condition: str, now: datetime, message: str | None = None, passes_null: bool = True
) -> Check:
    """A condition that each row must meet. One that cannot be worked out for a row fails that row alone."""
    parsed = make_filter(table, condition, now)
    columns = parsed.columns
    tried = never_raising(f"({parsed.condition})", passes_null=passes_null)
    is_met = f"coalesce({tried}, false)"
    try:
        holds(is_met, arrow_schema(columns).empty_table())
    except Error:
        raise Refused(f"The condition {condition} must give the same answer each time.") from None
    return Check(message or f"The row does not meet the condition {condition}", Filter(is_met, columns))


def require_enforceable(table: Table, check: str) -> None:
    row_check(table, check, datetime.now(UTC))


def conjuncts(condition: exp.Expr) -> list[exp.Expr]:
    """The parts that AND joins."""
    condition = condition.unnest()
    if isinstance(condition, exp.And):
        return [part for side in condition.flatten() for part in conjuncts(side)]
    return [condition]


def is_simple(condition: exp.Expr) -> bool:
    """Whether it gives the same answer wherever and however often it is evaluated, and fails for no row."""
    allowed: tuple[type[exp.Expr], ...] = (
        exp.Column,
        exp.Identifier,
        exp.Literal,
        exp.Boolean,
        exp.Null,
        exp.Paren,
        exp.Not,
        exp.And,
        exp.Or,
        exp.Is,
        exp.In,
        exp.Between,
        exp.Like,
        exp.ILike,
        exp.NEQ,
        *_MIRRORED,
    )
    return all(_is_constant(node) or isinstance(node, allowed) for node in condition.walk(prune=_is_constant))


def _is_constant(node: exp.Expr) -> bool:
    return isinstance(node.this if isinstance(node, exp.Cast | exp.Neg) else node, exp.Literal | exp.Boolean)


def _names(condition: exp.Expr) -> set[str]:
    return {(column.table or column.name).lower() for column in condition.find_all(exp.Column)}


class _Bounds:
    """Rewrites comparisons with constants as conditions on each column's least and greatest value."""

    def __init__(self, table: Table) -> None:
        self._known = {column.name.lower(): column for column in table.stored_columns}
        self.columns: list[Column] = []

    def condition(self, node: exp.Expr) -> str | None:
        node = node.unnest()
        if isinstance(node, exp.And):
            return " AND ".join(filter(None, map(self.condition, node.flatten()))) or None
        if isinstance(node, exp.Or):
            return _any([self.condition(side) for side in node.flatten()])
        if isinstance(node, exp.In) and len(node.expressions) > _MOST_RANGES:
            return _any([self._between(node.this, low, high) for low, high in self._ranges(node)])
        if isinstance(node, exp.In) and node.expressions:
            return _any([self._compare(node.this, exp.EQ, value) for value in node.expressions])
        if isinstance(node, exp.Between) and not node.args.get("symmetric"):
            return self._between(node.this, node.args["low"], node.args["high"])
        if type(node) in _MIRRORED:
            left, right = node.this, node.expression
            return self._compare(left, type(node), right) or self._compare(right, _MIRRORED[type(node)], left)
        return None

    def _ranges(self, node: exp.In) -> list[tuple[exp.Expr, exp.Expr]]:
        """A few that cover a long list, if Python orders its values as DuckDB does. Otherwise each is its own."""
        values, column = [value.unnest() for value in node.expressions], self._known.get(node.this.name.lower())
        is_text = column is not None and column.type.is_text
        if not all(value.is_string if is_text else value.is_int for value in values):
            return [(value, value) for value in values]
        values.sort(key=lambda value: value.name if is_text else int(value.to_py()))
        size = ceil_div(len(values), _MOST_RANGES)
        return [(values[first], values[first : first + size][-1]) for first in range(0, len(values), size)]

    def _between(self, subject: exp.Expr, low: exp.Expr, high: exp.Expr) -> str | None:
        sides = self._compare(subject, exp.GTE, low), self._compare(subject, exp.LTE, high)
        return " AND ".join(filter(None, sides)) or None

    def _compare(self, subject: exp.Expr, operator: type[exp.Expr], value: exp.Expr) -> str | None:
        value = value.unnest()
        column = (
            self._known.get(subject.name.lower()) if isinstance(subject, exp.Column) and not subject.table else None
        )
        if column is None or column.type.is_nested or not _is_constant(value):
            return None
        # Text compared with a number is not in text order. NaN is above all floats, and in no statistics.
        if column.type.holds_bytes and not value.is_string:
            return None
        if column.type.is_float and (not value.is_number or operator in (exp.GT, exp.GTE)):
            return None
        if column not in self.columns:
            self.columns.append(column)
        index, constant = self.columns.index(column), value.sql("duckdb")
        low = f"low{index} {'<' if operator is exp.LT else '<='} {constant}"
        high = f"high{index} {'>' if operator is exp.GT else '>='} {constant}"
        return f"({low} AND {high})" if operator is exp.EQ else low if operator in (exp.LT, exp.LTE) else high


def _any(conditions: list[str | None]) -> str | None:
    return f"({' OR '.join(f'({condition})' for condition in conditions)})" if all(conditions) else None
