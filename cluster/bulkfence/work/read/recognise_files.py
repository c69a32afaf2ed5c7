"""Tells an external table's data files from other files that lie in its folder."""

from dataclasses import dataclass

from bulkfence.errors import AccessFailed
from bulkfence.formats.base import format_of_file, without_ending
from bulkfence.formats.batch import ReadSpec
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.io.streams import open_content
from bulkfence.formats.registry import encoding_of
from bulkfence.formats.source import Piece
from bulkfence.sizes import MIB
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Table
from bulkfence.work.request import Context


@dataclass(frozen=True)
class RecogniseFiles:
    table: Table
    files: list[FileInfo]

    def describe(self) -> str:
        return f"looking at the files of table {self.table.name}"

    def run(self, context: Context) -> list[str]:
        """The URLs of those that are not the table's."""
        return [file.url for file in self.files if not self._is_data(context, file)]

    def _is_data(self, context: Context, file: FileInfo) -> bool:
        """Whether a record near the file's start has the table's fields. Their values need not fit."""
        parse_options = self.table.parse_options
        format_ = format_of_file(file.url, parse_options)
        try:
            with open_content(StoredContent(context.storage, file), 0, encoding_of(file.url, parse_options)) as whole:
                content = without_ending(whole, file, parse_options)
                source = format_.detect_layout(content, file, self.table.stored_columns, parse_options)
                if source.layout.matches_nothing:
                    return False
                read_spec = ReadSpec((), parse_options, batch_bytes=MIB)
                first = next(format_.reader(content, source, Piece(source.begin.offset), read_spec).batches(), None)
                return first is None or len(first.seqs) > 0
        except MemoryError:
            raise
        except Exception as error:  # each library has its own for a file of another format
            if isinstance(error, OSError) and error.filename:
                raise AccessFailed(f"Cannot read {file.url}: {error.strerror}.") from error
            return False
