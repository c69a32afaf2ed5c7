"""The requests of a resubmit: one matches its records before it is read, and one stores what became of them."""

import itertools
import os
import secrets
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from bulkfence import liveness
from bulkfence.formats.base import format_of
from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.convert.json_text import to_json
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.io.streams import open_source
from bulkfence.formats.rejects import ORIGIN
from bulkfence.formats.source import Piece, Source
from bulkfence.ledger.plans import Match
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.work.read.blame import blaming
from bulkfence.work.rejects.corrections import CORRECTIONS, LANDED, first_id, read_columns, rows_of, write_corrections
from bulkfence.work.rejects.family_records import FamilyRecords, Member
from bulkfence.work.rejects.likeness import count_words, words_of
from bulkfence.work.rejects.matching import Offered, match_records
from bulkfence.work.request import Context, and_later_files


@dataclass(frozen=True)
class CorrectedFiles:
    sources: Sequence[Source]
    columns: tuple[Column, ...]
    parse_options: ParseOptions

    def describe(self) -> str:
        return self.sources[0].file.url + and_later_files(len(self.sources))

    def records(self, context: Context, number: int) -> list[Offered]:
        """All those of one file, in order."""
        source, records = self.sources[number], list[Offered]()
        stored = StoredContent(context.storage, source.file)
        read_spec = ReadSpec(self.columns, self.parse_options, batch_bytes=context.batch_bytes)
        with blaming(source.file.url, "loading"):
            with open_source(stored, source, source.begin.offset) as content:
                reader = format_of(source.layout.format).reader(content, source, Piece(source.begin.offset), read_spec)
                for batch in reader.batches():
                    liveness.beat()
                    seqs = np.arange(len(records), batch.reach)
                    hashes = dict(zip(batch.seqs.tolist(), _hashes_of(batch.rows), strict=True))
                    texts = batch.origin(seqs)[ORIGIN.get_field_index("record")].to_pylist()
                    for seq, text in zip(seqs.tolist(), texts, strict=True):
                        values = hashes.get(seq) or xxhash.xxh3_64_intdigest(b" ".join(words_of(text)) or text)
                        records.append(Offered(number, seq, text, values, is_readable=seq in hashes))
            stored.require_unchanged(may_grow=source.is_growing)
        return records


def _hashes_of(rows: pa.Table) -> list[int]:
    """Of each row's values. Neither the order of the columns counts, nor those that are NULL."""
    members = [
        pc.binary_join_element_wise(f"\n{name.lower()}=", to_json(rows[name].combine_chunks()), "").fill_null("")
        for name in sorted(rows.column_names, key=str.lower)
    ]
    texts = pc.binary_join_element_wise(pa.repeat("", len(rows)), *members, "").cast(pa.binary())
    return [xxhash.xxh3_64_intdigest(text) for text in texts.to_pylist()]


@dataclass
class MatchedFile:
    matches: list[Match] = field(default_factory=list)
    passed_over: list[int] = field(default_factory=list)
    edited: list[int] = field(default_factory=list)
    """Those of them that were changed after they landed."""
    copies: list[int] = field(default_factory=list)
    """Those of them that stand for the same reject as another record."""
    new: list[int] = field(default_factory=list)
    """Those that are taken though they match nothing."""
    room_for_new: int = 0
    """How many such records the open rejects could come to, if they were rewritten or split."""
    open_rejects: int = 0
    """How many the family has that no record matches."""


@dataclass(frozen=True)
class MatchCorrections:
    """The request that says which records a resubmit has to take."""

    files: CorrectedFiles
    places: Sequence[str | None]
    """For each file, the URL of the bad file or the source that it is known to correct."""
    members: Sequence[Member]
    generation: str
    force: bool

    def describe(self) -> str:
        return f"comparing {self.files.describe()} with earlier rejects"

    def run(self, context: Context) -> list[MatchedFile]:
        numbers = range(len(self.files.sources))
        offered = [record for number in numbers for record in self.files.records(context, number)]
        bad_files = {url for member in self.members for url in member.bad_files.values()}
        for record in offered:
            record.is_in_bad_file = self.places[record.file] in bad_files
        family = FamilyRecords.read(context.storage, self.members)
        match_records(family, offered, self.places)

        left, room = _left_over(family, offered)
        files = [MatchedFile(room_for_new=room, open_rejects=left) for _ in numbers]
        new_ids = itertools.count(first_id(self.generation, LANDED))
        for record in offered:
            liveness.beat()
            file, match, is_edited = files[record.file], record.match, record.is_edited
            if match and not match.has_landed:
                parts = sorted((match, *record.joins), key=lambda part: part.line or 0)
                file.matches += [Match(record.seq, part.id, part.line) for part in parts]
            elif not (match or record.is_copy) or (self.force and (is_edited or record.is_copy)):
                delivered = match or record.part_of
                file.matches.append(Match(record.seq, next(new_ids), delivered.line if delivered else None))
                if record.is_unmatched:
                    file.new.append(record.seq)
            else:
                file.passed_over.append(record.seq)
                if is_edited or record.is_copy:
                    (file.edited if is_edited else file.copies).append(record.seq)
        return files


def _left_over(family: FamilyRecords, offered: Sequence[Offered]) -> tuple[int, int]:
    """How many open rejects have no match, and how many further records all open rejects have the words for."""
    sizes = [count_words(record.text) for record in offered if record.is_unmatched]
    if not sizes:
        return 0, 0
    size = max(statistics.median(sizes), 1)
    matched = {reject for record in offered for reject in (record.match, *record.joins)}
    left = room = 0
    for reject in family.by_id.values():
        liveness.beat()
        if not reject.has_landed:
            left += reject not in matched
            room += max(round(count_words(reject.forms[-1]) / size) - 1, 0)
    return left, left + room


@dataclass(frozen=True)
class StoreCorrections:
    """The request that writes a resubmit's corrections, once its rejects are known."""

    files: CorrectedFiles
    matches: Sequence[Sequence[Match]]
    error_files: Mapping[int, FileInfo]
    folder: str
    generation: str

    def describe(self) -> str:
        return f"noting the records of {self.files.describe()}"

    def run(self, context: Context) -> FileInfo:
        store, name = (
            context.storage.at(self.folder),
            f"errors/{self.generation}/corrections-{secrets.token_hex(6)}.parquet",
        )
        with store.writing(f"{self.folder}/{name}") as temporary:
            write_corrections(temporary, self._tables(context))
            size = os.path.getsize(temporary)
        store.sync([f"{self.folder}/{name}"])
        return FileInfo(name, size, "")

    def _tables(self, context: Context) -> Iterator[pa.Table]:
        rejects = {
            (url, seq - 1): (error_table, row)
            for error_table, file in self.error_files.items()
            for row, (url, seq) in enumerate(rows_of(read_columns(context.storage, file, ["SourceFile", "SourceSeq"])))
        }
        for number, (source, matches) in enumerate(zip(self.files.sources, self.matches, strict=True)):
            records, rows, last_seq = self.files.records(context, number), [], None
            for match in matches:
                record = records[match.seq]
                if match.seq == last_seq:
                    outcome: tuple[object, ...] = (None, None, LANDED, None)
                else:
                    outcome = (record.values, record.text, *rejects.get((source.file.url, match.seq), (LANDED, None)))
                rows.append((match.record_id, source.known_as, match.line, *outcome))
                last_seq = match.seq
            if rows:
                yield pa.table(list(map(list, zip(*rows, strict=True))), schema=CORRECTIONS)
