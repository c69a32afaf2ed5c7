"""Runs a load's statements over a bucket of records, with the outcome of taking them one by one.

DuckDB is fast only if it evaluates many statements at once, but each depends on the row that earlier ones left. So
that row is guessed. The sweep then applies the results in order, and so learns what each statement really found. All
records before the first that read a wrong guess are settled, and the others get another round, with a better guess.
Statements that read nothing of their row cannot be misled, and need one round whatever the keys make of them.

Rounds are over a window of the records, which is doubled when all of it is settled and halved when it is not. So the
work is linear even where each round settles only one record.

Every statement has its own copy of what it reads of its row. Where those would outgrow the window's room, the guess or
its check stops short, and the records after that point count as wrong.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bulkfence import liveness
from bulkfence.dml.compiled import CompiledDml
from bulkfence.dml.names import ORDINAL
from bulkfence.formats.batch import Flags
from bulkfence.kernels.arrays import Int64s
from bulkfence.kernels.outcomes import APPLIED, DELETED, FAULT, FIRST_WHEN_FAILED, MISSED, NO_GROUP, STATEMENT, WROTE
from bulkfence.ledger.work_documents import RowCounts
from bulkfence.tables.faults import Fault, pack_fault
from bulkfence.tables.filters import Check
from bulkfence.work.failed_expressions import MOST_REASONS
from bulkfence.work.keys.bucket import COPIES_OF_ROWS, Bucket, records_within
from bulkfence.work.keys.checker import RelatedRows
from bulkfence.work.keys.failures import failure_messages
from bulkfence.work.keys.guesses import Links, extrapolated, links_of, stepped, vetoes_of
from bulkfence.work.keys.tombstones import StoredTombstones
from bulkfence.work.keys.verdicts import make_verdicts
from bulkfence.work.keys.window import OldRows, Round, Window
from bulkfence.work.request import Context

LEAST_WINDOW = 128
FIRST_GROWTH, _GROWTH = 8, 2
"""Of a window, before and after any has failed to settle. DuckDB plans a query in the time that it runs 50,000 rows."""
MOST_STEPS = 1 << 15
"""Of one recursive query. It cannot send a heartbeat, so it has to end soon."""
ROUND_IN_STEPS = 500
"""About what a round costs, however few records it has."""
# What one window may spend on recursive queries.
_MOST_ROUNDS = 128
_STEPS_PER_STATEMENT = 3
_SPARE_STEPS = 2000

# About what a round holds in memory, besides records and rows.
_BYTES_PER_STATEMENT = 32
_BYTES_PER_SLOT = 8

_VERDICTS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Outcome:
    """What a bucket's statements come to."""

    verdicts: Iterator[pa.Table]
    """A few at a time, since their messages can be far larger than the records."""
    written: pa.Table
    """The rows that are new or have changed."""
    removed: pa.Table
    """The `file` and `position` of each stored row that has changed or gone."""
    counts: RowCounts
    deletes: pa.Table | None
    """Where the table keeps tombstones: the route of each DELETE that leaves one."""
    updates: tuple[Flags, pa.Table] | None
    """For a change feed: which of `written` are updates, and those of `removed` that they take the place of."""


@dataclass(frozen=True)
class _Unapplied:
    """Settled records that changed nothing."""

    ordinals: Int64s
    groups: Int64s
    faults: Int64s
    positions: Int64s
    """Of the statement at fault."""
    keys: pa.Table
    """The constrained columns of the row that it would have written."""
    messages: pa.Array
    """Where an expression failed."""


def run_statements(
    context: Context,
    related: RelatedRows,
    dml: CompiledDml,
    checks: Sequence[Check],
    records: pa.Table,
    tombstones: StoredTombstones | None,
    tells_updates: bool = False,
) -> Outcome:
    """Apply a bucket's staged records to the stored rows."""
    bucket = Bucket(context, related, dml, records, tombstones)
    if bucket.checker.keys:
        _announce_values(bucket)
    unapplied, counts, start, size = [], RowCounts(), 0, LEAST_WINDOW
    deletes: list[pa.Table] = []
    explained, growth = 0, FIRST_GROWTH
    while start < len(records):
        last = _settle(Window(bucket, start, bucket.records_within_room(start, size)))
        bucket.checker.take_back(last.ruling, last.settled)
        bucket.keep_versions(last.window.rows, last.new_rows, last.window.picked)
        unapplied.append(_unapplied(last, most_reasons=max(MOST_REASONS - explained, 1)))
        explained += len(unapplied[-1].messages) - unapplied[-1].messages.null_count
        counts += _row_counts(last)
        deletes += _deletes(last) if tombstones else []
        growth = _GROWTH if last.wrong else growth
        wanted = max(len(last.window) // 2, LEAST_WINDOW) if last.wrong else growth * len(last.window)
        start, size = start + last.settled, min(wanted, _most_records(last.window, last.new_rows))
    verdicts = _verdicts(bucket, checks, unapplied)
    routes = pa.concat_tables(deletes) if deletes else None
    updates = (bucket.were_stored(), bucket.updated()) if tells_updates else None
    return Outcome(verdicts, bucket.written(), bucket.removed(), counts, routes, updates)


def _announce_values(bucket: Bucket) -> None:
    """Show the checker the values that all windows are likely to bring, so that it looks for them in one go."""
    start, size = 0, LEAST_WINDOW
    while start < len(bucket.records):
        window = Window(bucket, start, bucket.records_within_room(start, size))
        _, new_rows = window.propose(window.starting)
        start, size = start + len(window), min(FIRST_GROWTH * size, _most_records(window, new_rows))


def _most_records(window: Window, new_rows: pa.Table) -> int:
    """How many records a window has room for, if they are like this one's."""
    slots = window.bucket.checker.current.shape[1]
    bookkeeping = window.rows.size * (_BYTES_PER_STATEMENT + _BYTES_PER_SLOT * slots)
    size: int = window.records.nbytes + COPIES_OF_ROWS * new_rows.nbytes + bookkeeping
    return max(window.bucket.room * len(window) // size, 1)


def _settle(window: Window) -> Round:
    """Run rounds, with the cheapest guesses first. The last settles at least one record, and is left applied."""
    last = window.run(window.starting)
    if last.wrong:
        last = _again(last, extrapolated(last))
    if not last.wrong:
        return last
    links = links_of(window)
    if links.steps[-1] > ROUND_IN_STEPS:
        last = _again(last, extrapolated(last))
    # If extrapolating has saved more steps than a round costs, it may as well go on in a new window.
    if last.wrong and links.steps[last.settled] <= ROUND_IN_STEPS:
        last = _step_through(last, links)
    while not last.settled:  # each of these rounds puts one more of the first record's statements right
        last = _again(last, last.actual)
    return last


def _again(last: Round, guess: OldRows) -> Round:
    """Undo a round, and run another over the same window."""
    last.window.bucket.checker.take_back(last.ruling, 0)
    return last.window.run(guess)


def _step_through(last: Round, links: Links) -> Round:
    """Go on with guesses from the recursive query, over as much of the window as one query may take."""
    window, vetoes = last.window, vetoes_of(last)
    window.bucket.checker.take_back(last.ruling, 0)
    within_reach = records_within(links.steps, MOST_STEPS)
    if within_reach < len(window):
        window = Window(window.bucket, window.start, within_reach)
        links, vetoes = links_of(window), vetoes[:, :within_reach]
    # Many short chains are put right side by side, but one long chain is better served by smaller windows.
    steps_allowed = _STEPS_PER_STATEMENT * window.rows.size + _SPARE_STEPS
    rounds = min(steps_allowed // max(int(links.steps[-1]), 1), _MOST_ROUNDS)
    guess, reached = stepped(window, links, vetoes)
    last = window.run(guess)
    for _ in range(rounds - 1):
        if last.settled >= reached:
            break
        guess, reached = stepped(window, links, vetoes_of(last))
        last = _again(last, guess)
    return last


def _row_counts(last: Round) -> RowCounts:
    """What the statements of the settled records did. Those of a reject have been taken back."""
    ruling, settled = last.ruling, last.settled
    results, is_applied = ruling.results[:, :settled], ruling.fates[APPLIED, :settled] != 0
    wrote, was_absent = (results == WROTE) & is_applied, last.window.found_no_row(ruling)[:, :settled]
    return RowCounts(
        inserted=int(np.count_nonzero(wrote & was_absent)),
        updated=int(np.count_nonzero(wrote & ~was_absent)),
        deleted=int(np.count_nonzero((results == DELETED) & is_applied)),
    )


def _deletes(last: Round) -> list[pa.Table]:
    """The routes of the settled DELETEs after which their key is known to be gone.

    Of one with a condition that finds no row, nobody can tell whether it would have deleted it.
    """
    window, ruling = last.window, last.ruling
    is_certain = window.where(lambda action: action.kind == "delete" and not action.has_condition)
    is_gone = ((ruling.results == DELETED) | ((ruling.results == MISSED) & is_certain)) & (ruling.fates[FAULT] == 0)
    is_gone[:, last.settled :] = False
    routes = (window.route(position).filter(gone).drop_null() for position, gone in enumerate(is_gone) if gone.any())
    return [route for route in routes if len(route)]


def _unapplied(last: Round, *, most_reasons: int) -> _Unapplied:
    window, fates = last.window, last.ruling.fates
    picked = np.flatnonzero(fates[APPLIED, : last.settled] == 0)
    positions, keys = fates[STATEMENT, picked].astype(np.int64), window.constrained(last.new_rows)
    return _Unapplied(
        ordinals=window.records[ORDINAL].to_numpy()[picked],
        groups=window.groups[picked],
        faults=fates[FAULT, picked].astype(np.int64),
        positions=positions,
        # Arrow loses count of the rows of a table without columns.
        keys=keys.take(positions * len(window) + picked) if keys.num_columns else pa.table({"": picked}),
        messages=failure_messages(last, picked, most_reasons),
    )


def _verdicts(bucket: Bucket, checks: Sequence[Check], parts: list[_Unapplied]) -> Iterator[pa.Table]:
    numbers = np.concatenate([(part.ordinals, part.groups, part.faults, part.positions) for part in parts], axis=1)
    keys = pa.concat_tables(part.keys for part in parts)
    messages = pa.chunked_array([part.messages for part in parts])
    when_failed = pack_fault(Fault.BAD_EXPRESSION, len(bucket.table.columns))
    for start in range(0, len(keys), _VERDICTS_AT_ONCE):
        ordinals, groups, faults, positions = numbers[:, start : start + _VERDICTS_AT_ONCE]
        has_group, has_none = groups >= 0, groups == NO_GROUP
        yield make_verdicts(
            table=bucket.table,
            checks=checks,
            ordinals=ordinals,
            faults=np.select([has_group, has_none], [faults, Fault.NO_GROUP.value], when_failed),
            keys=keys.slice(start, _VERDICTS_AT_ONCE),
            groups=_reported_groups(groups, is_shorthand=bucket.dml.is_shorthand),
            statements=np.where(has_group, positions + 1, 0),
            messages=messages.slice(start, _VERDICTS_AT_ONCE).combine_chunks(),
        )
        liveness.beat()


def _reported_groups(routed: Int64s, *, is_shorthand: bool) -> Int64s:
    """The group that each verdict names, from 1 and with 0 for none.

    A route counts groups from 0. It gives NO_GROUP if none takes the record, and FIRST_WHEN_FAILED - n if the `when`
    of group n could not be worked out. The groups that a mode stands for are all reported as the first.
    """
    own_group = 1 if is_shorthand else routed + 1
    group_of_failed_when = FIRST_WHEN_FAILED - routed + 1
    return np.select([routed >= 0, routed == NO_GROUP], [own_group, 0], group_of_failed_when)
