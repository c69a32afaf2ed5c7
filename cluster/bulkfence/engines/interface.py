"""All that loads and scans need of a cluster, in terms that do not mention Ray. `on_ray.py` provides it."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

from bulkfence.engines.messages import EngineInfo, Lease, LeaseRequest, LoadNews, LookNews, NoLease, PoolInfo
from bulkfence.errors import Error
from bulkfence.storage import Storage
from bulkfence.work.request import Context, Request

_Result = TypeVar("_Result")
_Result_co = TypeVar("_Result_co", covariant=True)

Task = Hashable
"""One run of a function on the cluster."""


class TaskFailed(Exception):
    """A task's function raised an exception, which the message describes."""


class TaskDied(Exception):
    """A task's process or node ended under it."""


class TaskRunner(Protocol[_Result_co]):
    """Runs one function as tasks, outside the engines. A task that dies is not run again."""

    def start(self, *arguments: object) -> Task: ...

    def wait(self, tasks: list[Task], seconds: float) -> list[Task]:
        """One of these tasks that has ended, or none if none does in time."""

    def result(self, task: Task) -> _Result_co:
        """What an ended task returned. Raises TaskFailed or TaskDied."""


class SinkHandle(Protocol):
    """The way to the reject sink. It can be handed to a task or an engine."""

    def keep(self, storage: Storage, url: str, rejects: bytes) -> OSError | None:
        """Returns once the rejects are durable, or with the reason why they are not."""


class Cluster(Protocol):
    """A client's connection to the pool. It can be handed to a task."""

    node: str
    """The node on which the connection was made."""

    def describe(self) -> PoolInfo: ...

    def engines(self) -> list[EngineInfo]:
        """The pool's engines. Waits while they are starting, unless one has already been lost."""

    def acquire(self, ask: LeaseRequest) -> Lease | NoLease:
        """Wait for an engine to have room for one call."""

    def run(
        self, lease: Lease, ask: LeaseRequest, request: Request[Any], context: Context, *, fetch: bool
    ) -> tuple[Any, Any]:
        """Make the call that a lease covers. Returns its outcome, and any rows.

        The outcome is the request's result, a RequestFailure, an EngineFailure or Declined.
        Without `fetch`, the rows stay in the cluster and only a reference to them is returned.
        """

    def tell(self, engine: str, ask: LeaseRequest, request: Request[None], context: Context) -> None:
        """Make a call without a lease, and wait briefly for it. Whether it arrives is not known."""

    def first_rows(self, reference: Any, count: int) -> Any:
        """A reference to the first rows of a table that was left in the cluster."""

    def task_runner(self, function: Callable[..., _Result], node: str | None) -> TaskRunner[_Result]:
        """Its tasks run on `node`, or else are spread over the cluster."""

    def sink(self) -> SinkHandle:
        """The sink on this connection's node, since a local home can be written only from there."""

    def tell_of_load(self, owner: str, news: LoadNews, *, can_move: bool) -> None:
        """`can_move` says whether engines on other nodes could take the load's splits."""

    def tell_of_look(self, news: LookNews) -> None: ...

    def tell_of_stopped_feed(self, table: str) -> None: ...

    def tell_of_error(self, error: Error) -> None: ...
