"""How engines write a table's data files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.formats.base import WritesFiles, format_of
from bulkfence.formats.binary.parquet_writer import write_parquet
from bulkfence.formats.mapped_fields import as_in_files, physical_columns
from bulkfence.formats.registry import file_suffix, spec_of_table
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.definition import Table
from bulkfence.work.write.partitions import partition_text
from bulkfence.work.write.statistics import delta_statistics

Partition = dict[str, str | None]


class FileWriter(Protocol):
    """The part of a file target that goes to the engines."""

    @property
    def suffix(self) -> str: ...

    @property
    def is_partitioned(self) -> bool: ...

    @property
    def takes_compact(self) -> bool:
        """Whether columns may come as dictionaries and 64-bit decimals."""

    def partition_keys(self, rows: pa.Table) -> pa.Table:
        """What decides each row's partition."""

    def partition(self, keys: pa.Table, row: int) -> Partition: ...

    def write(self, path: str, tables: Iterable[pa.Table], room: int = 0) -> str:
        """Write one local file from rows with all of the table's columns, holding about `room` bytes. Returns its statistics."""


@dataclass(frozen=True)
class HiveStyleWriter:
    """The writer for Delta and plain folders, where partition columns are kept out of the files."""

    table: Table

    @property
    def suffix(self) -> str:
        return file_suffix(self.table)

    @property
    def is_partitioned(self) -> bool:
        return bool(self.table.partitioned_by)

    @property
    def takes_compact(self) -> bool:
        return spec_of_table(self.table).takes_compact

    def partition_keys(self, rows: pa.Table) -> pa.Table:
        types = pa.schema((column.name, arrow_type(column.type)) for column in self.table.partition_columns)
        return rows.select(types.names).cast(types)

    def partition(self, keys: pa.Table, row: int) -> Partition:
        return {name: partition_text(keys[name][row]) for name in keys.column_names}

    def write(self, path: str, tables: Iterable[pa.Table], room: int = 0) -> str:
        columns, with_nan = self.table.stored_columns, set[str]()
        stored = (rows.drop_columns(list(self.table.partitioned_by)) for rows in tables)
        if self.table.is_external:
            format_ = format_of(str(self.table.parse_options.format))
            assert isinstance(format_, WritesFiles), "the folder target refuses to write any other"
            format_.write(path, _as_spelled(stored, self.table), self.table)
            return ""
        if mapping := self.table.parse_options.column_mapping:
            stored = (as_in_files(rows, mapping.columns) for rows in stored)
            columns = physical_columns(columns, mapping.columns)
        footer = write_parquet(path, noting_nan(stored, with_nan), columns, room=room)
        return delta_statistics(footer, columns, with_nan, is_for_all=self.table.demands.all_statistics)


def _as_spelled(tables: Iterable[pa.Table], table: Table) -> Iterable[pa.Table]:
    options = table.parse_options
    if not (spec_of_table(table).is_text and (options.date_format or options.timestamp_format)):
        return tables
    from bulkfence.formats.text.time_writer import with_spelled_times  # the driver imports this module too

    return (pa.table(with_spelled_times(batch, table)) for rows in tables for batch in rows.to_batches() if len(batch))


def noting_nan(tables: Iterable[pa.Table], with_nan: set[str]) -> Iterator[pa.Table]:
    """Passes the tables on, and adds to `with_nan` the columns that hold a NaN.

    Parquet's bounds leave NaN out, so the table's log must not trust them for these columns.
    """
    for rows in tables:
        with_nan.update(name for name, values in zip(rows.column_names, rows.columns, strict=True) if _has_nan(values))
        yield rows


def _has_nan(values: pa.ChunkedArray) -> bool:
    if pa.types.is_struct(values.type):
        return any(map(_has_nan, values.flatten()))
    return bool(pa.types.is_floating(values.type) and pc.any(pc.is_nan(values)).as_py())
