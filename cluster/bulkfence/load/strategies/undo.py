"""An undo of a load into files. It reads no source: the plan says which data files or rows go, and which come back."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bulkfence.ledger.plans import Undo
from bulkfence.ledger.work_documents import DataFile, RowCounts
from bulkfence.load.plan.freshness import StalePlan
from bulkfence.load.run.load_run import LoadRun
from bulkfence.load.run.reads import FirstRead
from bulkfence.load.strategies.append import AppendStrategy
from bulkfence.load.strategies.files import FileChange
from bulkfence.load.strategies.stored import StoredState
from bulkfence.work.keys.clashes import FindClash
from bulkfence.work.keys.orphans import FindOrphan
from bulkfence.work.keys.rewrite import RewriteFile
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.request import Request


class UndoStrategy(AppendStrategy):
    @contextmanager
    def _prepare(self, run: LoadRun, first_read: FirstRead) -> Iterator[FileChange]:
        assert run.plan.undo is not None
        by_files = functools.partial(self._swap_files, run, run.plan.undo)
        yield self._against_stored_rows(run, functools.partial(self._remove_rows, run) if self._replaced else by_files)

    def _remove_rows(self, run: LoadRun, stored: StoredState) -> FileChange:
        change = self._change_of(run, stored, [], RowCounts(), removed_rows={})
        if not self.spec.dry_run:
            stored.require_no_orphans(run.engines, self._destination(run).folder, change.added, change.removed)
        return change

    def _swap_files(self, run: LoadRun, undo: Undo, stored: StoredState) -> FileChange:
        now, dropped, restored = stored.related.own.files, set(undo.dropped), set(undo.restored)
        kept = [file for file in now if file.file.url not in dropped]
        before = (self._files.files_before(undo.version) or []) if restored and undo.version is not None else []
        back = sorted((file for file in before if file.file.url in restored), key=lambda file: file.file.url)
        if len(now) - len(kept) != len(dropped) or len(back) != len(restored):
            raise StalePlan

        older = {file.file.url for file in before}
        since = StoredRows(self.table, [file for file in kept if file.file.url not in older])
        self._require_keys_hold(
            run, stored, StoredRows(self.table, back), since, StoredRows(self.table, [*kept, *back])
        )
        copies = self._copies_of(run, back)
        added = [file for files in copies.values() for file in files]
        return FileChange(run, self._files, stored, RowCounts(*undo.rows), added, undo.dropped, copies=copies)

    def _copies_of(self, run: LoadRun, old: list[TableFile]) -> dict[str, tuple[DataFile, ...]]:
        """Write old files anew. Listed again as they are, they could be deleted when the versions that removed them expire."""
        if self.spec.dry_run:
            return {}
        destination = self._destination(run)
        requests = {
            f"copy-{number}": RewriteFile(number, StoredRows(self.table, [file]), run.staging_folder, [], destination)
            for number, file in enumerate(old)
        }
        decisions = run.decide(requests, destination)
        return {file.file.url: decision.data_files for file, decision in zip(old, decisions, strict=True)}

    def _require_keys_hold(
        self, run: LoadRun, stored: StoredState, back: StoredRows, since: StoredRows, after: StoredRows
    ) -> None:
        """The rows that come back must get on with those that came `since`, and no child may lose its parent."""
        related = stored.related
        searches: list[Request[Any]] = [
            FindOrphan(after if child is related.own else child, reference, after)
            for child, reference in related.children
        ]
        if back.files:
            searches += [FindClash(back, key, since) for key in self.table.keys if since.files]
            parents = ((key, related.parents.get(key.table)) for key in self.table.references)
            searches += [FindOrphan(back, key, parent) for key, parent in parents if parent]
        list(run.engines.call_all(searches))  # each raises if it finds one
