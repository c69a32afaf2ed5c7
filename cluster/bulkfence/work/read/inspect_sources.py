"""Looks at source files before a load: how each is laid out, and how much of it the table already has."""

import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from bulkfence.errors import Error, Refused
from bulkfence.formats.base import HasKeysInRecords, detect_source, format_of
from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.io.stored_bytes import StoredContent, in_turn
from bulkfence.formats.io.streams import Content, checksum, open_content, read_at
from bulkfence.formats.registry import encoding_of, options_for, spec_of_file
from bulkfence.formats.source import Layout, Source, Span, compression_of
from bulkfence.ledger.file_records import Fingerprint, Taken
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column
from bulkfence.tables.parse_options import ParseOptions, for_sheet
from bulkfence.tables.spelling import Precedent, Spelling
from bulkfence.work.read.blame import Failure, blaming
from bulkfence.work.read.compare import Comparison, compare, ends_with_line_end, fingerprint_of, first_lines
from bulkfence.work.read.control_totals import require_control_totals
from bulkfence.work.read.folder_fields import FolderField, FolderMatcher, Folders, folder_value
from bulkfence.work.read.own_fields import columns_in_file
from bulkfence.work.read.own_lineage import columns_to_read
from bulkfence.work.read.own_types import with_own_types
from bulkfence.work.request import Context, and_later_files


class Candidate(Struct, frozen=True, gc=False):
    """A file that may have something to load."""

    file: FileInfo
    known: tuple[Taken, ...] = ()
    """What the table has of the files that this one may be."""
    is_open: bool = False
    """Whether it is being written."""
    is_young: bool = False
    """Whether lacking a final line end is to count as being written."""
    folders: Folders = Folders()
    wants_lines: bool = False
    """Whether its finding is to have `lines`."""


class Finding(Struct, frozen=True, gc=False):
    """What one file turned out to be."""

    source: Source
    """All of it."""
    parse_options: ParseOptions
    fingerprint: Fingerprint
    has_line_end: bool | None
    """None if it is not text or has nothing after its header, or if that cannot be told cheaply."""
    comparisons: tuple[Comparison, ...]
    """With each of what was `known`."""
    unmentioned: tuple[str, ...] = ()
    """For JSON, the sought columns that not even a rejected record has a key for."""
    lines: frozenset[int] = frozenset()
    """Checksums of its first lines of data, if they were asked for."""


@dataclass(frozen=True)
class InspectSources:
    """The request that gives a `Finding` or a `Failure` for each file."""

    files: list[Candidate]
    columns: tuple[Column, ...]
    parse_options: ParseOptions
    fewer: tuple[Column, ...] = ()
    """Columns that a file may have instead, as one for a delete may have only the key."""
    originals: Mapping[str, Source] = field(default_factory=dict)
    """For each corrected bad file, the source that its records came from."""
    alternatives: Mapping[str, tuple[Layout, ...]] = field(default_factory=dict)
    """Where that is not certain, the layouts of the other sources that they may have come from."""
    sought: Collection[str] = ()
    """The columns for which it matters whether a JSON file lacks them throughout."""
    same_keys: bool = False
    """Whether to take the keys of a JSON file's first record for those of all."""
    json_columns: tuple[str, ...] = ()
    goes_on: bool = False
    """Whether a finished file that is at fault gets a `Failure`. Otherwise its error is raised."""
    are_declared: bool = False
    """Whether the columns are a job's `fields`, of which each has its position whatever it is called."""
    unused: Collection[str] = ()
    """The columns that the load has no use for, so that it takes nothing from their folders."""
    in_formulas: Collection[str] = ()
    """The fields that formulas use."""
    as_found: Mapping[str, str] = field(default_factory=dict)
    """Those that have the types which the file gives them, each with its name or path there."""

    def describe(self) -> str:
        return f"opening {self.files[0].file.url}{and_later_files(len(self.files))}"

    def run(self, context: Context) -> list[Finding | Failure]:
        files = (candidate.file for candidate in self.files)
        contents = in_turn(context.storage, files, context.batch_bytes, whole=False)
        return _with_shared_layouts(map(functools.partial(self._inspect, context), self.files, contents))

    def _inspect(self, context: Context, candidate: Candidate, stored: StoredContent) -> Finding | Failure:
        url, is_growing = candidate.file.url, candidate.is_open
        try:
            with blaming(url, "opening"):
                parse_options = self._parse_options(candidate.file)
                is_text = spec_of_file(url, parse_options).is_text
                has_line_end = ends_with_line_end(stored, parse_options) if is_text else None
                is_growing = is_growing or (candidate.is_young and (has_line_end is False or not stored.file.size))
                if is_growing and is_text and not compression_of(candidate.file):
                    if parse_options.footer:
                        raise Refused(f"The footer of {url} may not be there yet.")
                    parse_options = replace(parse_options, is_growing=True)
                encoding = encoding_of(url, parse_options)
                with open_content(stored, encoding=encoding, is_growing=parse_options.is_growing) as content:
                    finding = self._examine(content, candidate, parse_options, has_line_end)
                stored.keep()
                return finding
        except Error as error:
            if not (error.source == url and (self.goes_on or is_growing)):
                raise
            return Failure.of(error, context.storage, is_unfinished=is_growing)

    def _parse_options(self, file: FileInfo) -> ParseOptions:
        """How to read a file. A corrected bad file is read as its source was."""
        parse_options, original = options_for(file, self.parse_options), self.originals.get(file.url)
        if original is None:
            is_unsaid = parse_options.binary is None and spec_of_file(file.url, parse_options).name == "csv"
            if parse_options.binary == "base64" and not parse_options.null:
                parse_options = replace(parse_options, binary="base64_or_null")
            return replace(parse_options, is_wary=True, binary="prefixed" if is_unsaid else parse_options.binary)
        layout, has_header = original.layout, bool(original.layout.header)
        if layout.format == "xlsx":  # its bad files are CSV
            layout, parse_options = replace(layout, format="csv"), replace(for_sheet(parse_options), delimiter=None)
        return replace(
            parse_options,
            format=layout.format if layout.is_text else "jsonl",
            skip=0,
            footer=0,
            control_count=None,
            control_sums={},
            header=has_header,
            least_fields=parse_options.least_fields if has_header else len(layout.fields),  # columns may be new
            # With a header to go by, an editor may as well have saved it with another delimiter.
            delimiter=parse_options.delimiter if has_header else layout.delimiter or None,
            encoding=layout.encoding,
            binary=layout.binary,
            precedents=tuple(self._precedents([layout, *self.alternatives.get(file.url, ())])),
            is_correction=True,
        )

    def _precedents(self, layouts: Sequence[Layout]) -> Iterator[Precedent]:
        for layout, column in itertools.product(layouts, self.columns):
            spelling = layout.spellings.get(column.name, Spelling())
            is_settled = spelling.order if column.type.is_temporal else spelling.mark
            if is_settled and not spelling.is_guess and column.name in layout.fields:
                # An editor that saves it with another delimiter may well use another decimal mark.
                yield Precedent(column.name, None if column.type.is_temporal else layout.delimiter, spelling)

    def _source(
        self, content: Content, file: FileInfo, parse_options: ParseOptions, in_folders: Collection[str]
    ) -> Source:
        try:
            source = self._detect(content, file, self.columns, parse_options, in_folders)
        except Refused:
            if not self.fewer:
                raise
            source = self._detect(content, file, self.fewer, parse_options, in_folders)
        original, offset = self.originals.get(file.url), source.begin.offset
        before = (Span(offset, checksum(content, 0, offset)),)
        return replace(source, before=before, corrects=original.known_as if original else None)

    def _detect(
        self,
        content: Content,
        file: FileInfo,
        columns: tuple[Column, ...],
        parse_options: ParseOptions,
        in_folders: Collection[str],
    ) -> Source:
        original = self.originals.get(file.url)
        if in_folders and original and original.layout.is_text and not (original.layout.header or original.layout.keys):
            columns = tuple(column for column in columns if column.name not in in_folders)
        elif in_folders:
            columns = columns_in_file(content, file, columns, parse_options, in_folders=in_folders, fewer=self.fewer)
        if not self.are_declared:
            columns = columns_to_read(content, file, columns, parse_options)
        return detect_source(content, file, columns, parse_options)

    def _examine(
        self, content: Content, candidate: Candidate, parse_options: ParseOptions, has_line_end: bool | None
    ) -> Finding:
        in_folders = self._in_folders(candidate)
        source = self._source(content, candidate.file, parse_options, in_folders)
        if source.layout.has_documents or (
            has_line_end is not None and not read_at(content, source.begin.offset, 4).strip()
        ):
            has_line_end = None
        fingerprint = fingerprint_of(content, source)
        source, unmentioned = self._with_keys(content, source, parse_options, in_folders)
        if self.as_found:
            source = with_own_types(content, source, self.as_found, parse_options, self.originals.get(source.file.url))
        source = self._with_folder_fields(source, in_folders, candidate.folders.below)
        comparisons = tuple(compare(content, source, taken, parse_options) for taken in candidate.known)
        if not comparisons or any(comparison.outcome != "same" for comparison in comparisons):
            require_control_totals(content, source, self.columns, parse_options)
        lines = first_lines(content, source) if candidate.wants_lines else frozenset()
        return Finding(source, parse_options, fingerprint, has_line_end, comparisons, unmentioned, lines)

    @functools.cached_property
    def _folder_matcher(self) -> FolderMatcher:
        return FolderMatcher(self.columns, self.parse_options.map)

    def _in_folders(self, candidate: Candidate) -> dict[str, FolderField]:
        """By column, what the file gets if it has no field of its own. A corrected bad file gets what its source did."""
        if original := self.originals.get(candidate.file.url):
            return {name: FolderField(name, text) for name, text in original.folder_fields.items()}
        fields = candidate.folders.meant(itertools.chain(self.parse_options.map, self.in_formulas))
        return self._folder_matcher.match(fields) if fields else {}

    def _with_folder_fields(
        self, source: Source, in_folders: Mapping[str, FolderField], below: Sequence[str]
    ) -> Source:
        """The source with the values that its folders fill in, and with the names of those that have no column."""
        if not (in_folders or below):
            return source
        url, layout = source.file.url, source.layout
        lacking = in_folders.keys() - {*layout.present, *self.unused}
        values = {
            column.name: in_folders[column.name].text
            if source.corrects
            else folder_value(in_folders[column.name], column, self.parse_options, url)
            for column in self.columns
            if column.name in lacking
        }
        left_out = [name for name in self._folder_matcher.unmatched(below) if name not in layout.left_out]
        return replace(source, folder_fields=values, layout=replace(layout, left_out=(*layout.left_out, *left_out)))

    def _with_keys(
        self, content: Content, source: Source, parse_options: ParseOptions, in_folders: Collection[str]
    ) -> tuple[Source, tuple[str, ...]]:
        """For JSON: the source with the columns that it lacks, and those that no record at all has a key for."""
        format_ = format_of(source.layout.format)
        if not isinstance(format_, HasKeysInRecords):
            return source, ()
        original, read_spec = self.originals.get(source.file.url), ReadSpec(self.columns, parse_options)
        verbatim = original.layout.verbatim if original else self.json_columns
        source = replace(source, layout=replace(source.layout, verbatim=verbatim))
        if self.same_keys and any(source.layout.keys):
            absent = format_.lacking_in_first(content, source, read_spec)
            unmentioned: tuple[str, ...] = ()
            if unsure := [name for name in absent if name in self.in_formulas or name in self.sought]:  # may come later
                lacking, unmentioned = format_.lacking_keys(content, source, read_spec, unsure)
                absent = tuple(name for name in absent if name in lacking or name not in unsure)
        elif sought := self._sought(source, original).union(in_folders, self.in_formulas):
            absent, unmentioned = format_.lacking_keys(content, source, read_spec, sought)
        else:
            absent = unmentioned = ()
        return replace(source, layout=replace(source.layout, absent=absent, same_keys=self.same_keys)), unmentioned

    def _sought(self, source: Source, original: Source | None) -> set[str]:
        """The columns that a JSON file is to be searched for a key for."""
        if not any(source.layout.keys):  # it may be the wrong file altogether
            return set(source.layout.present)
        if original and not (original.layout.keys and original.layout.absent is None):
            # A record that lacks a key which the rest of its source had gets NULL, as it would have there.
            return set(self.sought) - set(original.layout.present)
        return set(self.sought)


def _with_shared_layouts(findings: Iterable[Finding | Failure]) -> list[Finding | Failure]:
    """The findings, with equal layouts made one object.

    Most files are laid out like the one before. As one object, their layout is pickled once and not for each.
    """
    shared, last = [], None
    for finding in findings:
        if isinstance(finding, Finding):
            if last is not None and finding.source.layout == last:
                finding = replace(finding, source=replace(finding.source, layout=last))
            last = finding.source.layout
        shared.append(finding)
    return shared
