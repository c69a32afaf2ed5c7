"""Sizes in bytes, as people type and read them."""

import re

from bulkfence.errors import Refused

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?b)?|b)?\s*", re.IGNORECASE)


def ceil_div(dividend: int, divisor: int) -> int:
    """Divides and rounds up, exactly: `math.ceil` would pass through a float."""
    return (dividend + divisor - 1) // divisor


def parse_size(value: int | str, name: str) -> int:
    """`64MiB` and `64M` count in 1024s, `64MB` in 1000s."""
    match = _SIZE.fullmatch(str(value))
    if match:
        number, prefix, unit = match.groups(default="")
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = int(float(number) * (1000 if unit.lower() == "b" else 1024) ** power)
        if size > 0:
            return size
    raise Refused(f"{name} must be a size such as 64MiB or 2GiB, not {value!r}.")


def format_size(size: float) -> str:
    for unit, scale in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size >= scale:
            return f"{size / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{size:.0f} bytes"


def require_count(value: int | None, name: str) -> None:
    if value is not None and (not isinstance(value, int) or value < 0):
        raise Refused(f"{name} must be a whole number from 0 up, not {value!r}.")
