"""Puts the values of parameters into a script as literals, so that they prune files and serve in any statement."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

import duckdb
import numpy as np

from bulkfence.errors import Refused
from bulkfence.tables.filters import headline
from bulkfence.tables.parsing import split_statements
from bulkfence.tables.types import MAX_PRECISION

_LISTS = (list, tuple, set, frozenset, range)
_PLACEHOLDER = re.compile(r"\?(?![0-9])|[?$](\w+)")


def with_parameters(script: str, parameters: Sequence[object] | Mapping[str, object] | None) -> str:
    if parameters is None:
        return script
    places, values = _placeholders(script), _by_name(parameters)
    if values and not places:
        raise Refused("Values were given, but the SQL has no parameter. Write ? or $name for each, outside any quotes.")
    if len({place[1] is None for place in places}) > 1:
        raise Refused("The SQL has ? beside numbered or named parameters. Use one kind.")
    names = [(place[1] or str(number)).lower() for number, place in enumerate(places, 1)]
    if set(names) != values.keys():
        wanted, given = (", ".join(f"${name}" for name in dict.fromkeys(each)) or "none" for each in (names, values))
        raise Refused(f"The SQL's parameters are {wanted}, and values were given for {given}. Give one value for each.")
    parts, end = [], 0
    for place, name in zip(places, names, strict=True):
        before = script[end : place.start()]
        if isinstance(values[name], _LISTS) and re.search(r"\bin\s*\(\s*$", before, re.IGNORECASE):
            raise Refused(f"Parameter ${name} is a list. Write IN {place[0]} for it, without the parentheses.")
        spell = _members if re.search(r"\bin\s*$", before, re.IGNORECASE) else _literal
        parts += [before, spell(values[name], name)]
        end = place.end()
    return " ".join([*parts, script[end:]])


def _by_name(parameters: Sequence[object] | Mapping[str, object]) -> dict[str, object]:
    if isinstance(parameters, Mapping):
        return {str(name).lower(): value for name, value in parameters.items()}
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Sequence):
        raise Refused(
            f"The parameters must be a list or a dict, not {type(parameters).__name__}. Put the value in a list."
        )
    return {str(number): value for number, value in enumerate(parameters, 1)}


def _placeholders(script: str) -> list[re.Match[str]]:
    """DuckDB and bulkfence both read the script. A value stays one literal only where both see a token begin."""
    data = script.encode()
    starts = [len(data[:at].decode()) for at, _ in duckdb.tokenize(script) if data[at : at + 1] in b"?$"]
    places = [place for at in starts if (place := _PLACEHOLDER.match(script, at)) and script[place.end() :][:1] != "$"]
    own_starts = {token.start for statement in split_statements(script) for token in statement.tokens}
    if any(place.start() not in own_starts for place in places):
        raise Refused("It is not clear which of the SQL's ? and $ are parameters. Check its quotes and comments.")
    return places


def _members(value: object, name: str) -> str:
    """After IN, DuckDB would search a text for a part of it, and would overlook a list's NULL."""
    if not isinstance(value, _LISTS):
        raise Refused(f"Parameter ${name} follows IN, so it has to be a list. Put its value in one, or compare with =.")
    return f"({', '.join(_spelled(member, name) for member in value)})" if value else "[]"


def _literal(value: object, name: str) -> str:
    text = _spelled(value, name)
    # Bare text could also name a table, or run on from the text before it.
    return f"({text})" if isinstance(value, str) or text.startswith("-") else text


def _spelled(value: object, name: str) -> str:
    try:
        text = str(duckdb.ConstantExpression(_plain(value)))
    except (duckdb.Error, TypeError, ValueError) as error:
        raise Refused(f"Parameter ${name} has no value in SQL: {headline(error)}. Convert it first.") from None
    if "\0" in text:
        raise Refused(f"Parameter ${name} has a NUL character, which SQL text cannot hold. Pass it as bytes.")
    return text


def _plain(value: object) -> object:
    if isinstance(value, _LISTS):
        return [_plain(member) for member in value]
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' own NULLs
        return None
    if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        raise ValueError("the text is not valid Unicode")
    if getattr(value, "nanosecond", 0) > 0:
        raise ValueError("a timestamp has no digits past the microsecond")
    if isinstance(value, Decimal) and value.is_finite():
        _, digits, exponent = value.as_tuple()
        if (
            max(len(digits) + max(int(exponent), 0), -int(exponent)) > MAX_PRECISION
        ):  # DuckDB would round it to a DOUBLE
            raise ValueError(f"a DECIMAL has at most {MAX_PRECISION} digits")
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
