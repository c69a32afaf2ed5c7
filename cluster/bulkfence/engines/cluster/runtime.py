"""This process's connection to Ray, which all of its open databases share."""

import atexit
import importlib
import logging
import os
import signal
import socket
import sys
import threading

from bulkfence.engines.cluster.local_cluster import Host, find_warm
from bulkfence.errors import Refused

# Under `uv run`, Ray would otherwise build the environment again for its workers.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")


class _Runtime:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users: set[int] = set()
        self._host: Host | None = None
        self._address: str | None = None
        self._connected = False

    def prepare(self, address: str | None) -> None:
        """Begin to start an embedded node, if one will be needed."""
        with self._lock:
            # Not the entry itself, which another thread may still be importing.
            ray = importlib.import_module("ray") if "ray" in sys.modules else None
            if not (self._host or address or (ray and ray.is_initialized()) or find_warm()):
                self._host = Host(embedded=True)

    def acquire(self, user: object, address: str | None) -> None:
        with self._lock:
            self.prepare(address)
            import ray

            if not ray.is_initialized():
                warm = find_warm()
                try:
                    self._connect(address or (self._host.address() if self._host else warm.address if warm else "auto"))
                except BaseException:
                    self.shut_down()
                    raise
            elif address and self._connected and address != self._address:
                raise Refused(f"This process is connected to Ray at {self._address}, and cannot also use {address}.")
            self._users.add(id(user))

    def release(self, user: object) -> None:
        with self._lock:
            self._users.discard(id(user))
            if not self._users:
                self.shut_down()

    def shut_down(self) -> None:
        """Ray that the program itself initialised is left as it is."""
        with self._lock:
            if self._connected:
                sys.modules["ray"].shutdown()
            if self._host:
                self._host.stop()
            self._host, self._address, self._connected = None, None, False

    def _connect(self, address: str) -> None:
        import ray
        from ray._private import ray_constants

        if "://" in address:
            raise Refused(f"{address} is not the address of a Ray head, such as 10.0.0.5:6379. Try `ray job submit`.")
        host, _, port = address.rpartition(":")
        if port.isdigit():
            try:  # Ray itself would keep trying for minutes
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            except OSError as error:
                raise Refused(f"No Ray cluster answers at {address}: {error.strerror or error}.") from None
        warm = find_warm()
        is_ours = self._host is not None or (warm is not None and warm.address == address)
        clusters, on_sigterm = ray_constants.ENABLE_RAY_CLUSTER, signal.getsignal(signal.SIGTERM)
        # Or Ray swaps 127.0.0.1 for this machine's outside address, on which our node does not listen.
        ray_constants.ENABLE_RAY_CLUSTER = clusters and not is_ours
        # Ray prints news of any dead worker on standard output, which belongs to the command's own result.
        ray._private.worker.print_to_stdstream = lambda data, ignore_prefix: None
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise Refused(f"Cannot use the Ray cluster at {address}: {error}") from None
        finally:
            ray_constants.ENABLE_RAY_CLUSTER = clusters
            if threading.current_thread() is threading.main_thread() and on_sigterm is not None:
                signal.signal(signal.SIGTERM, on_sigterm)
        self._address, self._connected = address, True


runtime = _Runtime()
atexit.register(runtime.shut_down)
