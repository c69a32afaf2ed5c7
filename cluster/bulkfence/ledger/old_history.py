"""Converts a history of format version 1, which is a chain of segments that each list some commits with their files.

What those do not say is taken from each load's plan and manifest, where this home has them.
"""

from collections import defaultdict
from contextlib import suppress
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from bulkfence.formats.source import Position, Span
from bulkfence.ledger import codec
from bulkfence.ledger.commits import Before, Commit, Learned, Memory
from bulkfence.ledger.documents import Documents
from bulkfence.ledger.file_records import FileRecord, Fingerprint, Naming, Taken
from bulkfence.ledger.home import Home
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.plans import Plan
from bulkfence.ledger.reports import Report
from bulkfence.storage import FileInfo, is_local, lasting_name
from bulkfence.tables.spelling import Precedent, Spelling

_NO_FILES_DELIMITER = "\n"


class _Loaded(Struct, frozen=True):
    file: FileInfo
    spans: tuple[Span, ...]
    end: Position


class _Commit(Struct, frozen=True):
    load_id: str
    generation: str
    manifest: str
    loaded: tuple[_Loaded, ...]
    error_tables: tuple[int, ...] = ()
    replaces: bool = False
    spellings: dict[str, Spelling] = {}
    """By column, the last file's spelling unless that was the plain one."""


class _Segment(Struct, frozen=True):
    older: int | None
    commits: tuple[_Commit, ...]


class _Details(Struct, frozen=True):
    """What only the home knows of a load."""

    at: datetime | None = None
    way: str | None = None
    only_inserts: bool = False
    resubmits: str | None = None
    filled: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    rejected: dict[str, int | None] | None = None
    """For the files that had rejects, how many if that is known."""


def read_old_history(
    home: Home, documents: Documents, head: int, memory: Memory
) -> tuple[Memory, list[Commit], list[FileRecord], dict[str, list[Before]]]:
    """The commits and files of an old history, numbered to follow `memory`, that memory with them, and what undos need."""
    olds, is_alone = _read_commits(documents, head), not memory.commits
    commits: dict[str, Commit] = {}
    files: dict[str, FileRecord] = {}
    before: dict[str, list[Before]] = defaultdict(list)
    all_details = home.read_all(lambda old: _details(home, old), olds)
    by_load_id: dict[str | None, Commit] = {}
    for number, (old, details) in enumerate(zip(olds, all_details, strict=True), memory.commits + 1):
        corrected = by_load_id.get(details.resubmits)
        commit = by_load_id[old.load_id] = commits[old.generation] = Commit(
            load_id=old.load_id,
            generation=old.generation,
            manifest=old.manifest,
            number=number,
            at=details.at,
            error_tables=old.error_tables,
            only_inserts=details.only_inserts,
            replaces_rows=old.replaces,
            replaces=old.replaces,
            learned=Learned(_precedents(old), details.filled, details.left_out),
            resubmits=(corrected.resubmits or corrected.generation) if corrected else None,
        )
        memory = replace(memory, commits=number, last_commit=old.generation)
        if old.replaces and is_alone:
            memory = replace(memory, replaced_before=number)
        elif old.replaces:  # the loads of another home may well have come after it
            files.clear()
        for place, loaded in enumerate(old.loaded):
            name = lasting_name(loaded.file.url)
            earlier = files.get(name)
            if earlier and earlier.taken and earlier.taken.number < memory.replaced_before:
                earlier = None
            id_ = earlier.id if earlier else f"{old.generation}-{place}"
            files[name] = _record(id_, loaded, commit, details, earlier)
            before[old.generation].append(Before(id_, earlier))
    memory = memory.with_learned(commit.learned for commit in commits.values())
    memory = replace(memory, adopted=(*memory.adopted, documents.location))
    return memory, list(commits.values()), [_with_inode(home, record) for record in files.values()], before


def _precedents(old: _Commit) -> tuple[Precedent, ...]:
    """Files with plain numbers left no trace then, so a mark settles nothing. It can still disagree."""
    return tuple(
        Precedent(column, None if spelling.order else _NO_FILES_DELIMITER, spelling)
        for column, spelling in old.spellings.items()
    )


def _read_commits(documents: Documents, head: int | None) -> list[_Commit]:
    commits: list[_Commit] = []
    while head is not None:
        name = f"{head:016x}.json"
        segment = codec.decode(documents.read(name), f"{documents.location}/{name}", _Segment)
        commits, head = [*segment.commits, *commits], segment.older
    return commits


def _record(id_: str, loaded: _Loaded, commit: Commit, details: _Details, earlier: FileRecord | None) -> FileRecord:
    url = loaded.file.url
    before = earlier.taken if earlier else None
    rejected = None if details.rejected is None or before else details.rejected.get(url, 0)
    taken = Taken(
        number=commit.number,
        load_id=commit.load_id,
        at=commit.at,
        mode=details.way,
        stamp=loaded.file.stamp,
        spans=loaded.spans,
        end=loaded.end,
        rejected=rejected,
        fingerprint=Fingerprint(loaded.file.size),
        namings=(Naming(url, before.namings[0].since if before else commit.number, commit.number),),
    )
    return FileRecord(id=id_, file=loaded.file, state="loaded", load_id=commit.load_id, taken=taken)


def _with_inode(home: Home, record: FileRecord) -> FileRecord:
    """A local file that is still there gets its inode noted, so that it is known again after a rename."""
    with suppress(OSError):
        if is_local(record.file.url) and (facts := home.storage.at(record.file.url).facts(record.file.url)):
            return replace(record, inode=facts.inode, modified=facts.modified)
    return record


def _details(home: Home, old: _Commit) -> _Details:
    folder = LoadFolder(home, old.load_id)
    with suppress(FileNotFoundError, PermissionError, codec.Damaged):  # as for a load from another home
        return _details_of(folder.plan(old.generation), folder.manifest(old.manifest).report)
    return _Details()


def _details_of(plan: Plan, report: Report) -> _Details:
    layouts = [source.layout for source in plan.sources]
    rejects = report.input_rejected + report.rejected if len(report.bad_files) == 1 else None
    return _Details(
        at=report.started_at,
        way=plan.spec.way,
        only_inserts=plan.spec.only_inserts,
        resubmits=plan.spec.resubmits,
        filled=tuple({name: None for layout in layouts for name in layout.present if plan.spec.mode != "delete"}),
        left_out=tuple({name: None for layout in layouts for name in layout.left_out}),
        rejected={bad_files.source: rejects for bad_files in report.bad_files},
    )
