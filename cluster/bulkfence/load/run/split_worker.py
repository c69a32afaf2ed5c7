"""A split worker: the task that takes one split as far as its recovery point."""

import time
from dataclasses import dataclass

from bulkfence import failpoints
from bulkfence.engines.client import EngineClient
from bulkfence.errors import Error
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.work_documents import RecoveryPoint, Waits
from bulkfence.work.load.load_split import LoadSplit
from bulkfence.work.write.data_files import Destination


@dataclass(frozen=True)
class Assignment:
    """A split, and the worker that is to run it."""

    request: LoadSplit
    worker: int
    """The worker's number."""
    prefer: str | None
    """The engine that has the split's file open."""


@dataclass(frozen=True)
class SplitDone:
    point: RecoveryPoint
    engine: str
    shrink: int
    """How many times batches had to be made smaller because an engine ran out of memory, as in `Context.shrink`.

    The worker has only a copy of the engine client. This tells the driver's own, so that later splits start that small.
    """


def run_split(
    engines: EngineClient, folder: LoadFolder, generation: str, assignment: Assignment
) -> SplitDone | Error | OSError:
    """Have an engine load the split, make its files and rejects durable, and record the recovery point.

    A failure is returned and not raised, so that it reaches the driver as it is.
    """
    request = assignment.request
    try:
        answer = engines.call(request, assignment.prefer)
        output, began = answer.value, time.perf_counter()
        if isinstance(request.output, Destination):
            request.output.sync(engines.home.storage, output.data_files)
            request.output.spill.sync(engines.home.storage, output.work_segments)
        elif request.output:
            request.output.folder.sync(engines.home.storage, output.work_segments)
        if output.unsent:
            request.sink.keep(output.reject_files[-1], output.unsent)
        point = RecoveryPoint(
            index=request.index,
            pno=assignment.worker,
            pieces=tuple(output.pieces),
            data_files=tuple(output.data_files),
            reject_files=tuple(output.reject_files),
            waits=Waits(answer.waited, output.prepare_seconds, output.execute_seconds + time.perf_counter() - began),
            work_segments=tuple(output.work_segments),
            verdicts_digest=request.exclusions.digest if request.exclusions else "",
        )
        failpoints.reach("before-recovery-point")
        point = folder.create_point(generation, point)
        failpoints.reach("after-recovery-point")
    except (Error, OSError) as error:
        return error
    return SplitDone(point, answer.engine, engines.shrink)
