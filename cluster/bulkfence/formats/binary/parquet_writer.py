"""The tuned Parquet writer. Encodings are chosen for each column from the first rows of a file."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs
import pyarrow.parquet as pq

from bulkfence.formats.shapes import recast
from bulkfence.sizes import KIB, MIB
from bulkfence.tables.definition import Column

_SAMPLE_ROWS = 2048
_ROW_GROUP_ROWS = 1 << 16
_ROW_GROUP_BYTES = 32 * MIB
_BYTES_PER_CHUNK = 96 * KIB  # each column of each row group has a fixed cost, for writers and readers
# Each small table that is held can keep glibc from reusing the large buffer that it was coded from.
_ROW_GROUP_DECODED_BYTES = 256 * MIB
_PACKED = "DELTA_BINARY_PACKED"
_WORTH_IT = 0.95
"""The most that a column may take compressed, as a share of its packed size."""
_LOCAL = pyarrow.fs.LocalFileSystem()


def write_parquet(
    path: str,
    tables: Iterable[pa.Table],
    columns: Sequence[Column],
    codec: str = "zstd",
    is_portable: bool = False,
    room: int = 0,
) -> pq.FileMetaData:
    """Writes the tables as one local file, and returns its footer.

    There must be at least one table. They may differ in which columns are dictionaries.

    `is_portable` keeps to the encodings and pages that every Iceberg reader takes. With `room` for that many bytes, a
    wide table gets larger row groups.
    """
    groups = _row_groups(tables, max(_ROW_GROUP_BYTES, min(room, _BYTES_PER_CHUNK * len(columns))))
    first = list(itertools.islice(groups, 1))
    if len(first[0]) <= _SAMPLE_ROWS:
        first += itertools.islice(groups, 1)
    with _open(path, first[0], len(first) == 1, columns, codec, is_portable) as writer:
        for group in itertools.chain(_emptying(first), groups):
            writer.write_table(pa.Table.from_arrays(list(map(_pruned, group.columns)), schema=writer.schema))
            del group  # before the next is read
    return writer.writer.metadata


def _row_groups(tables: Iterable[pa.Table], most_bytes: int) -> Iterator[pa.Table]:
    """The tables joined into row groups, all with the types of the first."""
    schema, held, rows, size, decoded_size = None, [], 0, 0, 0
    for table in tables:
        schema = table.schema if schema is None else schema
        held.append(table if table.schema == schema else _recode(table, schema))
        rows, size = rows + len(table), size + table.get_total_buffer_size()
        decoded_size += _size_of_decoded_dictionaries(table)
        if rows >= _ROW_GROUP_ROWS or size >= most_bytes or decoded_size >= _ROW_GROUP_DECODED_BYTES:
            yield pa.concat_tables(_emptying(held)).unify_dictionaries()
            rows, size, decoded_size = 0, 0, 0
    if held:
        yield pa.concat_tables(held).unify_dictionaries()


def _size_of_decoded_dictionaries(table: pa.Table) -> int:
    """Roughly what the dictionary columns would take decoded, if each entry were used equally often."""
    coded = (chunk for column in table.columns if pa.types.is_dictionary(column.type) for chunk in column.chunks)
    return sum(
        len(chunk) * (entries := chunk.dictionary).get_total_buffer_size() // (len(entries) or 1) for chunk in coded
    )


def _emptying(tables: list[pa.Table]) -> Iterator[pa.Table]:
    """Hands the tables over one by one, so that the list keeps none alive."""
    while tables:
        yield tables.pop(0)


def _open(
    path: str, first: pa.Table, is_all: bool, columns: Sequence[Column], codec: str, is_portable: bool
) -> pq.ParquetWriter:
    """A writer whose encodings suit the first row group. `is_all` says that no other follows."""
    # The writer takes a name with a dot for a path into a nested column.
    named = [not column.type.is_nested and "." not in column.name for column in columns]
    # A small file's numbers and codes are only packed: to sample and compress them would take longer than all the rest.
    is_small = is_all and len(first) <= _SAMPLE_ROWS and all(named)
    dictionaries, encodings, codecs = [], {}, {}
    for column, values in itertools.compress(zip(columns, first.columns, strict=True), named):
        type_ = column.type
        is_integer = not (type_.holds_bytes or type_.is_float or type_.kind == "BOOLEAN" or type_.precision > 18)
        packs = is_integer and not is_portable
        is_coded = pa.types.is_dictionary(values.type)
        if not (is_small and (packs or (is_coded and values.chunk(0).dictionary.nbytes <= len(first)))):
            codecs[column.name] = codec
        if is_coded or (column.name in codecs and type_.kind != "BOOLEAN" and _repeats(values.slice(0, _SAMPLE_ROWS))):
            dictionaries.append(column.name)
        elif packs or (type_.holds_bytes and not is_portable):
            encodings[column.name] = _PACKED if packs else "DELTA_LENGTH_BYTE_ARRAY"
    fields = [field.with_nullable(column.nullable) for field, column in zip(first.schema, columns, strict=True)]
    schema = pa.schema(fields)

    def writer(sink: str | pa.NativeFile, is_by_column: bool) -> pq.ParquetWriter:
        return pq.ParquetWriter(
            sink,
            schema,
            _LOCAL if isinstance(sink, str) else None,
            compression=codecs if is_by_column else codec,
            compression_level=None if codec != "zstd" else dict.fromkeys(codecs, 1) if is_by_column else 1,
            use_dictionary=dictionaries,
            column_encoding=encodings or None,
            data_page_version="1.0" if is_portable else "2.0",
            store_decimal_as_integer=True,
            store_schema=False,  # readers would otherwise get our dictionaries and 64-bit decimals back
            write_batch_size=8192,
            max_rows_per_page=1 << 17,
        )

    if len(first) < _ROW_GROUP_ROWS or not all(named) or _PACKED not in encodings.values():
        return writer(path, is_small)
    # Packed numbers are often too random to compress, and the attempt is a tenth of the writer's time.
    with writer(pa.MockOutputStream(), False) as trial:
        trial.write_table(pa.Table.from_arrays(first.slice(0, 2 * _SAMPLE_ROWS).columns, schema=schema))
    for chunk in map(trial.writer.metadata.row_group(0).column, range(len(columns))):
        if _PACKED in chunk.encodings and chunk.total_compressed_size > _WORTH_IT * chunk.total_uncompressed_size:
            del codecs[chunk.path_in_schema]
    return writer(path, True)


def _pruned(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column without its dictionary's unused entries.

    The writer stores a whole dictionary, and with it the values of rows that were deleted or went elsewhere.
    """
    if not pa.types.is_dictionary(values.type) or not values.num_chunks:
        return values
    entries = values.chunk(0).dictionary
    is_used = np.zeros(len(entries), bool)
    for indices in (chunk.indices for chunk in values.chunks):
        for start in range(0, len(indices), 2 * _SAMPLE_ROWS):
            part = indices.slice(start, 2 * _SAMPLE_ROWS)
            is_used[(part.drop_null() if part.null_count else part).to_numpy()] = True
            if is_used.all():
                return values
    codes = pa.concat_arrays([chunk.indices for chunk in values.chunks]).dictionary_encode()
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes.indices, entries.take(codes.dictionary), safe=False)])


def _repeats(values: pa.ChunkedArray) -> bool:
    """Whether there are few enough distinct values for a dictionary to pay."""
    if pa.types.is_decimal64(values.type):
        values = pa.chunked_array([chunk.view(pa.int64()) for chunk in values.chunks], pa.int64())
    most = len(values) // 16
    # Most columns that do not repeat show it in their first few values.
    return all(len(pc.unique(part)) <= most for part in (values.slice(0, most + most // 2), values))


def _recode(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = [
        values.dictionary_encode()
        if pa.types.is_dictionary(type_) and not pa.types.is_dictionary(values.type)
        else recast(values, type_)
        for values, type_ in zip(table.columns, schema.types, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)
