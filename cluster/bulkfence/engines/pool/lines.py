"""How the pool finds an engine for a request, or a request for an engine, without going through all of them."""

from collections import OrderedDict
from collections.abc import Iterator

Place = str | None
"""An engine's name, a node, or None for anywhere."""
Owners = frozenset[str]
Line = OrderedDict[str, None]


class Lines:
    """Names that stand in line. Each place has one line for each set of owners, and its lines take turns."""

    def __init__(self) -> None:
        # A plain dict would be slow to find its first key after many deletions.
        self._lines: dict[Place, OrderedDict[Owners, Line]] = {}
        self._where: dict[str, tuple[tuple[Place, ...], Owners]] = {}

    def add(self, name: str, places: tuple[Place, ...], owners: Owners) -> None:
        self._where[name] = places, owners
        for place in places:
            lines = self._lines.setdefault(place, OrderedDict())
            lines.setdefault(owners, OrderedDict())[name] = None
            if not owners:  # this line always has its turn first
                lines.move_to_end(owners, last=False)

    def discard(self, name: str) -> None:
        places, owners = self._where.pop(name, ((), frozenset()))
        for place in places:
            lines = self._lines[place]
            del lines[owners][name]
            if not lines[owners]:
                del lines[owners]
            elif owners:
                lines.move_to_end(owners)
            if not lines:
                del self._lines[place]

    def next_line(self, place: Place, apart_from: Owners) -> Line | None:
        """The line whose turn it is, among those that have none of these owners."""
        lines = self._lines.get(place)
        return next((line for owners, line in lines.items() if owners.isdisjoint(apart_from)), None) if lines else None

    def at(self, place: Place) -> Iterator[str]:
        for line in self._lines.get(place, {}).values():
            yield from line
