"""A file's bytes by offset, whether or not it is compressed."""

import codecs
import io
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from bulkfence.errors import AccessFailed, Refused
from bulkfence.formats.io.archives import is_packed, member_content
from bulkfence.formats.io.codecs import decompressed
from bulkfence.formats.io.content import REWIND, ContentFile, ForwardReader, buffered
from bulkfence.formats.io.content import Content as Content
from bulkfence.formats.io.shared_cache import SharedCache
from bulkfence.formats.io.sheets import open_sheet
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.source import SHEET, Source, compression_of
from bulkfence.sizes import MIB, format_size
from bulkfence.storage import FileInfo, is_local
from bulkfence.storage.paths import as_path

_LARGEST_HELD = 256 * MIB
"""Of a member whose reader jumps about in it, when the archive can only be read in order."""


class _Transcoded(io.RawIOBase):
    """Text in any encoding, as UTF-8. A byte that the encoding lacks comes out as one that UTF-8 does not allow."""

    def __init__(self, stream: Any, encoding: str, *, is_growing: bool) -> None:
        self._stream, self._decoder = stream, codecs.getincrementaldecoder(encoding)("surrogateescape")
        self._is_growing, self._ready = is_growing, b""

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            data = self._stream.read(len(buffer))
            # A growing file may end inside a character.
            text = self._decoder.decode(data, final=not (data or self._is_growing))
            self._ready = text.encode(errors="surrogatepass")
            if not data:
                break
        part, self._ready = self._ready[: len(buffer)], self._ready[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)


class _StreamedContent(ForwardReader):
    """The `Content` of a file that has to be decompressed or decoded, and so read in order."""

    def __init__(self, stored: StoredContent, encoding: str | None, *, is_growing: bool) -> None:
        file, codec = stored.file, compression_of(stored.file)
        if file.size == 0 and codec:
            raise AccessFailed(f"{file.url} is damaged: a {codec} file cannot be empty.")
        self.stored, self._encoding = stored, encoding

        def open_stream() -> Any:
            stream: Any = buffered(_own_bytes(stored), file)
            raw.append(stream)
            stream = decompressed(stream, codec) if codec else stream
            return _Transcoded(stream, encoding, is_growing=is_growing) if encoding else stream

        self._raw = raw = deque[io.BufferedReader](
            maxlen=1
        )  # not through `self`, which would then wait for the collector
        super().__init__(file.url, open_stream)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        try:
            return super().read_into(offset, buffer)
        except UnicodeError as error:
            raise Refused(f"{self.stored.file.url} is not {self._encoding} text: {error}. Check --encoding.") from None

    def stored_offset(self, offset: int) -> int:
        return self._raw[0].tell() * offset // max(self.position, 1) if self._raw else 0


def _own_bytes(stored: StoredContent) -> Content:
    """What a file or a member holds, before any codec or encoding."""
    return member_content(stored.storage, stored.file) if stored.file.member else stored


class _StreamPlace(NamedTuple):
    file: FileInfo
    encoding: str | None
    is_growing: bool
    position: int


_idle_streams = SharedCache[_StreamPlace, _StreamedContent](size=4, seconds=60)


@contextmanager
def open_content(
    stored: StoredContent, offset: int = 0, encoding: str | None = None, *, is_growing: bool = False
) -> Iterator[Content]:
    """Open a file to read from about `offset` on. A stream that an earlier piece left is taken up again."""
    file = stored.file
    if file.fault:
        raise Refused(file.fault)
    if file.compression == SHEET:
        yield open_sheet(_own_bytes(stored), file)
        return
    if file.folder_format or not (compression_of(file) or encoding):
        yield _own_bytes(stored)
        return

    def is_behind(place: _StreamPlace) -> bool:
        is_same = (place.file, place.encoding, place.is_growing) == (file, encoding, is_growing)
        return is_same and place.position <= offset + REWIND // 2

    content = _idle_streams.take(is_behind) or _StreamedContent(stored, encoding, is_growing=is_growing)
    content.stored.expect(*stored.expected)
    yield content
    _idle_streams.put(_StreamPlace(file, encoding, is_growing, content.position), content)


def open_source(stored: StoredContent, source: Source, offset: int = 0) -> AbstractContextManager[Content]:
    """Open a file whose layout is known."""
    return open_content(stored, offset, source.layout.encoding, is_growing=source.is_growing)


def seekable(content: Content, file: FileInfo) -> Any:
    """The file for one of Arrow's readers, which reads a local one without the interpreter."""
    if compression_of(file):
        raise Refused(f"{file.url} is compressed as a whole, which its format does not allow. Unpack it first.")
    if file.member and is_packed(file.member):
        if file.size > _LARGEST_HELD:
            raise Refused(
                f"{file.url} has to be held in memory to be read from its archive, and is over "
                f"{format_size(_LARGEST_HELD)}. Unpack it first."
            )
        held = bytearray(file.size)
        content.read_into(0, memoryview(held))
        return pa.BufferReader(held)
    if (
        is_local(file.url) and not file.member and as_path(file.url) == file.url
    ):  # Arrow opens only names that are UTF-8
        return pa.OSFile(file.url)
    return pa.PythonFile(ContentFile(content, file.size), "r")


def read_at(content: Content, offset: int, size: int) -> bytes:
    buffer = bytearray(size)
    return bytes(buffer[: content.read_into(offset, memoryview(buffer))])


def blocks(content: Content, start: int, end: int | None = None) -> Iterator[bytes]:
    while end is None or start < end:
        block = read_at(content, start, 4 * MIB if end is None else min(4 * MIB, end - start))
        if not block:
            return
        yield block
        start += len(block)


def new_checksum() -> xxhash.xxh3_128:
    return xxhash.xxh3_128()


def checksum(content: Content, start: int, end: int) -> str:
    digest = new_checksum()
    for block in blocks(content, start, end):
        digest.update(block)
    return digest.hexdigest()
