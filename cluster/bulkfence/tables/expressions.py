"""The rules for a user's condition that hold wherever it is used: in a scan, a CHECK or a DML group."""

import sqlglot
from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB

from bulkfence.errors import Refused
from bulkfence.tables.types import quoted

_BEYOND_ONE_ROW = (exp.Query, exp.AggFunc, exp.Window, exp.Star, exp.Columns, exp.Unnest, exp.Explode)


def parse_condition(text: str, where: str | None = None) -> exp.Expr:
    """Parse a condition on one row, or refuse it. `where` names its place in the refusal."""
    condition = _parsed(text)
    if condition is None:
        if where:
            raise Refused(f"{where}: {text!r} must be one condition over one record, without a query.")
        raise Refused(
            f"{text!r} is not one condition on the columns of a row. Write it as after WHERE, without a subquery."
        )
    return condition


def parse_formula(text: str, where: str) -> exp.Expr:
    """Parse an expression of any type over one record, or refuse it."""
    formula = _parsed(text)
    if formula is None:
        raise Refused(
            f"{where}: {text!r} must be one SQL expression over one record, without a query. "
            'Text goes in single quotes, and a field with an unusual name is written :"unit price".'
        )
    return formula


def formula_text(formula: exp.Expr) -> str:
    """A formula as text that parses back to it. sqlglot itself would write a field's name without its quotes."""

    def as_text(node: exp.Expr) -> exp.Expr:
        if not isinstance(node, exp.Placeholder):
            return node
        is_plain = node.name.isidentifier() and node.name.upper() not in DuckDB.Tokenizer.KEYWORDS
        field = exp.var(":" + (node.name if is_plain else quoted(node.name)))
        return exp.paren(field) if isinstance(node.parent, exp.Slice) else field  # two colons would be a cast

    text: str = formula.transform(as_text).sql("duckdb", comments=False)
    return text


def _parsed(text: str) -> exp.Expr | None:
    try:
        (node,) = sqlglot.Dialect.get_or_raise("duckdb").parse_into(exp.Condition, text)
    except (sqlglot.errors.SqlglotError, ValueError, RecursionError):
        return None
    return node if node is not None and is_over_one_row(node) else None


def is_over_one_row(expression: exp.Expr) -> bool:
    """Whether it needs only one row, and gives one value for it."""
    return expression.find(*_BEYOND_ONE_ROW) is None


def never_raising(condition: str, *, passes_null: bool) -> str:
    """SQL that is true or false as the condition is, `passes_null` where that is NULL, and NULL where it raises.

    DuckDB allows no volatile function inside TRY, which suits: a resumed load must reject what the first try did.
    """
    return f"TRY(coalesce(CAST({condition} AS BOOLEAN), {str(passes_null).lower()}))"
