"""How a caller follows a load, and stops it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from bulkfence.ledger.reports import Report

Phase = Literal[
    "starting", "starting engines", "inferring the table", "planning", "reading", "checking keys",
    "applying on the server", "reading again", "writing", "writing rejects", "committing", "merging files", "waiting",
]  # fmt: skip


@dataclass
class Watch:
    progress: Callable[[Report], None] = lambda _: None
    """Gets the report so far, several times a second."""
    stop: threading.Event = field(default_factory=threading.Event)
    """Setting it stops the load at its next recovery point."""
    on_round: Callable[[Report], None] = lambda _: None
    """Under `every`, gets the report of the first look, and of each later one that has news."""
    phase: Phase = field(default="starting", init=False)
    """What the load is doing now. Only `reading` and `reading again` move the report's `done_bytes`."""
