"""A data file's column statistics, as the Delta log holds them."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from bulkfence.tables.bounds import Bounds, above_prefix, usable
from bulkfence.tables.definition import Column
from bulkfence.tables.types import Type

INDEXED_COLUMNS = 32  # Delta's default for dataSkippingNumIndexedCols
_TEXT_PREFIX = 32
_DIGITS_IN_A_DOUBLE = 15
_encoder = msgspec.json.Encoder(decimal_format="number")


def delta_statistics(metadata: pq.FileMetaData, columns: Sequence[Column], with_nan: Collection[str]) -> str:
    """A bound that cannot be stated exactly is widened, or left out."""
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


def logged_bounds(adds: pa.Table, columns: Sequence[Column]) -> list[dict[str, Bounds]]:
    """For each of a table's add actions, as deltalake gives them, what any writer's statistics prove."""
    bounds: list[dict[str, Bounds]] = [{} for _ in range(len(adds))]
    minima, maxima = _by_column(adds, "min"), _by_column(adds, "max")
    for column in columns:
        if _is_logged_exactly(column.type) and column.name in minima and column.name in maxima:
            edges = zip(bounds, _as_python(minima[column.name]), _as_python(maxima[column.name]), strict=True)
            for of_file, least, greatest in edges:
                of_file[column.name] = usable(least, _widened(greatest))
    return bounds


def _by_column(adds: pa.Table, side: str) -> dict[str, pa.ChunkedArray]:
    if side not in adds.column_names:
        return {}
    return dict(zip(adds[side].type.names, adds[side].flatten(), strict=True))


def _is_logged_exactly(type_: Type) -> bool:
    """The log holds numbers as JSON, which some writers make through doubles. It has no one spelling for bytes."""
    return not type_.is_nested and type_.kind not in ("REAL", "VARBINARY") and type_.precision <= _DIGITS_IN_A_DOUBLE


def _as_python(edges: pa.ChunkedArray) -> list[Any]:
    """A time outside Python's calendar, such as the end of 9999 in a western zone, becomes None."""

    def within_calendar(edge: pa.Scalar) -> Any:
        try:
            return edge.as_py()
        except OverflowError:
            return None

    return [within_calendar(edge) for edge in edges]


def _widened(greatest: Any) -> Any:
    """The protocol lets a writer cut a maximum down: a timestamp to the millisecond, and a text to any prefix."""
    if isinstance(greatest, datetime):
        return greatest.replace(microsecond=greatest.microsecond // 1000 * 1000 + 999)
    if isinstance(greatest, str):
        # Older Spark marks a cut with U+FFFD, as if no character came after that one.
        return None if greatest.endswith("\ufffd") else above_prefix(greatest)
    return greatest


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
