"""From a piece of a source to batches that fit the table."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from bulkfence import liveness
from bulkfence.formats.batch import Batch, Want, table_of
from bulkfence.formats.faults import Fault
from bulkfence.formats.registry import format_of
from bulkfence.formats.source import Extent, Piece, Source
from bulkfence.formats.streams import open_content, require_unchanged
from bulkfence.storage import Storage


class PieceRows:
    """Batches with exactly the wanted columns, less the rows that break a rule of the table.

    `constants` fill the columns that the source lacks.
    """

    extent: Extent

    def __init__(
        self, storage: Storage, source: Source, piece: Piece, want: Want,
        constants: Mapping[str, pa.Scalar], partitioned_by: tuple[str, ...],
    ) -> None:  # fmt: skip
        self._storage, self._source, self._piece, self._want = storage, source, piece, want
        self._constants, self._partitioned_by = constants, partitioned_by

    def __iter__(self) -> Iterator[Batch]:
        source = self._source
        with open_content(self._storage, source.file, self._piece.low) as content:
            reader = format_of(source.layout.format).reader(content, source, self._piece, self._want)
            self.extent = reader.extent
            for batch in reader.batches():
                self._complete(batch)
                self._check(batch)
                liveness.beat()
                yield batch
        require_unchanged(self._storage, source.file)

    def _complete(self, batch: Batch) -> None:
        rows, columns = batch.rows, self._want.columns
        if rows.num_columns < len(columns):
            read = dict(zip(rows.column_names, rows.columns, strict=True))
            arrays = [
                read[column.name] if column.name in read else pa.repeat(self._constants[column.name], len(rows))
                for column in columns
            ]
            batch.rows = table_of(arrays, columns, len(rows))

    def _check(self, batch: Batch) -> None:
        for index, column in enumerate(self._want.columns):
            if not column.nullable and batch.rows.column(index).null_count:
                batch.reject(batch.rows.column(index).is_null(), Fault.NOT_NULL, column)
        for index, column in enumerate(self._want.columns):
            if column.name in self._partitioned_by and column.type.is_text:
                empty = pc.equal(batch.rows.column(index), "").fill_null(False)
                batch.reject(empty, Fault.EMPTY_PARTITION_VALUE, column)
