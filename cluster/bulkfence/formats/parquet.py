"""Parquet, read by pyarrow."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bulkfence.formats.batch import Reader, Want
from bulkfence.formats.json_text import to_text
from bulkfence.formats.nested_fields import matched_by_id, stored_id
from bulkfence.formats.parquet_writer import write_parquet
from bulkfence.formats.source import Piece, Source
from bulkfence.formats.streams import Content, seekable
from bulkfence.formats.typed import Part, TypedReader, places_in, typed_source, wanted_fields, without_columns
from bulkfence.sizes import MIB
from bulkfence.storage import FileInfo, is_local
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.bounds import Bounds, usable
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.reading import Reading

_FETCHED_WHOLE = 64 * MIB
_FOOTERS_KEPT = 4
_footers: dict[FileInfo, pq.FileMetaData] = {}


def _open(content: Content, file: FileInfo, int96_unit: str = "us", **options: Any) -> pq.ParquetFile:
    """Each split of a file opens it again, so the last footers are kept."""
    opened = pq.ParquetFile(
        seekable(content, file),
        metadata=_footers.get(file),
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
        **{"pre_buffer": False, **options},
    )
    _footers[file] = opened.metadata
    for old in list(_footers)[:-_FOOTERS_KEPT]:
        _footers.pop(old, None)
    return opened


def schema(content: Content, file: FileInfo) -> pa.Schema:
    return _open(content, file).schema_arrow


def probe(content: Content, file: FileInfo, columns: Sequence[Column], reading: Reading) -> Source:
    fields = schema(content, file)
    ids = [stored_id(field) for field in fields]
    if None in ids and reading.mapped_ids:
        known = reading.field_ids | reading.mapped_ids
        ids = [known.get(name, -place) for place, name in enumerate(fields.names, 1)]
    if None in ids or not reading.field_ids:
        return typed_source("parquet", file, fields.names, columns, reading)
    names = {number: name for name, number in reading.field_ids.items()}
    current_names = [names.get(number or 0, f"with the id {number}") for number in ids]
    return typed_source("parquet", file, current_names, columns, reading)


def reader(content: Content, source: Source, piece: Piece, want: Want) -> Reader:
    return TypedReader(content, source, piece, want, _parts(content, source, piece, want))


def write(path: str, tables: Iterable[pa.Table], table: Table) -> None:
    write_parquet(path, tables, table.stored_columns, table.codec)


def _parts(content: Content, source: Source, piece: Piece, want: Want) -> Iterator[Part]:
    file = _open(content, source.file)
    metadata, fields = file.metadata, file.schema_arrow
    columns, places = wanted_fields(source, want)
    all_leaves = _leaves(fields)
    leaves = [all_leaves[place] for place in places]
    types = [fields.field(place).type for place in places]
    # By size and not by offset, since some writers get their offsets wrong.
    sizes = [metadata.row_group(number).total_byte_size + 1 for number in range(metadata.num_row_groups)]
    groups = {number: metadata.row_group(number) for number in places_in(piece, source.file, sizes)}
    kept = [True] * len(groups)
    if want.filter:
        # Statistics of another type, such as numbers kept as text, would order differently.
        fields_read = zip(columns, leaves, types, strict=True)
        bounded = {
            each.name: own[0]
            for each, own, type_ in fields_read
            if each in want.filter.bounded and type_ == arrow_type(each.type)
        }
        kept = want.filter.may_match([_bounds(group, bounded) for group in groups.values()])
    flat = {index: leaves[index][0] for index, type_ in enumerate(types) if not pa.types.is_nested(type_)}
    old_times = {index: leaf for index, leaf in flat.items() if metadata.schema.column(leaf).physical_type == "INT96"}
    texts = [leaf for index, leaf in flat.items() if want.compact and pa.types.is_string(types[index])]
    wanted = [leaf for own in leaves for leaf in own]

    for (number, group), keep in zip(groups.items(), kept, strict=True):
        if not keep or not wanted:
            yield without_columns(group.num_rows) if keep else group.num_rows
            continue
        size = sum(group.column(leaf).total_uncompressed_size for leaf in wanted)
        rows = max(want.batch_bytes * group.num_rows // max(size, 4 * len(wanted) * group.num_rows, 1), 1)
        # A small row group comes from S3 in a few requests; a large one is streamed, to bound memory.
        options: dict[str, Any] = (
            {"buffer_size": MIB}
            if size >= _FETCHED_WHOLE
            else {}
            if is_local(source.file.url)
            else {"pre_buffer": True}
        )
        if coded := [leaf for leaf in texts if _is_small_dictionary(group.column(leaf))]:
            options["read_dictionary"] = coded
        opened = _open(content, source.file, **options) if options else file
        batches = opened.reader.iter_batches(rows, [number], wanted, False)
        if old_times:
            nanos = _open(content, source.file, "ns").reader.iter_batches(
                rows, [number], list(old_times.values()), False
            )
            batches = (_with_nanoseconds(*pair, list(old_times)) for pair in zip(batches, nanos, strict=True))
        for batch in batches:
            yield _with_fields_by_id(batch, columns, want) if want.nested_fields else batch


def _with_fields_by_id(batch: pa.RecordBatch, columns: Sequence[Column], want: Want) -> pa.RecordBatch:
    for index, column in enumerate(columns):
        if field := want.nested_fields.get(column.name):
            batch = batch.set_column(index, column.name, matched_by_id(batch.column(index), field))
    return batch


def _leaves(fields: pa.Schema) -> list[range]:
    """Parquet's columns for each of Arrow's."""

    def count(type_: pa.DataType) -> int:
        type_ = getattr(type_, "storage_type", type_)
        return sum(count(type_.field(index).type) for index in range(type_.num_fields)) or 1

    ends = np.cumsum([0, *(count(field.type) for field in fields)]).tolist()
    return [range(start, end) for start, end in itertools.pairwise(ends)]


def _is_small_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    """Such text can go to the writer as it is stored. pyarrow cannot read the delta encodings that way."""
    is_coded = chunk.has_dictionary_page and not any("DELTA" in encoding for encoding in chunk.encodings)
    return bool(is_coded and chunk.total_uncompressed_size < 3 * chunk.num_values)


def _bounds(group: pq.RowGroupMetaData, leaves: dict[str, int]) -> dict[str, Bounds]:
    bounds = {}
    for name, leaf in leaves.items():
        statistics = group.column(leaf).statistics
        if statistics is not None and statistics.has_min_max:
            with suppress(ValueError, OverflowError):  # cut in mid-character, or past Python's dates
                bounds[name] = usable(statistics.min, statistics.max)
    return bounds


def _with_nanoseconds(batch: pa.RecordBatch, nanos: pa.RecordBatch, indices: list[int]) -> pa.RecordBatch:
    """INT96 read as microseconds drops digits unasked, and read as nanoseconds it wraps after 2262.

    Together they tell the truth. A column with such digits goes on as text, for the converters to judge.
    """
    for index, exact in zip(indices, nanos.columns, strict=True):
        micros = batch.column(index)
        rest = pc.subtract(exact.view(pa.int64()), pc.multiply(micros.view(pa.int64()), 1000))
        if pc.any(pc.not_equal(rest, 0)).as_py():
            digits = pc.utf8_lpad(rest.cast(pa.string()), 3, "0")
            batch = batch.set_column(
                index, batch.schema.names[index], pc.binary_join_element_wise(to_text(micros), digits, "")
            )
    return batch
