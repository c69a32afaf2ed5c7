"""Starting, finding and stopping a Ray node on this machine. Nothing here imports Ray."""

import fcntl
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import psutil

from bulkfence.engines.settings import ENGINE_ENVIRONMENT
from bulkfence.errors import Error
from bulkfence.processes import find_process, start_time
from bulkfence.sizes import MIB

_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    **ENGINE_ENVIRONMENT,
}
_STOP_SECONDS = 30
_LEAST_ROOM = MIB


def require_room(folder: str) -> None:
    """Fail if Ray's temporary folder is full. Its workers would die as they start, and Ray start others for ever."""
    if os.path.isdir(folder) and shutil.disk_usage(folder).free < _LEAST_ROOM:
        raise Error(
            f"Ray cannot work, because the disk of its temporary folder {folder} is full. Free some, or set TMPDIR."
        )


class Host:
    """The process that owns a local node. It starts in the background, so that the caller can import Ray meanwhile."""

    def __init__(self, *, embedded: bool) -> None:
        require_room(os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp")  # as Ray chooses it
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        environment = {**os.environ, **_ENVIRONMENT}
        environment.pop("RAY_ADDRESS", None)
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # cli/start.py says why
        # In a session of its own, or Ctrl-C would end the engines before the load could stop.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "bulkfence.engines.cluster.host", "embedded" if embedded else "warm"],
            stdin=subprocess.PIPE if embedded else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=environment,
            cwd="/",
            start_new_session=True,
        )

    def address(self) -> str:
        """Wait for the node to start, and return its address."""
        assert self.process.stdout is not None
        with self.process.stdout as output, self._errors as errors:
            if address := output.readline().decode().strip():
                return address
            self.process.wait()
            errors.seek(0)
            raise Error(f"Ray did not start: {errors.read().decode(errors='replace')[-2000:].strip()}")

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()
        if self.process.stdin:
            self.process.stdin.close()


class WarmCluster(msgspec.Struct, frozen=True):
    """A local cluster that outlives the command that started it. The process is its host."""

    address: str
    pid: int
    born: float

    def process(self) -> psutil.Process | None:
        return find_process(self.pid, self.born)


def find_warm() -> WarmCluster | None:
    """The cluster of `bulkfence cluster start`, if it is alive and within reach."""
    try:
        cluster = msgspec.json.decode(_state_file().read_bytes(), type=WarmCluster)
        if cluster.process():
            host, _, port = cluster.address.rpartition(":")
            socket.create_connection((host, int(port)), timeout=5).close()
            return cluster
    except (OSError, msgspec.DecodeError):
        pass
    return None


def start_warm() -> WarmCluster:
    with _exclusively():
        if cluster := find_warm():
            return cluster
        host = Host(embedded=False)
        cluster = WarmCluster(host.address(), host.process.pid, start_time(host.process.pid))
        _state_file().write_bytes(msgspec.json.encode(cluster))
        return cluster


def stop_warm() -> bool:
    """Stop the warm cluster. Returns whether one was running."""
    with _exclusively():
        cluster = find_warm()
        process = cluster.process() if cluster else None
        if cluster is None or process is None:
            return False
        process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        while cluster.process():
            if time.monotonic() > deadline:
                process.kill()
            time.sleep(0.02)
        _state_file().unlink()
        return True


def _state_file() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "bulkfence", f"cluster-{socket.gethostname()}.json")


@contextmanager
def _exclusively() -> Iterator[None]:
    _state_file().parent.mkdir(parents=True, exist_ok=True)
    with open(_state_file().with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
