"""What the readers of typed formats share: columns matched by name, and rows that do not fit rejected."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.errors import DataMismatch
from bulkfence.formats.batch import Batch, ReadSpec, table_of
from bulkfence.formats.convert.bad_records import (
    lines_from_arrow,
    lines_from_objects,
    member_types,
    record_type,
    shown_values,
)
from bulkfence.formats.convert.columns import dictionary_if_few
from bulkfence.formats.convert.conform import Conformed, Incompatible, conform, has_repeated_keys
from bulkfence.formats.convert.named_months import needs_named_months
from bulkfence.formats.convert.nested_json import from_json
from bulkfence.formats.convert.nested_values import ArrowValues, ObjectValues
from bulkfence.formats.convert.objects import from_objects
from bulkfence.formats.io.streams import Content, blocks, checksum
from bulkfence.formats.names import NameMatcher, unmatched
from bulkfence.formats.paths import Members, SchemaMatch, record_members
from bulkfence.formats.registry import FormatSpec
from bulkfence.formats.rejects import make_rejects
from bulkfence.formats.shapes import plain, taken
from bulkfence.formats.source import Extent, Layout, Piece, Source, compression_of
from bulkfence.kernels.arrays import Int64s
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column
from bulkfence.tables.faults import Fault
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.types import Type


class Recoverable(NamedTuple):
    """Records as the columns of `wanted_fields`, whose rejects are to show them whole.

    Rejects that Python's objects cannot hold, as with a repeated key or a year past 9999, show only those columns.
    """

    rows: pa.RecordBatch
    record: Callable[[int], Mapping[str, Any]]
    """Decodes one of them as a mapping."""


Part: TypeAlias = pa.RecordBatch | Recoverable | list[Any] | int
"""Records as the columns of `wanted_fields`, or as mappings; or a number of records that were passed over."""
_SHOWN_AT_ONCE = 1024
_PARENT = Column("", Type("STRUCT"))


def typed_source(
    spec: FormatSpec, file: FileInfo, schema: pa.Schema, columns: Sequence[Column], parse_options: ParseOptions
) -> Source:
    """The layout of a file that has these fields."""
    names, renames = [column.name for column in columns], parse_options.map
    is_as_named = not renames and schema.names == names
    filled = tuple(names) if is_as_named else NameMatcher(columns, renames).match(schema.names, file.url)
    left_out, nested_in = unmatched(schema.names, filled), {}
    if renames:
        found = SchemaMatch(list(schema), record_members(names, renames), file.url)
        left_out = tuple(found.left_out)
        nested_in = {name: located.place for name, located in found.columns.items() if name not in filled}
    can_split = spec.can_split and (spec.is_internal or not compression_of(file))
    fields = (*filled, *nested_in)
    return Source(
        file,
        Layout(spec.name, fields=fields, left_out=left_out, is_text=False, can_split=can_split, nested_in=nested_in),
    )


def wanted_columns(source: Source, read_spec: ReadSpec) -> list[Column]:
    """The wanted columns that the source has."""
    fields = set(source.layout.fields)
    return [column for column in read_spec.columns if column.name in fields]


def wanted_fields(source: Source, read_spec: ReadSpec) -> tuple[list[Column], list[int]]:
    """The fields to read, as their columns, and their places in the source.

    One that only paths go into stands for a nameless column.
    """
    nested_in, wanted = source.layout.nested_in, wanted_columns(source, read_spec)
    places = {name: index for index, name in enumerate(source.layout.fields)}
    fields = {places[column.name]: column for column in wanted if column.name not in nested_in}
    for column in wanted:
        if column.name in nested_in:
            fields.setdefault(nested_in[column.name], _PARENT)
    return list(fields.values()), list(fields)


class TypedReader:
    """Reads a piece of a binary file from its decoded parts.

    A piece takes the parts of the file, such as row groups, that start in its range. So pieces always chain.
    """

    def __init__(
        self, content: Content, source: Source, piece: Piece, read_spec: ReadSpec, parts: Iterable[Part]
    ) -> None:
        self._content, self._source, self._read_spec, self._parts = content, source, read_spec, parts
        self._columns, self._varied = wanted_columns(source, read_spec), set[str]()
        self._names_months = needs_named_months(read_spec.parse_options)
        # A SerDe's batches come as it gives them, and a path's column is no field of its own.
        self._goes_by_name = bool(source.layout.nested_in or source.layout.serde_columns)
        end = source.file.size if piece.high is None else min(piece.high, source.file.size)
        self.extent = Extent(piece.low, end, is_last=end == source.file.size, stored_end=end)

    @functools.cached_property
    def _members(self) -> Members:
        return record_members(self._source.layout.present, self._read_spec.parse_options.map)

    def batches(self) -> Iterator[Batch]:
        extent = self.extent
        for part in self._parts:
            if isinstance(part, int):
                extent.records += part
                continue
            rows, record = part if isinstance(part, Recoverable) else (part, None)
            if len(rows):
                seqs = np.arange(extent.records, extent.records + len(rows))
                yield self._from_objects(rows, seqs) if isinstance(rows, list) else self._from_arrow(rows, seqs, record)
                extent.records += len(rows)
        if self._read_spec.checksums:
            if self._source.is_stream:
                extent.end = sum(map(len, blocks(self._content, 0)))
            extent.checksum = checksum(self._content, extent.start, extent.end)

    def _from_arrow(self, raw: pa.RecordBatch, seqs: Int64s, record: Callable[[int], Any] | None) -> Batch:
        def origin(picked: Int64s) -> list[pa.Array]:
            arrays = [taken(values, pa.array(picked - seqs[0])) for values in raw.columns]
            if record and not any(map(has_repeated_keys, arrays)):
                with suppress(ValueError, OverflowError):
                    return self._origin_of_objects(picked, map(record, (picked - seqs[0]).tolist()))
            records = pa.record_batch(arrays, raw.schema.names) if arrays else raw.slice(0, len(picked))
            if self._goes_by_name:
                types = member_types(raw.schema.names, record_type(self._members, self._columns))
            else:
                types = [column.type for column in self._columns]
            return _origin(picked, lines_from_arrow(records, types, names_months=self._names_months))

        def show(index: int, rows: pa.Array) -> pa.Array:
            values = taken(fields[index], rows)
            if record and not has_repeated_keys(values):
                with suppress(ValueError, OverflowError):
                    return self._shown_from_objects(self._columns[index], record, rows.to_pylist())
            return shown_values(values, self._columns[index].type)

        fields, problems = raw.columns, {}
        if self._goes_by_name:
            found = ArrowValues(raw, self._members)
            fields = [found.columns.get(column.name, pa.nulls(len(raw))) for column in self._columns]
            problems = found.problems
            self._read_spec.leave_out(found.left_out)
        converted = [self._conform(values, column) for values, column in zip(fields, self._columns, strict=True)]
        batch = Batch(table_of([], [], len(raw)), seqs, origin, [], int(seqs[-1]) + 1)
        return _without_problems(fill(batch, self._columns, converted, show), seqs, problems)

    def _from_objects(self, rows: list[Any], seqs: Int64s) -> Batch:
        def origin(picked: Int64s) -> list[pa.Array]:
            return self._origin_of_objects(picked, (rows[index] for index in picked - seqs[0]))

        batch = Batch(table_of([], [], len(rows)), seqs, origin, [], int(seqs[-1]) + 1)
        return fill_from_objects(batch, rows, self._source, self._read_spec)

    def _origin_of_objects(self, seqs: Int64s, records: Iterable[Any]) -> list[pa.Array]:
        row = record_type(self._members, self._columns)
        return _origin(seqs, lines_from_objects(records, row, names_months=self._names_months))

    def _shown_from_objects(self, column: Column, record: Callable[[int], Any], rows: list[int | None]) -> pa.Array:
        members = record_members((each.name for each in self._columns), self._read_spec.parse_options.map)
        parts = (rows[first : first + _SHOWN_AT_ONCE] for first in range(0, len(rows), _SHOWN_AT_ONCE))
        found = (ObjectValues([None if row is None else record(row) for row in part], members) for part in parts)
        return _shown(value for values in found for value in values.of(column.name))

    def _as_dictionary(self, values: pa.Array, column: Column) -> pa.Array | None:
        """A text column as a dictionary, if it has few values and all of them fit."""
        if not pa.types.is_dictionary(values.type):
            values = plain(values)
            if column.name in self._varied or not pa.types.is_string(values.type):
                return None
            if not pa.types.is_dictionary((values := dictionary_if_few(values)).type):
                self._varied.add(column.name)
                return None
        entries, faults = conform(values.dictionary, column.type, self._read_spec)
        if faults is not None or entries.null_count:
            return None
        return pa.DictionaryArray.from_arrays(values.indices.cast(pa.int32()), entries, safe=False)

    def _require_no_spelling(self, column: Column) -> None:
        """Here a text fills a binary column with its own bytes, which --binary says that it does not mean."""
        if (binary := self._read_spec.parse_options.binary) in ("hex", "base64"):
            raise DataMismatch(
                f"{self._source.file.url}, column {column.name}: --binary holds only for text and JSON files. "
                f"Read the field as text with --fields, and decode it in a formula with from_{binary}."
            )

    def _conform(self, values: pa.Array, column: Column) -> Conformed:
        try:
            if self._read_spec.compact and column.type.is_text and (found := self._as_dictionary(values, column)):
                return found, None
            values = plain(values)
            if column.type.kind == "VARBINARY" and pa.types.is_string(values.type):
                self._require_no_spelling(column)
            is_json = column.type.is_nested and pa.types.is_string(values.type)
            return (from_json if is_json else conform)(values, column.type, self._read_spec.within(column.name))
        except (Incompatible, pa.ArrowNotImplementedError):
            raise DataMismatch(
                f"{self._source.file.url}, column {column.name}: the source has {values.type}, "
                f"which {column.type} cannot hold."
            ) from None


def _origin(seqs: Int64s, records: pa.Array) -> list[pa.Array]:
    """The ORIGIN columns of these records.

    A binary source has no lines or offsets to speak of. Its bad files are JSON Lines.
    """
    nothing, lengths = pa.nulls(len(seqs), pa.int64()), pc.binary_length(records).cast(pa.int64())
    return [pa.array(seqs), nothing, nothing, lengths, records, pa.repeat(b"\n", len(seqs))]


def fill_from_objects(batch: Batch, rows: list[Any], source: Source, read_spec: ReadSpec) -> Batch:
    """Give a batch its columns, from records that are mappings."""
    columns, seqs = wanted_columns(source, read_spec), batch.seqs
    # A SerDe's layout shows nothing of what it leaves out, which only matching all of the columns can tell.
    names = source.layout.present if source.layout.serde_columns else [column.name for column in columns]
    found = ObjectValues(rows, record_members(names, read_spec.parse_options.map))
    values = [found.of(column.name) for column in columns]
    if len(names) == len(source.layout.present):  # otherwise they may be columns that are not wanted
        read_spec.leave_out(found.left_out)
    converted = [
        from_objects(objects, column.type, read_spec.within(column.name))
        for objects, column in zip(values, columns, strict=True)
    ]

    def show(index: int, picked: pa.Array) -> pa.Array:
        return _shown(None if row is None else values[index][row] for row in picked.to_pylist())

    return _without_problems(fill(batch, columns, converted, show), seqs, found.problems)


def _shown(values: Iterable[Any]) -> pa.Array:
    return pa.array([value if value is None else str(value).encode(errors="replace") for value in values], pa.string())


def _without_problems(batch: Batch, seqs: Int64s, problems: Mapping[int, str]) -> Batch:
    """Reject the records in which a path cannot be followed. `problems` go by the places in `seqs`."""
    if problems:
        picked = np.isin(batch.seqs, seqs[list(problems)])
        messages = [
            problems[row].encode(errors="replace") for row in np.searchsorted(seqs, batch.seqs[picked]).tolist()
        ]
        batch.refuse(picked, Fault.BAD_RECORD, pa.array(messages, pa.string()))
    return batch


def fill(
    batch: Batch, columns: Sequence[Column], converted: list[Conformed], show: Callable[[int, pa.Array], pa.Array]
) -> Batch:
    """Give a batch these columns, and reject each row for its first fault.

    `show` gives, as text, what a column held in some rows before it was converted.
    """
    batch.rows = table_of([values for values, _ in converted], columns, len(batch.seqs))
    rows = np.arange(len(batch.seqs))
    for index, (_, all_faults) in enumerate(converted):
        if all_faults is not None and (faults := all_faults[rows]).any():
            bad = faults != 0
            shown = show(index, pa.array(rows[bad], mask=faults[bad] == Fault.BAD_ENCODING))
            culprits = np.full(len(shown), index)
            batch.remove(bad, make_rejects(batch.origin(batch.seqs[bad]), faults[bad], culprits, shown, columns))
            rows = rows[~bad]
    return batch


def places_in(piece: Piece, file: FileInfo, weights: Sequence[float]) -> list[int]:
    """Which of a file's parts a piece takes, when the file is shared out by the parts' weights."""
    ends = np.cumsum(weights, dtype=float)
    starts = ((ends - weights) / ends[-1] * file.size).astype(np.int64) if len(ends) else ends
    numbers: list[int] = np.flatnonzero((starts >= piece.low) & (starts < (piece.high or file.size))).tolist()
    return numbers


def without_columns(rows: int) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(rows)], names=[""]).select([])


def renamed(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    return pa.schema(field.with_name(name) for field, name in zip(schema, names, strict=True))
