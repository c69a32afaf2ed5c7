"""The reject sink. It acknowledges only what is durable, and keeps nothing that a restart would lose."""

from dataclasses import dataclass
from typing import Any

import ray

from bulkfence import failpoints
from bulkfence.engines.actors import on_node
from bulkfence.engines.messages import NAMESPACE
from bulkfence.storage import Storage

_WRITES_AT_ONCE = 16


class Sink:
    def keep(self, storage: Storage, url: str, rejects: bytes) -> OSError | None:
        """The name belongs to one attempt, so a batch that is sent again finds itself there."""
        failpoints.reach("before-sink-write")
        try:
            storage.at(url).create(url, rejects)
        except OSError as error:
            return error
        failpoints.reach("before-sink-acknowledgement")
        return None


@dataclass(frozen=True)
class SinkChannel:
    """One load's way to the sink."""

    actor: Any
    storage: Storage
    folder: str

    def keep(self, name: str, rejects: bytes) -> None:
        if error := ray.get(self.actor.keep.remote(self.storage, f"{self.folder}/{name}", rejects)):
            raise error


def sink_on(node: str) -> Any:
    """The driver's node has a sink of its own, since a local home can be written only from there."""
    options = ray.remote(Sink).options(
        name=f"sink-{node}",
        namespace=NAMESPACE,
        get_if_exists=True,
        lifetime="detached",
        num_cpus=0,
        max_restarts=-1,
        max_task_retries=-1,
        max_concurrency=_WRITES_AT_ONCE,
        scheduling_strategy=on_node(node),
    )
    return options.remote()
