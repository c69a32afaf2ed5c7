"""From wall-clock times in a time zone to instants."""

import functools
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bulkfence.kernels.arrays import Int64s
from bulkfence.tables.faults import Fault

_EPOCH, _MICRO = datetime(1970, 1, 1), timedelta(microseconds=1)
_DAY = 86_400_000_000
_UNCLEAR = 1 << 62
_FIRST, _LAST = ((edge - _EPOCH) // _MICRO for edge in (datetime.min, datetime.max))


def localise(micros: pa.Array, is_local: NDArray[np.bool_], zone: str) -> tuple[pa.Array, Int64s | None]:
    """Turns the values that are local times in the zone into instants.

    A time that a change of the clocks skips or repeats names no one instant, and is a fault.
    """
    values = np.array(micros.fill_null(0), np.int64)
    local = np.clip(values[is_local], _FIRST, _LAST)
    days, day_of = np.unique(local // _DAY, return_inverse=True)
    offsets = np.array([_all_day(zone, day) for day in days.tolist()], np.int64)[day_of]
    changing = offsets == _UNCLEAR
    offsets[changing] = [_offset(zone, moment) for moment in local[changing].tolist()]
    values[is_local] -= offsets
    faults = np.where((values < _FIRST) | (values > _LAST), Fault.BAD_DATETIME, 0)
    instants = pa.array(values, pa.timestamp("us", "UTC"), mask=np.asarray(micros.is_null()))
    return instants, faults if faults.any() else None


@functools.lru_cache(maxsize=1 << 17)
def _all_day(zone: str, day: int) -> int:
    """The zone's offset on a day, or _UNCLEAR if it changes that day."""
    first, last = _offset(zone, day * _DAY), _offset(zone, (day + 1) * _DAY - 1)
    return first if first == last else _UNCLEAR


def _offset(zone: str, micros: int) -> int:
    moment = (_EPOCH + micros * _MICRO).replace(tzinfo=ZoneInfo(zone))
    offset = moment.utcoffset()
    return offset // _MICRO if offset is not None and offset == moment.replace(fold=1).utcoffset() else _UNCLEAR
