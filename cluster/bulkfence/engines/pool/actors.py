"""What the controller asks of Ray: to start and end engines, and to keep the pool's state across a restart."""

import asyncio
import functools
import os
import pickle
from contextlib import suppress
from typing import Any

import ray

from bulkfence.engines.cluster import ray_internals
from bulkfence.engines.cluster.nodes import on_node, this_node
from bulkfence.engines.messages import NAMESPACE, Status
from bulkfence.engines.pool.rules import Engine
from bulkfence.engines.settings import ENGINE_ENVIRONMENT
from bulkfence.engines.worker import fence
from bulkfence.engines.worker.engine import THREADS, EngineActor, last_words_path

_COUNT_KEY, _ENGINE_PREFIX = b"started", b"engine/"


def start_engine(name: str, node: str, memory: int, claimed_memory: int) -> Any:
    """Start an engine and return its handle, or find it if it was started before the controller's restart."""
    # A runtime environment rules out the workers that Ray has ready, so ask for one only where it is needed.
    is_set = ENGINE_ENVIRONMENT.items() <= os.environ.items() and node == this_node()
    return (
        as_actor(EngineActor)
        .options(
            name=name,
            namespace=NAMESPACE,
            get_if_exists=True,
            lifetime="detached",
            num_cpus=0,
            memory=claimed_memory,
            max_concurrency=THREADS,
            scheduling_strategy=on_node(node),
            runtime_env=None if is_set else {"env_vars": ENGINE_ENVIRONMENT},
        )
        .remote(name, memory, ray.get_runtime_context().current_actor)
    )


def find_engine(name: str) -> Any:
    """An engine's handle, or None if it is gone."""
    with suppress(ValueError):
        return ray.get_actor(name, NAMESPACE)
    return None


async def end_engine(handle: Any, node: str, status: Status | None) -> str:
    """Kill an engine. Returns, once its process is gone, what it wrote as it died."""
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


def save_count(started: int) -> None:
    """How many engines have ever been started, so that no name is given twice."""
    ray_internals.put_value(NAMESPACE, _COUNT_KEY, str(started).encode())


def save_engine(engine: Engine, status: Status | None) -> None:
    ray_internals.put_value(NAMESPACE, _ENGINE_PREFIX + engine.name.encode(), pickle.dumps((engine, status)))


def forget_engine(name: str) -> None:
    ray_internals.delete_value(NAMESPACE, _ENGINE_PREFIX + name.encode())


def restore_checkpoint() -> tuple[int, list[tuple[Engine, Status | None]]]:
    """The count and the engines that the controller saved before it was restarted, the oldest first."""
    keys = sorted(ray_internals.list_keys(NAMESPACE, _ENGINE_PREFIX), key=lambda key: (len(key), key))
    saved = [pickle.loads(value) for key in keys if (value := ray_internals.get_value(NAMESPACE, key))]
    return int(ray_internals.get_value(NAMESPACE, _COUNT_KEY) or 0), saved


@functools.cache
def as_actor(actor_class: type) -> Any:
    """Made once, because each `ray.remote` wraps the class's methods again, and none of the wrappers is ever freed."""
    return ray.remote(actor_class)
