"""What the controller tells the pool's rules, and what they tell it to do."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from bulkfence.engines.messages import LeaseRequest

Why = Literal["died", "drained", "overdue", "needed"]


@dataclass(frozen=True)
class Release:
    lease: str


@dataclass(frozen=True)
class Seen:
    """An engine has answered, with the requests it has open."""

    engine: str
    open: tuple[LeaseRequest, ...] = ()
    troubled: bool = False


@dataclass(frozen=True)
class Troubled:
    engine: str


@dataclass(frozen=True)
class Died:
    engine: str


@dataclass(frozen=True)
class Gone:
    """A terminated engine's process no longer exists."""

    engine: str


@dataclass(frozen=True)
class Nodes:
    """The nodes that should have engines. It is sent regularly, since it also has the rules look at the time."""

    limits: Mapping[str, tuple[int, int]]
    """(engines, max_engines) by node."""


Event = LeaseRequest | Release | Seen | Troubled | Died | Gone | Nodes


@dataclass(frozen=True)
class Grant:
    lease: str
    engine: str


@dataclass(frozen=True)
class Refuse:
    lease: str


@dataclass(frozen=True)
class Start:
    engine: str
    node: str


@dataclass(frozen=True)
class Terminate:
    engine: str
    why: Why
    lost: tuple[str, ...]
    """The leases that it still had."""


@dataclass(frozen=True)
class Forget:
    """A terminated engine has cooled down, and is no longer in the pool."""

    engine: str


Action = Grant | Refuse | Start | Terminate | Forget
