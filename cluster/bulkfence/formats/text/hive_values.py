"""Nested values as Hive's LazySimpleSerDe spells them: each level of nesting has a separator of its own."""

import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from bulkfence.errors import Refused
from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.convert.conform import Conformed
from bulkfence.formats.convert.objects import from_objects
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.types import Type

_DEEPER_SEPARATORS = bytes([*range(4, 9), 11, *range(14, 27), *range(28, 32)]).decode()
_Parser = Callable[[str], Any]


def separator(parse_options: ParseOptions, level: int) -> str:
    """Level 0 is that of a column's own items."""
    separators = parse_options.separators + _DEEPER_SEPARATORS
    if level >= len(separators):
        raise Refused(
            f"Hive's text has separators for {len(separators)} levels of nesting, and a map takes two. "
            "Use another format for these columns."
        )
    return separators[level]


def from_hive_text(texts: list[str | None], type_: Type, read_spec: ReadSpec) -> Conformed:
    """Nested values from their fields, which still have their escapes."""
    parse = _parser(type_, read_spec.parse_options, 0)
    return from_objects([None if text is None else parse(text) for text in texts], type_, read_spec, in_base64=True)


def escaped_fields(fields: pa.Array, records: pa.Array, place: int, delimiter: str, escape: str) -> list[str | None]:
    """One field of each record as it is written there. The scanner has taken the escapes out of `fields`."""
    split = _splitter(delimiter, escape)
    return [
        split(record.decode(errors="replace"))[place] if field and escape.encode() in record else field
        for field, record in zip(fields.to_pylist(), records.to_pylist(), strict=True)
    ]


def _parser(type_: Type, options: ParseOptions, level: int) -> _Parser:
    """What makes lists, pairs and dicts of a text. It leaves a text that does not fit as it is, to be rejected."""
    if not type_.is_nested:
        return _unescaper(options)
    split = _splitter(separator(options, level), options.escape)
    inner = level + (2 if type_.kind == "MAP" else 1)
    parsers = [_or_null(_parser(child, options, inner), options.null) for _, child in type_.children]
    if type_.kind == "ARRAY":
        return lambda text: list(map(parsers[0], split(text))) if text else []
    if type_.kind == "STRUCT":
        names = [name for name, _ in type_.children]

        def struct(text: str) -> Any:
            parts = split(text)
            if any(parts[len(names) :]):
                return text
            return {name: parse(part) for name, parse, part in zip(names, parsers, parts, strict=False)}

        return struct
    mark = separator(options, level + 1)
    split_entry = _splitter(mark, options.escape)

    def entry(text: str) -> tuple[Any, Any]:
        key, *rest = split_entry(text)
        return parsers[0](key), parsers[1](mark.join(rest)) if rest else None

    def map_(text: str) -> Any:
        entries = list(map(entry, split(text))) if text else []
        return entries if len({str(key) for key, _ in entries}) == len(entries) else text

    return map_


def _or_null(parse: _Parser, markers: tuple[str, ...]) -> _Parser:
    return lambda text: None if text in markers else parse(text)


def _splitter(mark: str, escape: str) -> Callable[[str], list[str]]:
    marks = re.compile(f"{re.escape(escape)}.|({re.escape(mark)})", re.DOTALL)

    def split(text: str) -> list[str]:
        if not escape or escape not in text:
            return text.split(mark)
        cuts = [found for found in marks.finditer(text) if found[1]]
        starts, ends = [0, *(cut.end() for cut in cuts)], [*(cut.start() for cut in cuts), len(text)]
        return [text[start:end] for start, end in zip(starts, ends, strict=True)]

    return split


def _unescaper(options: ParseOptions) -> _Parser:
    if not options.escape:
        return str
    pairs, letters = re.compile(f"{re.escape(options.escape)}(.)", re.DOTALL), options.rules.letters
    return lambda text: pairs.sub(lambda found: letters.get(found[1], found[1]), text)
