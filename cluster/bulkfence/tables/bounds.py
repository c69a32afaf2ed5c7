"""Bounds on a column's values in a file or a row group, and which of them are safe to prune by."""

import math
import sys
from typing import Any

Bounds = tuple[Any, Any]
"""No value but NaN is less than the first, or greater than the second. None is no bound on that side."""

UNBOUNDED: Bounds = (None, None)

_SURROGATES = range(0xD800, 0xE000)


def usable(least: Any, greatest: Any) -> Bounds:
    """What another writer's statistics prove. One that let a NaN into its comparisons may have missed any value."""
    if any(isinstance(edge, float) and math.isnan(edge) for edge in (least, greatest)):
        return UNBOUNDED
    return least, greatest


def may_overlap(first: Bounds, second: Bounds) -> bool:
    """False only if all values within one lie below all values within the other."""

    def is_below(greatest: Any, least: Any) -> bool:
        return greatest is not None and least is not None and greatest < least

    return not is_below(first[1], second[0]) and not is_below(second[1], first[0])


def above_prefix(prefix: str) -> str | None:
    """A text that is greater than every text that starts with the prefix, if there is one."""
    prefix = prefix.rstrip(chr(sys.maxunicode))
    if not prefix:
        return None
    following = ord(prefix[-1]) + 1
    return prefix[:-1] + chr(_SURROGATES.stop if following in _SURROGATES else following)
