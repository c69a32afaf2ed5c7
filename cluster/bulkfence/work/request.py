"""What an engine is asked to do."""

from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from bulkfence.formats.source import BATCH_BYTES
from bulkfence.storage import Storage

Result_co = TypeVar("Result_co", covariant=True)


@dataclass(frozen=True)
class Context:
    storage: Storage
    shrink: int = 0
    """How often this request has run out of memory."""

    @property
    def batch_bytes(self) -> int:
        return BATCH_BYTES >> 3 * min(self.shrink, 4)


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
