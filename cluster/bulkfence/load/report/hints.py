"""The option that would mend most of a load's rejects, if there is one."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

from bulkfence.ledger.records import Cause

_FEWEST_REJECTS = 2


def hint_for(causes: Sequence[Cause]) -> str | None:
    mended = Counter[str | None]()
    for cause in causes:
        mended[_remedy(cause)] += cause.count
    remedy, count = mended.most_common(1)[0] if mended else (None, 0)
    is_worth_saying = count >= _FEWEST_REJECTS or "--encoding" in (remedy or "")
    return (
        f"Most rejects have one cause. {remedy}" if remedy and is_worth_saying and count * 2 > mended.total() else None
    )


def _remedy(cause: Cause) -> str | None:
    values, messages = (
        {(each.value or "").strip() for each in cause.examples},
        [each.message for each in cause.examples],
    )
    match cause.error_name:
        case "BAD_ENCODING":
            return "If the file is not UTF-8, name its encoding: --encoding cp1252"
        case "BAD_QUOTE":
            return "If quotes mean nothing in this file, pass --quote none; if a backslash protects them, --escape '\\'"
        case "PRECISION_LOSS":
            return "To round such values, pass --round"
        case "FIELD_COUNT" if all(_is_short(message) for message in messages):
            return "To fill short records with NULL, pass --pad"
        case "BAD_CHARACTER" | "BAD_DATETIME" if len(values) == 1 and not re.search("[1-9]", marker := min(values)):
            return f"If {marker} means no value, pass --null={shlex.quote(marker)}"
        case "BAD_CHARACTER" if all(re.fullmatch(r"[-+]?\d[\d.,' ]*", value) for value in values):
            return "Say which mark starts a fraction with --decimal-separator"
        case "BAD_DATETIME" if all(re.match(r"\d\d?[-./]\d\d?[-./]\d\d", value) for value in values):
            return "If day, month and year are in another order, pass --date-format, such as %d/%m/%Y"
    return None


def _is_short(message: str) -> bool:
    has, needs = map(int, re.findall(r"\d+", message))
    return has < needs
