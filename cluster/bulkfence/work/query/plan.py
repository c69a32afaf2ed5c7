"""What an engine is told of a query."""

from dataclasses import dataclass

from bulkfence.tables.definition import Column, Table
from bulkfence.work.read.table_file import TableFile


@dataclass(frozen=True)
class QueryTable:
    """One of the tables that a query names."""

    name: str
    table: Table
    columns: tuple[Column, ...]
    """Those that the query needs."""
    trusted: bool
    files: tuple[TableFile, ...] | None
    """Local Parquet files that DuckDB may turn out to read as a scan does. With None, a scan feeds the query."""


@dataclass(frozen=True)
class QueryPlan:
    text: str
    tables: tuple[QueryTable, ...]
    buffer_size: int
    most_threads: int = 1
    reads_files: bool = True
    """Without it, scans feed all tables."""
    frugal_rows: int = 0
    """For a query that has run short of memory once, the rows in a batch of its result. It then has one thread."""
