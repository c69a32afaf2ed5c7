"""The formats by name. Each is a module that is imported on first use, which happens only in engines."""

import importlib
from collections.abc import Sequence
from typing import Protocol, cast

from bulkfence.formats.batch import Reader, Want
from bulkfence.formats.source import Piece, Source, compression_of
from bulkfence.formats.streams import Content
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column
from bulkfence.tables.reading import Reading

_SUFFIXES = {"parquet": "parquet", "parq": "parquet", "pq": "parquet"}


class Format(Protocol):
    def probe(self, content: Content, file: FileInfo, columns: Sequence[Column], reading: Reading) -> Source:
        """Find how a file is laid out, and which of its fields fill the columns."""

    def reader(self, content: Content, source: Source, piece: Piece, want: Want) -> Reader:
        """Its batches hold those of the wanted columns that the source has."""


def format_name(url: str, reading: Reading) -> str:
    name = url.rpartition(".")[0] if compression_of(url) else url
    return reading.format or _SUFFIXES.get(name.rpartition(".")[2].lower(), "csv")


def format_of(name: str) -> Format:
    return cast(Format, importlib.import_module(f"bulkfence.formats.{'delimited' if name == 'csv' else name}"))


def can_split(name: str) -> bool:
    return name in ("csv", "parquet")
