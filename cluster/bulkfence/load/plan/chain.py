"""Which splits a load has still to run, and which of its recovery points count.

A split guesses where its first record starts. Its point counts only when the split before it counts and
ended exactly there; otherwise the split runs again from the known offset.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bulkfence.formats.source import Piece, Position, Source
from bulkfence.ledger.records import PieceResult, RecoveryPoint

STREAM_RATIO = 4
"""What a compressed file is taken to grow by, until its first split tells."""


@dataclass(frozen=True)
class Split:
    index: int
    pieces: tuple[tuple[int, Piece], ...]
    """By source number: either one piece of a large file, or several small files whole."""


def estimated_size(source: Source) -> int:
    size = source.file.size * (STREAM_RATIO if source.is_stream else 1)
    return max(size - source.begin.offset, 0)


@dataclass
class _Strand:
    """The splits of one large source, or the one split of some small ones."""

    numbers: list[int]
    sources: list[Source]
    step: int | None
    count: int
    """How many splits are expected. For a stream this is an estimate."""
    offset: int
    frontier: int = 0
    untried: int = 0
    done: bool = False
    counted: list[RecoveryPoint] = field(default_factory=list)
    loose: dict[int, dict[int, RecoveryPoint]] = field(default_factory=dict)
    running: set[int] = field(default_factory=set)

    def split(self, index: int) -> Split:
        if self.step is None:
            pieces = (Piece(source.begin.offset) for source in self.sources)
            return Split(0, tuple(zip(self.numbers, pieces, strict=True)))
        low = self.sources[0].begin.offset + index * self.step
        is_last = index == self.count - 1 and not self.sources[0].is_stream
        high = None if is_last else low + self.step
        piece = Piece(self.offset, high) if index == self.frontier else Piece(low, high, guess=True)
        return Split(index, ((self.numbers[0], piece),))

    def advance(self) -> Iterator[RecoveryPoint]:
        while not self.done and (point := self.loose.get(self.frontier, {}).get(self.offset)):
            del self.loose[self.frontier]
            self.counted.append(point)
            extent, source = point.pieces[-1].extent, self.sources[0]
            self.offset, self.done = extent.end, extent.is_last or self.step is None
            if self.step is not None:
                # One long record can cover whole splits, which are then empty.
                self.frontier = max(self.frontier + 1, (extent.end - source.begin.offset) // self.step)
                if source.is_stream:
                    size = extent.end * source.file.size // max(extent.stored_end, 1)
                    self.count = max(-((source.begin.offset - size) // self.step), self.frontier + 1)
                self.frontier = min(self.frontier, self.count - 1)
            yield point

    def take(self, may_guess: bool) -> Split | None:
        self.untried = max(self.untried, self.frontier + 1)
        while self.untried in self.loose or self.untried in self.running:
            self.untried += 1
        index = self.untried if self.frontier in self.running else self.frontier
        if self.done or (index != self.frontier and (index >= self.count or not may_guess)):
            return None
        self.running.add(index)
        return self.split(index)


class Chain:
    def __init__(self, sources: Sequence[Source], split_size: int, split_files: int) -> None:
        self._strands = list(_strands(sources, split_size, split_files))
        self._by_source = {strand.numbers[0]: strand for strand in self._strands}
        self._waiting = deque(self._strands)
        self._active: list[_Strand] = []
        self._unfinished = len(self._strands)

    @property
    def is_whole(self) -> bool:
        return self._unfinished == 0

    def add(self, point: RecoveryPoint) -> list[RecoveryPoint]:
        """Returns the points that count from now on."""
        first = point.pieces[0]
        strand = self._by_source[first.source]
        strand.running.discard(point.index)
        if strand.done or point.index < strand.frontier:
            return []
        strand.loose.setdefault(point.index, {})[first.extent.start] = point
        counted = list(strand.advance())
        self._unfinished -= strand.done
        return counted

    def take(self) -> Split | None:
        """The next split to run, if one can run now."""
        self._active = [strand for strand in self._active if not strand.done]
        for strand in self._active:
            # Every engine that takes a split of a stream has to decompress all that comes before it.
            if split := strand.take(may_guess=not strand.sources[0].is_stream):
                return split
        while self._waiting:
            self._active.append(self._waiting.popleft())
            if split := self._active[-1].take(may_guess=False):
                return split
        return next(filter(None, (strand.take(may_guess=True) for strand in self._active)), None)

    def points(self, unbroken: bool = False) -> Iterator[tuple[RecoveryPoint, dict[int, Position]]]:
        """The points that count, in source order, each with what lies before its pieces in their files.

        With `unbroken`, only as far as no record of the load before them is missing.
        """
        for strand in self._strands:
            bases = {number: source.begin for number, source in zip(strand.numbers, strand.sources, strict=True)}
            for point in strand.counted:
                yield point, dict(bases)
                bases = {piece.source: after(bases[piece.source], piece) for piece in point.pieces}
            if unbroken and not strand.done:
                return


def after(base: Position, piece: PieceResult) -> Position:
    return Position(piece.extent.end, base.records + piece.extent.records, base.lines + piece.extent.lines)


def _strands(sources: Sequence[Source], split_size: int, split_files: int) -> Iterator[_Strand]:
    small: _Strand | None = None
    room = 0
    for number, source in enumerate(sources):
        size = estimated_size(source)
        if size > split_size and source.layout.can_split:
            count = -(-size // split_size)
            step = split_size if source.is_stream else -(-size // count)
            small = None
            yield _Strand([number], [source], step, -(-size // step), source.begin.offset)
            continue
        if small is None or size > room or len(small.numbers) == split_files:
            small, room = _Strand([], [], None, 1, source.begin.offset), split_size
            yield small
        small.numbers.append(number)
        small.sources.append(source)
        room -= size
