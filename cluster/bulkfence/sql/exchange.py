"""The client's side of one run of a query: it hands the engine what scans have read, and takes the result's rows.

Only the client ever waits for an engine, and it holds none meanwhile. So queries cannot deadlock, even on one engine.
"""

import itertools
import secrets
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any

import pyarrow as pa

from bulkfence.engines.client import Answer, EngineClient
from bulkfence.errors import EngineLost, Stopped
from bulkfence.scan.scan import Scan
from bulkfence.storage import Storage
from bulkfence.work.query.plan import QueryPlan
from bulkfence.work.query.requests import EndQuery, KeepQuery, StepQuery
from bulkfence.work.query.results import Failure
from bulkfence.work.query.running import SILENCE_SECONDS, Inlet, Progress
from bulkfence.work.request import Context, Request


class QueryFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class QueryLost(Exception):
    """The query's engine no longer has it. `loss` says why, unless that happened between two calls."""

    def __init__(self, loss: EngineLost | None) -> None:
        self.loss = loss


class Exchange:
    def __init__(self, engines: EngineClient | None, plan: QueryPlan, scans: Mapping[str, Scan]) -> None:
        """Without `engines`, the query runs in this process."""
        self._engines, self._plan, self._scans = engines, plan, scans
        self._token = secrets.token_hex(8)
        self._engine: str | None = None
        self._is_over = threading.Event()

    def replies(self, open_queries: set[Callable[[], None]]) -> Generator[pa.RecordBatchReader, None, None]:
        """At least one part of the result. However this ends, the query ends with it."""
        with ExitStack() as open_scans:
            try:
                open_queries.add(self._end)
                threading.Thread(target=self._keep, name="query-keeper", daemon=True).start()
                for progress, rows in self._steps(open_scans):
                    if progress.is_done or progress.failure:
                        self._is_over.set()
                    if progress.failure:
                        raise QueryFailed(progress.failure)
                    if rows is not None:
                        yield pa.ipc.open_stream(rows)
            finally:
                open_queries.discard(self._end)
                self._end()

    def _end(self) -> None:
        if not self._is_over.is_set():
            self._is_over.set()
            self._tell(EndQuery(self._token))

    def _steps(self, open_scans: ExitStack) -> Iterator[tuple[Progress, pa.Buffer | None]]:
        readings: dict[Inlet, Iterator[Any]] = {}
        step, given = StepQuery(self._token, 0, self._plan), None
        for number in itertools.count(1):
            answer = self._call(step, given)
            self._require_open()  # or its end would be taken for a setback, and it would start over
            if (progress := answer.value) is None:
                raise QueryLost(answer.loss)
            yield progress, answer.rows
            if progress.is_done:
                return
            self._require_open()
            step, given = StepQuery(self._token, number, inlet=next(iter(progress.waiting), None)), None
            if inlet := step.inlet:
                if inlet not in readings:
                    readings[inlet] = open_scans.enter_context(closing(self._scans[inlet.table].references()))
                given = next(readings[inlet], None)

    def _require_open(self) -> None:
        if self._is_over.is_set():
            raise Stopped("The query was stopped, because its connection was closed.")

    def _call(self, step: StepQuery, given: Any) -> Answer[Progress | None]:
        if self._engines is None:
            result = step.run(Context(Storage()))
            return Answer(result.value, "", 0, result.rows)
        try:
            return self._engines.call(
                step, self._engine, rows=given, on_engine=self._note_engine if step.plan else None
            )
        except EngineLost as loss:
            if given is None:
                raise
            raise QueryLost(loss) from None  # the rows may have gone with their node, and another run reads them again

    def _note_engine(self, engine: str) -> None:
        self._engine = engine

    def _keep(self) -> None:
        while not self._is_over.wait(SILENCE_SECONDS / 5):
            self._tell(KeepQuery(self._token))

    def _tell(self, request: Request[None]) -> None:
        if self._engines is None:
            request.run(Context(Storage()))
        elif self._engine:
            self._engines.tell(self._engine, request)
