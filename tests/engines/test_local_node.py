"""The workers of a local node, which on Linux are copies of one process."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from bulkfence.engines.cluster.local_cluster import Host
from bulkfence.processes import is_alive
from support.servers import wait_until

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has the fork server")]

PROGRAM = """
import json, os, random, bulkfence, ray

@ray.remote(num_cpus=0)
class Worker:
    def facts(self):
        import numpy.random
        from bulkfence.engines.worker import fence

        before, ballast = fence.private_memory(), b"x" * (64 << 20)
        grown = fence.private_memory() - before
        return dict(draws=[random.random(), numpy.random.random()], grown=grown, own=os.environ.get("OWN"))

with bulkfence.connect("home") as db:
    db.engines()
    workers = [Worker.remote(), Worker.remote(), Worker.options(runtime_env={"env_vars": {"OWN": "yes"}}).remote()]
    print(json.dumps(ray.get([worker.facts.remote() for worker in workers])))
"""


def test_each_worker_has_its_own_random_numbers_memory_and_runtime_environment(lone_shell, tmp_path):
    command, variables = [sys.executable, "-c", PROGRAM], os.environ | lone_shell.variables
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr
    workers = json.loads(done.stdout)
    assert len({draw for worker in workers for draw in worker["draws"]}) == 6
    assert all(worker["grown"] > 32 << 20 for worker in workers)
    assert [worker["own"] for worker in workers] == [None, None, "yes"]


@pytest.mark.parametrize("victim", ["host", "fork server"])
def test_the_fork_server_holds_nothing_to_inherit_and_no_process_outlives_a_kill(lone_shell, victim):
    host = psutil.Process(lone_shell.json("cluster", "start")["pid"])
    family = [host, *host.children(recursive=True)]
    (server,) = {psutil.Process(engine["pid"]).parent() for engine in lone_shell.json("engines")}
    assert server.parent() == host
    assert (server.num_threads(), server.num_fds()) == (1, 4), "its standard streams and its socket"
    (host if victim == "host" else server).kill()
    wait_until(lambda: not any(map(is_alive, family)), seconds=10)


def test_no_compiler_outlives_a_node_that_is_stopped_as_it_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    host = Host(embedded=True)
    process = psutil.Process(host.process.pid)
    wait_until(lambda: len(process.children()) >= 2)
    family = process.children()
    host.stop()
    wait_until(lambda: not any(map(is_alive, family)), seconds=2)
