"""Engine settings, from arguments or BULKFENCE_* variables."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from bulkfence.errors import Refused
from bulkfence.sizes import GIB, MIB, format_size, parse_size

LEAST_ENGINE_MEMORY = 384 * MIB
ENGINE_ENVIRONMENT = {
    # Arrow's own allocator reserves address space up front, and so gets far past RLIMIT_DATA.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    # DuckDB's allocator would keep the address space of a query that has ended, and RLIMIT_DATA would count it.
    "DUCKDB_JE_MALLOC_CONF": "retain:false",
    # An engine is one core's worth of work.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TOKIO_WORKER_THREADS": "1",
}
POOL_SETTINGS = ("engines", "max_engines", "engine_memory", "engine_cool_down", "metrics_port", "metrics_host")
"""These belong to the pool. The others travel with each request."""


def _number(kind: type, least: float) -> Callable[[Any, str], Any]:
    def parse(value: Any, name: str) -> Any:
        try:
            number = kind(str(value))
        except ValueError:
            number = None
        if number is None or not least <= number < float("inf"):
            what = "whole number" if kind is int else "number"
            raise Refused(f"{name} must be a {what} from {least} up, not {value!r}.")
        return number

    return parse


def _setting(default: Any, parse: Callable[[Any, str], Any], meaning: str) -> Any:
    return field(default=default, metadata={"parse": parse, "meaning": meaning})


@dataclass(frozen=True)
class Settings:
    engines: int | None = _setting(None, _number(int, 1), "Engines on each node. Default: its cores.")
    max_engines: int | None = _setting(
        None, _number(int, 1), "The most engines on a node, lately lost ones included. Default: engines + retries + 1."
    )
    engine_memory: int = _setting(2 * GIB, parse_size, "Each engine's memory limit. Default: 2GiB.")
    engine_cool_down: float = _setting(
        10.0, _number(float, 0), "Seconds for which a lost engine counts toward max_engines. Default: 10."
    )
    request_timeout: float = _setting(
        120.0, _number(float, 0.1), "Seconds without progress after which a request has hung. Default: 120."
    )
    retries: int = _setting(2, _number(int, 0), "Further tries for a request that lost its engine. Default: 2.")
    buffer_size: int = _setting(16 * MIB, parse_size, "The largest row that a scan or INSERT takes. Default: 16MiB.")
    metrics_port: int | None = _setting(None, _number(int, 1), "Serve Prometheus metrics at /metrics on this port.")
    metrics_host: str = _setting(
        "127.0.0.1", lambda value, _: str(value), "The address to serve them on. Default: loopback."
    )
    given: frozenset[str] = frozenset()
    """The names of those that are not just defaults."""

    @classmethod
    def resolve(cls, arguments: Mapping[str, Any]) -> "Settings":
        """Check the settings among the arguments, and take the others from the environment."""
        parsers = {setting.name: setting.metadata["parse"] for setting in fields(cls) if setting.metadata}
        if unknown := sorted(arguments.keys() - parsers.keys()):
            raise Refused(f"There is no setting {unknown[0]}. The settings are {', '.join(parsers)}.")
        values = {}
        for name, parse in parsers.items():
            value = arguments.get(name)
            if value is None:
                value = os.environ.get(f"BULKFENCE_{name.upper()}") or None
            if value is not None:
                values[name] = parse(value, name)
        settings = cls(**values, given=frozenset(values))
        if settings.engine_memory < LEAST_ENGINE_MEMORY:
            raise Refused(f"engine_memory must be at least {format_size(LEAST_ENGINE_MEMORY)}.")
        if settings.engines and settings.max_engines and settings.max_engines < settings.engines:
            raise Refused("max_engines cannot be less than engines.")
        return settings

    def require_same_pool(self, running: "Settings") -> None:
        """Refuse a setting that was given, belongs to the pool, and differs from what the running pool has."""
        for name in POOL_SETTINGS:
            has, wanted = getattr(running, name), getattr(self, name)
            if name in self.given and has != wanted:
                if name == "engine_memory":
                    has, wanted = format_size(has), format_size(wanted)
                raise Refused(
                    f"The running pool has {name}={has}, not {wanted}. "
                    "Leave the setting out, or restart the cluster with it."
                )

    def limits(self, cores: int) -> tuple[int, int]:
        """(engines, max_engines) on a node with this many cores."""
        engines = self.engines or min(max(cores, 1), self.max_engines or cores or 1)
        return engines, self.max_engines or engines + self.retries + 1
