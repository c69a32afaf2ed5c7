"""Engine settings, from arguments or BULKFENCE_* variables."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from bulkfence.errors import Refused, did_you_mean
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


def _setting(default: Any, parse: Callable[[Any, str], Any], value_name: str, meaning: str) -> Any:
    return field(default=default, metadata={"parse": parse, "value_name": value_name, "meaning": meaning})


@dataclass(frozen=True)
class NodeSize:
    """What a node offers to Ray's tasks and actors."""

    cores: int
    memory: int


@dataclass(frozen=True)
class Settings:
    engines: int | None = _setting(
        None,
        _number(int, 1),
        "N",
        "Run this many engines on each node. The default is one for each core, as far as its memory goes.",
    )
    max_engines: int | None = _setting(
        None,
        _number(int, 1),
        "N",
        "Allow this many on a node, counting those lost lately. The default is engines + retries + 1.",
    )
    engine_memory: int = _setting(
        2 * GIB,
        parse_size,
        "SIZE",
        "Limit each engine to this much memory, from 384MiB up. The default is 2GiB, or all that a smaller node has.",
    )
    engine_cool_down: float = _setting(
        10.0, _number(float, 0), "SECONDS", "Count a lost engine toward the most for this long. The default is 10."
    )
    request_timeout: float = _setting(
        120.0,
        _number(float, 0.1),
        "SECONDS",
        "Take a request for hung after this long without progress. The default is 120.",
    )
    retries: int = _setting(
        2, _number(int, 0), "N", "Try a request that lost its engine this many more times. The default is 2."
    )
    buffer_size: int = _setting(
        16 * MIB, parse_size, "SIZE", "Allow rows of up to this size in a scan or an INSERT. The default is 16MiB."
    )
    metrics_port: int | None = _setting(
        None, _number(int, 1), "PORT", "Serve Prometheus metrics at /metrics on this port."
    )
    metrics_host: str = _setting(
        "127.0.0.1",
        lambda value, _: str(value),
        "ADDRESS",
        "Serve the metrics on this address. The default is 127.0.0.1.",
    )
    given: frozenset[str] = frozenset()
    """The names of those that are not just defaults."""

    @classmethod
    def resolve(cls, arguments: Mapping[str, Any]) -> "Settings":
        """Check the settings among the arguments, and take the others from the environment."""
        parsers = {setting.name: setting.metadata["parse"] for setting in fields(cls) if setting.metadata}
        if unknown := sorted(arguments.keys() - parsers.keys()):
            advice = did_you_mean(unknown[0], parsers) or f"The settings are {', '.join(parsers)}."
            raise Refused(f"There is no setting {unknown[0]}. {advice}")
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

    def limits(self, node: NodeSize) -> tuple[int, int]:
        """(engines, max_engines) on a node."""
        fitting = max(min(node.cores, node.memory // self.engine_memory), 1)
        engines = self.engines or min(fitting, self.max_engines or fitting)
        return engines, self.max_engines or engines + self.retries + 1

    def memory_limit(self, node: NodeSize) -> int:
        """An engine's fence has to act before its node runs out, or Ray would kill a process of its own choice."""
        if "engine_memory" in self.given:
            return self.engine_memory
        return max(min(self.engine_memory, node.memory // MIB * MIB), LEAST_ENGINE_MEMORY)

    def memory_claim(self, node: NodeSize) -> int:
        """What an engine reserves with Ray. It is less than its limit where a node was given more engines than fit."""
        return min(self.memory_limit(node), node.memory // self.limits(node)[0] // MIB * MIB)
