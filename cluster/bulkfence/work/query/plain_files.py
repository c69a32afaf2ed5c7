"""Which Parquet files DuckDB reads just as a scan does: those whose fields need neither converting nor checking."""

import pickle
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from bulkfence.errors import Error
from bulkfence.formats.base import detect_source
from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.binary.julian import julian_leaves
from bulkfence.formats.binary.parquet_chunks import has_checksums, has_misordered_statistics
from bulkfence.formats.convert.conform import conform
from bulkfence.formats.io.shared_cache import SharedCache
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.parquet import footer_and_fields
from bulkfence.storage import FileInfo, Storage
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.definition import Column
from bulkfence.work.query.plan import QueryTable

FieldNames = tuple[str | None, ...]
"""For each column of a query's table, the field of a file that holds it, or None if the file lacks it."""

_PLAIN_LOGICAL_TYPES = {"NONE", "STRING", "INT", "DECIMAL", "DATE", "TIMESTAMP"}
_OTHER_SPELLINGS = {
    **dict.fromkeys((pa.large_string(), pa.string_view()), pa.string()),
    **dict.fromkeys((pa.large_binary(), pa.binary_view()), pa.binary()),
}
_NO_PLAIN_PATH = re.compile(r"[*?\[\\\ud800-\udfff]")
"""DuckDB would take it for a glob, or it is not UTF-8."""
_VECTOR_ROWS = 2048
"""DuckDB decodes this many rows at once, however large they are."""
_verdicts = SharedCache[tuple[FileInfo, int], FieldNames](size=20_000)


def common_fields(storage: Storage, table: QueryTable, buffer_size: int) -> FieldNames | None:
    """The fields that hold the table's columns, if all of its files are plain and agree in them."""
    question = xxhash.xxh3_128_intdigest(pickle.dumps((table.table, table.columns, table.trusted, buffer_size)))
    common = None
    for table_file in table.files or ():
        file = table_file.file
        if any(column.name in table_file.nested_fields for column in table.columns):
            return None
        if (names := _verdicts.get((file, question))) is None:
            try:
                names = _plain_fields(StoredContent(storage, file), table, buffer_size)
            except (Error, OSError, ValueError, OverflowError, pa.ArrowException):  # a scan will say what is wrong
                return None
        if names is None or common not in (None, names):
            return None
        _verdicts.put((file, question), names)
        common = names
    return common


def _plain_fields(content: StoredContent, table: QueryTable, buffer_size: int) -> FieldNames | None:
    file, options = content.file, table.table.parse_options
    if _NO_PLAIN_PATH.search(file.url):
        return None
    source = detect_source(content, file, table.table.stored_columns, options)
    if source.is_stream or source.layout.nested_in or source.layout.matches_nothing:
        return None
    footer, fields = footer_and_fields(content, file)
    groups = [group for group in map(footer.row_group, range(footer.num_row_groups)) if group.num_rows]
    # DuckDB finds fields by name in any letter case, has a column file_index of its own, and verifies no checksum.
    if len({"file_index", *(field.name.lower() for field in fields)}) <= len(fields):
        return None
    if b"geo" in (footer.metadata or {}) or (groups and has_checksums(content, groups[0].column(0))):
        return None

    filling = dict(zip(source.layout.fields, fields, strict=True))
    read = [(column, filling[column.name]) for column in table.columns if column.name in filling]
    for column, field in read:
        if _OTHER_SPELLINGS.get(field.type, field.type) != arrow_type(column.type):
            return None
        if column.type.is_nested and (options.column_mapping or not (table.trusted and column.nullable)):
            return None
        if julian_leaves(footer, field.leaves) or not all(_is_plain(footer, leaf) for leaf in field.leaves):
            return None
        chunks = (group.column(field.first_leaf) for group in groups)
        may_have_nulls = not column.nullable and footer.schema.column(field.first_leaf).max_definition_level
        if may_have_nulls and not all(map(_has_no_nulls, chunks)):
            return None
        if not table.trusted and not _fits([group.column(field.first_leaf) for group in groups], column, table):
            return None
    unsized = [
        leaf for column, field in read if column.type.holds_bytes or column.type.is_nested for leaf in field.leaves
    ]
    if any(size > buffer_size for size in _vector_sizes(groups, unsized)):
        return None
    return tuple(filling[column.name].name if column.name in filling else None for column in table.columns)


def _is_plain(footer: pq.FileMetaData, leaf: int) -> bool:
    stored = footer.schema.column(leaf)
    is_plain_type = stored.physical_type != "INT96" and stored.logical_type.type in _PLAIN_LOGICAL_TYPES
    return is_plain_type and not has_misordered_statistics(footer, leaf)


def _has_no_nulls(chunk: pq.ColumnChunkMetaData) -> bool:
    return chunk.statistics is not None and chunk.statistics.null_count == 0


def _fits(chunks: Sequence[pq.ColumnChunkMetaData], column: Column, table: QueryTable) -> bool:
    """Whether the footer shows that all values would pass a scan's checks. DuckDB itself fails on text that is not UTF-8."""
    if not (column.type.is_temporal or column.type.kind == "DECIMAL"):
        return column.type.length is None
    edges = []
    for chunk in chunks:
        statistics = chunk.statistics
        if statistics is not None and statistics.has_min_max:
            edges += [statistics.min, statistics.max]
        elif statistics is None or statistics.null_count != chunk.num_values:
            return False
    read_spec = ReadSpec((column,), table.table.parse_options)
    return conform(pa.array(edges, arrow_type(column.type)), column.type, read_spec)[1] is None


def _vector_sizes(groups: Sequence[pq.RowGroupMetaData], leaves: Sequence[int]) -> Iterator[int]:
    """For each row group, about how many bytes DuckDB takes of these columns at once."""
    for group in groups:
        size = sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
        yield size * min(_VECTOR_ROWS, group.num_rows) // group.num_rows
