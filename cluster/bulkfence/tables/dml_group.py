"""DML groups: as a job file gives them, and compiled for the engines."""

from typing import Literal

from msgspec import Struct

MAX_STATEMENTS = 32


class Group(Struct, frozen=True, omit_defaults=True):
    statements: tuple[str, ...] = ()
    when: str | None = None
    insert_for_missing_update: bool = False
    missing_rows: Literal["mark", "ignore"] = "mark"
    duplicate_rows: Literal["mark", "ignore"] = "mark"
