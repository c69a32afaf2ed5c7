"""Changing the limits under which keys are judged, and counting the work. Only for tests that need no cluster."""

import threading
from collections import Counter
from dataclasses import dataclass, field

from bulkfence import liveness
from bulkfence.load.strategies import keyed
from bulkfence.tables import filters
from bulkfence.work.keys import decide
from bulkfence.work.keys.decide import DecideBucket
from bulkfence.work.read.stored_rows import StoredRows


def divide_keys(monkeypatch, *, bucket_bytes, pass_bytes):
    """Make buckets and passes this small. Returns a count, by bucket, of the passes that had records."""
    passes, read = Counter(), DecideBucket._records

    def counting_read(bucket, *arguments):
        records = read(bucket, *arguments)
        if len(records):
            passes[bucket.number] += 1
        return records

    monkeypatch.setattr(keyed, "bucket_bytes", lambda *_: bucket_bytes)
    monkeypatch.setattr(decide, "bucket_bytes", lambda *_: pass_bytes)
    monkeypatch.setattr(DecideBucket, "_records", counting_read)
    return passes


@dataclass
class Work:
    queries: int = 0
    rows: int = 0
    """That DuckDB was given, in all queries together."""
    stepped: list[int] = field(default_factory=lambda: [0])
    """The rows that recursive queries were given, between each heartbeat and the next."""
    files_read: int = 0

    def clear(self):
        self.__init__()


def count_work(monkeypatch):
    work, read = Work(), StoredRows.read

    class CountingConnection:
        def __init__(self, connection):
            self._connection, self._rows = connection, 0
            self.unregister = self._connection.unregister

        def register(self, name, stream):
            self._rows += len(stream._rows)
            self._connection.register(name, stream)

        def sql(self, text):
            rows, self._rows = self._rows, 0
            if rows:  # a program is compiled with queries of empty tables
                work.queries, work.rows = work.queries + 1, work.rows + rows
            if "RECURSIVE" in text:
                work.stepped[-1] += rows
            return self._connection.sql(text)

    class CountingThread(threading.local):
        def __setattr__(self, name, connection):
            super().__setattr__(name, CountingConnection(connection))

    def counting_read(*arguments, **options):
        work.files_read += 1
        return read(*arguments, **options)

    monkeypatch.setattr(filters, "_thread", CountingThread())
    monkeypatch.setattr(StoredRows, "read", counting_read)
    monkeypatch.setattr(liveness, "beat", lambda: work.stepped.append(0))
    return work
