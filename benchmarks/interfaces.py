"""The same load by other ways: on S3, as a command, as a Ray job, and resumed."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.dataset as ds
import pyarrow.fs
import s3fs

import bulkfence
from benchmarks import lineitem, peers, scans, shapes
from benchmarks.harness import Bench, Contender, fingerprint
from benchmarks.lineitem import column_list
from support import servers
from support.ray_cluster import RayCluster


def s3(bench: Bench) -> None:
    """Loads and scans with the source, the table and the home in a MinIO on this machine."""
    if not shutil.which("minio"):
        raise SystemExit("The s3 suite needs minio on the PATH.")
    scale = bench.scale / 2
    with servers.s3(bench.scratch("minio")) as variables:
        os.environ.update(variables, AWS_REGION="us-east-1", AWS_ALLOW_HTTP="true")
        client = servers.s3_client()
        client.create_bucket(Bucket="bench")
        for format_ in ("csv", "parquet"):
            client.upload_file(str(lineitem.stored_as(bench.folder, scale, format_)), "bench", f"in/rows.{format_}")
        files = pyarrow.fs.S3FileSystem(endpoint_override=variables["AWS_ENDPOINT_URL"], region="us-east-1")
        for path in sorted(shapes.many_files(bench).iterdir())[:1000]:
            client.put_object(Bucket="bench", Key=f"many/{path.name}", Body=path.read_bytes())
        source, theirs = "s3://bench/in/rows.csv", "s3://bench/peer"

        def found(url: str) -> tuple[int, int]:
            return fingerprint(ds.dataset(url.removeprefix("s3://"), filesystem=files).scanner().to_reader())

        def by_duckdb(source: str) -> None:
            with duckdb.connect() as connection:  # its own S3 client is an extension, which it would download
                connection.register_filesystem(s3fs.S3FileSystem(skip_instance_cache=True))
                connection.execute(peers.duckdb_copy(source, theirs))

        def by_polars(source: str) -> None:
            peers.polars_csv(source).sink_parquet(f"{theirs}/rows.parquet")

        with bulkfence.connect("s3://bench/home") as db:
            db.engines()
            for title, url in {f"lineitem at scale {scale:g}": source, "1,000 files": "s3://bench/many/*.csv"}.items():
                bench.compare(
                    f"Load {title} on MinIO",
                    peers.our_load(db, url, check=lambda _: fingerprint(db.scan("loaded").to_reader())),
                    Contender("DuckDB with s3fs, store_rejects", partial(by_duckdb, url), lambda _: found(theirs)),
                    Contender("Polars (keeps no rejects)", partial(by_polars, url), lambda _: found(theirs)),
                )
            bench.compare(
                f"Scan lineitem at scale {scale:g} on MinIO, CSV",
                scans.our_scan(db, source, "csv"),
                scans.scanning(
                    "Polars", lambda: map(pl.DataFrame.to_arrow, peers.polars_csv(source).collect_batches())
                ),
            )
            bench.compare(
                f"Scan lineitem at scale {scale:g} on MinIO, Parquet",
                scans.our_scan(db, "s3://bench/in/rows.parquet", "parquet"),
                scans.scanning("pyarrow.dataset", ds.dataset("bench/in/rows.parquet", filesystem=files).to_batches),
            )
    for name in (*variables, "AWS_REGION", "AWS_ALLOW_HTTP"):
        del os.environ[name]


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
