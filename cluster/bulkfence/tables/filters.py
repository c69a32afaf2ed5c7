"""Conditions on rows, evaluated by DuckDB so that they mean the same in a scan as in a SELECT."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from bulkfence.errors import Error
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.definition import Column

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_thread = threading.local()


def sandbox(**settings: Any) -> "DuckDBPyConnection":
    """A DuckDB that sees only what it is handed: no files, no network, no extensions, no Python variables."""
    import duckdb

    off = ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements")
    connection = duckdb.connect(config={**dict.fromkeys(off, False), **settings})
    connection.execute(
        "SET TimeZone = 'UTC'; SET enable_progress_bar = false;"
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return connection


def holds(condition: str, rows: pa.Table) -> pa.ChunkedArray:
    """For each row: true, false or NULL."""
    import duckdb

    if not hasattr(_thread, "connection"):
        _thread.connection = sandbox(threads=1, temp_directory="")
    connection = _thread.connection
    if not rows.num_columns:
        rows = pa.table([pa.nulls(len(rows), pa.bool_())], names=["_"])
    connection.register("input", rows)
    try:
        return connection.sql(f"SELECT CAST(({condition}) AS BOOLEAN) FROM input").to_arrow_table().column(0)
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        raise Error(f"The condition {condition} failed: {headline(error)}") from None
    finally:
        connection.unregister("input")


def headline(error: Exception) -> str:
    """DuckDB's message without its copy of the statement."""
    return " ".join(str(error).partition("\n\nLINE ")[0].split())


@dataclass(frozen=True)
class Filter:
    condition: str
    columns: tuple[Column, ...]
    on_partitions: str | None = None
    """The part of the condition that needs only partition columns."""
    on_bounds: str | None = None
    """False only where no row can match, given `low0`, `high0` and so on for each of `bounded`."""
    bounded: tuple[Column, ...] = ()

    def keeps(self, rows: pa.Table) -> pa.ChunkedArray:
        return holds(self.condition, rows.select([column.name for column in self.columns])).fill_null(False)

    def may_match(self, bounds: list[Mapping[str, tuple[Any, Any]]]) -> list[bool]:
        """For each file or row group, from the least and greatest values that are known of it."""
        if self.on_bounds is None or not any(bounds):
            return [True] * len(bounds)
        edges = {
            f"{edge}{index}": pa.array(
                [each.get(column.name, (None, None))[side] for each in bounds], arrow_type(column.type)
            )
            for index, column in enumerate(self.bounded)
            for side, edge in enumerate(("low", "high"))
        }
        verdicts: list[bool] = holds(self.on_bounds, pa.table(edges)).fill_null(True).to_pylist()
        return verdicts
