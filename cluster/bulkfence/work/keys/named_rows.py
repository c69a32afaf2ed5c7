"""Finds the rows that a bucket's statements name, and gives each a number."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from bulkfence.dml.compiled import CompiledDml
from bulkfence.dml.names import key_name
from bulkfence.errors import DataMismatch
from bulkfence.kernels.arrays import Int32s, Int64s
from bulkfence.ledger.work_documents import Segment
from bulkfence.tables.arrow import arrow_schema
from bulkfence.work.hashing import keys_of
from bulkfence.work.keys.numbering import Numbering
from bulkfence.work.keys.search import joined, matching
from bulkfence.work.read.several_files import FEW_ROWS, picked_from
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.request import Context
from bulkfence.work.work_files import WorkFolder

PLACES = pa.schema([("file", pa.int64()), ("position", pa.int64())])


def positions_in(context: Context, folder: WorkFolder, places: Iterable[Segment]) -> Int64s:
    """The positions that these segments of PLACES hold, in order."""
    batches = folder.read(context.storage, places, PLACES)
    return np.sort(np.concatenate([np.empty(0, np.int64), *(batch["position"].to_numpy() for batch in batches)]))


@dataclass(frozen=True)
class NamedRows:
    """The rows that a bucket's statements name, whether or not they exist."""

    numbers: Int32s
    """The row of each statement, by position and record."""
    count: int
    stored: pa.Table
    """The carried columns of those that the table has. They have the first numbers."""
    places: pa.Table
    """Where those are."""


def find_rows(context: Context, own: StoredRows, dml: CompiledDml, routes: list[pa.Table]) -> NamedRows:
    """Number the keys in `routes`, and read the stored rows that have them."""
    table, shape = own.table, (len(dml.evaluations), len(routes[0]))
    schema = arrow_schema(table.columns[index] for index in dml.carried)
    if not table.primary_key:  # so there are only inserts, each of a row of its own
        count = shape[0] * shape[1]
        return NamedRows(
            np.arange(count, dtype=np.int32).reshape(shape), count, schema.empty_table(), PLACES.empty_table()
        )

    keys = joined([keys_of(route, [key_name(part) for part in range(len(table.primary_key))]) for route in routes])
    numbering = Numbering()
    named, held = numbering.add(keys), [np.empty(0, np.int32)]
    key_schema = arrow_schema(map(table.column, table.primary_key))
    found, places = [key_schema.empty_table()], [PLACES.empty_table()]
    for file, batch in matching(context, own, table.primary_key, keys):
        numbers = numbering.find(keys_of(batch.rows, table.primary_key))
        batch.remove(numbers < 0)
        held.append(numbers[numbers >= 0])
        found.append(batch.rows.cast(key_schema))
        places.append(pa.table([np.full(len(batch.seqs), file), batch.seqs], schema=PLACES))

    # Number the rows again, with the stored ones first. The extra entry is for NO_VALUE, which indexes from the end.
    stored, renumbered = np.concatenate(held), np.full(numbering.count + 1, -1, np.int32)
    renumbered[stored] = np.arange(len(stored))
    new = np.flatnonzero(renumbered[:-1] < 0)
    if len(stored) + len(new) > numbering.count:
        raise DataMismatch(
            f"Table {table.name} holds two rows with one primary key, which another tool put there. "
            "Find them with GROUP BY, and DELETE them before you load again."
        )
    renumbered[new] = np.arange(len(stored), numbering.count)
    # A key with a NULL in it names a row of its own, which is not there.
    rows, nameless = renumbered[named], np.flatnonzero(named < 0)
    rows[nameless] = numbering.count + np.arange(len(nameless))
    all_places = pa.concat_tables(places)
    return NamedRows(
        numbers=np.broadcast_to(rows.reshape(len(routes), -1), shape),
        count=numbering.count + len(nameless),
        stored=_with_other_columns(context, own, pa.concat_tables(found), all_places, schema),
        places=all_places,
    )


def _with_other_columns(
    context: Context, own: StoredRows, keys: pa.Table, places: pa.Table, schema: pa.Schema
) -> pa.Table:
    """The rows at these places, whose keys have been read. Files and row groups without any of them are passed over."""
    columns = dict(zip(keys.column_names, keys.columns, strict=True))
    if others := pa.schema(field for field in schema if field.name not in columns):
        own = replace(own, without=None)
        files, starts = np.unique(places["file"].to_numpy(), return_index=True)
        positions = dict(zip(files.tolist(), np.split(places["position"].to_numpy(), starts)[1:], strict=True))
        picked = picked_from(
            context,
            own,
            positions,
            lambda context, rows, index: rows.read(context, index, others.names, only=positions[index]),
            are_few=len(places) <= FEW_ROWS,
        )
        parts = [others.empty_table(), *(batch.rows.cast(others) for _, batch in picked)]
        columns.update(zip(others.names, pa.concat_tables(parts).columns, strict=True))
    return pa.table([columns[name] for name in schema.names], schema=schema).combine_chunks()
