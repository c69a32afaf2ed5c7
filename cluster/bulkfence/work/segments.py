"""Work files: batches of rows end to end, any of which can be read alone."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from bulkfence import liveness
from bulkfence.formats.arrays import Int64s
from bulkfence.ledger.records import Segment
from bulkfence.storage import Storage


@dataclass(frozen=True)
class WorkFolder:
    url: str

    def write(
        self, storage: Storage, rows: pa.Table, keys: Int64s, checksums: bool = False, with_schema: bool = False
    ) -> list[Segment]:
        """One segment for each distinct key, in which rows keep their order.

        `with_schema` is for rows whose types a reader cannot know, such as compact ones.
        """
        if not len(rows):
            return []
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        counts = np.bincount(keys)
        batch = rows.combine_chunks().to_batches()[0].take(order)
        present, ends = np.flatnonzero(counts).tolist(), np.cumsum(counts)
        batches = ((key, batch.slice(ends[key] - counts[key], counts[key])) for key in present)
        return self.write_batches(storage, batches, checksums, with_schema)

    def write_batches(
        self, storage: Storage, batches: Iterable[tuple[int, pa.RecordBatch]], checksums: bool = False,
        with_schema: bool = False,
    ) -> list[Segment]:  # fmt: skip
        path, segments = f"{secrets.token_hex(8)}.arrows", []
        with storage.at(self.url).staged(f"{self.url}/{path}") as draft, open(draft, "wb") as file:
            for key, batch in batches:
                data = as_stream(batch) if with_schema else batch.serialize()
                digest = xxhash.xxh3_128_hexdigest(data) if checksums else ""
                segments.append(Segment(key, path, file.tell(), file.tell() + len(data), digest))
                file.write(data)
        return segments

    def read(self, storage: Storage, segments: Iterable[Segment], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Neighbours are fetched together."""
        run: list[Segment] = []
        for segment in (*segments, None):
            if run and not (segment and (segment.path, segment.start) == (run[-1].path, run[-1].end)):
                data = pa.allocate_buffer(run[-1].end - run[0].start)
                storage.at(self.url).read_into(f"{self.url}/{run[0].path}", run[0].start, memoryview(data).cast("B"))
                yield from (_batch_at(data[each.start - run[0].start :], schema) for each in run)
                liveness.beat()
                run = []
            run += [segment] if segment else []

    def sync(self, storage: Storage, segments: Iterable[Segment]) -> None:
        storage.at(self.url).sync({f"{self.url}/{segment.path}" for segment in segments})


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
