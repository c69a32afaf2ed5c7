"""The formats by name. Each is a module that is imported on first use, which happens only in engines."""

import functools
import importlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, cast

import pyarrow as pa
from msgspec.structs import replace

from bulkfence.formats.batch import Reader, Want
from bulkfence.formats.source import COMPRESSIONS, Piece, Source, compression_of
from bulkfence.formats.streams import Content
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.evidence import Evidence
from bulkfence.tables.reading import SELF_DESCRIBING, TEXT_FORMATS, Reading

if TYPE_CHECKING:
    from bulkfence.formats.scanner import Scanner

_SUFFIXES = {
    "parquet": "parquet", "parq": "parquet", "pq": "parquet", "orc": "orc", "avro": "avro",
    "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "fwf": "fixed", "csv": "csv", "tsv": "csv",
}  # fmt: skip


class Format(Protocol):
    def probe(self, content: Content, file: FileInfo, columns: Sequence[Column], reading: Reading) -> Source:
        """Find how a file is laid out, and which of its fields fill the columns."""

    def reader(self, content: Content, source: Source, piece: Piece, want: Want) -> Reader:
        """Its batches hold those of the wanted columns that the source has."""

    def write(self, path: str, tables: Iterable[pa.Table], table: Table) -> None:
        """Write one local file, or raise if a value would not read back the same."""

    def scanner(self, source: Source, reading: Reading) -> "Scanner":
        """Only the formats that run on the converters have this, and `examine`."""

    def examine(self, content: Content, file: FileInfo, reading: Reading) -> dict[str, Evidence]:
        """What all of a file's values show about its columns."""

    def schema(self, content: Content, file: FileInfo) -> pa.Schema:
        """Only the self-describing formats have this."""


def named_format(url: str) -> str | None:
    """The format that a file's suffix stands for, if any."""
    name = url.rpartition(".")[0] if compression_of(url) else url
    return _SUFFIXES.get(name.rpartition(".")[2].lower())


def format_name(url: str, reading: Reading) -> str:
    return reading.format or ("fixed" if reading.positions else named_format(url) or "csv")


@functools.cache
def format_of(name: str) -> Format:
    module = "serde" if ":" in name else "delimited" if name == "csv" else name
    return cast(Format, importlib.import_module(f"bulkfence.formats.{module}"))


def encoding_of(url: str, reading: Reading) -> str | None:
    return reading.encoding if format_name(url, reading) in TEXT_FORMATS else None


def probe(content: Content, file: FileInfo, columns: Sequence[Column], reading: Reading) -> Source:
    """All that must be known of a file before any piece of it is read."""
    name = format_name(file.url, reading)
    source = format_of(name).probe(content, file, columns, reading)
    if name not in TEXT_FORMATS:
        return source
    from bulkfence.formats.spellings import with_spellings

    if reading.encoding:
        source = replace(source, layout=replace(source.layout, encoding=reading.encoding))
    return with_spellings(content, source, format_of(name).scanner(source, reading), columns, reading)


def file_suffix(table: Table) -> str:
    """For the files that we write."""
    name = str(table.reading.format)
    if name in SELF_DESCRIBING:
        return f".{name}"
    packed = next((suffix for suffix, codec in COMPRESSIONS.items() if codec == table.codec), "")
    return {"csv": ".csv", "jsonl": ".jsonl", "fixed": ".fwf"}.get(name, ".dat") + packed
