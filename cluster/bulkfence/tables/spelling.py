"""How a column's numbers or dates are written in one file."""

import re
from typing import Literal

from msgspec import Struct

Order = Literal["", "dmy", "mdy", "ymd"]


class Spelling(Struct, frozen=True, omit_defaults=True):
    mark: Literal[".", ",", ""] = "."
    """Before the fraction. With none, a point is taken for it unless it could part thousands."""
    groups: bool = False
    """Whether thousands are parted: by the other mark, a space or an apostrophe."""
    order: Order = ""
    """Of dates that do not show it themselves."""
    short_years: bool = False
    """Whether 69 to 99 stand for 1969 to 1999, and 00 to 68 for 2000 to 2068."""

    is_guess: bool = False
    """The file reads the same in either order, so this is nothing to remember."""


def from_format(text: str) -> Spelling:
    """A strftime format, of which only the order of the parts and the year's width matter."""
    codes = re.findall(r"%-?(.)", text.replace("%F", "%Y%m%d").replace("%D", "%m%d%y"))
    parts = [{"d": "d", "e": "d", "m": "m", "b": "m", "B": "m", "y": "y", "Y": "y"}.get(code) for code in codes]
    order = "".join(filter(None, parts))
    if order not in ("dmy", "mdy", "ymd") or set(codes) - set("dembByYHIMSfpzZTRaA"):
        raise ValueError("give a day, a month and a year as strftime does, such as %d/%m/%Y")
    return Spelling(order=order, short_years="y" in codes)  # type: ignore[arg-type]
