"""Makes a formula's results fit their column by the rules for a source's values, which alter none of them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.convert.binary import decoded
from bulkfence.formats.convert.conform import Conformed, Incompatible, conform, faults_where, first_faults, from_text
from bulkfence.formats.convert.json_text import to_text
from bulkfence.formats.convert.nested_json import from_json
from bulkfence.formats.detect.spellings import given_spelling
from bulkfence.formats.shapes import plain
from bulkfence.formats.source import Layout
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.definition import Column
from bulkfence.tables.faults import Fault
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.spelling import Spelling

_DIGITS_OF_A_DOUBLE = 15
_WITH_COMMA = Spelling(",", groups=True)


@dataclass(frozen=True)
class Conversion:
    """How the results for one source are converted."""

    parse_options: ParseOptions
    layout: Layout

    def of_plain_numbers(self) -> "Conversion":
        return Conversion(replace(self.parse_options, decimal_separator="."), self.layout)

    def to_column(self, values: pa.Array, column: Column, *, is_as_written: bool) -> Conformed:
        """`is_as_written` is whether they are a field's own text, and so are spelled as the options say."""
        values, type_, binary = plain(values), column.type, self.parse_options.binary
        read_spec = ReadSpec((), replace(self.parse_options, map={})).within(column.name)
        if pa.types.is_nested(values.type) and type_.is_text:
            values = to_text(values)
        if pa.types.is_string(values.type) and type_.is_nested:
            converted = from_json(values, type_, read_spec)
        elif pa.types.is_string(values.type) and type_.is_temporal:
            converted = from_text(values, type_, self.parse_options, given_spelling(column, self.parse_options))
        elif pa.types.is_string(values.type) and type_.kind == "VARBINARY" and binary in ("hex", "base64"):
            converted = decoded(values, type_, binary)
        elif pa.types.is_string(values.type) and type_.is_number:
            converted = self._numbers(values, column, is_as_written)
        else:
            try:
                converted = conform(values, type_, read_spec)
            except (Incompatible, pa.ArrowNotImplementedError):
                return pa.nulls(len(values), arrow_type(type_)), np.full(len(values), Fault.BAD_CHARACTER)
            if (
                pa.types.is_floating(values.type)
                and type_.is_number
                and not (type_.is_float or self.parse_options.round)
            ):
                converted = converted[0], first_faults([converted[1], _uncertain_digits(values)])
        if read_spec.left_out and not pa.types.is_string(values.type):  # a struct with a member that the column lacks
            return converted[0], faults_where(np.asarray(values.is_valid()), Fault.BAD_CHARACTER)
        return converted

    def _numbers(self, texts: pa.Array, column: Column, is_as_written: bool) -> Conformed:
        """In a file of decimal commas, a formula may or may not have put points in their place. 1.250 is then in doubt."""
        type_, given = column.type, given_spelling(column, self.parse_options)
        if given and (is_as_written or given.mark == "."):
            return from_text(texts, type_, self.parse_options, given)
        values, faults = from_text(texts, type_, self.parse_options)
        has_commas = any(spelling.mark == "," for spelling in self.layout.spellings.values())
        if not (given or has_commas or self.layout.delimiter == ";"):
            return values, faults
        others, other_faults = from_text(texts, type_, self.parse_options, _WITH_COMMA)
        fits, other_fits = (
            np.ones(len(texts), bool) if found is None else found == 0 for found in (faults, other_faults)
        )
        in_doubt = fits & other_fits & np.asarray(pc.not_equal(values, others).fill_null(False))
        if faults is not None and (given or has_commas):
            values, faults = pc.if_else(fits, values, others), np.where(other_fits, 0, faults)
        return values, first_faults([faults, faults_where(in_doubt, Fault.BAD_CHARACTER)])


def _uncertain_digits(doubles: pa.Array) -> np.ndarray | None:
    """DuckDB divides in doubles, so a quotient's last digits may be wrong even though they fit."""
    digits = pc.replace_substring_regex(to_text(doubles), r"e.*|[-.]", "")
    counts = pc.binary_length(pc.utf8_trim(digits, "0")).fill_null(0).to_numpy()
    return faults_where(counts > _DIGITS_OF_A_DOUBLE, Fault.PRECISION_LOSS)
