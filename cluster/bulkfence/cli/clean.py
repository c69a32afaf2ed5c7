"""What `bulkfence clean` prints."""

from collections.abc import Callable

from bulkfence.display.text import counted, visible
from bulkfence.load.retention.bin import Cleaned, NotAllCleaned
from bulkfence.sizes import format_size


def run_clean(clean: Callable[[], Cleaned]) -> tuple[Cleaned, NotAllCleaned | None]:
    """What was done, also if some of it failed."""
    try:
        return clean(), None
    except NotAllCleaned as failure:
        return failure.cleaned, failure


def clean_summary(cleaned: Cleaned, *, is_dry: bool) -> str:
    lines = [
        f"{'Would delete' if is_dry else 'Deleted'} {counted(cleaned.files, 'file')}, {format_size(cleaned.bytes)}."
    ]
    if cleaned.rejects:
        lines.append(f"Among them {'are' if is_dry else 'were'} the files of {counted(cleaned.rejects, 'reject')}.")
    if cleaned.rewritten:
        lines.append(
            f"{'Would rewrite' if is_dry else 'Rewrote'} {counted(cleaned.rewritten, 'file')} with marked rows."
        )
    return "\n".join([*lines, *map(visible, cleaned.notes)])
