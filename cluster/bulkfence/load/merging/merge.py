"""Writes some of a table's files anew, in one commit that changes no row.

A merge has a folder, a journal and a commit as a load does, so that it is fenced and swept in the same way. It is never
resumed: one that fails gives itself up, and one that is killed is given up by the next, or by `clean`.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from bulkfence.engines.client import EngineClient, Pool
from bulkfence.errors import AccessFailed, Error, Refused, Stopped, TableChanged
from bulkfence.ledger.home import Home, new_id
from bulkfence.ledger.journal import Superseded
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.plans import LoadSpec
from bulkfence.ledger.reports import Optimized, Report
from bulkfence.ledger.work_documents import DataFile, Decision
from bulkfence.load import unfinished
from bulkfence.load.cleanup import abort, end, give_up_dead_merges
from bulkfence.load.commit import commit
from bulkfence.load.job.limit import RejectLimit
from bulkfence.load.merging.change import MergeChange, Merged
from bulkfence.load.merging.policies import MOST_FILES_IN_A_GROUP, Policy
from bulkfence.load.merging.spared import spared_files
from bulkfence.load.plan.freshness import StalePlan
from bulkfence.load.planning import blank_plan
from bulkfence.load.report.status import status
from bulkfence.load.run.load_run import LoadRun, LoadStopped
from bulkfence.load.run.progress import Progress
from bulkfence.load.run.watch import Watch
from bulkfence.tables.definition import Table
from bulkfence.targets import open_file_target
from bulkfence.targets.announcements import current_table
from bulkfence.targets.retries import too_many_conflicts, tries
from bulkfence.work.keys.merge import MergeFiles, ScreenFiles
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.write.data_files import Destination

_MOST_REDOS = 3
"""After that, what still holds is committed, so that busy writers cannot keep a merge from ending."""
_Group = tuple[Hashable | None, list[TableFile]]
"""Files to be merged, with their partition."""


def merge_files(
    home: Home,
    pool: Callable[[], Pool],
    table: Table,
    policy: Policy,
    *,
    dry_run: bool = False,
    watch: Watch | None = None,
) -> Optimized:
    """Write anew the files that the policy picks, without their marked rows. `pool` is called only if it picks any."""
    if table.is_database:
        raise Refused(f"Table {table.name} has no files to merge: that upkeep is its server's job, as with VACUUM.")
    for _ in range(_MOST_REDOS if policy.is_thorough else 0):
        with suppress(TableChanged):  # its columns are no longer those that the new files have
            return _Merger(home, pool, table, policy, watch or Watch(), dry_run=dry_run).run()
        table = current_table(home, table.name)
    return _Merger(home, pool, table, policy, watch or Watch(), dry_run=dry_run).run()


class _Merger:
    def __init__(
        self, home: Home, pool: Callable[[], Pool], table: Table, policy: Policy, watch: Watch, *, dry_run: bool
    ) -> None:
        self._home, self._pool, self._table, self._policy, self._watch = home, pool, table, policy, watch
        self._is_dry, self._target = dry_run, open_file_target(home, table)
        self._target.require_writable()
        # First, so that the commit fails if the files are grouped by a later partitioning than they are written in.
        self._writer = self._target.writer()
        self._read_table()
        spec, name = LoadSpec(merges=policy.kind), f"{new_id()}-{policy.kind}"
        plan = blank_plan(table, self._target.location, spec, name, datetime.now(UTC))
        self._plan = replace(
            plan, head=self._snapshot.history().head, marker=unfinished.new_marker(table, (), spec, ())
        )
        self._folder, self._data_folder = LoadFolder(home, name), self._target.data_folder(plan.generation)
        self._load_run: LoadRun | None = None
        """None until there is something to write, so that a merge with nothing to do stores nothing."""
        self._merged: list[tuple[Hashable | None, Merged]] = []
        self._screened: set[str] = set()
        self._left: dict[str, str] = {}
        self._numbers = itertools.count()

    def run(self) -> Optimized:
        if not self._is_dry:
            give_up_dead_merges(self._home)
        try:
            self._merge_and_commit()
        except BaseException as error:
            if not (self._load_run and self._has_committed_after_all() and isinstance(error, Exception)):
                raise self._explained(error) from error.__cause__
        files, merged = self._files, [part for _, part in self._merged]
        old, new = (
            [stored.file for part in merged for stored in part.old],
            [file for part in merged for file in part.new],
        )
        size = sum(stored.file.size for stored in files)
        return Optimized(
            table=self._table.name,
            files_before=len(files),
            bytes_before=size,
            files_after=len(files) - len(old) + len(new),
            bytes_after=size - sum(file.size for file in old) + sum(file.size for file in new),
            files_rewritten=len(old),
            left_alone=self._left,
            dry_run=self._is_dry,
        )

    def _merge_and_commit(self) -> None:
        for attempt, _ in enumerate(tries()):
            if attempt:
                self._catch_up()
            if attempt <= (_MOST_REDOS if self._policy.is_thorough else 0):
                try:
                    self._merge()
                except AccessFailed:
                    # Another writer, or a vacuum after it, may have deleted a file that was being read.
                    now = {stored.identity for stored in self._target.snapshot().files()}
                    if now.issuperset(self._identities):
                        raise
                    continue
            else:
                for _, group in self._groups():
                    self._left |= {stored.file.url: f"Others kept changing {stored.file.url}." for stored in group}
            if self._load_run is None or self._commit(self._load_run):
                return
        raise too_many_conflicts(self._table)

    def _read_table(self) -> None:
        self._snapshot = self._target.snapshot()
        self._files = self._snapshot.files()

    def _catch_up(self) -> None:
        """Go on from the table's latest version, with the work that still holds."""
        self._read_table()
        identities = self._identities
        self._merged = [(partition, part) for partition, part in self._merged if not part.is_outdated(identities)]

    @property
    def _identities(self) -> set[tuple[str, ...]]:
        return {stored.identity for stored in self._files}

    def _merge(self) -> None:
        """A group has a bounded number of files, so many small ones take several rounds."""
        while groups := self._screened_groups():
            earlier = self._by_new_url()
            inputs = (earlier.get(stored.file.url) for _, group in groups for stored in group)
            used = {id(part) for part in inputs}
            made = [
                (partition, Merged.of(group, decision, earlier))
                for (partition, group), decision in zip(groups, self._write(groups), strict=True)
            ]
            self._merged = [*(entry for entry in self._merged if id(entry[1]) not in used), *made]
            if not self._policy.is_thorough:
                return

    def _by_new_url(self) -> dict[str, Merged]:
        return {f"{self._data_folder}/{file.path}": part for _, part in self._merged for file in part.new}

    def _groups(self) -> list[_Group]:
        """What the policy makes of the table's files as they would be with the work so far."""
        passed = {stored.file.url for _, part in self._merged for stored in part.old} | self._left.keys()
        by_partition: dict[Hashable | None, list[TableFile]] = defaultdict(list)
        for partition, part in self._merged:
            if partition is not None and part.new:
                by_partition[partition].append(part.as_table_file(self._data_folder))
        for stored in self._files:
            if stored.file.url not in passed:
                by_partition[self._snapshot.partition_of(stored)].append(stored)
        loners = [(None, [stored]) for stored in by_partition.pop(None, ())]
        groups = (
            (partition, group)
            for partition, files in (*by_partition.items(), *loners)
            for group in self._policy.groups(files)
        )
        return list(itertools.islice(groups, self._policy.most_groups))

    def _screened_groups(self) -> list[_Group]:
        """The groups, once the files that would lose something are left out."""
        self._screened.update(self._by_new_url())
        while True:
            groups = self._groups()
            unseen = [stored for _, group in groups for stored in group if stored.file.url not in self._screened]
            if not unseen:
                return groups
            if self._table.is_external:
                self._left |= spared_files(self._home, self._table, [stored.file.url for stored in unseen])
            size = min(len(unseen) // max(self._engines.engine_count, 1) + 1, MOST_FILES_IN_A_GROUP)
            parts = (StoredRows(self._table, unseen[at : at + size]) for at in range(0, len(unseen), size))
            for obstacles in self._engines.call_all(map(ScreenFiles, parts)):
                self._left |= obstacles
                if self._watch.stop.is_set():
                    raise LoadStopped
            self._screened.update(stored.file.url for stored in unseen)

    def _write(self, groups: list[_Group]) -> list[Decision]:
        named = {f"merged-{next(self._numbers):06}": group for group in groups}
        if self._is_dry:
            return [_estimate(name, files) for name, (_, files) in named.items()]
        run = self._load_run = self._load_run or self._begin()
        destination = Destination(self._table, self._writer, self._data_folder, run.spill_folder)
        requests = {
            name: MergeFiles(name, StoredRows(self._table, files), destination, partition is not None)
            for name, (partition, files) in named.items()
        }
        return run.decide(requests, destination, phase="merging files")

    def _begin(self) -> LoadRun:
        journal = unfinished.begin(self._folder, self._plan)

        def go_on(_: Report) -> bool:
            journal.beat()
            return journal.may_go_on() and not self._watch.stop.is_set()

        return LoadRun(
            self._plan, journal, self._engines, Progress(self._plan, (), RejectLimit(None), go_on), self._watch
        )

    def _commit(self, run: LoadRun) -> bool:
        """False if another writer has changed a file that was merged."""
        report: Report | None = run.progress.report("aborted")
        if self._merged:
            change = MergeChange(run, self._target, [part for _, part in self._merged])
            report = commit(run, change, run.progress.report("committed"), {})
        if report:
            with suppress(OSError, Superseded):  # the commit stands even if the journal cannot say so
                end(run.journal, self._plan, report, run.manifest, self._target)
        return report is not None

    def _has_committed_after_all(self) -> bool:
        """Give the merge up, unless its commit turns out to have been written."""
        with suppress(Error, OSError):
            abort(self._folder)
        with suppress(Error, OSError):
            return status(self._folder).state == "committed"
        return False

    def _explained(self, error: BaseException) -> BaseException:
        doing = f"Merging the files of {self._table.name}"
        if isinstance(error, LoadStopped | Superseded):
            return Stopped(f"{doing} was stopped, and the table is as it was.")
        if isinstance(error, StalePlan):
            return Error(
                f"{doing} failed, because another program deleted the new files before they were committed. Run it again."
            )
        return error

    @functools.cached_property
    def _engines(self) -> EngineClient:
        return self._pool().client([self._home.url, self._data_folder], self._table.parse_options)


def _estimate(name: str, files: list[TableFile]) -> Decision:
    """What a dry run takes a group to come to."""
    rows = tuple(stored.live_rows or 0 for stored in files)
    return Decision(data_files=(DataFile(name, sum(stored.file.size for stored in files), sum(rows)),), rows_read=rows)
