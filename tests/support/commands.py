"""Running `bulkfence` as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

BULKFENCE = str(Path(sys.executable).with_name("bulkfence"))
EXAMPLES = Path(__file__).parents[2] / "examples"


class Shell:
    def __init__(self, folder, **variables):
        self.folder, self.variables = folder, variables

    def start(self, *words, **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        command = [BULKFENCE, *map(str, words)]
        return subprocess.Popen(command, cwd=self.folder, env={**os.environ, **self.variables}, **streams)

    def run(self, *words, status=0, stdin=None):
        process = self.start(*words, stdin=subprocess.PIPE)
        stdout, stderr = process.communicate(stdin, timeout=200)
        assert process.returncode == status, f"exit status {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)
