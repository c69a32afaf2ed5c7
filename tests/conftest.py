"""Fixtures for both tiers. A test that is marked `cluster` runs on Ray, and any other in this process alone."""

import os
import random
import secrets
import shutil
import signal
import tempfile
from pathlib import Path

# Before anything imports Numba, boto or bulkfence. Engines and subprocesses inherit all of these.
_STATE = tempfile.mkdtemp(prefix="bulkfence-tests-")
for _name in [name for name in os.environ if name.startswith(("AWS_", "BULKFENCE_", "RAY_ADDRESS"))]:
    del os.environ[_name]
os.environ.update(
    NUMBA_BOUNDSCHECK="1",
    XDG_STATE_HOME=_STATE,
    BULKFENCE_FAILPOINTS=f"{_STATE}/failpoints",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
)
os.mkdir(os.environ["BULKFENCE_FAILPOINTS"])
# A run in the background ignores Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

import hypothesis  # noqa: E402
import pytest  # noqa: E402

import bulkfence  # noqa: E402
from support import servers  # noqa: E402
from support.commands import InProcessShell, Shell  # noqa: E402
from support.in_process import stand_in_for_ray  # noqa: E402
from support.postgres_schemas import Schema  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=False, deadline=None, database=None, max_examples=200)
hypothesis.settings.load_profile("seeded")

_CREDENTIALS = ("AWS_ACCESS", "AWS_SECRET", "AWS_ENDPOINT", "PG")
"""Only clients may have these, so the shared cluster is started without them."""
_skipped = []


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="for CI, where every server and file is present")
    parser.addoption("--effort", type=int, default=1, help="multiplies the rounds of the randomised tests")
    parser.addoption("--seed", default="0", help="the randomised tests all draw from it, so it repeats a run")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.option.hypothesis_seed = config.getoption("--seed")


def pytest_collection_modifyitems(config, items):
    """An expression such as -m "not cluster" would replace a default one, and so select Spark's tests."""
    if "spark" not in config.getoption("-m"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("spark")])
        items[:] = [item for item in items if not item.get_closest_marker("spark")]


def pytest_report_header(config):
    return f"random seed: --seed {config.getoption('--seed')}"


def pytest_runtest_logreport(report):
    if report.skipped:
        _skipped.append(report.nodeid)


def pytest_sessionfinish(session):
    shutil.rmtree(_STATE, ignore_errors=True)
    if _skipped and session.config.getoption("--fail-on-skip"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def no_failpoint_outlives_its_test():
    yield
    for leftover in Path(os.environ["BULKFENCE_FAILPOINTS"]).iterdir():
        leftover.unlink(missing_ok=True)


@pytest.fixture
def effort(request):
    return request.config.getoption("--effort")


@pytest.fixture
def draw(request):
    """Random numbers that depend only on the run's seed and the test's name, its parameters included."""
    return random.Random(f"{request.config.getoption('--seed')} {request.node.name}")


@pytest.fixture(autouse=True)
def on_ray(request, monkeypatch):
    """Whether the test is marked `cluster`. If it is not, its connections get the in-process stand-in."""
    if request.node.get_closest_marker("cluster"):
        return True
    assert "cluster" not in request.fixturenames, "A test that uses the cluster must be marked `cluster`."
    stand_in_for_ray(monkeypatch)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # only a power cut would show the difference
    return False


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """One warm cluster for all marked tests that do not need their own."""
    with bulkfence.connect(tmp_path_factory.mktemp("keeper"), engines=2, max_engines=20) as keeper:
        yield keeper.cluster_start()
        keeper.cluster_stop()


@pytest.fixture
def connect(request, on_ray):
    """`bulkfence.connect`, with the shared cluster running if the test is to have one."""
    if on_ray:
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith(_CREDENTIALS)]:
                patch.delenv(name)
            request.getfixturevalue("cluster")
    return bulkfence.connect


@pytest.fixture
def db(connect, tmp_path):
    with connect(tmp_path / "warehouse") as database:
        yield database


@pytest.fixture
def shell(connect, on_ray, tmp_path):
    """The command line, on the same engines and home as `db`."""
    return Shell(tmp_path) if on_ray else InProcessShell(tmp_path)


@pytest.fixture
def lone_shell(on_ray, tmp_path):
    """The command line where no cluster runs, unless the test starts one."""
    assert on_ray, "A test that starts a cluster must be marked `cluster`."
    shell = Shell(tmp_path, XDG_STATE_HOME=str(tmp_path / "state"))
    yield shell
    if (tmp_path / "state").exists():
        shell.run("cluster", "stop")


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with servers.s3(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The URL of an empty bucket. Only clients get the credentials: the cluster was started without them."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    name = f"bucket-{secrets.token_hex(4)}"
    servers.s3_client(s3_server).create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    with servers.spark(tmp_path_factory.mktemp("spark")) as session:
        yield session


@pytest.fixture
def schema(postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    return Schema(postgres)


@pytest.fixture
def corpus():
    folder = Path(__file__).parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the public corpus is not in ../shared/corpus")
    return folder
