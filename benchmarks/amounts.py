"""Numbers that are written as accountants do."""

from benchmarks import lineitem, peers
from benchmarks.harness import Bench


def _as_debit(number: int, line: bytes) -> bytes:
    fields = line.split(b",", 6)
    if number:
        fields[5] = f'"(${float(fields[5]):,.2f})"'.encode()
    return b",".join(fields)


def _as_negative(number: int, line: bytes) -> bytes:
    fields = line.split(b",", 6)
    if number:
        fields[5] = b"-" + fields[5]
    return b",".join(fields)


def accounting(bench: Bench) -> None:
    """lineitem with prices such as ($1,200.50), beside the same as -1200.50."""
    scale = bench.scale / 2
    with bench.connect() as db:
        bench.compare(
            f"Load lineitem at scale {scale:g} with prices as accountants write them",
            peers.our_load(db, lineitem.rewritten(bench.folder, scale, "debits", _as_debit)),
            peers.our_load(
                db, lineitem.rewritten(bench.folder, scale, "negative", _as_negative), name="bulkfence, the plain file"
            ),
        )
