"""One call of a scan: read on from where the last call stopped, until there is enough to send."""

import atexit
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.errors import Error
from bulkfence.formats.batch import Batch, ReadSpec
from bulkfence.formats.io.shared_cache import SharedCache
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.nested_fields import TableField
from bulkfence.formats.source import Extent, Piece, Position
from bulkfence.ledger import codec
from bulkfence.ledger.manifests import Manifest
from bulkfence.storage import FileInfo, Storage
from bulkfence.tables.arrow import arrow_schema
from bulkfence.tables.definition import Column, Table
from bulkfence.tables.error_tables import SETTLED_BY
from bulkfence.tables.filters import Filter
from bulkfence.tables.parse_options import ParseOptions
from bulkfence.work.read.marks import Marks
from bulkfence.work.read.stored_rows import opened_in_turn, table_file_rows
from bulkfence.work.rejects.settled_by import SettledBy
from bulkfence.work.request import Context, WithRows, and_later_files
from bulkfence.work.scan.far_times import as_exported, with_times
from bulkfence.work.scan.row_size import oversized_row

_BATCHES_PER_REPLY = 8
_SAMPLE_ROWS, _MOST_ROWS = 1024, 0.75


@dataclass(frozen=True)
class ScanPart:
    """A piece of one of the table's files."""

    file: FileInfo
    partition: dict[str, str | None]
    piece: Piece
    nested_fields: Mapping[str, TableField] = field(default_factory=dict)
    settled_by: SettledBy | None = None
    marks: Marks | None = None
    manifest: str | None = None
    """For a file of an error table, the URL of its load's manifest."""

    def is_cleaned_away(self, storage: Storage) -> bool:
        """Whether it is a whole file of rejects that `clean` has deleted since the scan was planned."""
        if self.manifest is None or self.piece != Piece(0):
            return False
        return codec.load(storage.at(self.manifest), self.manifest, Manifest).report.cleaned_at is not None


@dataclass(frozen=True, order=True)
class Bookmark:
    """How far the replies so far reach: a part, and a number of its records."""

    part: int = 0
    records: int = 0


@dataclass
class PartNews:
    """What one reply has to tell of a part, besides its rows."""

    part: int
    begin: Position
    """Where the file's records begin."""
    extent: Extent
    is_done: bool = False
    rejects: list[pa.Table] = field(default_factory=list)
    too_large: tuple[int, int] | None = None
    """The number and size of a row that is larger than the buffer."""


@dataclass(frozen=True)
class ScanReply:
    rows: int
    news: list[PartNews]
    bookmark: Bookmark | None
    """None once the split is used up."""


_Step = tuple[PartNews, Batch | None]


@dataclass(frozen=True)
class ScanSplit:
    """The request for the next rows of a split."""

    token: str
    """Lets an engine go on with what it has open. Any other reads up to the bookmark again."""
    table: Table
    parse_options: ParseOptions
    output: tuple[Column, ...]
    filter: Filter | None
    parts: tuple[ScanPart, ...]
    trusted: bool
    buffer_size: int
    limit: int | None = None
    bookmark: Bookmark = Bookmark()
    filter_is_hint: bool = False
    """For a reader that filters the rows again. A filter that keeps most of them then costs more than it saves."""

    def describe(self) -> str:
        return f"scanning {self.parts[self.bookmark.part].file.url}{and_later_files(len(self.parts))}"

    def run(self, context: Context) -> WithRows[ScanReply]:
        steps = _paused.take(lambda place: place == (self.token, self.bookmark)) or self._steps(context)
        schema, tables, news = arrow_schema(self.output), [], dict[int, PartNews]()
        bookmark: Bookmark | None = None
        size = rows = 0
        spares_filter: bool | None = None
        for latest, batch in steps:
            entry = news.setdefault(latest.part, PartNews(latest.part, latest.begin, latest.extent))
            entry.is_done = batch is None
            if batch is None:
                continue
            if spares_filter is None and len(batch.rows) > _SAMPLE_ROWS:
                spares_filter = self.filter_is_hint and self._keeps_most(batch.rows.slice(0, _SAMPLE_ROWS))
            table = self._finish(batch, entry, spares_filter=bool(spares_filter))
            if len(table):
                tables.append(table)
            rows += len(table)
            size += table.get_total_buffer_size() + sum(rejects.get_total_buffer_size() for rejects in batch.rejects)
            is_enough = size >= _BATCHES_PER_REPLY * context.batch_bytes or (self.limit and rows >= self.limit)
            if (is_enough or entry.too_large) and Bookmark(latest.part, batch.reach) > self.bookmark:
                bookmark = Bookmark(latest.part, batch.reach)
                _paused.put((self.token, bookmark), steps)
                break
        table = _joined(tables, schema, rows).slice(0, self.limit)
        return WithRows(ScanReply(min(rows, self.limit or rows), list(news.values()), bookmark), table)

    def _keeps_most(self, rows: pa.Table) -> bool:
        return bool(self.filter and np.asarray(self.filter.keeps(rows)).mean() >= _MOST_ROWS)

    def _finish(self, batch: Batch, news: PartNews, *, spares_filter: bool) -> pa.Table:
        if batch.rejects:
            news.rejects.append(batch.sorted_rejects())
        if spares_filter and not oversized_row(batch.rows, self.buffer_size):  # the filter may drop such a row
            return batch.rows.select(range(len(self.output)))
        if self.filter and len(batch.rows):
            keeps = np.asarray(self.filter.keeps(batch.rows))
            batch.rows = batch.rows.select(range(len(self.output)))
            if not keeps.all():
                batch.remove(~keeps)
        if found := oversized_row(batch.rows, self.buffer_size):
            news.too_large = int(batch.seqs[found[0]]), found[1]
        return batch.rows

    @property
    def _columns(self) -> tuple[Column, ...]:
        return tuple(dict.fromkeys((*self.output, *(self.filter.columns if self.filter else ()))))

    def _steps(self, context: Context) -> Generator[_Step, None, None]:
        in_file = as_exported(self._columns, self.table)
        read_spec = ReadSpec(
            in_file, self.parse_options, batch_bytes=context.batch_bytes, filter=self.filter, trusted=self.trusted
        )
        left = self.parts[self.bookmark.part :]
        contents = opened_in_turn(context, (part.file for part in left))
        for number, (part, content) in enumerate(zip(left, contents, strict=True), self.bookmark.part):
            sent = self.bookmark.records if number == self.bookmark.part else 0
            has_begun = bool(sent)
            try:
                for step in self._steps_of(
                    context, number, content, replace(read_spec, nested_fields=part.nested_fields), sent
                ):
                    has_begun = has_begun or step[1] is not None
                    yield step
            except (Error, OSError):
                if has_begun or not part.is_cleaned_away(context.storage):
                    raise

    def _steps_of(
        self, context: Context, number: int, content: StoredContent, read_spec: ReadSpec, sent: int
    ) -> Iterator[_Step]:
        """Those of one part, but for its first records, which have been sent."""
        part, columns = self.parts[number], self._columns
        rows = table_file_rows(context, self.table, content, part.partition, read_spec, part.piece, part.marks)
        settled_by = part.settled_by.read(context.storage) if part.settled_by and SETTLED_BY in columns else None
        for batch in rows:
            if read_spec.columns != columns:
                batch.rows = with_times(batch.rows, columns)
            if settled_by is not None:
                values = settled_by.take(batch.seqs).dictionary_decode()
                batch.rows = batch.rows.set_column(columns.index(SETTLED_BY), SETTLED_BY.name, values)
            if sent:
                batch.remove(batch.seqs < sent)
                later = (rejects.filter(pc.greater_equal(rejects["seq"], sent)) for rejects in batch.rejects)
                batch.rejects = [rejects for rejects in later if len(rejects)]
            yield PartNews(number, rows.source.begin, rows.extent), batch
        yield PartNews(number, rows.source.begin, rows.extent), None


def _joined(tables: list[pa.Table], schema: pa.Schema, rows: int) -> pa.Table:
    if not len(schema):  # a table without columns loses its length on the way
        return pa.table([pa.nulls(rows)], names=["_"])
    if not tables:
        return schema.empty_table()
    return pa.concat_tables([pa.Table.from_arrays(table.columns, schema=schema) for table in tables])


_paused = SharedCache[tuple[str, Bookmark], Generator[_Step, None, None]](size=4, seconds=30)
forget_dropped_scans = _paused.expire
atexit.register(_paused.clear)  # later, the readers would end without the modules that they need
