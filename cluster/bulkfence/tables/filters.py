"""Conditions on rows, evaluated by DuckDB so that they mean the same in a scan as in a SELECT."""

import re
import textwrap
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from bulkfence.errors import Error, Refused
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.bounds import UNBOUNDED, Bounds
from bulkfence.tables.definition import Column, Table, no_such_column
from bulkfence.tables.faults import Fault
from bulkfence.tables.types import quoted

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_NO_SUCH_COLUMN = re.compile(r'Referenced column "(.+?)" (?:was )?not found|does not have a column named "(.+?)"')
_CONDITION_SHOWN = 200
_thread = threading.local()


def sandbox(zone: str = "UTC", **settings: Any) -> "DuckDBPyConnection":
    """A DuckDB that sees only what it is handed: no files, no network, no extensions, no Python variables."""
    connection = unlocked_sandbox(zone, **settings)
    lock(connection)
    return connection


def unlocked_sandbox(zone: str = "UTC", **settings: Any) -> "DuckDBPyConnection":
    """One whose settings can still be changed. It must be given to `lock` before it runs a user's SQL."""
    import duckdb

    off = ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements")
    connection = duckdb.connect(config={**dict.fromkeys(off, False), **settings})
    connection.execute("SET TimeZone = ?", [zone])
    connection.execute("SET enable_progress_bar = false")
    return connection


def lock(connection: "DuckDBPyConnection") -> None:
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")


def query(sql: str, zone: str = "UTC", /, **tables: pa.Table) -> pa.Table:
    """Runs SQL over Arrow tables, on the calling thread alone, and keeps the order of the rows."""
    if not hasattr(_thread, zone):  # each zone has a connection, since its settings are locked
        # DuckDB takes any Arrow stream for one row, so it would reorder joins for the worse.
        as_written = "join_order,build_side_probe_side"
        setattr(_thread, zone, sandbox(zone, threads=1, temp_directory="", disabled_optimizers=as_written))
    connection = getattr(_thread, zone)
    try:
        for name, rows in tables.items():
            connection.register(name, ArrowStream(rows))
        return connection.sql(sql).to_arrow_table()
    finally:
        for name in tables:
            connection.unregister(name)


class ArrowStream:
    """Rows as an Arrow stream. Given a table itself, DuckDB would import pyarrow.dataset and read it through that."""

    def __init__(self, rows: pa.Table) -> None:
        self._rows = rows if rows.num_columns else pa.table([pa.nulls(len(rows), pa.bool_())], names=["_"])

    def __arrow_c_schema__(self) -> object:
        return self._rows.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.__arrow_c_stream__(requested_schema)


def holds(condition: str, rows: pa.Table, *, stands_for: str | None = None) -> pa.ChunkedArray:
    """Evaluates a condition for each row: true, false or NULL. An error quotes the one that it `stands_for`."""
    import duckdb

    try:
        return query(f"SELECT CAST(({condition}) AS BOOLEAN) FROM input", input=rows).column(0)
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        shown = textwrap.shorten(stands_for or condition, _CONDITION_SHOWN, placeholder=" ...")
        raise Error(f"The condition {shown} failed: {headline(error)}") from None


def misspelt_column(error: Error, tables: Sequence[Table]) -> Refused | None:
    """DuckDB is shown only the columns that a statement names, so its own suggestions are of no use."""
    found = _NO_SUCH_COLUMN.search(error.message)
    if not (found and tables):
        return None
    name = found[1] or found[2]
    is_known = any(column.name.lower() == name.lower() for table in tables for column in table.columns)
    return None if is_known else no_such_column(tables, name)


def json_objects(tree: object) -> Iterator[dict[str, Any]]:
    """All those in a statement or a plan that DuckDB has written as JSON."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending += node.values()
        elif isinstance(node, list):
            pending += node


def headline(error: BaseException) -> str:
    """DuckDB's message without its copy of the statement."""
    return " ".join(str(error).partition("\n\nLINE ")[0].split())


@dataclass(frozen=True)
class Filter:
    """A condition on rows, with the weaker ones that can rule out a whole file or row group."""

    condition: str
    columns: tuple[Column, ...]
    on_partitions: str | None = None
    """The part of the condition that needs only partition columns."""
    on_bounds: str | None = None
    """False only where no row can match, given `low0`, `high0` and so on for each of `bounded`."""
    bounded: tuple[Column, ...] = ()

    def keeps(self, rows: pa.Table) -> pa.ChunkedArray:
        """For each row, whether the condition is true."""
        return holds(self.condition, self.inputs(rows)).fill_null(False)

    def inputs(self, rows: pa.Table) -> pa.Table:
        """The columns that the condition needs."""
        # DuckDB would take a dictionary for an ENUM, which compares differently.
        schema = pa.schema((column.name, arrow_type(column.type)) for column in self.columns)
        chosen = rows.select(schema.names)
        return chosen.cast(schema) if len(schema) else chosen

    def may_match(self, bounds: list[Mapping[str, Bounds]]) -> list[bool]:
        """For each file or row group, whether any row could match, going by its least and greatest values."""
        if self.on_bounds is None or not any(bounds):
            return [True] * len(bounds)
        edges = {
            f"{edge}{index}": pa.array(
                [known.get(column.name, UNBOUNDED)[side] for known in bounds], arrow_type(column.type)
            )
            for index, column in enumerate(self.bounded)
            for side, edge in enumerate(("low", "high"))
        }
        possible: list[bool] = (
            holds(self.on_bounds, pa.table(edges), stands_for=self.condition).fill_null(True).to_pylist()
        )
        return possible


@dataclass(frozen=True)
class Check:
    """A condition that each row must meet."""

    message: str
    """For a row that fails it."""
    filter: Filter
    fault: Fault = Fault.CHECK
    fills: tuple[str, str] | None = None
    """A generated column's name, and the SQL for the value that it gets where it is NULL, before any check."""

    def filled(self, rows: pa.Table) -> pa.Table:
        if self.fills is None or not rows[self.fills[0]].null_count:
            return rows
        name, value = self.fills
        inputs = self.filter.inputs(rows)
        values = query(f"SELECT coalesce({quoted(name)}, {value}) FROM input", input=inputs).column(0)
        return rows.set_column(rows.column_names.index(name), name, values.cast(inputs[name].type))
