"""What the compiler makes of statements and expressions, without a load."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from bulkfence import Refused
from bulkfence.dml import compiler
from bulkfence.dml.expressions import Names, Scope
from bulkfence.dml.names import SOURCE, column_name
from bulkfence.dml.source_fields import SourceFields
from bulkfence.ledger.plans import LoadSpec
from bulkfence.tables.arrow import arrow_schema
from bulkfence.tables.conditions import make_filter, row_check
from bulkfence.tables.ddl import columns_from
from bulkfence.tables.definition import Table
from bulkfence.tables.dml_group import Group
from bulkfence.tables.expressions import parse_condition
from bulkfence.tables.filters import query

NOW = datetime(2026, 1, 2, tzinfo=UTC)


def table_of(columns):
    return Table("t", columns_from(columns, "test"), primary_key=("id",))


def compiled(columns, fields, statement):
    spec = LoadSpec(fields=columns_from(fields, "test"), groups=(Group((statement,)),))
    return compiler.compile_dml(table_of(columns), spec, SourceFields([]), NOW)


def without_spaces(text):
    return "".join(text.split())


def test_the_worked_example_is_what_the_compiler_writes():
    columns, fields, statement = "id INT, n INT", "id INT, amount INT", "UPDATE t SET n = n + :amount WHERE id = :id"
    dml = compiled(columns, fields, statement)
    for text in (fields, statement, *dml.routes, *dml.evaluations):
        assert without_spaces(text) in without_spaces(compiler.__doc__)


def test_a_literal_that_looks_like_a_generated_name_is_only_a_literal():
    dml = compiled("id INT, note VARCHAR", "id INT", "UPDATE t SET note = 'column_1 + source_file' WHERE id = :id")
    assert (dml.read, dml.extras) == ((), (SOURCE,))


def test_an_expression_over_fields_needs_no_group():
    scope = Scope(table_of("id INT"), columns_from("name VARCHAR, amount INT", "test"), NOW, rounds=False)
    is_large = scope.condition(parse_condition("amount > 100"), "--where", Names.FIELDS)
    assert [field.name for field in scope.used] == ["amount"]
    found = query(f"SELECT {is_large.sql} FROM input", input=pa.table({"field_0": [5, 500, None]}))
    assert found.column(0).to_pylist() == [False, True, False]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("id > 1", [False, True, True]),
        ("CAST(code AS INT) > 0", [True, False, True]),
        ("len([part for part in string_split(code, '-') if part = 'x']) = 0", [True, False, True]),
        ("len([code for code in string_split(code, '-') if code = 'x']) = 0", [True, False, True]),
        ("len(list_filter([1, 2], lambda id: id > 1)) < id", [False, True, True]),
    ],
)
def test_a_check_means_the_same_with_and_without_statements(condition, expected):
    table = table_of("id INT, code VARCHAR")
    rows = pa.table({"id": [1, 2, None], "code": ["1", "x", None]}, arrow_schema(table.columns))
    assert row_check(table, condition, NOW).filter.keeps(rows).to_pylist() == expected
    check = Scope(table, (), NOW, rounds=False).condition(
        parse_condition(condition), "CHECK", Names.COLUMNS, passes_null=True
    )
    found = query(f"SELECT {check.sql} FROM input", input=rows.rename_columns([column_name(0), column_name(1)]))
    assert found.column(0).fill_null(False).to_pylist() == expected


def test_a_condition_that_gives_several_answers_for_a_row_is_refused():
    with pytest.raises(Refused, match="not one condition"):
        make_filter(table_of("id INT"), "unnest([id, 2]) > 1", NOW)
