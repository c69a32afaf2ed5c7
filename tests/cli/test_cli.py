import json
import os
import pty
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

import psutil
import pytest

from support.commands import EXAMPLES
from support.crashes import Failpoint
from support.servers import free_port, wait_until

EXAMPLE = ("load", EXAMPLES / "orders.csv", "--into", "orders", "--ddl", EXAMPLES / "orders.sql")


def test_the_summary_answers_what_happened_and_what_to_do_next(shell):
    text = shell.run(*EXAMPLE).stdout
    assert "Loaded 9 of 12 records into orders" in text
    assert '1  BAD_DATETIME   shipped_on  first at orders.csv:9   "2026-02-30"' in text
    (report,) = shell.json("status")
    assert f"Correct the files in warehouse/loads/{report['load_id']}/" in text
    assert set(shell.run("status", report["load_id"]).stdout.splitlines()) > set(text.splitlines()[:-2])
    assert 'orders.csv:6  quantity is not a valid INTEGER: "ten"' in shell.run("rejects", report["load_id"]).stdout
    assert "Nothing to load" in shell.run(*EXAMPLE).stdout


def test_the_json_report_has_the_documented_keys(shell):
    report = shell.json(*EXAMPLE)
    counts = {
        "read": 12,
        "input_rejected": 2,
        "requested": 10,
        "applied": 10,
        "rejected": 1,
        "affected": 9,
        "ignored": 0,
    }
    assert (
        report.items() >= {**counts, "state": "committed", "table": "orders", "error": None, "resumed_bytes": 0}.items()
    )
    assert report["partitions"][0].keys() >= {"pno", "dist_wait_ms", "prepare_wait_ms", "execute_wait_ms"}
    assert report["bad_files"][0].keys() == {"source", "input_bad", "sql_bad"}
    failed = shell.json(*EXAMPLE, "--force", "--max-rejects", "1", status=1)
    assert (failed["state"], failed["error"]["code"]) == ("failed", "REJECT_LIMIT")
    assert shell.json("status", failed["load_id"], "--wait", status=1) == failed


def test_rows_as_json_csv_and_a_table(shell):
    query = """SELECT 1.50::DECIMAL(5,2) AS d, TIMESTAMPTZ '2026-01-31 10:00:00+01' AS t, 'ab'::BLOB AS b, NULL AS n,
               '=1+1' AS f, -3 AS i, chr(27) || '[2J' AS c, [1, 2] AS l"""
    assert shell.json("sql", query) == [
        {
            "d": "1.50",
            "t": "2026-01-31T09:00:00+00:00",
            "b": "YWI=",
            "n": None,
            "f": "=1+1",
            "i": -3,
            "c": "\x1b[2J",
            "l": [1, 2],
        }
    ]
    assert (
        shell.run("sql", query, "--csv")
        .stdout.splitlines()[1]
        .startswith("1.50,2026-01-31T09:00:00+00:00,YWI=,,'=1+1,-3,")
    )
    assert "\\x1b[2J" in shell.run("sql", "-f", "-", stdin=query).stdout


@pytest.mark.parametrize(
    ("words", "sentence"),
    [
        (("load", "nowhere.csv", "--into", "t"), "There is no file or folder nowhere.csv."),
        (("load", "*.nothing", "--into", "t"), "No file matches *.nothing."),
        (("load", EXAMPLES / "orders.csv", "--into", "nope"), "There is no table nope"),
        (("sql", "SELECT * FROM nope_e1"), "There is no table nope"),
        (("sql", f"SELECT * FROM '{EXAMPLES}/orders.csv'"), "disabled"),
        (("status", "nope"), "There is no load nope"),
        (("log", "nope"), "There is no log entry nope"),
        ((*EXAMPLE, "--mode", "sideways"), "mode cannot be 'sideways'"),
        ((*EXAMPLE, "--engine-memory", "lots"), "engine_memory must be a size"),
        ((*EXAMPLE, "--wrong"), "No such option"),
    ],
)
def test_a_refusal_is_one_sentence_and_exit_status_2(shell, words, sentence):
    result = shell.run(*words, "--json", status=2)
    (line,) = result.stderr.splitlines()
    assert sentence in line
    assert json.loads(result.stdout)["error"].keys() == {"code", "reason_code", "message", "log_id"}


@pytest.mark.cluster
def test_an_address_where_no_cluster_answers_is_refused(lone_shell):
    address = f"127.0.0.1:{free_port()}"
    (line,) = lone_shell.run("engines", "--address", address, status=2).stderr.splitlines()
    assert f"No Ray cluster answers at {address}" in line


@pytest.mark.cluster
def test_a_terminal_gets_a_progress_bar(shell):
    ours, theirs = pty.openpty()
    shell.variables["TERM"] = "xterm"
    failpoint = Failpoint("before-bad-files")
    process = shell.start(*EXAMPLE, stderr=theirs)
    os.close(theirs)
    screen = b""
    with suppress(OSError):  # how a terminal says that its program has ended
        while chunk := os.read(ours, 4096):
            screen += chunk
            if b"Writing rejects: 12 records, 3 rejected" in screen:
                failpoint.release()
    assert process.wait() == 0
    assert "━" in screen.decode() and "100%" not in screen.decode()


@pytest.mark.cluster
@pytest.mark.parametrize("ending", [None, signal.SIGKILL])
def test_an_embedded_cluster_stays_on_loopback_and_leaves_no_process(lone_shell, ending):
    process = lone_shell.start(*EXAMPLE)
    family, addresses = set(), set()
    while process.poll() is None:
        try:
            family |= set(psutil.Process(process.pid).children(recursive=True))
            for member in [psutil.Process(process.pid), *family]:
                addresses |= {
                    end.ip
                    for connection in member.net_connections()
                    for end in (connection.laddr, connection.raddr)
                    if end
                }
            if ending and sum("EngineActor" in " ".join(member.cmdline()) for member in family) == 2:
                process.send_signal(ending)
        except psutil.NoSuchProcess:
            family = {member for member in family if member.is_running() and member.status() != psutil.STATUS_ZOMBIE}

    def living():
        return [member for member in family if member.is_running() and member.status() != psutil.STATUS_ZOMBIE]

    assert process.returncode == (-ending if ending else 0)
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    wait_until(lambda: not living(), seconds=5 if ending else 0)


@pytest.mark.cluster
def test_the_warm_cluster_is_shared_and_refuses_other_settings(lone_shell):
    assert lone_shell.json("cluster", "status")["running"] is False
    host = psutil.Process(lone_shell.json("cluster", "start", "--engines", "1", "--engine-memory", "1GiB")["pid"])
    (engine,) = lone_shell.json("engines")
    assert (engine["state"], engine["memory_limit_bytes"], engine["open_requests"]) == ("healthy", 1 << 30, 0)
    lone_shell.run(*EXAMPLE)
    assert lone_shell.json("engines")[0]["pid"] == engine["pid"]
    assert "engines=1, not 2" in lone_shell.run("engines", "--engines", "2", status=2).stderr
    family = host.children(recursive=True)
    lone_shell.run("cluster", "stop")
    assert not [member for member in family if member.is_running() and member.status() != psutil.STATUS_ZOMBIE]


def test_help_status_and_ddl_do_not_import_ray(tmp_path):
    script = """if True:
        import sys
        from bulkfence.cli.main import _run
        for words in (["--help"], ["load", "--help"], ["status"]):
            assert _run(words) == 0
        assert "pyarrow" not in sys.modules
        assert _run(["sql", "CREATE TABLE t (a INT); SHOW TABLES"]) == _run(["status"]) == 0
        assert not {"ray", "numba"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.cluster
def test_a_cold_load_does_not_import_pandas_and_leaves_no_files(lone_shell):
    with tempfile.TemporaryDirectory() as folder:  # the test's own has too long a path for Ray's sockets
        lone_shell.variables |= {"PYTHONVERBOSE": "1", "RAY_TMPDIR": folder}
        done = lone_shell.run("load", EXAMPLES / "orders.csv", "--into", "orders", "--ddl", EXAMPLES / "orders.sql")
        assert [files for _, _, files in os.walk(folder) if set(files) - {"session_latest"}] == []
    assert "import 'pyarrow'" in done.stderr and "import 'pandas'" not in done.stderr
