"""The options that say how files are read."""

import codecs
import re
from typing import Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, field_validator

from bulkfence.errors import Refused
from bulkfence.formats.names import is_wildcard
from bulkfence.formats.packing import codec_called, packing_called
from bulkfence.formats.registry import format_called, format_names
from bulkfence.load.job.option_values import (
    Character,
    DecimalMark,
    KeysAndValues,
    LineEnd,
    Pairs,
    Patterns,
    Positions,
    Texts,
    Topic,
    option,
    switch,
)
from bulkfence.tables.dialects import DIALECTS, HIVE_SEPARATORS, DialectName
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.record_paths import keys_of, path_of
from bulkfence.tables.time_patterns import require_readable


class ReadOptions(BaseModel):
    """How files are read. An external table's TBLPROPERTIES are these too."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    format: str | None = option(
        Topic.FORMAT,
        "NAME",
        f"Read the files as {', '.join(format_names())}, or with a SerDe named as module:Class. "
        "By default the suffix decides, and an unknown one means csv.",
    )
    compression: str | None = option(
        Topic.FORMAT,
        "NAME",
        "Name the compression where the suffix does not: gzip, zstd, bz2, xz, lz4, zip, tar, tar.gz and so on, or none.",
    )
    encoding: str | None = option(
        Topic.FORMAT, "NAME", "Read text in this encoding, such as cp1252 or utf-16. The default is UTF-8."
    )
    member: Texts = option(Topic.FORMAT, "GLOB", "Read only the members of archives that match this.", default=[])
    sheet: str | None = option(
        Topic.FORMAT, "NAME", "Read this sheet of a workbook. The default is the only one with data."
    )
    records: str | None = option(
        Topic.FORMAT,
        "PATH",
        "Take the records from this array in each JSON document, such as data.items.",
        max_length=255,
    )
    positions: Positions = option(
        Topic.FORMAT,
        "FIELD=FROM-TO",
        "Say which characters of fixed-width text each field has, as in id=1-6,name=7-26.",
        default={},
    )
    serde_option: KeysAndValues = option(Topic.FORMAT, "KEY=VALUE", "Give a SerDe this option.", default={})

    dialect: DialectName | None = option(
        Topic.TEXT,
        "NAME",
        f"Use the delimiter, quotes, escapes and NULL of an exporter: {', '.join(DIALECTS)}. Other options override it.",
    )
    delimiter: Character | None = option(
        Topic.TEXT,
        "TEXT",
        "Split fields at this text, or at a tab, comma, semicolon, pipe or space given by that name. "
        "By default it is found from the table's columns.",
    )
    quote: Character | None = option(
        Topic.TEXT, "CHAR", "Use this ASCII character for quotes, or none. The default is the double quote."
    )
    escape: Character | None = option(
        Topic.TEXT, "CHAR", "Let this character make the next quote or delimiter plain text."
    )
    line_end: LineEnd | None = option(
        Topic.TEXT, "TEXT", "End records only at this text, such as \\r\\n. By default LF, CRLF and CR all end one."
    )
    comment: str | None = option(Topic.TEXT, "TEXT", "Pass over lines that start with this text.")
    trim: bool = switch(Topic.TEXT, "Drop the spaces around text and around quotes. What is left empty is NULL.")
    header: bool | None = option(Topic.TEXT, "", "Say whether a line names the columns. By default this is found out.")
    skip: int = option(Topic.TEXT, "N", "Drop this many lines from the start of each file.", default=0, ge=0)
    footer: int = option(Topic.TEXT, "N", "Drop this many lines from the end of each file.", default=0, ge=0)
    single_line: bool = switch(Topic.TEXT, "Reject records that have a line break inside quotes.")
    pad: bool = switch(Topic.TEXT, "Fill the missing fields of a short record with NULL.")

    null: Texts = option(
        Topic.VALUES, "TEXT", "Read this text as NULL. In a text column it has to be unquoted.", default=[]
    )
    date_format: Patterns = option(
        Topic.VALUES,
        "[COLUMN=]PATTERN",
        "Read dates by a strftime pattern such as %d/%m/%Y, or as epoch, epoch_ms, epoch_us, epoch_days or excel. "
        "By default the values decide.",
        default=[],
    )
    timestamp_format: Patterns = option(
        Topic.VALUES, "[COLUMN=]PATTERN", "Read timestamps by such a pattern. The default is that of dates.", default=[]
    )
    timezone: str | None = option(
        Topic.VALUES,
        "ZONE",
        "Read a TIMESTAMPTZ without an offset in this zone, such as Europe/Berlin. The default is UTC.",
    )
    decimal_separator: DecimalMark | None = option(
        Topic.VALUES, "MARK", "Say whether a point (.) or a comma (,) starts a fraction. By default the values decide."
    )
    binary: Literal["hex", "base64", "raw"] | None = option(
        Topic.VALUES, "", "Say how text spells a binary column. Hex that starts with 0x or \\x needs no option."
    )
    round: bool = switch(Topic.VALUES, "Round surplus digits half away from zero, instead of rejecting the record.")

    map: Pairs = option(
        Topic.COLUMNS,
        "SOURCE=COLUMN",
        "Fill a column from a field of another name, or from a path such as after.id. "
        "With 'after.*=*', all other columns come from under after.",
        default={},
    )

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError("give the name of a text encoding, such as cp1252") from None
        known = codecs.lookup(name or "utf-8").name
        return None if known in ("utf-8", "utf-8-sig") else known

    @field_validator("date_format", "timestamp_format")
    @classmethod
    def _readable_patterns(cls, texts: list[str]) -> list[str]:
        require_readable(texts)
        return texts

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        try:
            return None if name is None else ZoneInfo("UTC" if name.upper() == "UTC" else name).key
        except (KeyError, ValueError, OSError):
            raise ValueError("give a zone's name, such as Europe/Berlin") from None

    @field_validator("format")
    @classmethod
    def _known_format(cls, value: str | None) -> str | None:
        if value is None or re.fullmatch(r"(\w+\.)*\w+:\w+", value):
            return value
        name = format_called(value.lower())
        if name is None:
            raise ValueError(f"give {', '.join(format_names())}, or a SerDe as module:Class")
        return name

    @field_validator("compression")
    @classmethod
    def _known_compression(cls, value: str | None) -> str | None:
        if value is not None and packing_called(value := codec_called(value)) is None:
            raise ValueError("give gzip, zstd, bz2, xz, lz4, zip, tar, tar with a codec as in tar.gz, or none")
        return value

    @field_validator("records")
    @classmethod
    def _plain_path(cls, path: str | None) -> str | None:
        return path and path_of(keys_of(path))

    @field_validator("positions")
    @classmethod
    def _in_order(cls, places: dict[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
        if not all(0 < first <= last < 1 << 24 for first, last in places.values()):
            raise ValueError("a field's first character is from 1, and not after its last")
        return places

    @field_validator("quote", "escape")
    @classmethod
    def _one_byte(cls, value: str | None) -> str | None:
        if len((value or "").encode()) > 1 or value in ("\r", "\n"):
            raise ValueError("give one ASCII character, or none")
        return value

    @field_validator("line_end")
    @classmethod
    def _short_line_end(cls, value: str | None) -> str | None:
        if value is not None and (not 0 < len(value.encode()) <= 16 or "\x1a" in value):
            raise ValueError("give 1 to 16 bytes other than Ctrl-Z")
        return value

    @field_validator("delimiter", "comment")
    @classmethod
    def _within_a_line(cls, value: str | None) -> str | None:
        if value is not None and (not 0 < len(value.encode()) <= 16 or "\n" in value or "\r" in value):
            raise ValueError("give 1 to 16 bytes without a line break")
        return value

    @field_validator("null")
    @classmethod
    def _short(cls, markers: list[str]) -> list[str]:
        if any(len(marker.encode()) > 255 for marker in markers):
            raise ValueError("a marker has at most 255 bytes")
        return markers

    def parse_options(self) -> ParseOptions:
        if len(wildcards := [source for source, column in self.map.items() if is_wildcard(source, column)]) > 1:
            raise Refused(f"map can give the other columns to {wildcards[0]} or to {wildcards[1]}, but not to both.")
        values = {
            name: getattr(self, name) for name in ParseOptions.__struct_fields__ if name in type(self).model_fields
        }
        for name in ("date_format", "timestamp_format"):
            values[name] = values[name][0] if len(values[name]) == 1 else tuple(values[name]) or None
        if self.records:
            if self.format not in (None, "json", "jsonl"):
                raise Refused(f"records goes with the format json, not {self.format}.")
            values["format"] = "json"
        return ParseOptions(
            **{**values, **self._marks(), "member": tuple(self.member), "serde_options": self.serde_option}
        )

    def _marks(self) -> dict[str, Any]:
        """The options that a dialect gives defaults for, or that must not clash with those."""
        dialect = DIALECTS[self.dialect or "csv"]
        delimiter, line_end, comment = self.delimiter or dialect.delimiter, self.line_end, self.comment or ""
        quote = dialect.quote if self.quote is None else self.quote
        escape = dialect.escape if self.escape is None else self.escape
        for name, text in (("delimiter", delimiter), ("line end", line_end)):
            if text and any(mark and mark in text for mark in (quote, escape)):
                raise Refused(f"The {name} cannot hold the quote or the escape character.")
        if line_end and any(line_end in text for text in (delimiter or "", comment)):
            raise Refused("The line end cannot be part of the delimiter or of the comment's mark.")
        if comment and comment[0] == quote:
            raise Refused("A comment cannot start with the quote character.")
        null = tuple(self.null) or dialect.null
        if dialect.escapes == "all" and escape in ("", quote):  # no escape is left to spell NULL with
            null = null or (("NULL",) if self.dialect == "mysql" else ("\\N",) if dialect.empty == "text" else ())
        marks = {"delimiter": delimiter, "quote": quote, "escape": escape, "null": null, "comment": comment}
        if self.dialect == "hive":
            marks |= {"separators": HIVE_SEPARATORS, "binary": self.binary or "base64"}
        return {**marks, "dialect": self.dialect or ("csv" if self.escape == "" else None)}
