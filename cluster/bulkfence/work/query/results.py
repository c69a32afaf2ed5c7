"""What comes of a query in DuckDB: its rows in exact types, or why it failed."""

import re
from dataclasses import dataclass
from typing import Literal

import duckdb

from bulkfence.errors import Error, Refused, is_out_of_memory
from bulkfence.sizes import format_size
from bulkfence.tables.filters import headline
from bulkfence.tables.types import quoted

_USAGE_ERRORS = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException, duckdb.PermissionException)
_STAND_INS = {"BIT": "VARCHAR", "TIME WITH TIME ZONE": "VARCHAR", "UHUGEINT": "DECIMAL(38,0)"}
"""Arrow would get a bit string's inner bytes, a time without its offset, and a large number wrapped around."""
_QUOTED_OR_LOSSY = re.compile(rf"""'[^']*'|"[^"]*"|\b(?:{"|".join(_STAND_INS)})\b(?! [A-Z])""")
_UNSIZED = {"varchar", "blob", "list", "array", "struct", "map", "union"}
_LIKELY_CAUSE = "Look for a join that lacks its condition"


@dataclass(frozen=True)
class Failure:
    error: Error
    remedy: Literal["scans", "frugality"] | None = None
    """What another try could do better with. Scans also say exactly what is wrong with a file."""
    frugal_rows: int = 1
    """For a frugal try, how many of the query's rows are likely to fit a batch."""


def require_query(connection: duckdb.DuckDBPyConnection, text: str) -> None:
    for statement in connection.extract_statements(text):
        if statement.type not in (duckdb.StatementType.SELECT, duckdb.StatementType.MULTI):  # PIVOT is MULTI
            raise Refused(
                f"{statement.type.name} statements of this form are not supported. "
                "Change rows with a load, or with a statement that starts with INSERT or DELETE FROM."
            )


def without_loss(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """The result in types that reach Arrow with their values."""
    types = [str(type_) for type_ in result.types]
    exact = [_QUOTED_OR_LOSSY.sub(lambda found: _STAND_INS.get(found[0], found[0]), type_) for type_ in types]
    if exact == types:
        return result
    columns = enumerate(zip(result.columns, types, exact, strict=True), 1)
    return result.project(
        ", ".join(
            f"{f'#{number}' if old == new else f'CAST(#{number} AS {new})'} AS {quoted(name)}"
            for number, (name, old, new) in columns
        )
    )


def can_be_wide(result: duckdb.DuckDBPyRelation) -> bool:
    """Whether the types of its columns set no limit to the size of a row."""
    return any(type_.id in _UNSIZED for type_ in result.types)


def failure_of(error: BaseException, memory: int, *, has_read_files: bool) -> Failure:
    """`memory` is the query's share. Once rows have begun to flow, DuckDB's errors come through Arrow as mere text."""
    if isinstance(error, Error):
        return Failure(error.with_traceback(None))
    message = headline(error) or type(error).__name__
    if "Values were not provided for" in message:
        return Failure(Refused("The SQL has a parameter, such as ? or $name, and no value was given for it."))
    if not (is_out_of_memory(error) or message.startswith("Out of Memory Error")):
        is_usage = isinstance(error, _USAGE_ERRORS)
        return Failure((Refused if is_usage else Error)(message), "scans" if has_read_files else None)
    if "max_temp_directory_size" in message:
        return Failure(
            Error(f"The query was stopped, because it had filled half of the free temporary disk. {_LIKELY_CAUSE}.")
        )
    needs = f"The query needs more than its {format_size(memory)} of memory, even with what it can spill to disk."
    return Failure(Error(f"{needs} {_LIKELY_CAUSE}, or raise engine_memory."), "frugality")
