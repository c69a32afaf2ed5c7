"""A data file's column statistics, as the Delta log wants them."""

import math
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec
import pyarrow.parquet as pq

from bulkfence.tables.definition import Column

INDEXED_COLUMNS = 32  # Delta's default for dataSkippingNumIndexedCols
_TEXT_PREFIX = 32
_encoder = msgspec.json.Encoder(decimal_format="number")


def delta_statistics(metadata: pq.FileMetaData, columns: Sequence[Column], with_nan: Collection[str]) -> str:
    """A bound that cannot be stated exactly is widened, or left out."""
    least: dict[str, Any] = {}
    most: dict[str, Any] = {}
    nulls = {}
    leaves = {metadata.schema.column(index).path: index for index in range(metadata.num_columns)}
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    for column in columns[:INDEXED_COLUMNS]:
        if column.type.is_nested:
            continue
        chunks = [group.column(leaves[column.name]).statistics for group in groups]
        nulls[column.name] = sum(chunk.null_count for chunk in chunks)
        filled = [chunk for chunk in chunks if chunk.num_values]
        if column.type.kind == "VARBINARY" or column.name in with_nan:
            continue
        if filled and all(chunk.has_min_max for chunk in filled):
            low = _bound(min(chunk.min for chunk in filled), upper=False)
            high = _bound(max(chunk.max for chunk in filled), upper=True)
            if low is not None and high is not None:
                least[column.name], most[column.name] = low, high
    statistics = {"numRecords": metadata.num_rows, "minValues": least, "maxValues": most, "nullCount": nulls}
    return _encoder.encode(statistics).decode()


def _bound(value: Any, upper: bool) -> Any:
    if isinstance(value, float) and math.isinf(value):
        return None
    if isinstance(value, str) and len(value) > _TEXT_PREFIX:
        if upper and value[_TEXT_PREFIX] == "\U0010ffff":
            return None
        return value[:_TEXT_PREFIX] + "\U0010ffff" * upper
    if isinstance(value, datetime):
        try:
            value += timedelta(microseconds=999 * upper)  # the log keeps milliseconds
        except OverflowError:
            return None
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return value
