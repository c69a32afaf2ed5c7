"""What an engine is asked to do."""

from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from bulkfence.formats.source import BATCH_BYTES
from bulkfence.sizes import GIB
from bulkfence.storage import Storage

Result_co = TypeVar("Result_co", covariant=True)


@dataclass(frozen=True)
class Context:
    storage: Storage
    code: dict[str, bytes] = field(default_factory=dict)
    """The source of the request's SerDe."""
    memory: int = 2 * GIB
    """The engine's limit."""
    shrink: int = 0
    """How often this request has run out of memory."""

    @property
    def batch_bytes(self) -> int:
        """Two requests share an engine, and each holds several batches and their Arrow form at once."""
        return min(BATCH_BYTES, self.memory // 128) >> 3 * min(self.shrink, 3)


@dataclass(frozen=True)
class WithRows(Generic[Result_co]):
    """Rows travel apart from the rest of a result, so that they can stay in the cluster."""

    value: Result_co
    rows: Any


class Request(Protocol[Result_co]):
    def run(self, context: Context) -> Result_co | WithRows[Result_co]:
        """Running it again, even while an earlier run goes on, must be harmless."""

    def describe(self) -> str:
        """What it was doing, to finish the sentence "... while"."""
