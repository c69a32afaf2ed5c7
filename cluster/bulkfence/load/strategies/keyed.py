"""A load into files where a record's fate depends on other records or on stored rows.

The first read stages each record's keys, or for statements its fields, in shards by the hash of the key. Engines check
the shards in buckets, and give a verdict on each record that does not simply land. The second read applies those.
Plain inserts get their rows from the second read. Statements make theirs in the buckets.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from bulkfence.dml.compiled import CompiledDml
from bulkfence.dml.source_fields import SourceFields
from bulkfence.ledger.work_documents import RecoveryPoint, RowCounts, by_slot
from bulkfence.load.plan.inspection import SourceNeeds
from bulkfence.load.run.load_run import LoadRun
from bulkfence.load.run.reads import FirstRead, SecondRead, records_before
from bulkfence.load.strategies.base import Prepare
from bulkfence.load.strategies.files import FileChange, FileStrategy
from bulkfence.load.strategies.stored import StoredState
from bulkfence.load.strategies.tombstones import TombstoneKeeper
from bulkfence.load.strategies.written import LEAST_BUCKET_BYTES, written_files
from bulkfence.sizes import ceil_div
from bulkfence.work.keys.decide import DecideBucket, bucket_bytes
from bulkfence.work.keys.staging import SHARDS, KeyedStaging
from bulkfence.work.keys.tombstones import StoredTombstones
from bulkfence.work.load.load_split import InputSchema


class KeyedStrategy(FileStrategy):
    def source_needs(self) -> SourceNeeds:
        return SourceNeeds.of(self._schema(self._compile(SourceFields.fewest(self.table, self.spec))))

    def set_up(self, run: LoadRun) -> Prepare:
        self._files.expect_reading()
        dml = self._compile(SourceFields.of(run.plan))
        staging = KeyedStaging(run.staging_folder, self._checked_table, dml)
        return functools.partial(self._prepare, run, staging, FirstRead(run, self._schema(dml), staging))

    @contextmanager
    def _prepare(self, run: LoadRun, staging: KeyedStaging, first_read: FirstRead) -> Iterator[FileChange]:
        decide = functools.partial(self._decide, run, staging, first_read.finish())
        yield self._against_stored_rows(run, decide, changes_rows=bool(staging.dml and staging.dml.changes_rows))

    def _decide(
        self, run: LoadRun, staging: KeyedStaging, first_points: list[RecoveryPoint], stored: StoredState
    ) -> FileChange:
        destination, schema = self._destination(run), self._schema(staging.dml)
        keeper = None
        if stored.tombstones:
            keeper = TombstoneKeeper(run, destination, self._files.location, stored.tombstones)
        buckets = self._buckets(run, staging, first_points, stored, keeper.stored() if keeper else None)
        decisions = run.decide(buckets, destination, self._feed(run, stored), phase="checking keys")
        verdicts = by_slot(decision.verdicts for decision in decisions)
        if staging.dml:
            SecondRead(run, schema, first_points, verdicts, output=None).finish()
            added = [file for decision in decisions for file in decision.data_files]
            counts = sum((decision.counts for decision in decisions), RowCounts())
        else:
            points = SecondRead(run, schema, first_points, verdicts, output=destination).finish()
            added = written_files(run, points, destination)
            counts = RowCounts(inserted=run.progress.report("running").affected)
        change = self._change_of(run, stored, added, counts, decisions)
        if keeper:
            change.tombstones = keeper.change([written for decision in decisions for written in decision.tombstones])
        if self.spec.removes_in_bulk:
            self._require_no_orphans(run, stored, change)
        return change

    def _buckets(
        self,
        run: LoadRun,
        staging: KeyedStaging,
        points: list[RecoveryPoint],
        stored: StoredState,
        tombstones: StoredTombstones | None,
    ) -> dict[str, DecideBucket]:
        """The requests that check the staged records, each under the name that its decision is stored by."""
        destination = self._destination(run)
        count, bases = _bucket_count(run, staging, points), records_before(points)
        may_change_rows = staging.dml and staging.dml.changes_rows and stored.related.own.files
        buckets, feed = {}, self._feed(run, stored) if may_change_rows else None
        for number in range(count):
            shards = range(number * SHARDS // count, (number + 1) * SHARDS // count)
            splits = [
                (base, [segment for segment in point.work_segments if segment.slot in shards])
                for base, point in zip(bases, points, strict=True)
            ]
            request = DecideBucket(number, staging, splits, stored.related, self._checks, destination, tombstones, feed)
            buckets[f"{stored.related_files_digest}-bucket-{number}-of-{count}"] = request
        return buckets

    def _compile(self, fields: SourceFields) -> CompiledDml | None:
        """None for plain inserts."""
        if not self.spec.has_statements:
            return None
        from bulkfence.dml.compiler import compile_dml  # brings in DuckDB and sqlglot

        return compile_dml(self._checked_table, self.spec, fields, self.started)

    def _schema(self, dml: CompiledDml | None) -> InputSchema:
        return self._schema_for_statements(dml.fields) if dml else self._schema_for_rows()


def _bucket_count(run: LoadRun, staging: KeyedStaging, points: list[RecoveryPoint]) -> int:
    """Enough that each fits an engine, and a multiple of the engines that are worth using."""
    size = sum(segment.end - segment.start for point in points for segment in point.work_segments)
    if size == 0:
        return 0
    if not staging.is_divisible:
        return 1
    engine_count = min(run.engines.engine_count, size // LEAST_BUCKET_BYTES + 1)
    per_engine = ceil_div(size, bucket_bytes(staging, run.batch_bytes) * engine_count)
    return min(per_engine * engine_count, SHARDS)
