"""The files that hold a table's tombstones: writing them, finding keys in them, and merging them.

A run is sorted by the `places_of` its keys and cut into blocks, each an Arrow batch. After those comes an index, which
has each block's range of places. So finding a few keys reads a few blocks, however large the run is.
"""

import itertools
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from bulkfence import liveness
from bulkfence.dml.names import ORDER_VALUE, key_name
from bulkfence.ledger.history import HistoryLost
from bulkfence.ledger.tombstones import TombstoneRun, basis_columns, key_parts
from bulkfence.ledger.work_documents import Decision
from bulkfence.storage import FileInfo
from bulkfence.storage.ahead import drawn_ahead
from bulkfence.tables.arrow import arrow_schema
from bulkfence.tables.definition import Table
from bulkfence.tables.filters import query
from bulkfence.work.hashing import hashes_of, keys_of
from bulkfence.work.request import Context
from bulkfence.work.work_files import checksum_of

ROWS_PER_BLOCK = 1024
_SUFFIX = ".v1.run"
"""It has the version of the format."""
_BLOCK = np.dtype([(name, "<u8") for name in ("first", "last", "start", "end", "checksum")])
"""An entry of the index: the least and the greatest place in a block, and its bytes."""
_SHARD_BITS = 6
_LARGEST_GAP = 1 << 17
"""Two blocks with no more than this between them are fetched together."""
_READS_AT_ONCE = 16

Places = NDArray[np.uint64]
_Blocks = NDArray[Any]


class _Span(NamedTuple):
    """Blocks of one run that are fetched together."""

    run: TombstoneRun
    blocks: _Blocks


def places_of(tombstones: pa.Table) -> Places:
    """The hashes of the keys, turned so that their shards come first. A bucket then needs only one stretch of a run."""
    key = [name for name in tombstones.column_names if name != ORDER_VALUE]
    hashes = hashes_of(keys_of(tombstones, key)).view(np.uint64)
    return hashes << np.uint64(64 - _SHARD_BITS) | hashes >> np.uint64(_SHARD_BITS)


def newest(tombstones: pa.Table) -> pa.Table:
    """Each key once, with the greatest of its values."""
    sql = f"SELECT * EXCLUDE ({ORDER_VALUE}), max({ORDER_VALUE}) AS {ORDER_VALUE} FROM input GROUP BY ALL"
    return query(sql, input=tombstones).cast(tombstones.schema)


@dataclass(frozen=True)
class RunFolder:
    """Where a table's runs are, as one load reads and writes them."""

    table: Table
    order_by: str
    url: str
    generation: str

    @property
    def key_names(self) -> list[str]:
        return [key_name(part) for part in key_parts(self.table)]

    def as_stored(self, rows: pa.Table) -> pa.Table:
        """The keys and the order values of a route, in types that do not depend on their columns' widths."""
        names = [*self.key_names, ORDER_VALUE]
        return pa.table(keys_of(rows, names), names).cast(self.schema)

    @property
    def schema(self) -> pa.Schema:
        columns = basis_columns(self.table, self.order_by)
        names = [*self.key_names, ORDER_VALUE]
        empty = pa.table([pa.array([], type_) for type_ in arrow_schema(columns).types], names)
        return pa.table(keys_of(empty, names), names).schema

    def write(self, context: Context, deletes: pa.Table) -> TombstoneRun:
        """Store the tombstones of a route's records, which may be in any order and repeat keys."""
        return self._write(context, [_in_order(self.as_stored(deletes))])

    def find(self, context: Context, runs: Sequence[TombstoneRun], places: Places) -> pa.Table:
        """The newest tombstone of each key that has one of these places."""
        sought, found = np.unique(places), [self.schema.empty_table()]
        spans = (
            span
            for run, index in zip(runs, self._indexes(context, runs), strict=True)
            for span in _spans(context, run, index[_holds_any(index, sought)])
        )
        for rows in self._read(context, spans):
            held = places_of(rows)
            found.append(rows.filter(sought[np.searchsorted(sought, held).clip(max=len(sought) - 1)] == held))
        return newest(pa.concat_tables(found))

    def merge(self, context: Context, runs: Sequence[TombstoneRun]) -> TombstoneRun:
        """Store one run that says what these do together."""
        return self._write(context, self._merged(context, runs))

    def _merged(self, context: Context, runs: Sequence[TombstoneRun]) -> Iterator[tuple[pa.Table, Places]]:
        """Reads the blocks of all the runs by their least places, about a batch at a time."""
        indexes = list(self._indexes(context, runs))
        blocks, owners = np.concatenate(indexes), np.repeat(np.arange(len(runs)), list(map(len, indexes)))
        order = np.argsort(blocks["first"], kind="stable")
        blocks, owners = blocks[order], owners[order]
        steps = np.cumsum(blocks["end"] - blocks["start"]) // context.batch_bytes
        unsettled = self.schema.empty_table()
        for start, end in itertools.pairwise([0, *(np.flatnonzero(np.diff(steps)) + 1), len(blocks)]):
            spans = (
                span
                for number, run in enumerate(runs)
                for span in _spans(context, run, blocks[start:end][owners[start:end] == number])
            )
            rows, places = _in_order(pa.concat_tables([unsettled, *self._read(context, spans)]))
            # No block that is still to be read has a place below the least of the next.
            settled = int(np.searchsorted(places, blocks["first"][end])) if end < len(blocks) else len(rows)
            yield rows.slice(0, settled), places[:settled]
            unsettled = rows.slice(settled)

    def _write(self, context: Context, parts: Iterable[tuple[pa.Table, Places]]) -> TombstoneRun:
        path, blocks, count = f"{self.generation}/{secrets.token_hex(8)}{_SUFFIX}", [], 0
        url, store = f"{self.url}/{path}", context.storage.at(self.url)
        with store.writing(url) as temporary, open(temporary, "wb") as file:
            for rows, places in parts:
                start = 0
                for batch in rows.to_batches(ROWS_PER_BLOCK):
                    if len(batch):
                        data, first, last = batch.serialize(), places[start], places[start + len(batch) - 1]
                        blocks.append((first, last, file.tell(), file.tell() + len(data), _block_checksum(data)))
                        file.write(data)
                        start += len(batch)
                count += len(rows)
                liveness.beat()
            index_start, index = file.tell(), np.array(blocks, _BLOCK).tobytes()
            file.write(index)
        store.sync([url])
        return TombstoneRun(path, count, index_start, index_start + len(index), checksum_of(index))

    def _indexes(self, context: Context, runs: Sequence[TombstoneRun]) -> Iterator[_Blocks]:
        ranges = ((run, run.index_start, run.size) for run in runs)
        for run, data in zip(runs, self._fetch(context, ranges), strict=True):
            if checksum_of(data) != run.checksum:
                raise self._lost(run)
            yield np.frombuffer(data, _BLOCK)

    def _read(self, context: Context, spans: Iterable[_Span]) -> Iterator[pa.Table]:
        """The tombstones of each span."""
        wanted, schema = list(spans), self.schema
        ranges = ((run, int(blocks["start"][0]), int(blocks["end"][-1])) for run, blocks in wanted)
        for (run, blocks), data in zip(wanted, self._fetch(context, ranges), strict=True):
            buffer, offset, batches = pa.py_buffer(data), int(blocks["start"][0]), []
            for _, _, start, end, checksum in blocks.tolist():
                block = buffer[start - offset : end - offset]
                if _block_checksum(block) != checksum:
                    raise self._lost(run)
                batches.append(pa.ipc.read_record_batch(block, schema))
            yield pa.Table.from_batches(batches)

    def _fetch(self, context: Context, ranges: Iterable[tuple[TombstoneRun, int, int]]) -> Iterator[bytes]:
        """The bytes of each range. Several are asked for at once, since S3 is slow to answer."""
        store = context.storage.at(self.url)

        def ask(run: TombstoneRun, start: int, end: int) -> tuple[TombstoneRun, int, Callable[[], memoryview | None]]:
            try:
                return run, end - start, store.begin_read(FileInfo(f"{self.url}/{run.path}", run.size, ""), start, end)
            except FileNotFoundError:
                raise self._lost(run) from None

        for run, _, answer in drawn_ahead(itertools.starmap(ask, ranges), lambda asked: asked[1], context.batch_bytes):
            try:
                data = answer()
            except FileNotFoundError:
                data = None
            if data is None:
                raise self._lost(run)
            liveness.beat()
            yield bytes(data)  # which, unlike a part of a reply, is aligned

    def _lost(self, run: TombstoneRun) -> HistoryLost:
        name = self.table.name
        return HistoryLost(
            f"{self.url}/{run.path}, in which table {name} remembers deleted keys, is gone or damaged. Put it back. Or "
            f"else remove it and run `bulkfence reset-files {name} --keep`, after which a late record may revive them."
        )


@dataclass(frozen=True)
class MergeRuns:
    """The request that writes several runs as one."""

    folder: RunFolder
    runs: Sequence[TombstoneRun]

    def describe(self) -> str:
        return f"merging the tombstones of table {self.folder.table.name}"

    def run(self, context: Context) -> Decision:
        return Decision(tombstones=(self.folder.merge(context, self.runs),))


def _in_order(tombstones: pa.Table) -> tuple[pa.Table, Places]:
    """The newest of each key by their places, and those places."""
    rows = newest(tombstones).combine_chunks()
    places = places_of(rows)
    order = np.argsort(places)
    return rows.take(order), places[order]


def _holds_any(index: _Blocks, sought: Places) -> NDArray[np.bool_]:
    """Which blocks have any of these sorted places within their range."""
    return np.searchsorted(sought, index["first"]) < np.searchsorted(sought, index["last"], side="right")


def _spans(context: Context, run: TombstoneRun, blocks: _Blocks) -> list[_Span]:
    """Some of a run's blocks, in spans so small that all those which are read at once come to about a batch."""
    if not len(blocks):
        return []
    is_far = blocks["start"][1:] - blocks["end"][:-1] > _LARGEST_GAP
    stretches = blocks["start"] // max(context.batch_bytes // _READS_AT_ONCE, 1)
    return [_Span(run, part) for part in np.split(blocks, np.flatnonzero(is_far | (np.diff(stretches) > 0)) + 1)]


def _block_checksum(data: pa.Buffer) -> int:
    return xxhash.xxh3_64_intdigest(data)
