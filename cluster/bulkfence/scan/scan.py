"""A scan, as Python users hold it."""

import os
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from bulkfence.display.text import columns as text_columns
from bulkfence.display.text import counted, visible
from bulkfence.engines.client import Pool
from bulkfence.engines.messages import SLOTS
from bulkfence.errors import DataMismatch, Error, Refused
from bulkfence.formats.registry import spec_of_file
from bulkfence.formats.rejects import REJECTS
from bulkfence.ledger.log import storage_failure
from bulkfence.scan.plan import Relation, prune, splits
from bulkfence.scan.stream import ReplyStream, row_too_large
from bulkfence.sizes import format_size, require_count
from bulkfence.storage import FileInfo, is_local
from bulkfence.tables.arrow import arrow_schema
from bulkfence.tables.conditions import make_filter
from bulkfence.tables.definition import Table
from bulkfence.tables.faults import Fault
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.rejects.publish_rejects import FAULT_NAMES
from bulkfence.work.scan.scan_split import ScanSplit

if TYPE_CHECKING:
    import polars

OnError = Literal["raise", "reject"]
_COLUMNS_SHOWN = 40
_HOW_TO_READ = "To read its rows, iterate over it, or call to_arrow(), to_polars() or to_pandas()."


class Scan:
    """The rows of a table as it was when the scan was made. Nothing is read until they are asked for."""

    def __init__(
        self,
        pool: Callable[[], Pool],
        relation: Relation,
        *,
        columns: Sequence[str] | None = None,
        where: str | None = None,
        limit: int | None = None,
        on_error: OnError = "raise",
        split_size: int | None = None,
        where_is_hint: bool = False,
    ) -> None:
        table = relation.table
        if on_error not in ("raise", "reject"):
            raise Refused(f'on_error is "raise" or "reject", not {on_error!r}.')
        require_count(limit, "limit")
        names = [columns] if isinstance(columns, str) else columns
        self._bind(table, names, where)
        if relation.database and limit != 0:
            self._bind(relation.database.as_scanned(self._needed, None if where else limit), names, where)
        self.files = prune(relation, self._filter) if limit != 0 else []
        self._pool, self.relation, self.limit, self._on_error = pool, relation, limit, on_error
        self._split_size, self._where, self._where_is_hint = split_size, where, where_is_hint
        self._shrink = 0
        """What the last reading needed to fit an engine, so that the next need not kill one too."""
        self._rejects: list[pa.Table] = []
        self.schema: pa.Schema = arrow_schema(self.columns)
        self.failure: Error | None = None
        """What ended the last reading. Other libraries hand on only its text."""

    def _bind(self, table: Table, names: Sequence[str] | None, where: str | None) -> None:
        self.columns = table.columns if names is None else tuple(dict.fromkeys(map(table.column, names)))
        self._filter = make_filter(table, where, datetime.now(UTC)) if where else None
        self._needed = list(dict.fromkeys((*self.columns, *(self._filter.columns if self._filter else ()))))

    def __repr__(self) -> str:
        """What the scan would give. Showing it reads nothing."""
        clauses = [f"Scan of {self.relation.table.name}"]
        clauses += [f"where {self._where}"] if self._where else []
        clauses += [f"limit {self.limit:,}"] if self.limit is not None else []
        if not self.relation.database:
            size = format_size(sum(table_file.file.size for table_file in self.files))
            clauses.append(f"({counted(len(self.files), 'file')}, {size})")
        rows = [[visible(column.name), visible(str(column.type))] for column in self.columns]
        lines = text_columns(rows[:_COLUMNS_SHOWN], indent="  ")
        if hidden := rows[_COLUMNS_SHOWN:]:
            lines.append(f"  and {counted(len(hidden), 'more column')}")
        return "\n".join([visible(" ".join(clauses)), *lines, _HOW_TO_READ])

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        with closing(self._tables(fetch=True)) as tables:
            for table in tables:
                yield from (batch if self.columns else batch.select([]) for batch in table.to_batches())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_reader().__arrow_c_stream__(requested_schema)

    def to_reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.schema, iter(self))

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_batches(list(self), self.schema)

    def to_pandas(self, **options: Any) -> Any:
        """Integer columns get pandas' nullable types, so that a NULL does not turn them into floats."""
        import pandas as pd

        nullable = {
            pa.type_for_alias(f"int{bits}"): pd.api.types.pandas_dtype(f"Int{bits}") for bits in (8, 16, 32, 64)
        }
        return self.to_arrow().to_pandas(**{"types_mapper": nullable.get, **options})

    def to_polars(self) -> "polars.DataFrame":
        import polars

        return polars.DataFrame(self.to_arrow())

    def to_ray(self) -> Any:
        """A Ray Dataset whose blocks never leave the cluster's object store."""
        import ray.data

        blocks = list(self.references())
        self._pool()
        return ray.data.from_arrow_refs(blocks or [ray.put(self.schema.empty_table())])

    def references(self) -> Generator[Any, None, None]:
        """The rows as tables that stay in the cluster."""
        return self._tables(fetch=False)

    @property
    def rejects(self) -> pa.Table:
        """With on_error="reject": the records that the last reading passed over."""
        return pa.concat_tables(self._rejects or [_shown("", REJECTS.empty_table())])

    def _tables(self, *, fetch: bool) -> Generator[Any, None, None]:
        """Read the rows anew. Without `fetch` they stay in the cluster, and these are references to them."""
        self._rejects, self.failure = [], None
        database = self.relation.database
        if database is None or self.limit == 0:
            yield from self._read(replace(self.relation, files=self.files), fetch=fetch)
            return
        with tempfile.NamedTemporaryFile(prefix="bulkfence-", suffix=".csv") as copy:
            try:
                table = database.export(copy.name, self._needed, None if self._filter else self.limit)
            except OSError as error:
                self.failure = storage_failure(self._pool().home, error, f"scanning {self.relation.table.name}")
                raise self.failure from None
            file = TableFile(FileInfo(copy.name, os.path.getsize(copy.name), ""))
            yield from self._read(Relation(table, table.parse_options, [file], trusted=False), fetch=fetch)

    def _read(self, relation: Relation, *, fetch: bool) -> Generator[Any, None, None]:
        if not relation.files:
            return
        urls, options = [table_file.file.url for table_file in relation.files], relation.parse_options
        # A piece of a columnar file begins with a wait for S3, during which its engine can decode another.
        is_distant = not is_local(urls[0]) and spec_of_file(urls[0], options).is_columnar
        clients = [self._pool().client(urls, options) for _ in range(SLOTS if is_distant else 1)]
        for client in clients:
            client.shrink = self._shrink
        engines = clients[0]
        template = ScanSplit(
            token="",
            table=relation.table,
            parse_options=relation.parse_options,
            output=self.columns,
            filter=self._filter,
            parts=(),
            trusted=relation.trusted,
            buffer_size=engines.settings.buffer_size,
            limit=self.limit,
            filter_is_hint=self._where_is_hint,
        )
        parts = splits(relation.files, relation.parse_options, self._split_size)
        try:
            stream = ReplyStream(clients, template, parts, on_rejects=self._take_rejects, fetch=fetch)
            yield from self._up_to_limit(stream, fetch=fetch)
        except Error as error:
            if error.log_id is None:  # found here, and not in an engine
                engines.count_error(error)
            self.failure = error
            raise
        finally:
            self._shrink = max(client.shrink for client in clients)

    def _up_to_limit(self, stream: ReplyStream, *, fetch: bool) -> Iterator[Any]:
        room = self.limit
        with closing(stream.replies()) as replies:
            for count, rows in replies:
                if room is not None and count > room:
                    rows = rows.slice(0, room) if fetch else self._pool().cluster.first_rows(rows, room)
                yield rows
                if room is not None:
                    room -= count
                    if room <= 0:
                        return

    def _take_rejects(self, url: str, rejects: pa.Table) -> None:
        if self._on_error == "raise":
            raise _mismatch(url, rejects.slice(0, 1).to_pylist()[0], self._pool().settings.buffer_size)
        self._rejects.append(_shown(url, rejects))


def _mismatch(url: str, reject: dict[str, Any], buffer_size: int) -> Error:
    """The error with which a record that does not fit ends a scan."""
    where = f"{url}, record {reject['seq']}" + (f" (line {reject['line']})" if reject["line"] else "")
    if reject["fault"] == Fault.RECORD_TOO_LONG and reject["length"] > buffer_size:
        return row_too_large(where, reject["length"], buffer_size)
    column = f", column {reject['field']}" if reject["field"] else ""
    return DataMismatch(f"{where}{column}: {Fault(reject['fault']).name}: {reject['message']}.")


def _shown(url: str, rejects: pa.Table) -> pa.Table:
    """Rejects under the column names that `Scan.rejects` gives them."""
    return pa.table(
        {
            "SourceFile": pa.repeat(url, len(rejects)),
            "SourceSeq": rejects["seq"],
            "SourceLine": rejects["line"],
            "ByteOffset": rejects["offset"],
            "ErrorName": FAULT_NAMES.take(rejects["fault"]),
            "ErrorField": rejects["field"],
            "Message": rejects["message"],
            "Record": rejects["record"],
        }
    )
