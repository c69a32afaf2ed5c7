"""All use of what Ray does not promise to keep: its private modules, and the settings that we change in them.

Check this module against each new minor release of Ray.
"""

import functools
import importlib
import json
import logging
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray import _raylet
from ray._common.utils import get_default_ray_temp_dir, get_system_memory
from ray._private import ray_constants, services, utils, worker
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.resource_isolation_config import ResourceIsolationConfig
from ray._private.workers import default_worker
from ray.experimental import internal_kv

Bundle = tuple[dict[str, float], dict[str, str]]
"""Some resources, and the labels that their node must have."""
_SHARE_FOR_ENGINES = 0.8
HEAD_RESOURCE = "node:__internal_head__"
"""The resource that only the head node has."""
_START_SECONDS = 5
_STAND_IN = (sys.executable, "-S", "-I", str(Path(__file__).with_name("stand_in.py")))
_UNUSED_PORTS = ("METRICS_AGENT_PORT_NAME", "METRICS_EXPORT_PORT_NAME", "DASHBOARD_AGENT_LISTEN_PORT_NAME")
_LATE_IMPORTS = (
    "ray._common.usage.usage_lib", "ray._common.pydantic_compat", "pydantic.v1.fields",
    "ray._private.arrow_serialization", "ray.dag.compiled_dag_node",
)  # fmt: skip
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


class _LeanNode(_QuietNode):
    """A node whose workers come from a fork server. Of its agents, it starts that for runtime environments, on demand."""

    def __init__(self, fork_server: str, *arguments: Any, **options: Any) -> None:
        self._fork_server = fork_server
        # It never listens. It only keeps others from being given the port before the agent takes it.
        self._agent_port = socket.socket()
        self._agent_port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._agent_port.bind(("127.0.0.1", 0))
        super().__init__(*arguments, **options)

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        raylet: Any = _raylet
        for name in _UNUSED_PORTS:  # as the dashboard's agent would, since the raylet waits to be told
            raylet.persist_port(self._session_dir, self._node_id, getattr(raylet, name), -1)
        port = self._ray_params.runtime_env_agent_port = self._agent_port.getsockname()[1]
        stand_ins = {
            "--python_worker_command": ("worker", self._fork_server),
            "--runtime_env_agent_command": ("agent", str(port)),
            "--dashboard_agent_command": ("idle",),
        }

        def with_stand_in(word: str) -> str:
            flag, _, command = word.partition("=")
            return f"{flag}={shlex.join([*_STAND_IN, *stand_ins[flag]])} {command}" if flag in stand_ins else word

        def start(command: list[str], *others: Any, **keywords: Any) -> Any:
            return start_process(list(map(with_stand_in, command)), *others, **keywords)

        start_process = services.start_ray_process
        with _patched(services, "start_ray_process", start):
            super().start_raylet(*arguments, **options)


def import_ahead() -> None:
    """Import what Ray would in any driver or worker, as it connects, makes its first call or ends."""
    for module in _LATE_IMPORTS:
        with suppress(ImportError):
            importlib.import_module(module)


def run_worker(flags: list[str]) -> None:
    """Be the worker that the raylet has asked for with these flags."""
    own_flags = [flag for flag in flags if not flag.startswith("--language=")]  # that one is for Ray's launcher
    mode, this_worker = default_worker.initialize_default_worker(own_flags)
    if mode == ray.WORKER_MODE:
        this_worker.main_loop()
    else:  # one that spills or restores objects, on Ray's own threads
        threading.Event().wait()


def start_head_node(fork_server: str | None) -> tuple[str, list["subprocess.Popen[bytes]"]]:
    """Start a node on loopback, as children of this process. Returns its address, and its servers.

    `fork_server` is the name of the one that is to make its workers.
    """
    ensure_token_if_auth_enabled()
    options = dict[str, Any](
        node_ip_address="127.0.0.1",
        # Ray's own default is what happens to be free just now, which would make the number of engines vary.
        memory=int(get_system_memory() * _SHARE_FOR_ENGINES),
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
        kind = functools.partial(_LeanNode, fork_server) if fork_server else _QuietNode
        node = kind(RayParams(**options), head=True, shutdown_at_exit=False, ray_init_cluster=True)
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


def requested_bundles() -> list[Bundle]:
    """What was last given to `request_resources`, by any program. Ray has no public way to ask."""
    from ray.autoscaler.v2.sdk import get_cluster_resource_state
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    if not is_autoscaler_v2():
        stored = internal_kv._internal_kv_get(ray_constants.AUTOSCALER_RESOURCE_REQUEST_CHANNEL)
        return [(resources, {}) for resources in json.loads(stored or "[]")]
    state = get_cluster_resource_state(internal_kv.internal_kv_get_gcs_client())
    return [
        (dict(counted.request.resources_bundle), _labels_wanted(counted.request))
        for constraint in state.cluster_resource_constraints
        for counted in constraint.resource_requests
        for _ in range(counted.count)
    ]


def _labels_wanted(request: Any) -> dict[str, str]:
    not_in = importlib.import_module("ray.core.generated.common_pb2").LABEL_OPERATOR_NOT_IN
    return {
        wish.label_key: f"{'!' * (wish.operator == not_in)}in({','.join(wish.label_values)})"
        for selector in request.label_selectors
        for wish in selector.label_constraints
    }


def put_value(namespace: str, key: bytes, value: bytes) -> None:
    """Keep a value for as long as the cluster lives."""
    internal_kv._internal_kv_put(key, value, namespace=namespace)


def get_value(namespace: str, key: bytes) -> bytes | None:
    value: bytes | None = internal_kv._internal_kv_get(key, namespace=namespace)
    return value


def delete_value(namespace: str, key: bytes) -> None:
    internal_kv._internal_kv_del(key, namespace=namespace)


def list_keys(namespace: str, prefix: bytes) -> list[bytes]:
    return list(internal_kv._internal_kv_list(prefix, namespace=namespace))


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
