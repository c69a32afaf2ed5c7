"""The formats by name. Each is a module that is imported on first use, which happens only in engines."""

import importlib
from collections.abc import Iterable, Sequence
from typing import Protocol, cast

import pyarrow as pa

from bulkfence.formats.batch import Reader, Want
from bulkfence.formats.source import COMPRESSIONS, Piece, Source, compression_of
from bulkfence.formats.streams import Content
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.reading import SELF_DESCRIBING, Reading

_SUFFIXES = {
    "parquet": "parquet", "parq": "parquet", "pq": "parquet", "orc": "orc", "avro": "avro",
    "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "fwf": "fixed",
}  # fmt: skip


class Format(Protocol):
    def probe(self, content: Content, file: FileInfo, columns: Sequence[Column], reading: Reading) -> Source:
        """Find how a file is laid out, and which of its fields fill the columns."""

    def reader(self, content: Content, source: Source, piece: Piece, want: Want) -> Reader:
        """Its batches hold those of the wanted columns that the source has."""

    def write(self, path: str, tables: Iterable[pa.Table], table: Table) -> None:
        """Write one local file, or raise if a value would not read back the same."""

    def schema(self, content: Content, file: FileInfo) -> pa.Schema:
        """Only the self-describing formats have this."""


def format_name(url: str, reading: Reading) -> str:
    name = url.rpartition(".")[0] if compression_of(url) else url
    return reading.format or ("fixed" if reading.positions else _SUFFIXES.get(name.rpartition(".")[2].lower(), "csv"))


def format_of(name: str) -> Format:
    module = "serde" if ":" in name else "delimited" if name == "csv" else name
    return cast(Format, importlib.import_module(f"bulkfence.formats.{module}"))


def file_suffix(table: Table) -> str:
    """For the files that we write."""
    name = str(table.reading.format)
    if name in SELF_DESCRIBING:
        return f".{name}"
    packed = next((suffix for suffix, codec in COMPRESSIONS.items() if codec == table.codec), "")
    return {"csv": ".csv", "jsonl": ".jsonl", "fixed": ".fwf"}.get(name, ".dat") + packed
