"""Every file format, declared once.

To add one, write a subclass of `formats.base.Format` in a module of its own, and give it a line in `FORMATS`.
The driver reads these declarations, so they import no format. Engines do that, through `formats.base.format_of`.
"""

import dataclasses
import functools
from dataclasses import KW_ONLY, dataclass

from msgspec.structs import replace

from bulkfence.formats.source import COMPRESSIONS, named_compression
from bulkfence.storage import FileInfo
from bulkfence.storage.base import INSIDE
from bulkfence.tables.definition import Table
from bulkfence.tables.parse_options import ParseOptions


@dataclass(frozen=True)
class FormatSpec:
    """What can be known of a format without importing it."""

    name: str
    implementation: str
    """Its subclass of `Format`, as module:Class."""
    _: KW_ONLY
    suffixes: tuple[str, ...] = ()
    """What the names of its files end in. Those that we write get the first."""
    aliases: tuple[str, ...] = ()
    """What else users may call it."""
    codecs: tuple[str, ...] = ("none", "gzip", "zstd", "bz2", "xz", "lz4")
    """How the files that we write may be compressed. The first is the default."""
    is_text: bool = False
    """Whether its files have an encoding, and spell their numbers and dates."""
    has_header: bool = False
    """Whether a first line may name the fields. Without one they go by position."""
    describes_itself: bool = False
    """Whether a file holds its own schema, and is compressed inside and not as a whole."""
    is_columnar: bool = False
    """Whether a reader jumps about in a file, so that fetching the next bytes early would be a waste."""
    can_split: bool = False
    """Whether its reader keeps to the piece that it is given, so that several engines can share one file."""
    can_write: bool = False
    """Whether it is a `WritesFiles`."""
    takes_compact: bool = False
    """Whether its writer takes dictionaries and 64-bit decimals."""
    is_internal: bool = False
    """Whether it is that of a folder whose stamp names it. Users cannot ask for it, and nothing in it has a checksum."""


_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
FORMATS = [
    FormatSpec(
        "csv",
        "bulkfence.formats.delimited:Delimited",
        suffixes=(".csv", ".tsv"),
        aliases=("tsv", "textfile"),
        is_text=True,
        can_split=True,
        can_write=True,
        has_header=True,
    ),
    FormatSpec(
        "fixed", "bulkfence.formats.fixed:FixedWidth", suffixes=(".fwf",), is_text=True, can_split=True, can_write=True
    ),
    FormatSpec(
        "jsonl",
        "bulkfence.formats.jsonl:JsonLines",
        suffixes=(".jsonl", ".ndjson"),
        aliases=("jsonfile", "ndjson"),
        is_text=True,
        can_split=True,
        can_write=True,
    ),
    FormatSpec(
        "json",
        "bulkfence.formats.json_documents:Json",
        suffixes=(".json",),
        is_text=True,
        can_split=True,
        can_write=True,
    ),
    FormatSpec(
        "parquet",
        "bulkfence.formats.parquet:Parquet",
        suffixes=(".parquet", ".parq", ".pq"),
        aliases=("parquetfile",),
        codecs=("zstd", "snappy", "gzip", "lz4", "brotli", "none"),
        describes_itself=True,
        can_split=True,
        can_write=True,
        is_columnar=True,
        takes_compact=True,
    ),
    FormatSpec(
        "orc",
        "bulkfence.formats.orc:Orc",
        suffixes=(".orc",),
        codecs=("zstd", "snappy", "gzip", "lz4", "none"),
        describes_itself=True,
        can_split=True,
        can_write=True,
        is_columnar=True,
    ),
    FormatSpec(
        "avro",
        "bulkfence.formats.avro:Avro",
        suffixes=(".avro",),
        codecs=("gzip", "snappy", "zstd", "bz2", "none"),
        describes_itself=True,
        can_split=True,
        can_write=True,
    ),
    FormatSpec(
        "xlsx",
        "bulkfence.formats.workbook:Workbook",
        suffixes=_WORKBOOK_SUFFIXES,
        aliases=("xls", "xlsm", "xlsb", "ods", "excel"),
        codecs=("none",),
        has_header=True,
    ),
    FormatSpec("arrow", "bulkfence.formats.arrow:ArrowStream", can_split=True, is_internal=True),
    FormatSpec("delta", "bulkfence.formats.delta:DeltaFolder", can_split=True, is_columnar=True, is_internal=True),
]
_SERDE = FormatSpec("module:Class", "bulkfence.formats.serde:UserFormat", can_split=True, can_write=True)


def is_serde(name: str) -> bool:
    """Whether a format's name is that of a user's class."""
    return ":" in name


def spec_of(name: str) -> FormatSpec:
    for spec in FORMATS:
        if spec.name == name:
            return spec
    if is_serde(name):
        return dataclasses.replace(_SERDE, name=name)
    raise KeyError(name)


def spec_of_table(table: Table) -> FormatSpec:
    """The format of a table's data files."""
    return spec_of(str(table.parse_options.format))


def spec_of_file(url: str, parse_options: ParseOptions) -> FormatSpec:
    """The format that a file is read in: the one that the options give or imply, or else that of its suffix."""
    if parse_options.format:
        return spec_of(parse_options.format)
    return spec_of("fixed" if parse_options.positions else named_format(url) or "csv")


def options_for(file: FileInfo, parse_options: ParseOptions) -> ParseOptions:
    """How to read one source. A folder that is read as one file has its own format, whatever the others have."""
    return replace(parse_options, format=file.folder_format) if file.folder_format else parse_options


def format_names() -> list[str]:
    """The formats that users can ask for."""
    return [spec.name for spec in FORMATS if not spec.is_internal]


def format_called(word: str) -> str | None:
    """The format that a user means by a name or an alias, if any."""
    return next((spec.name for spec in FORMATS if word in (spec.name, *spec.aliases) and not spec.is_internal), None)


@functools.lru_cache(maxsize=16)  # each step of reading a file asks again
def named_format(url: str) -> str | None:
    """The format that a file's suffix stands for, if any."""
    outer, _, sheet = url.rpartition(INSIDE)
    if outer.lower().endswith(_WORKBOOK_SUFFIXES) and "/" not in sheet:
        return "xlsx"
    name = url.rpartition(".")[0] if named_compression(url) else url
    suffix = "." + name.rpartition(".")[2].lower()
    for spec in FORMATS:
        if suffix in spec.suffixes:
            return spec.name
    return None


def encoding_of(url: str, parse_options: ParseOptions) -> str | None:
    """The encoding that a file is decoded from. None for UTF-8, and for a file that is not text."""
    if parse_options.encoding and spec_of_file(url, parse_options).is_text:
        return parse_options.encoding
    return None


def file_suffix(table: Table) -> str:
    """What the names of the data files that we write for a table end in."""
    spec = spec_of_table(table)
    suffix = spec.suffixes[0] if spec.suffixes else ".dat"
    if spec.describes_itself:
        return suffix
    return suffix + next((ending for ending, codec in COMPRESSIONS.items() if codec == table.codec), "")
