"""Writes a Parquet file, in row groups that suit its rows."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bulkfence.formats.binary.parquet_encodings import SAMPLE_ROWS, encodings_for
from bulkfence.formats.shapes import recast
from bulkfence.sizes import KIB, MIB
from bulkfence.tables.definition import Column

_ROW_GROUP_ROWS = 1 << 16
_ROW_GROUP_BYTES = 32 * MIB
_BYTES_PER_CHUNK = 96 * KIB  # each column of each row group has a fixed cost, for writers and readers
# Each small table that is held can keep glibc from reusing the large buffer that it was coded from.
_ROW_GROUP_DECODED_BYTES = 256 * MIB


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
    if len(first[0]) <= SAMPLE_ROWS:
        first += itertools.islice(groups, 1)
    encodings = encodings_for(first[0], columns, codec, is_all=len(first) == 1, is_portable=is_portable)
    with encodings.writer(path) as writer:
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


def _pruned(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column without its dictionary's unused entries.

    The writer stores a whole dictionary, and with it the values of rows that were deleted or went elsewhere.
    """
    if not pa.types.is_dictionary(values.type) or not values.num_chunks:
        return values
    entries = values.chunk(0).dictionary
    is_used = np.zeros(len(entries), bool)
    for indices in (chunk.indices for chunk in values.chunks):
        for start in range(0, len(indices), 2 * SAMPLE_ROWS):
            part = indices.slice(start, 2 * SAMPLE_ROWS)
            is_used[(part.drop_null() if part.null_count else part).to_numpy()] = True
            if is_used.all():
                return values
    codes = pa.concat_arrays([chunk.indices for chunk in values.chunks]).dictionary_encode()
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes.indices, entries.take(codes.dictionary), safe=False)])


def _recode(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = [
        values.dictionary_encode()
        if pa.types.is_dictionary(type_) and not pa.types.is_dictionary(values.type)
        else recast(values, type_)
        for values, type_ in zip(table.columns, schema.types, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)
