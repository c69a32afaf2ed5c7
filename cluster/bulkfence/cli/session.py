"""One run of a command: its connection, and how it prints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from bulkfence.cli.rows import print_json
from bulkfence.client import Database
from bulkfence.display.next_steps import InShell
from bulkfence.display.summary import summary
from bulkfence.ledger.reports import Report

LISTED = 20
EXIT_STATUS = {"failed": 1, "aborted": 1, "stopped": 3, "interrupted": 3}
_FILES_SET_ASIDE = 4
_Item = TypeVar("_Item")


@dataclass
class Session:
    db: Database
    as_json: bool
    caller: InShell
    is_verbose: bool

    def show(self, value: object, for_people: Callable[[], str]) -> None:
        if self.as_json:
            print_json(value)
        else:
            print(for_people())

    def show_newest(
        self,
        fetch: Callable[[int | None], Sequence[_Item]],
        limit: int | None,
        listing: Callable[[Sequence[_Item]], str],
        what: str,
    ) -> None:
        """People get a screenful unless they ask for more."""
        is_cut = limit is None and not self.as_json
        items = fetch(LISTED + 1 if is_cut else limit)
        if not items:
            self.show(items, lambda: f"There are no {what}.")
        elif is_cut and len(items) > LISTED:
            print(f"{listing(items[:LISTED])}\nThere are older ones. To see them, pass --limit with a larger number.")
        else:
            self.show(items, lambda: listing(items))

    def summary(self, report: Report, *, with_error: bool = True) -> str:
        return summary(report, self.caller, with_error=with_error, with_stats=self.is_verbose)

    def show_report(self, report: Report) -> int:
        """Prints a load's report, and returns the exit status that the load had."""
        self.show(report, lambda: self.summary(report))
        return exit_status(report)


def exit_status(report: Report) -> int:
    has_set_aside = any(file.state == "set_aside" for file in report.files)
    return EXIT_STATUS.get(report.state, _FILES_SET_ASIDE if has_set_aside else 0)
