"""The pool as its clients see it: lease an engine, make one call, and try again if the engine is lost."""

import math
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from bulkfence.engines.interface import Cluster
from bulkfence.engines.messages import (
    Declined,
    EngineFailure,
    EngineInfo,
    Lease,
    LeaseRequest,
    LoadNews,
    NoLease,
    RequestFailure,
)
from bulkfence.engines.settings import Settings
from bulkfence.errors import AccessFailed, EngineLost, Error, NoEngine
from bulkfence.formats import user_code
from bulkfence.ledger.home import Home
from bulkfence.ledger.log import write_log
from bulkfence.storage import is_local
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.work.request import Context, Request

_Result = TypeVar("_Result")

_MOST_FREE_RETRIES = 20
"""Losses of an engine that do not count against `retries`, because another request may have been the cause."""
_COUNT_SECONDS = 2
_NO_ENGINE = (
    "No engine is healthy, and max_engines forbids starting another until lost ones have cooled down. "
    "The likely causes are too little engine_memory, a rogue request that keeps killing engines, or a spike in demand."
)


@dataclass(frozen=True)
class Answer(Generic[_Result]):
    """A request's result, and how it was served."""

    value: _Result
    engine: str
    waited: float
    """Seconds spent waiting for an engine."""
    rows: Any
    """A table, or the reference to one if it was left in the cluster."""
    loss: EngineLost | None = None
    """How the last engine before this one was lost under the request, if any was."""


class Pool:
    """The pool of engines, as one open database sees it."""

    def __init__(self, cluster: Cluster, settings: Settings, home: Home) -> None:
        self.cluster, self.settings, self.home = cluster, settings, home
        info = cluster.describe()
        engines, max_engines = info.limits[cluster.node]
        running = replace(info.settings, engines=engines, max_engines=max_engines)
        settings.require_same_pool(running)
        self.engine_memory = running.engine_memory
        self.open_queries: set[Callable[[], None]] = set()
        """For each query that is under way, what ends it."""

    def close(self) -> None:
        for end in list(self.open_queries):
            end()

    def engines(self) -> list[EngineInfo]:
        return self.cluster.engines()

    def client(self, urls: Iterable[str], *options: ParseOptions) -> "EngineClient":
        """A client for one load or scan. A local path means the same only on this node, so any pins it here."""
        node = self.cluster.node if any(map(is_local, urls)) else None
        code: user_code.Code = {}
        for parse_options in options:
            code |= user_code.collect(parse_options.format)
        return EngineClient(self, node, code)


class EngineClient:
    """One load's or scan's way to the engines. It can be handed to a task."""

    def __init__(self, pool: Pool, node: str | None, code: user_code.Code) -> None:
        self.cluster, self.settings, self.home = pool.cluster, pool.settings, pool.home
        self.engine_memory = pool.engine_memory
        self.node = node
        """The only node whose engines may serve, if there is such a limit."""
        self.shrink = 0
        """What the last request that ran out of memory needed, so that the next need not kill an engine too."""
        self.kept_by: dict[str, str] = {}
        """By URL, the engine that may still have a small file from its look at it. A task's copy has none."""
        self._code, self._owner, self._is_new = code, secrets.token_hex(6), True
        self.engine_count, self._counted_at = 0, -math.inf
        self.count_engines()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"kept_by": {}}

    def count_engines(self) -> None:
        """Bring `engine_count` up to date, since nodes come and go. This asks the pool only now and then."""
        is_settled = self.node is not None and self.engine_count > 0
        if is_settled or time.monotonic() - self._counted_at <= _COUNT_SECONDS:
            return
        limits = self.cluster.describe().limits
        self.engine_count = sum(count for node, (count, _) in limits.items() if self.node in (None, node))
        self._counted_at = time.monotonic()

    def tell_of_load(self, news: LoadNews) -> None:
        self.cluster.tell_of_load(self._owner, news, can_move=self.node is None)

    def count_error(self, error: Error) -> Error:
        """Add an error to the metrics, and return it."""
        self.cluster.tell_of_error(error)
        return error

    def call_all(self, requests: Iterable[Request[_Result]]) -> Iterator[_Result]:
        """Run requests on as many engines as there are, and give their results in order."""
        with self.threads() as threads:
            yield from (answer.value for answer in threads.map(self.call, requests))

    @contextmanager
    def threads(self, *, await_calls: bool = False) -> Iterator[ThreadPoolExecutor]:
        """Enough threads to keep the engines busy with calls. What has not begun by the end is cancelled."""
        threads = ThreadPoolExecutor(self.engine_count + 1)
        try:
            yield threads
        finally:
            threads.shutdown(wait=await_calls, cancel_futures=True)

    def tell(self, engine: str, request: Request[None]) -> None:
        """Have one engine run a request that takes no time, and so needs no lease. Nothing happens if it is gone."""
        self.cluster.tell(engine, self._lease_request(engine, alone=False), request, Context(self.home.storage))

    def call(
        self,
        request: Request[_Result],
        prefer: str | None = None,
        *,
        fetch: bool = True,
        rows: Any = None,
        on_engine: Callable[[str], None] | None = None,
    ) -> Answer[_Result]:
        """Run a request on an engine, and again on another if that one is lost.

        `prefer` names the engine that has the request's file open. Without `fetch`, rows stay in the cluster.
        `rows` refers to such rows, which the request is to get. `on_engine` is told of each engine before its call.
        """
        context, lost = Context(self.home.storage, self._code, shrink=self.shrink, rows=rows), None
        alone, retries_spent, waited = False, 0, 0.0
        for attempt in range(self.settings.retries + _MOST_FREE_RETRIES + 1):
            ask = self._lease_request(prefer, alone=alone)
            began = time.perf_counter()
            lease = self._acquire(ask, request)
            waited += time.perf_counter() - began
            if on_engine:
                on_engine(lease.engine)
            outcome, returned = self.cluster.run(lease, ask, request, context, fetch=fetch)
            match outcome:
                case Declined():
                    continue
                case RequestFailure(error, traceback):
                    raise self.count_error(self._logged(error, traceback, request, lease))
                case EngineFailure(cause, detail, blame, traceback):
                    lost = EngineLost(f"Engine {lease.engine} {detail} while {request.describe()}.")
                    self._logged(lost, traceback, request, lease)
                    if blame == "culprit" or attempt >= _MOST_FREE_RETRIES:
                        retries_spent += 1
                    if retries_spent > self.settings.retries or self.settings.retries == 0:
                        raise self.count_error(lost)
                    if blame != "bystander":
                        alone = True
                    if cause == "memory":
                        context = replace(context, shrink=context.shrink + 1)
                case _:
                    self.shrink = max(self.shrink, context.shrink)
                    return Answer(outcome, lease.engine, waited, returned, lost)
        raise EngineLost(f"No engine stayed up while {request.describe()}. To see why they ended: bulkfence log")

    def _lease_request(self, prefer: str | None, *, alone: bool) -> LeaseRequest:
        return LeaseRequest(
            lease=secrets.token_hex(8),
            owner=self._owner,
            node=self.node,
            new=self._is_new,
            alone=alone,
            prefer=prefer,
            timeout=self.settings.request_timeout,
        )

    def _acquire(self, ask: LeaseRequest, request: Request[Any]) -> Lease:
        answer = self.cluster.acquire(ask)
        if isinstance(answer, NoLease):
            message = "Engines fail as they start." if answer.failed_start else _NO_ENGINE
            log_id = write_log(self.home, NoEngine.code, message, answer.failed_start, request.describe())
            raise self.count_error(NoEngine(message, log_id=log_id))
        self._is_new = False
        return answer

    def _logged(self, error: Error, traceback: str, request: Request[Any], lease: Lease) -> Error:
        """Take secrets out of an error, and give it a log entry if its message alone cannot explain it."""
        error.message = self.home.storage.redact(error.message)
        error.args = (error.message,)
        if isinstance(error, AccessFailed | EngineLost):
            error.log_id = write_log(
                self.home,
                error.code,
                error.message,
                traceback,
                request=request.describe(),
                engine=lease.engine,
                node=lease.node,
                pid=lease.pid,
            )
        return error
