"""The rejects of a table that nothing has dealt with yet."""

from collections import Counter
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.engines.client import Pool
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.reports import BadFiles, Cause, Example, LoadRejects, OpenRejects
from bulkfence.load.report.status import status
from bulkfence.scan.error_files import error_files
from bulkfence.scan.plan import error_relation
from bulkfence.scan.scan import Scan
from bulkfence.tables.error_tables import SETTLED_BY
from bulkfence.tables.faults import CODES, Fault
from bulkfence.work.rejects.publish_rejects import EXAMPLES

_COLUMNS = ("LoadId", "SourceFile", "SourceSeq", "SourceLine", "ErrorName", "ErrorField", "Message")


def open_rejects(home: Home, pool: Callable[[], Pool], name: str) -> OpenRejects:
    table = Catalog(home).get(name)
    causes: dict[tuple[str, str | None], Cause] = {}
    counts: dict[str, Counter[tuple[int, str]]] = {}
    missing_loads: list[str] = []
    for error_table in (1, 2):
        found = error_files(home, table, error_table)
        missing_loads += found.unknown
        files = [file for file in found.files if not file.partition.get(SETTLED_BY.name)]
        unsettled = error_relation(table, error_table, files)
        for batch in Scan(pool, unsettled, columns=_COLUMNS, where=f"{SETTLED_BY.name} IS NULL"):
            rejects = pa.table(batch)
            _add_causes(causes, rejects)
            for load_id, source, count in _counted(rejects, "LoadId", "SourceFile"):
                counts.setdefault(load_id, Counter())[error_table, source] += count
    loads = home.read_all(lambda load_id: _of_load(LoadFolder(home, load_id), counts[load_id]), list(counts))
    return OpenRejects(
        table.name,
        input_rejected=sum(load.input_rejected for load in loads),
        rejected=sum(load.rejected for load in loads),
        causes=sorted(causes.values(), key=lambda cause: -cause.count),
        loads=sorted(loads, key=lambda load: load.started_at),
        missing_loads=list(dict.fromkeys(missing_loads)),
    )


def _counted(rejects: pa.Table, first: str, second: str) -> list[tuple[str, str, int]]:
    groups = rejects.group_by([first, second], use_threads=False).aggregate([([], "count_all")])
    return [(group[first], group[second], group["count_all"]) for group in groups.to_pylist()]


def _add_causes(causes: dict[tuple[str, str | None], Cause], rejects: pa.Table) -> None:
    for name, field, count in _counted(rejects, "ErrorName", "ErrorField"):
        cause = causes.setdefault((name, field), Cause(name, CODES[Fault[name]].error_code, field, 0, []))
        cause.count += count
        if wanted := EXAMPLES - len(cause.examples):
            has_field = pc.equal(rejects["ErrorField"], field) if field else rejects["ErrorField"].is_null()
            for row in rejects.filter(pc.and_(pc.equal(rejects["ErrorName"], name), has_field))[:wanted].to_pylist():
                cause.examples.append(
                    Example(row["SourceFile"], row["SourceSeq"], row["SourceLine"], None, row["Message"])
                )


def _of_load(folder: LoadFolder, counts: Counter[tuple[int, str]]) -> LoadRejects:
    """`counts` has the load's open rejects, by error table and source."""
    report = status(folder)
    bad_files = [
        BadFiles(
            files.source,
            files.input_bad if counts[1, files.source] else None,
            files.sql_bad if counts[2, files.source] else None,
        )
        for files in report.bad_files
        if counts[1, files.source] or counts[2, files.source]
    ]
    input_rejected = sum(count for (error_table, _), count in counts.items() if error_table == 1)
    return LoadRejects(folder.load_id, report.started_at, input_rejected, counts.total() - input_rejected, bad_files)
