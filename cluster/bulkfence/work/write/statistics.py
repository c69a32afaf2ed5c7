"""A data file's column statistics, as the Delta log holds them."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow.parquet as pq

from bulkfence.tables.definition import Column
from bulkfence.tables.types import Type

INDEXED_COLUMNS = 32  # Delta's default for dataSkippingNumIndexedCols
_TEXT_PREFIX = 32
_LAST_CHARACTER = "\U0010ffff"
_encoder = msgspec.json.Encoder(decimal_format="number")


def delta_statistics(metadata: pq.FileMetaData, columns: Sequence[Column], with_nan: Collection[str]) -> str:
    """A Parquet file's statistics as JSON. A bound that cannot be stated exactly is widened, or left out."""
    least: dict[str, Any] = {}
    most: dict[str, Any] = {}
    nulls = {}
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    for column, leaf in zip(columns[:INDEXED_COLUMNS], _first_leaves(columns), strict=False):
        if column.type.is_nested:
            continue
        chunks = [group.column(leaf).statistics for group in groups]
        nulls[column.name] = sum(chunk.null_count for chunk in chunks)
        if column.type.kind == "VARBINARY" or column.name in with_nan:
            continue
        if filled := bounding_statistics(metadata, leaf):
            low, high = _extremes(filled, column.type)
            low, high = _bound(low, upper=False), _bound(high, upper=True)
            if low is not None and high is not None:
                least[column.name], most[column.name] = low, high
    statistics = {"numRecords": metadata.num_rows, "minValues": least, "maxValues": most, "nullCount": nulls}
    return _encoder.encode(statistics).decode()


def bounding_statistics(metadata: pq.FileMetaData, leaf: int) -> list[pq.Statistics]:
    """The statistics that together bound a leaf column of a file that we wrote. None do unless all its values count.

    pyarrow gives a row group no minimum and maximum if either has over 4,096 bytes.
    """
    chunks = (metadata.row_group(index).column(leaf).statistics for index in range(metadata.num_row_groups))
    filled = [chunk for chunk in chunks if chunk.num_values]
    return filled if all(chunk.has_min_max for chunk in filled) else []


def _first_leaves(columns: Sequence[Column]) -> Iterator[int]:
    def count(type_: Type) -> int:
        return sum(count(child) for _, child in type_.children) if type_.children else 1

    return itertools.accumulate((count(column.type) for column in columns), initial=0)


def _extremes(chunks: list[pq.Statistics], type_: Type) -> tuple[Any, Any]:
    if type_.kind == "DECIMAL" and type_.precision <= 18:  # stored as integers, which pyarrow is slow to convert
        words = min(chunk.min_raw for chunk in chunks), max(chunk.max_raw for chunk in chunks)
        return Decimal(f"{words[0]}e-{type_.scale}"), Decimal(f"{words[1]}e-{type_.scale}")
    return min(chunk.min for chunk in chunks), max(chunk.max for chunk in chunks)


def _bound(value: Any, upper: bool) -> Any:
    if isinstance(value, float) and math.isinf(value):
        return None
    if isinstance(value, str) and len(value) > _TEXT_PREFIX:
        if not upper:
            return value[:_TEXT_PREFIX]
        return None if value[_TEXT_PREFIX] == _LAST_CHARACTER else value[:_TEXT_PREFIX] + _LAST_CHARACTER
    if isinstance(value, datetime):
        try:
            if upper:
                value += timedelta(microseconds=999)  # the log keeps milliseconds
        except OverflowError:
            return None
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return value
