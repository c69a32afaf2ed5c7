"""Writes the rows that splits have spilled, so that a partition gets one file from all of them."""

from dataclasses import dataclass

import pyarrow as pa

from bulkfence.ledger.work_documents import Decision, Segment
from bulkfence.tables.arrow import arrow_schema
from bulkfence.work.request import Context
from bulkfence.work.write.data_files import Destination


@dataclass(frozen=True)
class RegroupSpill:
    """The request that writes data files from some hash ranges of the spill."""

    number: int
    segments: list[Segment]
    destination: Destination

    def describe(self) -> str:
        return f"writing the partitions of {self.destination.table.name}"

    def run(self, context: Context) -> Decision:
        batches = self.destination.spill.read(
            context.storage, self.segments, arrow_schema(self.destination.table.columns)
        )
        tables = (pa.Table.from_batches([batch]) for batch in batches)
        return Decision(data_files=tuple(self.destination.write(context, tables, f"spill-{self.number:03}")))
