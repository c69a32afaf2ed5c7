"""Writes a query's result into one file, as an external table's data file would be written."""

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from bulkfence.engines.client import Pool
from bulkfence.errors import DataMismatch, Refused
from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.convert.conform import conform
from bulkfence.formats.packing import named_packing
from bulkfence.formats.registry import FORMATS, named_format, spec_of
from bulkfence.ledger.home import Home
from bulkfence.load.job.spool import in_slices
from bulkfence.sql.create import table_from
from bulkfence.sql.select import result_columns, run_query
from bulkfence.storage import is_local, normalise, require_lasting
from bulkfence.storage.paths import real_paths
from bulkfence.tables import ddl
from bulkfence.tables.arrow import arrow_schema
from bulkfence.tables.definition import Table
from bulkfence.targets.ownership import require_unowned
from bulkfence.work.write.file_writers import HiveStyleWriter


class Output:
    """A file that is to take a result. Its name is checked before any statement runs."""

    def __init__(self, home: Home, name: str) -> None:
        self._home, self._url = home, normalise(name)
        self._create = _as_external_table(self._url)
        require_lasting(self._url, "The output")
        if is_local(self._url) and home.storage.at(self._url).is_folder(self._url):
            raise Refused(f"The output {self._url} is a folder. Name a file in it.")
        require_unowned(home, self._url)

    def write(self, pool: Callable[[], Pool], query: str) -> int:
        """Returns the number of rows."""
        require_unowned(self._home, self._url)  # the statements before it may have made a table there
        return run_query(self._home, pool, query, self._write)

    def _write(self, rows: pa.RecordBatchReader) -> int:
        (url,), count = real_paths([self._url]), 0
        store = self._home.storage.at(url)
        self._create.columns = result_columns(rows.schema)
        table = ddl.checked_table(table_from(self._create), [])

        def tables() -> Iterator[pa.Table]:
            nonlocal count
            for batch, _ in in_slices(rows):
                yield _exactly(batch, table, count)
                count += len(batch)
            if not count:
                yield arrow_schema(table.columns).empty_table()

        with store.writing(url) as temporary:
            is_replacing = is_local(url) and os.path.exists(url)
            if is_replacing:  # whoever may not read the old file must not read the new one, even half written
                os.close(os.open(temporary, os.O_CREAT | os.O_WRONLY, 0o600))
            HiveStyleWriter(table).write(temporary, tables())
            if is_replacing:
                _give_rights_of(url, temporary)
        store.sync([url])
        return count


def _give_rights_of(old: str, new: str) -> None:
    found = os.stat(old)
    mode = stat.S_IMODE(found.st_mode)
    try:
        os.chown(new, -1, found.st_gid)
    except PermissionError:  # the rights were meant for another group
        mode &= ~stat.S_IRWXG
    os.chmod(new, mode)


def _as_external_table(url: str) -> ddl.ParsedCreate:
    name, packing = named_format(url), named_packing(url)
    if name in (None, "fixed") or packing.archive or not (spec := spec_of(str(name))).can_write:
        suffixes = (suffix for spec in FORMATS if spec.can_write and spec.name != "fixed" for suffix in spec.suffixes)
        raise Refused(f"The name of the output gives its format, so it has to end in one of {', '.join(suffixes)}.")
    if packing.codec and spec.describes_itself:
        raise Refused(f"A {name} file is compressed inside, so its name takes no suffix for a compression.")
    properties = {"compression": packing.codec} if packing.codec else {}
    if spec.has_header:
        is_tabbed = ".tsv" in PurePosixPath(url.lower()).suffixes[-2:]
        properties |= {"header": "true", "delimiter": "tab" if is_tabbed else ","}
    return ddl.ParsedCreate("of the output", is_external=True, using=name, properties=properties)


def _exactly(batch: pa.RecordBatch, table: Table, rows_before: int) -> pa.Table:
    """The rows as a load would take them into the table, so that no value is written that would not read back."""
    columns, read_spec = [], ReadSpec(table.columns, table.parse_options)
    for values, column in zip(batch.columns, table.columns, strict=True):
        fitted, faults = conform(values, column.type, read_spec)
        for row in np.flatnonzero(faults)[:1] if faults is not None else ():
            raise DataMismatch(
                f"Cannot write column {column.name} of row {rows_before + row + 1}, because its value does not fit "
                f"{column.type}. Use CAST to write it as text."
            )
        columns.append(fitted)
    return pa.table(columns, schema=arrow_schema(table.columns))
