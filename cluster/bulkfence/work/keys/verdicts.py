"""What is to become of the records that do not simply land."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.formats.convert.json_text import to_text
from bulkfence.formats.rejects import explain_value
from bulkfence.kernels.arrays import Int64s
from bulkfence.kernels.outcomes import STILL_REFERRED_TO
from bulkfence.tables.definition import Table
from bulkfence.tables.faults import Fault, detail_of, fault_of

IGNORED = 0
VERDICTS = pa.schema(
    [
        ("ordinal", pa.int64()),  # the record's number in the whole load, from 0
        ("fault", pa.int64()),
        ("field", pa.string()),
        ("message", pa.string()),
        ("group", pa.int32()),
        ("statement", pa.int32()),
    ]
)


def make_verdicts(
    table: Table,
    checks: Sequence[str],
    ordinals: Int64s,
    faults: Int64s,
    keys: pa.Table,
    groups: Int64s,
    statements: Int64s,
) -> pa.Table:
    """`faults` are as the statements and the sweep give them, and `keys` has each record's constrained columns.

    Groups and statements count from 1, and 0 is none.
    """
    parts = [VERDICTS.empty_table()]
    for code in np.unique(faults).tolist():
        picked = np.flatnonzero(faults == code)
        field, message = _explain(table, checks, code, keys.take(picked)) if code else (None, None)
        told = [
            each if isinstance(each, pa.Array) else pa.repeat(pa.scalar(each, pa.string()), len(picked))
            for each in (field, message)
        ]
        dml = [pa.array(each[picked], pa.int32(), mask=each[picked] == 0) for each in (groups, statements)]
        parts.append(pa.table([ordinals[picked], np.full(len(picked), fault_of(code)), *told, *dml], schema=VERDICTS))
    return pa.concat_tables(parts).sort_by("ordinal")


def _explain(table: Table, checks: Sequence[str], code: int, keys: pa.Table) -> tuple[str | None, pa.Array | str]:
    fault, detail = Fault(fault_of(code)), detail_of(code)
    match fault:
        case Fault.NO_GROUP:
            return None, "No group takes the record"
        case Fault.CHECK:
            return None, checks[detail]
        case Fault.DUPLICATE_KEY:
            return None, _about("Another row has ", table.keys[detail], keys)
        case Fault.MISSING_ROW:
            return None, _about("No row has ", table.primary_key, keys)
        case Fault.FOREIGN_KEY if detail >= STILL_REFERRED_TO:
            return None, f"Other rows still refer to this row's {', '.join(table.keys[detail - STILL_REFERRED_TO])}"
        case Fault.FOREIGN_KEY:
            reference = table.references[detail - len(table.keys)]
            return None, _about(f"{reference.table} has no row for ", reference.columns, keys)
        case Fault.BAD_EXPRESSION if detail == len(table.columns):
            return None, "A condition or key cannot be worked out from the record's values"
    column = table.columns[detail]
    if fault == Fault.BAD_EXPRESSION:
        return column.name, f"The value for {column.name} cannot be worked out, or does not fit {column.type}"
    return column.name, explain_value(fault, column)


def _about(opening: str, names: Sequence[str], keys: pa.Table) -> pa.Array:
    parts: list[pa.Array | str] = [opening]
    for index, name in enumerate(names):
        text = pc.utf8_slice_codeunits(to_text(keys[name].combine_chunks(), for_display=True), 0, 100)
        parts += [f"{', ' * bool(index)}{name} = ", text.fill_null("NULL")]
    return pc.binary_join_element_wise(*parts, "")
