"""Writes rows as a table's data files, under names that no other attempt uses."""

import itertools
import os
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence import liveness
from bulkfence.formats.parquet_writer import write_parquet
from bulkfence.formats.registry import file_suffix, format_of
from bulkfence.ledger.records import DataFile
from bulkfence.storage import Storage
from bulkfence.tables.arrow import arrow_schema
from bulkfence.tables.definition import Table
from bulkfence.targets.partitions import partition_folders, partition_text
from bulkfence.targets.statistics import delta_statistics
from bulkfence.work.request import Context

_BATCHES_SORTED_TOGETHER = 8
_BATCHES_PER_FILE = 64

Partition = dict[str, str | None]


@dataclass(frozen=True)
class Destination:
    table: Table
    folder: str
    is_dry: bool = False

    @property
    def takes_compact(self) -> bool:
        return self.table.reading.format == "parquet" and not self.table.partitioned_by

    def write(self, context: Context, tables: Iterable[pa.Table], order: str) -> list[DataFile]:
        """`order` starts each name, so that names sort as the source does."""
        attempt, files = secrets.token_hex(6), list[DataFile]()
        filled = (table for table in tables if len(table) and not self.is_dry)
        for partition, run in self._runs(filled, context.batch_bytes):
            path = f"{partition_folders(partition)}part-{order}-{attempt}-{len(files):04}{file_suffix(self.table)}"
            files.append(self._write_file(context, path, partition, run))
            liveness.beat()
        return files

    def sync(self, storage: Storage, files: Iterable[DataFile]) -> None:
        """Left to the caller, so that no engine waits for the disk."""
        storage.at(self.folder).sync(f"{self.folder}/{file.path}" for file in files)

    def _runs(self, tables: Iterator[pa.Table], batch_bytes: int) -> Iterator[tuple[Partition, Iterable[pa.Table]]]:
        for first in tables:
            rest = itertools.chain([first], tables)
            if not self.table.partitioned_by:
                yield {}, up_to(rest, _BATCHES_PER_FILE * batch_bytes)
            else:
                yield from self._by_partition(up_to(rest, _BATCHES_SORTED_TOGETHER * batch_bytes))

    def _by_partition(self, tables: Iterable[pa.Table]) -> Iterator[tuple[Partition, list[pa.Table]]]:
        schema, keys = arrow_schema(self.table.columns), list(self.table.partitioned_by)
        rows = pa.concat_tables(table.cast(schema) for table in tables).combine_chunks()
        numbered = pa.table([*rows.select(keys).columns, np.arange(len(rows))], [*map(str, range(len(keys))), "row"])
        groups = numbered.group_by(numbered.column_names[:-1], use_threads=False).aggregate([("row", "list")])
        stored = rows.drop_columns(keys)
        for index, members in enumerate(groups["row_list"]):
            partition = {name: partition_text(groups.column(key)[index]) for key, name in enumerate(keys)}
            yield partition, [stored.take(members.values)]

    def _write_file(self, context: Context, path: str, partition: Partition, run: Iterable[pa.Table]) -> DataFile:
        columns, with_nan, rows, statistics = self.table.stored_columns, set[str](), 0, ""
        floats = [column.name for column in columns if column.type.is_float]

        def watched() -> Iterator[pa.Table]:
            nonlocal rows
            for table in run:
                with_nan.update(name for name in floats if pc.any(pc.is_nan(table[name])).as_py())
                rows += len(table)
                yield table

        url = f"{self.folder}/{path}"
        with context.storage.at(url).staged(url) as draft:
            if self.table.kind == "delta":
                statistics = delta_statistics(write_parquet(draft, watched(), columns), columns, with_nan)
            else:
                format_of(str(self.table.reading.format)).write(draft, watched(), self.table)
            size = os.path.getsize(draft)
        return DataFile(path, size, rows, partition, statistics)


def up_to(tables: Iterator[pa.Table], size: int) -> Iterator[pa.Table]:
    for table in tables:
        size -= table.get_total_buffer_size()
        yield table
        if size <= 0:
            return
