"""What a table remembers of each load that it has committed, and of all of them together."""

from datetime import datetime

from msgspec import Struct

from bulkfence.ledger.file_records import FileRecord, Naming
from bulkfence.tables.spelling import Precedent


class Commit(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One load. Its generation is what others refer to it by, since two homes may use the same load id."""

    load_id: str
    generation: str
    manifest: str
    number: int = 0
    """Its place among the table's commits, from 1."""
    version: int | None = None
    """The version of the table that it wrote. Release 0.2.0 noted none."""
    at: datetime | None = None
    error_tables: tuple[int, ...] = ()
    only_inserts: bool = False
    """Whether it is known to have left every stored row as it was."""
    replaces: bool = False
    """Whether it took the place of all earlier loads."""
    replaces_files: tuple[tuple[Naming, ...], ...] = ()
    """For each changed file whose rows it swapped, the names that the old rows bore."""
    lineage: tuple[str, ...] = ()
    """The lineage columns that it filled."""
    resubmits: str | None = None
    """The generation of the load whose rejects it corrects. For a resubmit of a resubmit, that of the first load."""
    undoes: tuple[str, ...] = ()
    """The generations of the loads that it took back."""
    undone_by: str | None = None
    """The id of the load that took it back."""


class Before(Struct, frozen=True, omit_defaults=True):
    """What an undo has to put back for one of a load's files."""

    id: str
    record: FileRecord | None = None
    """Its own record as it was, if the table knew the file."""
    displaced: FileRecord | None = None
    """The record that had its name."""


class Memory(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What a table's loads add up to."""

    commits: int = 0
    last_commit: str | None = None
    """Its generation."""
    revisions: int = 0
    """How many of them were resubmits, replaces or undos, each of which bears on earlier loads."""
    replaced_before: int = 0
    """The number of the last commit that replaced all earlier ones."""
    precedents: tuple[Precedent, ...] = ()
    """Every way in which its columns were spelled."""
    filled: tuple[str, ...] = ()
    """The columns that files have filled."""
    left_out: tuple[str, ...] = ()
    """The fields that files have had and that filled no column."""
    has_seen_line_ends: bool = False
    unended: tuple[str, ...] = ()
    """The ids of some of the files that had no final line end, and of at least one if there is any."""
    foreign_lineage: tuple[str, ...] = ()
    """The lineage columns that a source has filled with values of its own."""
    reset_at: int = 0
    """The version of the table at which its history was begun anew."""
    adopted: tuple[str, ...] = ()
    """Where the histories of format version 1 are that this one has taken in."""
