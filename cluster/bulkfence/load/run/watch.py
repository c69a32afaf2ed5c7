"""How a caller follows a load, and stops it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from bulkfence.ledger.records import Report


@dataclass
class Watch:
    progress: Callable[[Report], None] = lambda _: None
    stop: threading.Event = field(default_factory=threading.Event)
