"""One plan of a load, from its recovery points to its commit."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any, cast

from msgspec.structs import replace

from bulkfence import failpoints
from bulkfence.engines.client import EngineClient
from bulkfence.errors import AccessFailed, Error, Refused, TooManyRejects, WorkLost
from bulkfence.formats.source import Source
from bulkfence.ledger.journal import Journal
from bulkfence.ledger.records import DataFile, Manifest, Plan, RecoveryPoint, Report, State
from bulkfence.load.commit import StaleDecisions, StalePlan, commit, loaded_ranges, require_fresh
from bulkfence.load.job.limit import HOPELESS_RECORDS, RejectLimit
from bulkfence.load.outcome import MOST_TRIES, tries
from bulkfence.load.replace import foreign_among
from bulkfence.load.report.rejects import publish_rejects, rejects_folder
from bulkfence.load.report.tally import Tally
from bulkfence.load.run.sink import open_sink
from bulkfence.load.run.workers import SplitWorkers
from bulkfence.load.strategies.keyed import Decider, digest_of, related_rows, second_reading
from bulkfence.load.strategies.method import Method, method_of
from bulkfence.storage import FileInfo
from bulkfence.targets.base import Decided, Snapshot, Stopped, Target
from bulkfence.targets.folder.target import FolderSnapshot
from bulkfence.work.keys.checker import RelatedRows
from bulkfence.work.keys.staging import Staging
from bulkfence.work.load.load_split import LoadSplit
from bulkfence.work.work_files import WorkFolder
from bulkfence.work.write.data_files import Destination


def _exhaust(steps: Iterator[object]) -> None:
    deque(steps, maxlen=0)


def _reads_as_in_version_2(source: Source) -> bool:
    """Such a plan does not know which keys a JSON file lacks, nor whether a format's dates have separators."""
    return not (source.layout.keys or any(spelling.short_years for spelling in source.layout.spellings.values()))


def _require_same_keys(plan: Plan, points: list[RecoveryPoint]) -> None:
    landed, with_key = Counter[int](), Counter[tuple[int, int]]()
    for piece in (piece for point in points for piece in point.pieces):
        landed[piece.source] += piece.extent.records - piece.input_rejected - piece.rejected - piece.ignored
        with_key.update({(piece.source, field): count for field, count in enumerate(piece.key_counts)})
    for (number, field), count in with_key.items():
        if 0 < count < landed[number]:
            source = plan.sources[number]
            raise Refused(
                f"Some records of {source.file.url} have a key for {source.layout.fields[field]}, and others do not. "
                "Pass --absent keep to leave such a column as it is, or --absent null to set it to NULL."
            )


class Execution:
    def __init__(
        self, engines: EngineClient, journal: Journal, plan: Plan, target: Target, look_up: Callable[[Report], bool]
    ) -> None:
        """`look_up` is shown the progress, and says whether to go on."""
        self._engines, self._journal, self.plan, self._target, self._look_up = engines, journal, plan, target, look_up
        self._folder, self._home = journal.folder, journal.folder.home
        self._limit = RejectLimit(journal.entry.max_rejects)
        self._hopeless: bool | None = None if self._limit.is_default else False
        self._tally = Tally(plan, [point for point in self._folder.points(plan.generation) if not point.verdicts])
        self._resumed_bytes = self._tally.report("running", 0).done_bytes
        self._destination = Destination(
            plan.table,
            target.writer(),
            target.data_folder(plan.generation),
            WorkFolder(f"{self._folder.work(plan.generation)}/shelves"),
            plan.spec.dry_run,
        )

    def report(self, state: State) -> Report:
        return self._tally.report(state, self._resumed_bytes)

    def progress(self) -> tuple[Report, int]:
        report = self.report("running")
        return report, (report.source_bytes - report.done_bytes) // self.plan.split_size

    def run(self) -> Report:
        plan = self.plan
        if not plan.sources:
            return self.report("skipped")
        if plan.version < 3 and not all(map(_reads_as_in_version_2, plan.sources)):
            raise StalePlan
        if self._resumed_bytes:
            require_fresh(plan, self._target.snapshot().history())
            self._journal.append(resumed_bytes=self._resumed_bytes)
        self._sink = open_sink(self._engines, rejects_folder(self._folder, plan))
        try:
            method = self._method()
            if method.on_server:
                return self._apply_on_server(method, self._points_as_they_come(method))
            _exhaust(self._read_first(method))
            if not (method.reads_twice or method.replaced or self._empties_a_folder):
                return self._finish(Decided({}, self._decider(method).gather(self._points()), []), lambda _: True)
            return self._decide_and_finish(method)
        except Stopped:
            return self.report("stopped")

    def _method(self) -> Method:
        plan, layouts = self.plan, [source.layout for source in self.plan.sources]
        fields = [[name for name in layout.fields if name] for layout in layouts]
        absent = [layout.absent or () for layout in layouts]
        spec = replace(plan.spec, absent="keep") if plan.keys_differ else plan.spec
        return method_of(plan.table, self._target, spec, fields, plan.started, absent if any(absent) else ())

    @property
    def _empties_a_folder(self) -> bool:
        return self.plan.table.kind == "folder" and self.plan.spec.replaces_all

    def _points(self) -> list[RecoveryPoint]:
        return [point for point, _ in self._tally.chain.points()]

    def _decider(self, method: Method) -> Decider:
        staging = self._staging(method)
        return Decider(self._engines, self._folder, self.plan, method, staging, self._destination, self._go_on)

    def _staging(self, method: Method) -> Staging:
        return method.staging(WorkFolder(f"{self._folder.work(self.plan.generation)}/keys"))

    def _read_first(self, method: Method) -> Iterator[None]:
        output = self._staging(method) if method.reads_twice else self._destination

        def take() -> LoadSplit | None:
            split = self._tally.chain.take()
            if split is None:
                return None
            pieces = [(number, self.plan.sources[number], piece) for number, piece in split.pieces]
            return LoadSplit(split.index, pieces, method.input_schema, output, self._sink)

        yield from self._read(take)
        spec = self.plan.spec
        if spec.mode == "replace" and self.report("running").read == 0 and not spec.force:
            raise Refused(
                f"The source is empty, and replace would delete rows of {self.plan.table.name}. Pass --force to do so."
            )

    def _points_as_they_come(self, method: Method) -> Iterator[RecoveryPoint]:
        """In source order, while later splits are being read."""
        given = 0
        for _ in chain(self._read_first(method), [None]):
            new = [point for point, _ in islice(self._tally.chain.points(unbroken=True), given, None)]
            given += len(new)
            yield from new

    def _read(self, take: Callable[[], LoadSplit | None]) -> Iterator[None]:
        """Ends with the chain whole and within the reject limit, or raises."""
        splits: Any = SimpleNamespace(take=take, add=self._tally.add, should_continue=self._go_on)
        workers = SplitWorkers(self._engines, self._folder, self.plan.generation, splits)
        while workers.advance():
            yield
        report = self.report("failed")
        if over_limit := self._over_limit(report):
            self._publish_rejects(report)
            first = report.causes[0]
            error = TooManyRejects(
                f"{over_limit} The most common cause is {first.error_name}: {first.examples[0].message}."
            )
            error.report = report
            raise error
        if not self._tally.chain.is_whole:
            raise Stopped

    def _decide_and_finish(self, method: Method) -> Report:
        plan, firsts = self.plan, self._points()
        for _ in tries():
            snapshot = self._target.snapshot()
            require_fresh(plan, snapshot.history())
            related = related_rows(self._home, plan, method, snapshot)
            old_files = self._files_to_replace(snapshot)

            def still_holds(later: Snapshot, basis: object = (digest_of(related), old_files)) -> bool:
                return (
                    digest_of(related_rows(self._home, plan, method, later)),
                    self._files_to_replace(later),
                ) == basis

            try:
                decided = self._decide(method, firsts, related, old_files)
            except AccessFailed as error:
                # Another load, or a vacuum after it, may have deleted a file that was being read.
                if isinstance(error, WorkLost) or still_holds(self._target.snapshot()):
                    raise
                continue
            with suppress(StaleDecisions):
                return self._finish(decided, still_holds)
        raise Error(f"Other writers of table {plan.table.name} got in first {MOST_TRIES} times.")

    def _files_to_replace(self, snapshot: Snapshot) -> list[FileInfo]:
        """Delta and Iceberg know which files are theirs. In a folder, the load has to find that out."""
        return snapshot.candidates() if isinstance(snapshot, FolderSnapshot) and self._empties_a_folder else []

    def _decide(
        self, method: Method, firsts: list[RecoveryPoint], related: RelatedRows, old_files: list[FileInfo]
    ) -> Decided:
        plan, staging, decider = self.plan, self._staging(method), self._decider(method)
        decided = decider.decide(related, firsts)
        if method.reads_twice:
            self._read_again(second_reading(plan, method, staging, self._destination, self._sink, firsts, decided))
        if not method.has_statements:
            decided.data_files += decider.gather(self._points())
        decided.foreign = foreign_among(self._engines, plan.table, old_files)
        decided.removed += sorted({file.url for file in old_files} - set(decided.foreign))
        if plan.spec.mode == "replace" and not plan.spec.dry_run:
            decider.require_no_orphans(related, self._data_files(decided), decided.removed)
        return decided

    def _apply_on_server(self, method: Method, points: Iterator[RecoveryPoint]) -> Report:
        from bulkfence.targets.postgres.apply import applied  # psycopg is optional

        def should_continue() -> bool:
            if not (going := self._go_on()):
                _exhaust(points)  # lets the splits in flight finish, and raises if rejects are the reason
            return going

        assert method.on_server
        plan, staging = self.plan, self._staging(method)
        require_fresh(plan, self._target.snapshot().history())
        with applied(
            cast(Any, self._target), plan, method.on_server, staging.folder, points, should_continue
        ) as decided:
            firsts = self._points()
            self._read_again(second_reading(plan, method, staging, self._destination, self._sink, firsts, decided))
            return self._finish(decided, lambda _: True)

    def _read_again(self, readings: list[LoadSplit | RecoveryPoint]) -> None:
        """A split whose verdicts are what an earlier attempt carried out is not read a third time."""
        done = {
            (each.pieces[0].source, each.index, each.verdicts): each
            for each in self._folder.points(self.plan.generation)
        }
        found = [
            done.get((each.pieces[0][0], each.index, each.exclusions.digest), each)
            if isinstance(each, LoadSplit) and each.exclusions
            else each
            for each in readings
        ]
        self._tally = Tally(self.plan, [each for each in found if isinstance(each, RecoveryPoint)])
        to_read = (each for each in found if isinstance(each, LoadSplit))
        _exhaust(self._read(lambda: next(to_read, None)))

    def _finish(self, decided: Decided, still_holds: Callable[[Snapshot], bool]) -> Report:
        plan = self.plan
        report = self.report("checked" if plan.spec.dry_run else "committed")
        if plan.keys_differ:
            _require_same_keys(plan, self._points())
        report.foreign_files = decided.foreign
        error_files = self._publish_rejects(report)
        if plan.spec.dry_run:
            return report
        files = self._data_files(decided)
        if (
            not (plan.spec.has_statements or plan.spec.replace_where or plan.table.kind == "postgres")
            and sum(each.rows for each in files) != report.affected
        ):
            raise Error(
                f"The files of load {plan.load_id} do not add up to its records, which is a fault in bulkfence."
            )
        # The rows of an INSERT or of standard input are no file that could come again.
        staged = f"{self._folder.staged_rows}/"
        ranges = tuple(each for each in loaded_ranges(plan, self._tally.chain) if not each.file.url.startswith(staged))
        manifest = Manifest(plan.generation, tuple(files), error_files, ranges, report, tuple(decided.removed))
        return commit(self._journal, self._target, plan, manifest, still_holds)

    def _data_files(self, decided: Decided) -> list[DataFile]:
        return [*(file for point in self._points() for file in point.data_files), *decided.data_files]

    def _publish_rejects(self, report: Report) -> dict[int, FileInfo]:
        self._journal.require_ownership()
        failpoints.reach("before-bad-files")
        error_files = publish_rejects(self._engines, self._folder, self.plan, self._tally.chain, report)
        failpoints.reach("after-bad-files")
        return error_files

    def _go_on(self) -> bool:
        report = self.report("running")
        return self._look_up(report) and not self._over_limit(report)

    def _over_limit(self, report: Report) -> str | None:
        rejects, is_whole = report.input_rejected + report.rejected, self._tally.chain.is_whole
        if self._hopeless is None:
            self._hopeless = self._tally.is_hopeless()
        if limit := self._limit.broken_by(rejects, report.read, is_whole):
            return f"{rejects:,} of {'the first ' * (not is_whole)}{report.read:,} records were rejected, over {limit}."
        return f"Nearly all of the first {HOPELESS_RECORDS:,} records were rejected." if self._hopeless else None
