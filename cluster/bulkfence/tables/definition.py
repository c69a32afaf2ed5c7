"""What CREATE TABLE says about a table."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from bulkfence.errors import Refused, did_you_mean, first_few
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.table_kinds import TABLE_KINDS
from bulkfence.tables.types import Type

MAX_NAME_LENGTH = 128
_COLUMNS_NAMED = 20
MAX_COLUMNS = 4096


class Default(Struct, frozen=True, omit_defaults=True):
    text: str | None = None
    """The constant, as text. None is NULL, unless `now` is set."""
    now: bool = False
    """The moment at which the load began."""
    on_server: bool = False
    """PostgreSQL works it out, as for an identity column."""
    generated: str | None = None
    """For a Delta table's generated column, the expression in Spark's SQL that its value has to equal."""


class Column(Struct, frozen=True, omit_defaults=True):
    name: str
    type: Type
    nullable: bool = True
    default: Default | None = None
    is_optional: bool = False
    """Whether a load added it for a new field, so that any source may lack it."""
    is_followed: bool = False
    """Whether it was another program or home that added it, so that it also goes when they take it away."""

    @property
    def generated(self) -> str | None:
        return self.default.generated if self.default else None


class Reference(Struct, frozen=True):
    columns: tuple[str, ...]
    table: str
    key: tuple[str, ...]


class Constraint(Struct, frozen=True, omit_defaults=True):
    """A key, which has columns, or a check, which has a condition."""

    kind: Literal["PRIMARY KEY", "UNIQUE", "CHECK"]
    columns: tuple[str, ...] = ()
    condition: str = ""
    name: str | None = None

    @property
    def meaning(self) -> tuple[str, ...]:
        """The same for two that demand the same, whatever they are called."""
        return (self.kind, self.condition, *map(str.lower, self.columns))


class Kept(Struct, frozen=True, omit_defaults=True):
    """The keys and checks that are kept with a table, for every home that loads it."""

    FORMAT_VERSION: ClassVar[int] = 1
    constraints: tuple[Constraint, ...] = ()
    dropped: tuple[Constraint, ...] = ()
    """Keeps a home that still has one of these from storing it again."""
    revision: int = 0
    """Grows with each change."""
    checked_at: int = 0
    """The version of the table that last added one. Rows of earlier versions may break it."""


class Pending(Struct, frozen=True):
    """What a table is like until a load commits the columns or struct members that it adds."""

    columns: tuple[Column, ...]
    schema_id: str = ""
    """Changes with the schema that the table's location has on record."""
    stored: tuple[str, ...] = ()
    """The new columns that the location has already, because another home or program has added them."""


class Announcement(Struct, frozen=True):
    """What a definition becomes if a load turns out to have written this version of the table."""

    generation: str
    version: int
    columns: tuple[Column, ...]
    parse_options: ParseOptions


class Demands(Struct, frozen=True, omit_defaults=True):
    """What a Delta table's own log asks of new rows and files, beyond their columns."""

    conditions: tuple[tuple[str, str], ...] = ()
    """What each constraint or invariant is called, and its condition in Spark's SQL."""
    required: tuple[tuple[str, str], ...] = ()
    """The condition and the message of a `RowRule` for each part of a nested column that is NOT NULL."""
    all_statistics: bool = False
    """Whether each column and struct field needs statistics, as any of them may be one that the table is clustered by."""


class Table(Struct, frozen=True, omit_defaults=True):
    FORMAT_VERSION: ClassVar[int] = 2
    name: str
    columns: tuple[Column, ...]
    partitioned_by: tuple[str, ...] = ()
    primary_key: tuple[str, ...] = ()
    uniques: tuple[tuple[str, ...], ...] = ()
    checks: tuple[str, ...] = ()
    references: tuple[Reference, ...] = ()
    kept: Kept | None = None
    """What the table's location had when this home last looked. The fields above include its keys and checks."""
    transforms: tuple[tuple[str, str], ...] = ()
    """For a new Iceberg table: each partition field's transform and column."""
    kind: str = "delta"
    """One of TABLE_KINDS."""
    location: str | None = None
    """None for a table that lives under the home."""
    parse_options: ParseOptions = field(default=ParseOptions(format="parquet"), name="reading")
    """How its data files are read."""
    codec: str = "zstd"
    """How they are compressed when we write them."""
    properties: dict[str, str] = {}
    """For a Delta table that is about to be made: its TBLPROPERTIES, which its log then keeps."""
    demands: Demands = Demands()
    left_out: tuple[str, ...] = ()
    """The columns that a Delta or Iceberg table had at its location, and that CREATE TABLE did not list."""
    identity: str = ""
    """Tells the table from an earlier or later one of the same name."""
    made_by: str | None = None
    """The id of the load that fills it, while CREATE TABLE AS SELECT has not finished. Nobody else may use it yet."""
    is_draft: bool = False
    """Whether only a dry run has it, and nothing was made at its location."""
    pending: Pending | None = None
    """Set in the plan of a load that adds to the columns. `columns` are then those that its commit leaves."""
    announced: tuple[Announcement, ...] = ()
    """Set in the catalog, from just before such a commit until its outcome is known."""

    def __post_init__(self) -> None:
        if self.kind not in TABLE_KINDS:
            raise Refused(f"Table {self.name} is of the kind {self.kind}: upgrade bulkfence to open it.")

    @property
    def least_version(self) -> int:
        return 2 if self.parse_options.separators else 1

    @property
    def is_external(self) -> bool:
        """Whether it is a plain folder of files, which anyone may have written."""
        return self.kind == "folder"

    @property
    def is_database(self) -> bool:
        return TABLE_KINDS[self.kind].is_database

    @property
    def keys(self) -> tuple[tuple[str, ...], ...]:
        return (self.primary_key, *self.uniques) if self.primary_key else self.uniques

    @property
    def loaded_columns(self) -> tuple[Column, ...]:
        """The columns as new rows must fit them. A primary key that was added later left its columns nullable."""
        return tuple(
            replace(column, nullable=False) if column.name in self.primary_key else column for column in self.columns
        )

    @property
    def generated_columns(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.generated)

    @property
    def committed_columns(self) -> tuple[Column, ...]:
        """The columns without what a load is about to add."""
        return self.pending.columns if self.pending else self.columns

    @property
    def pending_columns(self) -> tuple[Column, ...]:
        """The whole columns that a load is about to add."""
        return self.columns[len(self.committed_columns) :]

    @property
    def stored_columns(self) -> tuple[Column, ...]:
        """The columns that data files hold. A partition column's value belongs to the file as a whole."""
        return tuple(column for column in self.columns if column.name not in self.partitioned_by)

    @property
    def partition_columns(self) -> tuple[Column, ...]:
        return tuple(self.column(name) for name in self.partitioned_by)

    def column(self, name: str) -> Column:
        for column in self.columns:
            if column.name.lower() == name.lower():
                return column
        raise no_such_column([self], name)


def no_such_column(tables: Sequence[Table], name: str) -> Refused:
    names = [column.name for table in tables for column in table.columns]
    advice = did_you_mean(name, names) or f"The columns are {first_few(names, _COLUMNS_NAMED)}."
    if len(tables) == 1:
        return Refused(f"Table {tables[0].name} has no column {name}. {advice}")
    return Refused(f"Tables {' and '.join(table.name for table in tables)} have no column {name}. {advice}")


def constrained_columns(table: Table) -> list[str]:
    """The columns of the table's keys and references, each once."""
    return list(
        dict.fromkeys(
            name for names in (*table.keys, *(reference.columns for reference in table.references)) for name in names
        )
    )
