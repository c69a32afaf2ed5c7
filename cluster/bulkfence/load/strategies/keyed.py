"""What a load does between its first reading and its commit, when stored rows or other records bear on it."""

import functools
import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace

from bulkfence import failpoints
from bulkfence.engines.client import EngineClient
from bulkfence.formats.source import Piece
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.records import DataFile, Decision, Plan, RecoveryPoint, Segment
from bulkfence.load.run.workers import POLL_SECONDS
from bulkfence.load.strategies.method import Method
from bulkfence.scan.plan import Relation, prune
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Table
from bulkfence.targets import open_target
from bulkfence.targets.base import Decided, Snapshot, Stopped
from bulkfence.work.keys.checker import RelatedRows
from bulkfence.work.keys.decide import DecideBucket, FindOrphan, RewriteFile, bucket_bytes
from bulkfence.work.keys.staging import SHARDS, Staging
from bulkfence.work.load.exclusions import SplitExclusions
from bulkfence.work.load.load_split import LoadSplit
from bulkfence.work.load.reject_files import RejectSink
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.request import Context, Request
from bulkfence.work.write.data_files import BATCHES_SORTED_TOGETHER, Destination
from bulkfence.work.write.regroup import RegroupSpill

_LEAST_BUCKET_BYTES = 4 << 20


def related_rows(home: Home, plan: Plan, method: Method, snapshot: Snapshot) -> RelatedRows:
    table, catalog = plan.table, Catalog(home)

    def stored(other: Table) -> StoredRows:
        return own if other.name == table.name else StoredRows(other, open_target(home, other).snapshot().files())

    changes_rows = bool(method.dml and method.dml.changes_rows)
    reads_own = not plan.spec.replaces_all and bool(table.keys or method.replaced)
    own = StoredRows(table, snapshot.files() if reads_own else [], method.replaced)
    parents = {each.table: stored(catalog.get(each.table)) for each in table.references if each.table != table.name}
    children = catalog.referring_to(table) if changes_rows or plan.spec.mode == "replace" else []
    return RelatedRows(own, parents, [(stored(child), reference) for child, reference in children])


def digest_of(related: RelatedRows) -> str:
    """Decisions hold for as long as this stays the same."""
    tables = [related.own, *related.parents.values(), *(child for child, _ in related.children)]
    listing = [(each.file.url, each.file.stamp) for rows in tables for each in rows.files]
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:16]


class Decider:
    def __init__(
        self, engines: EngineClient, folder: LoadFolder, plan: Plan, method: Method, staging: Staging,
        destination: Destination, should_continue: Callable[[], bool],
    ) -> None:  # fmt: skip
        self._engines, self._folder, self._plan, self._method = engines, folder, plan, method
        self._staging, self._destination, self._go_on = staging, destination, should_continue

    def decide(self, related: RelatedRows, points: list[RecoveryPoint]) -> Decided:
        basis, own, decided = digest_of(related), related.own, Decided(defaultdict(list), [], [])
        removed_rows: dict[int, list[Segment]] = defaultdict(list)
        for decision in self._run(self._buckets(basis, related, points) if self._method.reads_twice else {}):
            decided.data_files += decision.data_files
            for segments, by_key in ((decision.verdicts, decided.verdicts), (decision.removed_rows, removed_rows)):
                for segment in segments:
                    by_key[segment.key].append(segment)
        relation = Relation(own.table, own.table.parse_options, list(own.files), trusted=True)
        replaced = {each.file.url for each in prune(relation, own.without)} if own.without else set()
        touched = [index for index, each in enumerate(own.files) if index in removed_rows or each.file.url in replaced]
        rewrites = {
            f"{basis}-file-{index}": RewriteFile(
                index,
                replace(own, files=[own.files[index]]),
                self._staging.folder,
                removed_rows[index],
                self._destination,
            )
            for index in ([] if self._plan.spec.dry_run else touched)
        }
        for index, decision in zip(touched, self._run(rewrites), strict=False):
            decided.data_files += decision.data_files
            decided.removed += [own.files[index].file.url] * decision.drops_file
        return decided

    def gather(self, points: list[RecoveryPoint]) -> list[DataFile]:
        """The files for the rows that these splits put on shelves."""
        segments = [each for point in points for each in point.staged]
        if not segments:
            return []
        sizes = Counter[int]()
        for each in segments:
            sizes[each.key] += each.end - each.start
        share = max(sizes.total() // (4 * self._engines.engines), _LEAST_BUCKET_BYTES)
        room, bucket_of, number, held = min(BATCHES_SORTED_TOGETHER * self._batch_bytes(), share), {}, 0, 0
        for shelf, size in sorted(sizes.items()):
            if held + size > room:
                number, held = number + 1, 0
            bucket_of[shelf], held = number, held + size
        buckets: dict[int, list[Segment]] = defaultdict(list)
        for each in segments:
            buckets[bucket_of[each.key]].append(each)
        requests = {
            f"shelves-{hashlib.sha256(repr(members).encode()).hexdigest()[:24]}": RegroupSpill(
                number, members, self._destination
            )
            for number, members in buckets.items()
        }
        return [file for decision in self._run(requests) for file in decision.data_files]

    def require_no_orphans(self, related: RelatedRows, added: Iterable[DataFile], removed: list[str]) -> None:
        """A replace takes rows away wholesale, so no record can be blamed: the load fails instead."""
        new = [
            TableFile(FileInfo(f"{self._destination.folder}/{each.path}", each.size, ""), each.partition)
            for each in added
        ]
        gone = set(removed)
        after = StoredRows(related.table, [*(each for each in related.own.files if each.file.url not in gone), *new])
        checks = (FindOrphan(after if child is related.own else child, each, after) for child, each in related.children)
        list(self._engines.call_all(checks))

    def _buckets(self, basis: str, related: RelatedRows, points: list[RecoveryPoint]) -> dict[str, DecideBucket]:
        size = sum(each.end - each.start for point in points for each in point.staged)
        room = bucket_bytes(self._staging, self._batch_bytes())
        engines = min(self._engines.engines, size // _LEAST_BUCKET_BYTES + 1)
        count = min(-(-size // (room * engines)) * engines, SHARDS) if self._staging.is_divisible else min(size, 1)
        messages, bases = [check.message for check in self._method.checks], split_bases(points)
        buckets = {}
        for number in range(count):
            shards = range(number * SHARDS // count, (number + 1) * SHARDS // count)
            splits = [
                (base, [each for each in point.staged if each.key in shards])
                for base, point in zip(bases, points, strict=True)
            ]
            request = DecideBucket(number, self._staging, splits, related, messages, self._destination)
            buckets[f"{basis}-keys-{number}-of-{count}"] = request
        return buckets

    def _batch_bytes(self) -> int:
        return Context(self._folder.home.storage, memory=self._engines.engine_memory).batch_bytes

    def _run(self, requests: Mapping[str, Request[Decision]]) -> list[Decision]:
        storage = self._folder.home.storage

        def decide(request: Request[Decision]) -> Decision:
            decision = self._engines.call(request).value
            self._destination.sync(storage, decision.data_files)
            self._staging.folder.sync(storage, (*decision.verdicts, *decision.removed_rows))
            failpoints.reach("before-decision")
            return decision

        threads = ThreadPoolExecutor(self._engines.engines + 1)
        try:
            futures = [
                threads.submit(self._folder.decided, self._plan.generation, name, functools.partial(decide, request))
                for name, request in requests.items()
            ]
            while wait(futures, POLL_SECONDS, FIRST_EXCEPTION).not_done:
                for future in futures:
                    if future.done():
                        future.result()
                if not self._go_on():
                    raise Stopped
            failpoints.reach("after-decisions")
            return [future.result() for future in futures]
        finally:
            threads.shutdown(cancel_futures=True)


def split_bases(points: list[RecoveryPoint]) -> list[int]:
    """How many of the load's records precede each split."""
    return list(itertools.accumulate((point.records for point in points), initial=0))[:-1]


def second_reading(
    plan: Plan, method: Method, staging: Staging, destination: Destination, sink: RejectSink,
    points: list[RecoveryPoint], decided: Decided,
) -> list[LoadSplit | RecoveryPoint]:  # fmt: skip
    """For each split, the reading that carries out its verdicts, or its first point if that already says it all."""
    readings: list[LoadSplit | RecoveryPoint] = []
    for position, (point, base) in enumerate(zip(points, split_bases(points), strict=True)):
        segments = decided.verdicts.get(position, [])
        if method.has_statements and not segments:
            readings.append(point)
            continue
        pieces = [
            (
                each.source,
                plan.sources[each.source],
                Piece(each.extent.start, None if each.extent.is_last else each.extent.end),
            )
            for each in point.pieces
        ]
        digest = hashlib.sha256(repr(sorted(each.checksum for each in segments)).encode()).hexdigest()[:24]
        exclusions = SplitExclusions(
            staging.folder, segments, base, [each.extent.records for each in point.pieces], digest
        )
        readings.append(
            LoadSplit(
                point.index,
                pieces,
                method.input_schema,
                None if method.has_statements else destination,
                sink,
                exclusions,
            )
        )
    return readings
