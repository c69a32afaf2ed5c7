"""Why a record is rejected. Kernels report a fault by its number; rejects are stored by its name."""

from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Fault(IntEnum):
    BAD_QUOTE = 1
    BAD_RECORD = 2
    RECORD_TOO_LONG = 3
    FIELD_COUNT = 4
    BAD_ENCODING = 5
    BAD_CHARACTER = 6
    NUMERIC_OVERFLOW = 7
    PRECISION_LOSS = 8
    BAD_DATETIME = 9
    STRING_TOO_LONG = 10
    NOT_NULL = 11
    EMPTY_PARTITION_VALUE = 12
    BAD_EXPRESSION = 13
    CHECK = 14
    DUPLICATE_KEY = 15
    FOREIGN_KEY = 16
    MISSING_ROW = 17
    TARGET_REFUSED = 18
    NO_GROUP = 19


class Codes(NamedTuple):
    error_table: int
    error_code: int
    sql_code: int | None = None


CODES = {
    Fault.BAD_QUOTE: Codes(1, 9001),
    Fault.BAD_RECORD: Codes(1, 9002),
    Fault.RECORD_TOO_LONG: Codes(1, 9003),
    Fault.FIELD_COUNT: Codes(1, 2673),
    Fault.BAD_ENCODING: Codes(1, 9004),
    Fault.BAD_CHARACTER: Codes(1, 2679, -8413),
    Fault.NUMERIC_OVERFLOW: Codes(1, 2616, -8411),
    Fault.PRECISION_LOSS: Codes(1, 9005, -8411),
    Fault.BAD_DATETIME: Codes(1, 2666, -8415),
    Fault.STRING_TOO_LONG: Codes(1, 9006, -8402),
    Fault.NOT_NULL: Codes(2, 3604, -8421),
    Fault.EMPTY_PARTITION_VALUE: Codes(2, 9007),
    Fault.BAD_EXPRESSION: Codes(2, 2793, -8413),
    Fault.CHECK: Codes(2, 5317, -8101),
    Fault.DUPLICATE_KEY: Codes(2, 2801, -8102),
    Fault.FOREIGN_KEY: Codes(2, 9008, -8103),
    Fault.MISSING_ROW: Codes(2, 2818),
    Fault.TARGET_REFUSED: Codes(2, 9009),
    Fault.NO_GROUP: Codes(2, 9010),
}
FIRST_APPLICATION_FAULT = min(fault for fault, codes in CODES.items() if codes.error_table == 2)

_FAULT_BITS = 8
_Numbers = TypeVar("_Numbers", int, "NDArray[np.int64]")


def pack_fault(fault: _Numbers, detail: _Numbers) -> _Numbers:
    """One number for a fault and the index of the column or constraint at fault.

    This and its two inverses also take arrays, and are simple enough for kernels to compile.
    """
    return fault | detail << _FAULT_BITS


def fault_of(packed: _Numbers) -> _Numbers:
    return packed & (1 << _FAULT_BITS) - 1


def detail_of(packed: _Numbers) -> _Numbers:
    return packed >> _FAULT_BITS
