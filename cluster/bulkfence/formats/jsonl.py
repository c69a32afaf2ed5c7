"""JSON Lines: one object to a line."""

import dataclasses
import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.formats.arrays import Int64s
from bulkfence.formats.batch import Reader, Want
from bulkfence.formats.faults import Fault
from bulkfence.formats.head import read_head
from bulkfence.formats.inference import survey_all
from bulkfence.formats.json_text import json_lines
from bulkfence.formats.kernels import jsonl as kernel
from bulkfence.formats.kernels.json_values import MAX_DEPTH
from bulkfence.formats.names import NameMatcher, usable_names
from bulkfence.formats.scanner import LineScanner
from bulkfence.formats.source import Layout, Piece, Source
from bulkfence.formats.streams import Content, ContentFile
from bulkfence.formats.text import TextReader
from bulkfence.formats.text_writer import field_names, write_lines
from bulkfence.formats.window import Window
from bulkfence.sizes import MIB
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import MAX_COLUMNS, Column, Table
from bulkfence.tables.evidence import Evidence
from bulkfence.tables.reading import Reading
from bulkfence.tables.types import Type

_LINES_SAMPLED = 100
_MEMBERS_REMEMBERED = 1024
_values = msgspec.json.Decoder(float_hook=Decimal)
_objects = msgspec.json.Decoder(dict[str, msgspec.Raw])


class _JsonScanner(LineScanner):
    def __init__(self, layout: Layout, reading: Reading) -> None:
        self.fields = len(layout.fields)
        renamed = {column.lower(): source for source, column in reading.map.items()}
        # A key that the file's start has settled is matched as it is, so that `_id` is not also taken for `id`.
        names = [
            (key, False) if key else (renamed.get(str(name).lower(), str(name)), True)
            for name, key in zip(layout.fields, layout.keys, strict=True)
        ]
        hashes = {
            kernel.key_hash(np.frombuffer(bytearray(spelling.encode()), np.uint8), loosely): field
            for field, (name, is_open) in enumerate(names)
            for spelling in {name, name.lower(), name.upper(), name.title()}
            for loosely in {False, is_open}
        }
        self._keys = np.array(sorted(hashes.items()), np.int64).reshape(-1, 2)
        self._seen = np.zeros(self.fields, np.int64)
        self._memory = np.zeros((_MEMBERS_REMEMBERED, kernel.MEMORY_SLOTS), np.int64)

    def scan(
        self, window: Window, stop: int, cursor: Int64s, spans: Int64s, records: Int64s, first: int, room: int
    ) -> int:
        return kernel.scan_json(
            window.buffer,
            stop,
            window.end,
            window.final,
            self._keys,
            self._memory,
            self._seen,
            cursor,
            spans,
            records,
            first,
            room,
        )

    def unseen(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self._seen == 0).tolist())

    def explain(self, fault: Fault, detail: int) -> str:
        if detail == kernel.REPEATED_KEY:
            return "The object has two keys for one column"
        return f"The line is not one whole JSON object of at most {MAX_DEPTH} levels"


def probe(content: Content, file: FileInfo, columns: Sequence[Column], reading: Reading) -> Source:
    head = read_head(content, file.url, reading)
    lines = [line for line in head.data.splitlines()[:_LINES_SAMPLED] if line.strip()]
    matcher, keys, shapes = NameMatcher(columns, reading.map), dict[str | None, str](), dict[tuple[str, ...], None]()
    for line in lines:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            shapes[tuple(_objects.decode(line))] = None
    if lines and (lines[0].lstrip().startswith(b"[") or lines[0].strip() == b"{"):
        raise Refused(f"{file.url} is a JSON document, not JSON Lines. Save it with one object to a line.")
    seen = list({name.lower(): name for shape in reversed(shapes) for name in shape}.values())
    with suppress(Refused):  # two loose matches for a column: each record then shows whether it has both
        keys = dict(zip(matcher.match(seen, file.url), seen, strict=True))
    settled = tuple(keys.get(column.name) for column in columns)
    left_out = tuple(name for name in seen if name not in settled and (keys or not matcher.count([name])))
    layout = Layout("jsonl", fields=tuple(column.name for column in columns), left_out=left_out, keys=settled)
    return Source(file, layout, head.begin, title_lines=head.begin.lines)


def scanner(source: Source, reading: Reading) -> _JsonScanner:
    return _JsonScanner(source.layout, reading)


def reader(content: Content, source: Source, piece: Piece, want: Want) -> Reader:
    return TextReader(content, source, piece, want, scanner(source, want.reading))


def examine(content: Content, file: FileInfo, reading: Reading) -> dict[str, Evidence]:
    """One reading finds the keys and what is nested under them. A second, tuned, looks at the other values."""
    nested: dict[str, Evidence] = {}
    stream = io.BufferedReader(ContentFile(content), MIB)
    stream.seek(read_head(content, file.url, reading).begin.offset)
    for line in io.TextIOWrapper(stream, "utf-8", "replace"):
        with suppress(msgspec.DecodeError, RecursionError):
            for key, raw in _objects.decode(line).items():
                evidence = nested.get(key) or nested.setdefault(key, Evidence())
                if memoryview(raw)[0] in b"[{":
                    evidence.note(_values.decode(raw))
        if len(nested) > MAX_COLUMNS:
            raise Refused(f"{file.url} has over {MAX_COLUMNS:,} keys, more than a table has columns.")
    keys = list({key.lower(): key for key in reversed(nested)}.values())[::-1]
    source = probe(content, file, [Column(key, Type("VARCHAR")) for key in keys], replace(reading, map={}))
    if not keys:
        raise Refused(f"{file.url} has no records to infer a table from.")
    found = survey_all(content, source, scanner(source, reading), reading)
    for key, evidence in found.items():
        evidence.add(dataclasses.replace(nested[key], values=0))
    return dict(zip(usable_names([reading.map.get(key, key) for key in keys]), found.values(), strict=True))


def write(path: str, tables: Iterable[pa.Table], table: Table) -> None:
    names = field_names(table)
    write_lines(path, tables, table, b"", lambda batch: json_lines(batch.rename_columns(names)))
