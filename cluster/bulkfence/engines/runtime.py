"""This process's connection to Ray, which all of its open databases share. Ray is imported only to connect."""

from __future__ import annotations

import atexit
import importlib
import socket
import sys
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING

from bulkfence.engines.cluster.local_cluster import Host, find_warm
from bulkfence.engines.settings import Settings
from bulkfence.errors import Refused

if TYPE_CHECKING:
    from bulkfence.engines.interface import Cluster


class _Runtime:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users: set[int] = set()
        self._host: Host | None = None
        self._connection = ExitStack()
        self._address: str | None = None
        """Where we have connected. None also if the program itself has initialised Ray."""

    def prepare(self, address: str | None) -> None:
        """Begin to start an embedded node, if one will be needed."""
        with self._lock:
            # Not the entry itself, which another thread may still be importing.
            ray = importlib.import_module("ray") if "ray" in sys.modules else None
            if not (self._host or address or (ray and ray.is_initialized()) or find_warm()):
                self._host = Host(embedded=True)

    def acquire(self, user: object, address: str | None, settings: Settings) -> Cluster:
        """Connect until `user` is released, and find the pool, or start it with these settings."""
        with self._lock:
            self.prepare(address)
            import ray

            from bulkfence.engines.on_ray import RayCluster

            if not ray.is_initialized():
                try:
                    self._connect(address or self._default_address())
                except BaseException:
                    self.shut_down()
                    raise
            elif address and self._address and address != self._address:
                raise Refused(
                    f"This process is connected to Ray at {self._address}, and cannot also use {address}. "
                    "Close the other connections first."
                )
            self._users.add(id(user))
        return RayCluster(settings)

    def release(self, user: object) -> None:
        with self._lock:
            self._users.discard(id(user))
            if not self._users:
                self.shut_down()

    def shut_down(self) -> None:
        """Disconnect, and end an embedded node. Ray that the program itself initialised is left as it is."""
        with self._lock:
            self._connection.close()
            if self._host:
                self._host.stop()
            self._host, self._address = None, None

    def _default_address(self) -> str:
        if self._host:
            from bulkfence.engines.cluster.ray_internals import import_ahead

            import_ahead()  # while the node starts
            return self._host.address()
        warm = find_warm()
        return warm.address if warm else "auto"

    def _connect(self, address: str) -> None:
        from ray.exceptions import AuthenticationError

        from bulkfence.engines.cluster.ray_internals import connected

        _require_answer(address)
        warm = find_warm()
        is_ours = self._host is not None or (warm is not None and warm.address == address)
        self._connection.close()  # in case the program has shut Ray down under us
        try:
            self._connection.enter_context(connected(address, on_loopback=is_ours))
        except (ConnectionError, ValueError, AuthenticationError) as error:
            if is_ours and isinstance(error, AuthenticationError):
                raise Refused(
                    "The local cluster was started with another RAY_AUTH_TOKEN, or with none. "
                    "Set that as it was, or run: bulkfence cluster stop"
                ) from None
            raise Refused(f"Cannot use the Ray cluster at {address}: {error}") from None
        self._address = address


def _require_answer(address: str) -> None:
    """Refuse an address at which nothing listens. Ray itself would keep trying for minutes."""
    if "://" in address:
        raise Refused(
            f"{address} is not the address of a Ray head, such as 10.0.0.5:6379. From outside the cluster, use `ray job submit`."
        )
    host, _, port = address.rpartition(":")
    if port.isdigit():
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except OSError as error:
            raise Refused(
                f"No Ray cluster answers at {address}: {error.strerror or error}. Check --address and RAY_ADDRESS."
            ) from None


runtime = _Runtime()
atexit.register(runtime.shut_down)
