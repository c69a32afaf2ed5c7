"""Runs a program's statements over a bucket of records, with the outcome of taking them one by one.

DuckDB is fast only if it evaluates many statements at once, but each depends on the row that earlier ones left. So
that row is guessed. The sweep then applies the results in order, and so learns what each statement really found. All
records before the first that read a wrong guess are settled, and the others get another round, with a better guess.
Statements that read nothing of their row cannot be misled, and need one round whatever the keys make of them.

Rounds are over a window of the records, which is doubled when all of it is settled and halved when it is not. So the
work is linear even where each round settles only one record.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bulkfence import liveness
from bulkfence.dml.compiled import CompiledDml
from bulkfence.dml.names import ORDINAL
from bulkfence.kernels.arrays import Int64s
from bulkfence.kernels.outcomes import APPLIED, FAULT, NO_GROUP, STATEMENT
from bulkfence.tables.faults import Fault, pack_fault
from bulkfence.work.keys.bucket import Bucket
from bulkfence.work.keys.checker import RelatedRows
from bulkfence.work.keys.guesses import Links, extrapolated, links_of, stepped, vetoes_of
from bulkfence.work.keys.verdicts import make_verdicts
from bulkfence.work.keys.window import OldRows, Round, Window
from bulkfence.work.request import Context

LEAST_WINDOW = 128
MOST_STEPS = 1 << 15
"""Of one recursive query. It cannot send a heartbeat, so it has to end soon."""
ROUND_IN_STEPS = 500
"""About what a round costs, however few records it has."""
# What one window may spend on recursive queries.
_MOST_ROUNDS = 128
_STEPS_PER_STATEMENT = 3
_SPARE_STEPS = 2000

_BATCHES_PER_WINDOW = 4
_VERDICTS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Outcome:
    verdicts: Iterator[pa.Table]
    """A few at a time, since their messages can be far larger than the records."""
    written: pa.Table
    removed: pa.Table
    """The `file` and `position` of each stored row that has changed or gone."""


def run_statements(
    context: Context, related: RelatedRows, dml: CompiledDml, checks: list[str], records: pa.Table
) -> Outcome:
    bucket = Bucket(context, related, dml, records)
    if bucket.checker.keys:
        _announce_values(context, bucket)
    unapplied, start, size = [], 0, LEAST_WINDOW
    while start < len(records):
        last = _settle(_window(context, bucket, start, size))
        bucket.checker.take_back(last.ruling, last.settled)
        bucket.keep_versions(last.window.rows, last.new_rows, last.window.picked)
        unapplied.append(_unapplied(last))
        wanted = max(len(last.window) // 2, LEAST_WINDOW) if last.wrong else 2 * len(last.window)
        start, size = start + last.settled, min(wanted, _most_records(context, last.window, last.new_rows))
    return Outcome(_verdicts(bucket, checks, unapplied), bucket.written(), bucket.removed())


def _announce_values(context: Context, bucket: Bucket) -> None:
    """Show the judge the values that all windows are likely to bring, so that it looks for them in one go."""
    start, size = 0, LEAST_WINDOW
    while start < len(bucket.records):
        window = _window(context, bucket, start, size)
        _, new_rows = window.propose(window.starting)
        start, size = start + len(window), min(2 * size, _most_records(context, window, new_rows))


def _window(context: Context, bucket: Bucket, start: int, size: int) -> Window:
    return Window(bucket, start, bucket.records_within(start, size, room=_BATCHES_PER_WINDOW * context.batch_bytes))


def _most_records(context: Context, window: Window, new_rows: pa.Table) -> int:
    """How many records a window has room for, if they are like this one's."""
    numbers = window.rows.size * (32 + 8 * window.bucket.checker.current.shape[1])
    size: int = window.records.nbytes + 4 * new_rows.nbytes + numbers
    return max(_BATCHES_PER_WINDOW * context.batch_bytes * len(window) // size, 1)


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
    last.window.bucket.checker.take_back(last.ruling, 0)
    return last.window.run(guess)


def _step_through(last: Round, links: Links) -> Round:
    """Go on with guesses from the recursive query, over as much of the window as one query may take."""
    window, vetoes = last.window, vetoes_of(last)
    window.bucket.checker.take_back(last.ruling, 0)
    within_reach = max(int(np.searchsorted(links.steps, MOST_STEPS, side="right")), 1)
    if within_reach < len(window):
        window = Window(window.bucket, window.start, within_reach)
        links, vetoes = links_of(window), vetoes[:, :within_reach]
    # Many short chains are put right side by side, but one long chain is better served by smaller windows.
    steps_allowed = _STEPS_PER_STATEMENT * window.rows.size + _SPARE_STEPS
    rounds = min(steps_allowed // max(int(links.steps[-1]), 1), _MOST_ROUNDS)
    last = window.run(stepped(window, links, vetoes))
    for _ in range(rounds - 1):
        if not last.wrong:
            break
        last = _again(last, stepped(window, links, vetoes_of(last)))
    return last


def _unapplied(last: Round) -> tuple[Int64s, pa.Table]:
    """For the settled records that changed nothing: ordinals, groups, faults and positions; and their keys."""
    window, verdicts = last.window, last.ruling.verdicts
    picked = np.flatnonzero(verdicts[APPLIED, : last.settled] == 0)
    ordinals, positions = window.records[ORDINAL].to_numpy()[picked], verdicts[STATEMENT, picked]
    keys = window.constrained(last.new_rows)
    return (
        np.stack([ordinals, window.groups[picked], verdicts[FAULT, picked], positions]),
        keys.take(positions * len(window) + picked) if keys.num_columns else pa.table({"": picked}),
    )


def _verdicts(bucket: Bucket, checks: list[str], unapplied: list[tuple[Int64s, pa.Table]]) -> Iterator[pa.Table]:
    numbers = np.concatenate([numbers for numbers, _ in unapplied], axis=1)
    keys = pa.concat_tables(keys for _, keys in unapplied)
    for start in range(0, len(keys), _VERDICTS_AT_ONCE):
        ordinals, groups, faults, positions = numbers[:, start : start + _VERDICTS_AT_ONCE]
        faults = np.where(groups == NO_GROUP, Fault.NO_GROUP, faults)
        faults = np.where(groups < NO_GROUP, pack_fault(Fault.BAD_EXPRESSION, len(bucket.table.columns)), faults)
        yield make_verdicts(
            table=bucket.table,
            checks=checks,
            ordinals=ordinals,
            faults=faults,
            keys=keys.slice(start, _VERDICTS_AT_ONCE),
            groups=np.where(groups >= 0, 1 if bucket.dml.is_shorthand else groups + 1, -groups - 1),
            statements=np.where(groups >= 0, positions + 1, 0),
        )
        liveness.beat()
