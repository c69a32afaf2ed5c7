"""A load's states, and every move between them. The journal takes no other.

`interrupted` is never stored: it is how a running load is shown once its driver is gone.
"""

from typing import Literal

State = Literal["running", "stopped", "interrupted", "failed", "aborted", "committed", "skipped", "checked"]
Move = Literal["begin", "take over", "go on", "stop", "fail", "commit", "skip", "check", "abort"]

MOVES: dict[State | None, dict[Move, State]] = {
    None: {"begin": "running"},
    "running": {
        "go on": "running",
        "take over": "running",
        "stop": "stopped",
        "fail": "failed",
        "commit": "committed",
        "skip": "skipped",  # the table had all of its files
        "check": "checked",  # a dry run is done
        "abort": "aborted",
    },
    "interrupted": {"take over": "running"},
    "stopped": {"take over": "running"},
    "failed": {"take over": "running"},
    # These left nothing in the table, so the load's id is free for a new one.
    "checked": {"begin": "running"},
    "aborted": {"begin": "running"},
    "committed": {},
    "skipped": {},
}


def has_ended(state: State) -> bool:
    """Whether the load is past being resumed or aborted."""
    return "take over" not in MOVES[state]


def is_id_free(state: State | None) -> bool:
    """Whether a new load may begin under the id of one in this state."""
    return "begin" in MOVES[state]


def after(state: State | None, move: Move) -> State:
    if move not in MOVES[state]:
        raise ValueError(f"A load that is {state or 'not begun'} cannot {move}.")
    return MOVES[state][move]


def move_to(state: State) -> Move:
    """The move by which a driver leaves its load in this state."""
    (move,) = (move for move, result in MOVES["running"].items() if result == state)
    return move
