"""Loads and scans with the source, the table and the home on S3 that is as far away as a real bucket."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import polars as pl
import pyarrow.dataset as ds
import pyarrow.fs

import bulkfence
from benchmarks import lineitem, peers, scans, shapes
from benchmarks.harness import Bench, Contender, fingerprint
from benchmarks.loads import peak_memory
from support import servers

_DELAY = 0.030


@dataclass
class FarBucket:
    db: bulkfence.Database
    relay: servers.Relay
    near_client: Any

    def upload(self, path: Path) -> str:
        """Copies a file or a folder's files, without the delay. Returns the copy's URL."""
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            self.near_client.upload_file(str(file), "bench", f"in/{file.relative_to(path.parent)}")
        return f"s3://bench/in/{path.name}"


@contextmanager
def far_bucket(bench: Bench, **settings: Any) -> Iterator[FarBucket]:
    """MinIO behind a relay that delays each request, with a home in it."""
    if not shutil.which("minio"):
        raise SystemExit("This suite needs minio on the PATH.")
    with servers.s3(bench.scratch("minio")) as near, servers.relay(near, _DELAY) as relay:
        client = servers.s3_client(near)
        client.create_bucket(Bucket="bench")
        variables = relay.variables | {"AWS_REGION": "us-east-1", "AWS_ALLOW_HTTP": "true"}
        with mock.patch.dict(os.environ, variables), bulkfence.connect("s3://bench/home", **settings) as db:
            db.engines()
            yield FarBucket(db, relay, client)


def delta_fingerprint(location: str) -> tuple[int, int]:
    rows = pl.read_delta(location)
    return fingerprint(rows.select(sorted(rows.columns)).to_arrow())  # a writer may move its partition columns


def _polars_load(source: str, partition_by: str | None = None) -> Contender:
    """Like ours, it appends to a table that is there."""
    tables = []

    def create() -> None:
        tables.append(f"s3://bench/peer/{secrets.token_hex(4)}")
        empty = pl.from_arrow(lineitem.arrow_schema().empty_table())
        empty.write_delta(tables[-1], delta_write_options={"partition_by": partition_by})

    return Contender(
        "Polars, sink_delta (keeps no rejects)",
        lambda: peers.polars_csv(source).sink_delta(tables[-1], mode="append"),
        lambda _: delta_fingerprint(tables[-1]),
        create,
    )


def s3(bench: Bench) -> None:
    """Loads of one large file, many small ones and one tiny one, and scans, on S3 that is 30 ms away."""
    scale = bench.scale * 0.75
    sources = {
        f"lineitem at scale {scale:g}": lambda: bucket.upload(lineitem.clean(bench.folder, scale)),
        "1,000 files of 200 records": lambda: bucket.upload(shapes.many_files(bench, 1000, 200)) + "/*.csv",
        "100 files of 6,000 records": lambda: bucket.upload(shapes.many_files(bench, 100, 6000)) + "/*.csv",
        f"one gzip at scale {scale / 3:g}": lambda: bucket.upload(lineitem.gzipped(bench.folder, scale / 3)),
        "one file of 100 records": lambda: bucket.upload(shapes.many_files(bench, 1, 100)) + "/00000.csv",
    }
    with far_bucket(bench) as bucket:
        for name, upload in sources.items():
            if bench.wants(title := f"Load {name} on S3"):
                url = upload()
                bench.compare(title, peers.our_load(bucket.db, url, check=delta_fingerprint), _polars_load(url))
        _partitions(bench, bucket)
        _scans(bench, bucket)


def _partitions(bench: Bench, bucket: FarBucket) -> None:
    scale = bench.scale / 4
    if bench.wants(title := f"Load lineitem at scale {scale:g} into 2,500 partitions on S3"):
        url = bucket.upload(lineitem.clean(bench.folder, scale))
        ours = peers.our_load(bucket.db, url, clauses="PARTITIONED BY (l_shipdate)", check=delta_fingerprint)
        bench.compare(title, ours, _polars_load(url, "l_shipdate"))


def _scans(bench: Bench, bucket: FarBucket) -> None:
    scale = bench.scale / 2
    if bench.wants(title := f"Scan lineitem at scale {scale:g} on S3, CSV"):
        url = bucket.upload(lineitem.clean(bench.folder, scale))
        polars = scans.scanning("Polars", lambda: map(pl.DataFrame.to_arrow, peers.polars_csv(url).collect_batches()))
        bench.compare(title, scans.our_scan(bucket.db, url, "csv"), polars)
    if bench.wants(title := f"Scan lineitem at scale {scale:g} on S3, Parquet"):
        url = bucket.upload(lineitem.stored_as(bench.folder, scale, "parquet"))
        files = pyarrow.fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1")
        bench.compare(
            title,
            scans.our_scan(bucket.db, url, "parquet"),
            scans.scanning("pyarrow.dataset", ds.dataset(url.removeprefix("s3://"), filesystem=files).to_batches),
            scans.scanning("Polars", lambda: map(pl.DataFrame.to_arrow, pl.scan_parquet(url).collect_batches())),
        )


def s3_memory(bench: Bench) -> None:
    """The peak resident memory of the smallest engines, for a file on S3 and for one ten times as large."""
    peaks = []
    with far_bucket(bench, engine_memory="384MiB") as bucket:
        pids = [engine.pid for engine in bucket.db.engines()]
        for scale in (bench.scale * 0.075, bench.scale * 0.75):
            source = lineitem.clean(bench.folder, round(scale, 6))
            load = peers.our_load(bucket.db, bucket.upload(source))
            load.prepare()
            load.run()
            peaks.append(f"{max(map(peak_memory, pids)) / 2**20:.0f} MiB for {source.stat().st_size / 1e9:.2f} GB")
    bench.note("Peak memory of an engine of 384 MiB, on S3", "; ".join(peaks))
