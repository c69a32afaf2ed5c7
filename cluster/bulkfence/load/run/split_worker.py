"""A loader partition: the Ray task that takes one split as far as its recovery point."""

import time

import ray

from bulkfence import failpoints
from bulkfence.engines.client import EngineClient
from bulkfence.errors import Error
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.records import RecoveryPoint, Waits
from bulkfence.work.load.load_split import LoadSplit
from bulkfence.work.write.data_files import Destination


def _run_split(
    engines: EngineClient, folder: LoadFolder, generation: str, pno: int, request: LoadSplit, prefer: str | None
) -> tuple[RecoveryPoint, str, int] | Error | OSError:
    """Returns the point, the engine that served and the caller's `shrink`. A failure is returned too."""
    try:
        answer = engines.call(request, prefer)
        output, began = answer.value, time.perf_counter()
        if isinstance(request.output, Destination):
            request.output.sync(engines.home.storage, output.data_files)
            request.output.spill.sync(engines.home.storage, output.staged)
        elif request.output:
            request.output.folder.sync(engines.home.storage, output.staged)
        if output.unsent:
            request.sink.keep(output.reject_files[-1], output.unsent)
        waits = Waits(answer.waited, output.prepare_seconds, output.execute_seconds + time.perf_counter() - began)
        point = RecoveryPoint(
            request.index,
            pno,
            tuple(output.pieces),
            tuple(output.data_files),
            tuple(output.reject_files),
            waits,
            tuple(output.staged),
            request.exclusions.digest if request.exclusions else "",
        )
        failpoints.reach("before-recovery-point")
        point = folder.create_point(generation, point)
        failpoints.reach("after-recovery-point")
    except (Error, OSError) as error:
        return error
    return point, answer.engine, engines.shrink


# It mostly waits, so it holds no CPU. The driver runs it again if it dies, and counts how often.
run_split = ray.remote(num_cpus=0, max_retries=0)(_run_split)
