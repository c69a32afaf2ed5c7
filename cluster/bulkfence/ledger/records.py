"""The documents that a load stores. docs/storage.md says where each lives."""

from datetime import datetime
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct, field

from bulkfence.formats.source import Extent, Layout, Position, Source
from bulkfence.ledger.commits import Commit
from bulkfence.ledger.file_records import FileRecord, FileReport
from bulkfence.ledger.states import State
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.dml_group import Group
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.spelling import Basis

Mode = Literal["insert", "upsert", "update", "delete", "replace"]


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
    absent: Literal["keep", "null"] | None = None
    """What a key that a JSON record lacks does to a stored row. With None, all records must have the same keys."""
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
    def removed_rows(self) -> str | None:
        """The condition on the stored rows that go before any record is applied, unless all or none do."""
        return self.replace_where or self.removes

    @property
    def removes_in_bulk(self) -> bool:
        """Whether stored rows go that no record names."""
        return self.mode == "replace" or bool(self.removes or self.undoes)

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
    def has_statements(self) -> bool:
        """Whether records go through statements, rather than straight into the table."""
        return bool(self.groups or self.fields or self.order_by) or self.mode not in ("insert", "replace")

    def offered(self, table: Table) -> tuple[Column, ...]:
        """What a source is read as. Where statements come between, they decide what may be NULL."""
        if not self.has_statements and not table.is_database:
            return table.columns
        return self.fields or tuple(msgspec.structs.replace(column, nullable=True) for column in table.columns)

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
    """The URLs of the data files that leave the table."""
    restored: tuple[str, ...] = ()
    """The URLs of those whose rows come back."""
    version: int | None = None
    """That of the table which the load wrote."""
    rows: tuple[int, int, int] = (0, 0, 0)
    """How many the files come to inserting, updating and deleting."""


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

    FORMAT_VERSION: ClassVar[int] = 3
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
    drafts: tuple[Table, ...] = ()
    """The tables that a dry run would have created."""

    @property
    def has_work(self) -> bool:
        return bool(self.sources or self.undo)

    @property
    def never_began(self) -> bool:
        """Whether it only stands for a load that failed while it was being planned."""
        return self.version >= 3 and not self.marker


class Segment(Struct, frozen=True, array_like=True):
    """One batch of rows inside a file of the load's work folder."""

    slot: int
    """What the batch is filed under, which is up to whoever writes it.

    It is the shard of staged records, the split of verdicts, the index of the stored file that loses rows, or the
    range of spill.
    """
    path: str
    start: int
    end: int
    checksum: str = ""


class DataFile(Struct, frozen=True, omit_defaults=True):
    """A file of rows that a load has written for its table."""

    path: str
    """Below the generation's data folder."""
    size: int
    rows: int
    partition: dict[str, str | None] = {}
    statistics: str = ""


class PieceResult(Struct, frozen=True, omit_defaults=True):
    """What came of the part of one source that a split covers."""

    source: int
    extent: Extent
    input_rejected: int = 0
    rejected: int = 0
    ignored: int = 0
    first_good: tuple[int, ...] = ()
    """The numbers of its first few records that were not rejected."""
    key_counts: tuple[int, ...] = ()
    """Where JSON records keep what they have no key for: by field, how many of those that landed have one."""
    open_quote: Position | None = None
    """Where its last record starts that was rejected for its quotes. Records and lines count from the piece's start."""
    lines_before: int | None = None
    """Where its rows got `_source_line`: how many lines of its source were taken to precede it."""
    fault: str | None = None
    """Why its file could not be read, in a load that sets such files aside. The load then has to start over."""


class Waits(Struct, frozen=True, array_like=True):
    """Seconds spent waiting for an engine, preparing rows, and executing their write."""

    engine: float = 0
    prepare: float = 0
    execute: float = 0


class RecoveryPoint(Struct, frozen=True, omit_defaults=True):
    """One attempt at one split, all of which is durable."""

    FORMAT_VERSION: ClassVar[int] = 2
    index: int
    """Which split of its first source this is."""
    pno: int
    """The number of the split worker."""
    pieces: tuple[PieceResult, ...]
    data_files: tuple[DataFile, ...]
    reject_files: tuple[str, ...]
    waits: Waits
    work_segments: tuple[Segment, ...] = field(default=(), name="staged")
    """What it wrote to work files: its staged records if the load stages any, and otherwise its spilled rows."""
    verdicts_digest: str = field(default="", name="verdicts")
    """For a second read, a digest of the verdicts that it applied."""

    @property
    def records(self) -> int:
        return sum(piece.extent.records for piece in self.pieces)


class RowCounts(Struct, frozen=True, array_like=True):
    """What a load does to a table's rows, counted as if its records were applied one by one."""

    inserted: int = 0
    updated: int = 0
    deleted: int = 0

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(self.inserted + other.inserted, self.updated + other.updated, self.deleted + other.deleted)


class Decision(Struct, frozen=True, omit_defaults=True):
    """The result of one request between the reads: checking a bucket, rewriting a stored file or regrouping spill."""

    verdicts: tuple[Segment, ...] = ()
    """By split."""
    removed_rows: tuple[Segment, ...] = ()
    """By file of the table."""
    data_files: tuple[DataFile, ...] = ()
    drops_file: bool = False
    counts: RowCounts = RowCounts()


class PartitionStats(Struct):
    """The share of one split worker, which reports call a loader partition."""

    pno: int
    requested: int = 0
    applied: int = 0
    rejected: int = 0
    affected: int = 0
    ignored: int = 0
    dist_wait_ms: int = 0
    prepare_wait_ms: int = 0
    execute_wait_ms: int = 0


class BadFiles(Struct):
    source: str
    input_bad: str | None = None
    sql_bad: str | None = None


class Example(Struct):
    source: str
    source_seq: int
    source_line: int | None
    value: str | None
    message: str


class Cause(Struct):
    """The rejects that have one fault in one column."""

    error_name: str
    error_code: int
    error_field: str | None
    count: int
    examples: list[Example]


class LoadRejects(Struct):
    """The open rejects of one load, and the bad files that hold them."""

    load_id: str
    started_at: datetime
    input_rejected: int
    rejected: int
    bad_files: list[BadFiles]


class OpenRejects(Struct):
    """The rejects of a table that no resubmit, replace or undo has dealt with."""

    table: str
    input_rejected: int
    rejected: int
    causes: list[Cause]
    loads: list[LoadRejects]
    """Oldest first."""


class SpellingUsed(Struct):
    spelling: str
    settled_by: Basis
    files: int


class Report(Struct):
    """What a load did. Counts are of source records, unless they say otherwise."""

    load_id: str
    table: str
    state: State
    location: str
    started_at: datetime
    read: int = 0
    input_rejected: int = 0
    requested: int = 0
    applied: int = 0
    rejected: int = 0
    affected: int = 0
    ignored: int = 0
    inserted: int = 0
    """This and the next two count rows."""
    updated: int = 0
    deleted: int = 0
    files: list[FileReport] = []
    """Those that the load took, set aside or left waiting."""
    skipped_lines: int = 0
    source_bytes: int = 0
    done_bytes: int = 0
    resumed_bytes: int = 0
    partitions: list[PartitionStats] = []
    bad_files: list[BadFiles] = []
    error: dict[str, Any] | None = None
    in_doubt: bool = False
    """Whether a commit was sent and its outcome is not known. `resume` and `abort` find it out."""
    seconds: float = 0
    causes: list[Cause] = []
    title_lines: int = 0
    multiline_records: int = 0
    left_out_fields: list[str] = []
    spellings: dict[str, list[SpellingUsed]] = {}
    """By column, each that is not the plain one."""
    skipped_sources: list[str] = []
    """The files that the table already had. A stored report names only the first few."""
    skipped_files: int = 0
    foreign_files: list[str] = []
    """Those that a replace left in an external table's folder, since they do not read as its data."""
    is_repeat: bool = False
    """Whether nothing was done because a load of this id has already ended."""
    resubmits: str | None = None
    undoes: str | None = None
    assume_loaded: bool = False
    hint: str | None = None
    """An option that would mend most of the rejects."""
    ddl: str | None = None
    """The table that --infer found."""
    log: str | None = None
    manifest: str | None = None

    def to_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


class Manifest(Struct, frozen=True):
    """All that a commit makes true."""

    generation: str
    data_files: tuple[DataFile, ...]
    error_files: dict[int, FileInfo]
    """By error table, and named relative to the load's folder."""
    report: Report
    removed: tuple[str, ...] = ()
    commit: Commit | None = None
    """Its entry in the table's history, but for what depends on earlier ones. It serves if that history is lost."""
    copies: dict[str, tuple[DataFile, ...]] = {}
    """For an undo: by the URL of each old data file whose rows came back, the new files that have them."""
    corrections: FileInfo | None = None
    """For a resubmit, the file of the records that it took, named in the same way. Release 0.2.0 stored none."""


class Owner(Struct, frozen=True):
    """The process that drives a load."""

    host: str
    pid: int
    born: float
    token: str


class Entry(Struct, frozen=True, omit_defaults=True):
    """One step of a load's journal. Whoever creates the next one owns the load."""

    state: State
    generation: str
    owner: Owner
    at: datetime
    max_rejects: str | None = None
    committing: int | None = None
    """A table version that this load has tried to write, and that may yet turn out to hold it."""
    earlier_generations: tuple[str, ...] = ()
    resumed_bytes: int = 0
    report: Report | None = None
