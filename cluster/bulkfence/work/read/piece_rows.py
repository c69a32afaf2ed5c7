"""From a piece of a source to batches that fit the table."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence import liveness
from bulkfence.errors import KeysDiffer
from bulkfence.formats.base import format_of
from bulkfence.formats.batch import Batch, ReadSpec, is_among, table_of
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.io.streams import open_source
from bulkfence.formats.registry import spec_of
from bulkfence.formats.source import Extent, Piece, Source
from bulkfence.kernels.arrays import Int64s
from bulkfence.tables.arrow import constant
from bulkfence.tables.definition import Column
from bulkfence.tables.faults import Fault
from bulkfence.tables.filters import Check
from bulkfence.tables.key_fields import column_behind
from bulkfence.tables.lineage import SOURCE_LINE, lineage_name
from bulkfence.work.read.count_lines import count_line_ends
from bulkfence.work.read.stamps import repeated, source_lines
from bulkfence.work.shape.second_look import null_records, of_any_length, reread_rejects, take_back
from bulkfence.work.shape.shaper import Shaper, writing_records


class PieceRows:
    """Batches with exactly the wanted columns, less the rows that break a rule of the table.

    `constants` fill the columns that the source lacks. A fault in place of one rejects every row.

    Of those columns, `stamped` are for lineage. With `lines_before`, the line ends before the piece's `low`, those
    for `_source_line` get each record's line.

    With a `shaper`, what is read are its fields, and it makes the wanted columns of them.

    `marked` are the sorted numbers of records that their table has taken out. They give neither rows nor rejects.
    """

    extent: Extent

    def __init__(
        self,
        stored: StoredContent,
        source: Source,
        piece: Piece,
        read_spec: ReadSpec,
        constants: Mapping[str, pa.Scalar | Fault],
        partitioned_by: tuple[str, ...],
        checks: Sequence[Check] = (),
        stamped: Collection[str] = (),
        lines_before: int | None = None,
        shaper: Shaper | None = None,
        marked: Int64s | None = None,
    ) -> None:
        self._marked = marked
        self._stored, self.source, self._piece = stored, source, piece
        self._read_spec = replace(read_spec, left_out=set())
        self._constants, self._partitioned_by, self._checks = constants, partitioned_by, checks
        self._stamped, self._shaper = stamped, shaper
        self._columns = shaper.formulas.columns if shaper else read_spec.columns
        self.lines_before = lines_before
        """Once reading has begun, those before the piece's first record."""

    def __iter__(self) -> Iterator[Batch]:
        source, piece = self.source, self._piece
        if not spec_of(source.layout.format).is_columnar:
            start, end = (0, None) if source.is_stream else (piece.low, piece.high)
            self._stored.expect(range(start, end or source.file.size), 2 * self._read_spec.batch_bytes)
        with open_source(self._stored, source, piece.low) as content:
            reader = format_of(source.layout.format).reader(content, source, piece, self._read_spec)
            self.extent = reader.extent
            if self.lines_before is not None and piece.guess:
                self.lines_before += count_line_ends(content, piece.low, self.extent.start) or 0
            for batch in reader.batches():
                self._drop_unwanted(batch)
                if self._shaper:
                    self._shape(batch, self._shaper)
                else:
                    self._complete(batch, self._read_spec.columns)
                self._require_same_keys(batch)
                self._check(batch)
                batch.left_out = self._read_spec.left_out
                liveness.beat()
                yield batch
            self.extent.left_out = tuple(sorted(self._read_spec.left_out))
        self._stored.require_unchanged(may_grow=source.is_growing)

    def _drop_unwanted(self, batch: Batch) -> None:
        """Those that are marked or not sought, in one go, since dropping any copies all the others."""
        marked, sought = self._marked, self._read_spec.sought_records
        if marked is None and sought is None:
            return
        if marked is not None and batch.rejects:
            batch.pass_over(marked)
        is_unwanted = np.zeros(len(batch.seqs), bool) if marked is None else is_among(batch.seqs, marked)
        if sought is not None:
            is_unwanted |= ~is_among(batch.seqs, sought)
        if is_unwanted.any():
            batch.remove(is_unwanted)

    def _shape(self, batch: Batch, shaper: Shaper) -> None:
        if has_keys := batch.has_keys:
            batch.has_keys = lambda seqs: shaper.has_keys_for_columns(has_keys(seqs))
        if batch.rejects and shaper.formulas.shaping.conditions:
            batch.ignored += batch.pass_over(null_records(batch, self.source))
        if batch.rejects and (where := shaper.formulas.where):
            for again in self._reread(batch, of_any_length(shaper.fields_in(where))):
                batch.ignored += batch.pass_over(shaper.failing(again, where))
        if batch.rejects and (delete_when := shaper.formulas.delete_when):
            for again in self._reread(batch, shaper.fields_of_a_delete()):
                again.remove(~shaper.meeting(again, delete_when))
                take_back(batch, again, self._read_spec)
        self._complete(batch, self._read_spec.columns)
        shaper.shape(batch, has_keys)

    def _reread(self, batch: Batch, fields: tuple[Column, ...]) -> Iterator[Batch]:
        """Those of the batch's rejects whose values for these fields are good."""
        for again in list(reread_rejects(batch, self.source, ReadSpec(fields, self._read_spec.parse_options))):
            self._complete(again, fields)
            if len(again.seqs):
                yield again

    def _require_same_keys(self, batch: Batch) -> None:
        layout = self.source.layout
        if layout.same_keys and batch.has_keys:
            expected = np.array([name not in (layout.absent or ()) for name in layout.fields])[:, None]
            if self._shaper:
                expected = self._shaper.has_keys_for_columns(expected)
            if (batch.has_keys(writing_records(batch)) != expected).any():
                raise KeysDiffer(f"The records of {self.source.file.url} differ in their keys.")

    def _complete(self, batch: Batch, columns: Sequence[Column]) -> None:
        """Add the columns that the source lacks."""
        rows = batch.rows
        absent = self.source.layout.absent or ()  # these are read only to reject the records that have them
        if rows.num_columns < len(columns) or absent:
            read = {
                name: values for name, values in zip(rows.column_names, rows.columns, strict=True) if name not in absent
            }
            lacking = {column: self._constants[column.name] for column in columns if column.name not in read}
            for column, value in lacking.items():
                scalar = constant(None, column.type) if isinstance(value, Fault) else value
                read[column.name] = self._lacking_column(batch, column, scalar)
            batch.rows = table_of([read[column.name] for column in columns], columns, len(rows))
            for column, value in lacking.items():
                if isinstance(value, Fault):
                    batch.reject(np.ones(len(batch.seqs), bool), value, column)

    def _lacking_column(self, batch: Batch, column: Column, value: pa.Scalar) -> pa.Array:
        if column.name in self._stamped:
            if lineage_name(column) == SOURCE_LINE:
                return source_lines(batch, self.source, self.lines_before or 0, column, otherwise=value)
            return repeated(value, len(batch.seqs), compact=self._read_spec.compact)
        fields, name = self.source.layout.fields, column_behind(column)
        if batch.has_keys and name and name in fields and name not in self.source.folder_fields:
            return pa.array(batch.has_keys(batch.seqs)[fields.index(name)])
        return pa.repeat(value, len(batch.seqs))

    def _check(self, batch: Batch) -> None:
        """Reject the rows that break NOT NULL or a CHECK, or have an empty partition value."""
        for check in self._checks:
            batch.rows = check.filled(batch.rows)
        for index, column in enumerate(self._columns):
            if not column.nullable and batch.rows.column(index).null_count:
                batch.reject(batch.rows.column(index).is_null(), Fault.NOT_NULL, column)
        for index, column in enumerate(self._columns):
            if column.name in self._partitioned_by and column.type.is_text:
                empty = pc.equal(batch.rows.column(index), "").fill_null(False)
                batch.reject(empty, Fault.EMPTY_PARTITION_VALUE, column)
        for check in self._checks:
            batch.refuse(~np.asarray(check.filter.keeps(batch.rows)), check.fault, check.message)
