"""Following a page of the manual, as a reader would."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
_VARYING = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}|in \d+\.\d s")


@dataclass
class Step:
    language: str
    code: str
    output: str | None = None
    """What the page says that it prints."""


def steps_of(text):
    steps = []
    for language, body in re.findall(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        if language == "text":
            steps[-1].output = body
        else:
            assert language in ("sh", "python")
            steps.append(Step(language, body))
    return steps


class Reader:
    """Has a checkout's examples in a folder, and its environment activated."""

    def __init__(self, folder, **variables):
        shutil.copytree(ROOT / "examples", folder / "examples")
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._folder, self._environment = folder, os.environ | {"PATH": path} | variables

    def follow(self, step):
        program = ["bash", "-eo", "pipefail", "-c"] if step.language == "sh" else [sys.executable, "-c"]
        done = subprocess.run(
            [*program, step.code.replace("uv run ", "")],
            cwd=self._folder,
            env=self._environment,
            capture_output=True,
            text=True,
        )
        status = re.search(r"# exits with (\d)", step.code)
        assert done.returncode == (int(status[1]) if status else 0), f"{step.code}\n{done.stdout}\n{done.stderr}"
        if step.output is not None:
            assert _VARYING.sub("*", done.stdout) == _VARYING.sub("*", step.output), step.code
        return done.stdout
