"""SIGKILL for each part of a load, on each side of each durable step.

CI runs a seeded sample. `--effort 20` runs 320 schedules.
"""

import gzip
import itertools
import json
import random

import pytest

from bulkfence.storage import Storage
from support.commands import Shell
from support.crashes import POINTS, VICTIMS, Failpoint, kill, outcome
from support.servers import wait_until

SCHEDULES = 16
TABLES = {
    "delta": "CREATE TABLE t (id INT NOT NULL, note VARCHAR, part INT) PARTITIONED BY (part)",
    "folder": "CREATE EXTERNAL TABLE t (id INT NOT NULL, note VARCHAR) PARTITIONED BY (part INT) STORED AS csv",
}
# Before the first split has run, a load has neither of these.
NOT_YET = {(point, victim) for point in POINTS[:2] for victim in ("partition", "sink")}


def pytest_generate_tests(metafunc):
    """Every pair of point and victim comes once before any comes twice."""
    draw, count = random.Random(2027), SCHEDULES * metafunc.config.getoption("--effort")
    pairs = [pair for pair in itertools.product(POINTS, VICTIMS) if pair not in NOT_YET]
    pairs += [
        (point, victim) for point in ("before-publishing", "while-publishing") for victim in ("driver", "cluster")
    ]
    rounds = itertools.chain.from_iterable(draw.sample(pairs, len(pairs)) for _ in itertools.count())
    schedules = [
        (
            point,
            victim,
            ("disk", "s3")[number % 2],
            "folder" if "publishing" in point else draw.choice(list(TABLES)),
            draw.randrange(3),
        )
        for number, (point, victim) in enumerate(itertools.islice(rounds, count))
    ]
    metafunc.parametrize(("point", "victim", "place", "kind", "passes"), schedules)


class Rig:
    """A cluster of its own, which is started again whenever it has been killed."""

    def __init__(self, folder):
        self.failpoints = folder / "failpoints"
        self.failpoints.mkdir()
        self.shell = Shell(folder, XDG_STATE_HOME=str(folder), BULKFENCE_FAILPOINTS=str(self.failpoints))
        self.sources, self.undisturbed = [folder / "a.csv", folder / "b.csv.gz"], {}
        lines = [f'{"" if n % 11 == 0 else "x" if n % 7 == 0 else n},"note\n{n}",{n % 2}\n' for n in range(900)]
        self.sources[0].write_text("id,note,part\n" + "".join(lines[:600]))
        self.sources[1].write_bytes(gzip.compress(("id,note,part\n" + "".join(lines[600:])).encode()))
        self.start()

    def start(self):
        self.host = self.shell.json("cluster", "start", "--engines", "2", "--engine-cool-down", "0")["pid"]

    def load(self, home, kind):
        self.shell.run("sql", TABLES[kind], "--home", home)
        return (
            "load",
            *self.sources,
            "--into",
            "t",
            "--home",
            home,
            "--split-size",
            "1500",
            "--max-rejects",
            "unlimited",
        )

    def expected(self, kind):
        if kind not in self.undisturbed:
            home = self.shell.folder / kind
            self.undisturbed[kind] = outcome(self.shell, home, self.shell.json(*self.load(home, kind)))
        return self.undisturbed[kind]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("crashes"))
    yield rig
    rig.shell.run("cluster", "stop")


def test_a_load_ends_as_an_undisturbed_one(rig, request, tmp_path, point, victim, place, kind, passes):
    expected = rig.expected(kind)
    home = request.getfixturevalue("bucket") + "/home" if place == "s3" else str(tmp_path / "home")
    shell, load = rig.shell, rig.load(home, kind)
    failpoint = Failpoint(point, rig.failpoints)
    driver = shell.start(*load, "--json")
    try:
        # A step that comes once for each split is let through a few times first.
        for _ in range(
            passes
            if POINTS.index("before-data-files")
            <= (*POINTS, point).index(point)
            <= POINTS.index("after-recovery-point")
            else 0
        ):
            failpoint.wait()
            failpoint.pass_one()
        holder = failpoint.wait()
        wait_until(lambda: kill(victim, rig.host, driver.pid, holder), what=f"a {victim} to kill")
    finally:
        failpoint.release()
    output, errors = driver.communicate(timeout=200)

    if victim in ("driver", "cluster"):
        assert driver.returncode == -9
        if victim == "cluster":
            rig.start()
        shell.run(*load)
        (report,) = [each for each in shell.json("status", "--home", home) if each["state"] != "skipped"]
    else:
        assert driver.returncode == 0, errors
        report = json.loads(output)
    assert outcome(shell, home, report) == expected

    shell.run("clean", "--home", home)
    store = Storage().at(home)
    data = [file.url for file in store.walk(report["location"], hidden=True) if "/part-" in file.url]
    manifest = json.loads(store.read(f"{home}/loads/{report['load_id']}/manifests/{report['manifest']}.json"))
    assert len(data) == len(manifest["body"]["data_files"])
