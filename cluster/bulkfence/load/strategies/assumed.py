"""--assume-loaded: the files are read so that the table can know them again, and no row is written."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from bulkfence.load.plan.inspection import SourceNeeds
from bulkfence.load.run.load_run import LoadRun
from bulkfence.load.run.reads import FirstRead
from bulkfence.load.strategies.base import PendingChange, Prepare, Strategy
from bulkfence.targets.base import Snapshot, Target
from bulkfence.work.load.load_split import InputSchema


class NoChange(PendingChange[Snapshot]):
    def __init__(self, target: Target) -> None:
        self._target = target

    def snapshot(self) -> Snapshot:
        return self._target.snapshot()

    def still_holds(self, snapshot: Snapshot) -> bool:
        return True

    def write(self, snapshot: Snapshot, head: int) -> bool:
        return snapshot.commit_history(head)


class AssumedStrategy(Strategy):
    def source_needs(self) -> SourceNeeds:
        return SourceNeeds(())

    def replaced_rows_digest(self) -> str:
        """It replaces none."""
        return ""

    def set_up(self, run: LoadRun) -> Prepare:
        first_read = FirstRead(run, InputSchema((), self.spec.parse_options, self.started), output=None)
        return functools.partial(self._prepare, first_read)

    @contextmanager
    def _prepare(self, first_read: FirstRead) -> Iterator[NoChange]:
        first_read.finish()
        yield NoChange(self.target)
