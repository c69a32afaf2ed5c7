"""The parts that text for people is made of."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from bulkfence.storage.paths import as_shown

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    """The text with its control characters escaped, so that a source's data cannot drive the terminal."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), as_shown(text))


def short(url: str) -> str:
    """A path as seen from here, where that is shorter."""
    with suppress(FileNotFoundError):  # a second Ray node on this machine unpacks a job's working directory anew
        url = url.removeprefix(os.getcwd().rstrip("/") + "/")
    return visible(url)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def columns(rows: Sequence[Sequence[str]], right: Sequence[int] = (), indent: str = "") -> list[str]:
    """Rows of cells as aligned lines. `right` has the indices of the columns that are aligned to the right."""
    widths = [max(map(_width, cells)) for cells in zip(*rows, strict=True)]

    def pad(index: int, cell: str) -> str:
        spaces = " " * (widths[index] - _width(cell))
        return spaces + cell if index in right else cell + spaces

    return [(indent + "  ".join(pad(index, cell) for index, cell in enumerate(row))).rstrip() for row in rows]


def _width(text: str) -> int:
    """How many cells of a terminal the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # late, to keep short commands quick

    return cell_len(text)
