"""What a reader yields: good rows, rejects, and the way from a row back to its record."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bulkfence.formats.nested_fields import TableField
from bulkfence.formats.source import BATCH_BYTES, MOST_LEFT_OUT, Extent
from bulkfence.kernels.arrays import Int64s
from bulkfence.tables.definition import Column
from bulkfence.tables.faults import Fault, detail_of, fault_of, pack_fault
from bulkfence.tables.filters import Filter
from bulkfence.tables.parse_options import ParseOptions

ORIGIN = pa.schema(
    [
        ("seq", pa.int64()),  # from 0 in its piece, as is `line`
        ("line", pa.int64()),
        ("offset", pa.int64()),
        ("length", pa.int64()),  # more than `record` holds only for RECORD_TOO_LONG
        ("record", pa.binary()),
        ("ending", pa.binary()),
    ]
)
_DML = [("group", pa.int32()), ("statement", pa.int32())]
REJECTS = pa.schema(
    [*ORIGIN, ("fault", pa.int8()), ("field", pa.string()), ("value", pa.string()), ("message", pa.string()), *_DML]
)
_SHOWN_CHARACTERS = 100


@dataclass(frozen=True)
class ReadSpec:
    """What a reader is to produce."""

    columns: tuple[Column, ...]
    parse_options: ParseOptions
    compact: bool = False
    """Whether columns may come in the forms that the Parquet writer is fastest with."""
    batch_bytes: int = BATCH_BYTES
    filter: Filter | None = None
    """A reader may pass over what its statistics rule out. It need not drop any row."""
    needed: frozenset[str] | None = None
    """If given, the other columns are only checked, and their values may be anything."""
    skipped_records: Int64s | None = None
    """Sorted numbers of records that a reader may leave out, though it has found no fault in them."""
    checksums: bool = False
    trusted: bool = False
    """Whether values of the right type are known to fit, as in a table's own files."""
    nested_fields: Mapping[str, TableField] = field(default_factory=dict)
    """By name, the columns whose struct fields are known by id."""
    notes_keys: bool = False
    """Whether batches of JSON are to have `has_keys`."""
    left_out: set[str] = field(default_factory=set)
    """Where readers name the data that they meet and that has no column, beyond what the file's layout shows."""
    path: str = ""
    """Inside a nested value, what comes before the name of each of its fields."""

    def within(self, name: str) -> "ReadSpec":
        return replace(self, path=f"{self.path}{name}.")

    def leave_out(self, names: Iterable[str]) -> None:
        self.left_out.update(self.path + name for name in islice(names, max(MOST_LEFT_OUT - len(self.left_out), 0)))


@dataclass
class Batch:
    rows: pa.Table
    seqs: Int64s
    """Each row's record number in the piece."""
    origin: Callable[[Int64s], list[pa.Array]]
    """The ORIGIN columns of these record numbers. Good only until the reader goes on."""
    rejects: list[pa.RecordBatch]
    reach: int
    """How many of the piece's records this batch and those before it cover."""
    left_out: Collection[str] = ()
    """What this batch and those before it had no column for."""
    has_keys: Callable[[Int64s], NDArray[np.bool_]] | None = None
    """By field and by each of these record numbers, whether the record has a key for the field."""

    def reject(self, mask: pa.ChunkedArray, fault: Fault, column: Column) -> None:
        """Move the rows that the mask picks to the rejects."""
        picked = np.asarray(mask)
        if picked.any():
            seqs = self.seqs[picked]
            faults, culprits = np.full(len(seqs), fault), np.zeros(len(seqs), np.int64)
            nothing = pa.nulls(len(seqs), pa.string())
            self.remove(picked, make_rejects(self.origin(seqs), faults, culprits, nothing, [column]))

    def refuse(self, picked: NDArray[np.bool_], fault: Fault, messages: pa.Array | str) -> None:
        """Move rows to the rejects, for a fault of no one column."""
        if count := int(np.count_nonzero(picked)):
            told = pa.repeat(messages, count) if isinstance(messages, str) else messages
            self.remove(picked, assemble_rejects(self.origin(self.seqs[picked]), np.full(count, fault), told))

    def remove(self, picked: NDArray[np.bool_], rejects: pa.RecordBatch | None = None) -> None:
        self.seqs = self.seqs[~picked]
        self.rows = self.rows.filter(~picked) if self.rows.num_columns else table_of([], [], len(self.seqs))
        if rejects is not None:
            self.rejects.append(rejects)

    def sorted_rejects(self) -> pa.Table:
        rejects = pa.Table.from_batches(self.rejects, REJECTS)
        return rejects.sort_by("seq") if len(self.rejects) > 1 else rejects


class Reader(Protocol):
    extent: Extent
    """Whole once the batches are used up."""

    def batches(self) -> Iterator[Batch]: ...


def table_of(arrays: Sequence[pa.Array], columns: Sequence[Column], rows: int) -> pa.Table:
    """Keeps its number of rows even without columns, which is what a count reads."""
    if not columns:
        return pa.table([pa.nulls(rows)], names=[""]).select([])
    return pa.table(list(arrays), names=[column.name for column in columns])


def make_rejects(
    origin: list[pa.Array],
    faults: Int64s,
    culprits: Int64s,
    values: pa.Array,
    columns: Sequence[Column],
    explain_record: Callable[[Fault, int], str] | None = None,
) -> pa.RecordBatch:
    """`culprits` holds the index of each faulty column or, below zero, ~detail for `explain_record`."""
    causes, cause_of = np.unique(pack_fault(faults, culprits), return_inverse=True)
    fields: list[str | None] = []
    messages = []
    for cause in causes.tolist():
        fault, culprit = Fault(fault_of(cause)), detail_of(cause)
        if culprit >= 0:
            fields.append(columns[culprit].name)
            messages.append(explain_value(fault, columns[culprit]))
        else:
            assert explain_record is not None
            fields.append(None)
            messages.append(explain_record(fault, ~culprit))
    shown = pc.utf8_slice_codeunits(values, 0, _SHOWN_CHARACTERS)
    suffix = pc.binary_join_element_wise(': "', shown, '"', "").fill_null("")
    message = pc.binary_join_element_wise(pa.array(messages, pa.string()).take(cause_of), suffix, "")
    field = pa.array(fields, pa.string()).take(cause_of)
    return assemble_rejects(origin, faults, message, field, shown)


def assemble_rejects(
    origin: list[pa.Array], faults: Int64s, message: pa.Array, field: pa.Array | None = None,
    value: pa.Array | None = None, dml: Sequence[pa.Array] = (),
) -> pa.RecordBatch:  # fmt: skip
    """Without `dml`, the fault is put down to the first statement of the first group."""
    nothing, first = pa.nulls(len(faults), pa.string()), pa.repeat(pa.scalar(1, pa.int32()), len(faults))
    told = [nothing if each is None else each for each in (field, value)]
    return pa.record_batch([*origin, faults.astype(np.int8), *told, message, *(dml or (first, first))], schema=REJECTS)


def explain_value(fault: Fault, column: Column) -> str:
    problem = {
        Fault.BAD_ENCODING: "holds bytes that are not UTF-8, or not of the --encoding that was given",
        Fault.NUMERIC_OVERFLOW: f"is out of range for {column.type}",
        Fault.PRECISION_LOSS: f"is more precise than {column.type} can hold",
        Fault.STRING_TOO_LONG: f"is too long for {column.type}",
        Fault.NOT_NULL: "is NULL, but the column is NOT NULL",
        Fault.EMPTY_PARTITION_VALUE: "is empty, which a partition value cannot be",
    }.get(fault, f"is not a valid {column.type}")
    return f"{column.name} {problem}"
