"""A load's progress on standard error: a bar on a terminal, and a line now and then elsewhere."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bulkfence.ledger.reports import Report
from bulkfence.load.run.watch import Watch
from bulkfence.sizes import format_size

LINE_SECONDS = 5.0
_BAR_SECONDS = 0.1


class Gauge:
    """Says how a load stands. It gives a share only for a reading with bytes left, since no other work can be measured."""

    def __init__(self) -> None:
        self.report: Report | None = None
        self._phase, self._since, self._bytes_before = "", 0.0, 0

    def note(self, report: Report, phase: str, now: float) -> None:
        if phase != self._phase or self.report is None:
            self._phase, self._since, self._bytes_before = phase, now, report.done_bytes
        self.report = report

    def read(self, phase: str, now: float) -> tuple[float | None, str]:
        """The share of this phase that is done, and words for all of it."""
        report, name = self.report, phase.capitalize()
        if report is None or not report.source_bytes:  # an undo reads no source
            return None, name
        counts = f"{name}: {report.read:,} records, {report.input_rejected + report.rejected:,} rejected"
        left = report.source_bytes - report.done_bytes
        if not (left and phase == self._phase and phase.startswith("reading")):
            return None, counts
        if (rate := (report.done_bytes - self._bytes_before) / max(now - self._since, 1e-3)) > 0:
            counts += f", {format_size(rate)}/s, {_duration(left / rate)} left"
        return min(report.done_bytes / report.source_bytes, 0.99), counts


class _Display:
    """Draws from a thread of its own, since a commit or a start has no news for as long as it takes."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._gauge, self._is_terminal = watch, Gauge(), sys.stderr.isatty()
        self._bar: Any = None
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="progress", daemon=True)
        self._thread.start()

    def note(self, report: Report) -> None:
        with self._lock:
            is_new = self._gauge.report is None or self._gauge.report.load_id != report.load_id
            if is_new and report.source_bytes and not self._is_terminal:
                verb = "resumes" if report.resumed_bytes else "begins"
                print(f"Load {report.load_id} {verb}: {format_size(report.source_bytes)}.", file=sys.stderr, flush=True)
            self._gauge.note(report, self._watch.phase, time.monotonic())

    @contextmanager
    def out_of_the_way(self) -> Iterator[None]:
        with self._lock:
            self._clear()
            yield

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._clear()

    def _run(self) -> None:
        while not self._closed.wait(_BAR_SECONDS if self._is_terminal else LINE_SECONDS):
            with self._lock:
                self._draw()

    def _draw(self) -> None:
        if (phase := self._watch.phase) == "waiting":
            self._clear()
            return
        share, words = self._gauge.read(phase, time.monotonic())
        text = words if share is None else f"{share:.0%} {words}"
        if not self._is_terminal:
            print(text, file=sys.stderr, flush=True)
            return
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        line = Table.grid(padding=(0, 1))
        bar = ProgressBar(total=None if share is None else 1, completed=share or 0, width=16)
        line.add_row(bar, Text(text, no_wrap=True, overflow="ellipsis"))
        self._bar = self._bar or _start_live_line()
        self._bar.update(line, refresh=True)

    def _clear(self) -> None:
        if self._bar:
            self._bar.stop()
        if self._bar or self._watch.phase == "waiting":
            self._bar, self._gauge = None, Gauge()


def _start_live_line() -> Any:
    from rich.console import Console
    from rich.live import Live

    live = Live(console=Console(file=sys.stderr), auto_refresh=False, transient=True, redirect_stdout=False)
    live.start()
    return live


@contextmanager
def watching(on_round: Callable[[Report], None] = lambda _: None) -> Iterator[Watch]:
    """Shows a load's progress, and lets signals stop it.

    The first Ctrl-C or SIGTERM stops the load at its next recovery point, and a second one at once.
    """
    watch = Watch()
    display = _Display(watch)

    def end_round(report: Report) -> None:
        with display.out_of_the_way():
            on_round(report)

    watch.progress, watch.on_round = display.note, end_round

    def stop(*_: object) -> None:
        if watch.stop.is_set():
            raise KeyboardInterrupt
        watch.stop.set()
        print("Stopping at the next recovery point. To stop at once, press Ctrl-C again.", file=sys.stderr, flush=True)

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
