"""The passes over a load's sources.

Every load has a first read. Where a record's fate depends on other records, that only stages them. A second read then
turns those that have a verdict against them into rejects, with their own bytes.
"""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping

from bulkfence.errors import FilesAtFault, Refused, TooManyRejects
from bulkfence.formats.source import Piece, Source
from bulkfence.ledger.plans import Plan
from bulkfence.ledger.work_documents import RecoveryPoint, Segment
from bulkfence.load.plan.new_fields import NewFieldFound
from bulkfence.load.report.tally import Tally
from bulkfence.load.run.line_counts import LineCounts, require_right_lines
from bulkfence.load.run.load_run import LoadRun, LoadStopped
from bulkfence.load.run.watch import Phase
from bulkfence.load.run.workers import SplitWorkers
from bulkfence.work.load.exclusions import SplitExclusions
from bulkfence.work.load.load_split import InputSchema, LoadSplit
from bulkfence.work.read.stamps import Stamps
from bulkfence.work.staging import Staging
from bulkfence.work.write.data_files import Destination


class _Read(ABC):
    """One pass. Split workers `take` its splits and `add` their recovery points."""

    def __init__(self, run: LoadRun, tally: Tally, phase: Phase) -> None:
        self._run, self._tally, run.watch.phase = run, tally, phase
        self._workers = SplitWorkers(run.engines, run.folder, run.plan.generation, self)

    @abstractmethod
    def take(self) -> LoadSplit | None: ...

    def add(self, point: RecoveryPoint) -> None:
        self._tally.add(point)

    def should_continue(self) -> bool:
        return self._run.progress.should_continue()

    def finish(self) -> list[RecoveryPoint]:
        """Read to the end, and return the points in source order. Raises on a stop, or on too many rejects."""
        while self._workers.advance():
            pass
        self._require_within_limit()
        if not self._tally.chain.is_whole:
            raise LoadStopped
        require_right_lines(self._tally.chain, self._run.plan.sources)
        return self._tally.points()

    def _require_within_limit(self) -> None:
        progress, at_fault = self._run.progress, self._run.progress.files_at_fault()
        if self._tally.faults:
            if self._tally.has_unforeseen_field and not self._run.plan.spec.sets_files_aside:
                url = next(iter(at_fault))
                raise Refused(at_fault[url], source=url)  # just as if planning had seen the field
            raise FilesAtFault(at_fault)
        if self._tally.has_unforeseen_field:
            raise NewFieldFound("A source has a new field.")
        report = progress.report("failed")
        broken_limit = progress.broken_limit(report)
        if at_fault and self._run.plan.spec.sets_files_aside:
            raise FilesAtFault(self._with_first_rejects(at_fault))
        if problem := broken_limit or next(iter(at_fault.values()), None):
            self._run.publish_rejects(report)
            cause = report.causes[0]
            error = TooManyRejects(
                f"{problem} The most common cause is {cause.error_name}: {cause.examples[0].message}.",
                source=next(iter(at_fault), None),
            )
            error.report = report
            raise error

    def _with_first_rejects(self, causes: dict[str, str]) -> dict[str, str]:
        """A file that is set aside gets no bad file, so its cause has to show what is wrong with its records."""
        firsts = self._run.first_rejects(causes.keys())
        return {url: f"{cause} The first: {firsts[url].rstrip('.')}." for url, cause in causes.items()}


class FirstRead(_Read):
    """Reads the splits that have no recovery point yet, into data files or into staging."""

    def __init__(self, run: LoadRun, schema: InputSchema, output: Destination | Staging | None) -> None:
        self._schema, self._output = schema, output
        self._stamps, self._line_counts = _stamps_of(run.plan), LineCounts(run.engines)
        super().__init__(run, run.progress.tally, "reading")

    def take(self) -> LoadSplit | None:
        split = self._tally.chain.take()
        if split is None:
            return None
        pieces = [(number, self._run.plan.sources[number], piece) for number, piece in split.pieces]
        numbers_lines = self._stamps and self._schema.numbers_lines(pieces[0][1])
        return LoadSplit(
            split.index,
            pieces,
            self._schema,
            self._output,
            self._run.sink,
            goes_on=self._run.plan.spec.sets_files_aside,
            stamps=self._stamps,
            lines_before=self._line_counts.before(*pieces[0], split.known) if numbers_lines else None,
        )

    def points_as_they_come(self) -> Iterator[RecoveryPoint]:
        """The points of `finish`, each as soon as all before it are there, while later splits are being read."""
        given = 0
        while self._workers.advance():
            new = self._tally.points(unbroken=True)[given:]
            given += len(new)
            if self._tally.chain.is_whole:
                self._run.watch.phase = "applying on the server"
            yield from new
        rest = self.finish()[given:]
        self._run.watch.phase = "applying on the server"
        yield from rest


class SecondRead(_Read):
    """Reads the splits again, and applies the verdicts on their records. The report is counted anew from it."""

    def __init__(
        self,
        run: LoadRun,
        schema: InputSchema,
        first_points: list[RecoveryPoint],
        verdicts: Mapping[int, list[Segment]],
        *,
        output: Destination | None,
    ) -> None:
        """`verdicts` are by split. With an `output`, the other records are written to it."""
        self._waiting = deque[LoadSplit]()
        stored = run.folder.points(run.plan.generation) if run.begin_step("second read") else []
        earlier = {_identity(point, point.verdicts_digest): point for point in stored}
        done = []
        for position, (point, base) in enumerate(zip(first_points, records_before(first_points), strict=True)):
            segments = verdicts.get(position, [])
            digest = hashlib.sha256(repr(sorted(segment.checksum for segment in segments)).encode()).hexdigest()[:24]
            if output is None and not segments:  # nothing to reject and nothing to write
                done.append(point)
            elif same_verdicts := earlier.get(_identity(point, digest)):
                done.append(same_verdicts)
            else:
                extents = [piece.extent for piece in point.pieces]
                exclusions = SplitExclusions(run.staging_folder, segments, base, extents, digest)
                split = LoadSplit(
                    point.index,
                    _pieces(run, point),
                    schema,
                    output,
                    run.sink,
                    exclusions,
                    stamps=_stamps_of(run.plan),
                    lines_before=point.pieces[0].lines_before,
                )
                self._waiting.append(split)
        super().__init__(run, run.progress.count_anew(done), "reading again")

    def take(self) -> LoadSplit | None:
        return self._waiting.popleft() if self._waiting else None


def records_before(points: list[RecoveryPoint]) -> list[int]:
    """How many of the load's records precede each split."""
    return list(itertools.accumulate((point.records for point in points), initial=0))[:-1]


def _stamps_of(plan: Plan) -> Stamps | None:
    """A plan of version 2 may have recovery points whose rows have none."""
    return Stamps(plan.load_id, plan.started) if plan.version >= 3 else None


def _identity(point: RecoveryPoint, verdicts_digest: str) -> tuple[int, int, str]:
    return point.pieces[0].source, point.index, verdicts_digest


def _pieces(run: LoadRun, point: RecoveryPoint) -> list[tuple[int, Source, Piece]]:
    """Exactly what the first read of a split covered."""
    pieces = []
    for result in point.pieces:
        end = None if result.extent.is_last else result.extent.end
        pieces.append((result.source, run.plan.sources[result.source], Piece(result.extent.start, end)))
    return pieces
