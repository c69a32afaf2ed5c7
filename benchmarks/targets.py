"""Loading lineitem into PostgreSQL and Iceberg."""

import os
from pathlib import Path

from pyiceberg.catalog import load_catalog

from benchmarks import lineitem, peers, scans
from benchmarks.harness import Bench, Contender
from benchmarks.lineitem import column_list
from support import servers


def postgres(bench: Bench) -> None:
    """lineitem into a PostgreSQL server on this machine. pgloader is slow, so it gets less."""
    folder = bench.scratch("pgloader")
    with servers.postgres() as server, server.connect() as connection:
        os.environ["PGPASSWORD"] = server.password

        def emptying(name: str, run, rounds: int | None = None) -> Contender:
            def prepare() -> None:
                connection.execute("TRUNCATE lineitem")
                connection.execute("CHECKPOINT")

            summary = "SELECT count(*), sum(hashtext(CAST(t AS text))) FROM lineitem t"
            return Contender(name, run, lambda _: connection.execute(summary).fetchone(), prepare, rounds)

        def command(*words: object):
            return lambda: peers.command(*words)

        def pgloader(source: Path) -> Contender:
            (folder / "load").write_text(
                f"LOAD CSV FROM '{source}' INTO {server.url}?sslmode=disable TARGET TABLE lineitem "
                "WITH skip header = 1, fields optionally enclosed by '\"', fields terminated by ',', keep unquoted blanks, "
                "on error resume next;"
            )
            return emptying("pgloader", command("pgloader", "--root-dir", folder, folder / "load"), rounds=1)

        def exported():
            peers.command("psql", server.url, "-c", f"\\copy lineitem TO '{folder}/out.csv' CSV HEADER")
            return peers.arrow_csv(folder / "out.csv").to_batches()

        with bench.connect() as db:
            # pgloader fills a missing field with NULL, which only a constraint turns into a reject.
            location = f"{server.url}?table=lineitem"
            db.sql(f"CREATE TABLE lineitem ({column_list()} NOT NULL) USING postgres LOCATION '{location}'")

            def ours(source: Path) -> Contender:
                return emptying("bulkfence", lambda: db.load(source, into="lineitem", force=True))

            large, title = lineitem.clean(bench.folder, bench.scale / 2), "Load lineitem at scale {:g} into PostgreSQL"
            psql = command("psql", server.url, "-c", f"\\copy lineitem FROM '{large}' CSV HEADER")
            bench.compare(title.format(bench.scale / 2), ours(large), emptying("psql \\copy", psql))
            bench.compare(
                f"Scan lineitem at scale {bench.scale / 2:g}, PostgreSQL",
                scans.scanning("bulkfence", lambda: db.scan("lineitem")),
                scans.scanning("psql \\copy and pyarrow", exported),
            )
            # pgloader needs about a tenth of a second for each bad row.
            for name, make, share in (("clean", lineitem.clean, 20), ("1% bad rows", lineitem.dirty, 400)):
                small = make(bench.folder, bench.scale / share)
                bench.compare(f"{title.format(bench.scale / share)}, {name}", ours(small), pgloader(small))


def iceberg(bench: Bench) -> None:
    """lineitem into an Iceberg table."""
    source, schema = lineitem.clean(bench.folder, bench.scale), lineitem.arrow_schema()

    def append(folder: Path) -> None:
        catalog = load_catalog("peer", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
        catalog.create_namespace("tpch")
        catalog.create_table("tpch.lineitem", schema).append(peers.arrow_csv(source))

    with bench.connect() as db:
        bench.compare(
            f"Load lineitem at scale {bench.scale:g} into Iceberg",
            peers.our_load(db, source, clauses="USING iceberg"),
            peers.into_folder(bench, "pyarrow.csv and pyiceberg's append", append),
        )
