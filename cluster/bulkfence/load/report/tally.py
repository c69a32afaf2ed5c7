"""A load's report, added up from the recovery points that count."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from msgspec.structs import replace

from bulkfence.formats.source import MOST_LEFT_OUT
from bulkfence.ledger.file_records import FileRecord, FileReport, file_report
from bulkfence.ledger.plans import Plan
from bulkfence.ledger.reports import PartitionStats, Report, SpellingUsed
from bulkfence.ledger.states import State, has_ended
from bulkfence.ledger.work_documents import RecoveryPoint
from bulkfence.load.feeds.recording import records_as_read
from bulkfence.load.job.limit import HOPELESS_GOOD, HOPELESS_RECORDS
from bulkfence.load.plan.chain import Chain
from bulkfence.load.plan.new_fields import cannot_be_named, has_no_column, has_too_many, unforeseen
from bulkfence.load.report.currencies import Currencies
from bulkfence.tables.widening import pending_additions


@dataclass(slots=True)
class SourceCounts:
    records: int = 0
    rejects: int = 0
    is_whole: bool = False


class Tally:
    def __init__(self, plan: Plan, points: Iterable[RecoveryPoint]) -> None:
        self.chain = Chain(plan.sources, plan.split_size, plan.split_files)
        self._plan = plan
        self._workers: dict[int, PartitionStats] = {}
        self._done = [0] * len(plan.sources)
        self.by_source = [SourceCounts() for _ in plan.sources]
        self.faults: dict[int, str] = {}
        """By source, why it could not be read."""
        self.has_unforeseen_field = False
        """Whether reading has shown a new field that is to be added or refused."""
        self.currencies = Currencies(plan)
        self._records: list[FileRecord | None] | None = None
        self._report = Report(
            plan.load_id,
            plan.table.name,
            "running",
            plan.location,
            plan.started,
            mode=plan.spec.mode_in_words,
            sources=plan.first_sources,
            source_bytes=sum(source.file.size for source in plan.sources),
            title_lines=sum(source.title_lines for source in plan.sources),
            left_out_fields=list(dict.fromkeys(name for source in plan.sources for name in source.layout.left_out)),
            spellings=_spellings_used(plan),
            resubmits=plan.spec.resubmits,
            undoes=plan.spec.undoes,
            is_dry_run=plan.spec.dry_run,
            is_delete=plan.spec.deletes is not None,
            assume_loaded=plan.spec.assume_loaded,
            skipped_sources=list(plan.skipped),
            skipped_files=plan.skipped_files,
            undone_files=plan.undone_files,
        )
        self._report.skipped_lines = self._report.title_lines
        if plan.resubmission:
            report = self._report
            report.read = report.requested = report.applied = report.ignored = plan.resubmission.ignored
            report.hint = plan.resubmission.hint
        for point in points:
            self.add(point)

    @classmethod
    def of_first_read(cls, plan: Plan, stored: Iterable[RecoveryPoint]) -> Self:
        """From all of a plan's stored points. Those of a second read count only once their verdicts are known again."""
        return cls(plan, (point for point in stored if not point.verdicts_digest))

    def points(self, *, unbroken: bool = False) -> list[RecoveryPoint]:
        """The points that count, in source order. With `unbroken`, only up to the first that is missing."""
        return [point for point, _ in self.chain.points(unbroken=unbroken)]

    def add(self, point: RecoveryPoint) -> None:
        report = self._report
        for counted in self.chain.add(point):
            stats = self._workers.setdefault(counted.pno, PartitionStats(counted.pno))
            stats.dist_wait_ms += round(counted.waits.engine * 1000)
            stats.prepare_wait_ms += round(counted.waits.prepare * 1000)
            stats.execute_wait_ms += round(counted.waits.execute * 1000)
            requested = sum(piece.extent.records - piece.input_rejected for piece in counted.pieces)
            rejected = sum(piece.rejected for piece in counted.pieces)
            ignored = sum(piece.ignored for piece in counted.pieces)
            for counts in (stats, report):
                counts.requested += requested
                counts.applied += requested
                counts.rejected += rejected
                counts.ignored += ignored
                counts.affected += requested - rejected - ignored
            for piece in counted.pieces:
                extent, size = piece.extent, self._plan.sources[piece.source].file.size
                done = size if extent.is_last else min(extent.stored_end, size)
                report.done_bytes += done - self._done[piece.source]
                self._done[piece.source] = done
                of_source = self.by_source[piece.source]
                of_source.records += extent.records
                of_source.rejects += piece.input_rejected + piece.rejected
                of_source.is_whole = extent.is_last
                if piece.fault:
                    self.faults[piece.source] = piece.fault
                self.faults |= self.currencies.add(piece.source, extent.currencies, extent.stray_currencies)
                report.read += extent.records
                report.input_rejected += piece.input_rejected
                report.skipped_lines += extent.skipped_lines
                report.multiline_records += extent.multiline
                if extent.left_out:
                    names = dict.fromkeys([*report.left_out_fields, *extent.left_out])
                    report.left_out_fields = list(names)[: max(MOST_LEFT_OUT, len(report.left_out_fields))]
                    self._note_new_fields(piece.source, extent.left_out)

    def _note_new_fields(self, number: int, left_out: Sequence[str]) -> None:
        plan, url = self._plan, self._plan.sources[number].file.url
        if new := unforeseen(left_out, plan):
            self.has_unforeseen_field = True
            if plan.spec.new_fields == "fail":
                self.faults.setdefault(number, has_no_column(url, new[0], plan.table.name))
            elif plan.surveyed is not None:  # another survey would find no more
                self.faults.setdefault(number, cannot_be_named(url, new[0]))
        elif plan.spec.new_fields in ("add", "fail") and len(left_out) >= MOST_LEFT_OUT:  # no further name was noted
            self.has_unforeseen_field = True
            self.faults.setdefault(number, has_too_many(url))

    def records(self) -> list[FileRecord | None]:
        """Once all is read: for each source, what the table will remember of it."""
        if self._records is None:
            self._records = records_as_read(self._plan, self.chain)
        return self._records

    def report(self, state: State, resumed_bytes: int = 0) -> Report:
        return replace(
            self._report,
            spellings=self._spellings(),
            files=self._files() if has_ended(state) else [],
            added_columns=pending_additions(self._plan.table) if state in ("committed", "checked") else {},
            text_columns=self._plan.obstacles if state in ("committed", "checked") else {},
            resumed_bytes=resumed_bytes,
            partitions=[replace(self._workers[pno]) for pno in sorted(self._workers)],
            seconds=round((datetime.now(UTC) - self._plan.started).total_seconds(), 3),
        ).in_state(state)

    def _spellings(self) -> dict[str, list[SpellingUsed]]:
        used = dict(self._report.spellings)
        for column, sign in self.currencies.of_load().items():
            is_remembered = any(column in source.layout.currencies for source in self._plan.sources)
            files = len(self.currencies.by_column[column])
            currency = SpellingUsed(f"currency {sign}", "earlier loads" if is_remembered else "values", files)
            used[column] = [*used.get(column, ()), currency]
        return used

    def _files(self) -> list[FileReport]:
        """Each file with this load's own counts, in the order in which they were given."""
        plan = self._plan
        files = [
            replace(file_report(record), records=counts.records, rejected=counts.rejects)
            for record, counts in zip(self.records(), self.by_source, strict=True)
            if record
        ]
        left = (record for record in plan.noted if plan.undo or record.state in ("waiting", "set_aside"))
        files += [replace(file_report(record), loaded_at=None, records=0, rejected=0) for record in left]
        places = {file.url: place for place, file in enumerate(plan.files)}
        return sorted(files, key=lambda file: places.get(file.source, 0))

    def is_hopeless(self) -> bool | None:
        """Whether nearly all of the load's first records are rejects. None until enough of them have been read."""
        read = good = 0
        for point, _ in self.chain.points(unbroken=True):
            for piece in point.pieces:
                good += sum(read + seq < HOPELESS_RECORDS for seq in piece.first_good) + piece.ignored
                read += piece.extent.records
                if good >= HOPELESS_GOOD or read >= HOPELESS_RECORDS:
                    return good < HOPELESS_GOOD
        return None


def _spellings_used(plan: Plan) -> dict[str, list[SpellingUsed]]:
    files = Counter(
        (column, words, spelling.basis)
        for source in plan.sources
        for column, spelling in source.layout.spellings.items()
        if spelling.basis and (words := spelling.in_words())
    )
    used: dict[str, list[SpellingUsed]] = {}
    for (column, words, basis), count in files.items():
        used.setdefault(column, []).append(SpellingUsed(words, basis, count))
    return used
