"""A load's progress on standard error: a bar on a terminal, and a line now and then elsewhere."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bulkfence.ledger.reports import Report
from bulkfence.load.run.watch import Watch
from bulkfence.sizes import format_size

_LINE_SECONDS = 5


class _Display:
    def __init__(self) -> None:
        self._began = self._last_line = 0.0
        self._bar: Any = None

    def show(self, report: Report) -> None:
        now = time.monotonic()
        if not report.source_bytes:  # an undo reads no source
            return
        if not self._began:
            self._began = self._last_line = now
            self._start(report)
        rate = (report.done_bytes - report.resumed_bytes) / max(now - self._began, 1e-3)
        left = f", {_duration((report.source_bytes - report.done_bytes) / rate)} left" if rate else ""
        rejects = report.input_rejected + report.rejected
        text = f"{report.read:,} records, {rejects:,} rejected, {format_size(rate)}/s{left}"
        if self._bar:
            self._bar.update(
                self._bar.task_ids[0], completed=report.done_bytes, total=report.source_bytes, description=text
            )
        elif now - self._last_line >= _LINE_SECONDS:
            self._last_line = now
            print(f"{report.done_bytes / max(report.source_bytes, 1):4.0%}  {text}", file=sys.stderr, flush=True)

    def _start(self, report: Report) -> None:
        if not sys.stderr.isatty():
            verb = "resumes" if report.resumed_bytes else "begins"
            print(f"Load {report.load_id} {verb}: {format_size(report.source_bytes)}.", file=sys.stderr, flush=True)
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        parts = BarColumn(24), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*parts, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._bar.add_task("")
        self._bar.start()

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._began, self._bar = 0, None


@contextmanager
def watching(on_round: Callable[[Report], None] = lambda _: None) -> Iterator[Watch]:
    """Shows a load's progress, and lets signals stop it.

    The first Ctrl-C or SIGTERM stops the load at its next recovery point, and a second one at once.
    """
    display = _Display()

    def end_round(report: Report) -> None:
        display.close()
        on_round(report)

    watch = Watch(display.show, on_round=end_round)

    def stop(*_: object) -> None:
        if watch.stop.is_set():
            raise KeyboardInterrupt
        watch.stop.set()
        print("Stopping at the next recovery point.", file=sys.stderr, flush=True)

    earlier = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield watch
    finally:
        display.close()
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
