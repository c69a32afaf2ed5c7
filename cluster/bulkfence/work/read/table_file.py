"""A data file that a table has."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bulkfence.formats.nested_fields import TableField
from bulkfence.storage import FileInfo
from bulkfence.tables.bounds import Bounds


@dataclass(frozen=True)
class TableFile:
    file: FileInfo
    partition: dict[str, str | None] = field(default_factory=dict)
    bounds: dict[str, Bounds] = field(default_factory=dict)
    """By column, where the table's log has bounds that can be trusted."""
    nested_fields: Mapping[str, TableField] = field(default_factory=dict)
    """By name, the columns whose struct fields the table knows by id."""
    rows: int | None = None
    """How many it has, where the table's log says."""
