"""The base of the formats in which a scanner finds each record's fields, and the converters type them."""

from abc import abstractmethod
from collections.abc import Sequence

from msgspec.structs import replace

from bulkfence.formats.base import Format
from bulkfence.formats.batch import Reader, ReadSpec
from bulkfence.formats.detect.preamble import Preamble
from bulkfence.formats.detect.spellings import with_spellings
from bulkfence.formats.io.streams import Content
from bulkfence.formats.source import Piece, Position, Source
from bulkfence.formats.text.lookahead import scan_ahead
from bulkfence.formats.text.reader import TextReader
from bulkfence.formats.text.scanner import Scanner
from bulkfence.kernels.spans import FAULT
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column
from bulkfence.tables.parse_options import ParseOptions


class TextFormat(Format):
    """A subclass gives `detect_layout` and `scanner`, and gets splits, encodings and spellings from here."""

    @abstractmethod
    def scanner(self, source: Source, parse_options: ParseOptions) -> Scanner:
        """A new scanner for the file's records."""

    def reader(self, content: Content, source: Source, piece: Piece, read_spec: ReadSpec) -> Reader:
        return TextReader(content, source, piece, read_spec, self.scanner(source, read_spec.parse_options))

    def detect_source(
        self, content: Content, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions
    ) -> Source:
        source = self.detect_layout(content, file, columns, parse_options)
        if parse_options.encoding:
            source = replace(source, layout=replace(source.layout, encoding=parse_options.encoding))
        return with_spellings(content, source, self.scanner(source, parse_options), columns, parse_options)

    def is_short(self, record: bytes, source: Source, parse_options: ParseOptions) -> bool:
        padded = replace(source, layout=replace(source.layout, shortest_line=0))
        scanner = self.scanner(padded, replace(parse_options, pad=True))
        blocks = scan_ahead(Preamble(record, Position(), final=True), 0, scanner)
        return not any(block.records[FAULT, : block.size].any() for block in blocks)
