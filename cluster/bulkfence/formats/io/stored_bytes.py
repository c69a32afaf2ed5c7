"""A file's bytes as they are stored. On S3, several requests are under way at once, ahead of the reader."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from bulkfence import liveness
from bulkfence.errors import AccessFailed
from bulkfence.formats.io.shared_cache import SharedCache
from bulkfence.formats.source import compression_of
from bulkfence.sizes import KIB, MIB, ceil_div
from bulkfence.storage import FileInfo, Storage, is_local
from bulkfence.storage.ahead import drawn_ahead

_OPENING, _ENDING = 128 * KIB, 64 * KIB
"""Finding a file's layout reads this much of it, several times."""
SMALL_FILE = 256 * KIB
"""A file on S3 up to this size is fetched whole."""
_REQUEST = 4 * MIB
_KEPT_BYTES = 32 * MIB

_kept = SharedCache[tuple[object, ...], bytes](size=_KEPT_BYTES, seconds=60, size_of=lambda data: len(data) + KIB)
"""Small files from S3, between a load's look at them and its reading."""
forget_kept_files = _kept.expire


class _Range(NamedTuple):
    start: int
    end: int
    data: Callable[[], memoryview | None]


class StoredContent:
    """The `Content` of a file that is neither decompressed nor decoded. Folders and members have no bytes here."""

    def __init__(self, storage: Storage, file: FileInfo) -> None:
        self.file, self._store, self._is_local = file, storage.at(file.url), is_local(file.url)
        self.storage, self._size = storage, 0 if file.folder_format or file.member else file.size
        self._stored = file.stored
        self._opening = self._size if self._size <= SMALL_FILE else _OPENING
        self._held: list[_Range] = []
        """These stay, since they may be read many times."""
        self._passing: deque[_Range] = deque()
        """These follow each other, and are let go once they have been read."""
        self._run = range(0)
        """What the latest reads have covered without a jump."""
        self.expected = range(0), 0

    def expect(self, offsets: range, ahead: int) -> None:
        """These bytes will be read in order, so that up to `ahead` of them can be asked for early."""
        if not self._is_local:
            self.expected = offsets, ahead

    def read_into(self, offset: int, buffer: memoryview) -> int:
        end = min(offset + len(buffer), self._size)
        if end <= offset:
            return 0
        if self._is_local and end > self._opening:
            if self._store.read_into(self._stored.url, offset, buffer[: end - offset]) != end - offset:
                raise self._changed()
        else:
            for part in self._covering(offset, end):
                low, high = max(part.start, offset), min(part.end, end)
                buffer[low - offset : high - offset] = self._data_of(part)[low - part.start : high - part.start]
        liveness.beat()
        return end - offset

    def _covering(self, start: int, end: int) -> list[_Range]:
        if end <= self._opening:
            self._hold(0, self._opening)
        if whole := self._holder_of(0, self._size):
            return [whole]
        goes_on = self._run.start <= start <= self._run.stop + _ENDING
        self._run = range(self._run.start, max(end, self._run.stop)) if goes_on else range(start, end)
        parts = []
        while start < end and (holder := self._holder_of(start, start + 1)):
            parts.append(holder)
            start = holder.end
        if start < end:
            self._pass_on_to(start, end)
            parts += itertools.takewhile(lambda part: part.start < end, self._passing)
            while self._passing and self._passing[0].end <= end:
                self._passing.popleft()
        return parts

    def _pass_on_to(self, start: int, end: int) -> None:
        """Have these bytes on their way, with those that are likely to be read next. Let go of any before them."""
        ranges = self._passing
        while ranges and not ranges[0].start <= start < ranges[0].end:
            ranges.popleft()
        first = ranges[-1].end if ranges else start
        offsets, ahead = self.expected
        if end in offsets:  # in whole requests, however little the reader takes at a time
            end = min(ceil_div(end + ahead, _REQUEST) * _REQUEST, offsets.stop)
        elif end > first and not offsets:  # a reader that has come far without a jump is likely to go as far again
            end += min(start - self._run.start, _REQUEST)
        ranges.extend(self._ask(low, high) for low, high in self._requests(first, end))

    def _hold(self, start: int, end: int) -> None:
        if not self._holder_of(start, end):
            self._held += [self._ask(*ends) for ends in self._requests(start, end) if not self._holder_of(*ends)]

    def _requests(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        end = min(end, self._size)
        return itertools.pairwise([*range(start, end, _REQUEST), end])

    def _holder_of(self, start: int, end: int) -> _Range | None:
        for part in self._held:
            if part.start <= start and end <= part.end:
                return part
        return None

    def _ask(self, start: int, end: int) -> _Range:
        return _Range(start, end, self._store.begin_read(self._stored, start, end))

    def _data_of(self, part: _Range) -> memoryview:
        if (data := part.data()) is None:
            raise self._changed()
        return data

    def holding(self, spans: Iterable[range]) -> "StoredContent":
        """The same file, with these bytes asked for at once. They stay for as long as the result does."""
        if self.held_bytes >= self._size:
            return self
        other = StoredContent(self.storage, self.file)
        for span in spans:
            other._hold(span.start, span.stop)
        return other

    def hold_ends(self) -> None:
        """Ask for what a look at the file's layout is likely to read."""
        self._hold(0, self._opening)
        if not compression_of(self.file):
            self._hold(max(self._size - _ENDING, 0), self._size)

    def hold_whole(self) -> None:
        if (data := _kept.pop(self._name_when_kept)) is not None:
            self._held.append(_Range(0, self._size, lambda: memoryview(data)))
        self._hold(0, self._size)

    def keep(self) -> None:
        """Leave a small file that has been read for a later `hold_whole` in this process, which need not fetch it."""
        if is_worth_keeping(self.file) and (whole := self._holder_of(0, self._size)):
            _kept.put(self._name_when_kept, bytes(self._data_of(whole)))

    @property
    def _name_when_kept(self) -> tuple[object, ...]:
        """With the store, so that only a caller with the same credentials gets it."""
        return self._store, self._stored

    @property
    def held_bytes(self) -> int:
        return sum(part.end - part.start for part in self._held)

    def stored_offset(self, offset: int) -> int:
        return offset

    def require_unchanged(self, *, may_grow: bool) -> None:
        """Raise if the file has changed since it was listed. Of one that may grow, only its size is looked at here.

        A table's own files have no stamp, because they never change. S3 shows the stamp with every read.
        """
        if self.file.stamp and self._is_local and not self.file.folder_format:
            now = self._store.stat(self._stored.url)
            if now != self._stored and not (may_grow and now and now.size >= self._stored.size):
                raise self._changed()

    def _changed(self) -> AccessFailed:
        return AccessFailed(f"{self.file.url} changed while it was being read. Try again once it is finished.")


def is_worth_keeping(file: FileInfo) -> bool:
    return file.size <= SMALL_FILE and not is_local(file.url) and bool(file.stamp)


def in_turn(storage: Storage, files: Iterable[FileInfo], ahead: int, *, whole: bool) -> Iterator[StoredContent]:
    """Opens files one after another.

    While one is read, about `ahead` bytes of the next ones are on their way: the small files `whole`, or else all ends.
    """

    def opened(file: FileInfo) -> StoredContent:
        content = StoredContent(storage, file)
        if is_local(file.url):
            return content
        if not whole:
            content.hold_ends()
        elif file.size <= max(ahead // 2, SMALL_FILE):
            content.hold_whole()
        return content

    return drawn_ahead(map(opened, files), lambda content: content.held_bytes, ahead)
