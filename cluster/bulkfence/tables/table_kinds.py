"""The kinds of table. A new one is a package in targets/ and a line here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TableKind:
    target: str
    """The class in `targets/<kind>/target.py`, which is imported on first use."""
    is_database: bool = False
    """Whether a server holds the rows and enforces the constraints. Otherwise the rows are in files."""
    library: str | None = None
    """What it imports that only the extra of its name installs."""
    aliases: tuple[str, ...] = ()
    """Other names for it after USING."""


TABLE_KINDS = {
    "delta": TableKind("DeltaTarget"),
    "folder": TableKind("FolderTarget"),
    "iceberg": TableKind("IcebergTarget", library="pyiceberg"),
    "postgres": TableKind("PostgresTarget", is_database=True, library="psycopg", aliases=("postgresql",)),
}


def kind_named(name: str) -> str | None:
    """The kind that USING names. An external table is known by its format instead."""
    kinds = (kind for kind, declared in TABLE_KINDS.items() if name in (kind, *declared.aliases) and kind != "folder")
    return next(kinds, None)
