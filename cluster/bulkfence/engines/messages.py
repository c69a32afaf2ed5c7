"""What clients, the controller and engines say to each other."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

from bulkfence.engines.pool.rules import LeaseRequest
from bulkfence.errors import Error

NAMESPACE = "bulkfence"
VERSION = version("bulkfence")


@dataclass(frozen=True)
class Lease:
    engine: str
    node: str
    pid: int


@dataclass(frozen=True)
class RequestFailure:
    """An ordinary error. The engine stays healthy."""

    error: Error
    traceback: str


@dataclass(frozen=True)
class EngineFailure:
    """The request ended because its engine did, or because it made the engine unstable."""

    cause: Literal["memory", "hang", "crash", "ended"]
    detail: str
    blame: Literal["culprit", "suspect", "bystander"]
    """A suspect shared the engine, so it may be either."""
    traceback: str = ""


@dataclass(frozen=True)
class Declined:
    """The engine became unstable between the lease and the call."""


@dataclass(frozen=True)
class Status:
    pid: int
    born: float
    memory: int
    open: tuple[LeaseRequest, ...]
    trouble: EngineFailure | None


@dataclass(frozen=True)
class EngineInfo:
    id: str
    node: str
    pid: int | None
    state: str
    memory_bytes: int
    memory_limit_bytes: int
    open_requests: int
