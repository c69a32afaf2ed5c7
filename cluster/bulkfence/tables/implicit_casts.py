"""Refuses a condition that would pick rows to remove by a value that DuckDB converts of its own accord.

To DuckDB, `shop = 7` also holds for the texts '007' and '7.4', and `quantity = '7.4'` holds for 7.
"""

import json
import re
from collections.abc import Iterator, Sequence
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


def require_exact_condition(table: Table, condition: exp.Expr) -> None:
    rows = exp.select("1").from_(exp.table_(table.name, quoted=True)).where(condition)
    require_exact_query([table], rows)


def require_exact_query(tables: Sequence[Table], query: exp.Expr) -> None:
    """One that does not bind is let through, to fail with a better message where it runs."""
    for cast in _implicit_casts(tables, query):
        (operand,), (source,), target = cast["children"], cast["arguments"], cast["return_type"]
        if source["id"] != "VARCHAR":
            continue
        if operand["type"] == "VALUE_CONSTANT":
            _require_unrounded(operand["value"].get("value") or "", target)
        elif _EXACT_NUMBER.fullmatch(target["id"]) or target["id"] in ("FLOAT", "DOUBLE"):
            name = operand.get("alias")
            raise Refused(
                f"The condition compares {f'the text in {name}' if name else 'text'} with a number, which would "
                "take '007' and '7.4' for 7. To mean one text, put the value in single quotes. "
                f"To mean the number, write TRY_CAST({name or '...'} AS DOUBLE)."
            )


def _require_unrounded(text: str, target: _Json) -> None:
    if target["id"] == "DATE" and _TIME_OF_DAY.search(text):
        raise Refused(
            f"The condition compares a date with '{text}', whose time of day would be dropped. "
            f"Leave the time out, or write TIMESTAMP '{text}'."
        )
    if _EXACT_NUMBER.fullmatch(target["id"]) and _has_more_decimals(text, (target["type_info"] or {}).get("scale", 0)):
        raise Refused(
            f"The condition compares a number with '{text}', which would be rounded first. Write it without quotes."
        )


def _has_more_decimals(text: str, scale: int) -> bool:
    try:
        _, digits, exponent = Decimal(text).as_tuple()
    except InvalidOperation:
        return False
    return isinstance(exponent, int) and exponent + scale < 0 and any(digits[exponent + scale :])


def _implicit_casts(tables: Sequence[Table], query: exp.Expr) -> Iterator[_Json]:
    """From DuckDB's own plan, in which the casts that the user wrote are told apart by being made TRY_CAST."""
    marked = query.copy()
    for cast in reversed(list(marked.find_all(exp.Cast))):
        cast.replace(exp.TryCast(this=cast.this, to=cast.to))
    with sandbox(threads=1) as connection:
        for table in tables:
            connection.register("no rows", ArrowStream(arrow_schema(table.columns).empty_table()))
            connection.execute(f'CREATE TABLE {quoted(table.name)} AS FROM "no rows"')
        planning = "SELECT json_serialize_plan(CAST(? AS VARCHAR), optimize := false)"
        (plan,) = connection.execute(planning, [marked.sql("duckdb")]).fetchall()[0]
    try:
        nodes = json_objects(json.loads(plan))
    except RecursionError:
        raise Refused("The condition is nested too deeply. Write a long chain of comparisons with IN.") from None
    return (node for node in nodes if node.get("type") == "OPERATOR_CAST" and not node["function_data"]["try_cast"])
