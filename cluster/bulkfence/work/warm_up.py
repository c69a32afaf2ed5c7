"""Loads all that requests need, before an engine takes any."""

import importlib

from bulkfence.formats.batch import Want
from bulkfence.formats.head import Head
from bulkfence.formats.registry import format_of
from bulkfence.formats.source import Layout, Piece, Position, Source
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Column
from bulkfence.tables.reading import Reading
from bulkfence.tables.types import Type


def warm_up() -> None:
    """The first time on a machine this compiles the kernels. After that it reads them from Numba's cache."""
    for module in ("load_split", "probe", "publish_rejects", "scan_split", "keys.decide"):
        importlib.import_module(f"bulkfence.work.{module}")
    want = Want((Column("a", Type("VARCHAR")),), Reading())
    for name, text in (("csv", b"a\n"), ("fixed", b"a\n"), ("jsonl", b'{"a":1}\n')):
        source = Source(FileInfo("", len(text), ""), Layout(name, ",", ("a",), keys=("a",)))
        list(format_of(name).reader(Head(text, Position(), True), source, Piece(0), want).batches())
