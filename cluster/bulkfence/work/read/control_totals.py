"""Holds a file against the count and the sums that its last line gives."""

import decimal
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.formats.base import format_of
from bulkfence.formats.batch import Reader, ReadSpec
from bulkfence.formats.detect.footer import MOST_DIGITS, fields_of, readings_of
from bulkfence.formats.detect.preamble import Preamble
from bulkfence.formats.io.streams import Content
from bulkfence.formats.source import SHEET, Piece, Position, Source
from bulkfence.formats.text.ends import last_line
from bulkfence.tables.definition import Column
from bulkfence.tables.faults import Fault
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.spelling import Spelling
from bulkfence.tables.types import Type

_PLACES = 19
"""Of the values that are summed. That leaves as many digits before the point as a BIGINT has."""
_AS_SHOWN = decimal.Context(prec=15)
"""The digits that a spreadsheet shows."""
_EXACT = decimal.Context(prec=2 * MOST_DIGITS)
_SURPLUS_FIELDS = 64


@dataclass
class _Totals:
    """What all of a file's records come to."""

    sums: dict[str, Decimal]
    records: int = 0
    unreadable: list[int] = field(default_factory=list)
    """For each batch that has one, the line of the first record in which a summed value is no number."""
    currencies: dict[str, str] = field(default_factory=dict)

    def add(self, rows: pa.Table) -> None:
        for name, values in zip(rows.column_names, rows.columns, strict=True):
            wide = values.cast(pa.decimal256(2 * MOST_DIGITS, values.type.scale))  # Arrow's sums overflow silently
            self.sums[name] = _EXACT.add(self.sums[name], pc.sum(wide, min_count=0).as_py())


def require_control_totals(
    content: Content, source: Source, columns: Sequence[Column], parse_options: ParseOptions
) -> None:
    """Refuse a file whose records, rejects included, do not come to its footer's figures. `source` is all of it."""
    if not (parse_options.control_count or parse_options.control_sums):
        return
    url = source.file.url
    summed = {_summed_column(name, source, columns): number for name, number in parse_options.control_sums.items()}
    if mark := parse_options.decimal_separator:  # a text column has no spelling of its own
        spellings = {column.name: Spelling(mark, groups=True) for column in summed}
        source = replace(source, layout=replace(source.layout, spellings=spellings))
    totals = _totals_of(content, source, ReadSpec(tuple(summed), replace(parse_options, round=False)))
    line = last_line(content, source, parse_options)
    if not line:
        raise Refused(f"{url} is empty, so it has no footer with control totals.")
    fields = fields_of(line, source, parse_options)

    def require(number: int, actual: Decimal, mark: str, currency: str, finding: str) -> None:
        stated = fields[number - 1] if number <= len(fields) else ""
        if source.file.compression == SHEET:  # its numbers have a point whatever its text has, and its sums are floats
            actual, readings = _AS_SHOWN.plus(actual), list(map(_AS_SHOWN.plus, readings_of(stated, "", currency)))
        else:
            readings = readings_of(stated, mark, currency)
        if not readings:
            raise Refused(
                f"{url} may lack its footer: {finding}, but field {number} of its last line is no number. "
                f"That line is: {line[:100].decode(errors='replace')}"
            )
        if actual not in readings:
            raise Refused(f"{url} fails its control total: {finding}, but its last line says {str(stated).strip()}.")

    if parse_options.control_count:
        finding = f"it has {totals.records} {'record' if totals.records == 1 else 'records'}"
        require(parse_options.control_count, Decimal(totals.records), "", "", finding)
    for column, number in summed.items():
        total = totals.sums[column.name]
        finding = f"{column.name} adds up to {total.normalize(_EXACT):f}"
        if totals.unreadable:
            stated = str(fields[number - 1]).strip() if number <= len(fields) else "nothing"
            raise Refused(
                f"{url} fails its control total: line {totals.unreadable[0]} has no number that can be summed. "
                f"Without such lines {finding}, and the last line says {stated}."
            )
        spelling = source.layout.spellings.get(column.name, Spelling())
        require(
            number, total, spelling.mark, (source.layout.currencies | totals.currencies).get(column.name, ""), finding
        )


def _summed_column(name: str, source: Source, columns: Sequence[Column]) -> Column:
    """The column, with a type that also takes the values that are too large or too fine for the table."""
    for column in columns:
        if column.name.lower() == name.lower() and column.name in source.layout.fields:
            type_, places = column.type, _PLACES
            if type_.kind == "DECIMAL":
                places = max(min(places, MOST_DIGITS - (type_.precision - type_.scale)), type_.scale)
            return Column(column.name, Type("DECIMAL", precision=MOST_DIGITS, scale=places))
    raise Refused(f"{source.file.url} fills no column {name}, which --control-sum names. Name a column that it fills.")


def _totals_of(content: Content, source: Source, read_spec: ReadSpec) -> _Totals:
    totals = _Totals({column.name: Decimal(0) for column in read_spec.columns})
    reader = _reader(content, source, read_spec)
    for batch in reader.batches():
        totals.records, totals.currencies = batch.reach, reader.extent.currencies
        totals.add(batch.rows)
        if batch.rejects and read_spec.columns:
            rejects = batch.sorted_rejects()
            is_misshapen = pc.equal(rejects["fault"], Fault.FIELD_COUNT.value)
            lines = rejects["line"].filter(pc.invert(is_misshapen)).to_pylist()
            lines += _add_misshapen(totals, rejects.filter(is_misshapen), source, read_spec)
            if lines:
                totals.unreadable.append(source.begin.lines + min(lines) + 1)
    return totals


def _add_misshapen(totals: _Totals, rejects: pa.Table, source: Source, read_spec: ReadSpec) -> list[int]:
    """Add what records with too few or too many fields have in the summed places. Returns the lines of the unreadable."""
    if not len(rejects):
        return []
    line_end = source.layout.line_end.encode() or b"\n"
    text = b"".join(record + line_end for record in rejects["record"].to_pylist())
    layout = replace(source.layout, fields=(*source.layout.fields, *[None] * _SURPLUS_FIELDS), shortest_line=0)
    layout = replace(layout, currencies=layout.currencies | totals.currencies)
    alone = Source(replace(source.file, size=len(text)), layout)
    padded = ReadSpec(read_spec.columns, replace(read_spec.parse_options, pad=True))
    lines = []
    for batch in _reader(Preamble(text, Position(), final=True), alone, padded).batches():
        totals.add(batch.rows)
        lines += rejects["line"].take(batch.sorted_rejects()["seq"]).to_pylist()
    return lines


def _reader(content: Content, source: Source, read_spec: ReadSpec) -> Reader:
    return format_of(source.layout.format).reader(content, source, Piece(source.begin.offset), read_spec)
