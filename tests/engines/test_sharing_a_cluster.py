"""The pool beside other programs, and on nodes with little memory."""

import json
import os
import subprocess
import sys

import pytest

from bulkfence.engines.settings import NodeSize, Settings
from bulkfence.sizes import GIB, MIB
from support.ray_cluster import RayCluster


@pytest.mark.parametrize(
    ("given", "node", "engines", "limit", "claim"),
    [
        ({}, NodeSize(8, 64 * GIB), 8, 2 * GIB, 2 * GIB),
        ({}, NodeSize(8, 7 * GIB), 3, 2 * GIB, 2 * GIB),
        ({}, NodeSize(0, 7 * GIB), 1, 2 * GIB, 2 * GIB),
        ({}, NodeSize(8, GIB), 1, GIB, GIB),
        ({}, NodeSize(8, 100 * MIB), 1, 384 * MIB, 100 * MIB),
        ({"engine_memory": "512MiB"}, NodeSize(8, 7 * GIB), 8, 512 * MIB, 512 * MIB),
        ({"engines": 8}, NodeSize(8, 4 * GIB), 8, 2 * GIB, 512 * MIB),
    ],
)
def test_engines_fit_their_node(given, node, engines, limit, claim):
    settings = Settings.resolve(given)
    assert (settings.limits(node)[0], settings.memory_limit(node), settings.memory_claim(node)) == (
        engines,
        limit,
        claim,
    )


PROGRAM = """
import json, time
import ray, bulkfence
from ray.autoscaler.sdk import request_resources
from bulkfence.engines.cluster.nodes import ask_for_cores
from bulkfence.engines.cluster.ray_internals import requested_bundles
from bulkfence.engines.messages import CONTROLLER, NAMESPACE

def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, (requested_bundles(), ray.available_resources())
        time.sleep(0.1)

ray.init()
with bulkfence.connect("home") as db:
    limits = [engine.memory_limit_bytes for engine in db.engines()]
    eventually(lambda: ray.available_resources().get("memory", 0) == 1 << 30)
    request_resources(bundles=[{"GPU": 1}, {"CPU": 1}], bundle_label_selectors=[{"zone": "!a"}, {}])
    theirs = requested_bundles()
    ask_for_cores(3)
    assert len(requested_bundles()) == 5
    ray.kill(ray.get_actor(CONTROLLER, NAMESPACE), no_restart=False)
    eventually(lambda: db.engines() and len(requested_bundles()) == 2)
    print(json.dumps([limits, sorted(theirs, key=str), sorted(requested_bundles(), key=str)]))
"""


@pytest.mark.cluster
@pytest.mark.parametrize("is_autoscaler_v2", ["0", "1"])
def test_engines_reserve_memory_and_a_restart_takes_back_only_their_own_request(is_autoscaler_v2):
    with RayCluster(RAY_enable_autoscaler_v2=is_autoscaler_v2) as cluster:
        cluster.start(
            ["ray", "start", "--block", "--head", "--include-dashboard=false", "--num-cpus=4", f"--memory={3 * GIB}"]
        )
        environment = os.environ | cluster.variables | {"RAY_ADDRESS": cluster.address}
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM], env=environment, cwd=cluster.folder, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    limits, before, after = json.loads(done.stdout.splitlines()[-1])
    labels = {"zone": "!in(a)"} if is_autoscaler_v2 == "1" else {}
    assert limits == [2 * GIB] and before == after == [[{"CPU": 1}, {}], [{"GPU": 1}, labels]]


CROWDED = """
import sys
import ray, bulkfence
from bulkfence.engines import on_ray

@ray.remote(memory=2 << 30)
class Other:
    def wait(self): pass

class Listener:
    flush = sys.stderr.flush
    def write(self, text):
        if "Still waiting for engines" in text:
            print(text)
            ray.kill(other)

ray.init()
other = Other.remote()
ray.get(other.wait.remote())
on_ray._USUAL_START_SECONDS, sys.stderr = 1, Listener()
with bulkfence.connect("home") as db:
    print([engine.state for engine in db.engines()])
"""


@pytest.mark.cluster
def test_a_command_says_why_it_waits_for_memory_and_goes_on_once_that_is_free():
    with RayCluster() as cluster:
        cluster.start(["ray", "start", "--block", "--head", "--include-dashboard=false", f"--memory={3 * GIB}"])
        environment = os.environ | cluster.variables | {"RAY_ADDRESS": cluster.address}
        printed = subprocess.check_output(
            [sys.executable, "-c", CROWDED], env=environment, cwd=cluster.folder, text=True, timeout=120
        )
    assert "ray status" in printed and printed.endswith("['healthy']\n")
