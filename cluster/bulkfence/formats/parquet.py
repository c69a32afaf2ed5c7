"""Parquet, read by pyarrow."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bulkfence.formats.batch import Reader, Want
from bulkfence.formats.json_text import to_text
from bulkfence.formats.source import Piece, Source
from bulkfence.formats.streams import Content, seekable
from bulkfence.formats.typed import TypedReader, typed_source, wanted_fields
from bulkfence.sizes import MIB
from bulkfence.storage import FileInfo, is_local
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.definition import Column
from bulkfence.tables.reading import Reading

_FETCHED_WHOLE = 64 * MIB


def _open(content: Content, file: FileInfo, int96_unit: str = "us", **options: Any) -> pq.ParquetFile:
    options.setdefault("pre_buffer", False)
    return pq.ParquetFile(
        seekable(content, file),
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
        **options,
    )


def schema(content: Content, file: FileInfo) -> pa.Schema:
    return _open(content, file).schema_arrow


def probe(content: Content, file: FileInfo, columns: Sequence[Column], reading: Reading) -> Source:
    return typed_source("parquet", file, schema(content, file).names, columns, reading)


def reader(content: Content, source: Source, piece: Piece, want: Want) -> Reader:
    return TypedReader(content, source, piece, want, _parts(content, source, piece, want))


def _parts(content: Content, source: Source, piece: Piece, want: Want) -> Iterator[pa.RecordBatch | int]:
    file = _open(content, source.file)
    metadata, fields = file.metadata, file.schema_arrow
    leaves = _leaves(fields)
    columns, places = wanted_fields(source, want)
    numbers = _groups_in(metadata, piece, source.file.size)
    groups = [metadata.row_group(number) for number in numbers]
    kept = [True] * len(groups)
    if want.filter:
        sharp = {
            column.name: leaves[place][0]
            for column, place in zip(columns, places, strict=True)
            if column in want.filter.bounded and _is_comparable(fields[place].type, column)
        }
        kept = want.filter.may_match([_bounds(group, sharp) for group in groups])
    wanted = [leaf for place in places for leaf in leaves[place]]
    old_times = [
        index
        for index, place in enumerate(places)
        if pa.types.is_timestamp(fields[place].type)
        and metadata.schema.column(leaves[place][0]).physical_type == "INT96"
    ]
    for number, group, keep in zip(numbers, groups, kept, strict=True):
        if not keep or not wanted:
            yield (group.num_rows if not keep else pa.record_batch([pa.nulls(group.num_rows)], names=[""]).select([]))
            continue
        size = sum(group.column(leaf).total_uncompressed_size for leaf in wanted)
        rows = max(want.batch_bytes * group.num_rows // max(size, 4 * len(wanted) * group.num_rows, 1), 1)
        # A small row group comes from S3 in a few requests; a large one is streamed, to bound memory.
        reading = {"pre_buffer": not is_local(source.file.url)} if size < _FETCHED_WHOLE else {"buffer_size": MIB}
        batches = _open(content, source.file, metadata=metadata, **reading).reader.iter_batches(
            rows, [number], wanted, False
        )
        if old_times:
            again = _open(content, source.file, "ns", metadata=metadata).reader
            nanos = again.iter_batches(rows, [number], [leaves[places[index]][0] for index in old_times], False)
            batches = (_with_nanoseconds(batch, old_times, exact) for batch, exact in zip(batches, nanos, strict=True))
        yield from batches


def _groups_in(metadata: pq.FileMetaData, piece: Piece, size: int) -> list[int]:
    """Row groups are placed by their sizes, since some writers get their offsets wrong."""
    weights = np.array(
        [metadata.row_group(number).total_byte_size + 1 for number in range(metadata.num_row_groups)], float
    )
    starts = ((np.cumsum(weights) - weights) / weights.sum() * size).astype(np.int64)
    numbers: list[int] = np.flatnonzero((starts >= piece.low) & (starts < (piece.high or size))).tolist()
    return numbers


def _leaves(fields: pa.Schema) -> list[range]:
    """Parquet's columns for each of Arrow's."""

    def count(type_: pa.DataType) -> int:
        type_ = getattr(type_, "storage_type", type_)
        return sum(count(type_.field(index).type) for index in range(type_.num_fields)) or 1

    ends = np.cumsum([0, *(count(field.type) for field in fields)]).tolist()
    return [range(start, end) for start, end in itertools.pairwise(ends)]


def _is_comparable(found: pa.DataType, column: Column) -> bool:
    """Statistics of another type, such as numbers kept as text, would order differently."""
    return bool(found == arrow_type(column.type))


def _bounds(group: pq.RowGroupMetaData, leaves: dict[str, int]) -> dict[str, tuple[Any, Any]]:
    bounds = {}
    for name, leaf in leaves.items():
        statistics = group.column(leaf).statistics
        if statistics is not None and statistics.has_min_max:
            with suppress(ValueError, OverflowError):  # cut in mid-character, or past Python's dates
                bounds[name] = statistics.min, statistics.max
    return bounds


def _with_nanoseconds(batch: pa.RecordBatch, indices: list[int], nanos: pa.RecordBatch) -> pa.RecordBatch:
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
