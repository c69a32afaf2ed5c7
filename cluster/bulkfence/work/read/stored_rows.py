"""Reading the files that a table already has."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from bulkfence.errors import DataMismatch, Refused
from bulkfence.formats.base import HasKeysInRecords, detect_source, format_of
from bulkfence.formats.batch import Batch, ReadSpec
from bulkfence.formats.io.stored_bytes import StoredContent, in_turn
from bulkfence.formats.io.streams import Content, open_content
from bulkfence.formats.registry import encoding_of
from bulkfence.formats.source import Piece, Source
from bulkfence.kernels.arrays import Int64s
from bulkfence.storage import FileInfo
from bulkfence.tables.arrow import constant
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.faults import Fault
from bulkfence.tables.filters import Filter
from bulkfence.work.read.marks import Marks
from bulkfence.work.read.piece_rows import PieceRows
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.request import Context

_WHOLE = Piece(0)


def opened_in_turn(context: Context, files: Iterable[FileInfo], *, whole: bool = False) -> Iterator[StoredContent]:
    """While one is read, the next small files and the ends of larger ones come from S3. `whole` fetches more of those."""
    return in_turn(context.storage, files, context.batch_bytes, whole=whole)


def table_file_rows(
    context: Context,
    table: Table,
    stored: StoredContent,
    partition: Mapping[str, str | None],
    read_spec: ReadSpec,
    piece: Piece = _WHOLE,
    marks: Marks | None = None,
) -> PieceRows:
    """The live rows of one of a table's files, with the values of its partition filled in."""
    file = stored.file
    with open_content(stored, encoding=encoding_of(file.url, table.parse_options)) as content:
        try:
            source = detect_source(content, file, table.stored_columns, table.parse_options)
        except Refused as error:
            raise DataMismatch(error.message) from None
        if table.is_external and _matches_nothing(content, source, table):
            names = ", ".join(source.layout.left_out[:10])
            raise DataMismatch(f"{file.url} has no field for any column of {table.name}. Its fields are {names}.")
        marked = _marked_records(context, content, file, piece, marks) if marks else None
    lacking = (column for column in read_spec.columns if column.name not in source.layout.fields)
    constants = {column.name: lacking_value(column, partition.get(column.name)) for column in lacking}
    return PieceRows(stored, source, piece, read_spec, constants, table.partitioned_by, marked=marked)


def _marked_records(context: Context, content: Content, file: FileInfo, piece: Piece, marks: Marks) -> Int64s:
    """The marked rows, numbered as the piece numbers its records."""
    positions = marks.positions(context.storage)
    if piece == _WHOLE:
        return positions
    from bulkfence.formats.parquet import rows_before  # formats are imported only when they are needed

    return positions - rows_before(content, file, piece)


def _matches_nothing(content: Content, source: Source, table: Table) -> bool:
    """Whether the file has named fields, and none of them is for any of the table's columns."""
    format_ = format_of(source.layout.format)
    if not source.layout.matches_nothing or not isinstance(format_, HasKeysInRecords):
        return source.layout.matches_nothing
    names = source.layout.present
    lacking = format_.lacking_keys(content, source, ReadSpec(table.stored_columns, table.parse_options), names)
    return len(lacking.from_all_records) == len(names)


def lacking_value(column: Column, text: str | None) -> pa.Scalar | Fault:
    """What a column holds in a file that lacks it: its partition's value, or NULL."""
    try:
        return constant(text, column.type) if text != "" else Fault.EMPTY_PARTITION_VALUE
    except ValueError:
        return Fault.STRING_TOO_LONG if column.type.is_text else Fault.BAD_CHARACTER


@dataclass(frozen=True)
class StoredRows:
    """A table's rows as of one version."""

    table: Table
    files: Sequence[TableFile]
    without: Filter | None = None
    """Rows that the load is about to replace."""
    opened: StoredContent | None = None
    """Within an engine, one of the files, whose bytes may already be on their way."""

    def in_turn(
        self, context: Context, indexes: Iterable[int] | None = None, *, whole: bool = False
    ) -> Iterator[tuple[int, Self]]:
        """For each of these files or of all, its index and the rows to read it from. That saves waiting for S3."""
        chosen = range(len(self.files)) if indexes is None else list(indexes)
        contents = opened_in_turn(context, (self.files[index].file for index in chosen), whole=whole)
        return ((index, replace(self, opened=content)) for index, content in zip(chosen, contents, strict=True))

    def content(self, context: Context, index: int) -> StoredContent:
        file = self.files[index].file
        return self.opened if self.opened and self.opened.file is file else StoredContent(context.storage, file)

    def read_all(self, context: Context, names: Sequence[str]) -> Iterator[Batch]:
        return (batch for index, rows in self.in_turn(context) for batch in rows.read(context, index, names))

    def read(
        self, context: Context, index: int, names: Sequence[str], compact: bool = False, only: Int64s | None = None
    ) -> Iterator[Batch]:
        """One file's batches, whose `seqs` say where in it each row is. `only` picks rows by those, in order."""
        table, file = self.table, self.files[index]
        extra = self.without.columns if self.without else ()
        columns = tuple(dict.fromkeys((*map(table.column, names), *extra)))
        read_spec = ReadSpec(
            columns,
            table.parse_options,
            compact=compact,
            sought_records=only,
            batch_bytes=context.batch_bytes,
            trusted=not table.is_external,
            nested_fields=file.nested_fields,
        )
        content = self.content(context, index)
        for batch in table_file_rows(context, table, content, file.partition, read_spec, marks=file.marks):
            for reject in batch.sorted_rejects().slice(0, 1).to_pylist():
                raise DataMismatch(f"{file.file.url}, record {reject['seq'] + 1}: {reject['message']}.")
            if self.without:
                batch.remove(np.asarray(self.without.keeps(batch.rows)))
            batch.rows = batch.rows.select(list(names))
            yield batch
