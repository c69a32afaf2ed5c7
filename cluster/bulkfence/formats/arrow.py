"""Arrow's stream format, in which an INSERT's rows reach the engines."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from bulkfence.formats.base import Format
from bulkfence.formats.batch import Reader, ReadSpec
from bulkfence.formats.binary.decoded_size import sliced_to_fit
from bulkfence.formats.convert.typed import Part, TypedReader, typed_source, wanted_fields
from bulkfence.formats.io.streams import Content, seekable
from bulkfence.formats.source import Piece, Source
from bulkfence.storage import FileInfo, is_local
from bulkfence.tables.definition import Column
from bulkfence.tables.parse_options import ParseOptions


class ArrowStream(Format):
    def detect_layout(
        self, content: Content, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions
    ) -> Source:
        names = pa.ipc.open_stream(seekable(content, file)).schema.names
        return typed_source(self.spec, file, names, columns, parse_options)

    def reader(self, content: Content, source: Source, piece: Piece, read_spec: ReadSpec) -> Reader:
        def parts() -> Iterator[Part]:
            places = wanted_fields(source, read_spec)[1]
            url = source.file.url  # of the load's own, so it does not shrink under the mapping
            with pa.memory_map(url) if is_local(url) else seekable(content, source.file) as file:
                for batch in pa.ipc.open_stream(file):
                    yield from sliced_to_fit(batch.select(places), read_spec.batch_bytes)

        return TypedReader(content, source, piece, read_spec, parts())
