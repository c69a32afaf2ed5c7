"""What `optimize` tells people."""

from bulkfence.display.text import counted, visible
from bulkfence.ledger.reports import Optimized
from bulkfence.sizes import format_size

_MOST_NAMED = 5


def optimize_summary(done: Optimized) -> str:
    table, before = visible(done.table), f"{counted(done.files_before, 'file')}, {format_size(done.bytes_before)}"
    after = counted(done.files_after, "file")
    if not done.files_rewritten:
        lines = [f"Table {table} has {before}, and nothing to merge."]
    elif done.dry_run:
        lines = [f"Table {table} has {before}, and would have {after}. Nothing was changed."]
    else:
        lines = [f"Table {table} had {before}, and now has {after}, {format_size(done.bytes_after)}."]
    if reasons := list(done.left_alone.values()):
        lines.append(f"Left alone: {counted(len(reasons), 'file')}.")
        lines += [f"  {visible(reason)}" for reason in reasons[:_MOST_NAMED]]
        if len(reasons) > _MOST_NAMED:
            lines.append("  --json lists the rest.")
    return "\n".join(lines)
