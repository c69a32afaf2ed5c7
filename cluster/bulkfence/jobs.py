"""Runs a job: makes its table if that is new, and loads it once or, with `every`, again and again.

This stands above `sql`, which makes the table, and above `load`. Both are imported only when they are needed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from bulkfence.errors import Refused
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.ledger.plans import Setbacks
from bulkfence.ledger.reports import Report
from bulkfence.load.job.given import given_files
from bulkfence.load.job.sources import Listing, read_text
from bulkfence.load.run.watch import Watch
from bulkfence.load.unfinished import Markers
from bulkfence.storage.at_once import begin
from bulkfence.tables.lineage import require_lineage

if TYPE_CHECKING:
    from bulkfence.engines.client import Pool
    from bulkfence.load.job.job_file import Job
    from bulkfence.sql.infer import InferredTable
    from bulkfence.tables.definition import Table


class JobRunner:
    def __init__(
        self, home: Home, pool: Callable[[], Pool], attached_pool: Callable[[], Pool | None], watch: Watch
    ) -> None:
        """`pool` starts the engines if need be, and `attached_pool` does not."""
        self._home, self._pool, self._attached_pool, self._watch = home, pool, attached_pool, watch

    def run(self, job: Job, data: Sequence[Any]) -> Report:
        """`data` has the DataFrames and Arrow streams among its sources."""
        if job.every is not None:
            return self._feed(job)
        if data:
            job = self._for_data(job, data)
        stored = begin(self._home.url, functools.partial(Catalog(self._home).find, job.into))
        with given_files(self._home, job, data) as (job, files):
            return self._load_once(job, files, stored=stored())

    def _for_data(self, job: Job, data: Sequence[Any]) -> Job:
        """Finds what is wrong with the options before a stream is used up, and notes a replace by the table's own rows."""
        from bulkfence.load.job.streams import rows_read_by

        table = Catalog(self._home).find(job.into) if job.spec().mode == "replace" else None
        return job.derived_from(rows_read_by(self._home, table, data)) if table else job

    def _load_once(
        self, job: Job, files: Callable[[], Listing], *, setbacks: Setbacks | None = None, stored: Table | None = None
    ) -> Report:
        """`stored` is the table's definition, if it was found while the sources were listed."""
        home = Home(self._home.url, self._home.storage, drafts=[]) if job.dry_run else self._home
        stored = stored or Catalog(home).find(job.into)
        ddl, obstacles = (None if stored else self._create_for(home, job, files)) or (None, {})
        if job.infer and not (stored or ddl):  # the table has to wait for a file to go by
            return Report("", job.into, "skipped", "", datetime.now(UTC))
        if ddl and job.dry_run:
            return Report("", job.into, "checked", "", datetime.now(UTC), ddl=ddl, text_columns=obstacles)
        markers = Markers(home)
        from bulkfence.targets.announcements import up_to_date

        table = up_to_date(home, stored or Catalog(home).get(job.into))
        if job.lineage:
            require_lineage(table)
        from bulkfence.load.run.heartbeat import run_and_publish
        from bulkfence.load.submit import Loader

        loader = Loader(home, self._pool, self._watch, setbacks)
        report = run_and_publish(lambda: loader.load(table, files, job, markers), table.name, self._attached_pool)
        return replace(report, ddl=ddl, text_columns=obstacles | report.text_columns)

    def _feed(self, job: Job) -> Report:
        from bulkfence.load.every import Feed

        def load(listing: Listing, setbacks: Setbacks) -> Report:
            return self._load_once(job, lambda: listing, setbacks=setbacks)

        return Feed(self._home, job, self._watch, load).run(self._pool())

    def _create_for(self, home: Home, job: Job, files: Callable[[], Listing]) -> InferredTable | None:
        """Create a load's table, if its options say how. Returns it if it was inferred."""
        if job.ddl and job.infer:
            raise Refused("Give --ddl or --infer, not both.")
        if job.ddl:
            from bulkfence.sql.run import create_from_file

            create_from_file(home, self._pool, job.into, read_text(job.ddl), job.ddl)
        if job.infer:
            from bulkfence.sql.infer import infer_table

            self._watch.phase = "inferring the table"
            return infer_table(home, self._pool, job, files())
        return None
