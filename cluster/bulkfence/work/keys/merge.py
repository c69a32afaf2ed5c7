"""The requests that merge a table's data files, and that find those which cannot be merged."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from bulkfence import liveness
from bulkfence.errors import DataMismatch, Refused
from bulkfence.ledger.work_documents import Decision
from bulkfence.work.keys.rewrite import require_whole_rows, whole_rows
from bulkfence.work.read.stored_rows import StoredRows
from bulkfence.work.request import Context, and_later_files
from bulkfence.work.write.data_files import SMALL_BYTES, Destination


@dataclass(frozen=True)
class ScreenFiles:
    """Finds the files that cannot be written anew without loss."""

    stored: StoredRows

    def describe(self) -> str:
        return f"looking at {self.stored.files[0].file.url}{and_later_files(len(self.stored.files))}"

    def run(self, context: Context) -> dict[str, str]:
        """By URL, what is wrong with each."""
        table, obstacles = self.stored.table, {}
        for index, rows in self.stored.in_turn(context, whole=table.is_external):
            stored = rows.files[index]
            try:
                if stored.file.member:
                    raise Refused(f"{stored.file.url} is inside an archive. Unpack it first.")
                require_whole_rows(context, rows, index)
                if stored.marks and stored.marks.count is None:  # they may be of a kind that cannot be applied
                    stored.marks.positions(context.storage)
                if table.is_external:  # where any record may be bad, or have a field of its own
                    for _ in whole_rows(context, rows, index, compact=True):
                        pass
            except (Refused, DataMismatch) as error:
                obstacles[stored.file.url] = context.storage.redact(error.message)
            liveness.beat()
        return obstacles


@dataclass(frozen=True)
class MergeFiles:
    """Writes the live rows of some files anew. It holds a few batches at a time, however many files there are."""

    name: str
    stored: StoredRows
    destination: Destination
    is_one_partition: bool = True
    """If so, the rows go into one file and keep their order."""

    def describe(self) -> str:
        return f"merging {self.stored.files[0].file.url}{and_later_files(len(self.stored.files))}"

    def run(self, context: Context) -> Decision:
        destination, rows_read = self.destination, [0] * len(self.stored.files)

        def rows() -> Iterator[pa.Table]:
            for index, stored in self.stored.in_turn(context, whole=True):
                # A dictionary for each small file costs more than it saves the writer.
                compact = destination.writer.takes_compact and stored.files[index].file.size > SMALL_BYTES
                for batch in whole_rows(context, stored, index, compact=compact):
                    rows_read[index] += len(batch.rows)
                    yield batch.rows
                liveness.beat()

        write = destination.write_as_one if self.is_one_partition else destination.write
        written = tuple(write(context, rows(), self.name))
        return Decision(data_files=written, drops_file=True, rows_read=tuple(rows_read))
