"""Lengths of time, as people type them."""

import re

from bulkfence.errors import Refused

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(rf"\s*(\d+(?:\.\d+)?)\s*({'|'.join(_SECONDS)})?\s*", re.IGNORECASE)


def parse_duration(text: str, name: str) -> float:
    """In seconds, which is also what a number alone counts."""
    match = _DURATION.fullmatch(text)
    if not match:
        raise Refused(f"{name} must be a length of time such as 30s, 5m, 2h or 1d, not {text!r}.")
    return float(match[1]) * _SECONDS[(match[2] or "s").lower()]
