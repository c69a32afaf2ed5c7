"""The reject sink. It acknowledges only what is durable, and keeps nothing that a restart would lose."""

import time
from dataclasses import dataclass
from typing import Any

import ray

from bulkfence import failpoints
from bulkfence.engines.actors import on_node
from bulkfence.engines.client import EngineClient
from bulkfence.engines.messages import NAMESPACE
from bulkfence.engines.worker.engine import forget_the_jobs_credentials
from bulkfence.storage import Storage

_WRITES_AT_ONCE = 16


class Sink:
    def __init__(self, name: str) -> None:
        forget_the_jobs_credentials()
        self._name, self._writing = name, set[str]()
        self._controller = ray.get_actor("controller", NAMESPACE)

    def keep(self, storage: Storage, url: str, rejects: bytes, sent_at: float) -> OSError | None:
        """The name belongs to one attempt, so a batch that is sent again finds itself there."""
        self._writing.add(url)
        self._controller.sink_news.remote(self._name, len(self._writing), None)
        try:
            failpoints.reach("before-sink-write")
            storage.at(url).create(url, rejects)
            failpoints.reach("before-sink-acknowledgement")
        except OSError as error:
            return error
        finally:
            self._writing.discard(url)
            self._controller.sink_news.remote(self._name, len(self._writing), time.time() - sent_at)
        return None


@dataclass(frozen=True)
class SinkChannel:
    """One load's way to the sink."""

    actor: Any
    storage: Storage
    folder: str

    def keep(self, name: str, rejects: bytes) -> None:
        if error := ray.get(self.actor.keep.remote(self.storage, f"{self.folder}/{name}", rejects, time.time())):
            raise error


def open_sink(engines: EngineClient, folder: str) -> SinkChannel:
    """The way to store rejects in this folder."""
    return SinkChannel(sink_on(engines.home_node), engines.home.storage, folder)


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
    return options.remote(node)
