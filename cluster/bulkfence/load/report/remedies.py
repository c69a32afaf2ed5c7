"""The options that might mend some rejects, going by their looks. hints.py has each tried before it is named."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace
from pydantic import ValidationError

from bulkfence.errors import Refused
from bulkfence.formats.source import Layout
from bulkfence.ledger.reports import Cause
from bulkfence.load.job.read_options import ReadOptions
from bulkfence.tables.definition import Column
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.spelling import EVERY_CURRENCY
from bulkfence.work.rejects.trials import Trial

TO_ROUND = "To round such values, pass --round"
NAME_THE_ENCODING = "If the file is not UTF-8, name its encoding: --encoding cp1252"
_DATE = re.compile(r"\d\d?([-./]?)\d\d?\1(\d{4}|\d\d)(?:([ T])\d\d?:\d\d(:\d\d)?(\.\d+)?( ?[AP]M)?)?")
_EPOCHS = {"epoch": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_days": 1 / 86_400}
"""How many of each unit make a second."""
_LIKELY_SECONDS = range(631_152_000, 2_524_608_000)  # 1990 to 2050
_LIKELY_EXCEL_DAYS = range(32_874, 54_789)
_WORDS_FOR_NOTHING = {
    "", "na", "nan", "nat", "nd", "nil", "none", "null", "n", "x", "ka", "tbd", "blank", "empty", "missing", "unknown",
    "undefined", "notavailable", "notapplicable", "nodata",
}  # fmt: skip
_NUMBER_WORDS = {
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "inf",
    "infinity",
}
_MARKER_REPEATS = 10


class Remedy(NamedTuple):
    advice: str
    trial: Trial
    is_last_resort: bool = False
    """Whether it lets so much through that it says nothing where another remedy works."""


class Remedies:
    """Proposes remedies for the rejects of one source."""

    def __init__(self, layout: Layout, columns: Sequence[Column], parse_options: ParseOptions) -> None:
        self._layout, self._columns, self._parse_options = layout, columns, parse_options

    def of(self, cause: Cause, records: Sequence[bytes]) -> Iterator[Remedy]:
        column = next((column for column in self._columns if column.name == cause.error_field), None)
        if cause.error_name == "BAD_ENCODING":
            if not self._parse_options.encoding:
                yield Remedy(NAME_THE_ENCODING, self._trial(encoding="cp1252"))
            return
        if self._layout.format == "csv":
            yield from self._for_records(cause, records)
        if cause.error_name == "FIELD_COUNT":
            yield Remedy("To fill short records with NULL, pass --pad", self._trial(pad=True), is_last_resort=True)
        elif column and cause.error_name in ("BAD_CHARACTER", "BAD_DATETIME", "PRECISION_LOSS"):
            yield from self._for_values(cause, column)

    def _trial(self, respells: tuple[str, ...] = (), **options: Any) -> Trial:
        """The load's own options, with what these would add to them."""
        plain, given = (asdict(ReadOptions(**chosen).parse_options()) for chosen in ({}, options))
        changes = {name: value for name, value in given.items() if value != plain[name]}
        return Trial(replace(self._parse_options, **changes), respells)

    def _for_records(self, cause: Cause, records: Sequence[bytes]) -> Iterator[Remedy]:
        parse_options, delimiter = self._parse_options, re.escape(self._layout.delimiter.encode())
        text = b"".join(records)
        for mark in ("#", "//", "--", "%"):
            if not parse_options.comment and any(record.startswith(mark.encode()) for record in records):
                advice = f"If lines that start with {mark} are comments, pass --comment={shlex.quote(mark)}"
                yield Remedy(advice, self._trial(comment=mark))
        if cause.error_name not in ("BAD_QUOTE", "FIELD_COUNT"):
            return
        if re.search(delimiter + rb' +"|" +' + delimiter, text):
            trial = self._trial(trim=True)._replace(may_alter=True)
            yield Remedy("If the spaces around quoted fields mean nothing, pass --trim", trial)
        if b"\\" in text and not parse_options.escape:
            yield from self._for_backslashes(text)
        if cause.error_name == "BAD_QUOTE":
            advice = "If quotes mean nothing in this file, pass --quote none"
            yield Remedy(advice, self._trial(quote="none"), is_last_resort=True)
        elif b"\r\n" in text and not all(record.endswith(b"\r\n") for record in records):
            trial = self._trial(line_end="\r\n")
            yield Remedy("If only CRLF ends a record, pass --line-end '\\r\\n'", trial)

    def _for_backslashes(self, text: bytes) -> Iterator[Remedy]:
        r"""Spark escapes only inside quotes, so --escape would change its other values, such as \\server."""
        layout, parse_options = self._layout, self._parse_options
        delimiter = re.escape(layout.delimiter.encode())
        unquoted = re.sub(rb'(?m)(?:^|(?<=%s))(?<!\\%s)"(?:[^"\\]|\\["\\])*+"' % (delimiter, delimiter), b"", text)
        # Any other escape, such as \n, is of a dialect, which --escape would misread.
        others = re.sub(rb'\\(["\\]|%s)' % delimiter, b"", text)
        if b"\\" not in others and re.search(rb'\\("|%s)' % delimiter, unquoted):
            advice = "If a backslash protects the quote or delimiter after it, pass --escape '\\'"
            yield Remedy(advice, self._trial(escape="\\"))
        elif b'"' not in unquoted and not parse_options.rules.is_exporter:
            options = ["--dialect", "spark", *["--header"] * bool(layout.header)]
            options += ["--delimiter", layout.delimiter.replace("\t", "tab")] * (layout.delimiter != ",")
            advice = f"If a backslash is an escape only inside quotes, as Spark writes it, pass {shlex.join(options)}"
            yield Remedy(advice, self._trial(dialect="spark"))

    def _for_values(self, cause: Cause, column: Column) -> Iterator[Remedy]:
        parse_options, type_ = self._parse_options, column.type
        values = sorted({(example.value or "").strip() for example in cause.examples})
        is_too_fine = cause.error_name == "PRECISION_LOSS"
        if is_too_fine:
            yield Remedy(TO_ROUND, self._trial(round=True))
        elif len(values) == 1 and _may_mean_null(marker := values[0], column, cause.count):
            trial = Trial(replace(parse_options, null=(*parse_options.null, marker)))
            advice = f'If "{marker}" stands for a missing value, pass --null={shlex.quote(marker)}'
            yield Remedy(advice, trial, is_last_resort=True)
        if type_.is_number and not (is_too_fine and self._layout.delimiter == ","):
            numbers = tuple(column.name for column in self._columns if column.type.is_number)
            for name, mark in (("point", "."), ("comma", ",")):
                advice = f"If a {name} starts a fraction, pass --decimal-separator {mark}"
                yield Remedy(advice, self._trial(numbers, decimal_separator=mark))
            advice = f"They have another currency sign than {column.name} usually has: convert them, and resubmit"
            yield Remedy(advice, Trial(replace(parse_options, currencies={column.name: EVERY_CURRENCY})))
        elif type_.is_temporal and not is_too_fine:
            option = "date_format" if type_.kind == "DATE" else "timestamp_format"
            for pattern in _patterns_like(values[0]):
                setting = f"{column.name}={pattern}"
                advice = f"If that is how they are written, pass --{option.replace('_', '-')} {shlex.quote(setting)}"
                with suppress(ValidationError, Refused):  # not every name or pattern can be given
                    yield Remedy(advice, self._trial((column.name,), **{option: setting}))
        elif type_.kind == "VARBINARY" and self._layout.format in ("csv", "fixed"):
            for spelling in ("hex", "base64"):
                advice = f"If they are {spelling}, pass --binary {spelling}"
                yield Remedy(advice, self._trial(binary=spelling), is_last_resort=spelling == "base64")


def _may_mean_null(value: str, column: Column, count: int) -> bool:
    """0000-00-00 is no date, but 0% is a number. A word such as "ten" is taken for a marker only if it keeps coming."""
    if re.search("[0-9]" if column.type.is_number else "[1-9]", value) or len(value.encode()) > 255:
        return False
    letters = "".join(filter(str.isalpha, value)).lower()
    return letters in _WORDS_FOR_NOTHING or (count >= _MARKER_REPEATS and letters not in _NUMBER_WORDS)


def _patterns_like(value: str) -> Iterator[str]:
    """The time patterns that a value might have."""
    if number := re.fullmatch(r"(\d{1,18})(\.\d+)?", value):
        yield from (name for name, unit in _EPOCHS.items() if int(int(number[1]) / unit) in _LIKELY_SECONDS)
        if int(number[1]) in _LIKELY_EXCEL_DAYS:
            yield "excel"
    if (date := _DATE.fullmatch(value)) and (date[1] or len(value) in (6, 8)):
        mark, year, gap, seconds, fraction, half = date.groups()
        time = f"{gap}{'%I' if half else '%H'}:%M" if gap else ""
        time += (":%S" if seconds else "") + (".%f" if fraction else "") + (f"{half[:-2]}%p" if half else "")
        for order in ("dmY", "mdY") if len(year) == 4 or (len(value) == 8 and not mark) else ("dmy", "mdy", "ymd"):
            yield mark.join(f"%{code}" for code in order) + time
