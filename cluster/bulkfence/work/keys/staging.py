"""The first read of a keyed load: its keys or fields are put on shards by the hash of the key."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bulkfence.dml.compiled import CompiledDml
from bulkfence.dml.names import ORDINAL, SOURCE, SOURCE_FILE, field_name, key_name
from bulkfence.formats.batch import Batch
from bulkfence.ledger.records import Segment
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.definition import Column, Table, constrained_columns
from bulkfence.tables.filters import query
from bulkfence.work.hashing import has_no_null, hashes_of, keys_of
from bulkfence.work.keys.checker import needs_single_bucket
from bulkfence.work.request import Context
from bulkfence.work.work_files import WorkFolder
from bulkfence.work.write.data_files import up_to

SHARDS = 64
_BATCHES_PER_FILE = 2


@dataclass(frozen=True)
class Staging:
    """What a load stages of each record, and where."""

    table: Table
    folder: WorkFolder
    fields: tuple[Column, ...] | None = None
    """None for plain inserts, of which only the keys are staged."""
    extras: tuple[str, ...] = ()
    dml: CompiledDml | None = None

    @property
    def needed(self) -> list[str]:
        """The names of the fields that are staged."""
        return constrained_columns(self.table) if self.fields is None else [field.name for field in self.fields]

    @functools.cached_property
    def schema(self) -> pa.Schema:
        if self.fields is None:
            columns = [(name, arrow_type(self.table.column(name).type)) for name in self.needed]
            return pa.schema([*columns, (ORDINAL, pa.int64())])
        fields = [(field_name(index), arrow_type(field.type)) for index, field in enumerate(self.fields)]
        extras = [(name, pa.int32() if name == SOURCE else pa.string()) for name in self.extras]
        return pa.schema([*fields, *extras, (ORDINAL, pa.int64())])

    @property
    def is_divisible(self) -> bool:
        """Whether shards can be decided apart."""
        return not needs_single_bucket(self.table) and (self.dml is None or len(self.dml.routes) == 1)

    def staged(self, batch: Batch, before: int, source: int, url: str) -> pa.Table:
        """What is staged of a batch. `before` is how many records of the split precede its piece."""
        constants = {SOURCE: pa.scalar(source, pa.int32()), SOURCE_FILE: pa.scalar(url)}
        columns = [
            *(pa.repeat(constants[name], len(batch.seqs)) for name in self.extras),
            pa.array(batch.seqs + before),
        ]
        return pa.table([*batch.rows.select(self.needed).columns, *columns], self.schema.names).cast(self.schema)

    def hashes(self, rows: pa.Table) -> np.ndarray:
        """A hash for each staged record, which is the same for records that can bear on each other."""
        table = self.table
        if self.dml and table.primary_key:
            routed = query(self.dml.routes[0], input=rows)
            keys = keys_of(routed, [key_name(index) for index in range(len(table.primary_key))])
            # DuckDB leaves stray bytes under a NULL, whose hash would differ from one pass to the next.
            return np.where(has_no_null(keys), hashes_of(keys), rows[ORDINAL].to_numpy())
        if self.dml and table.keys:  # its one key is known only once the statements have run
            return np.zeros(len(rows), np.int64)
        return hashes_of(keys_of(rows, table.keys[0] if table.keys else [ORDINAL]))

    def write(self, context: Context, tables: Iterable[pa.Table]) -> list[Segment]:
        """Write staged records to work files. Each segment's key is its shard."""
        segments, rest = [], iter(tables)
        while held := list(up_to(rest, _BATCHES_PER_FILE * context.batch_bytes)):
            rows = pa.concat_tables(held)
            shards = self.hashes(rows) & (SHARDS - 1) if self.is_divisible else np.zeros(len(rows), np.int64)
            segments += self.folder.write(context.storage, rows, shards)
        return segments
