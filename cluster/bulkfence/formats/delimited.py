"""Delimited text."""

from bulkfence.formats.batch import Reader, Want
from bulkfence.formats.layout import find_layout as probe
from bulkfence.formats.scanner import DelimitedScanner
from bulkfence.formats.source import Piece, Source
from bulkfence.formats.streams import Content
from bulkfence.formats.text import TextReader

__all__ = ["probe", "reader"]


def reader(content: Content, source: Source, piece: Piece, want: Want) -> Reader:
    scanner = DelimitedScanner(source.layout.delimiter, len(source.layout.fields), want.reading)
    return TextReader(content, source, piece, want, scanner)
