"""The Python client. Each command of the command line is one method here.

Ray, Arrow and DuckDB are imported by the methods that need them, so that the others start at once.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Self, TypeVar, Unpack, overload

from bulkfence.engines.cluster import local_cluster
from bulkfence.engines.runtime import runtime
from bulkfence.engines.settings import Settings
from bulkfence.errors import AccessFailed, Refused
from bulkfence.jobs import JobRunner
from bulkfence.kernels.cache import is_compiled
from bulkfence.keywords import LoadKeywords, SettingKeywords
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home, home_url
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.log import LogEntry, latest_log_entries, read_log, storage_failure
from bulkfence.ledger.reports import Cause, OpenRejects, Optimized, Report
from bulkfence.ledger.states import State
from bulkfence.load.job.given import split_sources
from bulkfence.load.job.sources import list_sources, read_text
from bulkfence.load.report import status
from bulkfence.load.run.watch import Watch
from bulkfence.storage import Storage, describe

if TYPE_CHECKING:
    import pyarrow as pa

    from bulkfence.engines.client import Pool
    from bulkfence.engines.messages import EngineInfo
    from bulkfence.load.retention.bin import Cleaned
    from bulkfence.load.submit import Loader
    from bulkfence.scan.scan import OnError, Scan

Location = str | os.PathLike[str]
Parameters = Sequence[object] | Mapping[str, object]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def connect(
    home: Location | None = None, *, address: str | None = None, **settings: Unpack[SettingKeywords]
) -> Database:
    """Open a home, which is the folder or s3:// URL that keeps tables and loads.

    The default is `BULKFENCE_HOME`, or else ./warehouse. Ray is found or started when a call first needs it, and
    `address` names a Ray head to use. `bulkfence.SettingKeywords` describes the other keywords.
    """
    return Database(
        Home(home_url(home), Storage()), address or os.environ.get("RAY_ADDRESS"), Settings.resolve(settings)
    )


def _reporting_storage_errors(method: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(method)
    def guarded(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        try:
            return method(*arguments, **keywords)
        except OSError as error:
            database = arguments[0]
            assert isinstance(database, Database)
            raise database._explain(error, method.__name__) from None

    return guarded


class Database:
    def __init__(self, home: Home, address: str | None, settings: Settings) -> None:
        self._home, self._address, self._settings = home, address, settings
        self._attached: Pool | None = None
        self._lock = threading.Lock()

    @property
    def home(self) -> str:
        return self._home.url

    def __repr__(self) -> str:
        return f"<Database {self.home}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """An embedded cluster ends with the last connection that uses it."""
        with self._lock:
            if self._attached:
                self._attached.close()
            runtime.release(self)
            self._attached = None

    @_reporting_storage_errors
    def sql(
        self, statements: str, parameters: Parameters | None = None, *, output: Location | None = None
    ) -> pa.Table | None:
        """Run statements, and return the last one's rows if it has any. With `output`, write them to that file.

        `parameters` is a list of values for `?` or `$1`, or a dict of values for `$name`.
        """
        from bulkfence.sql.parameters import with_parameters
        from bulkfence.sql.run import run_script

        script = with_parameters(statements, parameters)
        return run_script(self._home, self._pool, script, None if output is None else os.fspath(output))

    @_reporting_storage_errors
    def sql_reader(self, statements: str, parameters: Parameters | None = None) -> pa.RecordBatchReader | None:
        """Run statements, and stream the last one's rows if it has any. Dropping the reader ends its query."""
        from bulkfence.sql.parameters import with_parameters
        from bulkfence.sql.run import stream_script

        return stream_script(self._home, self._pool, with_parameters(statements, parameters))

    @_reporting_storage_errors
    def load(self, *sources: Any, watch: Watch | None = None, **options: Unpack[LoadKeywords]) -> Report:
        """Load files, folders, globs, DataFrames or Arrow streams into the table `into`, and return the report.

        `bulkfence.LoadKeywords` describes the options, which override those of a `job` file. `watch` follows the load
        and can stop it. A load that fails raises a `bulkfence.Error`, whose `report` says how far it came.
        """
        from bulkfence.load.job.job_file import job_of

        typed, data = split_sources(sources)
        checked = job_of({"sources": typed or None, **options}, read_text)
        runtime.prepare(self._address)
        return JobRunner(self._home, self._pool, lambda: self._attached, watch or Watch()).run(checked, data)

    @_reporting_storage_errors
    def resubmit(
        self,
        load_id: str,
        *files: Location | Iterable[Location],
        max_rejects: int | str | None = None,
        absent: Literal["keep", "null"] | None = None,
        dry_run: bool = False,
        force: bool = False,
        watch: Watch | None = None,
    ) -> Report:
        """Load corrected bad files as their load did, but for the records that an earlier resubmit has landed."""
        from bulkfence.load.job.options import LoadOptions, validated
        from bulkfence.load.resubmit.advice import require_uncleaned

        folder = LoadFolder(self._home, load_id)
        given = {"max_rejects": max_rejects, "absent": absent, "dry_run": dry_run, "force": force}
        options = validated(LoadOptions, given)
        require_uncleaned(status.status(folder))  # also refuses an unknown id before Ray is started
        found = list_sources(self._home.storage, _flat(files))
        return self._loader(watch).resubmit(folder, found, options)

    @_reporting_storage_errors
    def resume(
        self, load_id: str, *, max_rejects: int | str | None = None, force: bool = False, watch: Watch | None = None
    ) -> Report:
        """Go on from a load's recovery points. With `force`, a replace may remove rows that came after it began."""
        folder = LoadFolder(self._home, load_id)
        status.last_entry(folder)  # refuses an unknown id before Ray is started
        return self._loader(watch).resume(folder, None if max_rejects is None else str(max_rejects), force=force)

    @_reporting_storage_errors
    def undo(self, load_id: str, *, dry_run: bool = False, watch: Watch | None = None) -> Report:
        """Take back the rows of a committed load and of its resubmits, in one commit."""
        folder = LoadFolder(self._home, load_id)
        status.last_entry(folder)  # refuses an unknown id before Ray is started
        return self._loader(watch).undo(folder, dry_run=dry_run)

    @_reporting_storage_errors
    def optimize(self, table: str, *, dry_run: bool = False, watch: Watch | None = None) -> Optimized:
        """Merge a table's small files, in one commit that changes no row and is safe beside running loads."""
        from bulkfence.load.merging.merge import merge_files
        from bulkfence.load.merging.policies import OPTIMIZE
        from bulkfence.targets.announcements import current_table

        found = current_table(self._home, table)
        return merge_files(self._home, self._pool, found, OPTIMIZE, dry_run=dry_run, watch=watch)

    @_reporting_storage_errors
    def files(self, table: str, glob: Location | None = None) -> pa.Table:
        """One row for each file that the table was given: what became of it, and through which load."""
        from bulkfence.load.audit import as_table, list_files

        return as_table(list_files(self._home, Catalog(self._home).get(table), os.fspath(glob or "")))

    @_reporting_storage_errors
    def reset_files(self, table: str, *, keep: bool = False) -> None:
        """Make a table forget its files. With `keep`, confirm that it has the rows of all that it remembers."""
        from bulkfence.load.audit import reset_files
        from bulkfence.targets.announcements import current_table

        reset_files(self._home, current_table(self._home, table), keep=keep)

    @overload
    def status(
        self, *, table: str | None = None, state: State | None = None, limit: int | None = None
    ) -> list[Report]: ...
    @overload
    def status(self, load_id: str, *, wait: bool = False) -> Report: ...
    @_reporting_storage_errors
    def status(
        self,
        load_id: str | None = None,
        *,
        wait: bool = False,
        table: str | None = None,
        state: State | None = None,
        limit: int | None = None,
    ) -> Report | list[Report]:
        """One load's report. Or those of all loads, newest first, which `table`, `state` and `limit` narrow down."""
        if load_id is None:
            return status.all_reports(self._home, table, state, limit)
        if (table, state, limit) != (None, None, None):
            raise Refused(
                "A table, a state and a limit narrow down the list of loads. Leave them out, or the load's id."
            )
        return status.status(LoadFolder(self._home, load_id), wait=wait)

    @overload
    def rejects(self, load_id: str) -> list[Cause]: ...
    @overload
    def rejects(self, *, table: str) -> OpenRejects: ...
    @_reporting_storage_errors
    def rejects(self, load_id: str | None = None, *, table: str | None = None) -> list[Cause] | OpenRejects:
        """A load's rejects by cause and column, with examples. Or a table's open ones, with the loads that have them."""
        if load_id is not None and table is None:
            return self.status(load_id).causes
        if load_id is not None or table is None:
            raise Refused("Give either a load's id or a table.")
        from bulkfence.load.report.open_rejects import open_rejects

        return open_rejects(self._home, self._pool, table)

    @_reporting_storage_errors
    def stop(self, load_id: str) -> Report:
        """Stop a load at its next recovery point, and wait until it has."""
        from bulkfence.load.cleanup import stop

        return stop(LoadFolder(self._home, load_id))

    @_reporting_storage_errors
    def abort(self, load_id: str) -> Report:
        """Give up a load that has not committed, and delete its files."""
        from bulkfence.load.cleanup import abort

        return abort(LoadFolder(self._home, load_id))

    @_reporting_storage_errors
    def clean(
        self,
        table: str | None = None,
        *,
        older_than: str | timedelta | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> Cleaned:
        """Delete what dead attempts left. With `older_than`, also old versions' files, rejects, bad files and logs."""
        from bulkfence.load.retention.clean import clean

        return clean(self._home, self._pool, table, older_than, force=force, dry_run=dry_run)

    @overload
    def log(self, *, limit: int | None = None) -> list[LogEntry]: ...
    @overload
    def log(self, log_id: str) -> LogEntry: ...
    @_reporting_storage_errors
    def log(self, log_id: str | None = None, *, limit: int | None = None) -> LogEntry | list[LogEntry]:
        """The entry that an error message points to, or all entries, newest first."""
        return latest_log_entries(self._home, limit) if log_id is None else read_log(self._home, log_id)

    @_reporting_storage_errors
    def scan(
        self,
        table: str,
        columns: Sequence[str] | None = None,
        where: str | None = None,
        limit: int | None = None,
        on_error: OnError = "raise",
        split_size: int | str | None = None,
    ) -> Scan:
        """A table's rows, streamed from the engines."""
        runtime.prepare(self._address)
        from bulkfence.scan.plan import find_relation
        from bulkfence.scan.scan import Scan
        from bulkfence.sizes import parse_size

        size = None if split_size is None else parse_size(split_size, "split_size")
        return Scan(
            self._pool,
            find_relation(self._home, table),
            columns=columns,
            where=where,
            limit=limit,
            on_error=on_error,
            split_size=size,
        )

    @_reporting_storage_errors
    def insert(self, table: str, data: Any, *, overwrite: bool = False) -> Report:
        """Add an Arrow stream or a DataFrame, by column name. Either all of its rows land, or none."""
        runtime.prepare(self._address)
        from bulkfence.sql.insert import insert_data

        return insert_data(self._home, self._pool, table, data, overwrite=overwrite)

    def engines(self) -> list[EngineInfo]:
        """The pool's engines. On the pool's first use, this waits for them to start."""
        return self._pool().engines()

    def cluster_start(self) -> local_cluster.WarmCluster:
        """Start a local cluster that outlives this process, with this connection's engine settings."""
        if self._address:
            raise Refused(
                f"--address or RAY_ADDRESS names the cluster at {self._address}, so a local one would go unused. "
                "Use that cluster, or leave its address out."
            )
        cluster = local_cluster.start_warm()
        self.engines()
        return cluster

    def cluster_stop(self) -> bool:
        """Returns whether one was running."""
        self.close()
        return local_cluster.stop_warm()

    def cluster_status(self) -> local_cluster.WarmCluster | None:
        return local_cluster.find_warm()

    def _pool(self) -> Pool:
        with self._lock:
            if self._attached is None:
                if not (self._address or is_compiled()):
                    print(
                        "Compiling bulkfence's kernels for this machine. This happens once for each install.",
                        file=sys.stderr,
                    )
                cluster = runtime.acquire(self, self._address, self._settings)
                from bulkfence.engines.client import Pool

                self._attached = Pool(cluster, self._settings, self._home)
            return self._attached

    def _loader(self, watch: Watch | None) -> Loader:
        runtime.prepare(self._address)
        from bulkfence.load.submit import Loader

        return Loader(self._home, self._pool, watch or Watch())

    def _explain(self, error: OSError, doing: str) -> Refused | AccessFailed:
        failure = storage_failure(self._home, error, f"running {doing}")
        if failure.log_id is None:
            return Refused(self._home.storage.redact(f"Cannot use {describe(error)}."))
        return failure


def _flat(sources: Iterable[Location | Iterable[Location]]) -> list[Location]:
    flat: list[Location] = []
    for source in sources:
        if isinstance(source, str | os.PathLike):
            flat.append(source)
        else:
            flat.extend(source)
    return flat
