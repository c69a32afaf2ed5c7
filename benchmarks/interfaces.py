"""The same load by other ways: as a command, as a Ray job, and resumed."""

import sys
from functools import partial
from pathlib import Path

import bulkfence
from benchmarks import lineitem, peers
from benchmarks.harness import Bench, Contender, fingerprint
from benchmarks.lineitem import column_list
from support import servers
from support.ray_cluster import RayCluster


def commands(bench: Bench) -> None:
    """A load and a query of lineitem from the command line, on a warm cluster."""
    source, home = lineitem.clean(bench.folder, bench.scale), ("--home", bench.scratch("warm-home"))
    sql = (peers.BULKFENCE, "sql", *home)
    peers.command(peers.BULKFENCE, "cluster", "start", *home)
    try:
        bench.compare(
            f"Whole command on a warm cluster, lineitem at scale {bench.scale:g}",
            peers.our_command(bench, source, "bulkfence load"),
            peers.duckdb_process(bench, source),
        )
        peers.command(*sql, f"CREATE EXTERNAL TABLE files ({column_list()}) STORED AS csv LOCATION '{source}'")
        query, printing = (
            "SELECT sum(l_partkey) FROM {}",
            "import duckdb, sys; print(*duckdb.sql(sys.argv[1]).fetchall()[0])",
        )
        commands = {
            "bulkfence sql": (*sql, "--csv", query.format("files")),
            "DuckDB, whole process": (sys.executable, "-c", printing, query.format(peers.duckdb_csv(source))),
        }
        bench.compare(
            f"Whole command on a warm cluster, a sum over lineitem's CSV at scale {bench.scale:g}",
            *(
                Contender(name, partial(peers.command, *words), lambda out: out.split()[-1])
                for name, words in commands.items()
            ),
        )
    finally:
        peers.command(peers.BULKFENCE, "cluster", "stop", *home)


def job(bench: Bench) -> None:
    """lineitem through `ray job submit`, beside DuckDB as a job of the same cluster."""
    source, ddl = lineitem.clean(bench.folder, bench.scale), bench.scratch("ddl") / "lineitem.sql"
    ddl.write_text(f"CREATE TABLE lineitem ({column_list()})")
    with RayCluster() as cluster:
        cluster.start(["start-node", "head"])

        def submit(*words: object) -> None:
            process = cluster.job("submit", "--", *words, cwd=ddl.parent)
            log = process.communicate()[0]
            if process.returncode:
                raise SystemExit(log)

        def load(home: Path) -> None:
            submit("bulkfence", "load", source, "--into", "lineitem", "--ddl", ddl, "--home", home)

        servers.wait_until(lambda: 'state="healthy"} 2' in cluster.metrics())
        bench.compare(
            f"ray job submit, lineitem at scale {bench.scale:g}",
            peers.into_folder(bench, "bulkfence load", load),
            peers.into_folder(bench, "DuckDB", lambda to: submit(*peers.DUCKDB, peers.duckdb_copy(source, to))),
        )


def resume(bench: Bench) -> None:
    """Finishing a load of lineitem that was stopped half way, beside starting again."""
    source, stopped = lineitem.clean(bench.folder, bench.scale), []
    with bench.connect() as db:

        def stop_half_way() -> None:
            watch = bulkfence.Watch(lambda report: report.done_bytes * 3 > report.source_bytes and watch.stop.set())
            peers.fresh_table(db, "loaded", column_list())
            stopped.append(db.load(source, into="loaded", watch=watch))

        bench.compare(
            f"Resume lineitem at scale {bench.scale:g}",
            Contender(
                "bulkfence",
                lambda: db.resume(stopped[-1].load_id),
                lambda done: fingerprint(done.location),
                stop_half_way,
            ),
            peers.our_load(db, source, name="bulkfence, from the start"),
            peers.duckdb_load(bench, source),
        )
    bench.note("Done before the stop", ", ".join(f"{each.done_bytes / each.source_bytes:.0%}" for each in stopped))
