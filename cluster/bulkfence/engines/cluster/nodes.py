"""The nodes of the cluster that this process is connected to, and waiting for them to start workers."""

import time
from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bulkfence.engines.cluster.local_cluster import require_room
from bulkfence.engines.cluster.ray_internals import HEAD_RESOURCE, Bundle, logs_folder, requested_bundles
from bulkfence.engines.settings import NodeSize

_PATIENCE_SECONDS = 10
_ONE_OF_OUR_CORES: Bundle = ({"CPU": 1, "memory": 1}, {})
"""The byte of memory tells it from other programs' bundles, also after the controller has restarted."""


def this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def node_sizes() -> dict[str, NodeSize]:
    offers = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return {node: NodeSize(int(offer.get("CPU", 0)), int(offer.get("memory", 0))) for node, offer in offers.items()}


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def on_head() -> NodeAffinitySchedulingStrategy:
    """A placement on the head, the one node that does not leave."""
    heads = (node["NodeID"] for node in ray.nodes() if node["Alive"] and HEAD_RESOURCE in node["Resources"])
    return NodeAffinitySchedulingStrategy(next(heads, this_node()), soft=True)


def ask_for_cores(cores: int) -> None:
    """Tell the autoscaler what the work on hand could use. Engines hold no CPU, so it cannot see them busy.

    A cluster has one such request, which each call replaces. So what other programs have asked for is sent again.
    """
    from ray.autoscaler.sdk import request_resources

    standing = requested_bundles()
    others = [bundle for bundle in standing if bundle != _ONE_OF_OUR_CORES]
    if len(standing) - len(others) != cores:
        wanted = [*others, *[_ONE_OF_OUR_CORES] * cores]
        request_resources(
            bundles=[resources for resources, _ in wanted], bundle_label_selectors=[labels for _, labels in wanted]
        )


def require_room_for_workers() -> None:
    require_room(logs_folder())


class Patience:
    """Ends a long wait for a worker if Ray's temporary folder is full, since Ray would then never start one."""

    def __init__(self) -> None:
        self._since = time.monotonic()

    def check(self) -> None:
        if time.monotonic() - self._since > _PATIENCE_SECONDS:
            require_room_for_workers()


def patiently_get(reference: Any, meanwhile: Callable[[], None] = lambda: None) -> Any:
    """`ray.get`, for a call that may have to wait for a worker to start. See `Patience`."""
    while True:
        try:
            return ray.get(reference, timeout=_PATIENCE_SECONDS)
        except ray.exceptions.GetTimeoutError:
            require_room_for_workers()
            meanwhile()
