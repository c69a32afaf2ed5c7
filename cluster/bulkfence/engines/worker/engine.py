"""The engine actor: one fenced process, in which all readers, writers and SerDes run."""

import errno
import gc
import os
import sys
import threading
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Any

import psutil
import ray

from bulkfence import liveness
from bulkfence.engines.messages import Declined, EngineFailure, RequestFailure, Status
from bulkfence.engines.pool.rules import SLOTS, LeaseRequest
from bulkfence.engines.worker import fence
from bulkfence.errors import AccessFailed, Error
from bulkfence.formats import user_code
from bulkfence.sizes import format_size
from bulkfence.storage import describe
from bulkfence.work.request import Context, Request, WithRows

THREADS = 4 * SLOTS  # leases that have expired can still be used, and status calls need a thread too


@dataclass
class _Open:
    ask: LeaseRequest
    shared: bool = False
    thread: int = 0
    pulse: liveness.Pulse = field(default_factory=liveness.Pulse)


class EngineActor:
    def __init__(self, name: str, memory: int, controller: Any) -> None:
        self._name, self._memory, self._controller = name, memory, controller
        self._open: dict[str, _Open] = {}
        self._trouble: EngineFailure | None = None
        self._lock = threading.Lock()
        forget_the_jobs_credentials()
        fence.reuse_freed_memory(memory)
        gc.disable()
        # The controller imports this module too, and needs neither Arrow nor the kernels.
        from bulkfence.engines.worker.warm_up import warm_up
        from bulkfence.work.scan.scan_split import forget_dropped_scans

        warm_up()
        gc.freeze()  # or each full collection would go through all of Numba's objects
        gc.enable()
        self._tidy = forget_dropped_scans
        # Work has threads of its own, so that the call can return when the work hangs.
        self._workers = ThreadPoolExecutor(THREADS, "request")
        user_code.scratch_folder = os.path.dirname(last_words_path(os.getpid()))
        fence.raise_fence(memory, last_words_path(os.getpid()))

    def status(self) -> Status:
        self._tidy()
        with self._lock:
            asks = tuple(each.ask for each in self._open.values())
        return Status(os.getpid(), psutil.Process().create_time(), fence.private_memory(), asks, self._trouble)

    @ray.method(num_returns=2)
    def run(self, ask: LeaseRequest, request: Request[Any], context: Context) -> tuple[Any, Any]:
        """The request's result, or a Failure, a Loss or Declined; and apart from it, any rows."""
        outcome = self._serve(ask, request, context)
        return (outcome.value, outcome.rows) if isinstance(outcome, WithRows) else (outcome, None)

    def _serve(self, ask: LeaseRequest, request: Request[Any], context: Context) -> Any:
        mine, began = _Open(ask), time.monotonic()
        try:
            with self._lock:
                if self._trouble:
                    return Declined()
                self._open[ask.lease] = mine
                for each in self._open.values():
                    each.shared |= len(self._open) > 1
            outcome = self._await(self._workers.submit(self._work, mine, request, context), mine)
            if isinstance(outcome, EngineFailure):
                self._trouble = self._trouble or replace(outcome, traceback="")
            return outcome
        finally:
            with self._lock:
                self._open.pop(ask.lease, None)
            seconds = time.monotonic() - began
            self._controller.finished.remote(self._name, ask.lease, self._trouble, type(request).__name__, seconds)

    def _await(self, work: Future[Any], mine: _Open) -> Any:
        while not wait([work], max(mine.ask.timeout - mine.pulse.silence(), 0.01)).done:
            if mine.pulse.silence() >= mine.ask.timeout:
                stack = "".join(traceback.format_stack(sys._current_frames().get(mine.thread)))
                return EngineFailure("hang", f"made no progress for {mine.ask.timeout:g} s", "culprit", stack)
        return work.result()

    def _work(self, mine: _Open, request: Request[Any], context: Context) -> Any:
        mine.thread = threading.get_ident()
        mine.pulse.attach()
        user_code.use(context.code)
        try:
            return request.run(replace(context, memory=self._memory))
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # frees what the request held
            trace = traceback.format_exc()
            if _is_out_of_memory(error):
                detail = f"ran out of its {format_size(self._memory)} of memory"
                return EngineFailure("memory", detail, "suspect" if mine.shared else "culprit", trace)
            if isinstance(error, Error):
                return RequestFailure(error.with_traceback(None), trace)
            return RequestFailure(AccessFailed(f"Failed while {request.describe()}: {describe(error)}."), trace)


def _is_out_of_memory(error: BaseException | None) -> bool:
    if error is None:
        return False
    is_named = type(error).__name__ == "OutOfMemoryException" or "bad_alloc" in str(error)
    is_memory = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
    return is_named or is_memory or _is_out_of_memory(error.__cause__)


def forget_the_jobs_credentials() -> None:
    """A detached actor inherits the variables of the job that started the pool. Later jobs must not get its keys."""
    for name in ray.get_runtime_context().runtime_env.get("env_vars", {}):
        if name.startswith(("AWS_", "PG")):
            os.environ.pop(name, None)


def last_words_path(pid: int) -> str:
    return f"{logs_folder()}/bulkfence-engine-{pid}.crash"


def logs_folder() -> str:
    """That of the Ray node which calls this."""
    node: Any = ray._private.worker.global_worker.node
    return str(node.get_logs_dir_path())
