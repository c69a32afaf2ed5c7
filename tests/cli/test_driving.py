"""Help, completion, progress, and the lists of loads and log entries."""

import os
import re
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

import bulkfence
from bulkfence.cli import progress
from bulkfence.cli.progress import Gauge, watching
from bulkfence.load.job.options import LoadOptions
from bulkfence.load.run.watch import Watch
from support.commands import BULKFENCE, EXAMPLES

EXAMPLE = ("load", EXAMPLES / "orders.csv", "--into", "orders", "--ddl", EXAMPLES / "orders.sql")


def test_help_has_every_option_under_a_topic_and_names_its_value(shell):
    text = shell.run("load", "--help").stdout
    assert re.findall(r"^(\w.*):$", text, re.MULTILINE)[:3] == ["The load", "Which files to take", "Formats"]
    assert all(f"  --{name.replace('_', '-')} " in text for name in LoadOptions.model_fields)
    assert "--mode insert|upsert|update|delete|replace" in text and "--ddl FILE" in text and " VALUE " not in text


def test_the_workers_counts_come_only_when_asked_for(shell):
    assert "Ctot" not in shell.run(*EXAMPLE, "--load-id", "a").stdout
    for text in (shell.run("status", "a").stdout, shell.run(*EXAMPLE, "--force", "--verbose").stdout):
        assert ["Ctot", "10", "10", "1", "9"] in [line.split()[:5] for line in text.splitlines()]


def test_status_lists_source_mode_and_cause_and_narrows_down(shell, write):
    shell.run(*EXAMPLE, "--load-id", "good")
    shell.run(*EXAMPLE, "--load-id", "bad", "--mode", "replace", "--max-rejects", "1", status=1)
    shell.run("load", write("other.csv", "a\n1\n"), "--into", "other", "--infer", "--load-id", "third")
    _, third, bad, cause, good = shell.run("status").stdout.splitlines()
    assert third.split()[:4] == ["third", "other", "insert", "committed"] and third.endswith(" other.csv")
    assert bad.split()[2:4] + bad.split()[6:9] == ["replace", "failed", "12", "-", "3"]
    assert cause.startswith("  3 of 12 records were rejected, which is more than the limit of 1.")
    assert good.split()[6:9] == ["12", "9", "3"]

    def ids(*words):
        return [report["load_id"] for report in shell.json("status", *words)]

    assert ids("--table", "ORDERS") == ["bad", "good"]
    assert ids("--state", "committed") == ["third", "good"]
    assert ids("--state", "committed", "--table", "orders", "--limit", "1") == ["good"]
    assert shell.run("status", "--state", "running").stdout == "There are no such loads.\n"
    assert "Did you mean orders?" in shell.run("status", "--table", "ordrs", status=2).stderr
    assert "is not one of 'running'" in shell.run("status", "--state", "broken", status=2).stderr


def test_a_load_that_did_not_commit_has_affected_nothing(shell):
    failed = shell.json(*EXAMPLE, "--load-id", "a", "--max-rejects", "1", status=1)
    assert "Affected" not in shell.run("status", "a").stdout
    for report in (failed, shell.json("status", "a"), shell.json("abort", "a")):
        assert (report["applied"], report["affected"], report["partitions"][0]["affected"]) == (10, 0, 0)


def test_people_get_the_newest_loads_and_programs_all(shell, db, write):
    for number in range(22):
        db.load(write(f"{number}.csv", f"a\n{number}\n"), into="t", infer=True)
    lines = shell.run("status").stdout.splitlines()
    assert len(lines) == 22 and lines[1].endswith("21.csv") and "--limit" in lines[-1]
    assert len(shell.json("status")) == 22


def test_log_lists_its_entries(shell, write):
    assert shell.run("log").stdout == "There are no log entries.\n"
    shell.run("sql", f"CREATE EXTERNAL TABLE bad (id INT) STORED AS orc LOCATION '{write('a.orc', 'no ORC')}'")
    ids = [shell.json("sql", "FROM bad", status=1)["error"]["log_id"] for _ in range(2)]
    assert [entry["log_id"] for entry in shell.json("log")] == ids[::-1]
    assert [entry["log_id"] for entry in shell.json("log", "--limit", "1")] == ids[1:]
    assert ids[0] in shell.run("log").stdout and "a.orc" in shell.run("log").stdout


def test_the_load_log_has_line_column_and_value_as_plain_text(db, write):
    db.sql("CREATE TABLE t (id INT, note VARCHAR)")
    report = db.load(write("a.csv", 'id,note\n1,"two\nlines"\n"x\x1b\ny",b\n'), into="t")
    assert Path(report.log).read_text().splitlines()[2:5] == ["  line: 4", "  column: id", r'  value: "x\x1b\ny"']


def test_a_shell_completes_commands_options_values_tables_and_loads(shell, tmp_path):
    shell.run(*EXAMPLE, "--load-id", "monday")
    shell.run("sql", 'CREATE TABLE "o; touch x" (a INT)')

    def offered(line):
        script = f"""eval "$(bulkfence completion bash)"
            COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _bulkfence_completion bulkfence
            printf '%s\\n' "${{COMPREPLY[@]}}" """
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        return subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=environment, text=True).split()

    assert offered("bulkfence resu") == ["resubmit", "resume"]
    assert offered("bulkfence load --max-r") == ["--max-rejects"]
    assert offered("bulkfence load --mode up") == ["upsert", "update"]
    assert offered("bulkfence load a.csv --into o") == ["orders"]
    assert offered("bulkfence load --into = o") == ["orders"] and "upsert" in offered("bulkfence load --mode =")
    assert offered("bulkfence undo m") == ["monday"]
    assert offered("bulkfence undo --home elsewhere m") == []


@pytest.mark.parametrize(("name", "position"), [("zsh", "2"), ("fish", "--mode=ups")])
def test_zsh_and_fish_are_offered_the_option_with_its_value(name, position):
    words = {
        "_BULKFENCE_COMPLETE": f"{name}_complete",
        "COMP_WORDS": "bulkfence load --mode=ups",
        "COMP_CWORD": position,
    }
    offered = subprocess.check_output([BULKFENCE], env=os.environ | words, text=True)
    assert re.split("[,\n]", offered)[:2] == ["plain", "--mode=upsert"]


def report_at(done_bytes):
    return bulkfence.Report(
        "a", "t", "running", "", datetime.now(UTC), read=5, source_bytes=1000, done_bytes=done_bytes
    )


def test_progress_gives_a_share_only_while_there_is_more_to_read():
    gauge = Gauge()
    assert gauge.read("planning", 0) == (None, "Planning")
    for now, done in enumerate((0, 500)):
        gauge.note(report_at(done), "reading", now)
    share, words = gauge.read("reading", 2)
    assert share == 0.5 and words.startswith("Reading: 5 records, 0 rejected") and words.endswith("0:02 left")
    gauge.note(report_at(999), "reading", 3)
    assert f"{gauge.read('reading', 3)[0]:.0%}" == "99%"
    gauge.note(report_at(1000), "reading", 4)
    assert gauge.read("reading", 4)[0] is None
    assert gauge.read("committing", 5) == (None, "Committing: 5 records, 0 rejected")


def test_a_phase_without_news_still_shows_and_a_waiting_feed_is_silent(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.01)
    with watching() as watch:
        watch.phase, printed = "committing", ""
        while "Committing\n" not in printed:
            printed += capsys.readouterr().err
        watch.phase = "waiting"
        time.sleep(0.1)
    assert "Waiting" not in capsys.readouterr().err


def test_a_keyed_load_names_its_phases_in_order(db, write):
    phases = []

    class Recording(Watch):
        def __setattr__(self, name, value):
            phases.extend([value] if name == "phase" else [])
            super().__setattr__(name, value)

    db.sql("CREATE TABLE t (id INT PRIMARY KEY)")
    db.load(write("a.csv", "id\n1\n1\n2\n"), into="t", watch=Recording())
    expected = ["planning", "reading", "checking keys", "reading again", "writing rejects", "committing"]
    assert [phase for phase in dict.fromkeys(phases) if phase in expected] == expected


@pytest.mark.parametrize(
    ("words", "sentence"),
    [
        (("sql", "SELECT quantty FROM orders"), "Table orders has no column quantty. Did you mean quantity?"),
        (("sql", "SELECT o.zzz FROM orders o"), "Table orders has no column zzz. The columns are order_id, customer,"),
        (("sql", "DELETE FROM orders WHERE custmer = 'a'"), "has no column custmer. Did you mean customer?"),
        (("load", "noise.csv", "--into", "orders"), "noise.csv is not text"),
        (("load", "noise.csv", "--into", "new", "--infer"), "noise.csv is not text"),
        (("load", "one.csv", "--into", "orders"), "The only record was rejected. The most common cause is"),
        (("load", "one.csv"), "Pass --into TABLE"),
        (("load", "one.csv", "--into", "orders", "--skip", "x"), "skip cannot be 'x': give a whole number."),
        (
            ("load", "one.csv", "--into", "orders", "--mode", "upsrt"),
            "mode cannot be 'upsrt': give 'insert', 'upsert',",
        ),
        (("load", "one.csv", "--into", "orders", "--mode", "upsert"), "ALTER TABLE orders ADD PRIMARY KEY"),
        (("load", "--job", "job.yaml"), "There is no option max_reject. Did you mean max_rejects?"),
        (("abort", "first"), "bulkfence undo first"),
    ],
)
def test_a_message_says_what_happened_and_what_to_do(shell, write, draw, words, sentence):
    shell.run(*EXAMPLE, "--load-id", "first")
    write("noise.csv", b"\xff\x01" * 16 + draw.randbytes(5000))
    write("one.csv", "order_id,customer,item,quantity,unit_price,shipped_on\nx,a,b,1,1,\n")
    write("job.yaml", "sources: one.csv\ninto: orders\nmax_reject: 1")
    assert sentence in shell.run(*words, status=1 if "only record" in sentence else 2).stderr


@pytest.mark.parametrize(("word", "times", "is_marker"), [("ten", 3, False), ("n.a.", 3, True), ("leer", 10, True)])
def test_only_a_likely_marker_is_offered_as_null(db, write, word, times, is_marker):
    db.sql("CREATE TABLE t (id INT, n INT)")
    hint = db.load(write("a.csv", "id,n\n1,1\n" + f"2,{word}\n" * times), into="t").hint
    assert (f'If "{word}" stands for a missing value, pass --null={word}' in (hint or "")) == is_marker


def test_status_names_the_source_of_a_load_that_failed_in_planning(shell, write):
    shell.run("sql", "CREATE TABLE t (id INT)")
    shell.run("load", write("bad.csv.gz", "no gzip"), "--into", "t", status=1)
    assert shell.run("status").stdout.splitlines()[1].endswith(" bad.csv.gz")


def test_advice_leads_somewhere(shell, write):
    dry = shell.run(*EXAMPLE, "--dry-run", "--max-rejects", "1", status=1).stdout
    assert "This was a dry run" in dry and "resume" not in dry
    shell.run(*EXAMPLE, "--load-id", "monday")
    looking_back = shell.run("status", "monday").stdout
    assert "resubmit" not in looking_back and "bulkfence rejects --table orders" in looking_back
    assert "monday" in shell.run("status", "--state", "COMMITTED").stdout
    assert "bulkfence status monday" in shell.run("log", "monday", status=2).stderr
    job = write("job.yaml", "sources: [${name}.csv]\ninto: t")
    assert "pass it as --job" in shell.run("load", job, status=2).stderr
    assert "line 1, column 12" in (said := shell.run("load", "--job", job, status=2).stderr) and "in quotes" in said
    assert "gives a twice" in shell.run("load", "--job", job, "--var", "a=1", "--var", "a=2", status=2).stderr


def test_files_whose_load_was_undone_are_not_said_to_be_in_the_table(shell, write):
    write("drop/a.csv", "id\n1\n")
    shell.run("load", "drop", "--into", "t", "--infer", "--load-id", "first")
    shell.run("undo", "first")
    for _ in range(2):
        said = shell.run("load", "drop", "--into", "t").stdout
        assert "Skipped 1 file whose load was undone" in said and "already has" not in said
