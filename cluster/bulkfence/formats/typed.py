"""What the readers of typed formats share: columns matched by name, and rows that do not fit rejected."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.errors import DataMismatch
from bulkfence.formats.arrays import Int64s
from bulkfence.formats.batch import Batch, Want, make_rejects, table_of
from bulkfence.formats.conform import Conformed, Incompatible, conform
from bulkfence.formats.faults import Fault
from bulkfence.formats.json_text import json_lines, to_text
from bulkfence.formats.names import NameMatcher
from bulkfence.formats.source import Extent, Layout, Piece, Source
from bulkfence.formats.streams import Content, checksum
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column
from bulkfence.tables.reading import Reading


def typed_source(name: str, file: FileInfo, fields: list[str], columns: Sequence[Column], reading: Reading) -> Source:
    filled = NameMatcher(columns, reading.map).match(fields, file.url)
    left_out = tuple(field for field, column in zip(fields, filled, strict=True) if column is None)
    return Source(file, Layout(name, fields=filled, left_out=left_out, is_text=False))


def wanted_fields(source: Source, want: Want) -> tuple[list[Column], list[int]]:
    """The wanted columns that the source has, and their places in it."""
    places = {name: index for index, name in enumerate(source.layout.fields)}
    columns = [column for column in want.columns if column.name in places]
    return columns, [places[column.name] for column in columns]


class TypedReader:
    """A piece takes the parts of the file, such as row groups, that start in its range. So pieces always chain."""

    def __init__(
        self,
        content: Content,
        source: Source,
        piece: Piece,
        want: Want,
        parts: Iterable[pa.RecordBatch | int],
    ) -> None:
        """`parts` has the fields of `wanted_fields`, or a number of records that were passed over."""
        self._content, self._source, self._want, self._parts = content, source, want, parts
        self._columns = wanted_fields(source, want)[0]
        end = source.file.size if piece.high is None else min(piece.high, source.file.size)
        self.extent = Extent(piece.low, end, is_last=end == source.file.size, stored_end=end)

    def batches(self) -> Iterator[Batch]:
        extent = self.extent
        for part in self._parts:
            if not isinstance(part, int) and len(part):
                yield self._batch(part, extent.records)
            extent.records += part if isinstance(part, int) else len(part)
        if self._want.checksums:
            extent.checksum = checksum(self._content, extent.start, extent.end)

    def _batch(self, raw: pa.RecordBatch, first: int) -> Batch:
        def origin(seqs: Int64s) -> list[pa.Array]:
            records = json_lines(raw.take(seqs - first) if raw.num_columns else raw.slice(0, len(seqs)))
            return typed_origin(seqs, records.view(pa.binary()))

        converted = [self._conform(values, column) for values, column in zip(raw.columns, self._columns, strict=True)]
        batch = Batch(
            table_of([values for values, _ in converted], self._columns, len(raw)),
            np.arange(first, first + len(raw)),
            origin,
            [],
        )
        for values, (_, faults), column in zip(raw.columns, converted, self._columns, strict=True):
            if faults is not None:
                reject_values(batch, faults[batch.seqs - first], values.take(batch.seqs - first), column)
        return batch

    def _conform(self, values: pa.Array, column: Column) -> Conformed:
        try:
            return conform(values, column.type, self._want)
        except (Incompatible, pa.ArrowNotImplementedError):
            raise DataMismatch(
                f"{self._source.file.url}, column {column.name}: the file has {values.type}, "
                f"which {column.type} cannot hold."
            ) from None


def typed_origin(seqs: Int64s, records: pa.Array) -> list[pa.Array]:
    """A binary source has no lines or offsets to speak of. Its bad files are JSON Lines."""
    nothing, lengths = pa.nulls(len(seqs), pa.int64()), pc.binary_length(records).cast(pa.int64())
    return [pa.array(seqs), nothing, nothing, lengths, records, pa.repeat(b"\n", len(seqs))]


def reject_values(batch: Batch, faults: Int64s, values: pa.Array, column: Column) -> None:
    """Reject the rows whose value in one column has a fault."""
    bad = np.flatnonzero(faults)
    if len(bad):
        shown = to_text(values.take(pa.array(bad, mask=faults[bad] == Fault.BAD_ENCODING)))
        culprits = np.zeros(len(bad), np.int64)
        batch.remove(faults != 0, make_rejects(batch.origin(batch.seqs[bad]), faults[bad], culprits, shown, [column]))
