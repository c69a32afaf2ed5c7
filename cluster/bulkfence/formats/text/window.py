"""The stretch of a file that scanners work on."""

import numpy as np

from bulkfence.formats.io.streams import Content
from bulkfence.kernels.arrays import Bytes
from bulkfence.kernels.machine import PADDING
from bulkfence.kernels.spans import LF, QUOTED


class Window:
    """Some bytes of a file, which slide forward through it.

    `buffer[:end]` holds the file from `offset`. A line feed and padding follow, then scratch space.
    """

    def __init__(self, content: Content, offset: int) -> None:
        self._content = content
        self.offset, self.end, self.final = offset, 0, False
        self.buffer: Bytes = np.empty(0, np.uint8)

    @property
    def scratch(self) -> int:
        return self.end + PADDING

    def text(self, span: int, errors: str = "replace") -> str:
        """The field that a scanner's span points to."""
        start, length = span & (QUOTED - 1), span >> 32
        return str(self.buffer[start : start + length].data, errors=errors)

    def slide(self, dropped: int, size: int, prefix: bytes = b"") -> None:
        """Drop the first bytes, put `prefix` before the rest, and read on until the window has `size` bytes."""
        rest = self.buffer[dropped : self.end]
        held = len(prefix) + len(rest)
        size = max(size, held)
        if len(self.buffer) < 2 * (size + PADDING):
            self.buffer = np.empty(2 * (size + PADDING), np.uint8)
        self.buffer[len(prefix) : held] = rest
        self.buffer[: len(prefix)] = np.frombuffer(prefix, np.uint8)
        self.offset += dropped - len(prefix)
        self.end = held
        if not self.final:
            self.end += self._content.read_into(self.offset + held, self.buffer[held:size].data)
            self.final = self.end < size
        self.buffer[self.end : self.scratch] = LF
