"""How a caller follows a load, and stops it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from bulkfence.ledger.reports import Report


@dataclass
class Watch:
    progress: Callable[[Report], None] = lambda _: None
    stop: threading.Event = field(default_factory=threading.Event)
    on_round: Callable[[Report], None] = lambda _: None
    """Under `every`, gets the report of the first look, and of each later one that has news."""
