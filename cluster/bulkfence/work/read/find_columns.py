"""Finds the columns that files hold."""

from dataclasses import dataclass

import pyarrow as pa

from bulkfence.errors import Refused
from bulkfence.formats.io.stored_bytes import StoredContent
from bulkfence.formats.io.streams import open_content
from bulkfence.formats.registry import encoding_of, format_name, format_of
from bulkfence.storage import FileInfo
from bulkfence.tables.evidence import Evidence
from bulkfence.tables.parse_options import FORMATS, SELF_DESCRIBING, ParseOptions
from bulkfence.work.request import Context


@dataclass(frozen=True)
class FindColumns:
    files: list[FileInfo]
    parse_options: ParseOptions

    def describe(self) -> str:
        return f"reading the columns of {self.files[0].url}" + " and the files after it" * (len(self.files) > 1)

    def run(self, context: Context) -> list[pa.Schema | dict[str, Evidence]]:
        found: list[pa.Schema | dict[str, Evidence]] = []
        for file in self.files:
            name = format_name(file.url, self.parse_options)
            if name not in FORMATS:
                raise Refused(f"A SerDe such as {name} is told its columns, so the table needs a column list.")
            with open_content(
                StoredContent(context.storage, file), encoding=encoding_of(file.url, self.parse_options)
            ) as content:
                if name in SELF_DESCRIBING:
                    found.append(format_of(name).schema(content, file).remove_metadata())
                else:
                    found.append(format_of(name).examine(content, file, self.parse_options))
        return found
