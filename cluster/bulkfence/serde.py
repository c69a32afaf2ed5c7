"""The base class for a format of your own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    import pyarrow as pa


class SerDe:
    """Override `deserialize` and `serialize` for a format of lines, or `read` and `write` for whole files.

    A SerDe is imported and run only inside engines.
    """

    def __init__(self, schema: pa.Schema, options: Mapping[str, str]) -> None:
        self.schema, self.options = schema, options

    def deserialize(self, record: bytes) -> Mapping[str, Any]:
        """One line, without its line end, as a row. A ValueError rejects the record."""
        raise NotImplementedError(f"{type(self).__name__} defines neither deserialize nor read")

    def serialize(self, row: dict[str, Any]) -> bytes:
        """A row as one line, without its line end."""
        raise NotImplementedError(f"{type(self).__name__} defines neither serialize nor write")

    def read(self, stream: BinaryIO) -> Iterable[Mapping[str, Any] | pa.RecordBatch]:
        """A whole file, as rows or batches of them, in the same order every time."""
        raise NotImplementedError

    def write(self, stream: BinaryIO, batches: Iterator[pa.RecordBatch]) -> None:
        raise NotImplementedError
