"""Tells each split how many lines of its source precede it, for a table that has `_source_line`.

The chain knows that for a split whose start it knows. For one that has to guess, engines count up to its cut.
"""

from bulkfence.engines.client import EngineClient
from bulkfence.errors import Error
from bulkfence.formats.source import Piece, Position, Source
from bulkfence.load.plan.chain import Chain
from bulkfence.sizes import MIB, ceil_div
from bulkfence.work.read.count_lines import CountLines

_ANY_LENGTH = 1 << 62
_BYTES_PER_ENGINE = 1024 * MIB
"""How far ahead lines are counted. No split starts meanwhile, so it is done seldom, but the cache should hold it all."""


class LineCounts:
    def __init__(self, engines: EngineClient) -> None:
        self._engines = engines
        self._by_source: dict[int, dict[int, int]] = {}
        """The line ends before each cut so far, by its offset."""

    def before(self, number: int, source: Source, piece: Piece, known: Position) -> int:
        """The line ends before the piece's `low`. `known` is how far the source has been read without a gap."""
        if not piece.guess:
            return known.lines
        counted = self._by_source.setdefault(number, {})
        if piece.low not in counted and not (source.is_stream and counted):
            start, lines = max((known.offset, known.lines), next(reversed(counted.items()), (0, 0)))
            counted[start] = lines
            requests = self._requests(source, piece, start)
            for request, counts in zip(requests, self._engines.call_all(requests), strict=True):
                for cut, count in zip(request.cuts, counts, strict=False):
                    counted[cut] = lines = lines + count
        return counted.get(piece.low, 0)  # a cut past the end of a stream has no records to number

    def _requests(self, source: Source, piece: Piece, start: int) -> list[CountLines]:
        """A stream is counted in one pass, and any other file by all the engines."""
        step = (piece.high or _ANY_LENGTH) - piece.low
        if source.is_stream:
            return [CountLines(source, start, range(piece.low, _ANY_LENGTH, step))]
        engine_count = self._engines.engine_count
        cuts = range(piece.low, source.file.size, step)[: engine_count * ceil_div(_BYTES_PER_ENGINE, step)]
        size = ceil_div(len(cuts), engine_count)
        shares = [cuts[first : first + size] for first in range(0, len(cuts), size)]
        return [CountLines(source, start if share[0] == piece.low else share[0] - step, share) for share in shares]


def require_right_lines(chain: Chain, sources: tuple[Source, ...]) -> None:
    """Raise unless each piece numbered its lines from where the pieces before it turned out to end."""
    for point, bases in chain.points():
        for piece in point.pieces:
            if piece.extent.records and piece.lines_before not in (None, bases[piece.source].lines):
                url = sources[piece.source].file.url
                raise Error(
                    f"The lines of {url} do not add up: it changed while it was being read. Try again once it is finished.",
                    source=url,
                )
