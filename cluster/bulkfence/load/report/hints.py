"""The option that would mend most of a load's rejects, if there is one."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

from bulkfence.ledger.reports import Cause

_FEWEST_REJECTS = 2
_NAME_THE_ENCODING = "If the file is not UTF-8, name its encoding: --encoding cp1252"


def hint_for(causes: Sequence[Cause], *, records_are_short: bool) -> str | None:
    """The advice for a load's report. `records_are_short` says that the examples of FIELD_COUNT all lack fields."""
    mended = Counter[str | None]()
    for cause in causes:
        mended[_remedy(cause, records_are_short)] += cause.count
    if not mended:
        return None
    remedy, count = mended.most_common(1)[0]
    is_worth_saying = count >= _FEWEST_REJECTS or remedy == _NAME_THE_ENCODING
    if remedy and is_worth_saying and count * 2 > mended.total():
        return f"Most rejects have one cause. {remedy}"
    return None


def _remedy(cause: Cause, records_are_short: bool) -> str | None:
    values = {(example.value or "").strip() for example in cause.examples}
    match cause.error_name:
        case "BAD_ENCODING":
            return _NAME_THE_ENCODING
        case "BAD_QUOTE":
            return "If quotes mean nothing in this file, pass --quote none; if a backslash protects them, --escape '\\'"
        case "PRECISION_LOSS":
            return "To round such values, pass --round"
        case "FIELD_COUNT" if records_are_short:
            return "To fill short records with NULL, pass --pad"
        case "BAD_CHARACTER" | "BAD_DATETIME" if len(values) == 1 and not re.search("[1-9]", marker := min(values)):
            return f"If {marker} means no value, pass --null={shlex.quote(marker)}"
        case "BAD_CHARACTER" if all(re.fullmatch(r"[-+]?\d[\d.,' ]*", value) for value in values):
            return "Say which mark starts a fraction with --decimal-separator"
        case "BAD_DATETIME" if all(re.match(r"\d\d?[-./]\d\d?[-./]\d\d", value) for value in values):
            return "If day, month and year are in another order, pass --date-format, such as %d/%m/%Y"
    return None
