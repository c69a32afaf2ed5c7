"""The request that makes sure a replace leaves no row of another table without its parent."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bulkfence.errors import DataMismatch
from bulkfence.tables.definition import Reference
from bulkfence.work.hashing import keys_of
from bulkfence.work.keys.numbering import Numbering
from bulkfence.work.keys.search import matching
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.request import Context
from bulkfence.work.write.data_files import up_to


@dataclass(frozen=True)
class FindOrphan:
    """After a replace: raises if a row of the child refers to a key that the parent would no longer have."""

    child: StoredRows
    reference: Reference
    parent: StoredRows

    def describe(self) -> str:
        return f"checking the references of table {self.child.table.name}"

    def run(self, context: Context) -> None:
        columns, key = self.reference.columns, self.reference.key
        batches = (
            batch for index in range(len(self.child.files)) for batch in self.child.read(context, index, columns)
        )
        distinct = (
            batch.rows.drop_null().group_by(list(columns), use_threads=False).aggregate([]) for batch in batches
        )
        while held := list(up_to(distinct, 4 * context.batch_bytes)):
            rows = pa.concat_tables(held)
            needed = keys_of(rows, columns)
            present = Numbering()
            for _, batch in matching(context, self.parent, key, needed):
                present.add(keys_of(batch.rows, key))
            for orphan in np.flatnonzero(present.find(needed) < 0)[:1]:
                values = ", ".join(f"{name} = {rows[name][orphan].as_py()}" for name in columns)
                raise DataMismatch(
                    f"The replace would leave a row of {self.child.table.name} with no parent for {values}."
                )
