"""The calls by which a client starts a query, follows it and ends it."""

import time
from dataclasses import dataclass

from bulkfence.work.query.plan import QueryPlan
from bulkfence.work.query.running import Inlet, Progress, RunningQuery, running
from bulkfence.work.request import Context, WithRows


@dataclass(frozen=True)
class _AboutQuery:
    token: str

    def describe(self) -> str:
        return "running a query"


@dataclass(frozen=True)
class StepQuery(_AboutQuery):
    """Asks for a query's next rows. The result is None if the engine does not have the query as the last call left it."""

    number: int
    plan: QueryPlan | None = None
    """With the first call."""
    inlet: Inlet | None = None
    """Where the rows that come with the call go. Without rows, that table has ended."""

    def run(self, context: Context) -> WithRows[Progress | None]:
        query = running.get(self.token)
        if query and query.calls != self.number:  # a reply was lost, and its rows with it
            query.end()
            query = None
        if self.plan:
            query = RunningQuery(self.token, self.plan, context)
        if query is None:
            return WithRows(None, None)
        query.calls, query.heard_at = self.number + 1, time.monotonic()
        if self.inlet:
            query.give(self.inlet, context.rows)
        return WithRows(*query.take())


class KeepQuery(_AboutQuery):
    """Says that the client is still there, though it takes no rows for now."""

    def run(self, context: Context) -> None:
        if query := running.get(self.token):
            query.heard_at = time.monotonic()


class EndQuery(_AboutQuery):
    def run(self, context: Context) -> None:
        if query := running.get(self.token):
            query.end()
