"""Pulls a scan's replies from the engines, a few ahead of the reader, and verifies where each piece began."""

import itertools
import secrets
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from bulkfence.engines.client import Answer, EngineClient
from bulkfence.errors import RowTooLarge
from bulkfence.formats.source import IN_DOUBT, Position
from bulkfence.sizes import format_size
from bulkfence.work.rejects.publish_rejects import rebased
from bulkfence.work.scan.scan_split import PartNews, ScanPart, ScanReply, ScanSplit
from bulkfence.work.splitting import from_known_start, position_after, starts_at

_Call = Future[Answer[ScanReply]]
_MOST_OPEN_FOR_A_CALL = 16


@dataclass(eq=False)
class _OpenSplit:
    """A split that has replies still to give, and the calls for the next of them."""

    request: ScanSplit
    """That of the first call."""
    engines: EngineClient
    is_verified: bool
    """Whether it is known to begin at a record."""
    calls: deque[_Call] = field(default_factory=deque)


class ReplyStream:
    """One reading of a scan. Between replies it holds no engine, so a reader that pauses costs the pool nothing."""

    def __init__(
        self,
        clients: Sequence[EngineClient],
        template: ScanSplit,
        splits: Iterator[tuple[ScanPart, ...]],
        *,
        on_rejects: Callable[[str, pa.Table], None],
        fetch: bool,
    ) -> None:
        """Each request is `template` with the parts of one split. Without `fetch`, the rows stay in the cluster.

        An engine serves one call of each client at a time.
        """
        self._clients, self._template, self._splits = itertools.cycle(clients), template, splits
        self._on_rejects, self._fetch = on_rejects, fetch
        self._most_calls = sum(client.engine_count for client in clients) + 1
        # Replies that wait for their turn must leave room for the calls that keep the engines busy.
        self._most_held = self._most_calls + clients[0].engine_count
        self._threads = ThreadPoolExecutor(self._most_calls)
        self._open: deque[_OpenSplit] = deque()
        self._reached: dict[str, Position] = {}
        """By URL, how far the verified pieces of a large file go."""

    def replies(self) -> Generator[tuple[int, Any], None, None]:
        """The number of rows and the rows, of each reply that has any."""
        has_limit = bool(self._template.limit)
        # A scan with a limit may need no more than its first reply, so it opens splits only as its reader asks for more.
        ahead = 1 if has_limit else self._most_calls
        try:
            self._open_splits(ahead)
            while self._open:
                answer = self._take_answer(self._next_to_answer())
                self._open_splits(ahead - 1 if has_limit else ahead)
                if answer and answer.value.rows:
                    yield answer.value.rows, answer.rows
                ahead = min(ahead + 1, self._most_calls)
                self._open_splits(ahead)
        finally:
            self._open.clear()
            self._threads.shutdown(wait=False, cancel_futures=True)

    def _open_splits(self, count: int) -> None:
        while len(self._open) < count and (parts := next(self._splits, None)):
            split = _OpenSplit(self._request_for(parts), next(self._clients), is_verified=not parts[0].piece.guess)
            self._open.append(split)
            self._send(split, split.request)

    def _request_for(self, parts: tuple[ScanPart, ...]) -> ScanSplit:
        return replace(self._template, token=secrets.token_hex(8), parts=parts)

    def _send(self, split: _OpenSplit, request: ScanSplit, prefer: str | None = None) -> None:
        split.calls.append(self._threads.submit(split.engines.call, request, prefer, fetch=self._fetch))

    def _next_to_answer(self) -> _OpenSplit:
        """The split to take a reply from: the first, unless it takes many replies. Other files need not wait for that."""
        first = self._open[0]
        is_long = first.request.bookmark != self._template.bookmark
        candidates = [split for split in self._open if split.is_verified] if is_long else [first]
        while True:
            under_way = self._run_ahead()
            if ready := next((split for split in reversed(candidates) if split.calls[0] not in under_way), None):
                return ready
            wait(under_way, return_when=FIRST_COMPLETED)

    def _run_ahead(self) -> list[_Call]:
        """Keep the engines busy with a file's later pieces, which wait for their turn. Returns the calls under way.

        A large row group or stripe takes several replies from the piece that it starts in, and leaves the next ones empty.
        """
        while True:
            calls = [call for split in self._open for call in split.calls]
            under_way, count = [call for call in calls if not call.done()], len(self._open)
            is_full = sum(not _is_empty(call) for call in calls) >= self._most_held
            if self._template.limit or is_full or len(under_way) >= self._most_calls:
                return under_way
            waiting = (split for split in list(self._open)[1:] if not split.is_verified)
            if any(map(self._ask_further, waiting)):
                continue
            with_rows = sum(not all(map(_is_empty, split.calls)) for split in self._open)
            if with_rows < self._most_calls and count < self._most_calls * _MOST_OPEN_FOR_A_CALL:
                self._open_splits(count + 1)
            if len(self._open) == count:
                return under_way

    def _ask_further(self, split: _OpenSplit) -> bool:
        """Ask for the reply after the split's latest, if that has come and is not its last."""
        answer = _answer_of(split.calls[-1])
        if answer is None or answer.value.bookmark is None:
            return False
        self._send(split, replace(split.request, bookmark=answer.value.bookmark), prefer=answer.engine)
        return True

    def _take_answer(self, split: _OpenSplit) -> Answer[ScanReply] | None:
        """Take a split's reply, and ask for its next. Returns None if the split guessed its start wrongly."""
        answer, request = split.calls.popleft().result(), split.request
        reply = answer.value
        if not split.is_verified or (reply.news and reply.news[0].extent.start == IN_DOUBT):
            split.is_verified = True
            (part,) = request.parts
            known_start = self._reached[part.file.url].offset
            if not starts_at(reply.news[0].extent, known_start):
                again = self._request_for((replace(part, piece=from_known_start(part.piece, known_start)),))
                split.request = replace(again, bookmark=request.bookmark)
                split.calls.clear()
                self._send(split, split.request)
                return None

        for news in reply.news:
            self._note(request.parts[news.part], news)
        if reply.bookmark is None or (request.limit and reply.rows >= request.limit):
            self._open.remove(split)
        else:
            split.request = replace(request, bookmark=reply.bookmark)
            if not split.calls:
                self._send(split, split.request, prefer=answer.engine)
        return answer

    def _note(self, part: ScanPart, news: PartNews) -> None:
        """Pass on a part's rejects, numbered within their file, and remember how far that file has been read."""
        url = part.file.url
        before = self._reached.get(url, news.begin)
        for rejects in news.rejects:
            self._on_rejects(url, rebased(rejects, before))
        if news.too_large:
            seq, size = news.too_large
            raise row_too_large(f"{url}, record {before.records + seq + 1}", size, self._template.buffer_size)
        if not news.is_done:
            return
        if part.piece.high is None:
            self._reached.pop(url, None)
        else:
            self._reached[url] = position_after(before, news.extent)


def _answer_of(call: _Call) -> Answer[ScanReply] | None:
    """None while it is under way, and if it has failed. The failure is raised in its turn."""
    return call.result() if call.done() and not call.exception() else None


def _is_empty(call: _Call) -> bool:
    answer = _answer_of(call)
    return answer is not None and not (answer.value.rows or any(news.rejects for news in answer.value.news))


def row_too_large(where: str, size: int, buffer_size: int) -> RowTooLarge:
    return RowTooLarge(
        f"{where}: the row has {size:,} bytes, and buffer_size is {format_size(buffer_size)}. "
        "Raise --buffer-size, or leave out its large columns."
    )
