"""A table of files that only a dry run has."""

from bulkfence.ledger.home import Home
from bulkfence.storage import FileInfo
from bulkfence.tables.definition import Table
from bulkfence.targets.folder.target import FolderTarget


class DraftTarget(FolderTarget):
    """Whatever kind it would have been, it behaves as an empty folder, and nothing at its location is looked at."""

    def __init__(self, home: Home, table: Table) -> None:
        super().__init__(home, table)
        self.store, self.own_folder = home.store, f"{home.url}/tables/draft-{table.identity}"

    def list_files(self) -> list[FileInfo]:
        return []
