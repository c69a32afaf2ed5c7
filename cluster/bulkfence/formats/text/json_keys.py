"""Which key of a JSON object fills which column, and the scanner that finds them."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from bulkfence.errors import Refused
from bulkfence.formats.names import NameMatcher, source_names
from bulkfence.formats.source import MOST_LEFT_OUT, Layout
from bulkfence.formats.text.scanner import LineScanner
from bulkfence.formats.text.window import Window
from bulkfence.kernels import jsonl as kernel
from bulkfence.kernels.arrays import Int64s
from bulkfence.kernels.json_values import MAX_DEPTH
from bulkfence.tables.definition import Column
from bulkfence.tables.faults import Fault
from bulkfence.tables.parse_options import ParseOptions

_MEMBERS_REMEMBERED = 1024


def layout_from(shapes: Counter[tuple[str, ...]], columns: Sequence[Column], parse_options: ParseOptions) -> Layout:
    """Which key fills which column, from the sets of keys of a file's first records and how often each occurs.

    A key that always stands beside a closer match is left out. So is `_id` in a file that has `id`.
    """
    matcher, uses, stands_alone = NameMatcher(columns, parse_options.map), Counter[str](), set[str]()
    for shape, count in shapes.items():
        uses.update(dict.fromkeys(shape, count))
        try:
            stands_alone.update(compress(shape, matcher.match(shape, "")))
        except Refused:  # two equally close matches, for which the scanner rejects the record
            stands_alone.update(shape)
    column_of = {key: matcher.match([key], "")[0] for key in uses if key in stands_alone}
    matched = {key: column for key, column in column_of.items() if column}
    alike = {column for key, column in matched.items() if key.startswith("_") == column.startswith("_")}
    matched = {
        key: column
        for key, column in matched.items()
        if column not in alike or key.startswith("_") == column.startswith("_")
    }
    usual = {matched[key]: key for key, _ in reversed(uses.most_common()) if key in matched}
    left_out = {key.lower(): key for key in uses if key not in matched}
    names = tuple(column.name for column in columns)
    return Layout("jsonl", fields=names, left_out=tuple(left_out.values()), keys=tuple(map(usual.get, names)))


class JsonScanner(LineScanner):
    """Finds each column's value in a line of JSON."""

    is_json = True

    def __init__(self, layout: Layout, parse_options: ParseOptions) -> None:
        self.fields = len(layout.fields)
        self._matches_by_hash = _matches_by_hash(layout, parse_options)
        self._keys = np.array(sorted(self._matches_by_hash.items()), np.int64).reshape(-1, 2)
        self._names, self._notes = layout.fields, np.zeros((self.fields, kernel.NOTE_SLOTS), np.uint8)
        self._notes[:, kernel.VERBATIM] = [name in layout.verbatim for name in layout.fields]
        self._memory = np.zeros((_MEMBERS_REMEMBERED, kernel.MEMORY_SLOTS), np.int64)
        self._unknown = np.zeros(MOST_LEFT_OUT + 1, np.int64)
        self._late_keys: list[str] = []

    def scan(
        self, window: Window, stop: int, cursor: Int64s, spans: Int64s, records: Int64s, first: int, room: int
    ) -> int:
        count = kernel.scan_json(
            window.buffer,
            stop,
            window.end,
            window.final,
            self._keys,
            self._notes,
            self._memory,
            self._unknown,
            cursor,
            spans,
            records,
            first,
            room,
        )
        if self._unknown[0]:
            self._learn_unknown_keys(window)
        return count

    def _learn_unknown_keys(self, window: Window) -> None:
        for span in self._unknown[1 : self._unknown[0] + 1].tolist():
            key = json.loads(window.text(span, errors="surrogateescape"))
            self._matches_by_hash[_hash(key, loosely=False)] = kernel.NO_COLUMN
            self._late_keys.append(key.encode(errors="replace").decode())
        self._keys = np.array(sorted(self._matches_by_hash.items()), np.int64)
        if len(self._late_keys) >= MOST_LEFT_OUT:
            self._unknown = np.zeros(1, np.int64)

    def left_out(self) -> Iterable[str]:
        outranked = compress(self._names, self._notes[:, kernel.WAS_OUTRANKED])
        return [*dict.fromkeys(self._late_keys), *(f"a second key for {name}" for name in outranked)]

    def explain(self, fault: Fault, detail: int) -> str:
        if detail == kernel.REPEATED_KEY:
            return "The object has two keys for one column"
        return f"The line is not one whole JSON object of at most {MAX_DEPTH} levels"


def _matches_by_hash(layout: Layout, parse_options: ParseOptions) -> dict[int, int]:
    """The table in which the kernel looks keys up, so that it matches them as `NameMatcher` would.

    Where two spellings share a hash, the later entry wins.
    """
    names = source_names(map(str, layout.fields), parse_options.map)
    own = [(name, _exact_match(field)) for field, name in enumerate(names)]
    usual = [(key, _loose_match(field)) for field, key in enumerate(layout.keys) if key]
    loose: list[tuple[str, int]] = []
    for field, (name, key) in enumerate(zip(names, layout.keys, strict=True)):
        if key is None:
            loose += [(name.lstrip("_"), _loose_match(field)), (f"_{name}", _loose_match(field))]
    loose += [*usual, *((name, _loose_match(field)) for field, name in enumerate(names))]
    exact = [*((key, kernel.NO_COLUMN) for key in layout.left_out), *usual, *own]
    return {
        _hash(spelling, loosely): match
        for loosely, pairs in ((True, loose), (False, exact))
        for name, match in pairs
        for spelling in ({name} if name.isascii() else {name, name.lower(), name.upper(), name.title()})
    }


def _exact_match(field: int) -> int:
    """How the kernel is told of a key that is a field's own name. It outranks a loose match in the same record."""
    return 2 * field


def _loose_match(field: int) -> int:
    return 2 * field + 1


def _hash(key: str, loosely: bool) -> int:
    try:
        spelled = key.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # a lone surrogate that the key spells as an escape
        spelled = key.encode(errors="surrogatepass")
    return kernel.key_hash(np.frombuffer(bytearray(spelled), np.uint8), loosely)
