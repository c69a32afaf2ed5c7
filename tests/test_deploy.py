"""deploy/ and dashboards/, as far as they can be run without Docker, Kubernetes or Grafana."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.parse
import urllib.request

import pytest
import yaml

import bulkfence
from bulkfence.storage import Storage
from support.commands import EXAMPLES
from support.crashes import Failpoint
from support.ray_cluster import ROOT, RayCluster
from support.servers import free_port, s3_client, serving, wait_until

SECRETS = {
    name: f"chosen-{name}" for name in ("RAY_AUTH_TOKEN", "MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD", "GRAFANA_PASSWORD")
}
COMPOSE = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def test_compose_publishes_on_loopback_only_and_has_no_password_of_its_own():
    command = [tool("docker-compose"), "-f", ROOT / "deploy/compose.yaml", "config", "--format", "json"]
    services = json.loads(
        subprocess.run(command, env={**os.environ, **SECRETS}, check=True, capture_output=True).stdout
    )["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    mounts = [
        volume["source"]
        for service in services.values()
        for volume in service.get("volumes", ())
        if volume["type"] == "bind"
    ]
    assert len(mounts) == 5 and all(map(os.path.exists, mounts))
    for missing in SECRETS:
        assert subprocess.run(command, env={**os.environ, **SECRETS, missing: ""}, capture_output=True).returncode != 0


def test_the_kubernetes_manifests_build_and_fit_together():
    built = subprocess.run(
        [tool("kustomize"), "build", ROOT / "deploy/kuberay"], check=True, capture_output=True
    ).stdout
    found = {manifest["kind"]: manifest["spec"] for manifest in yaml.safe_load_all(built)}
    (head,) = found["RayCluster"]["headGroupSpec"]["template"]["spec"]["containers"]
    ports = {port["name"]: str(port["containerPort"]) for port in head["ports"]}
    assert {
        "name": "BULKFENCE_METRICS_PORT",
        "value": ports[found["PodMonitor"]["podMetricsEndpoints"][0]["port"]],
    } in head["env"]
    assert found["RayCluster"]["authOptions"] == {"mode": "token"}


@pytest.mark.cluster
def test_the_images_build_step_compiles_kernels_that_need_no_second_compiling(tmp_path):
    (step,) = re.findall(r"^RUN python (.*)$", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE)
    environment = {
        **os.environ,
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
    }
    stamps = []
    for _ in range(2):
        subprocess.run([sys.executable, *step.split()], env=environment, check=True)
        stamps.append({path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")})
    assert stamps[0] == stamps[1] != {}


def test_the_dashboards_are_what_the_generator_writes():
    spec = importlib.util.spec_from_file_location("generate", ROOT / "dashboards/generate.py")
    generate = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(generate)
    assert generate.dashboards() == {path.name: path.read_text() for path in (ROOT / "dashboards/grafana").iterdir()}


def test_each_alert_fires_and_has_a_runbook_entry():
    subprocess.run([tool("promtool"), "test", "rules", ROOT / "dashboards/alerts-test.yaml"], check=True)
    rules = yaml.safe_load((ROOT / "dashboards/alerts.yaml").read_text())["groups"][0]["rules"]
    tested = set(re.findall(r"alertname: (\w+)", (ROOT / "dashboards/alerts-test.yaml").read_text()))
    headings = re.findall(r"^## (.*)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert {rule["alert"] for rule in rules} == tested
    assert [rule["annotations"]["runbook_url"].partition("#")[2] for rule in rules] == [
        heading.lower().replace(" ", "-") for heading in headings
    ]


@pytest.fixture(scope="module")
def compose_head(s3_server):
    """The head as Compose starts it. Its nodes have the credentials, as they would from a role."""
    with RayCluster(**s3_server, BULKFENCE_ENGINES="1", BULKFENCE_ENGINE_COOL_DOWN="0") as cluster:
        cluster.start(COMPOSE["head"]["command"])
        wait_until(lambda: 'bulkfence_engines{state="healthy"} 1' in cluster.metrics(), 120)
        yield cluster


def numbers(count):
    return "id,note\n" + "".join(f'{"x" if n % 97 == 0 else n},"two\nlines"\n' for n in range(count))


@pytest.mark.cluster
def test_ray_jobs(compose_head, write, tmp_path, bucket):
    write(
        "job/pipes.py",
        "import bulkfence\nclass Pipes(bulkfence.SerDe):\n    def deserialize(self, record): return {'id': record.strip(b'|')}",
    )
    write("job/t.sql", "CREATE TABLE t (id INT)")
    write("job/job.yaml", f"sources: {bucket}/in.txt\ninto: t\nddl: t.sql\nformat: pipes:Pipes\nsplit_size: 2000")
    Storage().at(bucket).write(f"{bucket}/in.txt", b"".join(b"|%d|\n" % number for number in range(5000)))

    def submit(*words, name):
        command = (
            "submit",
            "--submission-id",
            name,
            "--working-dir",
            ".",
            "--",
            "bulkfence",
            "load",
            "--job",
            "job.yaml",
            *words,
        )
        return compose_head.job(*command, cwd=tmp_path / "job")

    refused = submit(name="no-home")
    assert "would vanish with the job's working directory" in refused.communicate()[0] and refused.returncode != 0

    engines, home = compose_head.shell.json("engines"), ("--home", f"{bucket}/home")
    failpoint = Failpoint("after-recovery-point")
    first = submit(*home, name="first")
    failpoint.wait()
    last_step = Failpoint("before-bad-files")
    compose_head.job("stop", "first", cwd=tmp_path).communicate()
    failpoint.release()
    last_step.release()
    first.communicate()
    (stopped,) = compose_head.shell.json("status", *home)
    assert stopped["state"] in ("stopped", "interrupted")

    second = submit(*home, name="second")
    log = second.communicate()[0]
    assert second.returncode == 0, log
    assert f"Load {stopped['load_id']} resumes" in log and "Loaded 5,000 records into t" in log
    assert [engine["pid"] for engine in compose_head.shell.json("engines")] == [engine["pid"] for engine in engines]


@pytest.mark.cluster
def test_a_source_in_a_jobs_working_directory_loads_once_whatever_else_changes_there(compose_head, write, tmp_path):
    write("job/t.sql", "CREATE TABLE t (id INT)")

    def submit(source):
        write("job/in.csv", source)
        load = ("bulkfence", "load", "in.csv", "--into", "t", "--ddl", "t.sql", "--home", tmp_path / "home")
        return compose_head.job("submit", "--working-dir", ".", "--", *load, cwd=tmp_path / "job").communicate()[0]

    assert "Loaded 2 records" in submit("id\n1\n2\n")
    write("job/note.txt", "This gives the folder another path.")
    assert "Nothing to load" in submit("id\n1\n2\n")
    assert "--allow-changed" in submit("id\n3\n4\n")


@pytest.mark.cluster
def test_prometheus_has_data_for_every_panel_and_agrees_with_the_report(compose_head, write, tmp_path):
    config = yaml.safe_load((ROOT / "deploy/prometheus.yaml").read_text())
    config["global"]["scrape_interval"], config["rule_files"] = "300ms", [str(ROOT / "dashboards/alerts.yaml")]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{compose_head.metrics_port}"]
    port, shell = free_port(), compose_head.shell
    options = (
        f"--config.file={write('prometheus.yaml', yaml.safe_dump(config))}",
        f"--storage.tsdb.path={tmp_path}/data",
    )

    def ask(query):
        query = query.replace("$__rate_interval", "2m").replace("$__range", "1h")
        try:
            with urllib.request.urlopen(
                f"http://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
            ) as reply:
                return [
                    float(series["value"][1])
                    for series in json.load(reply)["data"]["result"]
                    if series["value"][1] != "NaN"
                ]
        except urllib.error.HTTPError as error:
            assert error.code == 503, query  # still starting
            return []

    with serving([tool("prometheus"), *options, f"--web.listen-address=127.0.0.1:{port}"], port):
        wait_until(lambda: ask("up") == [1])
        home = "--home", tmp_path / "home"
        shell.run("sql", "CREATE TABLE watched (id INT, note VARCHAR)", *home)
        failpoint = Failpoint("after-data-files")
        load = shell.start(
            "load", write("in.csv", numbers(20_000)), "--into", "watched", "--split-size", "20KiB", "--json", *home
        )
        engine = failpoint.wait()
        wait_until(
            lambda: (
                ask('bulkfence_loads{state="running"}') == [1] and ask('bulkfence_records_read_total{table="watched"}')
            )
        )
        engine.kill()
        failpoint.release()
        report = json.loads(load.communicate()[0])
        shell.run(
            "sql",
            f"CREATE EXTERNAL TABLE bad (id INT) STORED AS orc LOCATION '{tmp_path}/in.csv'; FROM bad",
            *home,
            status=1,
        )

        expected = {
            'bulkfence_records_read_total{table="watched"}': report["read"],
            'sum(bulkfence_records_rejected_total{table="watched"})': report["input_rejected"],
            'bulkfence_rejects_total{table="watched", phase="acquisition", name="BAD_CHARACTER"}': 207,
            'bulkfence_source_bytes_total{table="watched"}': report["source_bytes"],
            'bulkfence_engine_replacements_total{cause="crash"}': 1,
            'bulkfence_errors_total{code="SQL5105N"}': 1,
            'bulkfence_loads{state="running"}': 0,
        }
        for query, value in expected.items():
            wait_until(lambda query=query, value=value: ask(query) == [value], 20, query)
        feed = shell.start(
            "load", write("drop/a.csv.gz", "no gzip").parent, "--into", "watched", "--every", "1s", *home
        )
        try:
            wait_until(lambda: ask('bulkfence_files{table="watched", state="set_aside"}') == [1])
            for path in (ROOT / "dashboards/grafana").iterdir():
                for query in (
                    target["expr"] for panel in json.loads(path.read_text())["panels"] for target in panel["targets"]
                ):
                    wait_until(lambda query=query: ask(query), 20, query)
        finally:
            feed.terminate()
            feed.communicate()
        wait_until(lambda: not ask("bulkfence_feed_last_look_timestamp_seconds"), 20)
    subprocess.run([tool("promtool"), "check", "metrics"], input=compose_head.metrics(), text=True, check=True)


@pytest.mark.cluster
def test_a_load_on_three_nodes_outlives_one_and_takes_on_another(compose_head, cluster, bucket):
    shell, source = compose_head.shell, f"{bucket}/in.csv"
    Storage().at(bucket).write(source, numbers(40_000).encode())
    doomed_node, _ = (compose_head.start(COMPOSE["worker"]["command"]) for _ in range(2))

    def nodes_with_engines():
        return {engine["node"] for engine in shell.json("engines") if engine["state"] == "healthy"}

    def autoscaler_status():
        command, environment = ["ray", "status", "--address", compose_head.address], os.environ | compose_head.variables
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

    def held_on_the_doomed_node():
        if (holder := failpoint.holder()) and doomed_node not in holder.parents():
            failpoint.pass_one()
            return False
        return holder

    before = wait_until(lambda: len(nodes := nodes_with_engines()) == 3 and nodes, 120)
    with bulkfence.connect(f"{bucket}/calm") as calm, bulkfence.connect(f"{bucket}/disturbed") as disturbed:
        for db in (calm, disturbed):
            db.sql("CREATE TABLE t (id INT, note VARCHAR)")
        calm.load(source, into="t")
        failpoint = Failpoint("after-data-files")
        load = shell.start("load", source, "--into", "t", "--split-size", "2KiB", "--home", disturbed.home)
        wait_until(held_on_the_doomed_node)
        wait_until(lambda: re.search(r"^bulkfence_backlog_splits [1-9]", compose_head.metrics(), re.MULTILINE))
        wait_until(lambda: re.search(r"request_resources:\s+{[^}]*'CPU': 1", autoscaler_status()), 30, "demand")
        compose_head.kill(doomed_node)
        failpoint.release()
        compose_head.start(COMPOSE["worker"]["command"])
        assert load.wait(200) == 0, load.communicate()
        for query in ("FROM t ORDER BY id", "SELECT * EXCLUDE (LoadId) FROM t_e1"):
            assert disturbed.sql(query) == calm.sql(query)
    after = wait_until(lambda: len(nodes := nodes_with_engines()) == 3 and nodes, 120)
    assert len(before & after) == 2


@pytest.mark.cluster
def test_kuberays_start_parameters_and_example_job(s3_server, monkeypatch, tmp_path):
    """KubeRay makes each pod's `ray start` from rayStartParams, and submits a RayJob's entrypoint."""
    spec = yaml.safe_load((ROOT / "deploy/kuberay/cluster.yaml").read_text())["spec"]
    entrypoint = yaml.safe_load((ROOT / "deploy/kuberay/job.yaml").read_text())["spec"]["entrypoint"]
    s3_client(s3_server).create_bucket(Bucket="lake")
    s3_client(s3_server).put_object(
        Bucket="lake", Key="feeds/orders/1.csv", Body=(EXAMPLES / "orders.csv").read_bytes()
    )

    def ray_start(group, *words):
        flags = (
            f"--{name}" if value == "true" else f"--{name}={value}" for name, value in group["rayStartParams"].items()
        )
        return ["ray", "start", "--block", *words, *flags]

    with RayCluster(**s3_server, BULKFENCE_HOME="s3://lake/warehouse", BULKFENCE_ENGINES="1") as cluster:
        cluster.start(ray_start(spec["headGroupSpec"], "--head"))
        cluster.start(ray_start(spec["workerGroupSpecs"][0], "--address", "head:6379"))
        cluster.shell.run("sql", "-f", EXAMPLES / "orders.sql")
        job = cluster.job("submit", "--", *shlex.split(entrypoint), cwd=tmp_path)
        assert "Loaded 9 of 12 records" in job.communicate()[0] and job.returncode == 0
