"""All use of what Ray does not promise to keep: its private modules, and the settings that we change in them.

Check this module against each new minor release of Ray.
"""

import logging
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray._common.utils import get_default_ray_temp_dir
from ray._private import ray_constants, utils, worker
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.resource_isolation_config import ResourceIsolationConfig
from ray.experimental import internal_kv

HEAD_RESOURCE = "node:__internal_head__"
"""The resource that only the head node has."""
_START_SECONDS = 5
_UV_SETTING = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"


class _QuietNode(Node):
    def start_api_server(self, **_: Any) -> None:
        """Start none: even with usage statistics off, it asks cloud metadata addresses where it runs."""

    def start_ray_processes(self) -> None:
        """Start them and wait for the node, for which Ray itself would look only once a second."""
        node: Any = super()
        node.start_ray_processes()
        deadline = time.monotonic() + _START_SECONDS
        while not node.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
            time.sleep(0.01)


def start_head_node() -> tuple[str, list["subprocess.Popen[bytes]"]]:
    """Start a node on loopback, as children of this process. Returns its address, and its servers."""
    ensure_token_if_auth_enabled()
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
            # Split workers outnumber cores, and Ray would end the spare ones' processes after each load.
            "num_workers_soft_limit": 2 * (os.cpu_count() or 1) + 2,
        },
    )
    # This starts the node's agent without its reporters, which take a second of CPU and serve no one here.
    with _patched(utils, "get_dashboard_dependency_error", lambda: ImportError("not wanted")):
        node = _QuietNode(RayParams(**options), head=True, shutdown_at_exit=False, ray_init_cluster=True)
    return node.gcs_address, [server.process for servers in node.all_processes.values() for server in servers]


def own_session_folders() -> list[Path]:
    """The temporary folders of the nodes that this process started."""
    return list(Path(get_default_ray_temp_dir()).glob(f"session_*_{os.getpid()}"))


@contextmanager
def connected(address: str, *, on_loopback: bool) -> Iterator[None]:
    """Make this process a driver of the cluster, and afterwards leave Ray's settings as they were."""
    # Ray prints news of any dead worker on standard output, which belongs to the command's own result.
    with _patched(worker, "print_to_stdstream", lambda data, ignore_prefix: None), _keeping_log_level():
        with ExitStack() as while_connecting:
            while_connecting.enter_context(_keeping_sigterm_handler())
            if on_loopback:
                # Or Ray swaps 127.0.0.1 for this machine's outside address, on which our node does not listen.
                while_connecting.enter_context(_patched(ray_constants, "ENABLE_RAY_CLUSTER", value=False))
            # Off unless asked for: under `uv run`, Ray would upload the working directory and build the environment again.
            # Ray reads the variable only as it is imported, which may have been before the variable was set.
            uses_uv = os.environ.get(_UV_SETTING, "0").lower() in ("1", "true")
            while_connecting.enter_context(_patched(ray_constants, _UV_SETTING, uses_uv))
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        try:
            yield
        finally:
            ray.shutdown()


def logs_folder() -> str:
    """The folder for the logs of the node that this process is on."""
    node: Any = worker.global_worker.node
    return str(node.get_logs_dir_path())


def put_value(namespace: str, key: bytes, value: bytes) -> None:
    """Keep a value for as long as the cluster lives."""
    internal_kv._internal_kv_put(key, value, namespace=namespace)


def get_value(namespace: str, key: bytes) -> bytes | None:
    value: bytes | None = internal_kv._internal_kv_get(key, namespace=namespace)
    return value


@contextmanager
def _patched(module: object, name: str, value: object) -> Iterator[None]:
    before = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)


@contextmanager
def _keeping_log_level() -> Iterator[None]:
    logger = logging.getLogger("ray")
    level = logger.level
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def _keeping_sigterm_handler() -> Iterator[None]:
    """`ray.init` puts in a handler of its own, which would end the process before a load could stop."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread() and handler is not None:
            signal.signal(signal.SIGTERM, handler)
