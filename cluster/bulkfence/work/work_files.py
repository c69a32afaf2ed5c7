"""Work files: batches of rows end to end, any of which can be read alone."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from bulkfence import liveness
from bulkfence.errors import WorkLost
from bulkfence.kernels.arrays import Int64s
from bulkfence.ledger.work_documents import Segment
from bulkfence.sizes import MIB
from bulkfence.storage import FileInfo, Storage, is_local
from bulkfence.storage.ahead import drawn_ahead

_BYTES_AHEAD = 16 * MIB


@dataclass(frozen=True)
class WorkFolder:
    """Where a load keeps its work files of one kind."""

    url: str

    def write(self, storage: Storage, rows: pa.Table, slots: Int64s, with_schema: bool = False) -> list[Segment]:
        """Writes a file with one segment for each distinct slot, in which rows keep their order.

        `with_schema` is for rows whose types a reader cannot know, such as compact ones.
        """
        if not len(rows):
            return []
        order = np.argsort(slots.astype(np.min_scalar_type(slots.max())), kind="stable")
        counts = np.bincount(slots)
        batch = rows.combine_chunks().to_batches()[0].take(order)
        present, ends = np.flatnonzero(counts).tolist(), np.cumsum(counts)
        batches = ((slot, batch.slice(ends[slot] - counts[slot], counts[slot])) for slot in present)
        return self.write_batches(storage, batches, with_schema)

    def write_batches(
        self, storage: Storage, batches: Iterable[tuple[int, pa.RecordBatch]], with_schema: bool = False
    ) -> list[Segment]:
        path, segments = f"{secrets.token_hex(8)}.arrows", []
        with storage.at(self.url).writing(f"{self.url}/{path}") as temporary, open(temporary, "wb") as file:
            for slot, batch in batches:
                data = as_stream(batch) if with_schema else batch.serialize()
                segments.append(Segment(slot, path, file.tell(), file.tell() + len(data), checksum_of(data)))
                file.write(data)
        return segments

    def read(self, storage: Storage, segments: Iterable[Segment], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """The batch of each segment. Neighbours are fetched together, and from S3 while earlier ones are used."""
        reads = (_Neighbours(storage, self.url, neighbours) for neighbours in _as_neighbours(segments))
        for read in drawn_ahead(reads, lambda read: read.size, 0 if is_local(self.url) else _BYTES_AHEAD):
            yield from read.batches(schema)
            liveness.beat()

    def sync(self, storage: Storage, segments: Iterable[Segment]) -> None:
        storage.at(self.url).sync({f"{self.url}/{segment.path}" for segment in segments})


class _Neighbours:
    """Segments that follow each other in a file. From S3, they are asked for at once."""

    def __init__(self, storage: Storage, folder: str, segments: list[Segment]) -> None:
        self._url, self._segments, self._store = f"{folder}/{segments[0].path}", segments, storage.at(folder)
        self._start, end = segments[0].start, segments[-1].end
        self.size = end - self._start
        self._coming = (
            None if is_local(folder) else self._store.begin_read(FileInfo(self._url, end, ""), self._start, end)
        )

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        data = pa.allocate_buffer(self.size)  # which is aligned
        with _as_work_lost(self._url):
            is_whole = self._fill(memoryview(data).cast("B"))
        for segment in self._segments:
            part = data[segment.start - self._start : segment.end - self._start]
            if not is_whole or segment.checksum not in ("", checksum_of(part)):
                raise _lost(self._url)
            yield _batch_at(part, schema)

    def _fill(self, buffer: memoryview) -> bool:
        if self._coming is None:
            return self._store.read_into(self._url, self._start, buffer) == self.size
        fetched, self._coming = self._coming(), None
        if fetched is not None:
            buffer[:] = fetched
        return fetched is not None


def _as_neighbours(segments: Iterable[Segment]) -> Iterator[list[Segment]]:
    neighbours: list[Segment] = []
    for segment in segments:
        if neighbours and (segment.path, segment.start) != (neighbours[-1].path, neighbours[-1].end):
            yield neighbours
            neighbours = []
        neighbours.append(segment)
    if neighbours:
        yield neighbours


def checksum_of(data: bytes | pa.Buffer) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def checked_name(stem: str, data: bytes) -> str:
    """The name for a work file that is read whole. It carries the file's checksum."""
    return f"{stem}.{checksum_of(data)}.arrows"


def read_checked(storage: Storage, url: str) -> pa.Table:
    """Reads a file that `checked_name` named. Raises WorkLost if it is gone or damaged."""
    with _as_work_lost(url):
        data = storage.at(url).read(url)
        _, *checksum, _ = url.rpartition("/")[2].split(".")  # recovery points of version 1 name files without one
        if checksum not in ([], [checksum_of(data)]):
            raise _lost(url)
        return pa.ipc.open_stream(data).read_all()


@contextmanager
def _as_work_lost(url: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, pa.ArrowInvalid):
        raise _lost(url) from None


def _lost(url: str) -> WorkLost:
    return WorkLost(f"The work file {url} is gone or damaged.")


def as_stream(rows: pa.RecordBatch | pa.Table) -> pa.Buffer:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write(rows)
    return stream.getvalue()


def _batch_at(data: pa.Buffer, schema: pa.Schema) -> pa.RecordBatch:
    message = pa.ipc.read_message(data)
    if message.type == "schema":
        return pa.ipc.open_stream(data).read_next_batch()
    return pa.ipc.read_record_batch(message, schema)
