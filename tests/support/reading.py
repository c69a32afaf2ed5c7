"""Reading a file as a load's engines do, split by split, but in this process."""

import random
from dataclasses import dataclass

import pyarrow as pa

from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.source import BATCH_BYTES
from bulkfence.ledger.records import PieceResult, RecoveryPoint, Waits
from bulkfence.load.job.options import ReadOptions
from bulkfence.load.plan.chain import Chain
from bulkfence.sql.create import draft_of, table_from
from bulkfence.storage import Storage
from bulkfence.tables.arrow import arrow_schema, constant
from bulkfence.tables.faults import Fault
from bulkfence.tables.parsing import split_statements
from bulkfence.work.read.inspect_sources import InspectSources
from bulkfence.work.read.piece_rows import PieceRows
from bulkfence.work.rejects.publish_rejects import rebased
from bulkfence.work.request import Context


@dataclass
class ParseOptions:
    table: pa.Table
    rejects: list[dict]
    source: object
    extents: list
    attempts: int

    @property
    def rows(self):
        return list(zip(*(column.to_pylist() for column in self.table.columns), strict=True))

    @property
    def faults(self):
        return [(reject["seq"], Fault(reject["fault"]).name) for reject in self.rejects]


def read(path, columns, split_size=1 << 30, batch_bytes=BATCH_BYTES, seed=0, compact=True, **options):
    """Up to three splits are in flight, and they finish in random order."""
    table = table_from(draft_of(split_statements(f"CREATE TABLE t ({columns})")[0].parse()))
    storage, parse_options, order = Storage(), ReadOptions(**options).parse_options(), random.Random(seed)
    file = storage.at(str(path)).stat(str(path))
    source = InspectSources([(file, None)], table.columns, parse_options).run(Context(storage))[0].source
    read_spec = ReadSpec(table.columns, parse_options, compact, batch_bytes, checksums=True)
    nulls = {column.name: constant(None, column.type) for column in table.columns}
    chain, running, outputs = Chain([source], split_size, 1), [], {}
    while not chain.is_whole:
        while len(running) < 3 and (split := chain.take()):
            running.append(split)
        split = running.pop(order.randrange(len(running)))
        rows = PieceRows(StoredContent(storage, source.file), source, split.pieces[0][1], read_spec, nulls, ())
        batches = [(batch.rows, batch.sorted_rejects()) for batch in rows]
        outputs[split.index, rows.extent.start] = batches
        chain.add(RecoveryPoint(split.index, 0, (PieceResult(0, rows.extent),), (), (), Waits()))
    schema = arrow_schema(table.columns)
    tables, rejects, extents = [schema.empty_table()], [], []
    for point, bases in chain.points():
        extents.append(point.pieces[0].extent)
        for good, bad in outputs[point.index, extents[-1].start]:
            tables.append(good.cast(schema))
            rejects += rebased(bad, bases[0]).to_pylist()
    result = pa.concat_tables(tables)
    result.validate(full=True)
    return ParseOptions(result, rejects, source, extents, len(outputs))
