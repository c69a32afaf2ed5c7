"""Loads all that requests need, before an engine takes any. Run as a module, it only fills the kernels' cache."""

import fcntl
import importlib

import numpy as np
import pyarrow as pa

from bulkfence.dml.names import ORDINAL
from bulkfence.formats.base import detect_source, format_of
from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.convert.binary import decoded, encoded
from bulkfence.formats.convert.columns import dictionary_if_few
from bulkfence.formats.detect.preamble import Preamble
from bulkfence.formats.source import Piece, Position
from bulkfence.formats.text.writer import as_field
from bulkfence.kernels.cache import cache_folder_of_all, is_compiled, note_compiled
from bulkfence.kernels.lines import line_ends_in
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


def warm_up() -> None:
    """Import the requests and run the kernels once, so that no request has to wait for a compiler."""
    for module in (
        "write.regroup",
        "load.load_split",
        "read.inspect_sources",
        "rejects.publish_rejects",
        "scan.scan_split",
    ):
        importlib.import_module(f"bulkfence.work.{module}")
    if not is_compiled():
        cache_folder_of_all().mkdir(parents=True, exist_ok=True)
        with open(cache_folder_of_all() / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # one engine of a machine compiles, and the others read its work
            _read("csv", b"a,b\nx,1\n")
            _read("csv", b"a,b\nx,$1\n")
            decoded(encoded(pa.array([b"a"]), "hex").view(pa.string()), Type("VARBINARY"), "hex")
            _read("csv", b"a,b\nx,\\N\n")
            _read("fixed", b"x 1\n")
            _read("jsonl", b'{"a":1}\n')
            _read("json", b'[{"a":1}]')
            line_ends_in(np.zeros(1, np.uint8), 0)
            _check_keys()
            _avro()
            dictionary_if_few(pa.array(["a"]))
            as_field(pa.array([1], pa.decimal128(9, 2)), ParseOptions())
            note_compiled()
    _read("csv", b"a,b\nx,1\n")


def _read(format_: str, text: bytes) -> None:
    content = Preamble(text, Position(), True)
    parse_options = ParseOptions(format=format_, is_wary=True, positions={"a": (1, 1), "b": (3, 3)})
    source = detect_source(content, FileInfo("", len(text), ""), _COLUMNS, parse_options)
    reader = format_of(format_).reader(content, source, Piece(source.begin.offset), ReadSpec(_COLUMNS, parse_options))
    list(reader.batches())


def _avro() -> None:
    from bulkfence.formats.binary.avro_flat import flat_block, flat_reader

    money = {"type": "bytes", "logicalType": "decimal", "precision": 9}
    reader = flat_reader({"fields": [{"name": "a", "type": money}]})
    assert reader is not None
    list(reader.batches([flat_block([pa.array([1], pa.decimal128(9))], [False])], [0], 1))


def _check_keys() -> None:
    table, rows = Table("t", _COLUMNS, primary_key=("a", "b")), pa.table({"a": ["a"], "b": [1], ORDINAL: [0]})
    check_inserts(Context(Storage()), RelatedRows(StoredRows(table, []), {}, []), pa.concat_tables([rows, rows]))
    # The kernels that only statements need are given no records, since a program would bring in DuckDB.
    longs, ints, flat = np.empty((1, 0), np.int64), np.empty((1, 0), np.int32), np.empty(0, np.int64)
    kernels("sweep").take_back(0, longs, ints[None], ints, ints, 0, 0, ints, ints[0], flat)
    kernels("guesses").link(longs, longs.astype(np.uint8), *[flat] * 6)
    for amounts in (flat, np.empty(0)):
        kernels("guesses").carry_errors(ints, np.empty(0, np.uint8), amounts, amounts)


if __name__ == "__main__":
    warm_up()
