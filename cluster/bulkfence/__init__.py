"""bulkfence: every record lands exactly once, in the table or in the rejects."""

import importlib
from typing import TYPE_CHECKING, Any

from bulkfence.errors import (
    AccessFailed,
    DataMismatch,
    EngineLost,
    Error,
    NoEngine,
    Refused,
    RowTooLarge,
    Stopped,
    TooManyRejects,
)
from bulkfence.serde import SerDe

if TYPE_CHECKING:
    from bulkfence.client import Database, connect
    from bulkfence.keywords import LoadKeywords, SettingKeywords
    from bulkfence.ledger.reports import Report
    from bulkfence.load.run.watch import Watch
    from bulkfence.scan.scan import Scan

__all__ = [
    "AccessFailed", "DataMismatch", "Database", "EngineLost", "Error", "LoadKeywords", "NoEngine", "Refused", "Report",
    "RowTooLarge", "Scan", "SerDe", "SettingKeywords", "Stopped", "TooManyRejects", "Watch", "connect",
]  # fmt: skip

# Every Ray worker imports this package, and most need none of these.
_ON_FIRST_USE = {
    "Database": "client",
    "connect": "client",
    "Report": "ledger.reports",
    "Watch": "load.run.watch",
    "Scan": "scan.scan",
    "LoadKeywords": "keywords",
    "SettingKeywords": "keywords",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'bulkfence' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bulkfence.{_ON_FIRST_USE[name]}"), name)
