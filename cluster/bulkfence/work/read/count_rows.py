"""Counts the rows of a table's files by reading them."""

from dataclasses import dataclass

from bulkfence.errors import Error
from bulkfence.formats.batch import ReadSpec
from bulkfence.tables.definition import Table
from bulkfence.work.read.blame import blaming
from bulkfence.work.read.stored_rows import opened_in_turn, table_file_rows
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.request import Context, and_later_files


@dataclass(frozen=True)
class CountRows:
    """The request for the number of rows in files that are about to leave their table.

    A damaged file counts as far as it can be read, since a replace is how such a table is mended.
    """

    table: Table
    files: list[TableFile]

    def describe(self) -> str:
        return f"counting the rows of {self.files[0].file.url}{and_later_files(len(self.files))}"

    def run(self, context: Context) -> int:
        table, count = self.table, 0
        read_spec = ReadSpec((), table.parse_options, batch_bytes=context.batch_bytes)
        contents = opened_in_turn(context, (stored.file for stored in self.files))
        for stored, content in zip(self.files, contents, strict=True):
            try:
                with blaming(stored.file.url, "counting the rows of"):
                    for batch in table_file_rows(
                        context, table, content, stored.partition, read_spec, marks=stored.marks
                    ):
                        count += len(batch.seqs)
            except Error as error:
                if error.source is None:
                    raise
        return count
