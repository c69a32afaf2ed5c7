"""DML groups: as a job file gives them, and compiled for the engines."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from bulkfence.tables.definition import Column

MAX_STATEMENTS = 32

# What came of one statement. Anything above zero is a fault, with its column or constraint in the higher bytes.
SKIPPED, WROTE, DELETED, PASSED_OVER = 0, -1, -2, -3
VETO_RECORD = 1 << MAX_STATEMENTS
"""In a veto, whose lower bits each hold back one statement."""
STILL_REFERRED_TO = 1 << 16
"""Added to the constraint of a FOREIGN_KEY fault that is the parent's and not the child's."""
# The columns of the sweep's verdicts.
FAULT, STATEMENT, APPLIED, VETO = range(4)
NO_GROUP = -1
"""Below this, a record's group is -2 less the number of the group whose `when` failed."""


class Group(Struct, frozen=True, omit_defaults=True):
    statements: tuple[str, ...] = ()
    when: str | None = None
    insert_for_missing_update: bool = False
    missing_rows: Literal["mark", "ignore"] = "mark"
    duplicate_rows: Literal["mark", "ignore"] = "mark"


@dataclass(frozen=True)
class Program:
    """SQL for DuckDB. It names the fields f0, f1, ..., a row's columns c0, c1, ... and its key's k0, k1, ..."""

    fields: tuple[Column, ...]
    extras: tuple[str, ...]
    """What is staged of each record besides its fields."""
    routes: tuple[str, ...]
    """From `input`, each record's group `g` and key. There is one for each statement where keys can differ."""
    run: str
    """From `initial` rows and `turns`, what each record does to each key, and the row as it leaves it."""
    statements: int
    """The most that a group has."""
    ignores_duplicates: tuple[tuple[bool, ...], ...]
    """By group and statement."""
    order_by: str | None
    carried: tuple[int, ...]
    """The columns that the SQL works on."""
    copied: dict[int, str]
    """The others, which are taken straight from a field of the last record to write the row."""
    is_shorthand: bool
    """Whether a mode made the groups, so that their numbers mean nothing to the user."""
    changes_rows: bool
