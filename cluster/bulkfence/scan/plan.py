"""Which files a scan reads, and in which splits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from bulkfence.formats.registry import encoding_of, spec_of_file
from bulkfence.formats.source import Piece, compression_of
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.ledger.loads import LoadFolder
from bulkfence.sizes import MIB
from bulkfence.storage import FileInfo
from bulkfence.tables.arrow import arrow_type, constant
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.error_tables import error_columns, error_table_of
from bulkfence.tables.filters import Filter, holds
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.targets import open_target
from bulkfence.targets.database import DatabaseTarget
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.scan.scan_split import ScanPart

_TEXT_SPLIT, _PACKED_SPLIT = 64 * MIB, 12 * MIB
"""Each gives about what one reply holds."""
_MOST_FILES_IN_A_SPLIT = 64


@dataclass(frozen=True)
class Relation:
    """A table or an error table, as of one moment."""

    table: Table
    parse_options: ParseOptions
    files: list[TableFile]
    trusted: bool
    export: Callable[[str, Sequence[Column], int | None], Table] | None = None
    """For a table that is not files: writes some of its columns to one, and returns that file's definition."""


def find_relation(home: Home, name: str) -> Relation:
    catalog = Catalog(home)
    if named := error_table_of(name):
        return _error_table(home, catalog.get(named[0]), named[1])
    table = catalog.get(name)
    target = open_target(home, table)
    if isinstance(target, DatabaseTarget):
        return Relation(table, table.parse_options, [], trusted=False, export=target.export)
    files = target.snapshot().files()
    return Relation(table, table.parse_options, files, trusted=not table.is_external)


def _error_table(home: Home, table: Table, number: int) -> Relation:
    def read(load: tuple[str, str]) -> TableFile | None:
        folder = LoadFolder(home, load[0])
        try:
            file = folder.manifest(load[1]).error_files[number]
        except FileNotFoundError:
            if table.location:  # another home has loaded this location too
                return None
            raise
        return TableFile(FileInfo(f"{folder.url}/{file.url}", file.size, ""), bounds={"LoadId": (load[0], load[0])})

    commits = open_target(home, table).snapshot().history().commits
    loads = [(commit.load_id, commit.manifest) for commit in commits if number in commit.error_tables]
    definition = Table(f"{table.name}_e{number}", error_columns(number))
    return Relation(definition, definition.parse_options, list(filter(None, home.read_all(read, loads))), trusted=True)


def prune(relation: Relation, filter_: Filter | None) -> list[TableFile]:
    files = relation.files
    if filter_ is None or not files:
        return files
    if filter_.on_partitions:
        files = _in_matching_partitions(relation.table, files, filter_.on_partitions)
    verdicts = filter_.may_match([file.bounds for file in files])
    return [file for file, may_match in zip(files, verdicts, strict=True) if may_match]


def _in_matching_partitions(table: Table, files: list[TableFile], condition: str) -> list[TableFile]:
    columns, typed = table.partition_columns, {}
    for texts in {tuple(file.partition.values()) for file in files}:
        try:
            typed[texts] = [constant(text, column.type) for text, column in zip(texts, columns, strict=True)]
        except ValueError:  # kept, so that the scan reports it
            continue
    values = {
        column.name: pa.array([row[index] for row in typed.values()], arrow_type(column.type))
        for index, column in enumerate(columns)
    }
    matches = dict(zip(typed, holds(condition, pa.table(values)).to_pylist(), strict=True))
    return [file for file in files if matches.get(tuple(file.partition.values()), True)]


def splits(
    files: list[TableFile], parse_options: ParseOptions, split_size: int | None = None
) -> Iterator[tuple[ScanPart, ...]]:
    """Either one piece of a large file, or several small files whole."""
    small: list[ScanPart] = []
    filled = 0.0
    for each in files:
        file, spec = each.file, spec_of_file(each.file.url, parse_options)
        is_packed = spec.describes_itself or compression_of(file.url)
        size = split_size or (_PACKED_SPLIT if is_packed else _TEXT_SPLIT)
        share = file.size / size
        if small and (filled + share > 1 or len(small) == _MOST_FILES_IN_A_SPLIT):
            yield tuple(small)
            small, filled = [], 0
        if share <= 1 or not spec.can_split or compression_of(file.url) or encoding_of(file.url, parse_options):
            small.append(ScanPart(file, each.partition, Piece(0), each.nested_fields))
            filled += share
            continue
        step = -(-file.size // -(-file.size // size))
        for low in range(0, file.size, step):
            piece = Piece(low, low + step if low + step < file.size else None, guess=low > 0)
            yield (ScanPart(file, each.partition, piece, each.nested_fields),)
    if small:
        yield tuple(small)
