"""What a connection to Ray does to the program that makes it."""

import gc
import json
import os
import subprocess
import sys
import types

import pytest

pytestmark = pytest.mark.cluster

PROGRAM = """
import json, logging, os, signal, sys
import {imports}
from ray._private import ray_constants, worker

if sys.argv[1]:
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = sys.argv[1]
seen, init = {{}}, ray.init

def watched_init(*arguments, **options):
    seen["uses_uv"] = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False  # the tests may be under `uv run`
    return init(*arguments, **options)

def settings():
    return {{
        "printing": worker.print_to_stdstream,
        "log level": logging.getLogger("ray").level,
        "uv": ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV,
        "loopback": ray_constants.ENABLE_RAY_CLUSTER,
        "SIGTERM": signal.getsignal(signal.SIGTERM),
        "streams": (sys.stdout, sys.stderr),
        "excepthook": sys.excepthook,
        "variables": dict(os.environ),
    }}

ray.init, before = watched_init, settings()
with bulkfence.connect("home") as db:
    db.engines()
seen["changed"] = [name for name, value in settings().items() if value != before[name]]
print(json.dumps({{**seen, "is_connected": ray.is_initialized()}}))
"""


@pytest.mark.parametrize(
    ("imports", "variable", "uses_uv"),
    [
        ("ray, bulkfence", "", False),
        ("bulkfence, ray", "", False),
        ("ray, bulkfence", "0", False),
        ("bulkfence, ray", "1", True),
    ],
)
def test_ray_is_left_as_it_was_found(cluster, tmp_path, imports, variable, uses_uv):
    variables = {name: value for name, value in os.environ.items() if name != "RAY_ENABLE_UV_RUN_RUNTIME_ENV"}
    command = [sys.executable, "-c", PROGRAM.format(imports=imports), variable]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"uses_uv": uses_uv, "changed": [], "is_connected": False}


@pytest.mark.cluster
def test_loads_leave_nothing_behind_in_a_process_that_lives_on(db):
    def objects_after(loads):
        for _ in range(loads):
            db.sql("INSERT INTO t VALUES (1)")
        gc.collect()
        return sum(type(found) is types.FunctionType for found in gc.get_objects())

    db.sql("CREATE TABLE t (id INT)")
    settled = objects_after(3)
    assert objects_after(20) - settled < 20
