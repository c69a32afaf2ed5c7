"""--infer: a table made to fit a load's files."""

from typing import cast

from sqlglot import exp

from bulkfence.engines.client import Pool
from bulkfence.ledger.home import Home
from bulkfence.sql.create import create_table
from bulkfence.sql.discover import columns_of
from bulkfence.storage import FileInfo
from bulkfence.tables import ddl
from bulkfence.tables.lineage import LINEAGE_COLUMNS
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.parsing import quoted_if_needed, split_statements


def infer_table(
    home: Home,
    pool: Pool,
    name: str,
    files: list[FileInfo],
    parse_options: ParseOptions,
    *,
    lineage: bool,
    create: bool,
) -> str:
    """The DDL of a table for these files, which is run if `create` is set."""
    found = columns_of(pool, files, parse_options)
    taken = {column.name.lower() for column in found}
    added = [column for column in LINEAGE_COLUMNS if lineage and column.name not in taken]
    columns = ",\n".join(f"  {quoted_if_needed(column.name)} {column.type}" for column in (*found, *added))
    text = f"CREATE TABLE {quoted_if_needed(name)} (\n{columns}\n);"
    parsed = ddl.parse_create(cast(exp.Create, split_statements(text)[0].parse()))
    if create:
        create_table(home, lambda: pool, parsed, if_missing=True)
    return text
