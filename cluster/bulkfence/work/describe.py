"""Finds the columns that files hold."""

from dataclasses import dataclass

import pyarrow as pa

from bulkfence.errors import Refused
from bulkfence.formats.registry import format_name, format_of
from bulkfence.formats.streams import open_content
from bulkfence.storage import FileInfo
from bulkfence.tables.reading import SELF_DESCRIBING, Reading
from bulkfence.work.request import Context


@dataclass(frozen=True)
class ReadSchemas:
    files: list[FileInfo]
    reading: Reading

    def describe(self) -> str:
        return f"reading the columns of {self.files[0].url}" + " and the files after it" * (len(self.files) > 1)

    def run(self, context: Context) -> list[pa.Schema]:
        schemas = []
        for file in self.files:
            name = format_name(file.url, self.reading)
            if name not in SELF_DESCRIBING:
                raise Refused(f"{file.url} does not say what its columns are. Give the table a column list.")
            with open_content(context.storage, file) as content:
                schemas.append(format_of(name).schema(content, file).remove_metadata())
        return schemas
