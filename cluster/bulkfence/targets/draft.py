"""A table of files that only a dry run has. It is empty, and nothing is ever written to it."""

from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.history import History
from bulkfence.ledger.home import Home
from bulkfence.tables.definition import Table
from bulkfence.work.read.table_file import TableFile
from bulkfence.work.write.file_writers import HiveStyleWriter


class DraftTarget:
    version = 0

    def __init__(self, home: Home, table: Table) -> None:
        self._home, self._table, self.location = home, table, Catalog(home).location(table)

    def writer(self) -> HiveStyleWriter:
        return HiveStyleWriter(self._table)

    def require_writable(self) -> None:
        """A dry run writes nothing."""

    def data_folder(self, generation: str) -> str:
        return f"{self._home.url}/tables/draft-{generation}"

    def snapshot(self) -> "DraftTarget":
        return self

    def history(self) -> History:
        return History(self._home.store, "", None)

    def files(self) -> list[TableFile]:
        return []
