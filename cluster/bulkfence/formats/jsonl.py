"""JSON Lines: one object to a line."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import compress, islice

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.formats.base import FindsColumns, HasKeysInRecords, LackingKeys, WritesFiles
from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.convert.binary import encoded
from bulkfence.formats.convert.json_text import json_lines
from bulkfence.formats.detect.inference import count_all_values
from bulkfence.formats.detect.preamble import Preamble, read_preamble
from bulkfence.formats.inferred_names import FieldPath, inferred_names, parents_in
from bulkfence.formats.io.streams import Content
from bulkfence.formats.names import Wanted, loosely, wanted_names
from bulkfence.formats.paths import parents_of, paths_among
from bulkfence.formats.registry import spec_of_file
from bulkfence.formats.shapes import plain
from bulkfence.formats.source import Layout, Piece, Position, Source
from bulkfence.formats.text.ends import up_to_end
from bulkfence.formats.text.fixed_scanner import FixedScanner
from bulkfence.formats.text.json_keys import JsonObject, layout_from, objects_among
from bulkfence.formats.text.json_scanner import JsonScanner
from bulkfence.formats.text.lookahead import Block, scan_ahead
from bulkfence.formats.text.presumed_lines import PresumedLinesScanner
from bulkfence.formats.text.scanner import Scanner
from bulkfence.formats.text.writer import field_names, write_lines
from bulkfence.formats.text_format import TextFormat
from bulkfence.kernels import spans as s
from bulkfence.kernels.arrays import Int64s
from bulkfence.kernels.jsonl import UNDER_NULL
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import MAX_COLUMNS, Column, Table
from bulkfence.tables.evidence import Evidence
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.types import Type

RECORDS_SAMPLED = 100
_FIRST_RECORDS_BYTES = 1 << 18
_BATCHES_FOR_WILDCARD = 64
_values = msgspec.json.Decoder(float_hook=Decimal)


class JsonLines(TextFormat, HasKeysInRecords, FindsColumns, WritesFiles):
    def detect_layout(
        self, content: Content, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions
    ) -> Source:
        preamble = read_preamble(content, file.url, parse_options)
        lines = [line for line in preamble.data.splitlines()[:RECORDS_SAMPLED] if line.strip()]
        if lines and (lines[0].lstrip().startswith(b"[") or lines[0].strip() == b"{"):
            raise Refused(f"{file.url} is a JSON document, not JSON Lines. Pass --format json.")
        return Source(
            file,
            layout_from(list(objects_among(lines)), columns, parse_options),
            preamble.begin,
            title_lines=preamble.begin.lines,
        )

    def scanner(self, source: Source, parse_options: ParseOptions) -> JsonScanner:
        if spec_of_file(source.file.url, parse_options).name == "json":
            return PresumedLinesScanner(source, parse_options)
        return JsonScanner(source.layout, parse_options)

    def lacking_keys(
        self, content: Content, source: Source, read_spec: ReadSpec, sought: Collection[str]
    ) -> LackingKeys:
        """Which of the sought columns a file has no key for. It is read only until a good record has shown each.

        A null parent counts as a key. But it would count for any name at all, so it does not outweigh records that lack
        a wildcard's column, nor hide that a path may be misspelled.
        """
        names = [str(name) for name in source.layout.fields]
        unproven = np.array([name in sought for name in names], bool)
        unseen, has_good_record = unproven.copy(), False
        is_wild = np.isin(names, _under_wildcard(source.layout, read_spec))
        least_span = np.where(is_wild | np.isin(names, _beside_left_out(source.layout, read_spec)), UNDER_NULL, 0)
        was_under_null, was_lacked = np.zeros((2, len(names)), bool)
        scanner = self.scanner(source, read_spec.parse_options)
        for block in scan_ahead(up_to_end(content, source), source.begin.offset, scanner):
            spans, is_sound = block.spans[:, : block.size], block.records[s.FAULT, : block.size] == 0
            has_key = (spans > least_span[:, None]) & is_sound
            unseen &= ~has_key.any(axis=1)
            if source.layout.parents:
                was_under_null |= ((spans == UNDER_NULL) & is_sound).any(axis=1)
                was_lacked |= ((spans == 0) & is_sound).any(axis=1)
            # Most files prove every key in their first record, so that no other has to be converted.
            for rows in (np.arange(1), np.arange(1, block.size)):
                if has_good_record:
                    rows = rows[has_key[unproven][:, rows].any(axis=0)]
                good = self._good_among(block, rows, source, read_spec) if len(rows) else rows
                has_good_record |= len(good) > 0
                unproven &= ~has_key[:, good].any(axis=1)
            if not unproven.any():
                break
        if not has_good_record:  # nothing lands, so no column is missed
            unseen[:] = False
        unproven &= ~was_under_null | (is_wild & was_lacked)
        unseen &= ~was_under_null | was_lacked
        return LackingKeys(tuple(compress(names, unproven)), tuple(compress(names, unseen)))

    def lacking_in_first(self, content: Content, source: Source, read_spec: ReadSpec) -> tuple[str, ...]:
        """The columns that the file's first good record has no key for.

        For a wildcard's columns, that is the first one that has any of them, if it comes soon.
        """
        read_spec = dataclasses.replace(read_spec, notes_keys=True, batch_bytes=_FIRST_RECORDS_BYTES)
        names, wild = source.layout.present, _under_wildcard(source.layout, read_spec)
        source, is_wild = replace(source, layout=replace(source.layout, absent=tuple(wild))), np.isin(names, wild)
        lacking, batches = None, self.reader(content, source, Piece(source.begin.offset), read_spec).batches()
        for batch in islice((batch for batch in batches if len(batch.seqs)), _BATCHES_FOR_WILDCARD):
            assert batch.has_keys
            has_keys = batch.has_keys(batch.seqs)
            lacking = ~has_keys[:, 0] & ~is_wild if lacking is None else lacking
            if len(telling := np.flatnonzero(has_keys[is_wild].any(axis=0))):
                lacking |= ~has_keys[:, telling[0]] & is_wild
            if len(telling) or not wild:
                break
        return () if lacking is None else tuple(compress(names, lacking))

    def _good_among(self, block: Block, rows: Int64s, source: Source, read_spec: ReadSpec) -> Int64s:
        places = block.records[[s.START, s.BODY_END]][:, rows].T
        lines = b"\n".join(block.window.buffer[start:end].data for start, end in places)
        alone = Source(FileInfo("", len(lines), ""), replace(source.layout, array_at=None))
        batches = self.reader(Preamble(lines, Position(), final=True), alone, Piece(0), read_spec).batches()
        good: Int64s = rows[np.concatenate([batch.seqs for batch in batches])]
        return good

    def find_columns(self, content: Content, file: FileInfo, parse_options: ParseOptions) -> dict[str, Evidence]:
        """One reading finds the keys and what is nested under them. A second, tuned, looks at the other values."""
        nested, parents = dict[FieldPath, Evidence](), parents_in(parse_options.map)
        for record in objects_among(self._texts(content, file, parse_options)):
            with suppress(msgspec.DecodeError, RecursionError):
                _note_members(record, (), parents, nested)
            if len(nested) > MAX_COLUMNS:
                raise Refused(
                    f"{file.url} has over {MAX_COLUMNS:,} keys, more than a table can have columns. "
                    "Pass --ddl with those that you want."
                )
        if not nested:
            raise Refused(f"{file.url} has no records to infer a table from. Use a file that has some, or pass --ddl.")
        paths = list({".".join(path).lower(): path for path in reversed(nested)}.values())[::-1]
        names = inferred_names(paths, parse_options.map)
        if not names:
            return {}
        fields = {path: ".".join(path) for path in names}
        as_found = replace(parse_options, map={field: field for path, field in fields.items() if len(path) > 1})
        source = self.detect_layout(
            content, file, [Column(field, Type("VARCHAR")) for field in fields.values()], as_found
        )
        found = count_all_values(content, source, self.scanner(source, as_found), parse_options)
        for path, field in fields.items():
            found[field].add(dataclasses.replace(nested.get(path) or Evidence(), values=0))
        return {names[path]: found[field] for path, field in fields.items()}

    def _texts(self, content: Content, file: FileInfo, parse_options: ParseOptions) -> Iterator[str]:
        """Each record of the file."""
        return texts_of(content, read_preamble(content, file.url, parse_options).begin.offset, FixedScanner())

    def write(self, path: str, tables: Iterable[pa.Table], table: Table) -> None:
        names = field_names(table)

        def spelled(values: pa.Array) -> pa.Array:
            is_hex = table.parse_options.binary == "hex" and pa.types.is_binary(values.type)
            return encoded(values, "hex").view(pa.string()) if is_hex else values

        def lines(batch: pa.RecordBatch) -> pa.Array:
            return json_lines(
                pa.record_batch([spelled(plain(values)) for values in batch.columns], names), for_java=True
            )

        write_lines(path, tables, table, b"", lines)


def texts_of(content: Content, offset: int, scanner: Scanner) -> Iterator[str]:
    """The records that a scanner finds from `offset` on."""
    for block in scan_ahead(content, offset, scanner):
        for start, end in block.records[[s.START, s.BODY_END], : block.size].T.tolist():
            yield str(block.window.buffer[start:end].data, errors="replace")


def _note_members(
    found: JsonObject, path: FieldPath, parents: Collection[str], nested: dict[FieldPath, Evidence]
) -> None:
    """Notes an object's members with what is nested in them, and likewise the members of those that are `parents`."""
    for key, raw in found.items():
        own = (*path, key)
        evidence = nested.get(own) or nested.setdefault(own, Evidence())
        if memoryview(raw)[0] in b"[{":
            evidence.note(_values.decode(raw))
            if parents and loosely(".".join(own)) in parents:
                for members in objects_among([raw]):
                    _note_members(members, own, parents, nested)


def _paths(layout: Layout, read_spec: ReadSpec) -> list[Wanted]:
    return paths_among(wanted_names(layout.present, read_spec.parse_options.map)) if layout.parents else []


def _under_wildcard(layout: Layout, read_spec: ReadSpec) -> list[str]:
    return [path.column for path in _paths(layout, read_spec) if not path.is_named]


def _beside_left_out(layout: Layout, read_spec: ReadSpec) -> list[str]:
    """The columns whose paths end in an object of which some member is left out."""
    parents = {loosely(name.rpartition(".")[0]) for name in layout.left_out}
    return [path.column for path in _paths(layout, read_spec) if loosely(parents_of(path.source)[-1]) in parents]
