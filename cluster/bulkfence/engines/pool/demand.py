"""How many engines the work on hand could use, for Ray's autoscaler."""

from dataclasses import dataclass, field

SPLITS_PER_ENGINE = 16
"""Less than this is done before a new node would be up."""
IDLE_SECONDS = 300
"""After this long without work, engines leave all nodes but the controller's, so that those can be scaled down."""
_SILENT_SECONDS = 30


@dataclass
class Demand:
    last_work: float
    _backlogs: dict[str, tuple[int, bool, float]] = field(default_factory=dict)

    def note(self, owner: str, splits: int, can_move: bool, now: float) -> None:
        """`can_move` says whether engines on other nodes could take them."""
        self._backlogs[owner], self.last_work = (splits, can_move, now), now

    def backlog(self, now: float) -> int:
        self._backlogs = {
            owner: each for owner, each in self._backlogs.items() if each[0] and now - each[2] < _SILENT_SECONDS
        }
        return sum(splits for splits, _, _ in self._backlogs.values())

    def cores(self, now: float) -> int:
        self.backlog(now)
        return sum(splits for splits, can_move, _ in self._backlogs.values() if can_move) // SPLITS_PER_ENGINE

    def is_idle(self, now: float) -> bool:
        return now - self.last_work > IDLE_SECONDS
