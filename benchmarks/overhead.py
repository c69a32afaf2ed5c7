"""What a load costs apart from its records."""

import itertools
import os
import shutil
import sys
import sysconfig
from pathlib import Path
from unittest import mock

import bulkfence
from benchmarks import lineitem, peers
from benchmarks.harness import Bench, Contender, seconds_of
from benchmarks.lineitem import column_list

_BARE_RAY = """
import ray
ray.init(include_dashboard=False)
class Actor:
    def answer(self): ...
ray.get(ray.remote(Actor).remote().answer.remote())
"""


def _hundred_rows(bench: Bench) -> Path:
    with lineitem.clean(bench.folder, 0.1).open("rb") as lines:
        content = b"".join(itertools.islice(lines, 101))
    return lineitem.cached(bench.folder / "hundred.csv", lambda path: path.write_bytes(content))


def small(bench: Bench) -> None:
    """A file of 100 records, from a cold start and on a warm cluster."""
    source, ours = _hundred_rows(bench), peers.our_command(bench, _hundred_rows(bench))

    bare = Contender("ray.init() and one actor", lambda: peers.command(sys.executable, "-c", _BARE_RAY))
    ours.check = bare.check = lambda _: None
    bench.compare("Whole command, 100 records", ours, bare)
    home = bench.scratch("warm-home")

    def command(*words: object) -> None:
        peers.command(peers.BULKFENCE, *words, "--home", home)

    command("sql", f"CREATE TABLE t ({column_list()})")
    command("cluster", "start")
    try:
        load = seconds_of(lambda: command("load", source, "--into", "t", "--force"), 5)
        status = seconds_of(lambda: command("status"), 5)
    finally:
        command("cluster", "stop")
    bench.note("Commands on a warm cluster", f"load of 100 records {load:.2f} s; status {status:.2f} s")


def first_load(bench: Bench) -> None:
    """The whole command for 100 records, with no kernel compiled yet, and then with no library's bytecode either."""
    ours = peers.our_command(bench, _hundred_rows(bench))
    kernels, bytecode = bench.scratch("kernels"), bench.scratch("bytecode")

    def forget_kernels() -> None:
        ours.prepare()
        bench.scratch(kernels.name)

    def forget_bytecode_too() -> None:
        forget_kernels()
        for installed in (sysconfig.get_path("purelib"), *bulkfence.__path__):
            shutil.rmtree(bytecode / installed.lstrip("/"), ignore_errors=True)

    with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(kernels), PYTHONPYCACHEPREFIX=str(bytecode)):
        ours.run()  # leaves the bytecode of Python's own modules, which every install has
        for title, prepare in (("with bytecode", forget_kernels), ("without bytecode", forget_bytecode_too)):
            bench.note(
                f"The first load after installing {title}", f"{seconds_of(ours.run, bench.rounds, prepare):.1f} s"
            )


def history(bench: Bench) -> None:
    """A load of 100 records from Python, after 10 and after 1,000 earlier loads into the table."""
    source, found = _hundred_rows(bench), []
    with bench.connect() as db:
        db.sql(f"CREATE TABLE t ({column_list()})")
        for more, earlier in ((10, "10"), (981, "1,000")):
            for _ in range(more):
                db.load(source, into="t", force=True)
            found.append(f"{seconds_of(lambda: db.load(source, into='t', force=True), 9):.3f} s after {earlier} loads")
    bench.note("Load of 100 records from Python", "; ".join(found))


def engines(bench: Bench) -> None:
    """lineitem with one engine and with two."""
    source, seconds = lineitem.clean(bench.folder, bench.scale), []
    for count in (1, 2):
        with bench.connect(engines=count) as db:
            ours = peers.our_load(db, source)
            seconds.append(seconds_of(ours.run, bench.rounds, ours.prepare))
    one, two = seconds
    bench.note(f"Load lineitem at scale {bench.scale:g}", f"one engine {one:.2f} s; two {two:.2f} s; {one / two:.2f}x")
