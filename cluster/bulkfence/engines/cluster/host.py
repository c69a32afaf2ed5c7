"""The process that owns a local Ray node: `python -m bulkfence.engines.cluster.host embedded|warm`.

It prints the node's address, and takes the node down when told to end. An embedded host is told so when
its standard input closes, which happens however the process that started it dies.
"""

import functools
import gc
import importlib
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import NoReturn

import psutil

from bulkfence.engines.cluster.fork_server import ForkServer, end_with
from bulkfence.kernels.cache import is_compiled
from bulkfence.processes import is_alive

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_WORKERS_MODULES = ("bulkfence.engines.on_ray", "bulkfence.load.run.split_worker")
_WARM_UP = "bulkfence.engines.worker.warm_up"


def _end(*, failed: bool) -> NoReturn:
    """Kill the node's processes and exit, keeping the logs of a failure. Ray's own shutdown would leave workers behind."""
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    while living := [process for process in psutil.Process().children(recursive=True) if is_alive(process)]:
        for process in living:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        while any(map(is_alive, living)):
            time.sleep(0.002)
    if not failed:
        from bulkfence.engines.cluster import ray_internals

        for session in ray_internals.own_session_folders():
            shutil.rmtree(session, ignore_errors=True)
    os._exit(1 if failed else 0)


def _end_with_input() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _start_compilers() -> list["subprocess.Popen[bytes]"]:
    """After an install, the engines will wait for the usual kernels. Two cores can be at them while Ray starts."""
    command = [sys.executable, "-P", "-m", _WARM_UP]
    parts = () if is_compiled() else ("converters", "usual")
    tie = functools.partial(end_with, os.getpid()) if sys.platform == "linux" else None
    return [
        subprocess.Popen([*command, part], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, preexec_fn=tie)
        for part in parts
    ]


def _preload() -> None:
    from bulkfence.engines.cluster import ray_internals

    with suppress(Exception):  # an engine will meet the same failure, and has a way to report it
        ray_internals.import_ahead()
        for module in _WORKERS_MODULES:
            importlib.import_module(module)
        importlib.import_module(_WARM_UP).preload()


def _start_fork_server() -> ForkServer:
    """Ray reads a worker's variables as it is imported, so they are set for that and for the fork.

    A copy starts as Ray's spare workers do, without a job. It watches this process in place of its raylet.
    """
    variables = {"RAY_JOB_ID": "ffffffff", "RAY_RAYLET_PID": str(os.getpid()), "SPT_NOENV": "1"}
    os.environ.update(variables)
    os.environ["JE_ARROW_MALLOC_CONF"] = "background_thread:false"  # or importing Arrow would start a thread
    from bulkfence.engines.cluster import ray_internals

    server = ForkServer(_preload, ray_internals.run_worker)
    for name in variables:
        del os.environ[name]
    return server


def main() -> None:
    gc.disable()  # imports leave no garbage
    compilers = _start_compilers()
    forks = _start_fork_server() if sys.platform == "linux" else None  # macOS's libraries do not survive a fork
    from bulkfence.engines.cluster import ray_internals

    gc.freeze()
    gc.enable()
    logging.basicConfig(level=logging.ERROR)
    for number in _ENDING_SIGNALS:
        signal.signal(number, lambda *_: _end(failed=False))
    if sys.argv[1] == "embedded":
        threading.Thread(target=_end_with_input, daemon=True).start()
    try:
        address, servers = ray_internals.start_head_node(forks.name if forks else None)
        os.write(1, f"{address}\n".encode())
        while all(server.poll() is None for server in [*servers, forks] if server):
            compilers = [compiler for compiler in compilers if compiler.poll() is None]
            time.sleep(0.2)
    except Exception:
        traceback.print_exc()
    _end(failed=True)


if __name__ == "__main__":
    main()
