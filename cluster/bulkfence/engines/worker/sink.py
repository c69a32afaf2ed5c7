"""The reject sink's actor. It acknowledges only what is durable, and keeps nothing that a restart would lose."""

import time

import ray

from bulkfence.engines.messages import CONTROLLER, NAMESPACE
from bulkfence.engines.worker.engine import forget_the_jobs_credentials
from bulkfence.engines.worker.serve import store_rejects
from bulkfence.storage import Storage

WRITES_AT_ONCE = 16


class Sink:
    def __init__(self, name: str) -> None:
        forget_the_jobs_credentials()
        self._name, self._writing = name, set[str]()
        self._controller = ray.get_actor(CONTROLLER, NAMESPACE)

    def keep(self, storage: Storage, url: str, rejects: bytes, sent_at: float) -> OSError | None:
        """Store a batch of rejects, and tell the controller how long its sender has waited."""
        self._writing.add(url)
        self._controller.sink_news.remote(self._name, len(self._writing), None)
        try:
            return store_rejects(storage, url, rejects)
        finally:
            self._writing.discard(url)
            self._controller.sink_news.remote(self._name, len(self._writing), time.time() - sent_at)
