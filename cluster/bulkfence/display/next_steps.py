"""How to spell the next thing to do, for someone in a shell and for someone in Python."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from bulkfence.display.text import visible


class Caller(Protocol):
    def call(self, command: str, load_id: str, *, files: bool = False, max_rejects: str | None = None) -> str:
        """Text to paste. With `files`, it has a place for the user to name some."""


@dataclass(frozen=True)
class InShell:
    home_words: Sequence[str]
    """Those that make a next command use the same home."""

    def call(self, command: str, load_id: str, *, files: bool = False, max_rejects: str | None = None) -> str:
        limit = ["--max-rejects", max_rejects] if max_rejects else []
        return visible(shlex.join(["bulkfence", command, load_id, *self.home_words, *limit])) + " FILE..." * files

    def open_rejects(self, table: str) -> str:
        return visible(shlex.join(["bulkfence", "rejects", "--table", table, *self.home_words]))


class InPython:
    def call(self, command: str, load_id: str, *, files: bool = False, max_rejects: str | None = None) -> str:
        limit = f", max_rejects={max_rejects!r}" if max_rejects else ""
        return f"db.{command}({load_id!r}{', files' * files}{limit})"
