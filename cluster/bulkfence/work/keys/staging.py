"""The first read of a keyed load: its keys or fields are put on shards by the hash of the key."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bulkfence.dml.compiled import CompiledDml
from bulkfence.dml.names import ORDINAL, key_name
from bulkfence.ledger.work_documents import Segment
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.definition import Table, constrained_columns
from bulkfence.tables.filters import query
from bulkfence.work.hashing import has_no_null, hashes_of, keys_of
from bulkfence.work.keys.checker import needs_single_bucket
from bulkfence.work.request import Context
from bulkfence.work.staging import Staging, schema_of_fields
from bulkfence.work.write.data_files import up_to

SHARDS = 64
_BATCHES_PER_FILE = 2


@dataclass(frozen=True)
class KeyedStaging(Staging):
    """Puts the records that can bear on each other on the same shard, so that engines can decide shards apart."""

    table: Table
    dml: CompiledDml | None
    """The statements whose fields are staged. Plain inserts have none, and only their keys are staged."""

    @property
    def needed(self) -> list[str]:
        return [field.name for field in self.dml.fields] if self.dml else constrained_columns(self.table)

    @functools.cached_property
    def schema(self) -> pa.Schema:
        if self.dml:
            return schema_of_fields(self.dml.fields, self.dml.extras)
        keys = [(name, arrow_type(self.table.column(name).type)) for name in self.needed]
        return pa.schema([*keys, (ORDINAL, pa.int64())])

    @property
    def takes_compact(self) -> bool:
        return not (self.dml and self.dml.fields)

    @property
    def is_divisible(self) -> bool:
        """Whether shards can be decided apart."""
        return not needs_single_bucket(self.table) and (self.dml is None or len(self.dml.routes) == 1)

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
        """Write staged records to work files. Each segment's slot is its shard."""
        segments, rest = [], iter(tables)
        while held := list(up_to(rest, _BATCHES_PER_FILE * context.batch_bytes)):
            rows = pa.concat_tables(held)
            shards = self.hashes(rows) & (SHARDS - 1) if self.is_divisible else np.zeros(len(rows), np.int64)
            segments += self.folder.write(context.storage, rows, shards)
        return segments
