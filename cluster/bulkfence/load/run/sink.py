"""A load's way to the reject sink, which makes rejects durable before their split counts as done."""

from dataclasses import dataclass

from bulkfence.engines.client import EngineClient
from bulkfence.engines.interface import SinkHandle
from bulkfence.storage import Storage


@dataclass(frozen=True)
class SinkChannel:
    """Stores batches of rejects in one folder. It can be handed to a task or an engine."""

    sink: SinkHandle
    storage: Storage
    folder: str

    def keep(self, name: str, rejects: bytes) -> None:
        if error := self.sink.keep(self.storage, f"{self.folder}/{name}", rejects):
            raise error


def open_sink(engines: EngineClient, folder: str) -> SinkChannel:
    """The way to store rejects in this folder."""
    return SinkChannel(engines.cluster.sink(), engines.home.storage, folder)
