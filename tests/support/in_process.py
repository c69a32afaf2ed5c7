"""A stand-in for the Ray cluster, behind `bulkfence.engines.interface`, that runs everything in the test's process.

It replaces only the transport. Whatever would cross between processes is pickled, and the work itself is done by the
functions that real engines, split workers and sinks run. It has no fence, so nothing here dies, hangs or is limited.
"""

import functools
import gc
import os
import pickle
import threading
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from bulkfence.engines.interface import TaskFailed
from bulkfence.engines.messages import Lease, PoolInfo
from bulkfence.engines.runtime import runtime
from bulkfence.engines.settings import NodeSize, Settings
from bulkfence.engines.worker.serve import run_request, store_rejects

CORES = 2
_ENGINE_THREADS = ThreadPoolExecutor(64, "engine")
"""They last, as those of a real engine do, since each thread makes its own connection to DuckDB."""


def stand_in_for_ray(monkeypatch):
    """Give every connection that is made from here on an `InProcessCluster`."""
    monkeypatch.setattr(runtime, "prepare", lambda address: None)
    monkeypatch.setattr(runtime, "acquire", lambda user, address, settings: InProcessCluster(settings))


def carried(value):
    """A value as another process would get it from Ray: a copy, whose large buffers are read-only."""
    buffers = []
    data = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[bytes(buffer.raw()) for buffer in buffers])


@functools.cache
def _warm_up():
    from bulkfence.engines.worker.samples import run_usual_kernels

    run_usual_kernels()
    gc.freeze()  # or each full collection would go through all of Numba's objects


@dataclass
class InProcessCluster:
    settings: Settings
    node: str = "here"

    def __post_init__(self):
        _warm_up()

    def describe(self):
        return PoolInfo(self.settings, {self.node: self.settings.limits(NodeSize(CORES, 1 << 40))})

    def engines(self):
        raise AssertionError("There are engines only in tests that are marked `cluster`.")

    def acquire(self, ask):
        return Lease("in-process", self.node, os.getpid())

    def run(self, lease, ask, request, context, *, fetch):
        request, context = carried((request, replace(context, memory=self.settings.engine_memory)))
        return carried(_ENGINE_THREADS.submit(run_request, request, context, is_shared=lambda: False).result())

    def tell(self, engine, ask, request, context):
        self.run(None, ask, request, context, fetch=True)

    def first_rows(self, reference, count):
        return reference.slice(0, count)

    def task_runner(self, function, node):
        return ThreadRunner(function)

    def sink(self):
        return InProcessSink()

    def tell_of_load(self, owner, news, *, can_move):
        carried(news)

    def tell_of_look(self, news):
        carried(news)

    def tell_of_stopped_feed(self, table):
        pass

    def tell_of_error(self, error):
        pass


@dataclass
class ThreadRunner:
    function: object

    def start(self, *arguments):
        task, copies = Future(), carried(arguments)

        def run():
            try:
                task.set_result(carried(self.function(*copies)))
            except Exception as error:
                task.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return task

    def wait(self, tasks, seconds):
        wait(tasks, seconds, return_when=FIRST_COMPLETED)
        return [task for task in tasks if task.done()][:1]

    def result(self, task):
        if error := task.exception():
            raise TaskFailed(repr(error)) from error
        return task.result()


class InProcessSink:
    def keep(self, storage, url, rejects):
        return carried(store_rejects(*carried((storage, url, rejects))))
