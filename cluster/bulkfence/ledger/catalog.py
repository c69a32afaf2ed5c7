"""Table definitions."""

from collections.abc import Callable
from contextlib import suppress

from bulkfence.errors import Refused, did_you_mean
from bulkfence.ledger import codec
from bulkfence.ledger.home import Home, slug
from bulkfence.storage import FileInfo, Store, is_local
from bulkfence.tables.definition import Reference, Table

_listed: dict[str, tuple[Store, FileInfo, Table]] = {}
"""By URL, the definitions on S3 that this process has read from a listing. Each keyed load goes through all of them."""


class Catalog:
    def __init__(self, home: Home) -> None:
        self._home, self._folder = home, f"{home.url}/catalog"

    def find(self, name: str) -> Table | None:
        drafts = (table for table in self._home.drafts or () if table.name.lower() == name.lower())
        return next(drafts, None) or self._read(self._url(name))

    def get(self, name: str) -> Table:
        if table := self.find(name):
            return table
        advice = did_you_mean(name, (table.name for table in self.tables()))
        advice = advice or "To make it, load with --infer or --ddl FILE. If it is in another home, pass --home."
        raise Refused(f"There is no table {name} in {self._home.url}. {advice}")

    def tables(self) -> list[Table]:
        store = self._home.store
        if is_local(self._folder):
            stored = [self._read(f"{self._folder}/{name}") for name in store.names(self._folder)]
        else:
            files = (file for file in store.walk(self._folder) if file.url.rpartition("/")[0] == self._folder)
            stored = self._home.read_all(self._read_listed, files)
        return sorted([*filter(None, stored), *(self._home.drafts or ())], key=lambda table: table.name.lower())

    def referring_to(self, table: Table) -> list[tuple[Table, Reference]]:
        """Every foreign key that names the table, its own included."""
        if not table.keys:
            return []
        return [(child, key) for child in self.tables() for key in child.references if key.table == table.name]

    def add(self, table: Table) -> bool:
        if self._home.drafts is not None:
            self._home.drafts.append(table)
            return True
        return self._home.store.create(self._url(table.name), codec.encode(table))

    def update(self, table: Table, change: Callable[[Table], Table | None]) -> None:
        """Apply a change to the definition as it is now; None removes it. It is applied again if another gets in first."""
        store, url = self._home.store, self._url(table.name)
        while True:
            try:
                stored = store.read(url)
                current = codec.decode(stored, url, Table)
            except FileNotFoundError:
                current = None
            if current is None or current.identity != table.identity:
                raise Refused(f"Table {table.name} has just been dropped. Create it again first.")
            changed = change(current)
            if store.swap(url, stored, codec.encode(changed) if changed else None):
                return

    def remove(self, table: Table) -> None:
        self.update(table, lambda _: None)

    def location(self, table: Table) -> str:
        return table.location or f"{self._home.url}/tables/{slug(table.name)}-{table.identity}"

    def _url(self, name: str) -> str:
        return f"{self._folder}/{slug(name)}.json"

    def _read(self, url: str) -> Table | None:
        try:
            return codec.load(self._home.store, url, Table)
        except FileNotFoundError:
            return None

    def _read_listed(self, file: FileInfo) -> Table | None:
        """An object is read again only if the listing shows another ETag. A disk's stamps are too coarse for that."""
        store = self._home.store
        if (known := _listed.get(file.url)) and known[:2] == (store, file):
            return known[2]
        with suppress(OSError):  # it may have been dropped, or have shrunk
            if file.size and (data := store.begin_read(file, 0, file.size)()):
                table = codec.decode(bytes(data), file.url, Table)
                _listed[file.url] = store, file, table
                return table
        return self._read(file.url)
