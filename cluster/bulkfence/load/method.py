"""How a load's records get into its table: straight, by way of their keys, or by way of statements."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from bulkfence.ledger.records import Intent
from bulkfence.tables.definition import Table
from bulkfence.tables.dml import Program
from bulkfence.tables.filters import Check, Filter
from bulkfence.work.load_split import Intake


@dataclass(frozen=True)
class Method:
    intake: Intake
    checks: tuple[Check, ...]
    program: Program | None
    replaced: Filter | None
    """The stored rows that --replace-where takes away."""
    reads_twice: bool
    """Whether a record's fate depends on others, so that a first reading only stages what decides it."""


def method_of(
    table: Table,
    intent: Intent,
    present: Sequence[Sequence[str]],
    started: datetime,
    lacking: Sequence[Collection[str | None]] = (),
) -> Method:
    """Raises Refused if the options do not fit the table.

    `present` has the fields of each source, and `lacking` those of them that turned out not to be there after all.
    """
    checks: tuple[Check, ...] = ()
    replaced = None
    if table.checks or intent.replace_where:
        from bulkfence.scan.conditions import make_filter, row_check  # a plain load does without DuckDB

        checks = tuple(row_check(table, text) for text in table.checks)
        if intent.replace_where:
            checks += (row_check(table, intent.replace_where, passes_null=False),)
            replaced = make_filter(table, intent.replace_where)
    if not intent.has_program:
        intake = Intake(table.columns, intent.reading, started, table.partitioned_by, checks)
        return Method(intake, checks, None, replaced, bool(table.keys or table.references))
    from bulkfence.load.program import compile_program

    program = compile_program(table, intent, present, started, lacking)
    # Fields that the user declared are checked even where no statement uses them.
    columns = intent.fields or tuple(each for each in intent.offered(table) if each in program.fields)
    return Method(Intake(columns, intent.reading, started), checks, program, replaced, True)
