"""What the two strategies for tables of files share: row checks, taking old rows out, and the change to commit."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from bulkfence.errors import AccessFailed, WorkLost
from bulkfence.ledger.plans import LoadSpec
from bulkfence.ledger.tombstones import TombstoneChange
from bulkfence.ledger.work_documents import DataFile, Decision, MarkedFile, RowCounts, by_slot, vector_files
from bulkfence.load.plan.freshness import StalePlan, require_fresh
from bulkfence.load.replace import files_matching, foreign_among
from bulkfence.load.run.load_run import LoadRun, LoadStopped
from bulkfence.load.strategies.base import PendingChange, Strategy
from bulkfence.load.strategies.change_feed import FeedMaker
from bulkfence.load.strategies.row_count import count_rows
from bulkfence.load.strategies.stored import StoredState, StoredStateReader
from bulkfence.sizes import MIB, ceil_div
from bulkfence.tables.definition import Table
from bulkfence.tables.filters import Check, Filter
from bulkfence.tables.kept import own_checks
from bulkfence.tables.row_rules import RowRule
from bulkfence.targets.files import Change, FileSnapshot, FileTarget, files_digest
from bulkfence.targets.kept_constraints import text_to_store
from bulkfence.targets.retries import too_many_conflicts, tries
from bulkfence.work.keys.rewrite import RewriteFile, ScreenRewrites
from bulkfence.work.keys.take_out import TakeOutRows
from bulkfence.work.load.load_split import InputSchema
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.write.change_feed import ChangeFeed
from bulkfence.work.write.data_files import Destination
from bulkfence.work.write.file_writers import FileWriter
from bulkfence.work.write.partitions import fits_a_folder_name

_SMALL_BYTES = MIB
_MOST_SCREENED = 128


@dataclass
class FileChange(PendingChange[FileSnapshot]):
    run: LoadRun
    target: FileTarget
    stored: StoredState | None
    """The stored rows that the change was worked out from, if any."""
    counts: RowCounts
    added: Sequence[DataFile] = ()
    removed: Sequence[str] = ()
    foreign: Sequence[str] = ()
    copies: Mapping[str, Sequence[DataFile]] = field(default_factory=dict)
    tombstones: TombstoneChange | None = None
    marked: Mapping[str, MarkedFile] = field(default_factory=dict)
    feed_files: Sequence[DataFile] = ()

    def earlier_marks(self) -> dict[str, str]:
        urls, files = {*self.removed, *self.marked}, self.stored.related.own.files if self.stored else ()
        return {old.file.url: old.marks.identity for old in files if old.marks and old.file.url in urls}

    def snapshot(self) -> FileSnapshot:
        return self.target.snapshot()

    def still_holds(self, snapshot: FileSnapshot) -> bool:
        return self.stored is None or self.stored.holds_in(snapshot)

    def write(self, snapshot: FileSnapshot, head: int) -> bool:
        plan = self.run.plan
        change = Change(
            plan.generation,
            self.added,
            self.removed,
            replaces=plan.spec.replaces_all,
            head=head,
            widens=plan.table.pending is not None,
            constraints=text_to_store(snapshot, plan.table),
            marked=self.marked,
            feed_files=self.feed_files,
        )
        return snapshot.commit(change)

    def require_files(self) -> None:
        """No log lists them yet, so another tool's VACUUM may have deleted them."""
        generation = self.run.plan.generation
        self._require_in(self.target.data_folder(generation), [*self.added, *vector_files(self.marked.values())])
        if self.feed_files and (folder := self.target.feed_folder(generation)):
            self._require_in(folder, self.feed_files)

    def _require_in(self, folder: str, files: Sequence[DataFile]) -> None:
        if not files:
            return
        sizes = {file.url: file.size for file in self.run.folder.home.storage.at(folder).walk(folder, hidden=True)}
        if any(sizes.get(f"{folder}/{file.path}") != file.size for file in files):
            raise StalePlan


class FileStrategy(Strategy):
    def __init__(self, table: Table, target: FileTarget, spec: LoadSpec, started: datetime) -> None:
        super().__init__(table, target, spec, started)
        self._files = target
        writes_rows = spec.mode != "delete" and not spec.undoes
        rules = (*_folder_name_rules(table), *(target.row_rules() if writes_rows else ()))
        self._checked_table = replace(table, checks=(*(rule.condition for rule in rules), *table.checks))
        """The table with all the conditions that its rows have to meet."""
        self._checks: tuple[Check, ...] = ()
        self._replaced: Filter | None = None
        """Selects the stored rows that --replace-where, --replace-changed or an undo removes."""
        if self._checked_table.checks or spec.removed_rows:
            from bulkfence.tables.conditions import make_filter, row_check  # brings in DuckDB and sqlglot

            ruled = (
                dataclasses.replace(
                    row_check(table, rule.condition, started, rule.message), fault=rule.fault, fills=rule.fills
                )
                for rule in rules
            )
            own = own_checks(table, started)
            self._checks = (*ruled, *own, *self._replace_where_checks())
            if spec.removed_rows:
                self._replaced = make_filter(table, spec.removed_rows, started)

    def replaced_rows_digest(self) -> str:
        snapshot = self._files.snapshot()
        if self._replaced is None:
            return snapshot.all_rows_digest()
        return files_digest(files_matching(self.table, snapshot.files(), self._replaced))

    def _schema_for_rows(self) -> InputSchema:
        """Reads records straight into the table's columns."""
        columns = self.table.loaded_columns
        return self._input_schema(columns, checks=self._checks, partitioned_by=self.table.partitioned_by)

    @functools.cached_property
    def _writer(self) -> FileWriter:
        """Asked for once, so that all of the load's files have one layout whatever happens to the table meanwhile."""
        return self._files.writer()

    def _destination(self, run: LoadRun) -> Destination:
        folder = self._files.data_folder(run.plan.generation)
        return Destination(self.table, self._writer, folder, run.spill_folder, self.spec.dry_run)

    def _feed(self, run: LoadRun, stored: StoredState) -> ChangeFeed | None:
        """None unless the table has a change feed."""
        folder = self._files.feed_folder(run.plan.generation)
        if not stored.has_change_feed or folder is None or self.spec.dry_run:
            return None
        return ChangeFeed.beside(self._destination(run), folder)

    def _against_stored_rows(
        self, run: LoadRun, decide: Callable[[StoredState], FileChange], *, changes_rows: bool = False
    ) -> FileChange:
        """Work out a change from the stored rows as they are now. It holds for as long as they stay so."""
        reader = StoredStateReader(run.folder.home, run.plan, self._replaced, changes_rows)
        for _ in tries():
            snapshot = self._files.snapshot()
            require_fresh(run.plan, snapshot.history())
            stored = reader.read(snapshot)
            try:
                return decide(stored)
            except AccessFailed as error:
                # Another load, or a vacuum after it, may have deleted a file that was being read.
                if isinstance(error, WorkLost) or stored.holds_in(self._files.snapshot()):
                    raise
        raise too_many_conflicts(self.table)

    def _change_of(
        self,
        run: LoadRun,
        stored: StoredState,
        added: list[DataFile],
        counts: RowCounts,
        buckets: Sequence[Decision] = (),
    ) -> FileChange:
        """The change that adds these files, and takes out the stored rows that are replaced or that `buckets` name.

        `counts` is what the records do. The rows that are replaced are added to it.
        """
        taken_out = self._take_out_rows(run, stored, buckets)
        kept = [file for decision in taken_out.values() for file in decision.data_files]
        counts = sum((decision.counts for decision in taken_out.values()), counts)
        removed = [url for url, decision in taken_out.items() if decision.drops_file]
        foreign = foreign_among(run.engines, self.table, stored.unlisted)
        staying = set(foreign)
        unlisted = [TableFile(file) for file in stored.unlisted if file.url not in staying]
        removed += sorted(old.file.url for old in unlisted)
        counts += RowCounts(deleted=count_rows(run.engines, self.table, [*stored.listed, *unlisted]))
        change = FileChange(run, self._files, stored, counts, [*added, *kept], removed, foreign)
        change.marked = {url: decision.marked for url, decision in taken_out.items() if decision.marked}
        if feed := self._feed(run, stored):
            change.feed_files = FeedMaker(run, stored, self._destination(run), feed).of_load(added, buckets, taken_out)
        return change

    def _take_out_rows(self, run: LoadRun, stored: StoredState, buckets: Sequence[Decision]) -> dict[str, Decision]:
        """By URL, what becomes of each stored file that may lose rows."""
        if self.spec.dry_run:  # it only has to count the rows that are replaced
            buckets = ()
        removed_rows = by_slot(decision.removed_rows for decision in buckets)
        updated_rows = by_slot(decision.updated_rows for decision in buckets)
        own, destination, digest = stored.related.own, self._destination(run), stored.related_files_digest
        replaced = files_matching(self.table, own.files, self._replaced) if self._replaced else []
        replaced_urls, feed = {old.file.url for old in replaced}, self._feed(run, stored)
        rewrites = [
            RewriteFile(
                index,
                dataclasses.replace(own, files=[old]),
                run.staging_folder,
                removed_rows.get(index, []),
                destination,
            )
            for index, old in enumerate(own.files)
            if index in removed_rows or old.file.url in replaced_urls
        ]
        decisions = _settled_together(run, rewrites)
        left = [rewrite for rewrite in rewrites if rewrite.number not in decisions]
        requests = {
            f"{digest}-rewrite-{rewrite.number}": TakeOutRows(
                rewrite, stored.marks_rows, feed, updated_rows.get(rewrite.number, [])
            )
            for rewrite in left
        }
        decisions.update(
            zip((rewrite.number for rewrite in left), run.decide(requests, destination, feed), strict=True)
        )
        return {own.files[index].file.url: decisions[index] for index in sorted(decisions)}

    def _require_no_orphans(self, run: LoadRun, stored: StoredState, change: FileChange) -> None:
        if not self.spec.dry_run:
            folder = self._destination(run).folder
            stored.require_no_orphans(run.engines, folder, change.added, change.removed, change.marked)


def _settled_together(run: LoadRun, rewrites: Sequence[RewriteFile]) -> dict[int, Decision]:
    """By number, what becomes of the small files that need no rewrite. Nothing is written, so nothing has to be stored."""
    small = [one for one in rewrites if not one.removed_rows and one.stored.files[0].file.size < _SMALL_BYTES]
    if len(small) <= run.engines.engine_count + 1:
        return {}
    size = min(ceil_div(len(small), max(run.engines.engine_count, 1)), _MOST_SCREENED)
    settled: dict[int, Decision] = {}
    requests = [ScreenRewrites(small[at : at + size]) for at in range(0, len(small), size)]
    for request, decisions in zip(requests, run.engines.call_all(requests), strict=True):
        settled |= {one.number: found for one, found in zip(request.rewrites, decisions, strict=True) if found}
        if not run.progress.should_continue():
            raise LoadStopped
    return settled


def _folder_name_rules(table: Table) -> list[RowRule]:
    """An external table's partition values are in the names of folders."""
    return [
        RowRule(condition, f"The value of {column.name} is too long for a folder's name")
        for column in (table.partition_columns if table.is_external else ())
        if (condition := fits_a_folder_name(column))
    ]
