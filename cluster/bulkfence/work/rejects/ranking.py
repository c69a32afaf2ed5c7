"""Ranks the delivered records that edited ones may stand for.

A record that is paired with a landed one is not loaded. So such a pair needs strong evidence, and any open reject
that is as much like the record comes before it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bulkfence import liveness
from bulkfence.work.rejects.family_records import Delivered
from bulkfence.work.rejects.likeness import WordIndex, Words, is_slight_edit, likeness, words_in_place, words_of

ONE_WORD = 4
"""What a shared word adds to a pair's likeness: two for the first form, and two for the latest."""


class Edited(NamedTuple):
    text: bytes
    is_readable: bool


class _Found(NamedTuple):
    place: int
    likeness: int
    moved_words: int
    """How many of the record's words it has elsewhere, or not at all."""
    has_half: bool
    is_only_user: bool


class Pair(NamedTuple):
    """The fields are in the order in which they count against a pair."""

    unlikeness: int
    has_landed: bool
    lacks_rare_word: bool
    moved_words: int
    is_out_of_order: bool
    distance: int
    number: int
    """The place of its record."""
    place: int
    """The place of its candidate."""
    has_rival: bool
    """For a landed candidate, whether an open reject is as much like the record."""


def ranked_pairs(records: Sequence[Edited], candidates: Sequence[Delivered]) -> list[Pair]:
    """The pairs that are alike, the most likely first."""
    # Apart, so that many landed records cannot crowd an open reject out of the search.
    open_rejects, landed = _Search(candidates, have_landed=False), _Search(candidates, have_landed=True)
    pairs = []
    for number, record in enumerate(records):
        liveness.beat()
        words, share = words_of(record.text), number / len(records)
        edits = [
            found
            for found in landed.alike(words, share)
            if found.likeness and _is_edit_of(candidates[found.place], words, is_readable=record.is_readable)
        ]
        rivals = list(open_rejects.alike(words, share))
        best_edit, best_rival = (max((found.likeness for found in side), default=0) for side in (edits, rivals))
        corrections = [
            found
            for found in rivals
            if found.has_half or (found.is_only_user and len(candidates) > 1) or 0 < best_edit <= found.likeness
        ]
        for found in (*corrections, *edits):
            has_landed = candidates[found.place].has_landed
            pair = Pair(
                unlikeness=-found.likeness,
                has_landed=has_landed,
                lacks_rare_word=not found.is_only_user,
                moved_words=found.moved_words,
                is_out_of_order=len(records) != len(candidates) or found.place != number,
                distance=abs(found.place - number * len(candidates) // len(records)),
                number=number,
                place=found.place,
                has_rival=has_landed and best_rival >= found.likeness,
            )
            pairs.append(pair)
    return sorted(pairs)


def _is_edit_of(landed: Delivered, words: Words, *, is_readable: bool) -> bool:
    """A record that cannot be read may also stem from a copy that was made before the correction."""
    forms = landed.forms[-1:] if is_readable else landed.forms
    return any(is_slight_edit(words, words_of(form)) for form in forms)


class _Search:
    """Looks among the candidates that have landed, or among the others."""

    def __init__(self, candidates: Sequence[Delivered], *, have_landed: bool) -> None:
        self._candidates, self._have_landed = candidates, have_landed
        self._places = [place for place, candidate in enumerate(candidates) if candidate.has_landed == have_landed]
        self._latest = [words_of(candidates[place].forms[-1]) for place in self._places]
        self._index = WordIndex(self._latest)

    def alike(self, words: Words, share: float) -> Iterator[_Found]:
        """`share` says how far into its files the record is."""
        for alike in self._index.alike(words, round(share * len(self._places))):
            place = self._places[alike.place]
            forms, latest = self._candidates[place].forms, likeness(words, self._latest[alike.place])
            first = likeness(words, words_of(forms[0])) if len(forms) > 1 else latest
            # Many rejects get the same correction, so the words that it put in are no sign of a landed record.
            score = 2 * min(first, latest) if self._have_landed else first + latest
            moved_words = len(words) - words_in_place(words, self._latest[alike.place])
            yield _Found(place, score, moved_words, alike.has_half, alike.is_only_user)
