"""Named places on each side of every durable step, where a crash test can hold a process.

With BULKFENCE_FAILPOINTS naming a folder, the first process to reach a point whose name is a file
there renames that file to NAME.held.TIME.PID and waits until it is removed.
"""

import os
import time

_FOLDER = os.environ.get("BULKFENCE_FAILPOINTS")


def reach(name: str) -> None:
    if _FOLDER is None:
        return
    armed = os.path.join(_FOLDER, name)
    held = f"{armed}.held.{time.monotonic_ns()}.{os.getpid()}"
    try:
        os.rename(armed, held)
    except FileNotFoundError:
        return
    while os.path.exists(held):
        time.sleep(0.005)
