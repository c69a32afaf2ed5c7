"""What a first read writes of each record, for a later step to decide on."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from bulkfence.dml.names import ORDINAL, SOURCE, SOURCE_FILE, field_name
from bulkfence.formats.batch import Batch
from bulkfence.ledger.work_documents import Segment
from bulkfence.tables.arrow import arrow_type
from bulkfence.tables.definition import Column
from bulkfence.work.request import Context
from bulkfence.work.work_files import WorkFolder


@dataclass(frozen=True)
class Staging(ABC):
    """What a load stages of each record that is no reject so far, and where. It is sent to the engines.

    A database takes an `OrderedStaging`, and a keyed load into files has the `KeyedStaging` of work/keys/staging.py.
    """

    folder: WorkFolder

    @property
    @abstractmethod
    def needed(self) -> list[str]:
        """The names of the fields that are staged."""

    @property
    @abstractmethod
    def schema(self) -> pa.Schema:
        """A column for each of `needed`, then SOURCE or SOURCE_FILE if they are wanted, and last the ORDINAL.

        A staged ordinal counts within its split, since an engine cannot know how many records the earlier splits have.
        """

    @property
    @abstractmethod
    def takes_compact(self) -> bool:
        """Whether a reader may give columns in their compact types."""

    @abstractmethod
    def write(self, context: Context, tables: Iterable[pa.Table]) -> list[Segment]:
        """Write a split's `rows_to_stage` to work files."""

    def rows_to_stage(self, batch: Batch, before: int, source: int, url: str) -> pa.Table:
        """What is staged of a batch. `before` is how many records of the split precede its piece."""
        needed, names = self.needed, self.schema.names
        constants = {SOURCE: pa.scalar(source, pa.int32()), SOURCE_FILE: pa.scalar(url)}
        extras = [pa.repeat(constants[name], len(batch.seqs)) for name in names[len(needed) : -1]]
        columns = [*batch.rows.select(needed).columns, *extras, pa.array(batch.seqs + before)]
        return pa.table(columns, names).cast(self.schema)


@dataclass(frozen=True)
class OrderedStaging(Staging):
    """Stages fields in the order of their records, in one shard. A database can use it as it is.

    To have the engines also encode the records for the server, override `encoded` and `encoded_schema`.
    """

    fields: tuple[Column, ...]
    extras: tuple[str, ...] = ()
    """SOURCE, SOURCE_FILE or both."""

    @property
    def needed(self) -> list[str]:
        return [field.name for field in self.fields]

    @functools.cached_property
    def schema(self) -> pa.Schema:
        return schema_of_fields(self.fields, self.extras)

    @property
    def takes_compact(self) -> bool:
        return not self.fields

    @property
    def encoded_schema(self) -> pa.Schema:
        """That of the batches in the work files. It has to include the ORDINAL."""
        return self.schema

    def encoded(self, rows: pa.Table) -> Iterable[pa.RecordBatch]:
        """The batches that the work files get for these rows."""
        batches: list[pa.RecordBatch] = rows.to_batches()
        return batches

    def write(self, context: Context, tables: Iterable[pa.Table]) -> list[Segment]:
        segments = []
        for rows in tables:
            segments += self.folder.write_batches(context.storage, ((0, batch) for batch in self.encoded(rows)))
        return segments


def schema_of_fields(fields: Sequence[Column], extras: Sequence[str]) -> pa.Schema:
    """Staged fields are named by their places: field_0, field_1 and so on."""
    numbered = [(field_name(index), arrow_type(field.type)) for index, field in enumerate(fields)]
    typed_extras = [(name, pa.int32() if name == SOURCE else pa.string()) for name in extras]
    return pa.schema([*numbered, *typed_extras, (ORDINAL, pa.int64())])
