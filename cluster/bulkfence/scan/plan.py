"""Which files a scan reads, and in which splits."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from bulkfence.errors import AccessFailed
from bulkfence.formats.registry import encoding_of, spec_of_file
from bulkfence.formats.source import Piece, compression_of
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.scan.error_files import error_files
from bulkfence.sizes import MIB, ceil_div
from bulkfence.storage import FileInfo
from bulkfence.tables.arrow import arrow_type, constant
from bulkfence.tables.definition import Table
from bulkfence.tables.error_tables import error_columns, error_table_of
from bulkfence.tables.filters import Filter, holds
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.targets import open_target
from bulkfence.targets.announcements import current_table
from bulkfence.targets.database import DatabaseTarget
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.rejects.settled_by import ErrorTableFile, PartlySettledFile
from bulkfence.work.scan.scan_split import ScanPart
from bulkfence.work.splitting import Cuts, pack

_TEXT_SPLIT, _COMPRESSED_SPLIT = 64 * MIB, 12 * MIB
"""Each gives about what one reply holds."""
_MOST_FILES_IN_A_SPLIT = 64


@dataclass(frozen=True)
class Relation:
    """A table or an error table, as of one moment."""

    table: Table
    parse_options: ParseOptions
    files: list[TableFile]
    trusted: bool
    """Whether the files are known to fit the table, so that their values need no checks."""
    database: DatabaseTarget | None = None
    """For a table that is not files, and has to be exported to one."""


def find_relation(home: Home, name: str) -> Relation:
    """The table or error table of this name, as it is now."""
    catalog = Catalog(home)
    if named := error_table_of(name):
        return _error_table(home, catalog.get(named[0]), named[1])
    began = time.monotonic()
    table = current_table(home, name)
    target = open_target(home, table)
    if isinstance(target, DatabaseTarget):
        return Relation(table, table.parse_options, [], trusted=False, database=target)
    files = target.snapshot_since(began).files()
    return Relation(table, table.parse_options, files, trusted=not table.is_external)


def find_definition(home: Home, name: str) -> Table:
    """That of `find_relation`, without listing any files."""
    if named := error_table_of(name):
        return error_relation(Catalog(home).get(named[0]), named[1], []).table
    return current_table(home, name)


def _error_table(home: Home, table: Table, number: int) -> Relation:
    found = error_files(home, table, number)
    if found.missing and not table.location:  # with one, they may be another home's
        raise AccessFailed(
            f"{table.name}_e{number} cannot be read whole, because {home.url}/loads/{found.missing[0]} is gone. "
            f"Put that folder back, or see the other loads' rejects with: bulkfence rejects --table {table.name}"
        )
    return error_relation(table, number, found.files)


def error_relation(table: Table, number: int, files: list[TableFile]) -> Relation:
    """An error table, as far as these of its files go."""
    definition = Table(f"{table.name}_e{number}", error_columns(number))
    return Relation(definition, definition.parse_options, files, trusted=True)


def prune(relation: Relation, filter_: Filter | None) -> list[TableFile]:
    """The files that may have a matching row, as far as their partitions and statistics tell."""
    files = relation.files
    if filter_ is None or not files:
        return files
    if filter_.on_partitions:
        files = _in_matching_partitions(relation.table, files, filter_.on_partitions)
    may_match_by_file = filter_.may_match([file.bounds for file in files])
    return [file for file, may_match in zip(files, may_match_by_file, strict=True) if may_match]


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
    """Divide a scan's files. A split is either one piece of a large file, or several small files whole."""

    def size_of(table_file: TableFile) -> int:
        """Unless a split size was asked for, a compressed file counts as the text that it is likely to hold."""
        file = table_file.file
        is_compressed = spec_of_file(file.url, parse_options).describes_itself or compression_of(file)
        if is_compressed and not split_size:
            return ceil_div(file.size * _TEXT_SPLIT, _COMPRESSED_SPLIT)
        return file.size

    room = split_size or _TEXT_SPLIT
    for group in pack(files, size_of, split_size=room, most_files=_MOST_FILES_IN_A_SPLIT):
        first = group[0]
        most_pieces = ceil_div(size_of(first), room)
        # SettledBy goes by the numbers of a file's rows, which a later piece does not know.
        if most_pieces > 1 and _can_cut(first.file, parse_options) and not isinstance(first, PartlySettledFile):
            for piece in Cuts.even(begin=0, size=first.file.size, most_pieces=most_pieces).pieces():
                yield (_part(first, piece),)
        else:
            yield tuple(_part(table_file, Piece(0)) for table_file in group)


def _can_cut(file: FileInfo, parse_options: ParseOptions) -> bool:
    """Whether a piece of the file can be read without all that lies before it."""
    is_stream = compression_of(file) or file.member or encoding_of(file.url, parse_options)
    return spec_of_file(file.url, parse_options).can_split and not is_stream


def _part(table_file: TableFile, piece: Piece) -> ScanPart:
    settled_by = table_file.settled_by if isinstance(table_file, PartlySettledFile) else None
    manifest = table_file.manifest if isinstance(table_file, ErrorTableFile) else None
    return ScanPart(
        table_file.file, table_file.partition, piece, table_file.nested_fields, settled_by, table_file.marks, manifest
    )
