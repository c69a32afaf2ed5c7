"""Whether a process that was noted down earlier is still there."""

from contextlib import suppress

import psutil

_CLOCK_SLACK_SECONDS = 2


def start_time(pid: int) -> float:
    """What to note down beside a process's id, for `find_process`."""
    return psutil.Process(pid).create_time()


def find_process(pid: int, born: float) -> psutil.Process | None:
    """The living process with this id and start time. The id alone may have passed to another."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if abs(process.create_time() - born) < _CLOCK_SLACK_SECONDS and is_alive(process):
            return process
    return None


def is_alive(process: psutil.Process) -> bool:
    """A process that has ended counts as dead even before its parent has collected it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
