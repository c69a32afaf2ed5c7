"""Writes rows as a table's data files, under names that no other attempt uses."""

import itertools
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bulkfence import liveness
from bulkfence.formats.shapes import recast, value_bytes
from bulkfence.ledger.work_documents import DataFile, Segment
from bulkfence.storage import Storage
from bulkfence.storage.uploads import Uploads
from bulkfence.tables.arrow import arrow_schema, is_compact
from bulkfence.tables.definition import Table
from bulkfence.work.hashing import hashes_of, keys_of
from bulkfence.work.request import Context
from bulkfence.work.work_files import WorkFolder
from bulkfence.work.write.file_writers import FileWriter, Partition
from bulkfence.work.write.partitions import partition_folders

BATCHES_SORTED_TOGETHER = 8
SMALL_BYTES = 1 << 18
_SPILL_RANGES = 256
"""Spilled rows are kept by the hash of their partition, in this many ranges."""
_MOST_PARTITIONS_AT_ONCE = 16
_BATCHES_PER_ROW_GROUP = 6
_BATCHES_PER_FILE = 64
_FileContents = tuple[Partition, Iterable[pa.Table]]
"""The partition and the rows of one data file."""


@dataclass(frozen=True)
class Destination:
    """Where a load's rows go, and how they are written there."""

    table: Table
    writer: FileWriter
    folder: str
    spill: WorkFolder
    is_dry: bool = False

    def write_or_spill(
        self, context: Context, tables: Iterable[pa.Table], order: str
    ) -> tuple[list[DataFile], list[Segment]]:
        """Writes data files, but spills rows that are scattered over many partitions.

        Each split would make a tiny file in each of those. `RegroupSpill` later writes one from all the splits.
        """
        if self.is_dry or not self.writer.is_partitioned:
            return self.write(context, tables, order), []
        files: list[DataFile] = []
        spilled: list[Segment] = []
        rest = (table for table in tables if len(table))
        while held := _to_sort(rest, context.batch_bytes):
            rows = self._together(held)
            keys = self.writer.partition_keys(rows)
            ranges = hashes_of(keys_of(keys, keys.column_names)) & (_SPILL_RANGES - 1)
            ranges_used = int(np.count_nonzero(np.bincount(ranges)))
            if ranges_used > _MOST_PARTITIONS_AT_ONCE:
                spilled += self.spill.write(context.storage, _divisible(rows, ranges_used), ranges, with_schema=True)
            else:
                files += self._write_files(context, self._by_partition(rows, keys), f"{order}-{len(files):04}")
        return files, spilled

    def write(self, context: Context, tables: Iterable[pa.Table], order: str) -> list[DataFile]:
        """Writes the rows as data files. `order` starts each name, so that names sort as the source does."""
        filled = _joined(table for table in tables if len(table) and not self.is_dry)
        return self._write_files(context, self._by_file(filled, context.batch_bytes), order)

    def write_empty(self, context: Context, partition: Partition) -> DataFile:
        """Writes a file of that partition without any rows."""
        rows = arrow_schema(self.table.columns).empty_table()
        return self._write_files(context, iter([(partition, [rows])]), "empty")[0]

    def write_as_one(self, context: Context, tables: Iterable[pa.Table], order: str) -> list[DataFile]:
        """Writes rows that all belong to one partition as one file, in their order. No rows make no file."""
        filled = _joined(table for table in tables if len(table))
        for first in filled:
            is_partitioned = self.writer.is_partitioned
            partition = self.writer.partition(self.writer.partition_keys(first[:1]), 0) if is_partitioned else {}
            return self._write_files(context, iter([(partition, itertools.chain([first], filled))]), order)
        return []

    def _write_files(self, context: Context, contents: Iterator[_FileContents], order: str) -> list[DataFile]:
        attempt, files = secrets.token_hex(6), list[DataFile]()
        with Uploads(2 * context.batch_bytes) as uploads:
            for partition, tables in contents:
                folders = partition_folders(partition, holds_values=self.table.is_external)
                path = f"{folders}part-{order}-{attempt}-{len(files):04}{self.writer.suffix}"
                files.append(self._write_file(context, uploads, path, partition, tables))
                liveness.beat()
        return files

    def sync(self, storage: Storage, files: Iterable[DataFile]) -> None:
        """Makes the files durable. That is left to the caller, so that no engine waits for the disk."""
        storage.at(self.folder).sync(f"{self.folder}/{file.path}" for file in files)

    def _by_file(self, tables: Iterator[pa.Table], batch_bytes: int) -> Iterator[_FileContents]:
        for first in tables:
            rest = itertools.chain([first], tables)
            if not self.writer.is_partitioned:
                yield {}, up_to(rest, _BATCHES_PER_FILE * batch_bytes)
            else:
                rows = self._together(_to_sort(rest, batch_bytes))
                yield from self._by_partition(rows, self.writer.partition_keys(rows))

    def _together(self, tables: list[pa.Table]) -> pa.Table:
        """Joins the tables into one, and empties the list to free them. A column stays compact if it is so in all."""
        shared = zip(*{tuple(table.schema.types) for table in tables}, strict=True)
        schema = pa.schema(
            field.with_type(types[0]) if len(set(types)) == 1 and is_compact(types[0]) else field
            for field, types in zip(arrow_schema(self.table.columns), shared, strict=True)
        )
        rows = pa.concat_tables(table if table.schema == schema else _recast(table, schema) for table in tables)
        tables.clear()
        return rows.combine_chunks()

    def _by_partition(self, rows: pa.Table, keys: pa.Table) -> Iterator[_FileContents]:
        names = [str(index) for index in range(keys.num_columns)]
        numbered = pa.table([*keys.columns, np.arange(len(rows))], [*names, "row"])
        groups = numbered.group_by(names, use_threads=False).aggregate([("row", "list")])
        distinct = groups.select(names).rename_columns(keys.column_names)
        members = groups["row_list"].combine_chunks()
        rows = _divisible(rows, len(members)).take(members.values) if len(members) > 1 else rows
        for index, (start, end) in enumerate(itertools.pairwise(members.offsets.to_pylist())):
            yield self.writer.partition(distinct, index), [rows.slice(start, end - start)]

    def _write_file(
        self, context: Context, uploads: Uploads, path: str, partition: Partition, tables: Iterable[pa.Table]
    ) -> DataFile:
        rows, url = 0, f"{self.folder}/{path}"

        def counted() -> Iterator[pa.Table]:
            nonlocal rows
            for table in tables:
                rows += len(table)
                yield table

        with context.storage.at(url).writing(url, uploads) as temporary:
            statistics = self.writer.write(temporary, counted(), _BATCHES_PER_ROW_GROUP * context.batch_bytes)
            size = os.path.getsize(temporary)
        return DataFile(path, size, rows, partition, statistics)


def _recast(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays(list(map(recast, rows.columns, schema.types)), schema=schema)


def _to_sort(tables: Iterator[pa.Table], batch_bytes: int) -> list[pa.Table]:
    """As many of the next tables as may be sorted by partition at once.

    Dictionaries may have to be decoded, which is allowed to double the memory.
    """

    def weight(rows: pa.Table) -> int:
        coded = (chunk for values in rows.columns if pa.types.is_dictionary(values.type) for chunk in values.chunks)
        decoded = sum(len(chunk) * int(np.diff(value_bytes(chunk.dictionary)[1]).max(initial=0)) for chunk in coded)
        size: int = rows.get_total_buffer_size()
        return max(size, (size + decoded) // 2)

    return list(up_to(tables, BATCHES_SORTED_TOGETHER * batch_bytes, weight))


def _divisible(rows: pa.Table, parts: int) -> pa.Table:
    """The rows, ready to be cut into parts. Each part would carry a whole dictionary, so only small ones stay."""
    for index, (field, values) in enumerate(zip(rows.schema, rows.columns, strict=True)):
        if pa.types.is_dictionary(field.type) and values.chunk(0).dictionary.nbytes * parts > len(rows):
            rows = rows.set_column(index, field.with_type(field.type.value_type), recast(values, field.type.value_type))
    return rows


def _joined(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Joins small tables, for each of which a writer would pay as for a large one."""
    for _, alike in itertools.groupby(tables, lambda table: table.schema):
        while held := list(up_to(alike, SMALL_BYTES)):
            yield pa.concat_tables(held).combine_chunks() if len(held) > 1 else held.pop()


def up_to(
    tables: Iterator[pa.Table], size: int, weight: Callable[[pa.Table], int] = pa.Table.get_total_buffer_size
) -> Iterator[pa.Table]:
    """Takes tables from the iterator until they weigh `size`."""
    for table in tables:
        size -= weight(table)
        yield table
        if size <= 0:
            return
