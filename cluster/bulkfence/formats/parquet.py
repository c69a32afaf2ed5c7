"""Parquet, read by pyarrow."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from bulkfence.formats.base import FindsColumns, WritesFiles
from bulkfence.formats.batch import Reader, ReadSpec
from bulkfence.formats.binary.decoded_size import LEEWAY, row_sizes, sliced_to_fit
from bulkfence.formats.binary.int96 import in_microseconds, in_utc, instant_leaves, meant_schema, with_nanoseconds
from bulkfence.formats.binary.julian import as_gregorian, julian_leaves
from bulkfence.formats.binary.leaves import leaf_fields, leaf_kinds, with_leaves
from bulkfence.formats.binary.parquet_chunks import (
    has_dictionary,
    has_misordered_statistics,
    is_small_dictionary,
    shares_bytes,
    spans_of,
)
from bulkfence.formats.binary.parquet_writer import write_parquet
from bulkfence.formats.binary.steps import FIRST_STEP_ROWS, step_rows, with_stepped_columns
from bulkfence.formats.convert.named_months import needs_named_months, with_named_months
from bulkfence.formats.convert.typed import (
    Part,
    TypedReader,
    places_in,
    renamed,
    typed_source,
    wanted_fields,
    without_columns,
)
from bulkfence.formats.io.shared_cache import SharedCache
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.io.streams import Content, seekable
from bulkfence.formats.mapped_fields import as_in_table, places_of
from bulkfence.formats.nested_fields import matched_by_id, stored_id
from bulkfence.formats.source import Layout, Piece, Source
from bulkfence.formats.text.writer import field_columns, field_names
from bulkfence.sizes import KIB, MIB
from bulkfence.storage import FileInfo, is_local
from bulkfence.storage.ahead import drawn_ahead
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.bounds import Bounds, usable
from bulkfence.tables.column_mapping import ColumnMapping
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.parse_options import ParseOptions

_FETCHED_WHOLE = 64 * MIB
_LEAST_VALUE_BYTES = 4
_STEP_GROWTH = 16
_MANY_VALUES = 1 << 18
"""From about here on, it takes less time to read a chunk's dictionary twice than to read its values in steps."""
_TEXTS = {pa.string(), pa.large_string(), pa.string_view()}
_footers = SharedCache[FileInfo, pq.FileMetaData](size=4)


def _open(content: Content, file: FileInfo, int96_unit: str = "us", **options: Any) -> pq.ParquetFile:
    """Each split of a file opens it again, so the last footers are kept."""
    footer = _footers.get(file)
    opened = pq.ParquetFile(
        seekable(content, file),
        metadata=footer,
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
        pre_buffer=False,
        **options,
    )
    if footer is None:
        _footers.put(file, opened.metadata)
    return opened


class Parquet(FindsColumns, WritesFiles):
    def detect_layout(
        self, content: Content, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions
    ) -> Source:
        fields = self.find_columns(content, file, parse_options)
        if parse_options.column_mapping:
            return _mapped_source(file, fields, columns, parse_options.column_mapping)
        ids = [stored_id(field) for field in fields]
        if None in ids and parse_options.mapped_ids:
            known = parse_options.field_ids | parse_options.mapped_ids
            ids = [known.get(name, -place) for place, name in enumerate(fields.names, 1)]
        if None in ids or not parse_options.field_ids:
            return typed_source(self.spec, file, fields, columns, parse_options)
        names = {number: name for name, number in parse_options.field_ids.items()}
        current_names = [names.get(number or 0, f"with the id {number}") for number in ids]
        source = typed_source(self.spec, file, renamed(fields, current_names), columns, parse_options)
        dropped = {name for name, number in zip(current_names, ids, strict=True) if number in parse_options.dropped_ids}
        left_out = tuple(name for name in source.layout.left_out if name not in dropped)
        return replace(source, layout=replace(source.layout, left_out=left_out))

    def reader(self, content: Content, source: Source, piece: Piece, read_spec: ReadSpec) -> Reader:
        return TypedReader(content, source, piece, read_spec, _parts(content, source, piece, read_spec))

    def find_columns(self, content: Content, file: FileInfo, parse_options: ParseOptions) -> pa.Schema:
        return meant_schema(_open(content, file))

    def write(self, path: str, tables: Iterable[pa.Table], table: Table) -> None:
        names = field_names(table)
        write_parquet(path, (rows.rename_columns(names) for rows in tables), field_columns(table), table.codec)


@dataclass(frozen=True)
class StoredField:
    """One of Arrow's columns of a file."""

    name: str
    type: pa.DataType
    leaves: dict[int, pa.DataType]
    """Parquet's columns for it, by number."""

    @property
    def first_leaf(self) -> int:
        return min(self.leaves.keys())


def schema_of(content: Content, file: FileInfo) -> pa.Schema:
    return _open(content, file).schema_arrow


def footer_and_fields(content: Content, file: FileInfo) -> tuple[pq.FileMetaData, list[StoredField]]:
    opened = _open(content, file)
    return opened.metadata, _fields(opened.schema_arrow)


def numbered_batches(
    content: Content, info: FileInfo, piece: Piece, places: Sequence[int], read_spec: ReadSpec
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """A piece's fields at these places. Each batch comes with the number of the file's rows before it."""
    file = _open(content, info)
    metadata, all_fields = file.metadata, _fields(file.schema_arrow)
    fields = [all_fields[place] for place in places]
    counts = (metadata.row_group(number).num_rows for number in range(metadata.num_row_groups))
    firsts = list(itertools.accumulate(counts, initial=0))
    groups = _groups_of(metadata, info, piece)
    readers = _row_groups(content, info, file, groups, fields, read_spec)
    for number, group in groups.items():
        first = firsts[number]
        if not fields:
            yield first, without_columns(group.num_rows)
            continue
        for batch in next(readers).batches():
            for part in sliced_to_fit(batch, read_spec.batch_bytes):
                yield first, part
                first += len(part)


def rows_before(content: Content, file: FileInfo, piece: Piece) -> int:
    """How many of a file's rows precede those of the piece."""
    metadata = _open(content, file).metadata
    first = min(_groups_of(metadata, file, piece), default=0)
    return sum(metadata.row_group(number).num_rows for number in range(first))


def _groups_of(metadata: pq.FileMetaData, file: FileInfo, piece: Piece) -> dict[int, pq.RowGroupMetaData]:
    """By number, the row groups of a piece. They go by size and not by offset, since some writers get offsets wrong."""
    groups = {number: metadata.row_group(number) for number in range(metadata.num_row_groups)}
    if not piece.low and piece.high is None:
        return groups
    sizes = [group.total_byte_size + 1 for group in groups.values()]
    return {number: groups[number] for number in places_in(piece, file, sizes)}


def _parts(content: Content, source: Source, piece: Piece, read_spec: ReadSpec) -> Iterator[Part]:
    file = _open(content, source.file)
    metadata, all_fields = file.metadata, _fields(file.schema_arrow)
    columns, places = wanted_fields(source, read_spec)
    fields = [all_fields[place] for place in places]
    groups = _groups_of(metadata, source.file, piece)
    kept = [True] * len(groups)
    if read_spec.filter:
        # Statistics of another type, such as numbers kept as text, would order differently.
        bounded = {
            column.name: field.first_leaf
            for column, field in zip(columns, fields, strict=True)
            if column in read_spec.filter.bounded
            and field.type == arrow_type(column.type)
            and not julian_leaves(metadata, field.leaves)
            and not has_misordered_statistics(metadata, field.first_leaf)
        }
        kept = read_spec.filter.may_match([_bounds(group, bounded) for group in groups.values()])

    if read_spec.sought_records is not None:
        edges = np.cumsum([0, *(group.num_rows for group in groups.values())])
        kept = (np.diff(np.searchsorted(read_spec.sought_records, edges)) * kept > 0).tolist()

    instants = instant_leaves(metadata) if read_spec.parse_options.timezone else set()
    names_months = needs_named_months(read_spec.parse_options)
    units = {leaf.unit for field in fields for leaf in field.leaves.values() if pa.types.is_timestamp(leaf)}
    readers = _row_groups(content, source.file, file, itertools.compress(groups, kept), fields, read_spec)
    for group, keep in zip(groups.values(), kept, strict=True):
        if not keep or not fields:
            yield without_columns(group.num_rows) if keep else group.num_rows
            continue
        for batch in next(readers).batches():
            for part in sliced_to_fit(batch, read_spec.batch_bytes):
                spelled = _in_utc(part, fields, columns, instants) if instants else part
                if "ns" in units and read_spec.drops_nanoseconds:
                    spelled = in_microseconds(spelled)
                if names_months:
                    spelled = _for_patterns(spelled, fields, columns)
                if mapping := read_spec.parse_options.column_mapping:
                    spelled = _with_mapped_fields(spelled, columns, mapping)
                yield _with_fields_by_id(spelled, columns, read_spec) if read_spec.nested_fields else spelled


def _in_utc(
    batch: pa.RecordBatch, fields: Sequence[StoredField], columns: Sequence[Column], instants: set[int]
) -> pa.RecordBatch:
    """The batch, with a zone on these columns of the file wherever --timezone would otherwise give them its own."""
    marks = (
        leaf in instants and kind in ("TIMESTAMPTZ", None)
        for field, column in zip(fields, columns, strict=True)
        for leaf, kind in zip(field.leaves, leaf_kinds(field.type, column.type), strict=True)
    )
    return in_utc(batch, marks)


def _for_patterns(batch: pa.RecordBatch, fields: Sequence[StoredField], columns: Sequence[Column]) -> pa.RecordBatch:
    """The batch, with named months in the times that `with_nanoseconds` has made text."""
    for index, (values, field, column) in enumerate(zip(batch.columns, fields, columns, strict=True)):
        if column.type.is_temporal and pa.types.is_timestamp(field.type) and pa.types.is_string(values.type):
            batch = batch.set_column(index, batch.schema.names[index], with_named_months(values))
    return batch


def _row_groups(
    content: Content,
    info: FileInfo,
    file: pq.ParquetFile,
    numbers: Iterable[int],
    fields: list[StoredField],
    read_spec: ReadSpec,
) -> Iterator["_RowGroup"]:
    """From S3, the next ones are fetched while one is read."""
    groups = (_RowGroup(content, info, file, number, fields, read_spec) for number in numbers)
    return drawn_ahead(groups, lambda group: group.stored_bytes, 0 if is_local(info.url) else read_spec.batch_bytes)


class _RowGroup:
    """Reads some fields of a row group, in batches that are sized by what they take once decoded."""

    def __init__(
        self,
        content: Content,
        info: FileInfo,
        file: pq.ParquetFile,
        number: int,
        fields: list[StoredField],
        read_spec: ReadSpec,
    ) -> None:
        self._content, self._info, self._file = content, info, file
        self._number, self._fields, self._read_spec = number, fields, read_spec
        group = file.metadata.row_group(number)
        self._chunks = {leaf: group.column(leaf) for field in fields for leaf in field.leaves}
        size = sum(chunk.total_uncompressed_size for chunk in self._chunks.values())
        least_size = sum(chunk.num_values * self._value_bytes(leaf) for leaf, chunk in self._chunks.items())
        self._rows = group.num_rows
        self._batch_rows = max(read_spec.batch_bytes * self._rows // max(size, least_size, 1), 1)
        # A small row group comes from S3 in a few requests; a large one is streamed, to bound memory.
        self._options: dict[str, Any] = {"buffer_size": MIB} if size >= _FETCHED_WHOLE else {}
        if not (self._options or is_local(info.url)) and isinstance(content, StoredContent):
            # pyarrow's own pre-buffering serves one reader only, and the columns may be shared among several.
            self._content = content.holding(spans_of(self._chunks.values()))
        self.stored_bytes: int = sum(chunk.total_compressed_size for chunk in self._chunks.values())
        self._may_reuse_file = not self._options and is_local(info.url)

    def batches(self) -> Iterator[pa.RecordBatch]:
        swelling = self._swelling_leaves()
        # A dictionary can be measured before it is decoded, and the Parquet writer takes it as it is.
        coded = {
            leaf
            for field in self._fields
            for leaf, type_ in field.leaves.items()
            if (leaf in swelling or (self._read_spec.compact and field.type in _TEXTS))
            and type_ in _TEXTS
            and is_small_dictionary(self._chunks[leaf])
        }
        unsized = {leaf for leaf in swelling - coded if not self._has_only_short_entries(leaf)}
        stepped = [place for place, field in enumerate(self._fields) if field.leaves.keys() & unsized]
        batches = self._whole_batches([place for place in range(len(self._fields)) if place not in stepped], coded)
        if not stepped:
            return batches
        return with_stepped_columns(
            batches, self._steps(stepped), places=stepped, batch_bytes=self._read_spec.batch_bytes
        )

    def _swelling_leaves(self) -> set[int]:
        """Those that may decode to far more than a batch holds, however little they take in the file."""
        sharing = {
            leaf: self._chunks[leaf]
            for field in self._fields
            for leaf, type_ in field.leaves.items()
            if shares_bytes(self._chunks[leaf]) and not pa.types.is_dictionary(type_)
        }
        most_bytes = sum(chunk.num_values * chunk.total_uncompressed_size for chunk in sharing.values())
        return set(sharing) if most_bytes > LEEWAY * self._read_spec.batch_bytes else set()

    def _has_only_short_entries(self, leaf: int) -> bool:
        """Whether a look at a large chunk's dictionary shows that a batch could take its longest entry for each value."""
        chunk = self._chunks[leaf]
        if chunk.num_values < _MANY_VALUES or not has_dictionary(chunk) or not is_local(self._info.url):
            return False
        file = _open(self._content, self._info, read_dictionary=[leaf], buffer_size=64 * KIB)
        values = next(file.reader.iter_batches(1, [self._number], [leaf], False)).column(0)
        while pa.types.is_nested(values.type):
            values = values.field(0) if pa.types.is_struct(values.type) else values.values
        # Any value brings the whole dictionary with it, but a first row may have none.
        if not pa.types.is_dictionary(values.type) or not len(values.dictionary):
            return False
        most_bytes = int(row_sizes(values.dictionary).max()) * chunk.num_values
        return bool(most_bytes * min(self._batch_rows / self._rows, 1) <= LEEWAY * self._read_spec.batch_bytes)

    def _whole_batches(self, places: list[int], coded: set[int]) -> Iterator[pa.RecordBatch]:
        file = self._file if self._may_reuse_file and not coded else self._reopen(read_dictionary=coded)
        batches = self._read(file, places, self._batch_rows)
        old_times = [
            place
            for place in places
            if pa.types.is_timestamp(self._fields[place].type)
            and self._chunks[self._fields[place].first_leaf].physical_type == "INT96"
            and not julian_leaves(file.metadata, self._fields[place].leaves)  # Spark has no nanoseconds
        ]
        if not old_times or self._read_spec.drops_nanoseconds:
            return batches
        nanos = self._read(self._reopen(int96_unit="ns"), old_times, self._batch_rows)
        indices = [places.index(place) for place in old_times]
        return (with_nanoseconds(*pair, indices) for pair in zip(batches, nanos, strict=True))

    def _steps(self, places: list[int]) -> Iterator[pa.RecordBatch]:
        file = self._reopen()
        for step in self._read(file, places, FIRST_STEP_ROWS):
            # Arrow looks the batch size up anew for each batch.
            file.reader.set_batch_size(min(step_rows(step, self._read_spec.batch_bytes), _STEP_GROWTH * len(step)))
            yield step

    def _read(self, file: pq.ParquetFile, places: list[int], rows: int) -> Iterator[pa.RecordBatch]:
        batches: Iterator[pa.RecordBatch] = file.reader.iter_batches(rows, [self._number], self._leaves(places), False)
        types = {leaf: type_ for place in places for leaf, type_ in self._fields[place].leaves.items()}
        if not (julian := julian_leaves(file.metadata, types)):
            return batches
        zone = file.metadata.metadata.get(b"org.apache.spark.timeZone", b"UTC").decode()

        def rebased(batch: pa.RecordBatch) -> pa.RecordBatch:
            leaves = iter(types)
            arrays = [
                with_leaves(values, lambda leaf: as_gregorian(leaf, zone) if next(leaves) in julian else leaf)
                for values in batch.columns
            ]
            return pa.record_batch(arrays, batch.schema.names)

        return map(rebased, batches)

    def _reopen(self, **options: Any) -> pq.ParquetFile:
        return _open(self._content, self._info, **self._options, **options)

    def _leaves(self, places: list[int]) -> list[int]:
        return [leaf for place in places for leaf in self._fields[place].leaves]

    def _value_bytes(self, leaf: int) -> int:
        if self._chunks[leaf].physical_type != "FIXED_LEN_BYTE_ARRAY":
            return _LEAST_VALUE_BYTES
        return int(self._file.metadata.schema.column(leaf).length)


def _mapped_source(file: FileInfo, stored: pa.Schema, columns: Sequence[Column], mapping: ColumnMapping) -> Source:
    """The layout of a Delta table's file. A field that the mapping lacks was dropped, so it is not left out."""
    names = {place: name for name, place in places_of(mapping.columns, list(stored), mapping.by).items()}
    wanted = {column.name for column in columns}
    fields = tuple(name if (name := names.get(place)) in wanted else None for place in range(len(stored)))
    left_out = tuple(name for name in names.values() if name not in wanted)
    return Source(file, Layout("parquet", fields=fields, left_out=left_out, is_text=False, can_split=True))


def _with_mapped_fields(batch: pa.RecordBatch, columns: Sequence[Column], mapping: ColumnMapping) -> pa.RecordBatch:
    mapped = mapping.by_name()
    arrays = [
        as_in_table(values, arrow_type(column.type), mapped[column.name], mapping.by)
        for values, column in zip(batch.columns, columns, strict=True)
    ]
    return pa.record_batch(arrays, [column.name for column in columns])


def _with_fields_by_id(batch: pa.RecordBatch, columns: Sequence[Column], read_spec: ReadSpec) -> pa.RecordBatch:
    for index, column in enumerate(columns):
        if field := read_spec.nested_fields.get(column.name):
            batch = batch.set_column(index, column.name, matched_by_id(batch.column(index), field))
    return batch


def _fields(found: pa.Schema) -> list[StoredField]:
    fields, first_leaf = [], 0
    for field in found:
        fields.append(
            StoredField(field.name, field.type, dict(enumerate((leaf.type for leaf in leaf_fields(field)), first_leaf)))
        )
        first_leaf += len(fields[-1].leaves)
    return fields


def _bounds(group: pq.RowGroupMetaData, leaves: dict[str, int]) -> dict[str, Bounds]:
    bounds = {}
    for name, leaf in leaves.items():
        statistics = group.column(leaf).statistics
        if statistics is not None and statistics.has_min_max:
            with suppress(ValueError, OverflowError):  # cut in mid-character, or past Python's dates
                bounds[name] = usable(statistics.min, statistics.max)
    return bounds
