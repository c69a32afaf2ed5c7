"""The process that owns a local Ray node: `python -m bulkfence.engines.cluster.host embedded|warm`.

It prints the node's address, and takes the node down when told to end. An embedded host is told so when
its standard input closes, which happens however the process that started it dies.
"""

import logging
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import NoReturn

import psutil

from bulkfence.engines.cluster import ray_internals
from bulkfence.processes import is_alive

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def _end(*, failed: bool) -> NoReturn:
    """Kill the node's processes and exit, keeping the logs of a failure. Ray's own shutdown would leave workers behind."""
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    while living := [process for process in psutil.Process().children(recursive=True) if is_alive(process)]:
        for process in living:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        while any(map(is_alive, living)):
            time.sleep(0.002)
    if not failed:
        for session in ray_internals.own_session_folders():
            shutil.rmtree(session, ignore_errors=True)
    os._exit(1 if failed else 0)


def _end_with_input() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    logging.basicConfig(level=logging.ERROR)
    for number in _ENDING_SIGNALS:
        signal.signal(number, lambda *_: _end(failed=False))
    if sys.argv[1] == "embedded":
        threading.Thread(target=_end_with_input, daemon=True).start()
    try:
        address, servers = ray_internals.start_head_node()
        os.write(1, f"{address}\n".encode())
        while all(server.poll() is None for server in servers):
            time.sleep(0.2)
    except Exception:
        traceback.print_exc()
    _end(failed=True)


if __name__ == "__main__":
    main()
