"""A folder of numbered files that feeds the table `t`. File N.csv holds the one row N."""

from pathlib import Path

from bulkfence.ledger.catalog import Catalog
from bulkfence.targets import open_target


class Feed:
    def __init__(self, db, write):
        self.db, self._write = db, write
        self.folder = write("drop/.keep", "").parent

    @property
    def target(self):
        return open_target(self.db._home, Catalog(self.db._home).get("t"))

    def deliver(self, number):
        return self._write(f"drop/{number}.csv", f"id\n{number}\n")

    def deliver_and_load(self, *numbers):
        """One load, and so one version of the table, for each."""
        for number in numbers:
            self.deliver(number)
            assert self.load() == [number]

    def load(self, **options):
        """The numbers of the files that a load of the folder takes."""
        report = self.db.load(self.folder, into="t", **options)
        return sorted(int(Path(file.source).stem) for file in report.files if file.state == "loaded")

    def known(self):
        """The numbers of the files that the table's history has."""
        return sorted(int(Path(record.file.url).stem) for record in self.target.snapshot().history().files())

    def rows(self):
        return self.db.sql("SELECT id FROM t ORDER BY id")["id"].to_pylist()
