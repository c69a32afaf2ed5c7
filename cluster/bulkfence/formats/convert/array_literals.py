"""PostgreSQL's array literals, such as {1,NULL} and {{"a b",c},{d,e}}."""

import re
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.tables.types import Type

_START = r"^[\s\v]*(?:\[[-+\d:\[\]]+[\s\v]*=[\s\v]*)?\{"
_UNFIT = False
"""As JSON, it fits neither a nested type nor bytes."""
_SPACE = " \t\n\r\v\f"
_BOUNDS = re.compile(r"(?:\s*\[[-+]?\d+(?::[-+]?\d+)?\])+\s*=", re.ASCII)
_FLAT = re.compile(r'\{[^{}"\\\s]+\}')
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<mark>[{},])
        | "(?P<quoted>[^"\\]*(?:\\.[^"\\]*)*)"
        | (?P<bare>(?:[^{},"\\\s]|\\.)(?:\s*(?:[^{},"\\\s]|\\.))*)
    )""",
    re.ASCII | re.DOTALL | re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


def literals_as_json(texts: pa.Array, type_: Type) -> pa.Array:
    """The texts for a column of this array type, with JSON in place of each literal."""
    is_literal = pc.match_substring_regex(texts, _START).fill_null(False)
    if not is_literal.true_count:
        return texts
    dimensions, innermost = 0, type_
    while innermost.kind == "ARRAY":
        dimensions, innermost = dimensions + 1, innermost.children[0][1]

    def as_json(literal: str) -> bytes:
        try:
            array = parse_array(literal, dimensions)
            is_spelled = innermost.is_nested or innermost.kind == "VARBINARY"
            return msgspec.json.encode(_unspelled(array, innermost) if is_spelled else array)
        except ValueError:
            return msgspec.json.encode(_UNFIT)

    respelled = pa.array(map(as_json, texts.filter(is_literal).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, is_literal, respelled)


def _unspelled(element: Any, innermost: Type) -> Any:
    """With the JSON or the bytes that its texts stand for."""
    if not isinstance(element, str):
        return element and [_unspelled(inner, innermost) for inner in element]
    if not innermost.is_nested:
        return bytes.fromhex(element[2:]) if element.startswith("\\x") else _UNFIT
    try:
        return msgspec.json.decode(element, type=msgspec.Raw) if element.strip() else None
    except (msgspec.DecodeError, RecursionError):
        return _UNFIT


def parse_array(text: str, most_dimensions: int) -> list[Any]:
    """The literal as lists of texts and Nones. Raises ValueError if it is malformed, or nested too deeply.

    Bounds, as in [0:1]={7,8}, are dropped: an array here has only its elements.
    """
    if _FLAT.fullmatch(text) and "" not in (elements := text[1:-1].split(",")):
        return [None if element.upper() == "NULL" else element for element in elements]
    bounds = _BOUNDS.match(text)
    at, end = bounds.end() if bounds else 0, len(text.rstrip(_SPACE))
    outside: list[Any] = []
    unclosed, awaits_value = [outside], True
    while at < end and (token := _TOKEN.match(text, at)):
        at, mark, is_inside = token.end(), token["mark"], len(unclosed) > 1
        if mark == "{" and awaits_value and len(unclosed) <= most_dimensions:
            unclosed[-1].append([])
            unclosed.append(unclosed[-1][-1])
        elif mark == "}" and is_inside and not (awaits_value and unclosed[-1]):
            unclosed.pop()
        elif not mark and is_inside and awaits_value:
            unclosed[-1].append(_element(token))
        elif not (mark == "," and is_inside and not awaits_value):
            raise ValueError(text)
        awaits_value = mark in ("{", ",")
    if at < end or len(unclosed) > 1 or not outside:
        raise ValueError(text)
    (array,) = outside
    return list(array)


def _element(token: re.Match[str]) -> str | None:
    bare = token["bare"]
    if bare and bare.upper() == "NULL":
        return None
    text = bare or token["quoted"]
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text
