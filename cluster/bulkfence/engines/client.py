"""The pool as its clients see it: lease an engine, make one call, and try again if the engine is lost."""

import functools
import math
import secrets
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar, cast

import ray

from bulkfence.engines import actors
from bulkfence.engines.messages import NAMESPACE, VERSION, Declined, EngineFailure, EngineInfo, Lease, RequestFailure
from bulkfence.engines.pool.controller import Controller
from bulkfence.engines.pool.rules import LeaseRequest
from bulkfence.engines.settings import POOL_SETTINGS, Settings
from bulkfence.errors import AccessFailed, EngineLost, Error, NoEngine, Refused
from bulkfence.formats import user_code
from bulkfence.ledger.home import Home
from bulkfence.ledger.log import write_log
from bulkfence.sizes import format_size
from bulkfence.storage import is_local
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.work.request import Context, Request

_Result = TypeVar("_Result")

_MOST_FREE_RETRIES = 20
_COUNT_SECONDS = 2
_NO_ENGINE = (
    "No engine is healthy, and max_engines forbids starting another until lost ones have cooled down. "
    "The likely causes are too little engine_memory, a rogue request that keeps killing engines, or a spike in demand."
)


@dataclass(frozen=True)
class Answer(Generic[_Result]):
    value: _Result
    engine: str
    waited: float
    """Seconds spent waiting for an engine."""
    rows: Any
    """A table, or the reference to one if it was left in the cluster."""


@functools.lru_cache(maxsize=4096)
def _handle(connection: str, controller: Any, engine: str) -> Any:
    """Kept, because passing a handle costs more than a call. It is good only for one connection to one cluster."""
    if (handle := actors.find_engine(engine)) is None:
        raise LookupError(engine)
    return handle


class Pool:
    def __init__(self, settings: Settings, home: Home) -> None:
        """Find the cluster's pool, or start it with these settings."""
        self.settings, self.home, self.node = settings, home, actors.this_node()
        self.controller = (
            cast(Any, ray.remote(Controller))
            .options(
                name="controller",
                namespace=NAMESPACE,
                get_if_exists=True,
                lifetime="detached",
                num_cpus=0,
                scheduling_strategy=actors.on_head(),
                max_restarts=-1,
                max_task_retries=-1,
                max_concurrency=1_000_000,  # each waiting request is an open call
            )
            .remote(settings)
        )
        theirs = actors.patiently_get(self.controller.version.remote())
        if theirs != VERSION:
            raise Refused(
                f"The cluster runs bulkfence {theirs}, and this is {VERSION}. Restart the cluster, or install {theirs}."
            )
        if trouble := ray.get(self.controller.begin.remote()):
            ray.kill(self.controller)
            raise Refused(trouble)
        running, nodes = ray.get(self.controller.describe.remote())
        running = replace(running, engines=nodes[self.node][0], max_engines=nodes[self.node][1])
        self.engine_memory: int = running.engine_memory
        for name in POOL_SETTINGS:
            if name in settings.given and getattr(settings, name) != getattr(running, name):
                has, wanted = (getattr(each, name) for each in (running, settings))
                has, wanted = map(format_size if name == "engine_memory" else str, (has, wanted))
                raise Refused(
                    f"The running pool has {name}={has}, not {wanted}. "
                    "Leave the setting out, or restart the cluster with it."
                )

    def engines(self) -> list[EngineInfo]:
        """Waits while they are starting, unless one has already been lost."""
        patience = actors.Patience()
        while True:
            patience.check()
            found: list[EngineInfo] = ray.get(self.controller.engines.remote())
            states = {engine.state for engine in found}
            if "starting" not in states or "terminated" in states:
                return found
            time.sleep(0.05)

    def client(self, urls: Iterable[str], *options: ParseOptions) -> "EngineClient":
        """For one load or scan. A local path means the same only on this node, so any pins it here."""
        node = self.node if any(map(is_local, urls)) else None
        code = {path: source for each in options for path, source in user_code.collect(each.format).items()}
        return EngineClient(self, node, code)


class EngineClient:
    """One load's or scan's way to the engines. It can be handed to a task."""

    def __init__(self, pool: Pool, node: str | None, code: user_code.Code) -> None:
        self._controller, self.settings, self.home, self._code = pool.controller, pool.settings, pool.home, code
        self.node, self.home_node, self.engine_memory = node, pool.node, pool.engine_memory
        self.engines, self._counted_at = 0, -math.inf
        self.count_engines()
        self.shrink = 0
        """What the last request that ran out of memory needed, so that the next need not kill an engine too."""
        self._owner, self._new = secrets.token_hex(6), True

    def count_engines(self) -> None:
        """Nodes come and go."""
        if time.monotonic() - self._counted_at > _COUNT_SECONDS and not (self.node and self.engines):
            _, nodes = ray.get(self._controller.describe.remote())
            self.engines = sum(count for node, (count, _) in nodes.items() if self.node in (None, node))
            self._counted_at = time.monotonic()

    def tell_of_load(self, splits_left: int, *news: Any) -> None:
        self._controller.load_news.remote(self._owner, splits_left, self.node is None, news)

    def count_error(self, error: Error) -> Error:
        self._controller.error_news.remote(error.code, error.reason_code)
        return error

    def call_all(self, requests: Iterable[Request[_Result]]) -> Iterator[_Result]:
        """Results in order, from as many engines as there are."""
        with self.threads() as threads:
            yield from (answer.value for answer in threads.map(self.call, requests))

    @contextmanager
    def threads(self, *, await_calls: bool = False) -> Iterator[ThreadPoolExecutor]:
        """Enough threads to keep the engines busy with calls. What has not begun by the end is cancelled."""
        threads = ThreadPoolExecutor(self.engines + 1)
        try:
            yield threads
        finally:
            threads.shutdown(wait=await_calls, cancel_futures=True)

    def call(self, request: Request[_Result], prefer: str | None = None, fetch: bool = True) -> Answer[_Result]:
        context, alone, spent, waited = Context(self.home.storage, self._code, shrink=self.shrink), False, 0, 0.0
        for attempt in range(self.settings.retries + _MOST_FREE_RETRIES + 1):
            ask = LeaseRequest(
                secrets.token_hex(8), self._owner, self.node, self._new, alone, prefer, self.settings.request_timeout
            )
            began = time.perf_counter()
            lease = self._acquire(ask, request)
            waited += time.perf_counter() - began
            try:
                engine = _handle(ray.get_runtime_context().get_worker_id(), self._controller, lease.engine)
                outcome, rows = engine.run.remote(ask, request, context)
                outcome, rows = ray.get([outcome, rows]) if fetch else (ray.get(outcome), rows)
            except ray.exceptions.RayTaskError as error:  # in the engine, while sending the result
                is_memory = isinstance(error.cause, MemoryError)
                outcome = EngineFailure(
                    "memory" if is_memory else "crash", "could not send its result", "culprit", str(error)
                )
            except (
                LookupError,
                ray.exceptions.RayActorError,
                ray.exceptions.OutOfMemoryError,
                ray.exceptions.ObjectLostError,
            ):
                outcome = ray.get(self._controller.explain.remote(lease.engine, ask.lease))
            if isinstance(outcome, RequestFailure):
                raise self.count_error(self._logged(outcome, request, lease))
            if not isinstance(outcome, EngineFailure | Declined):
                self.shrink = max(self.shrink, context.shrink)
                return Answer(outcome, lease.engine, waited, rows)
            if isinstance(outcome, EngineFailure):
                message = f"Engine {lease.engine} {outcome.detail} while {request.describe()}."
                lost = self._logged(RequestFailure(EngineLost(message), outcome.traceback), request, lease)
                spent += outcome.blame == "culprit" or attempt >= _MOST_FREE_RETRIES
                if spent > self.settings.retries or self.settings.retries == 0:
                    raise self.count_error(lost)
                alone |= outcome.blame != "bystander"
                context = replace(context, shrink=context.shrink + (outcome.cause == "memory"))
        raise EngineLost(f"No engine stayed up while {request.describe()}.")

    def _acquire(self, ask: LeaseRequest, request: Request[Any]) -> Lease:
        lease: Lease | str = actors.patiently_get(self._controller.acquire.remote(ask))
        if isinstance(lease, str):
            message = "Engines fail as they start." if lease else _NO_ENGINE
            log_id = write_log(self.home, NoEngine.code, message, lease, request.describe())
            raise self.count_error(NoEngine(message, log_id=log_id))
        self._new = False
        return lease

    def _logged(self, failure: RequestFailure, request: Request[Any], lease: Lease) -> Error:
        error = failure.error
        error.message = self.home.storage.redact(error.message)
        error.args = (error.message,)
        if isinstance(error, AccessFailed | EngineLost):
            error.log_id = write_log(
                self.home, error.code, error.message, failure.traceback, request.describe(),
                lease.engine, lease.node, lease.pid,
            )  # fmt: skip
        return error
