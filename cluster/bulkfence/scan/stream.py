"""Pulls a scan's replies from the engines, a few ahead of the reader, and passes on only what is on the chain."""

import secrets
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from bulkfence.engines.client import Answer, EngineClient
from bulkfence.errors import RowTooLarge
from bulkfence.formats.source import Piece, Position
from bulkfence.sizes import format_size
from bulkfence.work.rejects.publish_rejects import rebased
from bulkfence.work.scan.scan_split import PartNews, ScanPart, ScanReply, ScanSplit


@dataclass
class _Flight:
    request: ScanSplit
    answer: Future[Answer[ScanReply]]
    is_chained: bool


class ReplyStream:
    """Between replies it holds no engine, so a reader that pauses or goes away costs the pool nothing."""

    def __init__(
        self, engines: EngineClient, template: ScanSplit, on_rejects: Callable[[str, pa.Table], None], fetch: bool
    ) -> None:
        self._engines, self._template, self._on_rejects, self._fetch = engines, template, on_rejects, fetch
        self._threads = ThreadPoolExecutor(engines.engine_count + 1, "scan")
        self._flights: deque[_Flight] = deque()
        self._reached: dict[str, Position] = {}

    def replies(self, splits: Iterator[tuple[ScanPart, ...]]) -> Generator[tuple[int, Any], None, None]:
        """(number of rows, the rows)."""
        # A scan with a limit may need no more than its first reply.
        ahead = 1 if self._template.limit else self._engines.engine_count + 1
        try:
            self._fill(splits, ahead)
            while self._flights:
                flight = self._next_landed()
                answer = self._accept(flight)
                self._fill(splits, ahead - bool(self._template.limit))
                if answer and answer.value.rows:
                    yield answer.value.rows, answer.rows
                ahead = min(ahead + 1, self._engines.engine_count + 1)
                self._fill(splits, ahead)
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)
            self._flights.clear()

    def _fill(self, splits: Iterator[tuple[ScanPart, ...]], ahead: int) -> None:
        while len(self._flights) < ahead and (parts := next(splits, None)):
            request = replace(self._template, token=secrets.token_hex(8), parts=parts)
            self._flights.append(_Flight(request, self._send(request), is_chained=not parts[0].piece.guess))

    def _send(self, request: ScanSplit, prefer: str | None = None) -> Future[Answer[ScanReply]]:
        return self._threads.submit(self._engines.call, request, prefer, fetch=self._fetch)

    def _next_landed(self) -> _Flight:
        """In order, unless the first split takes many replies: other files then need not wait for it."""
        first = self._flights[0]
        if first.request.bookmark == self._template.bookmark:
            return first
        ready = [flight for flight in self._flights if flight.is_chained]
        done = wait([flight.answer for flight in ready], return_when=FIRST_COMPLETED).done
        return next(flight for flight in reversed(ready) if flight.answer in done)

    def _accept(self, flight: _Flight) -> Answer[ScanReply] | None:
        answer, request = flight.answer.result(), flight.request
        reply, first = answer.value, request.parts[0]
        if not flight.is_chained:
            flight.is_chained, known = True, self._reached[first.file.url].offset
            if reply.news[0].extent.start != known:
                exact = replace(first, piece=Piece(known, first.piece.high))
                flight.request = replace(request, token=secrets.token_hex(8), parts=(exact,))
                flight.answer = self._send(flight.request)
                return None
        for news in reply.news:
            self._note(request.parts[news.part], news)
        if reply.bookmark is None:
            self._flights.remove(flight)
        else:
            flight.request = replace(request, bookmark=reply.bookmark)
            flight.answer = (
                self._send(flight.request, answer.engine)
                if not request.limit or reply.rows < request.limit
                else Future()
            )
        return answer

    def _note(self, part: ScanPart, news: PartNews) -> None:
        url, extent = part.file.url, news.extent
        base = self._reached.get(url, news.begin)
        for rejects in news.rejects:
            self._on_rejects(url, rebased(rejects, base))
        if news.too_large:
            raise row_too_large(
                f"{url}, record {base.records + news.too_large[0] + 1}", news.too_large[1], self._template.buffer_size
            )
        if news.is_done and part.piece.high is None:
            self._reached.pop(url, None)
        elif news.is_done:
            self._reached[url] = Position(extent.end, base.records + extent.records, base.lines + extent.lines)


def row_too_large(where: str, size: int, buffer_size: int) -> RowTooLarge:
    return RowTooLarge(f"{where}: the row has {size:,} bytes, and buffer_size is {format_size(buffer_size)}.")
