"""A real Ray cluster on this machine, started with the commands that deploy/ uses."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil

from support.commands import Shell
from support.servers import free_port, wait_until

ROOT = Path(__file__).parents[2]
_HOST = "127.0.0.2"  # loopback too, but Ray would swap 127.0.0.1 for the machine's outside address
_OWN_PORTS = (
    "--dashboard-agent-listen-port",
    0,
    "--min-worker-port",
    0,
    "--max-worker-port",
    0,
    "--object-store-memory",
    200 << 20,
)


class RayCluster:
    def __init__(self, **variables):
        self.folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))  # short, since it holds sockets
        self.port, self.dashboard_port, self.metrics_port = free_port(), free_port(), free_port()
        self.address, self.nodes = f"{_HOST}:{self.port}", []
        # With this file, Ray does not ask cloud metadata addresses where it runs.
        (self.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        self.variables = {
            "HOME": str(self.folder),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_TMPDIR": str(self.folder),
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled:",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "1000",
            "BULKFENCE_METRICS_PORT": str(self.metrics_port),
            **variables,
        }
        self.shell = Shell(self.folder, **self.variables, RAY_ADDRESS=self.address)

    def start(self, command):
        """Runs a manifest's command, with its names and ports changed to this machine's."""
        words = [str(word).replace("head:6379", self.address).replace("0.0.0.0", "127.0.0.1") for word in command]
        is_head = "head" in words or "--head" in words
        own = (
            ("--port", self.port, "--dashboard-port", self.dashboard_port, "--ray-client-server-port", free_port())
            if is_head
            else ()
        )
        program = ROOT / "deploy" / words[0] if words[0] == "start-node" else words[0]
        arguments = [str(word) for word in (program, *words[1:], *own, "--node-ip-address", _HOST, *_OWN_PORTS)]
        with open(self.folder / f"node-{len(self.nodes)}.log", "w") as log:
            node = subprocess.Popen(
                arguments, env={**os.environ, **self.variables}, cwd=self.folder, stdout=log, stderr=log
            )
        self.nodes.append(psutil.Process(node.pid))
        wait_until(lambda: "Ray runtime started" in Path(log.name).read_text() or node.poll() is not None, 120)
        assert node.poll() is None, Path(log.name).read_text()
        return self.nodes[-1]

    def job(self, *words, cwd, **options):
        address = f"http://127.0.0.1:{self.dashboard_port}"
        environment = {**os.environ, **self.variables, "RAY_API_SERVER_ADDRESS": address}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(["ray", "job", *map(str, words)], env=environment, cwd=cwd, **streams, **options)

    def metrics(self):
        with (
            suppress(urllib.error.URLError, ConnectionError),
            urllib.request.urlopen(f"http://127.0.0.1:{self.metrics_port}/metrics") as reply,
        ):
            return reply.read().decode()
        return ""

    def kill(self, node):
        with suppress(psutil.NoSuchProcess):
            for process in [node, *node.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            node.wait()
        self.nodes.remove(node)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes[::-1]:
            self.kill(node)
        shutil.rmtree(self.folder, ignore_errors=True)
