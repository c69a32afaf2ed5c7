"""Runs kernels on tiny samples, which has each compiled for the types that real work gives it."""

import numpy as np
import pyarrow as pa

from bulkfence.dml.names import ORDINAL
from bulkfence.formats.base import detect_source, format_of
from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.convert.binary import decoded, encoded
from bulkfence.formats.convert.columns import ColumnBuilder, dictionary_if_few
from bulkfence.formats.convert.nested_json import from_json
from bulkfence.formats.detect.preamble import Preamble
from bulkfence.formats.source import Piece, Position
from bulkfence.formats.text.writer import as_field
from bulkfence.kernels import postgres_copy
from bulkfence.kernels.jsonl import unquote
from bulkfence.kernels.lines import line_ends_in
from bulkfence.kernels.machine import PADDING
from bulkfence.kernels.spans import RECORD_ROWS
from bulkfence.storage import FileInfo, Storage
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.tables.types import Type
from bulkfence.work.hashing import kernels
from bulkfence.work.keys.checker import RelatedRows
from bulkfence.work.keys.inserts import check_inserts
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.request import Context

_COLUMNS = (Column("a", Type("VARCHAR")), Column("b", Type("BIGINT")))


def run_usual_kernels() -> None:
    """Those of a plain CSV file."""
    _read("csv", b"a,b\nx,1\n")


def run_converters() -> None:
    """The one of those that takes longest to compile, and that a load needs after the others."""
    spans, records = np.zeros((1, 1), np.int64), np.zeros((RECORD_ROWS, 1), np.int64)
    builder = ColumnBuilder([Type("BIGINT")], [0], ParseOptions(), compact=True)
    builder.begin(1)
    builder.convert(np.zeros(PADDING, np.uint8), spans, records, 0, 1)


def run_all_kernels() -> None:
    run_usual_kernels()
    _read("csv", b"a,b\nx,$1\n")
    decoded(encoded(pa.array([b"a"]), "hex").view(pa.string()), Type("VARBINARY"), "hex")
    _read("csv", b"a,b\nx,\\N\n")
    _read("fixed", b"x 1\n")
    _read("jsonl", b'{"a":1}\n')
    _read("json", b'[{"a":1}]')
    unquote(np.zeros(1, np.uint8), np.zeros(1, np.int64), np.zeros(1, np.int64))
    struct = Type("STRUCT", children=(("a", Type("VARCHAR")),))
    from_json(pa.array(['[{"a":[]}]']), Type("ARRAY", children=(("element", struct),)), ReadSpec((), ParseOptions()))
    line_ends_in(np.zeros(1, np.uint8), 0)
    _check_keys()
    _avro()
    _postgres_copy()
    dictionary_if_few(pa.array(["a"]))
    as_field(pa.array([1], pa.decimal128(9, 2)), ParseOptions())


def _read(format_: str, text: bytes) -> None:
    content = Preamble(text, Position(), True)
    parse_options = ParseOptions(format=format_, is_wary=True, positions={"a": (1, 1), "b": (3, 3)})
    source = detect_source(content, FileInfo("", len(text), ""), _COLUMNS, parse_options)
    reader = format_of(format_).reader(content, source, Piece(source.begin.offset), ReadSpec(_COLUMNS, parse_options))
    list(reader.batches())


def _avro() -> None:
    from bulkfence.formats.binary.avro_decoder import Decoder
    from bulkfence.formats.binary.avro_flat import flat_block
    from bulkfence.formats.binary.avro_nodes import tree_of

    money = {"type": "bytes", "logicalType": "decimal", "precision": 9}
    tree = tree_of({"type": "record", "fields": [{"name": "a", "type": money}]})
    assert tree is not None
    list(Decoder(tree).batches([flat_block([pa.array([1], pa.decimal128(9))], [False])], [0], 1))


def _check_keys() -> None:
    table, rows = Table("t", _COLUMNS, primary_key=("a", "b")), pa.table({"a": ["a"], "b": [1], ORDINAL: [0]})
    check_inserts(Context(Storage()), RelatedRows(StoredRows(table, []), {}, []), pa.concat_tables([rows, rows]))
    # The kernels that only statements need are given no records, since a program would bring in DuckDB.
    longs, ints, flat = np.empty((1, 0), np.int64), np.empty((1, 0), np.int32), np.empty(0, np.int64)
    kernels("sweep").take_back(0, longs, ints[None], ints, ints, 0, 0, ints, ints[0], flat)
    kernels("guesses").link(longs, longs.astype(np.uint8), *[flat] * 6)
    for amounts in (flat, np.empty(0)):
        kernels("guesses").carry_errors(ints, np.empty(0, np.uint8), amounts, amounts)


def _postgres_copy() -> None:
    flags, longs, text = np.empty(0, np.uint8), np.empty(0, np.int64), np.frombuffer(b"", np.uint8)
    postgres_copy.put_words(flags, longs, flags, longs, 0)
    postgres_copy.put_bytes(flags, longs, flags, np.empty(0, np.int32), text)
    postgres_copy.put_numerics(flags, longs, flags, longs, 0, 0, 0)
