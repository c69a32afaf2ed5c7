"""What clients, the controller and engines say to each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

from bulkfence.engines.settings import Settings
from bulkfence.errors import Error

NAMESPACE = "bulkfence"
CONTROLLER = "controller"
"""The name of the controller's actor."""
VERSION = version("bulkfence")
SLOTS = 2
"""Requests that an engine serves at once. They are never the same owner's, so one load uses one core of it."""


@dataclass(frozen=True)
class LeaseRequest:
    """A request for a lease, which covers one call."""

    lease: str
    owner: str
    """The load or scan that asks."""
    node: str | None = None
    new: bool = False
    """A new load or scan is refused where one under way would wait."""
    alone: bool = False
    """For a request that may be what kills engines."""
    prefer: str | None = None
    """The engine that has this request's file open. The request waits for it while it is healthy."""
    timeout: float = 120


@dataclass(frozen=True)
class Lease:
    """The right to make one call to this engine."""

    engine: str
    node: str
    pid: int


@dataclass(frozen=True)
class NoLease:
    """No engine is healthy, and none can be started."""

    failed_start: str = ""
    """How the last engine died, if engines die as they start."""


@dataclass(frozen=True)
class RequestFailure:
    """A request raised an ordinary error. The engine stays healthy."""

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
    """What an engine tells the controller of itself."""

    pid: int
    born: float
    memory: int
    open: tuple[LeaseRequest, ...]
    trouble: EngineFailure | None


@dataclass(frozen=True)
class EngineInfo:
    """An engine as users are shown it."""

    id: str
    node: str
    pid: int | None
    state: str
    memory_bytes: int
    memory_limit_bytes: int
    open_requests: int


@dataclass(frozen=True)
class PoolInfo:
    """The settings that the pool was started with, and what they come to on each node."""

    settings: Settings
    limits: Mapping[str, tuple[int, int]]
    """(engines, max_engines) by node."""


@dataclass(frozen=True)
class LoadNews:
    """How far a load has come, for the metrics and the autoscaler."""

    load: str
    table: str
    state: str
    totals: Mapping[str, int]
    rejects: Mapping[tuple[str, str], int]
    """By phase and error name."""
    splits_left: int
    process: str
    """Tells the driver's process from all others."""
    has_landed: bool
    """Whether it has committed any record to the table."""
    files_left: Mapping[str, int] | None
    """How many of its files are set aside, and how many wait. None until it has ended, or if it tells nothing of that."""


@dataclass(frozen=True)
class LookNews:
    """What came of one look of a feed, for the metrics."""

    table: str
    process: str
    interval: float
    """In seconds."""
    files_left: Mapping[str, int] | None
    """As in `LoadNews`. None if the look failed."""
