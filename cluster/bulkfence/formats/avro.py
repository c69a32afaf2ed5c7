"""Avro container files. fastavro handles their blocks, and the records that the kernels cannot."""

import functools
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import fastavro
import pyarrow as pa
from fastavro.read import LOGICAL_READERS
from fastavro.write import Writer

from bulkfence.formats.base import FindsColumns, WritesFiles
from bulkfence.formats.batch import Reader, ReadSpec
from bulkfence.formats.binary.avro_decoder import Decoded, Decoder
from bulkfence.formats.binary.avro_flat import flat_block
from bulkfence.formats.binary.avro_nodes import suits, tree_of
from bulkfence.formats.binary.avro_types import arrow_fields, avro_record, for_avro, with_own_names
from bulkfence.formats.convert.nested_values import ArrowValues
from bulkfence.formats.convert.typed import Part, Recoverable, TypedReader, typed_source, wanted_columns, wanted_fields
from bulkfence.formats.io.content import ContentFile
from bulkfence.formats.io.streams import Content, read_at
from bulkfence.formats.paths import record_members
from bulkfence.formats.source import Piece, Source
from bulkfence.formats.text.writer import field_columns
from bulkfence.sizes import KIB, MIB
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.parse_options import ParseOptions

_SYNC_BYTES = 16
_OBJECT_EXPANSION = 16
"""What Avro's bytes are taken to grow by as Python objects."""
_CODECS = {"none": "null", "gzip": "deflate", "zstd": "zstandard", "bz2": "bzip2"}


def _from_nanoseconds(epoch: datetime, nanos: int, *_schemas: Any) -> datetime | str:
    """As text if it has digits that a datetime lacks, for the converters to round or reject."""
    micros, rest = divmod(nanos, 1000)
    moment = epoch + timedelta(microseconds=micros)
    return f"{moment:%Y-%m-%dT%H:%M:%S.%f}{rest:03}{moment:%z}" if rest else moment


# fastavro would give these as bare numbers.
LOGICAL_READERS.setdefault(
    "long-timestamp-nanos", functools.partial(_from_nanoseconds, datetime(1970, 1, 1, tzinfo=UTC))
)
LOGICAL_READERS.setdefault("long-local-timestamp-nanos", functools.partial(_from_nanoseconds, datetime(1970, 1, 1)))


def _open(content: Content) -> tuple[io.BufferedIOBase, Any]:
    stream = io.BufferedReader(ContentFile(content), MIB)
    return stream, fastavro.block_reader(stream)


class Avro(FindsColumns, WritesFiles):
    def detect_layout(
        self, content: Content, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions
    ) -> Source:
        return typed_source(self.spec, file, self.find_columns(content, file, parse_options), columns, parse_options)

    def reader(self, content: Content, source: Source, piece: Piece, read_spec: ReadSpec) -> Reader:
        return TypedReader(content, source, piece, read_spec, _parts(content, source, piece, read_spec))

    def find_columns(self, content: Content, file: FileInfo, parse_options: ParseOptions) -> pa.Schema:
        return pa.schema(arrow_fields(_open(content)[1].writer_schema))

    def write(self, path: str, tables: Iterable[pa.Table], table: Table) -> None:
        record = avro_record("row", [(column.name, column.type, column.nullable) for column in field_columns(table)])
        names, columns = [field["name"] for field in record["fields"]], table.stored_columns
        with open(path, "wb") as file:
            writer = Writer(file, record, _CODECS.get(table.codec, table.codec), 256 * KIB, compression_level=1)
            for batch in (batch for rows in tables for batch in rows.to_batches(_rows_in_a_block(rows)) if len(batch)):
                arrays = [for_avro(values) for values in batch.columns]
                if any(column.type.is_nested for column in columns):
                    for row in pa.record_batch(arrays, names).to_pylist(maps_as_pydicts="strict"):
                        writer.write(row)
                else:
                    writer.write_block(flat_block(arrays, [column.nullable for column in columns]))
            writer.flush()


def _parts(content: Content, source: Source, piece: Piece, read_spec: ReadSpec) -> Iterator[Part]:
    """The records of a piece.

    A piece takes the blocks that start in it. Each block follows a sync marker, and so does the first.
    """
    stream, blocks = _open(content)
    if piece.low > stream.tell():
        start = _after_marker(content, piece.low, read_at(content, stream.tell() - _SYNC_BYTES, _SYNC_BYTES))
        if start is None:
            return
        stream.seek(start)
    own = itertools.takewhile(lambda block: piece.high is None or block.offset < piece.high, blocks)
    schema, places = blocks.writer_schema, wanted_fields(source, read_spec)[1]
    rename = with_own_names(schema)
    if (tree := tree_of(schema)) and _all_suit([tree.type[place] for place in places], source, read_spec):
        batches = Decoder(tree).batches(own, places, read_spec.batch_bytes)
        if all(field.is_plain for field in tree.children):
            yield from (decoded.rows for decoded in batches)
        else:
            parsed = fastavro.parse_schema(schema)
            yield from (Recoverable(each.rows, functools.partial(_record, parsed, rename, each)) for each in batches)
        return
    rows, size = list[Any](), 0
    for block in own:
        size += block.bytes_.getbuffer().nbytes
        rows += map(rename, block) if rename else block
        if size * _OBJECT_EXPANSION >= read_spec.batch_bytes:
            yield rows
            rows, size = [], 0
    yield rows


def _all_suit(fields: list[pa.Field], source: Source, read_spec: ReadSpec) -> bool:
    """Whether the kernels are to read these fields. The keys of a map that a path goes into are not in the schema."""
    columns, arrays = wanted_columns(source, read_spec), [pa.nulls(0, field.type) for field in fields]
    if source.layout.nested_in:
        members = record_members(source.layout.present, read_spec.parse_options.map)
        found = ArrowValues(pa.record_batch(arrays, [field.name for field in fields]), members).columns
    else:
        found = {column.name: values for column, values in zip(columns, arrays, strict=True)}
    return all(column.name in found and suits(found[column.name].type, column.type) for column in columns)


def _record(schema: Any, rename: Callable[[Any], Any] | None, decoded: Decoded, row: int) -> Any:
    written = decoded.buffer[decoded.edges[row] : decoded.edges[row + 1]]
    record = fastavro.schemaless_reader(io.BytesIO(written.data), schema)
    return rename(record) if rename else record


def _after_marker(content: Content, low: int, marker: bytes) -> int | None:
    """The offset of the first block that starts at `low` or later."""
    at = low - _SYNC_BYTES
    while len(stretch := read_at(content, at, MIB)) >= _SYNC_BYTES:
        if (found := stretch.find(marker)) >= 0:
            return at + found + _SYNC_BYTES
        at += len(stretch) - _SYNC_BYTES + 1
    return None


def _rows_in_a_block(rows: pa.Table) -> int:
    return max(len(rows) * MIB // max(int(rows.nbytes), 1), 1)
