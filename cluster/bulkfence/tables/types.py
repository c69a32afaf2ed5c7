"""Column types."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Kind = Literal[
    "BOOLEAN", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "REAL", "DOUBLE", "DECIMAL", "CHAR", "VARCHAR",
    "VARBINARY", "DATE", "TIMESTAMP", "TIMESTAMPTZ", "ARRAY", "MAP", "STRUCT",
]  # fmt: skip

INTEGER_BYTES = {"TINYINT": 1, "SMALLINT": 2, "INTEGER": 4, "BIGINT": 8}
MAX_PRECISION = 38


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
    def is_float(self) -> bool:
        return self.kind in ("REAL", "DOUBLE")

    def __str__(self) -> str:
        if self.kind == "DECIMAL":
            return f"DECIMAL({self.precision},{self.scale})"
        if self.kind == "STRUCT":
            return f"STRUCT<{', '.join(f'{quoted(name)} {child}' for name, child in self.children)}>"
        if self.children:
            return f"{self.kind}<{', '.join(str(child) for _, child in self.children)}>"
        return self.kind if self.length is None else f"{self.kind}({self.length})"


def quoted(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'
