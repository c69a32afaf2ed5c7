"""Checks a bucket of plain inserts, of which only the keys and references are staged."""

import functools

import numpy as np
import pyarrow as pa

from bulkfence.dml.names import ORDINAL
from bulkfence.kernels.outcomes import FAULT, NO_VALUE, WROTE
from bulkfence.tables.definition import constrained_columns
from bulkfence.work.hashing import keys_of
from bulkfence.work.keys.checker import ConstraintChecker, Proposals, RelatedRows, keys_at_stake
from bulkfence.work.keys.holders import Holders
from bulkfence.work.keys.verdicts import make_verdicts
from bulkfence.work.request import Context


def check_inserts(context: Context, related: RelatedRows, records: pa.Table) -> pa.Table:
    """The verdicts on the records that are refused."""
    table, holders, ordinals = related.table, Holders(context), records[ORDINAL].to_numpy()
    keys, numbers = keys_at_stake(related, constrained_columns(table), finds_rows=False), {}
    for key in keys:
        is_only_claimed = len(key.slots) == 1 and key.kind < len(table.keys)
        number = holders.number_contested if is_only_claimed else holders.number
        for slot, names in key.slots.items():
            numbers[slot] = number(key, keys_of(records, names))

    # Only records that share a value with something else need to be taken in order.
    involved = np.flatnonzero(functools.reduce(np.maximum, numbers.values()) >= 0)
    involved = involved[np.argsort(ordinals[involved])]
    checker = ConstraintChecker(table, keys, holders, rows=len(involved), versions=1)
    values = np.full((1, *checker.current.shape), NO_VALUE, np.int32)
    for slot in list(numbers):
        values[0, :, slot] = numbers.pop(slot)[involved]
    writes, never = np.full((1, len(involved)), WROTE, np.int32), np.zeros((1, len(involved)), np.uint8)
    proposals = Proposals(
        rows=np.arange(len(involved)).reshape(1, -1),
        if_absent=writes,
        if_present=writes,
        values=values,
        ignores_duplicates=never,
        only_if_first_missed=never,
    )
    faults = checker.sweep(proposals).fates[FAULT].astype(np.int64)
    refused = involved[faults != 0]
    ones = np.ones(len(refused), np.int64)  # a plain insert counts as the first statement of the first group
    return make_verdicts(
        table=table,
        checks=[],
        ordinals=ordinals[refused],
        faults=faults[faults != 0],
        keys=records.take(refused),
        groups=ones,
        statements=ones,
    )
