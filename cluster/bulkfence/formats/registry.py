"""The formats by name. Each is a module that is imported on first use, which happens only in engines."""

import functools
import importlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, cast

import pyarrow as pa
from msgspec.structs import replace

from bulkfence.formats.batch import Reader, ReadSpec
from bulkfence.formats.io.streams import Content
from bulkfence.formats.source import COMPRESSIONS, Piece, Source, compression_of
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.evidence import Evidence
from bulkfence.tables.parse_options import SELF_DESCRIBING, TEXT_FORMATS, ParseOptions

if TYPE_CHECKING:
    from bulkfence.formats.text.scanner import Scanner

_SUFFIXES = {
    "parquet": "parquet", "parq": "parquet", "pq": "parquet", "orc": "orc", "avro": "avro",
    "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "fwf": "fixed", "csv": "csv", "tsv": "csv",
}  # fmt: skip


class Format(Protocol):
    def detect_layout(
        self, content: Content, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions
    ) -> Source:
        """Find how a file is laid out, and which of its fields fill the columns."""

    def reader(self, content: Content, source: Source, piece: Piece, read_spec: ReadSpec) -> Reader:
        """Its batches hold those of the wanted columns that the source has."""

    def write(self, path: str, tables: Iterable[pa.Table], table: Table) -> None:
        """Write one local file, or raise if a value would not read back the same."""

    def scanner(self, source: Source, parse_options: ParseOptions) -> "Scanner":
        """Only the formats that run on the converters have this, and `examine`."""

    def examine(self, content: Content, file: FileInfo, parse_options: ParseOptions) -> dict[str, Evidence]:
        """What all of a file's values show about its columns."""

    def schema(self, content: Content, file: FileInfo) -> pa.Schema:
        """Only the self-describing formats have this."""


def named_format(url: str) -> str | None:
    """The format that a file's suffix stands for, if any."""
    name = url.rpartition(".")[0] if compression_of(url) else url
    return _SUFFIXES.get(name.rpartition(".")[2].lower())


def format_name(url: str, parse_options: ParseOptions) -> str:
    return parse_options.format or ("fixed" if parse_options.positions else named_format(url) or "csv")


@functools.cache
def format_of(name: str) -> Format:
    module = "serde" if ":" in name else "delimited" if name == "csv" else name
    return cast(Format, importlib.import_module(f"bulkfence.formats.{module}"))


def encoding_of(url: str, parse_options: ParseOptions) -> str | None:
    return parse_options.encoding if format_name(url, parse_options) in TEXT_FORMATS else None


def detect_layout(content: Content, file: FileInfo, columns: Sequence[Column], parse_options: ParseOptions) -> Source:
    """All that must be known of a file before any piece of it is read."""
    name = format_name(file.url, parse_options)
    source = format_of(name).detect_layout(content, file, columns, parse_options)
    if name not in TEXT_FORMATS:
        return source
    from bulkfence.formats.detect.spellings import with_spellings

    if parse_options.encoding:
        source = replace(source, layout=replace(source.layout, encoding=parse_options.encoding))
    return with_spellings(content, source, format_of(name).scanner(source, parse_options), columns, parse_options)


def file_suffix(table: Table) -> str:
    """For the files that we write."""
    name = str(table.parse_options.format)
    if name in SELF_DESCRIBING:
        return f".{name}"
    packed = next((suffix for suffix, codec in COMPRESSIONS.items() if codec == table.codec), "")
    return {"csv": ".csv", "jsonl": ".jsonl", "fixed": ".fwf"}.get(name, ".dat") + packed
