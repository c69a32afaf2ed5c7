"""Guesses at the rows that a window's statements will find. A round checks them, so a wrong one only costs time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bulkfence import liveness
from bulkfence.dml.compiled import Action
from bulkfence.dml.names import column_name
from bulkfence.kernels.arrays import Int32s, Int64s
from bulkfence.kernels.outcomes import DELETED, PASSED_OVER, WROTE
from bulkfence.tables.filters import query
from bulkfence.work.hashing import kernels
from bulkfence.work.keys.window import OldRows, Round, Window


def extrapolated(last: Round) -> OldRows:
    """A cheap guess: the same statements apply as in the last round, and assign or add what they did then."""
    window, guess = last.window, dict(last.actual)
    for index, actual in last.actual.items():
        adds = window.where_any([index], among=lambda action: action.adds_to).ravel()
        is_a, type_ = pa.types, actual.type
        if adds.any() and (is_a.is_integer(type_) or is_a.is_decimal(type_) or is_a.is_floating(type_)):
            amounts = _amounts(actual)
            drifts = np.zeros_like(amounts)
            with np.errstate(all="ignore"):
                errors = amounts - _amounts(last.guessed[index])
                kernels("guesses").carry_errors(window.writers(last.ruling, index), adds.view(np.uint8), errors, drifts)
                guess[index] = pc.if_else(drifts != 0, _of_amounts(amounts + drifts, type_), actual)
    return guess


def _amounts(values: pa.Array) -> NDArray[Any]:
    """Numbers as NumPy can add them. A decimal counts in units of its last digit, as far as 64 bits go. NULL is 0."""
    values = values.fill_null(pa.scalar(0).cast(pa.decimal128(19)).cast(values.type))
    if pa.types.is_decimal(values.type):
        return np.frombuffer(values.buffers()[1], np.int64)[2 * values.offset :: 2][: len(values)].copy()
    return np.asarray(values, np.float64 if pa.types.is_floating(values.type) else np.int64)


def _of_amounts(amounts: NDArray[Any], type_: pa.DataType) -> pa.Array:
    """The inverse of `_amounts`."""
    if not pa.types.is_decimal(type_):
        return pa.array(amounts).cast(type_, safe=False)
    most = min(10**type_.precision, 1 << 63) - 1
    low = amounts.clip(-most, most)
    return pa.Array.from_buffers(type_, len(low), [None, pa.py_buffer(np.column_stack([low, low >> 63]))])


@dataclass(frozen=True)
class Links:
    """What each of a window's statements has to wait for. dml/stepping.py says how the recursive query uses it."""

    sources: Int64s
    """The last statement before it on the same row. Negative for the row as it starts."""
    closings: Int64s
    """The last statement of the source's record, which alone knows whether that record stands."""
    after: Int64s
    """The statement in whose next step it runs."""
    steps: Int64s
    """How many steps the query needs for the records up to each one."""


def links_of(window: Window) -> Links:
    """Work out the order in which the recursive query has to take a window's statements."""
    distinct, rows = np.unique(window.rows, return_inverse=True)
    is_step, latest = window.where(_is_step).view(np.uint8), np.full(len(distinct), -1)
    lasts, steps = np.zeros((2, len(window)), np.int64)
    sources, closings, after = np.zeros((3, rows.size), np.int64)
    kernels("guesses").link(rows, is_step, latest, lasts, sources, closings, after, steps)
    return Links(sources, closings, after, np.maximum.accumulate(steps))


def _is_step(action: Action) -> bool:
    return action.kind != "nothing" and not action.only_if_first_missed


def vetoes_of(last: Round) -> Int32s:
    """The results of the statements that a key or a reference refused, and 0 for the others."""
    proposals, ruling = last.proposals, last.ruling
    is_absent = last.window.found_no_row(ruling)
    proposed = np.where(is_absent, proposals.if_absent, proposals.if_present)
    is_refused = ((proposed == WROTE) | (proposed == DELETED)) & (
        (ruling.results > 0) | (ruling.results == PASSED_OVER)
    )
    vetoes = np.where(is_refused, ruling.results, 0)
    if len(vetoes) > 1:  # an INSERT for a missed UPDATE takes that one's step
        vetoes[0] += np.where(proposals.only_if_first_missed[1], vetoes[1], 0)
    return vetoes


def stepped(window: Window, links: Links, vetoes: Int32s) -> tuple[OldRows, int]:
    """A costly guess: DuckDB takes the statements in turn. That is right unless keys refuse others than the vetoed.

    Also returns how many records it got through before a row outgrew its share of the window's room.
    """
    positions, is_step, parts = len(window.rows), window.where(_is_step), []
    for position, is_wanted in enumerate(is_step):
        ids = np.arange(position * len(window), (position + 1) * len(window))
        columns = window.inputs(position) | {"statement_number": window.groups * positions + position, "id": ids}
        columns |= {"source": links.sources[ids], "closing": links.closings[ids], "after": links.after[ids]}
        part = pa.table(columns | {"veto": vetoes[position]})
        parts.append(part if is_wanted.all() else part.filter(is_wanted))
    first = np.flatnonzero(links.sources < 0)
    starts = {"id": -1 - first, "row_exists": window.exists[first]}
    starts["spare_bytes"] = np.full(len(first), window.bucket.room_for_rows // window.rows.size)
    starts |= {column_name(index): values.take(first) for index, values in window.starting.items()}

    found = query(window.bucket.dml.stepping, statements=pa.concat_tables(parts), starts=pa.table(starts))
    liveness.beat()
    places = np.full(window.rows.size, -1)
    places[found["id"].to_numpy()] = np.arange(len(found))
    by_position = places.reshape(window.rows.shape)
    left_out = np.flatnonzero((is_step & (by_position < 0)).any(axis=0))
    # An INSERT for a missed UPDATE finds the row as that one did.
    by_position[:] = np.where(window.where(lambda action: action.only_if_first_missed), by_position[0], by_position)
    in_order = found.take(pa.array(places, mask=places < 0))
    guess = {
        index: in_order[column_name(index)].combine_chunks().cast(values.type)
        for index, values in window.starting.items()
    }
    return guess, int(left_out[0]) if len(left_out) else len(window)
