"""When kernels are compiled, and how their cache is kept."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import bulkfence
from bulkfence import liveness
from support.commands import EXAMPLES

PACKAGE = Path(bulkfence.__file__).parent


def python(program, *arguments, **variables):
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], env={**os.environ, **variables}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.cluster
def test_the_samples_run_every_kernel():
    """An image depends on it to have them all."""
    program = """
import importlib, pkgutil, numba, bulkfence.kernels as package
from bulkfence.engines.worker.samples import run_all_kernels
run_all_kernels()
for module in pkgutil.iter_modules(package.__path__, "bulkfence.kernels."):
    for name, value in vars(importlib.import_module(module.name)).items():
        if isinstance(value, numba.core.dispatcher.Dispatcher):
            print(f"{name}:{bool(value.signatures)}")
"""
    found = python(program)
    assert "scan_delimited:True" in found
    assert [each for each in found if each.endswith("False")] == []


def test_a_kernel_is_compiled_again_only_if_its_source_or_what_that_imports_has_changed(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "bulkfence", ignore=shutil.ignore_patterns("__pycache__"))
    program = """
from bulkfence.kernels import cache
for name in ("delimited", "convert"):
    print(cache.cache_folder(cache._PACKAGE / "kernels" / f"{name}.py"))
"""

    def folders_after_changing(module):
        with open(copy / module, "a") as source:
            source.write("\n")
        return python(program, PYTHONPATH=str(tmp_path))

    scanner, converters = python(program)
    assert folders_after_changing("client.py") == [scanner, converters]
    new_scanner, same = folders_after_changing("kernels/escapes.py")
    assert new_scanner != scanner and same == converters
    assert not {new_scanner, converters} & set(folders_after_changing("tables/faults.py"))


@pytest.mark.cluster
def test_a_first_load_compiles_only_what_it_needs_and_is_not_taken_for_hung(lone_shell, tmp_path):
    lone_shell.variables |= {"NUMBA_CACHE_DIR": str(tmp_path / "kernels"), "BULKFENCE_REQUEST_TIMEOUT": "3"}
    lone_shell.variables |= {"BULKFENCE_RETRIES": "0", "BULKFENCE_ENGINE_MEMORY": "384MiB"}
    done = lone_shell.run(
        "load", EXAMPLES / "orders.csv", "--into", "orders", "--ddl", EXAMPLES / "orders.sql", status=0
    )
    assert "Loaded 9 of 12" in done.stdout and "Compiling" in done.stderr
    modules = {path.name.split(".")[0] for path in (tmp_path / "kernels").rglob("*.nbc")}
    assert {"delimited", "convert"} <= modules and not modules & {"jsonl", "avro", "keys"}

    (tmp_path / "more.jsonl").write_text('{"a": 1}\n')
    done = lone_shell.run("load", "more.jsonl", "--into", "more", "--infer", "--request-timeout", "1")
    assert "Loaded 1 " in done.stdout and "Compiling" not in done.stderr


COUNT_LINES = """
import sys, numpy
from bulkfence.kernels import lines, numba_cache
numba_cache.compiles_apart = sys.argv[1] == "apart"
print(lines.line_ends_in(numpy.frombuffer(bytearray(b"a\\nb\\n".ljust(200)), numpy.uint8), 4))
print("here" if lines.line_ends_in.stats.cache_misses else "not-here")
"""


def test_a_damaged_entry_is_compiled_again_and_mended(tmp_path):
    def run(where):
        return python(COUNT_LINES, where, NUMBA_CACHE_DIR=str(tmp_path))

    assert run("apart") == ["2", "not-here"]
    (entry,) = tmp_path.rglob("*.nbc")
    whole = entry.read_bytes()
    for damaged in (b"", whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]):
        entry.write_bytes(damaged)
        assert run("here") == ["2", "here"]
    assert run("here") == ["2", "not-here"]


@pytest.mark.parametrize(("where", "compiled"), [("here", "here"), ("apart", "not-here")])
def test_kernels_run_where_no_cache_can_be_kept(tmp_path, where, compiled):
    (tmp_path / "file").touch()
    assert python(COUNT_LINES, where, NUMBA_CACHE_DIR=str(tmp_path / "file" / "kernels")) == ["2", compiled]


def test_compiling_in_one_thread_excuses_the_requests_of_all():
    pulse, silences = liveness.Pulse(), []
    pulse.last_beat -= 10_000

    def compile_():
        with liveness.excused():
            silences.append(pulse.silence())

    thread = threading.Thread(target=compile_)
    thread.start()
    thread.join()
    assert silences == [0] and pulse.silence() < 10_000
