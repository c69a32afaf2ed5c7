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
from bulkfence.storage import Storage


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
        """The batch of each segment. Neighbours are fetched together."""
        neighbours: list[Segment] = []
        for segment in segments:
            if neighbours and (segment.path, segment.start) != (neighbours[-1].path, neighbours[-1].end):
                yield from self._read_neighbours(storage, neighbours, schema)
                neighbours = []
            neighbours.append(segment)
        if neighbours:
            yield from self._read_neighbours(storage, neighbours, schema)

    def _read_neighbours(
        self, storage: Storage, neighbours: list[Segment], schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        url, first = f"{self.url}/{neighbours[0].path}", neighbours[0].start
        data = pa.allocate_buffer(neighbours[-1].end - first)
        with _as_work_lost(url):
            is_whole = storage.at(url).read_into(url, first, memoryview(data).cast("B")) == len(data)
        for segment in neighbours:
            part = data[segment.start - first : segment.end - first]
            if not is_whole or segment.checksum not in ("", checksum_of(part)):
                raise _lost(url)
            yield _batch_at(part, schema)
        liveness.beat()

    def sync(self, storage: Storage, segments: Iterable[Segment]) -> None:
        storage.at(self.url).sync({f"{self.url}/{segment.path}" for segment in segments})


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
