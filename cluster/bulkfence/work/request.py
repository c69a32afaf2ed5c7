"""What an engine is asked to do."""

from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from bulkfence.formats.source import BATCH_BYTES
from bulkfence.sizes import GIB
from bulkfence.storage import Storage

Result_co = TypeVar("Result_co", covariant=True)


@dataclass(frozen=True)
class Context:
    """What the engine gives a request to run with."""

    storage: Storage
    code: dict[str, bytes] = field(default_factory=dict)
    """The source of the request's SerDe."""
    memory: int = 2 * GIB
    """The engine's limit."""
    shrink: int = 0
    """How often this request has run out of memory."""
    rows: Any = None
    """A table that came with the request, from wherever in the cluster an earlier one left it."""

    @property
    def batch_bytes(self) -> int:
        """The size of a batch. Two requests share an engine, and each holds several batches at once."""
        usual = min(BATCH_BYTES, self.memory // 128)
        return usual >> 3 * min(self.shrink, 3)  # an eighth for each time that memory ran out


@dataclass(frozen=True)
class WithRows(Generic[Result_co]):
    """A result and its rows, which travel apart so that the rows can stay in the cluster."""

    value: Result_co
    rows: Any


class Request(Protocol[Result_co]):
    """A unit of work that is sent to an engine."""

    def run(self, context: Context) -> Result_co | WithRows[Result_co]:
        """Does the work. Running it again, even while an earlier run goes on, must be harmless."""

    def describe(self) -> str:
        """What it was doing, to finish the sentence "... while"."""


def and_later_files(files: int) -> str:
    """How a request's description ends, when it has named only the first of its files."""
    return " and the files after it" if files > 1 else ""
