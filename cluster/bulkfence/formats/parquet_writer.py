"""The tuned Parquet writer. Encodings are chosen for each column from the first rows of a file."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bulkfence.sizes import MIB
from bulkfence.tables.definition import Column

_SAMPLE_ROWS = 2048
_ROW_GROUP_ROWS = 1 << 16
_ROW_GROUP_BYTES = 32 * MIB


def write_parquet(
    path: str, tables: Iterable[pa.Table], columns: Sequence[Column], codec: str = "zstd", is_portable: bool = False
) -> pq.FileMetaData:
    """There must be at least one table. They may differ in which columns are dictionaries.

    `is_portable` keeps to the encodings and pages that every Iceberg reader takes.
    """
    writer, group, rows, size = None, [], 0, 0
    try:
        for table in tables:
            if writer is None:
                writer = _open(path, table, columns, codec, is_portable)
            group.append(table if table.schema.types == writer.schema.types else _recode(table, writer.schema))
            rows, size = rows + len(table), size + table.get_total_buffer_size()
            if rows >= _ROW_GROUP_ROWS or size >= _ROW_GROUP_BYTES:
                _write_group(writer, group)
                group, rows, size = [], 0, 0
        assert writer is not None
        if group:
            _write_group(writer, group)
    finally:
        if writer is not None:
            writer.close()
    return writer.writer.metadata


def _open(path: str, first: pa.Table, columns: Sequence[Column], codec: str, is_portable: bool) -> pq.ParquetWriter:
    dictionaries, encodings = [], {}
    for column, values in zip(columns, first.slice(0, _SAMPLE_ROWS).columns, strict=True):
        # The writer takes a name with a dot for a path into a nested column.
        if column.type.is_nested or column.type.kind == "BOOLEAN" or "." in column.name:
            continue
        if pa.types.is_dictionary(values.type) or _repeats(values):
            dictionaries.append(column.name)
        elif is_portable:
            continue
        elif column.type.holds_bytes:
            encodings[column.name] = "DELTA_LENGTH_BYTE_ARRAY"
        elif not column.type.is_float and column.type.precision <= 18:
            encodings[column.name] = "DELTA_BINARY_PACKED"
    fields = [field.with_nullable(column.nullable) for field, column in zip(first.schema, columns, strict=True)]
    return pq.ParquetWriter(
        path,
        pa.schema(fields),
        compression=codec,
        compression_level=1 if codec == "zstd" else None,
        use_dictionary=dictionaries,
        column_encoding=encodings or None,
        data_page_version="1.0" if is_portable else "2.0",
        store_decimal_as_integer=True,
        store_schema=False,  # readers would otherwise get our dictionaries and 64-bit decimals back
        write_batch_size=8192,
        max_rows_per_page=1 << 17,
    )


def _repeats(values: pa.ChunkedArray) -> bool:
    if pa.types.is_decimal64(values.type):
        values = pa.chunked_array([chunk.view(pa.int64()) for chunk in values.chunks], pa.int64())
    most = len(values) // 16
    # Most columns that do not repeat show it in their first few values.
    return all(len(pc.unique(part)) <= most for part in (values.slice(0, most + most // 2), values))


def _recode(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = [
        values.dictionary_encode()
        if pa.types.is_dictionary(type_) and not pa.types.is_dictionary(values.type)
        else values.cast(type_)
        for values, type_ in zip(table.columns, schema.types, strict=True)
    ]
    return pa.table(columns, names=schema.names)


def _write_group(writer: pq.ParquetWriter, group: list[pa.Table]) -> None:
    tables = [pa.Table.from_arrays(table.columns, schema=writer.schema) for table in group]
    writer.write_table(pa.concat_tables(tables).unify_dictionaries())
