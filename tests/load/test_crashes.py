"""SIGKILL for each part of a load, on each side of each durable step.

CI runs a seeded sample. `--effort 20` runs 320 schedules.
"""

import gzip
import itertools
import json
import random

import pytest

import bulkfence
from bulkfence.storage import Storage
from support.commands import Shell
from support.crashes import POINTS, VICTIMS, Failpoint, kill, outcome
from support.servers import wait_until

pytestmark = pytest.mark.cluster

SCHEDULES = 16
COLUMNS = "id INT NOT NULL, note VARCHAR, part INT"
KEYED = f"CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id)); INSERT INTO t SELECT range * 9, 'old', 0 FROM range(50)"
# What makes the table, and the load's further options.
KINDS = {
    "delta": (f"CREATE TABLE t ({COLUMNS}) PARTITIONED BY (part)", ()),
    "folder": (f"CREATE EXTERNAL TABLE t ({COLUMNS}) PARTITIONED BY (part) STORED AS csv", ()),
    "scattered": (f"CREATE TABLE t ({COLUMNS}, many INT) PARTITIONED BY (many)", ()),
    "keyed": (KEYED, ()),
    "upsert": (KEYED, ("--mode", "upsert")),
}
ONLY_FOR = {
    "before-publishing": ["folder"],
    "while-publishing": ["folder"],
    "before-decision": ["keyed", "upsert", "scattered"],
    "after-decisions": ["keyed", "upsert", "scattered"],
}
FOR_EACH_SPLIT = POINTS[POINTS.index("before-data-files") : POINTS.index("after-recovery-point") + 1]
# Before the first split has run, a load has neither of these.
NOT_YET = {(point, victim) for point in POINTS[:2] for victim in ("partition", "sink")}


def pytest_generate_tests(metafunc):
    """Every pair of point and victim comes once before any comes twice."""
    draw, count = random.Random(2027), SCHEDULES * metafunc.config.getoption("--effort")
    pairs = [pair for pair in itertools.product((*POINTS, *ONLY_FOR), VICTIMS) if pair not in NOT_YET]
    rounds = itertools.chain.from_iterable(draw.sample(pairs, len(pairs)) for _ in itertools.count())
    schedules = [
        (point, victim, draw.choice(["disk", "s3"]), draw.choice(ONLY_FOR.get(point, list(KINDS))), draw.randrange(3))
        for point, victim in itertools.islice(rounds, count)
    ]
    metafunc.parametrize(("point", "victim", "place", "kind", "passes"), schedules)


class Rig:
    """A cluster of its own, which is started again whenever it has been killed."""

    def __init__(self, folder):
        self.failpoints = folder / "failpoints"
        self.failpoints.mkdir()
        self.shell = Shell(folder, XDG_STATE_HOME=str(folder), BULKFENCE_FAILPOINTS=str(self.failpoints))
        self.sources, self.undisturbed = [folder / "a.csv", folder / "b.csv.gz"], {}
        ids = ["" if n % 11 == 0 else "x" if n % 7 == 0 else n % 400 for n in range(600)]
        lines = [f'{id_},"note\n{n}",{n % 2},{n % 30}\n' for n, id_ in enumerate(ids)]
        self.sources[0].write_text("id,note,part,many\n" + "".join(lines[:400]))
        self.sources[1].write_bytes(gzip.compress(("id,note,part,many\n" + "".join(lines[400:])).encode()))
        self.start()

    def start(self):
        self.host = self.shell.json("cluster", "start", "--engines", "2", "--engine-cool-down", "0")["pid"]

    def load(self, db, kind):
        """Makes the table, and returns the command that loads it."""
        db.sql(KINDS[kind][0])
        options = "--split-size", "1500", "--max-rejects", "unlimited", *KINDS[kind][1]
        return "load", *self.sources, "--into", "t", "--home", db.home, *options

    def expected(self, kind):
        if kind not in self.undisturbed:
            with bulkfence.connect(self.shell.folder / kind) as db:
                self.undisturbed[kind] = outcome(db, self.shell.json(*self.load(db, kind)))
        return self.undisturbed[kind]


@pytest.fixture(scope="module")
def rig(cluster, tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("crashes"))
    yield rig
    rig.shell.run("cluster", "stop")


def test_a_load_ends_as_an_undisturbed_one(rig, request, tmp_path, point, victim, place, kind, passes):
    expected = rig.expected(kind)
    with bulkfence.connect(request.getfixturevalue("bucket") if place == "s3" else tmp_path) as db:
        load, failpoint = rig.load(db, kind), Failpoint(point, rig.failpoints)
        driver = rig.shell.start(*load, "--json")
        try:
            for _ in range(passes * (point in FOR_EACH_SPLIT)):
                failpoint.wait()
                failpoint.pass_one()
            holder = failpoint.wait()
            wait_until(lambda: kill(victim, rig.host, driver.pid, holder), what=f"a {victim} to kill")
        finally:
            failpoint.release()
        _, errors = driver.communicate(timeout=200)

        assert driver.returncode == (-9 if victim in ("driver", "cluster") else 0), errors
        if victim == "cluster":
            rig.start()
        if driver.returncode:
            rig.shell.run(*load)
        report = next(each for each in db.status() if each.state != "skipped")
        assert outcome(db, report.to_json()) == expected

        db.clean()
        store = Storage().at(db.home)
        stored = [file for file in store.walk(report.location, hidden=True) if "/part-" in file.url]
        manifests = [
            json.loads(store.read(file.url)) for file in store.walk(f"{db.home}/loads") if "/manifests/" in file.url
        ]
        committed = {each.manifest for each in db.status()}
        named = [each["body"]["data_files"] for each in manifests if each["body"]["report"]["manifest"] in committed]
        assert len(stored) == sum(map(len, named))
