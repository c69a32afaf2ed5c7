"""Compiles a user's SQL expressions for PostgreSQL, so that they mean there what they mean to DuckDB.

The SQL calls the staged record `r`, and the table's row `t`.
"""

import re
from collections import Counter
from datetime import datetime

import pyarrow as pa
from sqlglot import exp

from bulkfence.dml.comparisons import type_of_literal
from bulkfence.dml.expressions import Expression, Names, Scope
from bulkfence.errors import Refused
from bulkfence.ledger.plans import LoadSpec
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.expressions import parse_condition
from bulkfence.tables.lineage import SOURCE_FILE, SOURCE_LINE, lineage_name
from bulkfence.tables.types import INTEGER_BYTES, quoted
from bulkfence.targets.postgres.columns import TEXT_TYPES, ServerColumn, declared, sent_as

SERVER_DEFAULT = Expression("DEFAULT")
"""Leaves a column's value to the server. It can only stand alone, and not in a condition."""

_JSON_TYPES = ("json", "jsonb")
_TYPES_THAT_ROUND = ("time", "date", "interval", "numeric")
_ZONED = re.compile("timestamptz|timetz|tstz|with time zone|at time zone|to_timestamp|date_trunc", re.IGNORECASE)
_ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_COMPARISONS = (*_ORDERINGS, exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In)
_OPERATORS = (*_COMPARISONS, exp.Is, exp.Like, exp.And, exp.Or, exp.Not, exp.Paren, exp.Neg)
_OPERANDS = (exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.DataType)


class ServerScope(Scope):
    """A scope whose SQL is for the server. Where that SQL raises, the server rejects the record."""

    def __init__(self, table: Table, spec: LoadSpec, started: datetime, server: dict[str, ServerColumn]) -> None:
        super().__init__(table, spec.shaped(table), started, rounds=spec.parse_options.round, stamps=spec.stamps_rows)
        self._server = server
        self._uses, self._uses_as_json = Counter[str](), Counter[str]()
        self.heeds_time_zone = any(
            column.default and column.default.now and column.type.kind != "TIMESTAMPTZ" for column in table.columns
        )
        """Whether any SQL so far, or a default that we have defined, may give another result outside of UTC."""

    def condition(self, node: exp.Expr, where: str, names: Names, *, passes_null: bool = False) -> Expression:
        """A condition for IF or WHERE, which take NULL for false."""
        sql = self._for_server(node, where, names)
        return Expression(f"coalesce({sql}, true)" if passes_null else sql)

    def replace_where(self, text: str) -> Expression:
        """DuckDB holds the records against this condition and the server deletes by it, so both must read it alike."""
        where, condition = "--replace-where", parse_condition(text)
        for part in condition.walk():
            if not self._reads_alike(part, where):
                raise Refused(
                    f"On PostgreSQL, {where} can only compare columns and literals, with =, <, BETWEEN, IN, LIKE and "
                    f"the like. The server might read {part.sql('duckdb')} in another way."
                )
        return self.condition(condition, where, Names.COLUMNS)

    def _reads_alike(self, part: exp.Expr, where: str) -> bool:
        if isinstance(part, exp.In) and not part.expressions:
            return False
        is_typed_literal = isinstance(part, exp.Cast) and isinstance(part.this, exp.Literal)
        if not (is_typed_literal or isinstance(part, (*_OPERATORS, *_OPERANDS))):
            return False
        is_tested = part.parent is None or isinstance(part.parent, exp.And | exp.Or | exp.Not)
        if is_tested and not isinstance(part.unnest(), exp.Predicate | exp.And | exp.Or | exp.Not):
            return bool(pa.types.is_boolean(self.result_type(part, where, Names.COLUMNS)))  # to DuckDB, 1 is true
        return True

    def default(self, index: int) -> Expression:
        return SERVER_DEFAULT

    def order_field(self, name: str) -> str:
        field = self._offered.get(name.lower())
        if field and name in self._server and field.type != self._table.column(name).type:
            self.heeds_time_zone = True
        return self._for_server(exp.Placeholder(this=name), "--order-by", Names.FIELDS)

    def json_fields(self, *, by_name: bool) -> tuple[str, ...]:
        """The text fields that go nowhere but straight into JSON columns. Without groups, a field's name says where."""
        if by_name:
            names = {name.lower() for name, column in self._server.items() if column.base in _JSON_TYPES}
        else:
            names = {name for name, count in self._uses_as_json.items() if count == self._uses[name]}
        return tuple(field.name for name, field in self._offered.items() if name in names and field.type.is_text)

    def _stamp(self, field: Column, index: int) -> Expression | None:
        """A column that is text only to us, such as a uuid, or that the server generates, is left to the server."""
        on_server = self._server[self._table.columns[index].name]
        if on_server.is_generated or (field.type.is_text and on_server.base not in TEXT_TYPES):
            return None
        staged = self._stage(field)
        sql = _as_text(self._of_record(staged)) if field.type.is_text else self._of_record(staged)
        if on_server.default and lineage_name(field) in (SOURCE_FILE, SOURCE_LINE):  # which not every source has
            return Expression(f"coalesce({sql}, {self._default_within_expression(index).sql})")
        return Expression(sql, field=staged if on_server.takes_as_sent(field.type) else None)

    def _of_record(self, staged_name: str) -> str:
        return f"r.{super()._of_record(staged_name)}"

    def _stored(self, index: int) -> Expression:
        return Expression(f"t.{quoted(self._table.columns[index].name)}")

    def _default_within_expression(self, index: int) -> Expression:
        on_server = self._server[self._table.columns[index].name]
        default = None if on_server.is_generated else on_server.default
        return Expression(f"CAST({default or 'NULL'} AS {on_server.base})")

    def _converted(self, node: exp.Expr, index: int, where: str, names: Names) -> Expression:
        column, sql = self._table.columns[index], self._for_server(node, where, names)
        on_server, field = self._server[column.name], None
        base = on_server.base
        if isinstance(node, exp.Placeholder) and base in _JSON_TYPES:
            self._uses_as_json[node.name.lower()] += 1
        if self._is_field_of_same_type(node, index) and on_server.takes_as_sent(column.type):
            field = self.use_field(node.name, where)
        if not self._is_field_of_same_type(node, index) or column.type.kind != "TIMESTAMPTZ":
            self.heeds_time_zone |= bool(_ZONED.search(base)) or self._has_zoned_input(node)
        if base in TEXT_TYPES:  # an explicit cast to its length would cut it
            return Expression(f"CAST({sql} AS text)", field=field)
        is_number = base == "numeric" or column.type.kind in INTEGER_BYTES
        if field or self._rounds or not (is_number or base.startswith(_TYPES_THAT_ROUND)):
            return Expression(f"CAST({sql} AS {base})", field=field)

        # The server would round in silence. A cast that cannot succeed is the way to raise within an expression.
        exact_type = "numeric" if is_number else {"date": "timestamp"}.get(base, base)
        rounded = f"CAST({sql} AS {on_server.sized})"
        failure = f"CAST('more precise than it can be: ' || {sql} AS {base})"
        return Expression(f"CASE WHEN {rounded} <> CAST({sql} AS {exact_type}) THEN {failure} ELSE {rounded} END")

    def _for_server(self, node: exp.Expr, where: str, names: Names) -> str:
        # DuckDB's sandbox binds it first, and refuses any function that could reach further than the record.
        self.result_type(node, where, names)
        self._uses.update(field.name.lower() for field in node.find_all(exp.Placeholder))
        sql = self._translated(
            self._as_duckdb_means_it(self._compared_exactly(node, where, names), where, names),
            where,
            names,
            dialect="postgres",
            field_sql=lambda name: self._field_sql(name, where, needs_row=names is Names.COLUMNS),
            column_sql=lambda index: self._stored(index).sql,
        ).sql
        if not isinstance(node, exp.Placeholder):
            self.heeds_time_zone |= bool(_ZONED.search(sql)) or self._has_zoned_input(node)
        return sql

    def _has_zoned_input(self, node: exp.Expr) -> bool:
        zoned = {
            column.name.lower()
            for column in (*self._offered.values(), *self._table.columns)
            if column.type.kind == "TIMESTAMPTZ"
        }
        return any(part.name.lower() in zoned for part in node.find_all(exp.Placeholder, exp.Column))

    def _field_sql(self, name: str, where: str, *, needs_row: bool) -> str:
        staged, field = self._of_record(self.use_field(name, where)), self._offered.get(name.lower())
        if field is None or sent_as(field.type) != "text":
            # The planner may work out an expression of bare fields, and raise, even if the statement finds no row.
            return f"(SELECT {staged})" if needs_row else staged
        text = _as_text(staged)
        return text if field.type.is_text else f"CAST({text} AS {declared(field.type)})"

    def _as_duckdb_means_it(self, node: exp.Expr, where: str, names: Names) -> exp.Expr:
        """Text is ordered by code point, a backslash in LIKE is a backslash, and a REAL is compared with a REAL."""
        types_by_sql: dict[str, pa.DataType] = {}

        def type_of(operand: exp.Expr) -> pa.DataType:
            if literal_type := type_of_literal(operand.unnest()):
                return literal_type
            if (sql := operand.sql("duckdb")) not in types_by_sql:
                types_by_sql[sql] = self.result_type(operand, where, names)
            return types_by_sql[sql]

        comparisons = [
            (part, list(map(type_of, part.iter_expressions())))
            for part in node.find_all(*_COMPARISONS)
            if not part.find_ancestor(exp.Lambda)
        ]
        for part, types in reversed(comparisons):  # inner ones first, since an outer one is rewritten with copies
            orders_text = isinstance(part, _ORDERINGS) and all(map(pa.types.is_string, types))
            has_real = pa.float32() in types
            for operand in list(part.iter_expressions()):
                if orders_text:
                    operand.replace(exp.paren(exp.Collate(this=exp.cast(operand, "text"), expression=exp.var('"C"'))))
                elif has_real and operand.is_number:
                    operand.replace(exp.cast(operand, "real", dialect="postgres"))
        root = exp.paren(node, copy=False)  # so that a LIKE at the top has a parent to be replaced in
        for like in reversed(list(root.find_all(exp.Like, exp.ILike))):
            if not isinstance(like.parent, exp.Escape):
                like.replace(exp.Escape(this=like.copy(), expression=exp.Literal.string("")))
        return root


def _as_text(staged: str) -> str:
    """Text is sent as bytes, so that what the server cannot hold fails its own record, and not the COPY."""
    # The way through cstring sheds the collation "C" that convert_from gives, which no index would match.
    return f"textin(textout(convert_from({staged}, 'UTF8')))"
