"""When kernels are compiled, and how their cache is kept."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bulkfence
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
    """An engine that is too small to hold a compiler depends on it."""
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
    lone_shell.variables |= {"BULKFENCE_RETRIES": "0"}
    done = lone_shell.run(
        "load", EXAMPLES / "orders.csv", "--into", "orders", "--ddl", EXAMPLES / "orders.sql", status=0
    )
    assert "Loaded 9 of 12" in done.stdout and "Compiling" in done.stderr
    modules = {path.name.split(".")[0] for path in (tmp_path / "kernels").rglob("*.nbc")}
    assert {"delimited", "convert"} <= modules and not modules & {"jsonl", "avro", "keys"}
