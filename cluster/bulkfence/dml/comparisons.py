"""Makes comparisons of text with a number exact. DuckDB would round the text first, and find '0.4' equal to 0."""

import re
from collections.abc import Callable

import pyarrow as pa
from sqlglot import exp

_EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In, exp.Case)
_ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
_FRACTION, _WHOLE = "DECIMAL(38, 18)", "DECIMAL(38, 0)"
_WHOLE_DIGITS_OF_A_FRACTION = 20


def compared_exactly(node: exp.Expr, type_of: Callable[[exp.Expr], pa.DataType], *, names_are_fields: bool) -> exp.Expr:
    """A copy in which each comparison that has a field in it takes text for the very number that it spells."""
    root = exp.paren(node)
    for nullif in reversed(list(root.find_all(exp.Nullif))):
        is_equal = exp.paren(nullif.this).eq(exp.paren(nullif.expression))
        nullif.replace(exp.case().when(is_equal, exp.null()).else_(nullif.this))
    for comparison in reversed(list(root.find_all(*_EQUALITIES, *_ORDERINGS))):
        operands = operands_of(comparison)
        has_fields = names_are_fields or any(operand.find(exp.Placeholder) for operand in operands)
        may_convert = isinstance(comparison, _EQUALITIES) or any(map(_is_quoted_number, operands))
        if has_fields and may_convert and not comparison.find_ancestor(exp.Lambda, exp.Comprehension):
            types = [type_of_literal(operand) or type_of(operand) for operand in operands]
            if any(pa.types.is_integer(type_) or pa.types.is_decimal(type_) for type_ in types):
                _convert_texts(comparison, types)
    exact: exp.Expr = root.this
    return exact


def _convert_texts(comparison: exp.Expr, types: list[pa.DataType]) -> None:
    has_text = False
    for operand, type_ in zip(operands_of(comparison), types, strict=True):
        if _is_quoted_number(operand):
            operand.replace(exp.paren(exp.Literal.number(operand.name)))
        elif pa.types.is_string(type_):
            has_text = True
    if not (has_text and isinstance(comparison, _EQUALITIES)):  # DuckDB refuses to order text among numbers
        return
    is_wide = any(
        pa.types.is_decimal(type_) and type_.precision - type_.scale > _WHOLE_DIGITS_OF_A_FRACTION for type_ in types
    )
    for operand, type_ in zip(operands_of(comparison), types, strict=True):
        if is_wide:
            operand.replace(_in_one_spelling(operand))
        elif pa.types.is_string(type_):
            operand.replace(exp.cast(operand, _FRACTION, dialect="duckdb"))


def _in_one_spelling(number: exp.Expr) -> exp.Expr:
    """As text, since no one type holds both long whole numbers and fractions."""
    fraction, whole = (exp.Cast(this=number.copy(), to=exp.DataType.build(type_)) for type_ in (_FRACTION, _WHOLE))
    is_short = exp.Abs(this=whole.copy()) < 10**_WHOLE_DIGITS_OF_A_FRACTION
    return exp.case().when(is_short, exp.cast(fraction, "TEXT")).else_(exp.cast(whole, "TEXT"))


def type_of_literal(operand: exp.Expr) -> pa.DataType | None:
    """That of the usual ones, which need no query."""
    if operand.is_string:
        return pa.string()
    return pa.int64() if operand.is_int and abs(int(operand.to_py())) < 2**63 else None


def _is_quoted_number(operand: exp.Expr) -> bool:
    return operand.is_string and _PLAIN_NUMBER.fullmatch(operand.name) is not None


def operands_of(comparison: exp.Expr) -> list[exp.Expr]:
    if isinstance(comparison, exp.Case):
        return [comparison.this, *(branch.this for branch in comparison.args["ifs"])] if comparison.this else []
    if isinstance(comparison, exp.In):
        return [comparison.this, *comparison.expressions]
    if isinstance(comparison, exp.Between):
        return [comparison.this, comparison.args["low"], comparison.args["high"]]
    return [comparison.this, comparison.expression]
