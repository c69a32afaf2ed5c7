"""What a load is asked to do, and its plan for doing it. docs/storage.md says where each document lives."""

import itertools
from datetime import datetime
from typing import ClassVar, Literal

import msgspec
from msgspec import Struct, field

from bulkfence.formats.source import Layout, Source
from bulkfence.ledger.file_records import FileRecord
from bulkfence.ledger.moves import Cut, MergeKind
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.dml_group import Group
from bulkfence.tables.obstacles import Obstacle
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.shaping import UNSHAPED, Shaping

Mode = Literal["insert", "upsert", "update", "delete", "replace"]
_SOURCES_NAMED = 20


class LoadSpec(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The options that decide a load's outcome. They are fixed when it first starts."""

    parse_options: ParseOptions = field(default=ParseOptions(), name="reading")
    mode: Mode = "insert"
    allow_missing: bool = False
    force: bool = False
    allow_changed: bool = False
    dry_run: bool = False
    replace_where: str | None = None
    order_by: str | None = None
    fields: tuple[Column, ...] = ()
    groups: tuple[Group, ...] = ()
    shaping: Shaping = UNSHAPED
    absent: Literal["keep", "null"] | None = None
    """What a key that a JSON record lacks does to a stored row. With None, all records must have the same keys."""
    new_fields: Literal["leave", "add", "fail"] | None = None
    """What becomes of a field that has no column. None leaves it too, unless that looks like a rename."""
    allow_missing_keys: bool = False
    """Whether a JSON file may lack columns throughout, as the files that a table was inferred from do."""
    derived_from: str | None = None
    """For a replace by rows that were read from the table itself, a digest of the table's rows as they were read."""
    resubmits: str | None = None
    originals: dict[str, Source] = {}
    """For each corrected bad file, the source that its records came from."""
    alternatives: dict[str, tuple[Layout, ...]] = {}
    """Where that is not certain, the layouts of the other sources that they may have come from."""
    on_file_error: Literal["fail", "skip"] = "fail"
    duplicates: Literal["fail", "skip", "load"] = "fail"
    replace_changed: bool = False
    min_age: float = 0
    """In seconds."""
    is_round: bool = False
    """Whether the load is one of the rounds of --every, which nobody watches."""
    assume_loaded: bool = False
    """Whether the table already has the files' rows, and is only to remember the files."""
    undoes: str | None = None
    """The id of the load that this one takes back."""
    deletes: str | None = None
    """For a DELETE, the URL of its `Selection`. Unlike the plan, that is deleted when the load ends."""
    merges: MergeKind | None = None
    """If it only moves rows between the table's files, what for."""
    removes: str | None = None
    """The condition on the stored rows that have to go with a changed file or an undone load. Planning finds it."""
    stamps_rows: bool = True
    """Whether lineage columns are filled. They are not in a load that began under a plan of version 2."""

    @property
    def way(self) -> str:
        """How a file is taken. One that was taken in another way has not had the same effect."""
        if self.groups:
            return "groups"
        return "insert" if self.mode == "replace" else self.mode

    @property
    def mode_in_words(self) -> str:
        if self.undoes or self.deletes:
            return "undo" if self.undoes else "delete"
        return "replace" if self.mode == "replace" else self.way

    @property
    def removed_rows(self) -> str | None:
        """The condition on the stored rows that go before any record is applied, unless all or none do."""
        return self.replace_where or self.removes

    @property
    def removes_in_bulk(self) -> bool:
        """Whether stored rows go that no record names."""
        return self.mode == "replace" or bool(self.removes or self.undoes or self.deletes)

    @property
    def records_only_insert(self) -> bool:
        statements = (text for group in self.groups for text in group.statements)
        return self.mode in ("insert", "replace") and all(text.lstrip()[:6].upper() == "INSERT" for text in statements)

    @property
    def only_inserts(self) -> bool:
        """Whether every stored row stays as it is."""
        return self.records_only_insert and not self.removes_in_bulk

    @property
    def sets_files_aside(self) -> bool:
        """Whether the load goes on without a file that is at fault. A replace is all or nothing."""
        return self.on_file_error == "skip" and self.mode != "replace"

    @property
    def depends_on_order(self) -> bool:
        """Whether the outcome could differ if a file were applied after later ones."""
        return self.way != "insert" and not self.order_by

    @property
    def is_shaped(self) -> bool:
        return bool(self.shaping.sets or self.shaping.conditions)

    @property
    def statement_fields(self) -> tuple[Column, ...]:
        """The declared fields, if it is statements that take them. Otherwise formulas make a row of them first."""
        return self.fields if self.groups or self.shaping.only_converts or not self.is_shaped else ()

    @property
    def has_statements(self) -> bool:
        """Whether records go through statements, rather than straight into the table."""
        return bool(self.groups or self.statement_fields or self.order_by) or self.mode not in ("insert", "replace")

    def orders_by(self, column: Column) -> bool:
        return column.name.lower() == (self.order_by or "").lower()

    def offered(self, table: Table) -> tuple[Column, ...]:
        """What a source is read as. Where formulas or statements come between, they decide what may be NULL."""
        if self.is_shaped:
            return self.shaping.offered(self.known_fields(table), self.fields, rounds=self.parse_options.round)
        if not self.has_statements and not table.is_database:
            return table.loaded_columns
        return self.shaped(table)

    def known_fields(self, table: Table) -> tuple[Column, ...]:
        """The fields that formulas find without looking at a source: the declared ones, and those of the columns."""
        if self.fields and (self.groups or self.shaping.only_converts):
            return self.fields
        return tuple({field.name.lower(): field for field in (*table.columns, *self.fields)}.values())

    def shaped(self, table: Table) -> tuple[Column, ...]:
        """The fields that statements see."""
        columns = [msgspec.structs.replace(column, nullable=True) for column in table.columns]
        return self.shaping.shaped(table, self.statement_fields or columns)

    @property
    def updates_by_key(self) -> bool:
        return self.mode in ("upsert", "update")

    @property
    def replaces_all(self) -> bool:
        return self.mode == "replace" and self.replace_where is None

    @property
    def checks_sources(self) -> bool:
        """Whether it matters which files the table already has."""
        return self.mode != "replace" and not self.force and not self.resubmits


class FileFault(Struct, frozen=True):
    stamp: str
    cause: str


class Setbacks(Struct, frozen=True, omit_defaults=True):
    """What earlier tries found out about files only by reading them."""

    faults: dict[str, FileFault] = {}
    """By URL."""
    growing: tuple[str, ...] = ()
    """The URLs of those that grew meanwhile."""


class Undo(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """How a load is taken back: by these files, or else by the plan's `removes`."""

    generations: tuple[str, ...]
    """Those of the load and of its resubmits."""
    dropped: tuple[str, ...] = ()
    """The labels of the data files that leave the table, or leave it with the marks that they have."""
    cuts: dict[str, Cut] = {}
    """By label, the merged files that lose only some of their rows."""
    restored: tuple[str, ...] = ()
    """The labels of those whose rows come back."""
    version: int | None = None
    """That of the table which the load wrote."""
    revives: bool = False
    """Whether rows or files count again that the load took out. Any commit since planning may then rule it out."""
    rows: tuple[int, int, int] = (0, 0, 0)
    """How many it comes to inserting, updating and deleting, going by the load's report."""


class Match(Struct, frozen=True, array_like=True, gc=False):
    """A record that a resubmit takes, and the delivered record that it stands for."""

    seq: int
    """Its number in its file, from 0. One that was made of several rejects has a match for each."""
    record_id: int
    line: int | None
    """Where the delivered record starts in its source."""


class Resubmission(Struct, frozen=True, omit_defaults=True):
    """How the records of corrected bad files stand to those that their family has seen."""

    first: str
    """The generation of the family's first load."""
    matches: tuple[tuple[Match, ...], ...] = ()
    """By source."""
    ignored: int = 0
    """If nothing is left to read, how many records there were."""
    hint: str | None = None


class Plan(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What a load will read and where it will put it, as decided before any record is read."""

    FORMAT_VERSION: ClassVar[int] = 5
    load_id: str
    generation: str
    """Names this plan, and the folders of all that is written under it."""
    started: datetime
    table: Table
    location: str
    spec: LoadSpec = field(name="intent")
    files: tuple[FileInfo, ...]
    """Those that planning had to look at. Version 2 has all that the load was given."""
    sources: tuple[Source, ...]
    """The files with something to load."""
    named: tuple[str, ...] = ()
    """The URLs of those that the command named, rather than found in a folder or glob."""
    head: int | None = None
    """That of the table's history when the plan was made."""
    records: tuple[FileRecord | None, ...] = ()
    """For each source, what the table will remember, but for what reading tells. None for rows that cannot come again."""
    noted: tuple[FileRecord, ...] = ()
    """The files that wait or are set aside, and those that have a new name or stamp and nothing to load."""
    has_news: bool = False
    """Whether the table's history would differ with the noted files."""
    swapped: tuple[FileRecord, ...] = ()
    """The changed files whose old rows go. For an undo, the files that give their names back to earlier ones."""
    removes: str | None = None
    """As in `LoadSpec`."""
    undo: Undo | None = None
    resubmission: Resubmission | None = None
    setbacks: Setbacks = Setbacks()
    skipped: tuple[str, ...] = ()
    """The URLs of the first few files that the table already had."""
    skipped_files: int = 0
    undone_files: int = 0
    """How many of those were skipped since their load was undone."""
    listing: str = ""
    """A digest of all that the load was given."""
    marker: str = ""
    """What the load is found by while it is unfinished."""
    loaded_by: dict[str, str] = {}
    """Version 2 has this in place of `head`: for each file that the table knew, the load that last took it."""
    split_size: int
    split_files: int = 256
    """The most small files in one split."""
    version: int = 2
    """That of its format when it was made."""
    typed: tuple[str, ...] = ()
    """The files, folders and globs that the command named."""
    replaced_rows: str = ""
    """For a replace, a digest of the rows that it was to remove when it began."""
    keys_differ: bool = False
    """Whether JSON records turned out to differ in their keys, and nothing says what that means.

    The load then runs as with `absent="keep"`. That is right if only rejects differ, and is refused otherwise.
    """
    surveyed: tuple[str, ...] | None = None
    """Once all of the sources have been searched for new fields to add, the names that were found."""
    obstacles: dict[str, Obstacle] = {}
    """Why some of the columns that were made for them are text."""
    drafts: tuple[Table, ...] = ()
    """The tables that a dry run would have created."""

    @property
    def has_work(self) -> bool:
        return bool(self.sources or self.spec.deletes or self.undo)

    @property
    def first_sources(self) -> list[str]:
        """As they were typed, or else as they were found. An INSERT has none."""
        found = (file.url for file in self.files if file.folder_format != "arrow")
        return list(itertools.islice(self.typed or found, _SOURCES_NAMED))

    @property
    def never_began(self) -> bool:
        """Whether it only stands for a load that failed while it was being planned."""
        return self.version >= 3 and not self.marker
