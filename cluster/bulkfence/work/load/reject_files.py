"""Gathers a split's rejects into work files, so that no more than a batch of them is ever in memory."""

import secrets
from typing import Protocol

import pyarrow as pa

from bulkfence.work.work_files import as_stream, checked_name


class RejectSink(Protocol):
    """Where an engine sends its reject files."""

    def keep(self, name: str, rejects: bytes) -> None:
        """Stores one file, and returns once it is durable."""


class RejectFiles:
    """The reject files of one attempt at a split. Each full one goes to the sink at once."""

    def __init__(self, sink: RejectSink, file_bytes: int) -> None:
        self._sink, self._file_bytes = sink, file_bytes
        self._attempt = secrets.token_hex(6)
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self.names: list[str] = []

    def add(self, rejects: pa.Table, source_number: int) -> None:
        rejects = rejects.append_column("source", pa.repeat(pa.scalar(source_number, pa.int32()), len(rejects)))
        self._held.append(rejects)
        self._held_bytes += rejects.get_total_buffer_size()
        if self._held_bytes >= self._file_bytes and (data := self.close_file()):
            self._sink.keep(self.names[-1], data)

    def close_file(self) -> bytes | None:
        """Makes the next file of the rejects that are held, if there are any, and returns its bytes."""
        if not self._held:
            return None
        data = bytes(as_stream(pa.concat_tables(self._held).combine_chunks()))
        self._held, self._held_bytes = [], 0
        self.names.append(checked_name(f"{self._attempt}-{len(self.names)}", data))
        return data
