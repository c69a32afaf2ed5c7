"""The data files that a read has written, and those that are still to be made from its spill."""

import hashlib
from collections import Counter, defaultdict

import msgspec

from bulkfence.errors import Error
from bulkfence.ledger.work_documents import DataFile, RecoveryPoint, Segment
from bulkfence.load.run.load_run import LoadRun
from bulkfence.sizes import MIB
from bulkfence.work.write.data_files import BATCHES_SORTED_TOGETHER, Destination
from bulkfence.work.write.regroup import RegroupSpill

LEAST_BUCKET_BYTES = 4 * MIB
"""Less is not worth a request of its own."""
_BUCKETS_PER_ENGINE = 4


def written_files(run: LoadRun, points: list[RecoveryPoint], destination: Destination) -> list[DataFile]:
    """The files that hold all the rows of these splits."""
    files = [file for point in points for file in point.data_files]
    if spilled := [segment for point in points for segment in point.work_segments]:
        files += _regrouped(run, spilled, destination)
    plan = run.plan
    if not plan.spec.dry_run and sum(file.rows for file in files) != run.progress.report("running").affected:
        raise Error(f"The files of load {plan.load_id} do not add up to its records, which is a fault in bulkfence.")
    return files


def _regrouped(run: LoadRun, spilled: list[Segment], destination: Destination) -> list[DataFile]:
    """Write the rows that splits set aside, so that a partition gets one file from all of them."""
    requests = {}
    for number, segments in _buckets(run, spilled).items():
        name = f"spill-{hashlib.sha256(msgspec.json.encode(segments)).hexdigest()[:24]}"
        requests[name] = RegroupSpill(number, segments, destination)
    return [file for decision in run.decide(requests, destination) for file in decision.data_files]


def _buckets(run: LoadRun, spilled: list[Segment]) -> dict[int, list[Segment]]:
    """Share the segments out in portions that an engine can sort. Those of one slot stay together."""
    sizes = Counter[int]()
    for segment in spilled:
        sizes[segment.slot] += segment.end - segment.start
    fair_share = max(sizes.total() // (_BUCKETS_PER_ENGINE * run.engines.engine_count), LEAST_BUCKET_BYTES)
    room = min(BATCHES_SORTED_TOGETHER * run.batch_bytes, fair_share)
    bucket_of, number, held = {}, 0, 0
    for slot, size in sorted(sizes.items()):
        if held + size > room:
            number, held = number + 1, 0
        bucket_of[slot], held = number, held + size
    buckets: dict[int, list[Segment]] = defaultdict(list)
    for segment in spilled:
        buckets[bucket_of[segment.slot]].append(segment)
    return buckets
