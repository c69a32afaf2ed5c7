"""Every failure that users see."""

from __future__ import annotations

import errno
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bulkfence.ledger.reports import Report


class Error(Exception):
    """The base of all failures. `report` is set when a load failed, and `source` when one of its files is to blame."""

    code = "FAILED"
    reason_code: int | None = None
    exit_status = 1

    def __init__(self, message: str, *, log_id: str | None = None, source: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.log_id = log_id
        self.source = source
        self.report: Report | None = None

    def __str__(self) -> str:
        label = self.code if self.reason_code is None else f"{self.code} reason {self.reason_code}"
        text = f"{label}: {self.message}" if self.code.startswith("SQL") else self.message
        if self.report and self.report.in_doubt:
            text += f" The load may have committed even so; to find out, resume or abort {self.report.load_id}."
        return f"{text} Details: bulkfence log {self.log_id}" if self.log_id else text

    def to_json(self) -> dict[str, Any]:
        details = {"code": self.code, "reason_code": self.reason_code, "message": self.message, "log_id": self.log_id}
        return details | {"source": self.source} if self.source else details


class Refused(Error):
    """Wrong usage, a wrong definition or an ambiguous file. No work was done."""

    code = "REFUSED"
    exit_status = 2


class SpellingInDoubt(Refused):
    """A file leaves two readings of one column's values."""

    column = problem = ""


class TooManyRejects(Error):
    code = "REJECT_LIMIT"


class DataMismatch(Error):
    """A scan or INSERT met data that does not match the table's definition."""

    code = "SQL5104N"


class RowsInUse(DataMismatch):
    """Rows cannot be taken out of a table, because others refer to them."""


class AccessFailed(Error):
    """Storage, a damaged file or a SerDe raised an exception."""

    code = "SQL5105N"


class RowTooLarge(Error):
    code = "SQL5197N"


class EngineLost(Error):
    """The engine was lost while serving the request, and retries are used up."""

    code = "SQL5199N"
    reason_code = 1


class NoEngine(Error):
    """No engine is healthy, and `max_engines` forbids starting one."""

    code = "SQL5199N"
    reason_code = 4


class Stopped(Error):
    """A statement or a command was stopped before it had finished."""

    code = "STOPPED"
    exit_status = 3


class WorkLost(AccessFailed):
    """A file that a load wrote for itself is gone or damaged. The load's driver answers by starting over."""


class FilesAtFault(Error):
    """Reading has shown file errors, and the load has to start over without those files."""

    def __init__(self, causes: dict[str, str]) -> None:
        url, cause = next(iter(causes.items()))
        super().__init__(cause, source=url)
        self.causes = causes
        """By URL."""


class KeysDiffer(Error):
    """A load counted on a JSON file's records all having the same keys. Its driver answers with a plan that does not."""


class TableChanged(Error):
    """A table's columns or constraints are no longer those that a load was planned for. Its driver starts over."""

    def __init__(self, table: str) -> None:
        super().__init__(f"The definition of table {table} changed while it was being loaded.")


def is_out_of_memory(error: BaseException | None) -> bool:
    if error is None:
        return False
    is_named = type(error).__name__ == "OutOfMemoryException" or "bad_alloc" in str(error)
    is_memory = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
    return is_named or is_memory or is_out_of_memory(error.__cause__)


def did_you_mean(typed: str, names: Iterable[str]) -> str:
    """A question that offers the name which is closest to a misspelt one, or nothing if none is close."""
    import difflib

    by_lower_case = {name.lower(): name for name in names}
    close = difflib.get_close_matches(typed.lower(), by_lower_case, 1)
    return f"Did you mean {by_lower_case[close[0]]}?" if close else ""


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join([*names[:most], "..."] if len(names) > most else names)
