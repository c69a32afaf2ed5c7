"""DML groups: as a job file gives them, and compiled for the engines."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from bulkfence.tables.definition import Column

MAX_STATEMENTS = 32

# What came of one statement. Anything above zero is a fault, with its column or constraint in the higher bytes.
SKIPPED, WROTE, DELETED = 0, -1, -2
PASSED_OVER, MISSED, OLDER = -3, -4, -5
"""What is no fault and changes nothing: a key that is taken, a row that is not found, a record older than its row."""
STILL_REFERRED_TO = 1 << 16
"""Added to the constraint of a FOREIGN_KEY fault that is the parent's and not the child's."""
# The columns of the sweep's verdicts.
FAULT, STATEMENT, APPLIED = range(3)
NO_VALUE, KEPT = -1, -2
"""In place of the number of a value: a NULL or a deleted row's, and whatever the row had before."""
NO_GROUP = -1
"""Below this, a record's group is -2 less the number of the group whose `when` failed."""


class Group(Struct, frozen=True, omit_defaults=True):
    statements: tuple[str, ...] = ()
    when: str | None = None
    insert_for_missing_update: bool = False
    missing_rows: Literal["mark", "ignore"] = "mark"
    duplicate_rows: Literal["mark", "ignore"] = "mark"


@dataclass(frozen=True)
class Action:
    """What an engine has to know of a statement, besides its SQL. Columns are given by their places in the table."""

    kind: Literal["insert", "update", "delete", "nothing"] = "nothing"
    assigns: frozenset[int] = frozenset()
    reads: frozenset[int] = frozenset()
    """The columns of the old row on which its result or its new values depend."""
    adds_to: frozenset[int] = frozenset()
    """The columns that it seems to raise or lower by some amount. This only helps to guess."""
    ignores_duplicates: bool = False
    only_if_first_missed: bool = False


@dataclass(frozen=True)
class Program:
    """SQL for DuckDB. It names the fields f0, f1, ..., a row's columns c0, c1, ... and its key's k0, k1, ...

    A statement's position is its place in its group, from 0. load/program.py describes what the queries take and give.
    """

    fields: tuple[Column, ...]
    extras: tuple[str, ...]
    """What is staged of each record besides its fields."""
    routes: tuple[str, ...]
    """From `input`, each record's group `g` and key. There is one for each position where keys can differ."""
    evaluations: tuple[str, ...]
    """By position: what each record's statement would do to a row that is given with it."""
    stepping: str
    """Takes records one after another, for the rows that their statements would find."""
    actions: tuple[tuple[Action, ...], ...]
    """By group and position. Shorter groups are filled up with actions that do nothing."""
    read: tuple[int, ...]
    """The columns that any action reads."""
    order_by: str | None
    carried: tuple[int, ...]
    """The columns that the SQL works on."""
    copied: dict[int, str]
    """The others, which are taken straight from a field of the last record to write the row."""
    is_shorthand: bool
    """Whether a mode made the groups, so that their numbers mean nothing to the user."""
    changes_rows: bool
