import argparse
import json
import tempfile
from pathlib import Path

from benchmarks import (
    amounts,
    clean,
    dialects,
    documents,
    feeds,
    formats,
    interfaces,
    keys,
    loads,
    nested,
    overhead,
    packed,
    postgres_upserts,
    queries,
    round_trips,
    s3,
    scans,
    shapes,
    shaping,
    sizing,
    sources,
    statements,
    targets,
    times,
    upkeep,
    vectors,
)
from benchmarks.harness import Bench

SUITES = {
    suite.__name__: suite
    for suite in (
        loads.load,
        loads.lineage,
        loads.floor,
        loads.cold,
        loads.memory,
        loads.rejects,
        formats.reads,
        documents.json_array,
        nested.nested,
        dialects.dialects,
        packed.archives,
        packed.packed_memory,
        packed.workbook,
        formats.serde,
        formats.writes,
        scans.scan,
        scans.tables,
        scans.small_engine,
        keys.keys,
        keys.modes,
        vectors.vectors,
        clean.clean,
        shaping.formulas,
        shaping.change_feed,
        queries.sql,
        statements.statements,
        queries.inserts,
        sources.sources,
        queries.error_table,
        s3.s3,
        s3.s3_memory,
        round_trips.round_trips,
        interfaces.commands,
        interfaces.job,
        interfaces.resume,
        keys.key_growth,
        keys.key_chains,
        targets.postgres,
        postgres_upserts.postgres_upserts,
        targets.iceberg,
        shapes.shapes,
        shapes.small_files,
        shapes.partitions,
        shapes.european,
        times.patterns,
        amounts.accounting,
        feeds.many_files,
        feeds.every,
        overhead.small,
        overhead.first_load,
        overhead.history,
        upkeep.upserts,
        upkeep.optimize,
        overhead.engines,
        sizing.controller,
        sizing.splits,
    )
}

parser = argparse.ArgumentParser(
    "python -m benchmarks",
    epilog="\n".join(f"{name:12}{suite.__doc__}" for name, suite in SUITES.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("suites", nargs="*", metavar="SUITE", help="default: all")
parser.add_argument("--scale", type=float, default=2, help="TPC-H scale factor; 2 is 1.5 GB of CSV")
parser.add_argument("--rounds", type=int, default=3, help="the median of this many is reported")
parser.add_argument(
    "--data", type=Path, default=Path(tempfile.gettempdir(), "bulkfence-benchmarks"), help="where inputs are kept"
)
parser.add_argument("--only", default="", metavar="TEXT", help="only the comparisons whose title has this")
parser.add_argument("--json", type=Path, help="also write the results to this file")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - SUITES.keys():
    parser.error(f"no such suite: {', '.join(unknown)}")

arguments.data.mkdir(parents=True, exist_ok=True)
with tempfile.TemporaryDirectory(prefix="scratch-", dir=arguments.data.resolve()) as scratch:
    bench = Bench(arguments.data.resolve(), Path(scratch), arguments.scale, arguments.rounds, arguments.only)
    for name in arguments.suites or SUITES:
        SUITES[name](bench)
if arguments.json:
    arguments.json.write_text(json.dumps(bench.results, indent=1) + "\n")
