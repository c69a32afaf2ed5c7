"""What options are made of: the forms in which their values may be typed, and what help says of them."""

import codecs
import os
import re
from collections.abc import Mapping
from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Any, Literal, cast

from pydantic import BeforeValidator, Field, WithJsonSchema
from pydantic.fields import FieldInfo

from bulkfence.storage.paths import as_url
from bulkfence.tables.definition import MAX_COLUMNS

_LONGEST_FORMULA = 100_000
_NAMED_CHARACTERS = {"\\t": "\t", "tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " ", "none": ""}


class Topic(StrEnum):
    """The headings under which help and the manual list the options, in their order."""

    LOAD = "The load"
    FILES = "Which files to take"
    FORMAT = "Formats"
    TEXT = "Delimited text"
    VALUES = "Values"
    COLUMNS = "Columns"
    CHANGES = "Filters and changes"


def option(topic: Topic, value_name: str, description: str, *, default: Any = None, **limits: Any) -> Any:
    """`value_name` stands for the value in help. It is empty for a switch, and where the type lists the choices."""
    extra: dict[str, Any] = {"topic": topic.value} | ({"valueName": value_name} if value_name else {})
    return Field(default=default, description=description, json_schema_extra=extra, **limits)


def switch(topic: Topic, description: str) -> Any:
    return option(topic, "", description, default=False)


def topic_and_value_name(field: FieldInfo) -> tuple[str, str | None]:
    extra = cast(dict[str, str], field.json_schema_extra)
    return extra["topic"], extra.get("valueName")


def _character(value: Any) -> Any:
    return _NAMED_CHARACTERS.get(value.lower(), value) if isinstance(value, str) else value


def _with_controls(value: Any) -> Any:
    r"""Text in which \r, \n, \t, \0 and \x1e stand for those characters, as a shell leaves them."""
    if not isinstance(value, str):
        return value
    return re.sub(r"\\([rnt0\\]|x[0-7][0-9a-fA-F])", lambda found: codecs.decode(found[0], "unicode_escape"), value)


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _pairs(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    pairs = [str(pair).rpartition("=") for pair in listed(value)]
    if not all(source and column for source, _, column in pairs):
        raise ValueError("give NAME=VALUE")
    return {source: column for source, _, column in pairs}


def _settings(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    settings = [str(setting).partition("=") for setting in listed(value)]
    return {key: text for key, _, text in settings}


def _variables(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: str(text) for name, text in value.items() if text is not None}
    variables: dict[str, str] = {}
    for name, equals, text in (str(setting).partition("=") for setting in listed(value)):
        if not equals:
            raise ValueError("give NAME=VALUE")
        if variables.setdefault(name, text) != text:
            raise ValueError(f"it gives {name} twice")
    return variables


def _formulas(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    formulas = {}
    for text in listed(value):
        match = re.fullmatch(r'\s*(?:"((?:[^"]|"")+)"|([^="]*[^=\s"]))\s*=(.*\S.*)', str(text), re.DOTALL)
        if not match:
            raise ValueError("give COLUMN = EXPRESSION")
        column = match[2] or match[1].replace('""', '"')
        if column in formulas:
            raise ValueError(f"it gives {column} twice")
        formulas[column] = match[3].strip()
    return formulas


def _positions(value: Any) -> Any:
    typed = (
        value if isinstance(value, dict) else _pairs([part for text in listed(value) for part in str(text).split(",")])
    )
    places = {}
    for name, place in typed.items():
        first, _, last = str(place).partition("-")
        places[name.strip()] = place if isinstance(place, list | tuple) else (first.strip(), (last or first).strip())
    return places


def _patterns(value: Any) -> Any:
    if isinstance(value, dict):
        return [f"{column}={pattern}" for column, patterns in value.items() for pattern in listed(patterns)]
    return listed(value) if value else []


def _seconds(value: Any) -> Any:
    return f"{value.total_seconds():f}s" if isinstance(value, timedelta) else value


def _url(value: Any) -> Any:
    return as_url(os.fspath(value)) if isinstance(value, str | os.PathLike) else value


AS_LIST = BeforeValidator(listed, json_schema_input_type=str | list[str])
Texts = Annotated[list[str], AS_LIST]
Amount = Annotated[str, WithJsonSchema({"type": ["string", "integer"]})]
Duration = Annotated[
    str, BeforeValidator(_seconds), WithJsonSchema({"type": ["string", "number"], "format": "time-span"})
]
Path = Annotated[str, BeforeValidator(_url), WithJsonSchema({"type": "string", "format": "path"})]
Character = Annotated[str, BeforeValidator(_character)]
LineEnd = Annotated[str, BeforeValidator(_with_controls)]
DecimalMark = Annotated[Literal[".", ","], BeforeValidator(_character, Literal[".", ",", "comma"])]
FieldNumber = Annotated[int, Field(ge=1, le=MAX_COLUMNS)]
Formula = Annotated[str, Field(min_length=1, max_length=_LONGEST_FORMULA)]
Conditions = Annotated[list[Formula], AS_LIST]
Formulas = Annotated[dict[str, Formula], BeforeValidator(_formulas, str | list[str] | dict[str, str])]
Patterns = Annotated[list[str], BeforeValidator(_patterns, str | list[str] | dict[str, str | list[str]] | None)]
Pairs = Annotated[dict[str, str], BeforeValidator(_pairs, str | list[str] | dict[str, str])]
FieldNumbers = Annotated[dict[str, FieldNumber], BeforeValidator(_pairs, str | list[str] | dict[str, int])]
KeysAndValues = Annotated[dict[str, str], BeforeValidator(_settings, str | list[str] | dict[str, str])]
Positions = Annotated[dict[str, tuple[int, int]], BeforeValidator(_positions, str | dict[str, str | list[int]])]
Variables = Annotated[dict[str, str], BeforeValidator(_variables, str | list[str] | dict[str, Any])]
