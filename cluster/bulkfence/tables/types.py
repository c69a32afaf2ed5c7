"""Column types."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Kind = Literal[
    "BOOLEAN",
    "TINYINT",
    "SMALLINT",
    "INTEGER",
    "BIGINT",
    "REAL",
    "DOUBLE",
    "DECIMAL",
    "CHAR",
    "VARCHAR",
    "VARBINARY",
    "DATE",
    "TIMESTAMP",
    "TIMESTAMPTZ",
    "ARRAY",
    "MAP",
    "STRUCT",
]

INTEGER_BYTES = {"TINYINT": 1, "SMALLINT": 2, "INTEGER": 4, "BIGINT": 8}
MAX_PRECISION = 38
MAX_LEVELS = 60
"""How deep a type may nest. Arrow stops at 64 levels, and a query needs a few of its own."""
LEVELS = {"STRUCT": 1, "ARRAY": 2, "MAP": 2}
"""What each nested type adds in a Parquet file."""


class Type(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    length: int | None = None
    """The most characters of a text, or bytes of a binary."""
    precision: int = 0
    scale: int = 0
    children: tuple[tuple[str, Type], ...] = ()
    """An array's element, a map's key and value, or a struct's fields."""

    @property
    def is_text(self) -> bool:
        return self.kind in ("CHAR", "VARCHAR")

    @property
    def holds_bytes(self) -> bool:
        return self.is_text or self.kind == "VARBINARY"

    @property
    def is_nested(self) -> bool:
        return self.kind in ("ARRAY", "MAP", "STRUCT")

    @property
    def is_temporal(self) -> bool:
        return self.kind in ("DATE", "TIMESTAMP", "TIMESTAMPTZ")

    @property
    def is_number(self) -> bool:
        return self.kind in (*INTEGER_BYTES, "DECIMAL") or self.is_float

    @property
    def is_float(self) -> bool:
        return self.kind in ("REAL", "DOUBLE")

    @property
    def levels(self) -> int:
        return LEVELS.get(self.kind, 0) + max((child.levels for _, child in self.children), default=0)

    @property
    def width(self) -> int:
        """How many values each row has room for, even if it is NULL."""
        return sum(child.width for _, child in self.children) if self.kind == "STRUCT" else 1

    def __str__(self) -> str:
        if self.kind == "DECIMAL":
            return f"DECIMAL({self.precision},{self.scale})"
        if self.kind == "STRUCT":
            return f"STRUCT<{', '.join(f'{quoted(name)} {child}' for name, child in self.children)}>"
        if self.children:
            return f"{self.kind}<{', '.join(str(child) for _, child in self.children)}>"
        return self.kind if self.length is None else f"{self.kind}({self.length})"


def string_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quoted(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'
