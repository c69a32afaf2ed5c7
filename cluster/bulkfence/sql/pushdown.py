"""What a query needs of each table that it names. When in doubt, that is all of it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import sqlglot
from sqlglot import exp

from bulkfence.tables.conditions import conjuncts, is_simple
from bulkfence.tables.definition import Column, Table

_Node = TypeVar("_Node", bound=exp.Expr)


@dataclass(frozen=True)
class Need:
    columns: list[str] | None = None
    where: str | None = None
    limit: int | None = None
    filters_first: bool = False
    """Whether the query works nothing else out for a row that fails `where`, so that it is harmless to get one."""


def as_duckdb_matches(name: str) -> str:
    """DuckDB ignores the case of ASCII letters only, so it has to be given a table under each other spelling."""
    return re.sub("[A-Z]+", lambda letters: letters[0].lower(), name)


class Query:
    def __init__(self, text: str) -> None:
        try:
            self._tree: exp.Expr | None = sqlglot.parse_one(text, read="duckdb")
        except (sqlglot.errors.SqlglotError, RecursionError):
            self._tree = None
        self._text = text
        self._nodes = list(self._tree.walk()) if self._tree else []

    def names(self) -> set[str]:
        """All that may be tables. If only DuckDB can parse the query, that is every word of it."""
        if isinstance(self._tree, exp.Query):
            return {as_duckdb_matches(table.name) for table in self._all(exp.Table) if table.name}
        return {as_duckdb_matches(token.text) for token in sqlglot.tokenize(self._text, read="duckdb") if token.text}

    def makes_rows(self) -> bool:
        """Whether it calls a table function, such as range, and so can be large without naming a table."""
        return any(not table.name for table in self._all(exp.Table))

    def copied_columns(self, find_table: Callable[[str], Table | None]) -> dict[str, Column]:
        """For a SELECT from one table: by their names in the result, the columns that it gives as they are."""
        tree = self._tree and self._tree.unnest()
        if not isinstance(tree, exp.Select) or tree.find(exp.Join, exp.CTE, exp.Pivot):
            return {}
        source = tree.args["from_"].this if tree.args.get("from_") else None
        is_plain = isinstance(source, exp.Table) and source.name and not source.alias_column_names
        table = find_table(source.name) if source and is_plain else None
        known = {column.name.lower(): column for column in (table.columns if table else ())}
        copied: dict[str, Column] = {}
        for output in tree.expressions:
            value = output.unalias()
            if isinstance(value, exp.Star) and not any(value.args.values()):
                copied |= {column.name: column for column in known.values()}
            elif isinstance(value, exp.Column) and (column := known.get(value.name.lower())):
                is_member = value.db or value.table.lower() in known
                copied |= {} if is_member else {output.alias or column.name: column}
        return copied

    def need(self, table: Table) -> Need:
        tree, name = self._tree, table.name.lower()
        uses = [node for node in self._all(exp.Table) if node.name.lower() == name]
        if not tree or not uses or any(use.alias_column_names or use.args.get("pivots") for use in uses):
            return Need()
        columns = self._columns(tree, table, uses)
        select = uses[0].parent.parent if uses[0].parent else None
        is_shadowed = any(cte.alias.lower() == name for cte in self._all(exp.CTE))
        if len(uses) > 1 or is_shadowed or not isinstance(select, exp.Select) or self._all(exp.TableSample, exp.Pivot):
            return Need(columns)
        where = select.args.get("where")
        filters_first = bool(select is tree and where and not select.args.get("joins") and is_simple(where.this))
        return Need(columns, _where(select, uses[0], table), _limit(select), filters_first)

    def _columns(self, tree: exp.Expr, table: Table, uses: list[exp.Table]) -> list[str] | None:
        stars = (star for star in self._all(exp.Star) if not isinstance(star.parent, exp.Count))
        is_natural = any(join.method == "NATURAL" for join in self._all(exp.Join))
        whole_rows = {use.alias_or_name.lower() for use in uses}
        if (
            not isinstance(tree, exp.Query)
            or any(stars)
            or is_natural
            or self._all(exp.Columns, exp.PositionalColumn, exp.Pivot, exp.Summarize)
            or any(column.name.lower() in whole_rows for column in self._all(exp.Column))
        ):
            return None
        names = {node.name.lower() for node in self._all(exp.Identifier)}
        return [column.name for column in table.columns if column.name.lower() in names]

    def _all(self, *kinds: type[_Node]) -> list[_Node]:
        return [node for node in self._nodes if isinstance(node, kinds)]


def _where(select: exp.Select, use: exp.Table, table: Table) -> str | None:
    """Rows that the query would drop anyway. An outer join would turn them into NULLs instead."""
    joins = select.args.get("joins") or []
    is_inner = all(not join.method and join.kind in ("", "INNER", "CROSS", "OUTER") for join in joins)
    is_preserved = not any(join.side in ("RIGHT", "FULL") or (join.side and join.this is use) for join in joins)
    if not (select.args.get("where") and is_inner and is_preserved):
        return None
    names = {column.name.lower() for column in table.columns}
    pushed = []
    for part in conjuncts(select.args["where"].this):
        columns = list(part.find_all(exp.Column))
        is_ours = all(
            column.name.lower() in names and column.table.lower() in ("", use.alias_or_name.lower()) and not column.db
            for column in columns
        )
        if columns and is_ours and is_simple(part):
            bare = part.transform(lambda node: exp.column(node.this) if isinstance(node, exp.Column) else node)
            pushed.append(f"({bare.sql('duckdb')})")
    return " AND ".join(pushed) or None


def _limit(select: exp.Select) -> int | None:
    clauses = {key for key, value in select.args.items() if value}
    is_plain = all(isinstance(output.unalias(), exp.Column | exp.Star) for output in select.expressions)
    # A star can carry any expression, such as a window over all rows.
    is_plain = is_plain and not any(star.args.get("replace") for star in select.find_all(exp.Star))
    limit = select.args.get("limit")
    if is_plain and clauses == {"expressions", "from_", "limit"} and isinstance(limit, exp.Limit):
        is_count = limit.expression.is_int and not (limit.args.get("limit_options") or limit.args.get("offset"))
        return int(limit.expression.name) if is_count else None
    return None
