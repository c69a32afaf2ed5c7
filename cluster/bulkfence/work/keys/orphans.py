"""The request that makes sure a replace or an undo leaves no row of another table without its parent."""

from dataclasses import dataclass

import numpy as np

from bulkfence.errors import RowsInUse
from bulkfence.tables.definition import Reference
from bulkfence.work.keys.stored_keys import are_among, distinct_keys, key_in_words
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.request import Context


@dataclass(frozen=True)
class FindOrphan:
    """After a replace or an undo: raises if a row of the child refers to a key that the parent would no longer have."""

    child: StoredRows
    reference: Reference
    parent: StoredRows

    def describe(self) -> str:
        return f"checking the references of table {self.child.table.name}"

    def run(self, context: Context) -> None:
        columns, key = self.reference.columns, self.reference.key
        for rows in distinct_keys(context, self.child, columns):
            for orphan in np.flatnonzero(~are_among(context, rows, self.parent, key))[:1]:
                values = key_in_words(rows, orphan)
                raise RowsInUse(
                    f"The load would leave a row of {self.child.table.name} with no parent for {values}. "
                    "Keep that parent, or delete its children first."
                )
