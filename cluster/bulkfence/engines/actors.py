"""The controller's hands: all that it does to Ray and to engine processes."""

import asyncio
import os
import pickle
import time
from contextlib import suppress
from typing import Any

import ray
from ray.experimental import internal_kv
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bulkfence.engines.cluster.local_cluster import require_room
from bulkfence.engines.messages import NAMESPACE, Status
from bulkfence.engines.worker import fence
from bulkfence.engines.worker.engine import THREADS, EngineActor, last_words_path, logs_folder

_CHECKPOINT = b"pool"
_PATIENCE_SECONDS = 10


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def live_nodes() -> dict[str, int]:
    """Cores by node."""
    return {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]}


def on_head() -> NodeAffinitySchedulingStrategy:
    """The one node that does not leave."""
    heads = (node["NodeID"] for node in ray.nodes() if node["Alive"] and "node:__internal_head__" in node["Resources"])
    return NodeAffinitySchedulingStrategy(next(heads, this_node()), soft=True)


class Patience:
    """For a wait that needs Ray to start a worker, which it never manages while its temporary folder is full."""

    def __init__(self) -> None:
        self._since = time.monotonic()

    def check(self) -> None:
        if time.monotonic() - self._since > _PATIENCE_SECONDS:
            require_room(logs_folder())


def patiently_get(reference: Any) -> Any:
    while True:
        try:
            return ray.get(reference, timeout=_PATIENCE_SECONDS)
        except ray.exceptions.GetTimeoutError:
            require_room(logs_folder())


def ask_for_cores(cores: int) -> None:
    """Engines hold no CPU, so the autoscaler would not otherwise see them busy."""
    from ray.autoscaler.sdk import request_resources

    request_resources(num_cpus=cores)


def start_engine(name: str, node: str, memory: int) -> Any:
    """Or find it, if it was started before the controller's restart."""
    # A runtime environment rules out the workers that Ray has ready, so ask for one only where it is needed.
    is_set = fence.ENVIRONMENT.items() <= os.environ.items() and node == this_node()
    return (
        ray.remote(EngineActor)
        .options(
            name=name,
            namespace=NAMESPACE,
            get_if_exists=True,
            lifetime="detached",
            num_cpus=0,
            max_concurrency=THREADS,
            scheduling_strategy=on_node(node),
            runtime_env=None if is_set else {"env_vars": fence.ENVIRONMENT},
        )
        .remote(name, memory, ray.get_runtime_context().current_actor)
    )


def find_engine(name: str) -> Any:
    with suppress(ValueError):
        return ray.get_actor(name, NAMESPACE)
    return None


async def end_engine(handle: Any, node: str, status: Status | None) -> str:
    """Returns, once the process is gone, what it wrote as it died."""
    if handle is not None:
        ray.kill(handle)
    if status is None:
        return ""
    if node == this_node():
        return await asyncio.to_thread(_bury, status.pid, status.born)
    with suppress(ray.exceptions.RayError):  # its node is gone, and so is it
        burial = ray.remote(_bury).options(num_cpus=0, scheduling_strategy=on_node(node))
        return str(await burial.remote(status.pid, status.born))
    return ""


def _bury(pid: int, born: float) -> str:
    return fence.bury(pid, born, last_words_path(pid))


def save_checkpoint(state: object) -> None:
    internal_kv._internal_kv_put(_CHECKPOINT, pickle.dumps(state), namespace=NAMESPACE)


def restore_checkpoint() -> Any:
    """What the controller saved before it was restarted, or None."""
    saved = internal_kv._internal_kv_get(_CHECKPOINT, namespace=NAMESPACE)
    return pickle.loads(saved) if saved else None
