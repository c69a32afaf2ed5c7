"""The documents that a load stores. docs/storage.md says where each lives."""

from datetime import datetime
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct, field

from bulkfence.formats.source import Extent, Layout, Position, Source, Span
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
        return self.mode != "replace" and not self.force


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
    """All that the load was given."""
    sources: tuple[Source, ...]
    """The files with something to load."""
    loaded_by: dict[str, str]
    """For each file that the table already knew, the load that last took it."""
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


class Segment(Struct, frozen=True, array_like=True):
    """One batch of rows inside a file of the load's work folder."""

    key: int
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
    staged: tuple[Segment, ...] = ()
    """The work files that it wrote: its staged records if the load checks keys, and otherwise its spilled rows."""
    verdicts: str = ""
    """For a second read, a digest of the verdicts that it applied."""

    @property
    def records(self) -> int:
        return sum(piece.extent.records for piece in self.pieces)


class Decision(Struct, frozen=True, omit_defaults=True):
    """The result of one request between the reads: checking a bucket, rewriting a stored file or regrouping spill."""

    verdicts: tuple[Segment, ...] = ()
    """By split."""
    removed_rows: tuple[Segment, ...] = ()
    """By file of the table."""
    data_files: tuple[DataFile, ...] = ()
    drops_file: bool = False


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


class SpellingUsed(Struct):
    spelling: str
    settled_by: Basis
    files: int


class Report(Struct):
    """What a load did. All counts are source records."""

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
    foreign_files: list[str] = []
    """Those that a replace left in an external table's folder, since they do not read as its data."""
    is_repeat: bool = False
    """Whether nothing was done because a load of this id has already ended."""
    resubmits: str | None = None
    hint: str | None = None
    """An option that would mend most of the rejects."""
    ddl: str | None = None
    """The table that --infer found."""
    log: str | None = None
    manifest: str | None = None

    def to_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


class Loaded(Struct, frozen=True, omit_defaults=True):
    """How much of a file a table has."""

    file: FileInfo
    spans: tuple[Span, ...]
    end: Position
    real_path: str | None = None


class Manifest(Struct, frozen=True):
    """All that a commit makes true."""

    generation: str
    data_files: tuple[DataFile, ...]
    error_files: dict[int, FileInfo]
    """By error table, and named relative to the load's folder."""
    loaded: tuple[Loaded, ...]
    report: Report
    removed: tuple[str, ...] = ()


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
