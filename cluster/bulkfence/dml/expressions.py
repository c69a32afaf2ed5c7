"""A job's SQL expressions, rewritten for DuckDB. A field becomes a column, so no value is ever pasted into SQL."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import pyarrow as pa
import sqlglot
from sqlglot import exp

from bulkfence.dml.compiled import SOURCE, SOURCE_FILE
from bulkfence.errors import Refused
from bulkfence.tables.arrow import arrow_type, default_value
from bulkfence.tables.clock import at_time
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.filters import headline, query
from bulkfence.tables.key_fields import key_field
from bulkfence.tables.types import INTEGER_BYTES


def parse(text: str, where: str) -> exp.Expr:
    try:
        (parsed,) = sqlglot.parse(text, read="duckdb")
    except (sqlglot.errors.SqlglotError, ValueError):
        parsed = None
    if parsed is None:
        raise Refused(f"{where}: this is not one statement or condition in SQL: {text}")
    return parsed


def literal(text: str) -> str:
    return exp.Literal.string(text).sql("duckdb")


@dataclass(frozen=True)
class Value:
    sql: str
    can_fail: bool = False
    """If so, `sql` gives a struct of the value `v` and whether it is `ok`, or NULL where it raised."""

    field: str | None = None
    """The field that it is, if it is nothing more."""


class Scope:
    """Knows the fields f0, f1, ... and the row's columns c0, c1, ..., and notes which fields are used."""

    def __init__(self, table: Table, offered: Sequence[Column], started: datetime, rounds: bool) -> None:
        self._table, self._started, self._rounds = table, started, rounds
        self._offered = {field.name.lower(): field for field in offered}
        self.dialect = "duckdb"
        self.used: list[Column] = []
        self.read: set[int] = set()
        """The columns that expressions look at."""
        self._columns = pa.schema((f"c{index}", arrow_type(each.type)) for index, each in enumerate(table.columns))
        described = query("DESCRIBE FROM input", input=self._columns.empty_table())
        self.types: list[str] = described["column_type"].to_pylist()

    def field(self, name: str, where: str) -> str:
        if name == SOURCE or (name.lower() == SOURCE_FILE and SOURCE_FILE not in self._offered):
            return f'"{name.lower()}"'
        if name.lower() not in self._offered:
            names = ", ".join(field.name for field in self._offered.values())
            raise Refused(f"{where}: there is no field {name}. The fields are {names} and {SOURCE_FILE}.")
        field = self._offered[name.lower()]
        self.used += [field] * (field not in self.used)
        return f"f{self.used.index(field)}"

    def if_given(self, index: int, value: Value, *, otherwise: Literal["stored", "default"]) -> Value:
        """A column's value where the record has a key for it."""
        name = self._table.columns[index].name
        fallback = self.column(name) if otherwise == "stored" else self.default(index).sql
        if value.can_fail:
            fallback = f"struct_pack(v := {fallback}, ok := true)"
        return Value(f"CASE WHEN {self._key_field(name)} THEN {value.sql} ELSE {fallback} END", value.can_fail)

    def _key_field(self, column: str) -> str:
        if (field := key_field(column)) not in self.used:
            self.used.append(field)
        return f"f{self.used.index(field)}"

    def column(self, name: str) -> str:
        index = self._table.columns.index(self._table.column(name))
        self.read.add(index)
        return f"c{index}"

    def sql(self, node: exp.Expr, where: str, names: str) -> str:
        """`names` says what a name without a colon is: "fields", "columns" of the old row, or "nothing"."""
        if node.find(exp.Query, exp.AggFunc, exp.Window, exp.Star, exp.Columns, exp.Unnest, exp.Explode):
            raise Refused(f"{where}: {node.sql('duckdb')} must be an expression over one record, without a query.")
        bound = {
            each.name.lower()
            for each in node.find_all(exp.Identifier)
            if each.parent and each.arg_key == "expressions" and isinstance(each.parent, exp.Lambda)
        }

        def rewrite(part: exp.Expr) -> exp.Expr:
            if isinstance(part, exp.Placeholder):
                return exp.var(self.field(part.name, where))
            if not isinstance(part, exp.Column) or part.parts[0].name.lower() in bound:
                return part
            path = [each.name for each in part.parts]
            first, *members = path[len(path) > 1 and path[0].lower() == self._table.name.lower() :]
            if names == "nothing":
                raise Refused(f"{where}: {first} has no meaning here. A field is written :{first}.")
            column = self.field(first, where) if names == "fields" else self.column(first)
            return exp.var("".join([column, *(f"[{literal(member)}]" for member in members)]))

        return f"({at_time(node, self._started).transform(rewrite).sql(self.dialect)})"

    def type_of(self, sql: str, where: str) -> pa.DataType:
        import duckdb

        fields = [(f"f{index}", arrow_type(field.type)) for index, field in enumerate(self.used)]
        schema = pa.schema([*fields, (SOURCE_FILE, pa.string()), (SOURCE, pa.int32()), *self._columns])
        try:
            return query(f"SELECT TRY({sql}) FROM input", input=schema.empty_table()).schema.types[0]
        except duckdb.Error as error:
            raise Refused(f"{where}: {headline(error)}") from None

    def condition(self, node: exp.Expr, where: str, names: str, null: bool = False) -> str:
        """NULL only where it cannot be worked out."""
        sql = f"coalesce(CAST({self.sql(node, where, names)} AS BOOLEAN), {null})"
        self.type_of(sql, where)
        return f"TRY({sql})"

    def default(self, index: int) -> Value:
        column = self._table.columns[index]
        value = default_value(column, self._started)
        text = literal(value.cast(pa.string()).as_py()) if value.is_valid else "NULL"
        return Value(f"CAST({text} AS {self.types[index]})")

    def assigned(self, node: exp.Expr, index: int, where: str, names: str) -> Value:
        """An expression as a column's value. Only an explicit CAST or --round may round it."""
        if node.sql().upper() in ("DEFAULT", '"DEFAULT"'):
            return self.default(index)
        type_, sql = self._table.columns[index].type, self.sql(node, where, names)
        offered = self._offered.get(node.name.lower()) if isinstance(node, exp.Placeholder) else None
        if offered and offered.type == type_:
            return Value(sql, field=sql.strip("()"))
        found, cast, fits = self.type_of(sql, where), f"CAST({sql} AS {self.types[index]})", ["true"]
        if type_.length is not None:
            fits.append(f"{'length' if type_.is_text else 'octet_length'}({cast}) <= {type_.length}")
        if type_.kind in ("DATE", "TIMESTAMP", "TIMESTAMPTZ"):
            fits.append(f"isfinite({cast}) AND year({cast}) BETWEEN 1 AND 9999")
        if found != arrow_type(type_) and not self._rounds:
            if type_.kind == "DATE":
                fits.append(f"CAST({cast} AS TIMESTAMP) = CAST({sql} AS TIMESTAMP)")
            elif type_.kind in (*INTEGER_BYTES, "DECIMAL"):
                whole_digits = type_.precision - type_.scale if type_.precision else 19
                common = "DOUBLE" if pa.types.is_floating(found) else f"DECIMAL(38, {38 - whole_digits})"
                fits.append(f"CAST({cast} AS {common}) = CAST({sql} AS {common})")
        wrapped = f"struct_pack(v := {cast}, ok := coalesce({' AND '.join(fits)}, true))"
        self.type_of(wrapped, where)
        return Value(f"TRY({wrapped})", can_fail=True)
