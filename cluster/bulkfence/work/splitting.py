"""How loads and scans divide files into splits.

Small files are packed together, and a large one is cut at even offsets. Such a cut seldom falls between two records, so
the reader of a piece guesses where its first record starts. What it read counts only if the piece before ended exactly
there. Otherwise the piece is read again, from that known offset.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self, TypeVar

from bulkfence.formats.source import Extent, Piece, Position
from bulkfence.sizes import ceil_div

_File = TypeVar("_File")


def pack(
    files: Iterable[_File], size_of: Callable[[_File], int], *, split_size: int, most_files: int
) -> Iterator[list[_File]]:
    """Group neighbouring files for as long as they fit one split. A file that is larger than a split comes alone."""
    group: list[_File] = []
    room = split_size
    for file in files:
        size = size_of(file)
        if group and (size > room or len(group) == most_files):
            yield group
            group, room = [], split_size
        group.append(file)
        room -= size
    if group:
        yield group


@dataclass(frozen=True)
class Cuts:
    """Where one large file is cut into pieces: every `step` bytes from `begin`."""

    begin: int
    step: int
    count: int | None
    """The number of pieces. None for a stream, whose length is not known until it has been read."""

    @classmethod
    def even(cls, *, begin: int, size: int, most_pieces: int) -> Self:
        step = ceil_div(size, most_pieces)
        return cls(begin, step, ceil_div(size, step))

    def piece(self, index: int) -> Piece:
        """The piece with this number. Each but the first has to guess its start."""
        low = self.begin + index * self.step
        is_last = index + 1 == self.count
        return Piece(low, None if is_last else low + self.step, guess=index > 0)

    def pieces(self) -> Iterator[Piece]:
        """All the pieces of a file whose length is known."""
        assert self.count is not None
        return map(self.piece, range(self.count))

    def index_at(self, offset: int) -> int:
        return (offset - self.begin) // self.step


def starts_at(extent: Extent, known_start: int) -> bool:
    """Whether a piece was read from where the piece before it ended, and so counts."""
    return extent.start == known_start


def from_known_start(piece: Piece, known_start: int) -> Piece:
    """The same piece, with nothing left to guess."""
    return Piece(known_start, piece.high)


def position_after(before: Position, extent: Extent) -> Position:
    """How far a file has been read once a piece counts."""
    return Position(extent.end, before.records + extent.records, before.lines + extent.lines)
