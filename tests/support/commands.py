"""Running `bulkfence` as a user does."""

import io
import json
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from unittest import mock

from bulkfence.cli.main import _run

BULKFENCE = str(Path(sys.executable).with_name("bulkfence"))
EXAMPLES = Path(__file__).parents[2] / "examples"


class Shell:
    """Runs each command as a process of its own, in a folder and with further variables."""

    def __init__(self, folder, **variables):
        self.folder, self.variables = folder, variables

    def start(self, *words, **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        command = [BULKFENCE, *map(str, words)]
        return subprocess.Popen(command, cwd=self.folder, env={**os.environ, **self.variables}, **streams)

    def run(self, *words, status=0, stdin=None):
        done = self._complete(list(map(str, words)), stdin)
        assert done.returncode == status, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def _complete(self, words, stdin):
        process = self.start(*words, stdin=subprocess.PIPE)
        stdout, stderr = process.communicate(stdin, timeout=200)
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)


class InProcessShell(Shell):
    """Runs each command in the test's own process."""

    def start(self, *words, **options):
        raise AssertionError("A command can be started as a process only in tests that are marked `cluster`.")

    def _complete(self, words, stdin):
        given, stdout, stderr = (_text_stream(text) for text in (stdin or "", "", ""))
        with (
            chdir(self.folder),
            mock.patch.dict(os.environ, self.variables),
            mock.patch.multiple(sys, stdin=given, stdout=stdout, stderr=stderr),
        ):
            status = _run(words)
        return subprocess.CompletedProcess(words, status, _written(stdout), _written(stderr))


def _text_stream(text):
    return io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8")


def _written(stream):
    stream.seek(0)
    return stream.read()
