"""Bytes by offset, and how a stream is made to give them."""

import io
from collections.abc import Callable
from typing import Any, Protocol

from bulkfence.errors import AccessFailed
from bulkfence.formats.io.codecs import DAMAGE
from bulkfence.sizes import KIB, MIB
from bulkfence.storage import FileInfo

REWIND = MIB


class Content(Protocol):
    """A file's bytes as a format reads them: decompressed, and in UTF-8 if they are text."""

    def read_into(self, offset: int, buffer: memoryview) -> int:
        """Fill the buffer, or as much of it as the file has."""

    def stored_offset(self, offset: int) -> int:
        """About where an offset lies in the file as stored, to show progress by."""


class ContentFile(io.RawIOBase):
    """Content as a file object, for libraries."""

    def __init__(self, content: Content, size: int = 0) -> None:
        self._content, self._size, self._offset = content, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset

    def readinto(self, buffer: Any) -> int:
        count = self._content.read_into(self._offset, memoryview(buffer).cast("B"))
        self._offset += count
        return count


def buffered(content: Content, file: FileInfo) -> io.BufferedReader:
    """For a library that reads a little at a time."""
    return io.BufferedReader(ContentFile(content, file.size), 64 * KIB)


def damaged(url: str, cause: object) -> AccessFailed:
    return AccessFailed(f"{url} is damaged or cut short: {str(cause).rstrip('.')}. Get the file again.")


class ForwardReader:
    """Reads a stream by offset. It keeps its last bytes, because a piece starts a little before the last one's end.

    To go further back, it opens the stream anew.
    """

    def __init__(self, url: str, open_stream: Callable[[], Any]) -> None:
        self._url, self._open_stream = url, open_stream
        self._stream: Any = None
        self.position, self._recent = 0, b""

    @property
    def earliest(self) -> int:
        """The first offset that it can give without starting over."""
        return self.position - len(self._recent)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        if offset < self.earliest:
            self._stream, self.position, self._recent = None, 0, b""
        while offset > self.position:
            if not self._advance(memoryview(bytearray(min(offset - self.position, 4 * MIB)))):
                return 0
        again = memoryview(self._recent)[offset - self.earliest :][: len(buffer)]
        buffer[: len(again)] = again
        return len(again) + self._advance(buffer[len(again) :])

    def stored_offset(self, offset: int) -> int:
        return offset

    def _advance(self, buffer: memoryview) -> int:
        filled = 0
        try:
            if self._stream is None:
                self._stream = self._open_stream()
            while filled < len(buffer) and (count := self._stream.readinto(buffer[filled : filled + MIB])):
                filled += count
        except DAMAGE as error:
            if getattr(error, "filename", None):
                raise
            raise damaged(self._url, error) from error
        if filled:
            self.position += filled
            self._recent = (self._recent + buffer[max(0, filled - REWIND) : filled])[-REWIND:]
        return filled
