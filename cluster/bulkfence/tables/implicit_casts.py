"""Refuses a condition that would pick rows to change by text that DuckDB converts of its own accord.

To DuckDB, `shop = 7` also holds for the texts '007' and '7.4', and `quantity = '7.4'` holds for 7.
"""

import json
import re
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from sqlglot import exp

from bulkfence.errors import Refused
from bulkfence.tables.arrow import arrow_schema
from bulkfence.tables.definition import Table
from bulkfence.tables.filters import ArrowStream, json_objects, sandbox
from bulkfence.tables.types import quoted

_Json = dict[str, Any]
_EXACT_NUMBER = re.compile("U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DECIMAL")
_TIME_OF_DAY = re.compile(r"\d[ T]+[0:.]*[1-9]")
_OTHER_ZONE = re.compile(r":\d\d(\.\d*)?\s*([+-][0:]*[1-9]|(?!(Etc/)?(Z|UTC|GMT)\s*$)[A-Z])", re.IGNORECASE)
_HALF_OF_DAY = re.compile(r"\d\s*[AP]M\b", re.IGNORECASE)
_FRACTION_OR_TIME = re.compile(r"\d[.:]\d")
_PAST_MICROSECONDS = re.compile(r"\.\d{6}0*[1-9]")
_LOOK_ALIKES = {
    "number": "a number, which would take '007' and '7.4' for 7",
    "DATE": "a date, which would take '2026-01-01 23:59' for 2026-01-01",
    "TIMESTAMP": "a time, which would pass over its offset",
    "BOOLEAN": "true or false, which would take '1' and 'Y' for true",
}
_CAST = re.compile(r"\bCAST\(")


class CannotCheck(Refused):
    """DuckDB gives no plan for the query. Most often that is since the query itself is wrong."""


def require_exact_expressions(table: Table, expressions: list[exp.Expr]) -> None:
    """One that DuckDB has no plan for is let through, to be refused with its place where it is compiled."""
    rows = exp.select(*expressions).from_(exp.table_(table.name, quoted=True))
    try:
        require_exact_query({table.name: table}, rows)
    except CannotCheck:
        for expression in expressions if len(expressions) > 1 else ():
            require_exact_expressions(table, [expression])


def require_exact_query(tables: Mapping[str, Table], query: exp.Expr) -> None:
    """`tables` has each under the name that the query gives it."""
    for cast in _implicit_casts(tables, query):
        (operand,), (source,), target = cast["children"], cast["arguments"], cast["return_type"]
        if source["id"] in ("TUPLE", "STRUCT"):
            _require_members_alike(source, target)
        elif source["id"] != "VARCHAR":
            continue
        elif operand["type"] == "VALUE_CONSTANT":
            _require_whole(operand["value"].get("value") or "", target)
        else:
            _refuse_look_alikes(operand.get("alias"), target["id"])


def _refuse_look_alikes(column: str | None, type_: str) -> None:
    is_exact = _EXACT_NUMBER.fullmatch(type_)
    if danger := _LOOK_ALIKES.get("number" if is_exact or type_ in ("FLOAT", "DOUBLE") else type_):
        # An integer type would round a fraction, and a DOUBLE a long id.
        meant = f"TRY_CAST({column or '...'} AS {'DECIMAL(38,9)' if is_exact else type_})"
        raise Refused(
            f"The condition compares {f'the text in {column}' if column else 'text'} with {danger}. "
            f"To go by what the text stands for, write {meant}. To match its very spelling, compare it with text."
        )


def _require_members_alike(source: _Json, target: _Json) -> None:
    """Within a row of values, DuckDB turns the other side into text, where 7.25 is not '7.250'."""
    for member, converted in zip(_members(source), _members(target), strict=False):
        if converted["id"] == "VARCHAR" and member["id"] not in ("VARCHAR", "NULL"):
            raise Refused(
                f"Within a row of values, the condition compares {member['id']} with text, which would go by its "
                "spelling. Give both sides one type, as in (id, day) = (7, DATE '2026-01-31')."
            )
        _require_members_alike(member, converted)


def _members(type_: _Json) -> list[_Json]:
    details = type_["type_info"] or {}
    if "child_type" in details:
        return [details["child_type"]]
    return [member["second"] for member in details.get("child_types", ())]


def _require_whole(text: str, target: _Json) -> None:
    """Refuses a quoted value that would lose something on its way to this type."""
    name = target["id"]
    if _EXACT_NUMBER.fullmatch(name) and _has_more_decimals(text, (target["type_info"] or {}).get("scale", 0)):
        problem = "would be rounded first. Write it without quotes"
    elif name == "DATE" and _TIME_OF_DAY.search(text):
        problem = f"would lose its time of day. Leave that out, or write TIMESTAMP '{text}'"
    elif name == "TIMESTAMP" and _HALF_OF_DAY.search(text):
        problem = "would lose its AM or PM. Write it by the 24-hour clock"
    elif name == "TIMESTAMP" and _OTHER_ZONE.search(text):
        problem = f"would lose its zone. Give the time in UTC, or write TIMESTAMPTZ '{text}'"
    elif name.startswith("TIMESTAMP") and _PAST_MICROSECONDS.search(text):
        problem = "would be rounded to a microsecond. Leave out the further digits"
    elif _members(target) and _FRACTION_OR_TIME.search(text):
        problem = "is text for a nested value, whose parts could be rounded. Write it without quotes, as in [1, 2]"
    else:
        return
    raise Refused(f"The condition's '{text}' {problem}.")


def _has_more_decimals(text: str, scale: int) -> bool:
    try:
        _, digits, exponent = Decimal(text).as_tuple()
    except InvalidOperation:
        return False
    return isinstance(exponent, int) and exponent + scale < 0 and any(digits[exponent + scale :])


def _implicit_casts(tables: Mapping[str, Table], query: exp.Expr) -> list[_Json]:
    """From DuckDB's own plan, in which the casts that the user wrote are told apart by being made TRY_CAST."""
    marked = _CAST.sub("TRY_CAST(", query.sql("duckdb", copy=False))
    with sandbox(threads=1) as connection:
        for name, table in tables.items():
            connection.register("input", ArrowStream(arrow_schema(table.columns).empty_table()))
            connection.execute(f"CREATE TABLE {quoted(name)} AS FROM input")
            connection.unregister("input")
        planning = "SELECT json_serialize_plan(CAST(? AS VARCHAR), optimize := false)"
        (text,) = connection.execute(planning, [marked]).fetchall()[0]
    try:
        plan = json.loads(text) if text else {"error": True}
    except RecursionError:
        raise Refused("The condition is nested too deeply. Write a long chain of comparisons with IN.") from None
    if plan["error"]:
        raise CannotCheck(
            "bulkfence cannot tell whether this condition compares like with like. "
            "Put the keys of the rows into a table with CREATE TABLE AS SELECT, and DELETE by those."
        )
    casts = (node for node in json_objects(plan) if node.get("type") == "OPERATOR_CAST")
    return [cast for cast in casts if not cast["function_data"]["try_cast"]]
