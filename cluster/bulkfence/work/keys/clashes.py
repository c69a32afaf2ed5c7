"""The request that makes sure an undo brings back no row whose key a later one has taken."""

from dataclasses import dataclass

import numpy as np

from bulkfence.errors import Refused
from bulkfence.work.keys.stored_keys import are_among, distinct_keys, key_in_words
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.request import Context


@dataclass(frozen=True)
class FindClash:
    restored: StoredRows
    key: tuple[str, ...]
    later: StoredRows

    def describe(self) -> str:
        return f"checking the keys of table {self.restored.table.name}"

    def run(self, context: Context) -> None:
        for rows in distinct_keys(context, self.restored, self.key):
            for clash in np.flatnonzero(are_among(context, rows, self.later, self.key))[:1]:
                raise Refused(
                    f"The row with {key_in_words(rows, clash)} cannot come back, since a later row has its key. "
                    "Undo the later load first, or DELETE that row."
                )
