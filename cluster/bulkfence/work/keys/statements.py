"""Runs a program's statements over a bucket of records.

DuckDB takes all keys at once, and each key's records in turn. It cannot see what ties one key to another: a second
key, a reference, a record with statements for two rows. So the sweep checks its outcome in source order, and
where they differ it runs again with the sweep's vetoes. Each round settles at least the first such record.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bulkfence import liveness
from bulkfence.errors import DataMismatch
from bulkfence.formats.arrays import Int64s
from bulkfence.formats.batch import table_of
from bulkfence.formats.faults import Fault
from bulkfence.tables.arrow import arrow_schema
from bulkfence.tables.definition import Table
from bulkfence.tables.dml import APPLIED, FAULT, NO_GROUP, STATEMENT, VETO, VETO_RECORD, Program
from bulkfence.tables.filters import query
from bulkfence.work.keys.judge import Judge, Surroundings, constrained_columns
from bulkfence.work.keys.staging import ORDINAL
from bulkfence.work.keys.values import joined, keys_of, matching, numbered
from bulkfence.work.keys.verdicts import make_verdicts
from bulkfence.work.request import Context

PLACES = pa.schema([("file", pa.int64()), ("position", pa.int64())])


@dataclass(frozen=True)
class Outcome:
    verdicts: pa.Table
    written: pa.Table
    removed: pa.Table
    """The `file` and `position` of each stored row that has changed or gone."""


def run_statements(
    context: Context, around: Surroundings, program: Program, checks: list[str], records: pa.Table
) -> Outcome:
    table = around.table
    ordering = [(program.order_by, "ascending", "at_start")] if program.order_by else []
    records = records.sort_by([*ordering, (ORDINAL, "ascending", "at_end")]).combine_chunks()
    routes = [query(route, input=records) for route in program.routes]
    groups = routes[0]["g"].to_numpy().astype(np.int64)
    initial, places, rows, count = _find_rows(context, around, program, routes)
    rows = np.ascontiguousarray(rows[:, [min(each, len(routes) - 1) for each in range(program.statements)]])
    turns, turn_of, masks = _turns(records, routes, rows)
    start = _starting_rows(initial, program.carried, count)
    lenient = np.array([*program.ignores_duplicates, [False] * program.statements], np.uint8)[np.maximum(groups, -1)]
    record_of, vetoes = turns["record"].to_numpy(), np.zeros(len(turns), np.int64)

    while True:
        run = query(program.run, initial=start, turns=turns.append_column("veto", pa.array(vetoes)))
        at = np.empty(len(turns), np.int64)
        at[run["id"].to_numpy()] = np.arange(len(run))
        steps = at[turn_of]  # by record and statement: its row of `run`
        results = np.column_stack([run[f"r{each}"].to_numpy()[steps[:, each]] for each in range(program.statements)])
        candidates = [_candidates(table, run, each, steps[:, each]) for each in range(program.statements)]
        judge = Judge(context, around, candidates, initial)
        verdicts = judge.sweep(np.arange(len(records)), results.astype(np.int64), rows, lenient, count)
        applied = run["applied"].to_numpy()[at]
        if np.array_equal(verdicts[record_of, APPLIED] & masks, applied):
            break
        elsewhere = (verdicts[record_of, FAULT] != 0) & (masks >> verdicts[record_of, STATEMENT] & 1 == 0)
        vetoes = verdicts[record_of, VETO] | elsewhere * VETO_RECORD
        liveness.beat()

    keys = turns["key"].to_numpy()
    last = np.full(count, -1)
    last[keys[applied != 0]] = np.flatnonzero(applied)  # turns are in order, so each key keeps its last
    final = np.sort(last[last >= 0])
    final = final[np.asarray(run["ex"])[at[final]]]
    columns = [
        run[f"c{index}"].take(at[final])
        if index in program.carried
        else records[program.copied[index]].take(record_of[final])
        for index in range(len(table.columns) * bool(len(final)))
    ]
    schema = arrow_schema(table.columns)
    written = pa.table(columns, schema.names).cast(schema) if columns else schema.empty_table()
    told = _verdicts(around, program, checks, records, groups, verdicts, candidates)
    return Outcome(told, written, places.filter(last[: len(places)] >= 0))


def _find_rows(
    context: Context, around: Surroundings, program: Program, routes: list[pa.Table]
) -> tuple[pa.Table, pa.Table, Int64s, int]:
    """(the stored rows that statements name, where they are, each statement's row number, how many numbers).

    Stored rows have the first numbers. A key with a NULL in it names a row of its own, which is not there.
    """
    table, columns = around.table, [around.table.columns[index] for index in program.carried]
    names = [column.name for column in columns]
    found, places = [arrow_schema(columns).empty_table()], [PLACES.empty_table()]
    records = len(routes[0])
    keys = [keys_of(each, [f"k{index}" for index in range(len(table.primary_key))]) for each in routes]
    if not table.primary_key:
        return found[0], places[0], np.arange(records).reshape(-1, 1), records
    for file, batch in matching(context, around.own, table.primary_key, joined(keys), names):
        found.append(batch.rows.cast(found[0].schema))
        places.append(pa.table([np.full(len(batch.seqs), file), batch.seqs], schema=PLACES))
    stored = pa.concat_tables(found)
    (*named, held), count = numbered([*keys, keys_of(stored, table.primary_key)])
    rows = np.column_stack(named).astype(np.int64)
    is_named = np.zeros(count + 1, bool)
    is_named[rows] = True
    wanted = is_named[held] & (held >= 0)
    held = held[wanted]
    renumbered = np.full(count + 1, -1)
    renumbered[held] = np.arange(len(held))
    if np.count_nonzero(renumbered >= 0) < len(held):
        raise DataMismatch(f"Table {table.name} holds two rows with one primary key, which another tool put there.")
    new = np.flatnonzero(is_named[:-1] & (renumbered[:-1] < 0))
    renumbered[new] = len(held) + np.arange(len(new))
    rows, count = renumbered[rows], len(held) + len(new)
    # A record's statements share that row, since the INSERT after a missed UPDATE has to see the miss.
    absent = 2 * np.arange(records).reshape(-1, 1) + np.column_stack([np.asarray(each["no_key"]) for each in routes])
    nameless, places_ = np.unique(absent[rows < 0], return_inverse=True)
    rows[rows < 0] = count + places_
    return stored.filter(wanted), pa.concat_tables(places).filter(wanted), rows, count + len(nameless)


def _turns(records: pa.Table, routes: list[pa.Table], rows: Int64s) -> tuple[pa.Table, Int64s, Int64s]:
    """A turn is all that one record does to one row.

    Returns the turns, the turn of each record's each statement, and each turn's statements as bits.
    """
    count, statements = rows.shape
    same = rows[:, :, None] == rows[:, None, :]
    leader = same.argmax(axis=2)
    parts, turn_of = list[pa.Table](), np.empty_like(rows)
    for statement, route in enumerate(routes):
        chosen = np.flatnonzero(leader[:, statement] == statement)
        turn_of[chosen, statement] = sum(map(len, parts)) + np.arange(len(chosen))
        part = pa.table([*records.columns, *route.columns], [*records.column_names, *route.column_names])
        part = part if len(chosen) == count else part.take(chosen)
        masks = same[chosen, statement] @ (1 << np.arange(statements))
        for name, values in (("record", chosen), ("key", rows[chosen, statement]), ("mask", masks)):
            part = part.append_column(name, pa.array(values))
        parts.append(part)
    turns, turn_of = pa.concat_tables(parts), np.take_along_axis(turn_of, leader, axis=1)
    if len(parts) > 1:
        order = np.argsort(turns["record"].to_numpy(), kind="stable")
        turns, turn_of = turns.take(order), np.argsort(order)[turn_of]
    keys = turns["key"].to_numpy()
    order, sizes = np.argsort(keys, kind="stable"), np.bincount(keys)
    number = np.empty(len(keys), np.int64)
    number[order] = np.arange(len(keys)) - (np.cumsum(sizes) - sizes)[keys[order]] + 1
    turns = turns.append_column("turn", pa.array(number)).append_column("id", pa.array(np.arange(len(keys))))
    return turns, turn_of, turns["mask"].to_numpy()


def _starting_rows(initial: pa.Table, carried: tuple[int, ...], count: int) -> pa.Table:
    columns = {
        f"c{index}": pa.chunked_array([*column.chunks, pa.nulls(count - len(initial), column.type)])
        for index, column in zip(carried, initial.columns, strict=True)
    }
    return pa.table({"key": np.arange(count), "ex": np.arange(count) < len(initial), **columns})


def _candidates(table: Table, run: pa.Table, statement: int, steps: Int64s) -> pa.Table:
    names = constrained_columns(table)
    places = {column.name: index for index, column in enumerate(table.columns)}
    if not names:
        return table_of([], [], len(steps))
    return run.select([f"w{statement}_{places[name]}" for name in names]).take(steps).rename_columns(names)


def _verdicts(
    around: Surroundings, program: Program, checks: list[str], records: pa.Table, groups: Int64s, verdicts: Int64s,
    candidates: list[pa.Table],
) -> pa.Table:  # fmt: skip
    table, picked = around.table, np.flatnonzero(verdicts[:, APPLIED] == 0)
    faults, statements, groups = verdicts[picked, FAULT], verdicts[picked, STATEMENT], groups[picked]
    keys = pa.concat_tables(candidates)
    keys = keys.take(statements * len(records) + picked) if keys.num_columns else pa.table({"": picked})
    faults = np.where(groups == NO_GROUP, Fault.NO_GROUP, faults)
    faults = np.where(groups < NO_GROUP, Fault.BAD_EXPRESSION | len(table.columns) << 8, faults)
    numbers = np.where(groups >= 0, 1 if program.is_shorthand else groups + 1, -groups - 1)
    ordinals = records[ORDINAL].to_numpy()[picked]
    return make_verdicts(table, checks, ordinals, faults, keys, numbers, (statements + 1) * (groups >= 0))
