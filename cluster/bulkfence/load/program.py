"""Compiles a load's groups into the SQL that engines run. work/keys/statements.py says how it is used."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from bulkfence.formats.faults import Fault
from bulkfence.ledger.records import Intent
from bulkfence.load.expressions import Scope, Value, parse
from bulkfence.load.statements import CompiledGroup, Statement, groups_of
from bulkfence.tables.definition import Table
from bulkfence.tables.dml import DELETED, NO_GROUP, PASSED_OVER, SKIPPED, VETO_RECORD, WROTE, Program
from bulkfence.work.keys.judge import constrained_columns
from bulkfence.work.keys.staging import SOURCE, SOURCE_FILE


def compile_program(
    table: Table,
    intent: Intent,
    present: Sequence[Collection[str]],
    started: datetime,
    lacking: Sequence[Collection[str | None]],
) -> Program:
    scope = Scope(table, intent.offered(table), started, intent.reading.round)
    groups = groups_of(table, intent, present, lacking, scope)
    order_by = scope.field(intent.order_by, "--order-by") if intent.order_by else None
    most = max([len(group.statements) for group in groups] + [1])
    columns = [column.name.lower() for column in table.columns]
    is_older = "false"
    if intent.order_by and intent.order_by.lower() in columns:
        index = columns.index(intent.order_by.lower())
        scope.read.add(index)
        is_older = (
            f"ex AND c{index} IS NOT NULL AND coalesce(TRY_CAST({order_by} AS {scope.types[index]}) < c{index}, true)"
        )
    conditions = [
        *((check, True) for check in table.checks),
        *[(intent.replace_where or "", False)] * bool(intent.replace_where),
    ]
    checks = [scope.condition(parse(text, "CHECK"), "CHECK", "columns", null) for text, null in conditions]
    has_one_key = all(each.key == group.statements[0].key for group in groups for each in group.statements)
    copied = _copied(table, groups, scope.read)
    writer = _Writer(table, scope.types, groups, checks, is_older, copied)
    routes, run = tuple(writer.route(position) for position in range(1 if has_one_key else most)), writer.run(most)
    return Program(
        tuple(scope.used),
        (*[SOURCE_FILE] * (SOURCE_FILE in run + "".join(routes)), SOURCE),
        routes,
        run,
        most,
        tuple(
            tuple(each.kind == "insert" and each.if_duplicate == "ignore" for each in group.statements)
            + (False,) * (most - len(group.statements))
            for group in groups
        ),
        order_by,
        tuple(index for index in range(len(table.columns)) if index not in copied),
        copied,
        is_shorthand=not intent.groups,
        changes_rows=any(each.kind != "insert" for group in groups for each in group.statements),
    )


def _copied(table: Table, groups: list[CompiledGroup], read: set[int]) -> dict[int, str]:
    """The columns that every write fills from one and the same field, and that nothing reads or checks."""
    writes = [each for group in groups for each in group.statements if each.kind != "delete"]
    watched = {*constrained_columns(table), *table.partitioned_by}
    copied = {}
    for index, column in enumerate(table.columns):
        fields = {each.values[index].field if index in each.values else None for each in writes} or {""}
        if len(fields) == 1 and None not in fields and index not in read and column.name not in watched:
            copied[index] = str(fields.pop())
    return copied


def _by_group(choices: Iterable[tuple[int, str]], otherwise: str) -> str:
    branches = " ".join(f"WHEN {group} THEN {sql}" for group, sql in choices if sql != otherwise)
    return f"CASE g {branches} ELSE {otherwise} END" if branches else otherwise


def _select(source: str, added: dict[str, str], changed: dict[str, str] | None = None) -> str:
    """All of the source's columns, some of them changed, and some more."""
    swaps = ", ".join(f"{sql} AS {name}" for name, sql in (changed or {}).items() if sql != name)
    items = ["*" + f" REPLACE ({swaps})" * bool(swaps), *(f"{sql} AS {name}" for name, sql in added.items())]
    return f"SELECT {', '.join(items)} FROM ({source})"


class _Writer:
    def __init__(
        self,
        table: Table,
        types: list[str],
        groups: list[CompiledGroup],
        checks: list[str],
        is_older: str,
        copied: dict[int, str],
    ) -> None:
        self._table, self._types, self._groups, self._checks, self._is_older = table, types, groups, checks, is_older
        self._places = {column.name: index for index, column in enumerate(table.columns)}
        self._keys = [self._places[name] for name in table.primary_key]
        self._copied, self._columns = copied, [index for index in range(len(table.columns)) if index not in copied]
        self._unknown = Fault.BAD_EXPRESSION | len(table.columns) << 8

    def _at(self, position: int) -> list[tuple[int, Statement]]:
        return [
            (g, group.statements[position]) for g, group in enumerate(self._groups) if position < len(group.statements)
        ]

    def route(self, position: int) -> str:
        whens = " ".join(
            f"WHEN {each.when} IS NULL THEN {-2 - g} WHEN {each.when} THEN {g}" for g, each in enumerate(self._groups)
        )
        # A group with fewer statements stays on its last one's row, and so needs no further turn.
        keys = [
            (g, each.statements[min(position, len(each.statements) - 1)].key)
            for g, each in enumerate(self._groups)
            if each.statements
        ]

        def known(value: Value) -> str:
            return f"CASE WHEN ({value.sql}).ok THEN ({value.sql}).v END" if value.can_fail else value.sql

        items = [
            f"{_by_group(((g, known(key[part])) for g, key in keys), f'CAST(NULL AS {self._types[index]})')} AS k{part}"
            for part, index in enumerate(self._keys)
        ]
        failed = (
            (g, " OR ".join([*(f"NOT coalesce(({each.sql}).ok, false)" for each in key if each.can_fail), "false"]))
            for g, key in keys
        )
        items.append(f"{_by_group(failed, 'false')} AS no_key")
        return f"SELECT g, {', '.join(items)} FROM (SELECT *, CASE {whens} ELSE {NO_GROUP} END AS g FROM input)"

    def run(self, statements: int) -> str:
        state = "".join(f"c{index}, " for index in self._columns)
        before = "".join(f"s.c{index}, s.c{index} AS b{index}, " for index in self._columns)
        step = (
            f"SELECT t.*, s.ex, s.ex AS was, {before}false AS failed, false AS missed, CAST(0 AS BIGINT) AS done "
            "FROM run s JOIN all_turns t ON t.key = s.key AND t.turn = s.turn + 1"
        )
        step = _select(step, {"older": self._is_older})
        results = {}
        for position in range(statements):
            step = self._statement(step, position)
            results[f"r{position}"] = "BIGINT"
            results |= {
                f"w{position}_{self._places[name]}": self._types[self._places[name]]
                for name in constrained_columns(self._table)
            }
        undone = f"failed OR veto & {VETO_RECORD} != 0"
        after = "".join(f"CASE WHEN {undone} THEN b{index} ELSE c{index} END, " for index in self._columns)
        blanks = ", ".join(f"CAST(NULL AS {type_}) AS {name}" for name, type_ in results.items())
        return f"""
            WITH RECURSIVE all_turns AS MATERIALIZED (FROM turns), run AS (
                SELECT key, CAST(0 AS BIGINT) AS turn, CAST(-1 AS BIGINT) AS id, CAST(0 AS BIGINT) AS applied, ex,
                    {state}{blanks} FROM initial
                UNION ALL
                SELECT key, turn, id, CASE WHEN {undone} THEN 0 ELSE done END, CASE WHEN {undone} THEN was ELSE ex END,
                    {after}{", ".join(results)} FROM ({step})
            ) FROM run WHERE turn > 0"""

    def _statement(self, source: str, position: int) -> str:
        """Wraps the step so far in the layers of one more statement. While they are checked, c0... are its new row."""
        here, bit, p = self._at(position), 1 << position, position
        runs = _by_group(((g, "missed" if each.only_if_first_missed else "true") for g, each in here), "false")
        found = _by_group(
            ((g, f"CASE WHEN ex THEN {each.condition} ELSE false END") for g, each in here if each.kind != "insert"),
            "true",
        )
        source = _select(
            source, {f"on{p}": f"({runs}) AND mask & {bit} != 0 AND NOT failed AND NOT older", f"found{p}": found}
        )
        tries = {
            f"t{p}_{g}_{index}": f"CASE WHEN g = {g} AND on{p} AND found{p} THEN {value.sql} END"
            for g, each in here
            for index, value in each.values.items()
            if value.can_fail
        }
        source = _select(source, tries | {f"o{p}_{index}": f"c{index}" for index in self._columns})

        def new(g: int, statement: Statement, index: int) -> str:
            if statement.kind != "insert" and index in self._keys:
                return f"k{self._keys.index(index)}"
            value = statement.values.get(index)
            return f"c{index}" if value is None else f"t{p}_{g}_{index}.v" if value.can_fail else value.sql

        source = _select(
            source,
            {},
            {
                f"c{index}": _by_group(((g, new(g, each, index)) for g, each in here), f"c{index}")
                for index in self._columns
            },
        )
        result = _by_group(((g, self._result(each, g, p)) for g, each in here), str(SKIPPED))
        candidates = {
            f"w{p}_{self._places[name]}": f"c{self._places[name]}" for name in constrained_columns(self._table)
        }
        source = _select(
            source, {f"r{p}": f"CAST(CASE WHEN on{p} THEN {result} ELSE {SKIPPED} END AS BIGINT)", **candidates}
        )
        applies = f"r{p} IN ({WROTE}, {DELETED}) AND veto & {bit} = 0"
        changed = {f"c{index}": f"CASE WHEN {applies} THEN c{index} ELSE o{p}_{index} END" for index in self._columns}
        changed |= {
            "ex": f"CASE WHEN {applies} THEN r{p} = {WROTE} ELSE ex END",
            "done": f"done + CASE WHEN {applies} THEN {bit} ELSE 0 END",
            "failed": f"failed OR r{p} > 0",
            "missed": f"on{p} AND NOT found{p}" if position == 0 else "missed",
        }
        return _select(source, {}, changed)

    def _result(self, statement: Statement, g: int, p: int) -> str:
        """The first rule that the statement breaks, in the order that docs/rejects.md gives."""
        rules: list[tuple[str, int]] = []
        if statement.kind != "insert":
            missing = Fault.MISSING_ROW if statement.if_missing == "mark" else SKIPPED
            rules += [(f"no_key OR found{p} IS NULL", self._unknown), (f"NOT found{p}", missing)]
        if statement.kind != "delete":
            columns = list(enumerate(self._table.columns))
            fallible = sorted(index for index, value in statement.values.items() if value.can_fail)
            rules += [
                (f"NOT coalesce(t{p}_{g}_{index}.ok, false)", Fault.BAD_EXPRESSION | index << 8) for index in fallible
            ]
            rules += [
                (f"{self._copied.get(index, f'c{index}')} IS NULL", Fault.NOT_NULL | index << 8)
                for index, each in columns
                if not each.nullable
            ]
            parted = [index for index, each in columns if each.name in self._table.partitioned_by and each.type.is_text]
            rules += [(f"c{index} = ''", Fault.EMPTY_PARTITION_VALUE | index << 8) for index in parted]
            rules += [
                (f"NOT coalesce({check}, false)", Fault.CHECK | number << 8)
                for number, check in enumerate(self._checks)
            ]
        if statement.kind == "insert" and self._keys:
            # After a missed update, the insert must be of the very row that was looked for.
            rules += [
                (f"c{index} IS DISTINCT FROM k{part}", Fault.BAD_EXPRESSION | index << 8)
                for part, index in enumerate(self._keys)
            ]
            rules += [("ex", Fault.DUPLICATE_KEY if statement.if_duplicate == "mark" else PASSED_OVER)]
        branches = " ".join(f"WHEN {condition} THEN {int(result)}" for condition, result in [("false", 0), *rules])
        return f"CASE {branches} ELSE {DELETED if statement.kind == 'delete' else WROTE} END"
