"""Looks at source files before a load: how each is laid out, and how much of it the table already has."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.formats.base import HasKeysInRecords, detect_source, format_of
from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.io.stored_bytes import in_turn
from bulkfence.formats.io.streams import Content, checksum, open_content, read_at
from bulkfence.formats.registry import encoding_of
from bulkfence.formats.source import Layout, Position, Source, Span
from bulkfence.ledger.records import Loaded
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.spelling import Precedent, Spelling
from bulkfence.work.request import Context, and_later_files


@dataclass(frozen=True)
class Finding:
    """What is left to load of one file."""

    source: Source | None
    """None if the table has all of the file."""
    changed: bool = False
    """Whether the bytes that the table took from this URL are no longer the file's first."""
    unmentioned: tuple[str, ...] = ()
    """For JSON, the sought columns that not even a rejected record has a key for."""


@dataclass(frozen=True)
class InspectSources:
    """The request that gives a `Finding` for each file, beside which is what the table has loaded from its URL."""

    files: list[tuple[FileInfo, Loaded | None]]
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

    def describe(self) -> str:
        return f"opening {self.files[0][0].url}{and_later_files(len(self.files))}"

    def run(self, context: Context) -> list[Finding]:
        findings = []
        contents = in_turn(context.storage, (file for file, _ in self.files), whole=False)
        for (file, loaded), stored in zip(self.files, contents, strict=True):
            with open_content(stored, encoding=encoding_of(file.url, self._parse_options(file))) as content:
                findings.append(self._examine(content, file, loaded))
        return _with_shared_layouts(findings)

    def _parse_options(self, file: FileInfo) -> ParseOptions:
        """How to read a file. A corrected bad file is read as its source was."""
        parse_options, original = self.parse_options, self.originals.get(file.url)
        if original is None:
            return parse_options
        layout, has_header = original.layout, bool(original.layout.header)
        return replace(
            parse_options,
            format=layout.format if layout.is_text else "jsonl",
            skip=0,
            header=has_header,
            # With a header to go by, an editor may as well have saved it with another delimiter.
            delimiter=parse_options.delimiter if has_header else layout.delimiter or None,
            encoding=layout.encoding,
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

    def _source(self, content: Content, file: FileInfo) -> Source:
        parse_options, original = self._parse_options(file), self.originals.get(file.url)
        try:
            source = detect_source(content, file, self.columns, parse_options)
        except Refused:
            if not self.fewer:
                raise
            source = detect_source(content, file, self.fewer, parse_options)
        return replace(source, corrects=original.known_as if original else None)

    def _examine(self, content: Content, file: FileInfo, loaded: Loaded | None) -> Finding:
        source = self._source(content, file)
        finding = self._against_table(content, source, loaded)
        format_ = format_of(source.layout.format)
        if finding.source is None or not isinstance(format_, HasKeysInRecords):
            return finding

        original, read_spec = self.originals.get(file.url), ReadSpec(self.columns, self._parse_options(file))
        verbatim = original.layout.verbatim if original else self.json_columns
        source = replace(source, layout=replace(source.layout, verbatim=verbatim))
        if self.same_keys and any(source.layout.keys):
            absent = format_.lacking_in_first(content, source, read_spec)
            unmentioned: tuple[str, ...] = ()
        elif sought := self._sought(source, original):
            absent, unmentioned = format_.lacking_keys(content, source, read_spec, sought)
        else:
            absent = unmentioned = ()
        layout = replace(source.layout, absent=absent, same_keys=self.same_keys)
        return Finding(replace(finding.source, layout=layout), finding.changed, unmentioned)

    def _sought(self, source: Source, original: Source | None) -> set[str]:
        """The columns that a JSON file is to be searched for a key for."""
        if not any(source.layout.keys):  # it may be the wrong file altogether
            return set(source.layout.present)
        if original and not (original.layout.keys and original.layout.absent is None):
            # A record that lacks a key which the rest of its source had gets NULL, as it would have there.
            return set(self.sought) - set(original.layout.present)
        return set(self.sought)

    def _against_table(self, content: Content, source: Source, loaded: Loaded | None) -> Finding:
        """Compares a file with what the table took from it earlier, and starts its source after that."""
        offset = source.begin.offset
        whole = replace(source, before=(Span(offset, checksum(content, 0, offset)),))
        if loaded is None:
            return Finding(whole)
        if not _starts_with(content, loaded.spans):
            return Finding(whole, changed=True)
        end = loaded.end
        edge = read_at(content, max(end.offset - 1, 0), 4)
        last, following = (edge[:1], edge[1:]) if end.offset else (b"", edge)
        if not following:
            return Finding(None)
        if end.records == 0:
            return Finding(whole)
        ending = _rest_of_line_end(last, following)
        if not source.layout.is_text or not (ending or last in b"\r\n"):
            return Finding(whole, changed=True)
        if following == ending:
            return Finding(None)
        offset = end.offset + len(ending)
        before = (*loaded.spans, Span(offset, checksum(content, end.offset, offset)))
        return Finding(replace(source, begin=Position(offset, end.records, end.lines), before=before, title_lines=0))


def _rest_of_line_end(last: bytes, following: bytes) -> bytes:
    """What has been appended to end the last loaded record, which may have had no line end, or only half of one."""
    if last == b"\n":
        return b""
    endings = [b"\n"] if last == b"\r" else [b"\r\n", b"\n", b"\r"]
    return next((ending for ending in endings if following.startswith(ending)), b"")


def _with_shared_layouts(findings: list[Finding]) -> list[Finding]:
    """The findings, with equal layouts made one object.

    Most files are laid out like the one before. As one object, their layout is pickled once and not for each.
    """
    shared, last = [], None
    for finding in findings:
        if finding.source and finding.source.layout == last:
            finding = dataclasses.replace(finding, source=replace(finding.source, layout=last))
        elif finding.source:
            last = finding.source.layout
        shared.append(finding)
    return shared


def _starts_with(content: Content, spans: tuple[Span, ...]) -> bool:
    starts = [0, *(span.end for span in spans)]
    return all(checksum(content, start, span.end) == span.checksum for start, span in zip(starts, spans, strict=False))
