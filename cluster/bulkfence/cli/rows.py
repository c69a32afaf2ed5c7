"""Prints results: as a table, as CSV or as JSON."""

import csv
import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from bulkfence.display.text import columns, counted, visible
from bulkfence.errors import Error

if TYPE_CHECKING:
    import pyarrow as pa

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_CELLS_AT_ONCE = 1 << 18


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value)))


def print_rows_json(rows: "pa.RecordBatchReader") -> None:
    from bulkfence.formats.convert.json_text import json_lines

    separator, names = "[", _distinct(rows.schema.names)
    try:
        for batch in _in_parts(rows):
            lines = json_lines(batch.rename_columns(names), for_display=True).to_pylist()
            sys.stdout.write(separator + ",\n ".join(lines))
            separator = ",\n "
    except Error:
        if separator != "[":  # the array stays open, so that no parser takes it for whole
            print()
        raise
    print("[]" if separator == "[" else "]")


def print_rows_csv(rows: "pa.RecordBatchReader") -> None:
    """Prints rows as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    import pyarrow as pa

    from bulkfence.formats.convert.json_text import to_text
    from bulkfence.formats.shapes import plain

    def cells(values: pa.Array) -> list[str | None]:
        texts: list[str | None] = to_text(values, for_display=True).to_pylist()
        is_text = pa.types.is_string(plain(values).type) or pa.types.is_binary(plain(values).type)
        return [text and _defused(text) for text in texts] if is_text else texts

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_defused, rows.schema.names))
    for batch in _in_parts(rows):
        writer.writerows(zip(*map(cells, batch.columns), strict=True))


def print_result(rows: "pa.Table") -> None:
    """Prints a statement's result for people. One that is no query's says in its metadata what it is."""
    kind = (rows.schema.metadata or {}).get(b"result")
    if kind is None:
        print_rows_table(rows)
    elif kind == b"statement":
        lines = rows[0][0].as_py().split("\n")
        print("\n".join(map(visible, lines) if sys.stdout.isatty() else lines))
    else:
        print(f"{kind.decode()} {counted(rows[0][0].as_py(), 'row')}.")


def print_rows_table(rows: "pa.Table") -> None:
    import pyarrow as pa

    from bulkfence.formats.convert.json_text import to_text

    def cells(values: pa.Array) -> list[str]:
        if pa.types.is_binary(values.type):
            texts = [value and value.decode(errors="backslashreplace") for value in values.to_pylist()]
        else:
            texts = to_text(values, for_display=True).to_pylist()
        return ["NULL" if text is None else visible(text or "") for text in texts]

    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    numeric = [index for index, type_ in enumerate(rows.schema.types) if any(test(type_) for test in tests)]
    body = [row for batch in rows.to_batches() for row in zip(*map(cells, batch.columns), strict=True)]
    print("\n".join(columns([[visible(name) for name in rows.column_names], *body], numeric)))
    print(f"({counted(len(rows), 'row')})")


def _in_parts(rows: "pa.RecordBatchReader") -> Iterator["pa.RecordBatch"]:
    """Few enough rows at a time to be held as Python's objects."""
    step = max(_CELLS_AT_ONCE // len(rows.schema), 1)
    for batch in rows:
        yield from (batch.slice(first, step) for first in range(0, len(batch), step))


def _defused(text: str) -> str:
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _distinct(names: list[str]) -> list[str]:
    """The names with repeats numbered, since a JSON object keeps only one of two equal keys."""
    taken: list[str] = []
    for name in names:
        candidates = (name, *(f"{name}_{number}" for number in range(1, len(names) + 1)))
        taken.append(
            next(
                candidate
                for candidate in candidates
                if candidate not in taken and (candidate == name or candidate not in names)
            )
        )
    return taken
