"""Writing for people and for programs."""

import csv
import json
import os
import re
import shlex
import sys
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from bulkfence.storage.paths import as_shown

if TYPE_CHECKING:
    import pyarrow as pa

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def visible(text: str) -> str:
    """Source text must not drive the terminal."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), as_shown(text))


def short(url: str) -> str:
    """A path as seen from here, where that is shorter."""
    return visible(url.removeprefix(os.getcwd().rstrip("/") + "/"))


def command(*words: str) -> str:
    return visible(shlex.join(["bulkfence", *words]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def columns(rows: Sequence[Sequence[str]], right: Sequence[int] = (), indent: str = "") -> list[str]:
    widths = [max(map(_width, cells)) for cells in zip(*rows, strict=True)]

    def pad(index: int, cell: str) -> str:
        spaces = " " * (widths[index] - _width(cell))
        return spaces + cell if index in right else cell + spaces

    return [(indent + "  ".join(pad(index, cell) for index, cell in enumerate(row))).rstrip() for row in rows]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value)))


def print_rows_json(rows: "pa.Table") -> None:
    from bulkfence.formats.convert.json_text import json_lines

    separator = "["
    for batch in rows.rename_columns(_distinct(rows.column_names)).to_batches():
        for line in json_lines(batch, for_display=True).to_pylist():
            sys.stdout.write(separator + line)
            separator = ",\n "
    print("[]" if separator == "[" else "]")


def print_rows_csv(rows: "pa.Table") -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    import pyarrow as pa

    from bulkfence.formats.convert.json_text import to_text
    from bulkfence.formats.shapes import plain

    def cells(values: pa.Array) -> list[str | None]:
        texts: list[str | None] = to_text(values, for_display=True).to_pylist()
        is_text = pa.types.is_string(plain(values).type) or pa.types.is_binary(plain(values).type)
        return [each and _defused(each) for each in texts] if is_text else texts

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_defused, rows.column_names))
    for batch in rows.to_batches():
        writer.writerows(zip(*map(cells, batch.columns), strict=True))


def print_rows_table(rows: "pa.Table") -> None:
    import pyarrow as pa

    from bulkfence.formats.convert.json_text import to_text

    def cells(values: pa.Array) -> list[str]:
        if pa.types.is_binary(values.type):
            texts = [each and each.decode(errors="backslashreplace") for each in values.to_pylist()]
        else:
            texts = to_text(values, for_display=True).to_pylist()
        return ["NULL" if each is None else visible(each or "") for each in texts]

    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    numeric = [index for index, type_ in enumerate(rows.schema.types) if any(test(type_) for test in tests)]
    body = [row for batch in rows.to_batches() for row in zip(*map(cells, batch.columns), strict=True)]
    print("\n".join(columns([[visible(name) for name in rows.column_names], *body], numeric)))
    print(f"({counted(len(rows), 'row')})")


def _defused(text: str) -> str:
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _distinct(names: list[str]) -> list[str]:
    """A JSON object keeps only one of two equal keys."""
    taken: list[str] = []
    for name in names:
        candidates = (name, *(f"{name}_{number}" for number in range(1, len(names) + 1)))
        taken.append(next(each for each in candidates if each not in taken and (each == name or each not in names)))
    return taken
