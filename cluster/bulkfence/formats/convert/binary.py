"""Bytes to and from the hex or base64 in which text spells them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.formats.convert.conform import NULL_WORD, Conformed, faults_where, first_faults, without_null_words
from bulkfence.formats.convert.json_text import to_text
from bulkfence.formats.shapes import holding, plain, value_bytes
from bulkfence.kernels import binary as k
from bulkfence.tables.faults import Fault
from bulkfence.tables.spelling import BinarySpelling
from bulkfence.tables.types import Type

_SPELLINGS = {"prefixed": k.PREFIXED, "hex": k.HEX, "base64": k.BASE64, "base64_or_null": k.BASE64}


def decoded(texts: pa.Array, type_: Type, spelling: BinarySpelling) -> Conformed:
    """The bytes that the texts spell. A word for NULL is that, unless it spells bytes."""
    texts = without_null_words(texts) if spelling == "base64_or_null" else plain(texts)
    (data, edges), count = value_bytes(texts), len(texts)
    target, offsets, flags = np.empty(len(data), np.uint8), np.empty(count + 1, np.int32), np.empty(count, np.uint8)
    k.decode_bytes(data.copy(), edges, _SPELLINGS[spelling], target, offsets, flags)
    is_valid, is_bad = np.asarray(texts.is_valid()), flags != 0
    validity = pa.array(is_valid & ~is_bad).buffers()[1]
    if is_bad.any():
        is_bad &= ~np.asarray(pc.match_substring_regex(texts, NULL_WORD).fill_null(True))
    values = pa.Array.from_buffers(pa.binary(), count, [validity, pa.py_buffer(offsets), pa.py_buffer(target)])
    too_long = faults_where(np.diff(offsets) > type_.length, Fault.STRING_TOO_LONG) if type_.length else None
    return values, first_faults([faults_where(is_bad, Fault.BAD_CHARACTER), too_long])


def from_nested_base64(texts: pa.Array, type_: Type) -> Conformed:
    """The bytes inside nested values, which have no spaces, line breaks or words for NULL."""
    values, faults = decoded(texts, type_, "base64")
    is_bad = pc.or_(holding(texts, b" ", controls=True), pc.and_(texts.is_valid(), values.is_null()))
    return values, first_faults([faults_where(np.asarray(is_bad), Fault.BAD_CHARACTER), faults])


def encoded(values: pa.Array, spelling: BinarySpelling) -> pa.Array:
    """The texts that `decoded` reads back to these bytes, as binaries."""
    if spelling == "raw":
        return values
    if spelling == "base64":
        return to_text(values).view(pa.binary())
    data, edges = value_bytes(values)
    digits = np.empty(2 * len(data), np.uint8)
    k.spell_hex(data.copy(), digits)
    buffers = [values.is_valid().buffers()[1], pa.py_buffer(2 * edges), pa.py_buffer(digits)]
    texts = pa.Array.from_buffers(pa.large_binary(), len(values), buffers).cast(pa.binary())
    return pc.binary_join_element_wise(b"\\x", texts, b"") if spelling == "prefixed" else texts
