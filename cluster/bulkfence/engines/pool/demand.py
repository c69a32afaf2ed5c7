"""How many engines the work on hand could use, for Ray's autoscaler."""

from dataclasses import dataclass, field

SPLITS_PER_ENGINE = 16
"""Less than this is done before a new node would be up."""
IDLE_SECONDS = 300
"""After this long without work, engines leave all nodes but the controller's, so that those can be scaled down."""
_SILENT_SECONDS = 30


@dataclass(frozen=True)
class Backlog:
    """The splits that one load has still to run."""

    splits: int
    can_move: bool
    """Whether engines on other nodes could take them."""
    heard: float


@dataclass
class Demand:
    last_work: float
    _backlogs: dict[str, Backlog] = field(default_factory=dict)

    def note(self, owner: str, backlog: Backlog) -> None:
        self._backlogs[owner], self.last_work = backlog, backlog.heard

    def splits(self, now: float) -> int:
        return sum(backlog.splits for backlog in self._current(now))

    def cores(self, now: float) -> int:
        return sum(backlog.splits for backlog in self._current(now) if backlog.can_move) // SPLITS_PER_ENGINE

    def is_idle(self, now: float) -> bool:
        return now - self.last_work > IDLE_SECONDS

    def _current(self, now: float) -> list[Backlog]:
        """The backlogs that count. Those of loads that are done or silent are forgotten."""
        self._backlogs = {
            owner: backlog
            for owner, backlog in self._backlogs.items()
            if backlog.splits and now - backlog.heard < _SILENT_SECONDS
        }
        return list(self._backlogs.values())
