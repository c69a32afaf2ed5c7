"""Real servers on loopback, for as long as a test needs them."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import boto3
import botocore.exceptions
import psutil
import psycopg
import pytest

_UNPRIVILEGED = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
"""PostgreSQL and PgBouncer refuse to run as root."""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, seconds=60, what=None):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.02)
    return result


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command, port, **options):
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        wait_until(lambda: is_listening(port) or process.poll() is not None, what=command[0])
        assert process.poll() is None, f"{command[0]} did not start"
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def s3(folder):
    """MinIO, or moto's server where there is none. Yields the AWS variables that reach it."""
    port, key, secret = free_port(), f"key{secrets.token_hex(6)}", secrets.token_hex(16)
    if shutil.which("minio"):
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder]
    else:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    settings = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    variables = {
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
    }

    def is_ready():
        try:
            return s3_client(variables).list_buckets()
        except botocore.exceptions.ClientError:
            return False

    with serving(command, port, env={**os.environ, **settings}):
        wait_until(is_ready)
        yield variables


class Request(NamedTuple):
    time: float
    method: str
    path: str


class Relay:
    def __init__(self, variables, log):
        self.variables, self._log = variables, log

    def take_requests(self):
        """Those since the last call."""
        lines = self._log.read_text().splitlines()
        self._log.write_text("")
        return [Request(float(time), method, path) for time, method, path in map(str.split, lines)]


@contextmanager
def relay(variables, delay):
    """The S3 server of these variables, `delay` seconds away."""
    port, server_port = free_port(), variables["AWS_ENDPOINT_URL"].rpartition(":")[2]
    with tempfile.NamedTemporaryFile(prefix="bulkfence-relay-") as log:
        command = [sys.executable, "-I", Path(__file__).with_name("relay.py"), port, server_port, delay, log.name]
        with serving(command, port):
            yield Relay(variables | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}, Path(log.name))


def s3_client(variables=os.environ):
    return boto3.client(
        "s3",
        endpoint_url=variables["AWS_ENDPOINT_URL"],
        aws_access_key_id=variables["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
        region_name="us-east-1",
    )


class Postgres:
    """A server of the tests' own, which they can kill and start again."""

    def __init__(self, programs, folder):
        self.port, self.password, self._programs, self._folder = free_port(), secrets.token_hex(12), programs, folder
        self.url = f"postgresql://tester@127.0.0.1:{self.port}/postgres"
        (folder / "password").write_text(self.password)
        for path in (folder, folder / "password") if _UNPRIVILEGED else ():
            shutil.chown(path, "nobody")
        create = [
            programs / "initdb",
            folder / "data",
            "-U",
            "tester",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(
            [*create, "--locale=C", f"--pwfile={folder}/password"], check=True, capture_output=True, **_UNPRIVILEGED
        )

    def start(self):
        settings = ["-p", str(self.port), "-h", "127.0.0.1", "-k", str(self._folder), "-c", "max_wal_size=4GB"]
        command = [self._programs / "postgres", "-D", self._folder / "data", *settings]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **_UNPRIVILEGED)
        wait_until(self._answers, what="PostgreSQL")

    def kill(self):
        family = [psutil.Process(self.process.pid), *psutil.Process(self.process.pid).children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()
        psutil.wait_procs(family, timeout=1)

    def connect(self):
        return psycopg.connect(self.url, password=self.password, autocommit=True)

    def _answers(self):
        with suppress(psycopg.OperationalError), self.connect():
            return True
        return False


@contextmanager
def postgres():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        pytest.skip("PostgreSQL's server is not installed")
    with tempfile.TemporaryDirectory(prefix="bulkfence-postgres-") as folder:
        server = Postgres(Path(found).resolve().parent, Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.process.send_signal(signal.SIGQUIT)
            server.process.wait()


@contextmanager
def pgbouncer(server):
    """PgBouncer in transaction mode before the server. Yields its URL. Each transaction gets another server process."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("PgBouncer is not installed")
    with tempfile.TemporaryDirectory(prefix="bulkfence-pgbouncer-") as folder:
        port, users, settings = free_port(), Path(folder, "users"), Path(folder, "pgbouncer.ini")
        users.write_text(f'"tester" "{server.password}"\n')
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = plain\nauth_file = {users}\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        for path in (folder, users, settings) if _UNPRIVILEGED else ():
            shutil.chown(path, "nobody")
        with serving([program, settings], port, **_UNPRIVILEGED):
            yield f"postgresql://tester@127.0.0.1:{port}/postgres"


class MariaDb:
    """A server that reads and writes files in `folder`."""

    def __init__(self, folder):
        self.folder = folder

    def run(self, statements):
        """What the statements print."""
        command = ["mariadb", "--no-defaults", f"--socket={self.folder}/socket", "--user=root", "-BN"]
        done = subprocess.run(command, input=statements, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@contextmanager
def mariadb():
    program = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("MariaDB's server is not installed")
    with tempfile.TemporaryDirectory(prefix="bulkfence-mariadb-") as folder:
        os.mkdir(f"{folder}/data")
        user = ["--user=root"] * (os.geteuid() == 0)
        places = [f"--datadir={folder}/data", f"--socket={folder}/socket", f"--secure-file-priv={folder}"]
        settings = ["--skip-grant-tables", "--skip-innodb", "--default-storage-engine=MyISAM", "--skip-networking"]
        process = subprocess.Popen(
            [program, "--no-defaults", *user, *places, *settings], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            wait_until(lambda: os.path.exists(f"{folder}/socket") or process.poll() is not None, what="MariaDB")
            yield MariaDb(Path(folder))
        finally:
            process.kill()
            process.wait()


SPARK_ZONE = "America/New_York"


def spark(folder):
    """A session with Hive's SerDes, whose JVM is not in UTC either."""
    from pyspark.sql import SparkSession

    java = f"-Duser.timezone={SPARK_ZONE} -Dderby.system.home={folder} -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": java,
        "spark.sql.session.timeZone": SPARK_ZONE,
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.hadoop.hive.exec.dynamic.partition.mode": "nonstrict",
        "spark.hadoop.javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
    }
    with mock.patch.dict(os.environ, LC_ALL="C.UTF-8"):  # or Java cannot name a folder São Paulo
        return SparkSession.builder.master("local[1]").config(map=settings).enableHiveSupport().getOrCreate()


@contextmanager
def http(handler):
    """The URL of a server in this process."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
