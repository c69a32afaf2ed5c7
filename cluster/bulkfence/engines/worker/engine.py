"""The engine actor: one fenced process, in which all readers, writers and SerDes run."""

import gc
import os
import sys
import threading
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Any

import ray

from bulkfence import liveness
from bulkfence.engines.cluster.ray_internals import logs_folder
from bulkfence.engines.messages import SLOTS, Declined, EngineFailure, LeaseRequest, Status
from bulkfence.engines.worker import fence
from bulkfence.engines.worker.serve import run_request
from bulkfence.formats import user_code
from bulkfence.processes import start_time
from bulkfence.work.request import Context, Request

THREADS = 4 * SLOTS  # leases that have expired can still be used, and status calls need a thread too


@dataclass
class _Call:
    """A request that the engine is serving."""

    ask: LeaseRequest
    shared: bool = False
    """Whether another was being served at any time during it."""
    thread: int = 0
    pulse: liveness.Pulse = field(default_factory=liveness.Pulse)


class EngineActor:
    def __init__(self, name: str, memory: int, controller: Any) -> None:
        self._name, self._memory, self._controller = name, memory, controller
        self._calls: dict[str, _Call] = {}
        self._trouble: EngineFailure | None = None
        self._lock = threading.Lock()
        forget_the_jobs_credentials()
        fence.reuse_freed_memory(memory)
        gc.disable()
        # The controller imports this module too, and needs neither Arrow nor the kernels.
        from bulkfence.engines.worker.warm_up import warm_up
        from bulkfence.formats.io.stored_bytes import forget_kept_files
        from bulkfence.work.scan.scan_split import forget_dropped_scans

        warm_up()
        gc.freeze()  # or each full collection would go through all of Numba's objects
        gc.enable()
        self._chores = (forget_dropped_scans, forget_kept_files)
        # Work has threads of its own, so that the call can return when the work hangs.
        self._workers = ThreadPoolExecutor(THREADS, "request")
        user_code.scratch_folder = os.path.dirname(last_words_path(os.getpid()))
        fence.raise_fence(memory, last_words_path(os.getpid()))

    def status(self, delay: float) -> Status:
        """As it is after `delay` seconds."""
        time.sleep(delay)
        for chore in self._chores:
            chore()
        with self._lock:
            asks = tuple(call.ask for call in self._calls.values())
        return Status(os.getpid(), start_time(os.getpid()), fence.private_memory(), asks, self._trouble)

    @ray.method(num_returns=2)
    def run(self, ask: LeaseRequest, request: Request[Any], context: Context, given: Any) -> tuple[Any, Any]:
        """Serve one lease. Returns the outcome and the rows apart, as `Cluster.run` describes them."""
        context = replace(context, rows=given)
        call, began = _Call(ask), time.monotonic()
        try:
            if not self._admit(call):
                return Declined(), None
            outcome, rows = self._await(self._workers.submit(self._work, call, request, context), call)
            if isinstance(outcome, EngineFailure):
                self._trouble = self._trouble or replace(outcome, traceback="")
            return outcome, rows
        finally:
            with self._lock:
                self._calls.pop(ask.lease, None)
            seconds = time.monotonic() - began
            self._controller.finished.remote(self._name, ask.lease, self._trouble, type(request).__name__, seconds)

    def _admit(self, call: _Call) -> bool:
        with self._lock:
            if self._trouble:
                return False
            self._calls[call.ask.lease] = call
            if len(self._calls) > 1:
                for open_call in self._calls.values():
                    open_call.shared = True
            return True

    def _await(self, work: Future[tuple[Any, Any]], call: _Call) -> tuple[Any, Any]:
        """Wait for the work for as long as it makes progress."""
        timeout = call.ask.timeout
        while not wait([work], max(timeout - call.pulse.silence(), 0.01)).done:
            if call.pulse.silence() >= timeout:
                stack = "".join(traceback.format_stack(sys._current_frames().get(call.thread)))
                return EngineFailure("hang", f"made no progress for {timeout:g} s", "culprit", stack), None
        return work.result()

    def _work(self, call: _Call, request: Request[Any], context: Context) -> tuple[Any, Any]:
        call.thread = threading.get_ident()
        call.pulse.attach()
        return run_request(request, replace(context, memory=self._memory), lambda: call.shared)


def forget_the_jobs_credentials() -> None:
    """Drop the keys that a detached actor inherits from the job that started it, so that later jobs cannot use them."""
    for name in ray.get_runtime_context().runtime_env.get("env_vars", {}):
        if name.startswith(("AWS_", "PG")):
            os.environ.pop(name, None)


def last_words_path(pid: int) -> str:
    """The file to which an engine on this node writes as it dies."""
    return f"{logs_folder()}/bulkfence-engine-{pid}.crash"
