"""Arrow's stream format, in which the rows of an INSERT, a DataFrame or a stream reach the engines.

The source is a folder of small numbered files. A piece takes those that start in its range.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from bulkfence.errors import AccessFailed
from bulkfence.formats.base import FindsColumns
from bulkfence.formats.batch import Reader, ReadSpec
from bulkfence.formats.binary.decoded_size import sliced_to_fit
from bulkfence.formats.convert.typed import Part, TypedReader, typed_source, wanted_fields
from bulkfence.formats.io.folders import JoinedFiles, storage_of
from bulkfence.formats.io.shared_cache import SharedCache
from bulkfence.formats.io.streams import Content
from bulkfence.formats.source import Piece, Source
from bulkfence.storage import FileInfo, Storage, is_local, natural_order
from bulkfence.tables.definition import Column
from bulkfence.tables.parse_options import ParseOptions

_listings = SharedCache[FileInfo, JoinedFiles](size=4)


class ArrowStream(FindsColumns):
    def detect_layout(
        self, content: Content, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions
    ) -> Source:
        return typed_source(self.spec, file, self.find_columns(content, file, parse_options), columns, parse_options)

    def find_columns(self, content: Content, file: FileInfo, parse_options: ParseOptions) -> pa.Schema:
        storage = storage_of(content)
        with _opened(storage, _files_of(storage, file).files[0]) as first:
            return pa.ipc.open_stream(first).schema

    def reader(self, content: Content, source: Source, piece: Piece, read_spec: ReadSpec) -> Reader:
        def parts() -> Iterator[Part]:
            storage, places = storage_of(content), wanted_fields(source, read_spec)[1]
            joined = _files_of(storage, source.file)
            for number in (number for number, share in joined.shares_of(piece) if share.low == 0):
                with _opened(storage, joined.files[number]) as file:
                    for batch in pa.ipc.open_stream(file):
                        yield from sliced_to_fit(batch.select(places), read_spec.batch_bytes)

        return TypedReader(content, source, piece, read_spec, parts())


def _files_of(storage: Storage, folder: FileInfo) -> JoinedFiles:
    if not folder.folder_format:  # in a plan of version 3 or before, each file is a source
        return JoinedFiles([folder])
    if (joined := _listings.get(folder)) is None:
        files = storage.at(folder.url).walk(folder.url)
        joined = JoinedFiles(sorted(files, key=lambda file: natural_order(file.url)))
        if joined.size != folder.size:
            raise AccessFailed(
                f"Some of the rows that were put in {folder.url} are gone. Abort the load, and give it the rows again."
            )
        _listings.put(folder, joined)
    return joined


def _opened(storage: Storage, file: FileInfo) -> Any:
    """The file is the load's own, so it does not shrink under a mapping."""
    return pa.memory_map(file.url) if is_local(file.url) else pa.BufferReader(storage.at(file.url).read(file.url))
