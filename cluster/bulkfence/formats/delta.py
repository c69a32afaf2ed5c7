"""A Delta table as one source. Its records are the live rows of one version, in the order in which its files were added."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from bulkfence.errors import AccessFailed
from bulkfence.formats.base import FindsColumns
from bulkfence.formats.batch import Reader, ReadSpec
from bulkfence.formats.convert.typed import Part, TypedReader, typed_source, wanted_fields, without_columns
from bulkfence.formats.io.delta_version import DeltaVersion, listed_version
from bulkfence.formats.io.folders import storage_of
from bulkfence.formats.io.stored_bytes import StoredContent, in_turn
from bulkfence.formats.io.streams import Content
from bulkfence.formats.mapped_fields import as_in_table, places_of
from bulkfence.formats.parquet import numbered_batches, schema_of
from bulkfence.formats.shapes import taken
from bulkfence.formats.source import Piece, Source
from bulkfence.storage import FileInfo, Storage, describe
from bulkfence.tables.definition import Column
from bulkfence.tables.parse_options import ParseOptions


class DeltaFolder(FindsColumns):
    def detect_layout(
        self, content: Content, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions
    ) -> Source:
        return typed_source(self.spec, file, self.find_columns(content, file, parse_options), columns, parse_options)

    def find_columns(self, content: Content, file: FileInfo, parse_options: ParseOptions) -> pa.Schema:
        return listed_version(storage_of(content), file).schema

    def reader(self, content: Content, source: Source, piece: Piece, read_spec: ReadSpec) -> Reader:
        return TypedReader(content, source, piece, read_spec, _parts(storage_of(content), source, piece, read_spec))


def _parts(storage: Storage, source: Source, piece: Piece, read_spec: ReadSpec) -> Iterator[Part]:
    version = listed_version(storage, source.file)
    fields = [version.schema.field(place) for place in wanted_fields(source, read_spec)[1]]
    shares = list(version.joined.shares_of(piece))
    files = (version.joined.files[number] for number, _ in shares)
    contents = in_turn(storage, files, read_spec.batch_bytes, whole=True)
    for (number, share), content in zip(shares, contents, strict=True):
        try:
            yield from _live_rows(version, number, content, share, fields, read_spec)
        except FileNotFoundError:
            raise AccessFailed(
                f"The version of {source.file.url} that is being loaded needs {content.file.url}, which is gone. "
                "If VACUUM has deleted it, load the table anew."
            ) from None
        except (pa.ArrowInvalid, OSError) as error:
            if getattr(error, "filename", None):  # storage has failed, and the file may be sound
                raise
            raise AccessFailed(f"Cannot read {content.file.url}: {describe(error)}.") from None


def _live_rows(
    version: DeltaVersion,
    number: int,
    content: StoredContent,
    piece: Piece,
    fields: list[pa.Field],
    read_spec: ReadSpec,
) -> Iterator[pa.RecordBatch]:
    """A piece of one file, as the table has it now. A column that is newer than the file is NULL."""
    stored, mapping = list(schema_of(content, content.file)), version.column_mapping
    vector = version.deletion_vector(number)
    marked = vector.positions(storage_of(content)) if vector else np.empty(0, np.int64)
    mapped = mapping.by_name()
    in_files = [mapped[field.name] for field in fields if field.name not in version.partitioned_by]
    places = places_of(in_files, stored, mapping.by)
    for first, batch in numbered_batches(content, content.file, piece, list(places.values()), read_spec):
        low, high = np.searchsorted(marked, [first, first + len(batch)])
        if low < high:
            rows = pa.array(np.delete(np.arange(len(batch)), marked[low:high] - first))
            arrays = [taken(values, rows) for values in batch.columns]
            batch = pa.record_batch(arrays, batch.schema.names) if arrays else without_columns(len(rows))
        read, columns = dict(zip(places, batch.columns, strict=True)), []
        for field in fields:
            if field.name in version.partitioned_by:
                columns.append(pa.repeat(version.partition_value(number, field.name), len(batch)))
            elif field.name in read:
                columns.append(as_in_table(read[field.name], field.type, mapped[field.name], mapping.by))
            else:
                columns.append(pa.nulls(len(batch), field.type))
        yield pa.record_batch(columns, [field.name for field in fields]) if fields else batch
