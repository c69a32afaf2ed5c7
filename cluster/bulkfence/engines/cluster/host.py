"""The process that owns a local Ray node: `python -m bulkfence.engines.cluster.host embedded|warm`.

It prints the node's address, and takes the node down when told to end. An embedded host is told so when
its standard input closes, which happens however the process that started it dies.
"""

import logging
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil
import ray._private.utils
from ray._common.utils import get_default_ray_temp_dir
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.resource_isolation_config import ResourceIsolationConfig

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_START_SECONDS = 5


class _QuietNode(Node):
    def start_api_server(self, **_: Any) -> None:
        """Even with usage statistics off, the API server asks cloud metadata addresses where it runs."""

    def start_ray_processes(self) -> None:
        """Ray looks for the new node only once a second."""
        node: Any = super()
        node.start_ray_processes()
        deadline = time.monotonic() + _START_SECONDS
        while not node.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
            time.sleep(0.01)


def _start_node() -> Node:
    ensure_token_if_auth_enabled()
    # This starts the node's agent without its reporters, which take a second of CPU and serve no one here.
    ray._private.utils.get_dashboard_dependency_error = lambda: ImportError("not wanted")
    options = dict[str, Any](
        node_ip_address="127.0.0.1",
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        resource_isolation_config=ResourceIsolationConfig(),
        _system_config={
            "enable_metrics_collection": False,
            # They are for the dashboard, and each driver would wait for its last ones as it ends.
            "task_events_report_interval_ms": 0,
            # Freed at once, a scan's replies reuse the same few pages of the object store instead of faulting in new.
            "free_objects_batch_size": 1,
            # Partitions outnumber cores, and Ray would end the spare ones' workers after each load.
            "num_workers_soft_limit": 2 * (os.cpu_count() or 1) + 2,
        },
    )
    return _QuietNode(RayParams(**options), head=True, shutdown_at_exit=False, ray_init_cluster=True)


def _end(keep_logs: bool) -> NoReturn:
    """Ray's own shutdown leaves workers to notice in their own time."""
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    while living := [process for process in psutil.Process().children(recursive=True) if _is_alive(process)]:
        for process in living:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        while any(map(_is_alive, living)):
            time.sleep(0.002)
    if not keep_logs:
        for session in Path(get_default_ray_temp_dir()).glob(f"session_*_{os.getpid()}"):
            shutil.rmtree(session, ignore_errors=True)
    os._exit(keep_logs)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _end_with_input() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    logging.basicConfig(level=logging.ERROR)
    for number in _ENDING_SIGNALS:
        signal.signal(number, lambda *_: _end(keep_logs=False))
    if sys.argv[1] == "embedded":
        threading.Thread(target=_end_with_input, daemon=True).start()
    try:
        node = _start_node()
        os.write(1, f"{node.gcs_address}\n".encode())
        servers = [process.process for each in node.all_processes.values() for process in each]
        while all(server.poll() is None for server in servers):
            time.sleep(0.2)
    except Exception:
        traceback.print_exc()
    _end(keep_logs=True)


if __name__ == "__main__":
    main()
