"""The variables of a job file. They are filled in after it is parsed, so a value cannot change its YAML or its SQL."""

import re
from collections.abc import Mapping
from typing import Any

from bulkfence.errors import Refused

_SQL_KEYS = {"set", "where", "delete_when", "replace_where", "when", "statements"}
_VARIABLE = re.compile(r"\$(\$?)\{(\w[\w-]*)\}")
_SQL_PART = re.compile(
    rf"""{_VARIABLE.pattern}
    | (?P<comment> --[^\n]* | /\*.*?\*/ )
    | (?P<unusual> (?<!\w)[eE]'(?:\\.|''|[^'\\])*' | (?P<tag>\$\w*\$)(?!\{{).*?(?P=tag) )
    | (?P<quoted> '[^']*' | "[^"]*" )""",
    re.VERBOSE | re.DOTALL,
)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def filled_in(values: dict[str, Any], variables: Mapping[str, str], path: str) -> dict[str, Any]:
    filler = _Filler(variables, path)
    filled: dict[str, Any] = filler.fill(values, is_sql=False)
    if unused := [name for name in variables if name not in filler.used]:
        raise Refused(f"{path} has no ${{{unused[0]}}}, so --var {unused[0]} would have no effect. Leave it out.")
    return filled


class _Filler:
    def __init__(self, variables: Mapping[str, str], path: str) -> None:
        self._variables, self._path = variables, path
        self._done: dict[tuple[int, bool], Any] = {}
        """YAML's aliases let a small file repeat one list any number of times."""
        self.used: set[str] = set()

    def fill(self, value: Any, *, is_sql: bool) -> Any:
        if (key := (id(value), is_sql)) not in self._done:
            self._done[key] = self._filled(value, is_sql=is_sql)
        return self._done[key]

    def _filled(self, value: Any, *, is_sql: bool) -> Any:
        if isinstance(value, dict):
            return {key: self.fill(part, is_sql=is_sql or key in _SQL_KEYS) for key, part in value.items()}
        if isinstance(value, list):
            return [self.fill(part, is_sql=is_sql) for part in value]
        if "${" not in value:
            return value
        return _SQL_PART.sub(self._in_sql, value) if is_sql else _VARIABLE.sub(self._value, value)

    def _value(self, found: re.Match[str]) -> str:
        is_escaped, name = found[1], found[2]
        if is_escaped:
            return found[0][1:]
        if name not in self._variables:
            hint = f" It has one only for {', '.join(self._variables)}." if self._variables else ""
            raise Refused(
                f"{self._path} needs a value for ${{{name}}}.{hint} Pass --var {name}=VALUE, "
                f"or write $${{{name}}} for that very text."
            )
        self.used.add(name)
        return self._variables[name]

    def _in_sql(self, part: re.Match[str]) -> str:
        text = part[0]
        if part["quoted"]:
            return _VARIABLE.sub(lambda found: self._value(found).replace(text[0], text[0] * 2), text)
        if part["unusual"] and _VARIABLE.search(text):
            raise Refused(f"{self._path} has a variable inside {text}. Write that text in plain single quotes.")
        if part["comment"] or part["unusual"]:
            return text
        value = self._value(part)
        if not (part[1] or _NUMBER.fullmatch(value)):
            raise Refused(
                f"{self._path} has {text} without quotes, where it stands for a number, and {value!r} is not a plain one. "
                f"For text or a date, write '{text}'."
            )
        return f"({value})" if value.startswith("-") else value
