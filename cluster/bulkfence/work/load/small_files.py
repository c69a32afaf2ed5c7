"""Reads a run of small text files as one, since setting up a reader costs more than such a file's records.

Only plain outcomes are taken from that reading. A file with a reject is read again alone, and so is the whole run if
a record has several lines. So each file gives what it would have given alone.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from bulkfence.errors import Error
from bulkfence.formats.io.stored_bytes import SMALL_FILE, StoredContent
from bulkfence.formats.io.streams import new_checksum, read_at
from bulkfence.formats.source import Extent, Piece, Position, Source
from bulkfence.formats.text.line_ends import DOS_END, count_lines
from bulkfence.kernels.arrays import Int64s
from bulkfence.ledger.work_documents import PieceResult
from bulkfence.storage import FileInfo
from bulkfence.work.load.piece_counts import GOOD_RECORDS_NOTED
from bulkfence.work.read.piece_rows import PieceRows


class OpenPiece(NamedTuple):
    number: int
    """Its source's, in the load."""
    source: Source
    piece: Piece
    stored: StoredContent


class ReadFiles(NamedTuple):
    """Consecutive files without rejects."""

    rows: pa.Table
    results: list[PieceResult]


class _Body(NamedTuple):
    """A file's records, with a line end after the last."""

    opened: OpenPiece
    text: bytes
    checksum: str


class _Joined(StoredContent):
    def __init__(self, first: StoredContent, text: bytes) -> None:
        super().__init__(first.storage, FileInfo(first.file.url, len(text), stamp="", compression="none"))
        self._text = memoryview(text)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        part = self._text[offset : offset + len(buffer)]
        buffer[: len(part)] = part
        return len(part)


def read_small_files(
    pieces: Iterable[OpenPiece], rows_of: Callable[[OpenPiece], PieceRows], run_bytes: int
) -> Iterator[OpenPiece | ReadFiles]:
    """The pieces in their order, each either read already or left to be read alone."""
    run: list[_Body] = []
    size = 0
    for opened in pieces:
        body = _body_of(opened)
        if run and (body is None or size >= run_bytes or not _are_alike(run[0].opened.source, opened.source)):
            yield from _read_run(run, rows_of)
            run, size = [], 0
        if body is None:
            yield opened
        else:
            run.append(body)
            size += len(body.text)
    yield from _read_run(run, rows_of)


def _is_small_and_whole(source: Source, piece: Piece) -> bool:
    file, layout, start = source.file, source.layout, source.begin.offset
    is_lines = layout.format in ("csv", "jsonl") and not layout.line_end
    is_as_stored = not (file.member or source.is_stream or source.is_growing or source.corrects)
    is_whole = piece.low <= start and piece.high is None and source.end is None
    return is_lines and is_as_stored and is_whole and start < file.size <= SMALL_FILE


def _body_of(opened: OpenPiece) -> _Body | None:
    source, start = opened.source, opened.source.begin.offset
    if not _is_small_and_whole(source, opened.piece):
        return None
    try:
        text = read_at(opened.stored, start, source.file.size - start)
        opened.stored.require_unchanged(may_grow=False)
    except (Error, OSError):  # its own reading will name the cause
        return None
    if text.endswith(DOS_END) or (source.layout.doubts_backslashes and b"\\" in text):
        return None
    checksum = new_checksum()
    checksum.update(text)
    return _Body(opened, text if text.endswith(b"\n") else text + b"\n", checksum.hexdigest())


def _are_alike(source: Source, other: Source) -> bool:
    return source.layout == other.layout and source.folder_fields == other.folder_fields


class _Records(NamedTuple):
    """What a run turned out to hold."""

    rows: pa.Table
    good: Int64s
    """Each row's record number."""
    rejected: Int64s
    lines: Int64s
    """For each record, the lines before it."""


def _read_run(run: Sequence[_Body], rows_of: Callable[[OpenPiece], PieceRows]) -> Iterator[OpenPiece | ReadFiles]:
    records = _records_of(run, rows_of) if len(run) > 1 else None
    if records is None:
        yield from (body.opened for body in run)
        return
    lines = [count_lines(body.text) for body in run]
    record_bounds = np.searchsorted(records.lines, np.cumsum([0, *lines]))
    has_rejects = np.diff(np.searchsorted(records.rejected, record_bounds)) > 0
    row_bounds, first_records = np.searchsorted(records.good, record_bounds).tolist(), record_bounds.tolist()

    def result(index: int) -> PieceResult:
        body, count = run[index], first_records[index + 1] - first_records[index]
        good = records.good[row_bounds[index] : row_bounds[index + 1]]
        start, end = body.opened.source.begin.offset, body.opened.source.file.size
        extent = Extent(start, end, True, count, lines[index], lines[index] - count, 0, body.checksum, stored_end=end)
        first_good = tuple((good[:GOOD_RECORDS_NOTED] - first_records[index]).tolist())
        return PieceResult(body.opened.number, extent, ignored=count - len(good), first_good=first_good)

    for is_faulty, group in itertools.groupby(range(len(run)), has_rejects.__getitem__):
        indexes = list(group)
        if is_faulty:
            yield from (run[index].opened for index in indexes)
            continue
        rows = records.rows
        if len(indexes) < len(run):  # a slice would weigh as much as all of them
            rows = rows.take(np.arange(row_bounds[indexes[0]], row_bounds[indexes[-1] + 1]))
        yield ReadFiles(rows, list(map(result, indexes)))


def _records_of(run: Sequence[_Body], rows_of: Callable[[OpenPiece], PieceRows]) -> _Records | None:
    """None if the reading found anything that cannot be traced to one file by its line."""
    first = run[0].opened
    stored = _Joined(first.stored, b"".join(body.text for body in run))
    source = replace(first.source, file=stored.file, begin=Position())
    reader = rows_of(OpenPiece(first.number, source, Piece(0), stored))
    try:
        batches = list(reader)
    except Error:
        return None
    extent = reader.extent
    lines = [batch.lines for batch in batches if batch.lines is not None]
    has_line_each = not extent.multiline and 0 < sum(map(len, lines)) == extent.lines - extent.skipped_lines
    if not has_line_each or extent.left_out or extent.currencies:
        return None
    good = np.concatenate([batch.seqs for batch in batches])
    rejected = np.concatenate([batch.sorted_rejects()["seq"].to_numpy() for batch in batches])
    if len(good) + len(rejected) + sum(batch.ignored for batch in batches) != extent.records:
        return None
    return _Records(pa.concat_tables(batch.rows for batch in batches), good, rejected, np.concatenate(lines))
