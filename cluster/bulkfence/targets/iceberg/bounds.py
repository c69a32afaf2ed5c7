"""The bounds in Iceberg's manifests, and which of them can be trusted.

PyIceberg takes a file's bounds from just those row groups that have any, and a row group has none for a column whose
least or greatest value is very long. Its own files suffer from that, and so do those of bulkfence up to 0.2.0.
"""

from datetime import UTC, date, datetime, timedelta
from typing import Any

from pyiceberg import types
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DataFile as IcebergFile
from pyiceberg.schema import Schema

from bulkfence.tables.bounds import Bounds

SOUND_FILE_SUFFIX = "-w2.parquet"
"""Ends the names of our files whose bounds cover every row group. A name outlasts any rewriting of the manifests."""

_BOUNDED = (
    types.IntegerType,
    types.LongType,
    types.DecimalType,
    types.StringType,
    types.DateType,
    types.TimestampType,
    types.TimestamptzType,
)


def doubtful_fields(file: IcebergFile, schema: Schema) -> set[int]:
    """The ids of the columns whose bounds may leave out a row group of this file."""
    if file.file_path.endswith(SOUND_FILE_SUFFIX) or len(file.split_offsets or ()) == 1:
        return set()
    return {
        field.field_id for field in schema.fields if isinstance(field.field_type, types.StringType | types.BinaryType)
    }


def trusted_bounds(file: IcebergFile, schema: Schema) -> dict[str, Bounds]:
    """By column name, the bounds of a file that are safe to prune by."""
    doubtful, lower, upper = doubtful_fields(file, schema), file.lower_bounds or {}, file.upper_bounds or {}
    return {
        field.name: (
            _decoded(lower.get(field.field_id), field.field_type),
            _decoded(upper.get(field.field_id), field.field_type),
        )
        for field in schema.fields
        if isinstance(field.field_type, _BOUNDED) and field.field_id not in doubtful
    }


def _decoded(bound: bytes | None, type_: types.PrimitiveType) -> Any:
    if not bound:
        return None
    if isinstance(type_, types.LongType) and len(bound) == 4:  # written before the column was promoted
        type_ = types.IntegerType()
    try:
        return python_value(from_bytes(type_, bound), type_)
    except (UnicodeDecodeError, OverflowError):  # cut in mid-character, or past Python's dates
        return None


def python_value(value: Any, type_: object) -> Any:
    """A bound or a partition value as Python has it. Manifests hold dates and times as numbers."""
    if isinstance(value, int) and isinstance(type_, types.DateType):
        return date(1970, 1, 1) + timedelta(value)
    if isinstance(value, int) and isinstance(type_, types.TimestampType | types.TimestamptzType):
        zone = UTC if isinstance(type_, types.TimestamptzType) else None
        return datetime(1970, 1, 1, tzinfo=zone) + timedelta(microseconds=value)
    return value
