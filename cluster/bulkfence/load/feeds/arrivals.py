"""Finds the files of a listing that need a look, and what the table knows of each. No file is read for this."""

import itertools
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from bulkfence.errors import Error, Refused
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.registry import spec_of_file
from bulkfence.formats.source import SHEET, named_compression
from bulkfence.ledger.file_records import FileRecord, Taken
from bulkfence.ledger.history import History
from bulkfence.ledger.home import Home
from bulkfence.ledger.plans import LoadSpec
from bulkfence.load.feeds.delta_sources import delta_facts, why_not_new
from bulkfence.load.feeds.facts import FactFinder
from bulkfence.load.feeds.folders import NO_FOLDERS, FolderFinder
from bulkfence.load.feeds.ways import is_same_way
from bulkfence.load.job.sources import Listing
from bulkfence.storage import FileInfo, is_local, lasting_name
from bulkfence.storage.base import INSIDE, FileFacts
from bulkfence.storage.paths import real_paths
from bulkfence.work.read.compare import ends_with_line_end
from bulkfence.work.read.folder_fields import Folders

YOUNG_SECONDS = 60
"""Under --every, a file that lacks its final line end counts as being written for this long."""
_ROTATION_NUMBER = re.compile(r"[._-](?=\d[\d._-]*$)")


@dataclass(slots=True)
class Arrival:
    """A file that the table has not taken as it is now."""

    facts: FileFacts
    is_named: bool
    is_given: bool = False
    """Whether it is an INSERT's rows, a DataFrame or standard input. Those cannot come again, so no rule is for them."""
    is_open: bool = False
    """Whether it is open for writing, or has been seen to grow."""
    real_path: str | None = None
    """Where it is, if its URL leads there through a link."""
    only_sheet: str | None = None
    """For a sheet that no option picked, a name that stays the same whatever the sheet is called."""
    namesake: FileRecord | None = None
    """The file that the table knows under this name."""
    moved: FileRecord | None = None
    """The file that the table knows under another name, and that the file system takes this one for."""
    rotated: FileRecord | None = None
    """A known file that has changed, and whose name this one has with a number, as app.log.1 has that of app.log."""
    may_be_rotation: bool = False
    """Whether it is either of two such files."""
    known: tuple[Taken, ...] = ()
    """What the table has of those three, which its bytes are compared with."""
    error: Error | None = None
    """Why it cannot be opened."""
    folders: Folders = NO_FOLDERS

    @property
    def url(self) -> str:
        return self.facts.file.url

    @property
    def names(self) -> list[str]:
        """Those that the table may know it by, the most telling first."""
        return [name for name in (self.real_path, self.url, self.only_sheet) if name]

    @property
    def other_name(self) -> str | None:
        """What the table is to know it by, besides its URL."""
        return self.only_sheet or self.real_path


def unsettled_files(history: History, listing: Listing, spec: LoadSpec) -> tuple[list[FileInfo], int]:
    """Those that the table does not have with the same name and stamp, and how many of the others were undone.

    This is all that most looks at a folder do.
    """
    if not spec.checks_sources:
        return list(listing.files), 0
    entries, way = history.names(file.url for file in listing.files), spec.way
    looked_up = history.records(entry.id for entry in entries.values() if entry.loads_if_named and entry.number)
    orphaned_copies = {record.id for record in looked_up.values() if record.state == "replaced"}

    def needs_a_look(file: FileInfo) -> bool:
        entry = entries.get(lasting_name(file.url))
        if entry is None or entry.stamp != file.stamp or entry.id in orphaned_copies:
            return True
        if entry.loads_if_named and file.url in listing.named:
            return True
        may_apply_again = way == "delete" or (entry.is_all_ignored and entry.mode == way)
        return (may_apply_again or file.url in listing.named) and not is_same_way(entry, spec)

    unsettled = list(filter(needs_a_look, listing.files))
    undone = {
        name
        for name, entry in entries.items()
        if entry.loads_if_named and (not entry.number or looked_up[entry.id].state == "undone")
    }
    return unsettled, len(undone.difference(lasting_name(file.url) for file in unsettled))


def find_arrivals(
    home: Home,
    history: History,
    listing: Listing,
    spec: LoadSpec,
    *,
    typed: tuple[str, ...],
    given_rows: str,
    growing: tuple[str, ...],
) -> list[Arrival]:
    """Look at each file anew, since another loader may have taken more of it than was there when it was listed."""

    facts_of = FactFinder(home.storage).of

    def look_at(file: FileInfo) -> Arrival | None:
        is_named = file.url in listing.named
        if file.url.startswith(f"{given_rows}/"):
            return Arrival(FileFacts(file, 0), is_named=True, is_given=True)
        if file.folder_format:
            return Arrival(delta_facts(home.storage, file), is_named)
        if not (is_local(file.url) or spec.min_age):  # the listing has all that matters of an object
            return Arrival(FileFacts(file, 0), is_named)
        try:
            facts = facts_of(file)
        except PermissionError:
            error = Refused(
                f"Cannot read {file.url}: Permission denied. Grant access, or pass over it with --exclude.",
                source=file.url,
            )
            return Arrival(FileFacts(file, 0), is_named, error=error)
        if facts is None:
            error = Refused(f"There is no file {file.url} any more.", source=file.url)
            return Arrival(FileFacts(file, 0), is_named, error=error) if is_named or spec.mode == "replace" else None
        has_grown = is_local(file.url) and (facts.file.size > file.size or file.url in growing)
        is_open = facts.is_open and not spec.resubmits  # an editor may keep a bad file open
        return Arrival(facts, is_named, is_open=is_open or has_grown)

    arrivals = list(filter(None, home.read_all(look_at, listing.files)))
    folders = FolderFinder(typed)
    stored = [arrival.facts.file.stored.url for arrival in arrivals]
    for arrival, url, real in zip(arrivals, stored, real_paths(stored), strict=True):
        arrival.real_path = None if real == url else real + arrival.url.removeprefix(url)
        if (file := arrival.facts.file).compression == SHEET and spec.parse_options.sheet is None:
            arrival.only_sheet = f"{real}{file.whole_url.removeprefix(url)}{INSIDE}*"  # no sheet can be called so
        if not (arrival.is_given or spec.resubmits):
            arrival.folders = folders.of(arrival.facts.file)
    if spec.checks_sources:
        _add_records(history, [arrival for arrival in arrivals if not arrival.is_given])
        for arrival in arrivals:
            if arrival.facts.file.folder_format == "delta" and not arrival.known:
                arrival.error = why_not_new(history, arrival.facts.file, spec)
    return arrivals


def _add_records(history: History, arrivals: list[Arrival]) -> None:
    by_name = history.by_name([name for arrival in arrivals for name in arrival.names])
    by_inode = history.by_inode(arrival.facts.inode for arrival in arrivals if arrival.facts.inode)
    for arrival in arrivals:
        arrival.namesake = next(filter(None, map(by_name.get, arrival.names)), None)
        moved = by_inode.get(arrival.facts.inode)
        if moved and moved != arrival.namesake:
            arrival.moved = moved
    _add_rotated(arrivals)
    for arrival in arrivals:
        records = filter(None, (arrival.moved, arrival.namesake, arrival.rotated))
        arrival.known = tuple(taken for record in records for taken in (record.taken, record.undone) if taken)


def _add_rotated(arrivals: list[Arrival]) -> None:
    by_name: dict[str, dict[str, FileRecord]] = defaultdict(dict)
    for arrival in arrivals:
        record = arrival.namesake
        if record and not record.copy_of and (taken := record.taken or record.undone) and taken.fingerprint.first:
            folder, _, name = arrival.url.rpartition("/")
            by_name[name][folder] = record
    for arrival in arrivals if by_name else ():
        folder, _, name = arrival.url.rpartition("/")
        for known in (by_name[earlier] for earlier in before_rotation(name) if earlier in by_name):
            arrival.rotated = next(iter(known.values())) if len(known) == 1 else known.get(folder)
    rotated = {arrival.rotated.id for arrival in arrivals if arrival.rotated}
    for arrival in arrivals if rotated else ():
        arrival.may_be_rotation = bool(arrival.rotated or (arrival.namesake and arrival.namesake.id in rotated))


def before_rotation(name: str) -> Iterator[str]:
    """What may have been rotated to a name such as app.log.1, app.log-20260131.gz or app.1.log."""
    name = name.rpartition(".")[0] if named_compression(name) else name
    stem, dot, suffix = name.rpartition(".")
    for start, ending in ((name, ""), (stem, dot + suffix)):
        for number in _ROTATION_NUMBER.finditer(start):
            yield start[: number.start()] + ending


def files_to_infer_from(home: Home, listing: Listing, spec: LoadSpec) -> list[FileInfo]:
    """The finished files, since half a header would name the columns wrongly. A one-off load makes do with any."""

    facts_of = FactFinder(home.storage).of

    def is_finished(file: FileInfo) -> bool:
        if file.folder_format:
            return True
        facts = facts_of(file) if is_local(file.url) or spec.min_age else FileFacts(file, 0)
        if facts is None or facts.is_open or time.time() - facts.modified < spec.min_age:
            return False
        is_young = spec.is_round and is_local(file.url) and time.time() - facts.modified < YOUNG_SECONDS
        if is_young and spec_of_file(file.url, spec.parse_options).is_text:
            return (
                file.size > 0 and ends_with_line_end(StoredContent(home.storage, file), spec.parse_options) is not False
            )
        return True

    finished = list(itertools.compress(listing.files, home.read_all(is_finished, listing.files)))
    return finished or ([] if spec.is_round or spec.min_age else list(listing.files))
