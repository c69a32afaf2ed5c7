"""What users are told of a load and of a table's rejects."""

import html
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from bulkfence.display.next_steps import InPython
from bulkfence.display.summary import summary
from bulkfence.ledger.file_records import FileReport
from bulkfence.ledger.states import State
from bulkfence.tables.obstacles import Obstacle
from bulkfence.tables.spelling import Basis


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
    missing_loads: list[str]
    """The ids of those that are left out, because their folders are in another home or were deleted."""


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
    mode: str | None = None
    """That of the load, or `groups`, `undo`, or `delete` for a DELETE statement."""
    sources: list[str] = []
    """The first few files, folders and globs that the load was given."""
    read: int = 0
    input_rejected: int = 0
    requested: int = 0
    applied: int = 0
    rejected: int = 0
    affected: int = 0
    """0 once a load has ceased without a commit."""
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
    added_columns: dict[str, str] = {}
    """The type of each column or struct member that the load added for a new field."""
    spellings: dict[str, list[SpellingUsed]] = {}
    """By column, each that is not the plain one."""
    skipped_sources: list[str] = []
    """The files that the table already had. A stored report names only the first few."""
    skipped_files: int = 0
    undone_files: int = 0
    """How many of those were skipped since their load was undone."""
    foreign_files: list[str] = []
    """Those that a replace left in an external table's folder, since they do not read as its data."""
    warnings: list[str] = []
    """What the load leaves for the table's owner to do."""
    is_repeat: bool = False
    """Whether nothing was done because a load of this id has already ended."""
    resubmits: str | None = None
    undoes: str | None = None
    is_delete: bool = False
    """Whether it is that of a DELETE statement."""
    is_dry_run: bool = False
    assume_loaded: bool = False
    hint: str | None = None
    """An option that would mend most of the rejects."""
    ddl: str | None = None
    """The table that --infer found."""
    text_columns: dict[str, Obstacle] = {}
    """Why each of these inferred columns is text, although most of its values fit a type."""
    log: str | None = None
    manifest: str | None = None
    cleaned_at: datetime | None = None
    """When its rejects were deleted, and all that quoted its records was taken out of this report."""

    def to_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain

    @property
    def has_effect(self) -> bool:
        """Whether its records have changed the table, are on their way to, or in a dry run would."""
        return self.state in ("committed", "running", "checked")

    def in_state(self, state: State) -> "Report":
        """A copy that claims no effect which a load in that state has not had."""
        report = replace(self, state=state)
        if not report.has_effect:
            report.affected = report.inserted = report.updated = report.deleted = 0
            report.partitions = [replace(worker, affected=0) for worker in self.partitions]
        return report

    def __repr__(self) -> str:
        counts = f"{self.read:,} read, {self.affected:,} affected, {self.input_rejected + self.rejected:,} rejected"
        return f"<Report {self.load_id or '(no id)'}: {self.state}, table {self.table!r}, {counts}>"

    def __str__(self) -> str:
        return summary(self, InPython())

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


class Optimized(Struct):
    """What `optimize` did to a table's data files. After a dry run, `bytes_after` is `bytes_before`."""

    table: str
    files_before: int
    bytes_before: int
    files_after: int
    bytes_after: int
    files_rewritten: int
    left_alone: dict[str, str]
    """By URL, why each of these files was not written anew."""
    dry_run: bool
