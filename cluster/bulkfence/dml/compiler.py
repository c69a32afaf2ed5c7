"""Compiles a load's groups into the SQL that engines run. work/keys/statements.py says how it is used."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from bulkfence.dml.compiled import SOURCE, SOURCE_FILE, Action, CompiledDml
from bulkfence.dml.expressions import Scope, Value, parse
from bulkfence.dml.statements import CompiledGroup, Statement, groups_of
from bulkfence.kernels.outcomes import DELETED, MISSED, NO_GROUP, OLDER, PASSED_OVER, SKIPPED, WROTE
from bulkfence.ledger.records import LoadSpec
from bulkfence.tables.definition import Table, constrained_columns
from bulkfence.tables.faults import Fault, pack_fault


def compile_dml(
    table: Table,
    spec: LoadSpec,
    present: Sequence[Collection[str]],
    started: datetime,
    lacking: Sequence[Collection[str | None]],
) -> CompiledDml:
    scope = Scope(table, spec.offered(table), started, spec.parse_options.round)
    groups = groups_of(table, spec, present, lacking, scope)
    order_by = scope.field(spec.order_by, "--order-by") if spec.order_by else None
    most = max([len(group.statements) for group in groups] + [1])
    columns = [column.name.lower() for column in table.columns]
    is_older = "false"
    if spec.order_by and spec.order_by.lower() in columns:
        index = columns.index(spec.order_by.lower())
        scope.read.add(index)
        is_older = f"c{index} IS NOT NULL AND coalesce(TRY_CAST({order_by} AS {scope.types[index]}) < c{index}, true)"
    conditions = [
        *((check, True) for check in table.checks),
        *[(spec.replace_where or "", False)] * bool(spec.replace_where),
    ]
    checks = [scope.condition(parse(text, "CHECK"), "CHECK", "columns", null) for text, null in conditions]
    has_one_key = all(each.key == group.statements[0].key for group in groups for each in group.statements)
    copied = _copied(table, groups, scope.read)
    writer = _Writer(table, scope.types, groups, checks, is_older, copied)
    routes = tuple(writer.route(position) for position in range(1 if has_one_key else most))
    evaluations = tuple(writer.evaluation(position) for position in range(most))
    return CompiledDml(
        fields=tuple(scope.used),
        extras=(SOURCE_FILE, SOURCE) if SOURCE_FILE in "".join((*routes, *evaluations, order_by or "")) else (SOURCE,),
        routes=routes,
        evaluations=evaluations,
        stepping=writer.stepping(most, has_one_key),
        actions=tuple(
            (*map(writer.action, group.statements), *[Action()] * (most - len(group.statements))) for group in groups
        ),
        read=tuple(writer.read),
        order_by=order_by and order_by.strip('"'),
        carried=tuple(index for index in range(len(table.columns)) if index not in copied),
        copied=copied,
        is_shorthand=not spec.groups,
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


def _columns_in(*expressions: str) -> set[int]:
    """A literal that looks like a column counts too, which can only cost time."""
    return {int(index) for sql in expressions for index in re.findall(r"\bc(\d+)\b", sql)}


def _case(subject: str, choices: Iterable[tuple[int, str]], otherwise: str) -> str:
    branches = " ".join(f"WHEN {value} THEN {sql}" for value, sql in choices if sql != otherwise)
    return f"CASE {subject} {branches} ELSE {otherwise} END" if branches else otherwise


def _first_of(rules: Iterable[tuple[str, int | str]], otherwise: int | str) -> str:
    branches = " ".join(f"WHEN {condition} THEN {outcome}" for condition, outcome in rules)
    return f"CASE {branches} ELSE {otherwise} END" if branches else str(otherwise)


class _Layers:
    """A query that is built from the inside out, so that each layer can use what those below it define."""

    def __init__(self, sql: str, names: Iterable[str] = ()) -> None:
        """`names` are the query's columns that a layer may define anew."""
        self.sql, self._names = sql, set(names)

    def define(self, columns: dict[str, str]) -> None:
        changed = [f"{sql} AS {name}" for name, sql in columns.items() if name in self._names and sql != name]
        added = [f"{sql} AS {name}" for name, sql in columns.items() if name not in self._names]
        if changed or added:
            star = f"* REPLACE ({', '.join(changed)})" if changed else "*"
            self.sql = f"SELECT {', '.join([star, *added])} FROM ({self.sql})"
            self._names |= columns.keys()


def _next_statements(state: list[str], positions: int, has_one_key: bool, has_one_step: bool) -> str:
    """The start of a step of the recursive query: the statements whose turn it is, each with the `state` of its row.

    A statement passes its row on twice: as it leaves it, and as it was before the record, in case the record fails.
    """
    tables, source, closing = "run JOIN waiting ON waiting.after = run.id", "run", "run"
    if not has_one_key:
        source, closing = "s", "z"
        tables += " JOIN recurring.run s ON s.id = waiting.source JOIN recurring.run z ON z.id = waiting.closing"
    if has_one_step:  # then a record that fails has changed nothing
        items = ["false AS has_failed", *(f"run.{name}, run.{name} AS was_{name}" for name in state)]
    else:
        items = [f"g % {positions} > 0 AND run.failed AS has_failed", f"{source}.result AS last_result"]
        for name in state:
            was, left = f"{source}.was_{name}", f"{source}.{name}"
            items.append(f"CASE WHEN earlier < 0 AND {closing}.failed THEN {was} ELSE {left} END AS {name}")
            items.append(f"CASE WHEN earlier >= 0 OR {closing}.failed THEN {was} ELSE {left} END AS was_{name}")
    return f"SELECT waiting.*, {', '.join(items)} FROM {tables}"


class _Writer:
    """Writes the queries of a program."""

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
        self._unknown = pack_fault(Fault.BAD_EXPRESSION, len(table.columns))
        self.read = sorted({index for group in groups for one in group.statements for index in self.action(one).reads})

    def action(self, statement: Statement) -> Action:
        assigns = frozenset(statement.values)
        reads = _columns_in(self._is_older, statement.condition)
        if statement.kind == "update":
            reads |= _columns_in(*(value.sql for value in statement.values.values()))
            # A constraint is held against the new row, which takes from the old one what is not assigned.
            seen = _columns_in(*self._checks)
            for names in (*self._table.keys, *(reference.columns for reference in self._table.references)):
                places = {self._places[name] for name in names}
                if places & assigns:
                    seen |= places
            reads |= seen - assigns - set(self._keys)
        adds_to = (
            index
            for index, value in statement.values.items()
            if index in _columns_in(value.sql) and re.search("[+-]", value.sql)
        )
        return Action(
            kind=statement.kind,
            assigns=assigns,
            reads=frozenset(reads.intersection(self._columns)),
            adds_to=frozenset(reads.intersection(adds_to)),
            ignores_duplicates=statement.kind == "insert" and statement.if_duplicate == "ignore",
            only_if_first_missed=statement.only_if_first_missed,
        )

    def _at(self, position: int) -> list[tuple[int, Statement]]:
        return [
            (g, group.statements[position]) for g, group in enumerate(self._groups) if position < len(group.statements)
        ]

    def route(self, position: int) -> str:
        whens = " ".join(
            f"WHEN {each.when} IS NULL THEN {-2 - g} WHEN {each.when} THEN {g}" for g, each in enumerate(self._groups)
        )
        # A group with fewer statements stays on its last one's row, and so names no further one.
        keys = [
            (g, each.statements[min(position, len(each.statements) - 1)].key)
            for g, each in enumerate(self._groups)
            if each.statements
        ]

        def known(value: Value) -> str:
            return f"CASE WHEN ({value.sql}).ok THEN ({value.sql}).v END" if value.can_fail else value.sql

        items = [
            _case("g", ((g, known(key[part])) for g, key in keys), self._null(index)) + f" AS k{part}"
            for part, index in enumerate(self._keys)
        ]
        failed = (
            (g, " OR ".join([*(f"NOT coalesce(({each.sql}).ok, false)" for each in key if each.can_fail), "false"]))
            for g, key in keys
        )
        items.append(_case("g", failed, "false") + " AS no_key")
        return f"SELECT g, {', '.join(items)} FROM (SELECT *, CASE {whens} ELSE {NO_GROUP} END AS g FROM input)"

    def evaluation(self, position: int) -> str:
        """The query for one position's statements.

        `input` has the fields, the route, the columns that are read of the old row, and `earlier`: the record's last
        position before this one that names the same row, or -1. Out come the results `if_absent` and `if_present`, and
        the new row, in which only the primary key and the columns that are assigned or read have values.
        """
        layers = _Layers("FROM input", (f"c{index}" for index in self.read))
        if_absent, if_present = self._statements(layers, self._at(position), is_for_all=False)
        columns = "".join(f", c{index}" for index in self._columns)
        return f"SELECT {if_absent} AS if_absent, {if_present} AS if_present{columns} FROM ({layers.sql})"

    def stepping(self, positions: int, has_one_key: bool) -> str:
        """The recursive query, in which a step takes all the statements that have nothing left to wait for.

        `starts` has rows as they are at first: an `id` below 0, whether they exist as `ex`, and the columns that are
        read. `statements` has what an evaluation takes, except that `g` is the group times `positions` plus the
        position, and that in place of the old row there are:
        - its own `id`, and that of the statement or start that it comes `after`;
        - the id of its row's `source`, and of the statement `closing` that one's record;
        - a `veto`, which is a result to take for granted, or 0.
        Out come the `id` and the old row of each statement. An INSERT for a missed UPDATE is not among them: to save a
        step, it stands in for the UPDATE where there is no row.
        """
        here: list[tuple[int, Statement]] = []
        paired = []
        for g, group in enumerate(self._groups):
            for number, statement in enumerate(group.statements, g * positions):
                if statement.only_if_first_missed:  # a row that exists and is missed makes the INSERT a duplicate
                    here[-1] = (number - 1, replace(here[-1][1], if_missing=statement.if_duplicate))
                    paired.append(str(number - 1))
                here.append((number, statement))
        has_one_step = all(sum(not one.only_if_first_missed for one in group.statements) < 2 for group in self._groups)
        read = [f"c{index}" for index in self.read]
        state = ["ex", *read]

        layers = _Layers(_next_statements(state, positions, has_one_key, has_one_step), ["g", *read])
        in_effect = f"CASE WHEN NOT ex AND g IN ({', '.join(paired)}) THEN g + 1 ELSE g END" if paired else "g"
        layers.define({"g": in_effect} | {f"old_{name}": name for name in read})
        if_absent, if_present = self._statements(layers, here, is_for_all=True)

        rules: list[tuple[str, int | str]] = [("veto != 0", "veto")]
        if not has_one_step and self._is_older != "false":
            rules.append((f"earlier >= 0 AND last_result = {OLDER}", OLDER))
        layers.define({"result": _first_of([*rules, ("ex", if_present)], if_absent)})

        # For each column of `run`: what it is for a start, and for a statement.
        columns = {
            "id": ("id", "id"),
            "result": (str(SKIPPED), "result"),
            "failed": ("false", "has_failed OR result > 0"),
            "ex": ("ex", f"result = {WROTE} OR ex AND result != {DELETED}"),
            **{name: (name, f"CASE WHEN result = {WROTE} THEN {name} ELSE old_{name} END") for name in read},
            **{f"was_{name}": (name, f"was_{name}") for name in state},
            **{f"old_{name}": (name, f"old_{name}") for name in read},
        }
        first, later = (", ".join(items) for items in zip(*columns.values(), strict=True))
        return f"""
            WITH RECURSIVE waiting AS MATERIALIZED (FROM statements),
            run({", ".join(columns)}) {"" if has_one_key else "USING KEY (id)"} AS (
                SELECT {first} FROM starts UNION ALL SELECT {later} FROM ({layers.sql})
            ) SELECT {", ".join(["id", *(f"old_{name} AS {name}" for name in read)])} FROM run WHERE id >= 0"""

    def _statements(self, layers: _Layers, here: list[tuple[int, Statement]], is_for_all: bool) -> tuple[str, str]:
        """Turn c0, c1, ... from the old row into the new. Returns the results if there is no old row, and if there is.

        `here` has the statement for each `g`, and `is_for_all` is whether the input has no other `g`.
        """

        def chosen(choices: list[str], otherwise: str) -> str:
            numbered = zip((g for g, _ in here), choices, strict=True)
            return _case("g", numbered, choices[-1] if is_for_all and choices else otherwise)

        tests = {}
        if here and self._is_older != "false":
            tests["older"] = f"earlier < 0 AND {self._is_older}"
        if any(statement.condition != "true" for _, statement in here):
            tests["matches"] = chosen([statement.condition for _, statement in here], "true")
        layers.define(tests)

        tries = {}
        for index in self._columns:
            values = [statement.values.get(index) for _, statement in here]
            if any(value and value.can_fail for value in values):
                tried = chosen([value.sql if value and value.can_fail else "NULL" for value in values], "NULL")
                # An expression that raises is slow, so it is not tried on a row that it is not meant for.
                tries[f"try{index}"] = f"CASE WHEN matches THEN {tried} END" if "matches" in tests else tried
        layers.define(tries)

        layers.define(
            {
                f"c{index}": chosen([self._new_value(statement, index) for _, statement in here], self._null(index))
                for index in self._columns
            }
        )
        results = [self._results(statement) for _, statement in here]
        return (
            chosen([if_absent for if_absent, _ in results], str(SKIPPED)),
            chosen([if_present for _, if_present in results], str(SKIPPED)),
        )

    def _new_value(self, statement: Statement, index: int) -> str:
        if value := statement.values.get(index):
            return f"try{index}.v" if value.can_fail else value.sql
        if index in self._keys:
            return f"k{self._keys.index(index)}"
        return f"c{index}" if index in self.read else self._null(index)

    def _results(self, statement: Statement) -> tuple[str, str]:
        """If there is no row, and if there is: the first rule that is broken, in the order of docs/rejects.md."""
        older = [("older", OLDER)] if self._is_older != "false" else []
        faults = self._faults_of_new_row(statement) if statement.kind != "delete" else []
        if statement.kind == "insert":
            duplicate = Fault.DUPLICATE_KEY if statement.if_duplicate == "mark" else PASSED_OVER
            return _first_of(faults, WROTE), _first_of([*older, *faults], duplicate)
        missing = Fault.MISSING_ROW if statement.if_missing == "mark" else MISSED
        unmet = [("matches IS NULL", self._unknown), ("NOT matches", missing)] if statement.condition != "true" else []
        done = DELETED if statement.kind == "delete" else WROTE
        return _first_of([("no_key", self._unknown)], missing), _first_of([*older, *unmet, *faults], done)

    def _faults_of_new_row(self, statement: Statement) -> list[tuple[str, int]]:
        assigned = [(index, self._table.columns[index]) for index in sorted(statement.values)]
        faults = [
            (f"NOT coalesce(try{index}.ok, false)", pack_fault(Fault.BAD_EXPRESSION, index))
            for index, _ in assigned
            if statement.values[index].can_fail
        ]
        faults += [
            (f"{self._copied.get(index, f'c{index}')} IS NULL", pack_fault(Fault.NOT_NULL, index))
            for index, column in assigned
            if not column.nullable
        ]
        faults += [
            (f"c{index} = ''", pack_fault(Fault.EMPTY_PARTITION_VALUE, index))
            for index, column in assigned
            if column.name in self._table.partitioned_by and column.type.is_text
        ]
        faults += [
            (f"NOT coalesce({check}, false)", pack_fault(Fault.CHECK, number))
            for number, check in enumerate(self._checks)
        ]
        if statement.kind == "insert":
            # After a missed update, the insert must be of the very row that was looked for.
            faults += [
                (f"c{index} IS DISTINCT FROM k{part}", pack_fault(Fault.BAD_EXPRESSION, index))
                for part, index in enumerate(self._keys)
            ]
        return faults

    def _null(self, index: int) -> str:
        return f"CAST(NULL AS {self._types[index]})"
