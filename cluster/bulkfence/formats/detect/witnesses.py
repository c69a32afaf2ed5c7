"""Weighs the evidence for two rival readings, such as day first and month first.

One record moves a count of witnesses by one at most. Between the counts that give one reading and those that give the
other lie some that give doubt, so that spoiling a record can get a file refused but cannot change the other records.
The exception is a file's only witness, where that is enough: the opposite value makes a sound file of the other kind.
"""

from collections.abc import Collection, Mapping

from msgspec import Struct

from bulkfence.tables.spelling import Basis

_CLEAR_MAJORITY = 4
_STRAY_SHARE = 0.1


class Finding(Struct, frozen=True):
    """The reading that some evidence speaks for."""

    choice: str
    """Empty if the evidence conflicts."""
    basis: Basis = ""
    is_firm: bool = False
    """Whether no one record decided it, so that the rest of the file need not be read."""
    is_binding: bool = False
    """Whether evidence against it gives doubt, however much there is."""


DOUBT = Finding("")


class Witnesses(Struct, frozen=True):
    """The records that fit only one of two readings."""

    counts: Mapping[str, int]
    """For each of the two readings, how many records allow it alone."""
    among: int
    basis: Basis

    @property
    def leader(self) -> str:
        """The reading with more witnesses. Empty on a tie."""
        (first, first_count), (second, second_count) = self.counts.items()
        return "" if first_count == second_count else first if first_count > second_count else second

    @property
    def are_strays(self) -> bool:
        return max(self.counts.values()) <= _STRAY_SHARE * self.among

    def weigh(self, prior: Finding | None, one_is_enough: Collection[str]) -> Finding | None:
        """What they show, given what weaker evidence has. None while nothing speaks for either reading."""
        against, most = sorted(self.counts.values())
        if most == 0:
            return prior
        leader, is_firm = self.leader, most > max(_CLEAR_MAJORITY * against, 1)
        if prior is None:
            is_enough = is_firm or (against == 0 and leader in one_is_enough)
        elif leader == prior.choice:
            is_enough = is_firm or against <= 1
        else:
            is_enough = is_firm and not (prior.is_binding or (prior.choice and self.are_strays))
        if not (leader and is_enough):
            return Finding("", is_binding=bool(prior and prior.is_binding))
        is_backed = prior is not None and prior.choice == leader
        return Finding(
            leader,
            self.basis,
            is_firm=is_firm or bool(prior and is_backed and prior.is_firm),
            is_binding=bool(prior and is_backed and prior.is_binding),
        )
