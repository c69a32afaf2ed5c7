"""Every command and snippet of the README and the guides runs, and prints what the page shows."""

import shutil
from dataclasses import replace

import pytest

from support.commands import EXAMPLES
from support.manual import ROOT, Reader, steps_of
from support.ray_cluster import RayCluster
from support.servers import free_port, s3_client

pytestmark = pytest.mark.cluster
GUIDES = {path.stem: path.read_text() for path in (ROOT / "docs/guides").glob("*.md")}
WITH_SERVERS = {"moving-a-database", "running-a-cluster"}


def follow(reader, steps):
    assert steps
    return "".join(map(reader.follow, steps))


def test_the_readme(connect, tmp_path):
    """CI itself runs its `uv sync` and its tests."""
    steps = steps_of((ROOT / "README.md").read_text())
    follow(
        Reader(tmp_path),
        [replace(step, code=step.code.replace("uv sync\n", "")) for step in steps if "pytest" not in step.code],
    )


@pytest.mark.parametrize("name", sorted(GUIDES.keys() - WITH_SERVERS))
def test_a_guide(connect, tmp_path, name):
    follow(Reader(tmp_path), steps_of(GUIDES[name]))


def test_moving_a_database(connect, tmp_path, postgres):
    shutil.which("psql") or pytest.skip("psql is not installed")
    with postgres.connect() as connection:
        connection.execute("CREATE DATABASE shop")
    url = f"{postgres.url.rpartition('/')[0]}/shop"
    follow(Reader(tmp_path, SHOP=url, PGPASSWORD=postgres.password), steps_of(GUIDES["moving-a-database"]))


def test_a_cluster_on_one_machine(lone_shell):
    text = GUIDES["running-a-cluster"].partition("## On several machines")[0].replace("9464", str(free_port()))
    printed = follow(Reader(lone_shell.folder, **lone_shell.variables), steps_of(text))
    assert 'bulkfence_records_read_total{table="orders"} 12' in printed


def test_a_cluster_of_several_nodes(tmp_path, s3_server, bucket):
    key = "feeds/orders/1.csv"
    s3_client(s3_server).put_object(
        Bucket=bucket.removeprefix("s3://"), Key=key, Body=(EXAMPLES / "orders.csv").read_bytes()
    )
    with RayCluster(**s3_server, BULKFENCE_ENGINES="1") as cluster:
        text = GUIDES["running-a-cluster"].partition("## On several machines")[2]
        head, worker, *steps = steps_of(text.replace("s3://lake", bucket).replace("8265", str(cluster.dashboard_port)))
        for node in (head, worker):
            cluster.start(node.code.removeprefix("deploy/").split())
        variables = {name: value for name, value in cluster.variables.items() if name != "BULKFENCE_METRICS_PORT"}
        printed = follow(Reader(tmp_path, **variables, XDG_STATE_HOME=str(tmp_path / "state")), steps)
    assert printed.count("healthy") == 2 and "Loaded 9 of 12 records" in printed and "committed" in printed
