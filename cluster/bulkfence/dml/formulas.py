"""Compiles one formula of --set, --where or --delete-when for the types that its fields turn out to have."""

import functools
import re
from dataclasses import dataclass

import pyarrow as pa
from msgspec.structs import replace
from sqlglot import exp

from bulkfence.dml.compiled import Fallible
from bulkfence.dml.expressions import Names, Scope, is_default
from bulkfence.errors import Refused
from bulkfence.tables.arrow import default_value
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.expressions import formula_text, parse_formula
from bulkfence.tables.lineage import LOAD_FIELDS
from bulkfence.tables.shaping import Formula

_MISMATCHES = ("No function matches", "Cannot compare values", "Cannot mix values", "Cannot combine types")
_GARBLED_TYPES = re.compile(r"\b(UHUGEINT|BIGNUM|BIT|INTERVAL|TIME WITH TIME ZONE|UNION|VARIANT)(?=[,()\[]|$)")
_HANDS_ON = (exp.Paren, exp.Coalesce, exp.If, exp.Case, exp.Nullif)
_TAKES_JSON = (exp.Cast, exp.Is, exp.EQ, exp.NEQ, exp.Like, exp.JSONExtract, exp.JSONExtractScalar, exp.MD5)
_ARITHMETIC = (
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg, exp.Abs, exp.Round, exp.Greatest, exp.Least, exp.Coalesce),
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.Is, exp.And, exp.Or, exp.Not),
    *(exp.Case, exp.If, exp.Paren, exp.Placeholder, exp.Literal, exp.Null),
)


@dataclass(frozen=True)
class CompiledFormula:
    fields: tuple[Column, ...]
    """What the query's input has as field_0, field_1 and so on."""
    expression: Fallible
    type: pa.DataType
    """That of its results, before they are converted."""


@functools.lru_cache(maxsize=1024)
def compile_formula(
    formula: Formula, fields: tuple[Column, ...], nulls: frozenset[str] = frozenset()
) -> CompiledFormula:
    """`nulls` names the fields that are NULL and of no type, as JSON's null is. Raises Refused if the types do not suit."""

    def without_nulls(part: exp.Expr) -> exp.Expr:
        return exp.null() if isinstance(part, exp.Placeholder) and part.name in nulls else part

    node, option, column = _parsed(formula).transform(without_nulls), formula.option, formula.column
    if column and is_default(node):
        text = default_value(column, formula.started).cast(pa.string()).as_py()
        node = exp.null() if text is None else exp.Literal.string(text)
    scope = Scope(Table("", ()), fields, formula.started, rounds=False)
    try:
        type_ = scope.result_type(node, option, Names.NOTHING)
        if column and _is_garbled_by_arrow(scope, node, type_, option):
            node, type_ = exp.cast(node, "TEXT"), pa.string()
        if column:
            expression = scope.result(node, option, Names.NOTHING, column.name)
        else:
            expression = scope.condition(node, option, Names.NOTHING)
    except Refused as error:
        raise Refused(_in_users_words(error.message, scope.used)) from error.__cause__
    takes_any = column is None or column.type.is_text or pa.types.is_null(type_) or pa.types.is_string(type_)
    if column and not takes_any and pa.types.is_nested(type_) != column.type.is_nested:
        raise Refused(f"{option} gives {type_}, which {column.type} cannot hold. Use CAST to convert it.")
    assert expression.fallible is not None
    return CompiledFormula(tuple(scope.used), expression.fallible, type_)


def _is_garbled_by_arrow(scope: Scope, node: exp.Expr, type_: pa.DataType, option: str) -> bool:
    """Whether the results have to leave DuckDB as text. A large md5_number, for one, would come out negative."""
    if type_ in (pa.string(), pa.bool_()) or pa.types.is_integer(type_) or pa.types.is_floating(type_):
        return False
    name = scope.result_type_name(node, option, Names.NOTHING)
    garbled = _GARBLED_TYPES.search(name)
    if garbled and (garbled.start() or name.endswith("]")):
        raise Refused(f"{option} gives values of the type {garbled[0]} inside others. CAST them to VARCHAR.")
    return garbled is not None


@functools.lru_cache(maxsize=1024)
def _parsed(formula: Formula) -> exp.Expr:
    """Not to be changed, since it is shared."""
    return parse_formula(formula.text, formula.option)


def is_lone_field(formula: Formula) -> bool:
    return isinstance(_parsed(formula), exp.Placeholder)


def is_columns_default(formula: Formula) -> bool:
    return is_default(_parsed(formula))


def is_arithmetic(formula: Formula) -> bool:
    """Whether a number's trailing zeros can make no difference. Products add up places, of which a decimal has 38."""
    nodes = list(_parsed(formula).walk())
    has_numbers_only = all(isinstance(node, _ARITHMETIC) and not node.is_string for node in nodes)
    products = sum(isinstance(node, exp.Mul) for node in nodes)
    return has_numbers_only and products <= 2 and (formula.column is None or formula.column.type.is_number)


def takes_as_json(formula: Formula, field: str) -> bool:
    """Whether the formula treats a field as JSON text wherever it has it, and not as a list or a struct."""
    for node in _parsed(formula).find_all(exp.Placeholder):
        user = node.parent
        while isinstance(user, _HANDS_ON):
            user = user.parent
        is_json_function = isinstance(user, exp.Func) and "json" in (user.name + user.key).lower()
        if node.name == field and not (user is None or isinstance(user, _TAKES_JSON) or is_json_function):
            return False
    return True


def sides_of(condition: Formula) -> tuple[bool, list[Formula]]:
    """Whether a condition is an AND, and the conditions that it joins by AND or OR, if any."""
    node = _parsed(condition).unnest()
    sides = node.flatten() if isinstance(node, exp.And | exp.Or) else ()
    return isinstance(node, exp.And), [replace(condition, text=formula_text(side)) for side in sides]


def shown_name(field: Column) -> str:
    """What a formula calls a field."""
    return ":" + next((name for name, of_load in LOAD_FIELDS.items() if of_load == field), field.name)


def _in_users_words(message: str, used: list[Column]) -> str:
    """DuckDB's message without the candidates that it lists, and with the types that led to it."""
    if not any(words in message for words in _MISMATCHES):
        return message
    cause = re.split(r"\.? You might need| - an explicit cast", message)[0].replace("Binder Error: ", "")
    types = ", ".join(f"{shown_name(field)} is {field.type}" for field in used)
    return f"{cause}. Here {types}. Use CAST, or declare another type with --fields." if used else f"{cause}."
