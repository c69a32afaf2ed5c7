"""The `Cluster` interface, on Ray: calls to the controller, the engines and the sink, and tasks."""

import functools
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayError, RayTaskError

from bulkfence.engines.cluster import nodes
from bulkfence.engines.interface import Task, TaskDied, TaskFailed
from bulkfence.engines.messages import (
    CONTROLLER,
    NAMESPACE,
    VERSION,
    EngineFailure,
    EngineInfo,
    Lease,
    LeaseRequest,
    LoadNews,
    LookNews,
    NoLease,
    PoolInfo,
)
from bulkfence.engines.pool.actors import as_actor, find_engine
from bulkfence.engines.pool.controller import Controller
from bulkfence.engines.settings import Settings
from bulkfence.engines.worker.sink import WRITES_AT_ONCE, Sink
from bulkfence.errors import Error, Refused
from bulkfence.storage import Storage
from bulkfence.work.request import Context, Request

_Result = TypeVar("_Result")
_DELIVERY_SECONDS = 5
_USUAL_START_SECONDS = 30
_SLOW_START = (
    "Still waiting for engines to start. Each needs memory that no other program has reserved with Ray. "
    "To see what is free, run: ray status"
)


class RayCluster:
    def __init__(self, settings: Settings) -> None:
        """Find the cluster's pool, or start it with these settings."""
        self.node = nodes.this_node()
        self._explain_at: float | None = time.time() + _USUAL_START_SECONDS
        self.controller = _lasting_actor(
            Controller,
            CONTROLLER,
            scheduling_strategy=nodes.on_head(),
            max_concurrency=1_000_000,  # each waiting request is an open call
        ).remote(settings)
        theirs = nodes.patiently_get(self.controller.version.remote())
        if theirs != VERSION:
            raise Refused(
                f"The cluster runs bulkfence {theirs}, and this is {VERSION}. Restart the cluster, or install {theirs}."
            )
        if trouble := ray.get(self.controller.begin.remote()):
            ray.kill(self.controller)
            raise Refused(trouble)

    def describe(self) -> PoolInfo:
        info: PoolInfo = ray.get(self.controller.describe.remote(self.node))
        return info

    def engines(self) -> list[EngineInfo]:
        patience = nodes.Patience()
        while True:
            patience.check()
            found: list[EngineInfo] = ray.get(self.controller.engines.remote())
            states = {engine.state for engine in found}
            if "starting" not in states or "terminated" in states:
                return found
            self._explain_slow_start()
            time.sleep(0.05)

    def acquire(self, ask: LeaseRequest) -> Lease | NoLease:
        answer: Lease | NoLease = nodes.patiently_get(self.controller.acquire.remote(ask), self._explain_slow_start)
        return answer

    def _explain_slow_start(self) -> None:
        """Ray keeps an engine waiting without a word for as long as its memory is taken."""
        if self._explain_at is None or time.time() < self._explain_at:
            return
        self._explain_at = None
        if any(engine.state == "starting" for engine in ray.get(self.controller.engines.remote())):
            print(_SLOW_START, file=sys.stderr)

    def run(
        self, lease: Lease, ask: LeaseRequest, request: Request[Any], context: Context, *, fetch: bool
    ) -> tuple[Any, Any]:
        try:
            engine = _engine_handle(ray.get_runtime_context().get_worker_id(), self.controller, lease.engine)
            # Ray fetches the value of a reference only if that is an argument by itself.
            outcome, rows = engine.run.remote(ask, request, replace(context, rows=None), context.rows)
            if fetch:
                outcome, rows = ray.get([outcome, rows])
                return outcome, rows
            return ray.get(outcome), rows
        except RayTaskError as error:  # in the engine, while sending the result
            is_memory = isinstance(error.cause, MemoryError)
            detail = "could not send its result"
            return EngineFailure("memory" if is_memory else "crash", detail, "culprit", str(error)), None
        except (LookupError, RayActorError, OutOfMemoryError, ObjectLostError):
            return ray.get(self.controller.explain.remote(lease.engine, ask.lease)), None

    def tell(self, engine: str, ask: LeaseRequest, request: Request[None], context: Context) -> None:
        if ray.is_initialized():  # or Ray would start a cluster for the call
            with suppress(LookupError, RayError):
                handle = _engine_handle(ray.get_runtime_context().get_worker_id(), self.controller, engine)
                _await_delivery(handle.run.remote(ask, request, context, None)[0])

    def first_rows(self, reference: Any, count: int) -> Any:
        return ray.put(ray.get(reference).slice(0, count))

    def task_runner(self, function: Callable[..., _Result], node: str | None) -> "RayTaskRunner[_Result]":
        return RayTaskRunner(function, node)

    def sink(self) -> "RaySink":
        actor = _lasting_actor(
            Sink, f"sink-{self.node}", scheduling_strategy=nodes.on_node(self.node), max_concurrency=WRITES_AT_ONCE
        )
        return RaySink(actor.remote(self.node))

    def tell_of_load(self, owner: str, news: LoadNews, *, can_move: bool) -> None:
        sent = self.controller.load_news.remote(owner, news, can_move)
        if news.state == "failed":
            _await_delivery(sent)

    def tell_of_look(self, news: LookNews) -> None:
        self.controller.look_news.remote(news)

    def tell_of_stopped_feed(self, table: str) -> None:
        _await_delivery(self.controller.stopped_feed_news.remote(table))

    def tell_of_error(self, error: Error) -> None:
        self.controller.error_news.remote(error.code, error.reason_code)


class RayTaskRunner(Generic[_Result]):
    def __init__(self, function: Callable[..., _Result], node: str | None) -> None:
        self._function = _as_task(function).options(scheduling_strategy=nodes.on_node(node) if node else "SPREAD")
        self._patience = nodes.Patience()

    def start(self, *arguments: object) -> Task:
        task: Task = self._function.remote(*arguments)
        return task

    def wait(self, tasks: list[Any], seconds: float) -> list[Any]:
        ended, _ = ray.wait(tasks, timeout=seconds)
        if ended:
            self._patience = nodes.Patience()
        self._patience.check()
        return list(ended)

    def result(self, task: Any) -> _Result:
        try:
            result: _Result = ray.get(task)
        except RayTaskError as error:
            raise TaskFailed(repr(error.cause)) from None
        except RayError as error:
            nodes.require_room_for_workers()
            raise TaskDied(str(error)) from None
        return result


@dataclass(frozen=True)
class RaySink:
    actor: Any

    def keep(self, storage: Storage, url: str, rejects: bytes) -> OSError | None:
        error: OSError | None = ray.get(self.actor.keep.remote(storage, url, rejects, time.time()))
        return error


def _await_delivery(call: Any) -> None:
    """For news after which the process may end at once, and take an unsent call with it."""
    ray.wait([call], timeout=_DELIVERY_SECONDS)


def _lasting_actor(actor_class: type, name: str, **options: Any) -> Any:
    """An actor that outlives its client and is restarted when it dies. `.remote()` finds or starts it."""
    return as_actor(actor_class).options(
        name=name,
        namespace=NAMESPACE,
        get_if_exists=True,
        lifetime="detached",
        num_cpus=0,
        max_restarts=-1,
        max_task_retries=-1,
        **options,
    )


@functools.cache
def _as_task(function: Callable[..., Any]) -> Any:
    """Such a task mostly waits, so it holds no CPU."""
    return ray.remote(num_cpus=0, max_retries=0)(function)


@functools.lru_cache(maxsize=4096)
def _engine_handle(connection: str, controller: Any, engine: str) -> Any:
    """An engine's handle, cached because passing one costs more than a call.

    The first two arguments only key the cache: a handle is good for one connection to one cluster.
    """
    if (handle := find_engine(engine)) is None:
        raise LookupError(engine)
    return handle
