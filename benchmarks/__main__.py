import argparse
import json
import subprocess
import sys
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


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        epilog="\n".join(f"{name:18}{suite.__doc__}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="default: all")
    parser.add_argument("--scale", type=float, default=2, help="TPC-H scale factor; 2 is 1.5 GB of CSV")
    parser.add_argument("--rounds", type=int, default=3, help="the median of this many is reported")
    parser.add_argument(
        "--data", type=Path, default=Path(tempfile.gettempdir(), "bulkfence-benchmarks"), help="where inputs are kept"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="only the comparisons whose title has this")
    parser.add_argument("--json", type=Path, help="also add each result to this file, as a line of JSON")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - SUITES.keys():
        parser.error(f"no such suite: {', '.join(unknown)}")
    return arguments


def run_here(name: str, arguments: argparse.Namespace) -> None:
    arguments.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=arguments.data.resolve()) as scratch:
        bench = Bench(arguments.data.resolve(), Path(scratch), arguments.scale, arguments.rounds, arguments.only)
        SUITES[name](bench)
    if arguments.json:
        with arguments.json.open("a") as lines:
            lines.writelines(json.dumps({"suite": name} | result) + "\n" for result in bench.results)


def run_apart(names: list[str], arguments: argparse.Namespace) -> None:
    """A process for each suite, since peers keep credentials and memory from one suite to the next."""
    options = [f"--{option}={value}" for option, value in vars(arguments).items() if option != "suites" and value]
    failed = [name for name in names if subprocess.call([sys.executable, "-m", "benchmarks", name, *options])]
    if failed:
        raise SystemExit(f"These suites failed: {', '.join(failed)}")


if __name__ == "__main__":
    given = parse_arguments()
    if len(given.suites) == 1:
        run_here(given.suites[0], given)
    else:
        run_apart(given.suites or list(SUITES), given)
