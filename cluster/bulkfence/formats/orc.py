"""ORC, read and written by pyarrow."""

import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import orc

from bulkfence.formats.batch import Reader, Want
from bulkfence.formats.source import Piece, Source
from bulkfence.formats.streams import Content, seekable
from bulkfence.formats.text_writer import cannot_write
from bulkfence.formats.typed import Part, TypedReader, places_in, typed_source, wanted_fields, without_columns
from bulkfence.storage import FileInfo
from bulkfence.tables.arrow import arrow_schema, arrow_type
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.filters import Filter
from bulkfence.tables.reading import Reading

_EXPANSION = 8
"""What a stripe's bytes are taken to grow by when read, since ORC does not record it."""
_CODECS = {"none": "uncompressed", "gzip": "zlib"}


def schema(content: Content, file: FileInfo) -> pa.Schema:
    return orc.ORCFile(seekable(content, file)).schema


def probe(content: Content, file: FileInfo, columns: Sequence[Column], reading: Reading) -> Source:
    names = schema(content, file).names
    known = {name.lower() for name in (*reading.map, *(column.name for column in columns))}
    if _are_placeholders(names) and known.isdisjoint(names):
        by_position = [_field_name(column, reading) for column in columns]
        names = [*by_position[: len(names)], *names[len(columns) :]]
    return typed_source("orc", file, names, columns, reading)


def _are_placeholders(names: Sequence[str]) -> bool:
    """Hive before 2.0 wrote _col0, _col1 and so on for the columns' names, and means them by position."""
    return all(re.fullmatch(r"_col\d+", name) for name in names)


def _field_name(column: Column, reading: Reading) -> str:
    """What a field must be called to fill the column."""
    return next((field for field, target in reading.map.items() if target.lower() == column.name.lower()), column.name)


def reader(content: Content, source: Source, piece: Piece, want: Want) -> Reader:
    return TypedReader(content, source, piece, want, _parts(content, source, piece, want))


def _parts(content: Content, source: Source, piece: Piece, want: Want) -> Iterator[Part]:
    file = orc.ORCFile(seekable(content, source.file))
    columns, places = wanted_fields(source, want)
    names = {column.name: file.schema.names[place] for column, place in zip(columns, places, strict=True)}
    # A bad file has these names, and is JSON, where nothing goes by position.
    shown = [_field_name(column, want.reading) for column in columns] if _are_placeholders(file.schema.names) else None
    row_bytes = max(_EXPANSION * source.file.size // max(file.nrows, 1), 8 * len(columns), 1)
    rows = max(want.batch_bytes // row_bytes, 1)

    def batches(stripe: int, fields: list[str]) -> Iterator[pa.RecordBatch]:
        # pyarrow reads a name with a dot as a path into a struct.
        chosen = None if any("." in name for name in fields) else fields or file.schema.names[:1]
        for batch in file.iter_batches(rows, [stripe], chosen):
            yield batch.select(fields) if fields else without_columns(len(batch))

    filter_ = want.filter if want.filter and _can_test_first(want.filter, file.schema, names) else None
    for stripe in places_in(piece, source.file, [1] * file.nstripes):
        if filter_:
            passed, tested = 0, [column.name for column in filter_.columns]
            for batch in batches(stripe, [names[name] for name in tested]):
                if pc.any(filter_.keeps(pa.table(batch.rename_columns(tested)))).as_py():
                    break
                passed += len(batch)
            else:
                yield passed
                continue
        for batch in batches(stripe, list(names.values())):
            yield batch.rename_columns(shown) if shown else batch


def _can_test_first(filter_: Filter, found: pa.Schema, names: dict[str, str]) -> bool:
    """pyarrow does not show ORC's statistics. So a stripe is ruled out by reading only the filter's columns."""
    return 0 < len(filter_.columns) < len(names) and all(
        column.name in names and found.field(names[column.name]).type == arrow_type(column.type)
        for column in filter_.columns
    )


def write(path: str, tables: Iterable[pa.Table], table: Table) -> None:
    columns = table.stored_columns
    with orc.ORCWriter(
        path, compression=_CODECS.get(table.codec, table.codec), dictionary_key_size_threshold=0.5
    ) as writer:
        for rows in tables:
            for values, column in zip(rows.columns, columns, strict=True):
                for chunk in values.chunks:
                    _require_readable_times(chunk, column)
            writer.write(rows.cast(arrow_schema(columns)))


def _require_readable_times(values: pa.Array, column: Column) -> None:
    if pa.types.is_timestamp(values.type):
        try:
            values.cast(pa.timestamp("ns", values.type.tz))
        except pa.ArrowInvalid:
            cannot_write(f"column {column.name}", "timestamps in ORC can be read back only from 1677 to 2262")
    elif pa.types.is_struct(values.type):
        for field in values.flatten():
            _require_readable_times(field, column)
    elif pa.types.is_nested(values.type):
        _require_readable_times(values.values, column)
