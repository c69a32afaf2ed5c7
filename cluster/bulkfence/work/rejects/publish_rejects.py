"""Turns the chained splits' rejects into what users see: bad files, an error table's file, and a summary."""

import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence import liveness
from bulkfence.display.text import visible
from bulkfence.formats.binary.parquet_writer import write_parquet
from bulkfence.formats.source import Position, Source
from bulkfence.ledger.reports import Cause, Example
from bulkfence.sizes import MIB
from bulkfence.storage import FileInfo
from bulkfence.tables.error_tables import ERROR_FIELD_LENGTH, stored_error_columns
from bulkfence.tables.faults import CODES, FIRST_APPLICATION_FAULT, Fault, detail_of, fault_of, pack_fault
from bulkfence.work.rejects.bad_files import BadFileWriter
from bulkfence.work.rejects.trials import as_line
from bulkfence.work.request import Context
from bulkfence.work.work_files import read_checked

LOGGED_REJECTS = 100
EXAMPLES = 3
_SPECIMENS, _SPECIMEN_BYTES = 20, 4 * MIB
FAULT_NAMES = pa.array(["", *(fault.name for fault in Fault)])
_ERROR_CODES = pa.array([None, *(CODES[fault].error_code for fault in Fault)], pa.int32())
_SQL_CODES = pa.array([None, *(CODES[fault].sql_code for fault in Fault)], pa.int32())


@dataclass(frozen=True)
class StagedRejects:
    url: str
    bases: dict[int, Position]
    """Where the piece of each source in this file begins."""


class Specimen(NamedTuple):
    """One of the first rejects of a cause, on which hints are tried."""

    source: int
    seq: int
    cause: tuple[str, str | None]
    """Its error's name and field."""
    record: bytes
    """With its line end."""


@dataclass
class Published:
    error_file: FileInfo | None = None
    bad_files: dict[int, str] = field(default_factory=dict)
    causes: dict[tuple[int, str | None], Cause] = field(default_factory=dict)
    log: list[str] = field(default_factory=list)
    specimens: list[Specimen] = field(default_factory=list)
    specimen_bytes: int = 0


@dataclass(frozen=True)
class PublishRejects:
    """The request that publishes the rejects of one error table, which must have some among `staged`."""

    error_table: int
    load_id: str
    generation: str
    folder: str
    sources: dict[int, Source]
    bad_folders: dict[int, str]
    staged: list[StagedRejects]

    def describe(self) -> str:
        return f"writing the bad files of load {self.load_id}"

    def run(self, context: Context) -> Published:
        store, result = context.storage.at(self.folder), Published()
        name = f"errors/{self.generation}/e{self.error_table}-{secrets.token_hex(6)}.parquet"
        with store.writing(f"{self.folder}/{name}") as temporary:
            write_parquet(temporary, self._error_rows(context, result), stored_error_columns(self.error_table))
            result.error_file = FileInfo(name, os.path.getsize(temporary), "")
        store.sync([f"{self.folder}/{name}", *result.bad_files.values()])
        return result

    def _error_rows(self, context: Context, result: Published) -> Iterator[pa.Table]:
        total, last = 0, None
        with BadFileWriter(context.storage) as bad_files:
            for number, rejects in self._rejects(context):
                source = self.sources[number]
                url = f"{self.bad_folders[number]}/{'input' if self.error_table == 1 else 'sql'}.bad"
                result.bad_files[number] = url
                before = bad_files.append(url, source, rejects)
                rows = self._rows(source, rejects, before)
                logged = rows.append_column("Value", rejects["value"])
                self._count_causes(result, number, rejects)
                result.log += _log_lines(url, logged.slice(0, max(LOGGED_REJECTS - total, 0)))
                total, last = total + len(rows), (url, logged.slice(len(rows) - 1))
                yield rows
        if last and total > LOGGED_REJECTS:
            result.log += [f"({total - LOGGED_REJECTS - 1:,} more are not listed)", *_log_lines(*last)]

    def _rejects(self, context: Context) -> Iterator[tuple[int, pa.Table]]:
        """Runs of one source's rejects, in source order, numbered within their file."""
        for staged in self.staged:
            rejects = read_checked(context.storage, staged.url)
            ours = (rejects["fault"].to_numpy() >= FIRST_APPLICATION_FAULT) == (self.error_table == 2)
            rejects = rejects if ours.all() else rejects.filter(ours)
            numbers, firsts, counts = np.unique(rejects["source"], return_index=True, return_counts=True)
            for number, first, count in zip(numbers.tolist(), firsts, counts, strict=True):
                yield number, rebased(rejects.slice(first, count), staged.bases[number])
            liveness.beat()

    def _count_causes(self, result: Published, number: int, rejects: pa.Table) -> None:
        """Adds the rejects to the causes, each of which keeps its first few as examples."""
        fields = rejects["field"].combine_chunks().dictionary_encode(null_encoding="encode")
        keys = pack_fault(rejects["fault"].to_numpy(), fields.indices.to_numpy().astype(np.int64))
        distinct, counts = np.unique(keys, return_counts=True)
        for key, count in zip(distinct.tolist(), counts.tolist(), strict=True):
            fault, name = Fault(fault_of(key)), fields.dictionary[detail_of(key)].as_py()
            cause = result.causes.setdefault((fault, name), Cause(fault.name, CODES[fault].error_code, name, 0, []))
            wanted = _SPECIMENS - cause.count
            cause.count += count
            if wanted <= 0:
                continue
            for row in rejects.take(np.flatnonzero(keys == key)[:wanted]).to_pylist():
                if len(cause.examples) < EXAMPLES:
                    url = self.sources[number].file.url
                    cause.examples.append(Example(url, row["seq"], row["line"], row["value"], row["message"]))
                record = as_line(row["record"], row["ending"])
                if result.specimen_bytes + len(record) <= _SPECIMEN_BYTES:
                    result.specimen_bytes += len(record)
                    result.specimens.append(Specimen(number, row["seq"], (fault.name, name), record))

    def _rows(self, source: Source, rejects: pa.Table, before: int) -> pa.Table:
        count, faults = len(rejects), rejects["fault"]
        columns = [
            _coded([self.load_id], pa.repeat(pa.scalar(0, pa.int32()), count)),
            _coded([source.file.url], pa.repeat(pa.scalar(0, pa.int32()), count)),
            rejects["seq"],
            rejects["line"],
            rejects["offset"],
            _ERROR_CODES.take(faults),
            _SQL_CODES.take(faults),
            _coded(FAULT_NAMES, faults.combine_chunks().cast(pa.int32())),
            pc.utf8_slice_codeunits(rejects["field"], 0, ERROR_FIELD_LENGTH),
            rejects["group"],
            rejects["statement"],
            np.arange(before + 1, before + count + 1),
            rejects["message"],
            rejects["record"],
        ]
        return pa.table(columns, names=[column.name for column in stored_error_columns(self.error_table)])


def rebased(rejects: pa.Table, base: Position) -> pa.Table:
    """From numbers within a piece, counted from 0, to numbers within its file, counted from 1."""
    for name, before in (("seq", base.records), ("line", base.lines)):
        rejects = rejects.set_column(rejects.schema.get_field_index(name), name, pc.add(rejects[name], before + 1))
    return rejects


def _coded(values: list[str] | pa.Array, codes: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes, values, safe=False)


def _log_lines(bad_file: str, rows: pa.Table) -> list[str]:
    lines: list[str] = []
    for row in rows.to_pylist():
        code = row.get("ErrorCode") or row["DBCErrorCode"]
        sql_code = f" SQLCODE {row['SQLCode']}" if row["SQLCode"] else ""
        heading = (
            f"ERROR {code}{sql_code} {row['ErrorName']}: record {row['BadRecNo']} in {bad_file} "
            f"is record {row['SourceSeq']} of {row['SourceFile']}"
        )
        value = None if row["Value"] is None else f'"{row["Value"]}"'
        facts = {"line": row["SourceLine"], "column": row["ErrorField"], "value": value, "reason": row["Message"]}
        details = (f"  {name}: {fact}" for name, fact in facts.items() if fact is not None)
        lines += map(visible, (heading, *details))
    return lines
