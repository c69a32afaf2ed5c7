"""Finds the delivered record that each record of the corrected bad files stands for.

People edit, sort, copy and cut these files, so nothing in them says which record is which. The surest signs are
tried first, and no delivered record is matched twice.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from bulkfence import liveness
from bulkfence.work.rejects.family_records import Delivered, FamilyRecords
from bulkfence.work.rejects.likeness import Words, is_mostly_within, is_slight_edit, shared, words_of
from bulkfence.work.rejects.ranking import ONE_WORD, Edited, Pair, ranked_pairs

_MOST_ROUNDS = 8
"""A record whose likely matches have all gone to others looks again, among those that are left."""


@dataclass(slots=True, eq=False)
class Offered:
    """A record of a corrected bad file."""

    file: int
    seq: int
    text: bytes
    values: int
    """A hash of its values or, if it cannot be read, of its words."""
    is_readable: bool
    is_in_bad_file: bool = False
    """Whether its file is one that the family wrote, and not one from elsewhere."""
    match: Delivered | None = None
    joins: tuple[Delivered, ...] = ()
    """Further rejects that were made one record with its match."""
    part_of: Delivered | None = None
    """The reject that was split to make it, and whose first part is another record."""
    is_copy: bool = False
    """Whether it stands for a record that has another match."""

    @property
    def is_unmatched(self) -> bool:
        return not (self.match or self.part_of or self.is_copy)

    @property
    def is_edited(self) -> bool:
        """Whether it was changed after it landed. A reject as it was before its correction is merely out of date."""
        if self.match is None or not self.match.has_landed or self.values == self.match.values:
            return False
        if self.is_readable:
            return self.text != self.match.forms[-1]
        return words_of(self.text) not in map(words_of, self.match.forms)


def match_records(family: FamilyRecords, offered: Sequence[Offered], places: Sequence[str | None]) -> None:
    """Set the match of each record. `places` has, for each file, the bad file or source that it is known to correct."""
    everyone = list(family.by_id.values())
    by_place: dict[str | None, list[Offered]] = defaultdict(list)
    for record in offered:
        by_place[places[record.file]].append(record)
    # Each group of records is tried against those that its file once held, before it is tried against all.
    groups = [(records, family.by_place[place] if place else everyone) for place, records in by_place.items()]
    groups.sort(key=lambda group: len(group[1]))

    matcher = _Matcher(everyone)
    for records, held in groups:
        matcher.by_values(records, held)
    for records, held in (*groups, (list(offered), everyone)):
        matcher.by_text(records, held)
    if len(groups) > 1 or any(len(held) < len(everyone) for _, held in groups):
        matcher.note_likeliest(offered, everyone)
    for records, held in groups:
        matcher.by_likeness(records, held)
        matcher.find_joins(held)
        matcher.by_order(records, held)
    matcher.by_values(offered, everyone)
    matcher.by_likeness(offered, everyone)
    matcher.find_copies(offered)


class _Matcher:
    """Each `by_` method pairs records that have no match yet with candidates that have none."""

    def __init__(self, everyone: Sequence[Delivered]) -> None:
        self._matched: dict[Delivered, Offered] = {}
        self._unused_words: dict[Delivered, Counter[bytes]] = {}
        self._likeliest: dict[Offered, tuple[int, Delivered]] = {}
        self._by_values = {record.values: record for record in everyone if record.values is not None}
        """For the values that have landed or have a match, one record that they stand for."""

    def by_values(self, records: Iterable[Offered], candidates: Sequence[Delivered]) -> None:
        landed = ((candidate.values, candidate) for candidate in self._free(candidates) if candidate.has_landed)
        self._by_key(records, lambda record: record.values, landed)

    def by_text(self, records: Sequence[Offered], candidates: Sequence[Delivered]) -> None:
        """For records that are as they were once rejected, or that were only saved with other quotes and delimiters."""
        spellings: tuple[Callable[[bytes], Hashable], ...] = (bytes, lambda text: hash(words_of(text) or text))
        for spell in spellings:
            open_first = sorted(self._free(candidates), key=lambda candidate: candidate.has_landed)
            forms = ((spell(form), candidate) for candidate in open_first for form in candidate.rejected_forms)
            self._by_key(records, lambda record: spell(record.text), forms)  # noqa: B023

    def _by_key(
        self,
        records: Iterable[Offered],
        key_of: Callable[[Offered], Hashable],
        candidates: Iterable[tuple[Hashable, Delivered]],
    ) -> None:
        if not (unmatched := _unmatched(records)):
            return
        waiting: dict[Hashable, list[Offered]] = defaultdict(list)
        for record in reversed(unmatched):
            liveness.beat()
            waiting[key_of(record)].append(record)
        for key, candidate in candidates:
            liveness.beat()
            if candidate not in self._matched and (equal := waiting.get(key)):
                self._pair(equal.pop(), candidate)

    def note_likeliest(self, records: Sequence[Offered], candidates: Sequence[Delivered]) -> None:
        """Find what each record is most like anywhere, since it may have been moved here from another bad file."""
        records, candidates = _unmatched(records), self._free(candidates)
        for pair in _ranked_pairs(records, candidates) if records else ():
            self._likeliest.setdefault(records[pair.number], (-pair.unlikeness, candidates[pair.place]))

    def by_likeness(self, records: Sequence[Offered], candidates: Sequence[Delivered]) -> None:
        """The pairs that are most alike go first."""
        for _ in range(_MOST_ROUNDS):
            records, candidates, before = _unmatched(records), self._free(candidates), len(self._matched)
            if not (records and candidates):
                return
            waiting = set()  # for the next round, which may find them another open reject
            for pair in _ranked_pairs(records, candidates):
                liveness.beat()
                record, candidate = records[pair.number], candidates[pair.place]
                if not record.is_unmatched or record in waiting:
                    continue
                if candidate in self._matched:
                    record.part_of = candidate if self._take_words(candidate, words_of(record.text)) else None
                elif pair.has_rival and len(self._matched) > before:
                    waiting.add(record)
                elif self._may_stand_for(record, candidate, likeness=-pair.unlikeness):
                    self._pair(record, candidate)
            if len(self._matched) == before:
                return

    def by_order(self, records: Sequence[Offered], candidates: Sequence[Delivered]) -> None:
        """Only where the counts agree, with the landed records that are missing from the files or without them.

        A place is no evidence that a record has landed. Nor does it tell that a file from elsewhere is this load's.
        """
        records, free = _unmatched(records), self._free(candidates)
        if len(free) != len(records):
            free = [candidate for candidate in free if not candidate.has_landed]
        if len(free) == len(records):
            for record, candidate in zip(records, free, strict=True):
                words, rejected = words_of(record.text), words_of(candidate.forms[-1])
                is_unrelated = min(len(words), len(rejected)) > 1 and not shared(words, rejected)
                if candidate.has_landed or (is_unrelated and not record.is_in_bad_file):
                    continue
                if self._may_stand_for(record, candidate, likeness=len(words) * ONE_WORD // 2 - ONE_WORD):
                    self._pair(record, candidate)

    def find_joins(self, candidates: Sequence[Delivered]) -> None:
        """A line break in an unquoted field makes neighbouring rejects, and their correction is one record."""
        for ordered in (candidates, candidates[::-1]):
            for neighbour, candidate in pairwise(ordered):
                record = self._matched.get(neighbour)
                if record and record.match and not (candidate in self._matched or candidate.has_landed):
                    gained = Counter(words_of(record.text))
                    for part in (record.match, *record.joins):
                        gained -= Counter(words_of(part.forms[-1]))
                    lines = (neighbour.line or 0, candidate.line or 0)
                    words = Counter(words_of(candidate.forms[-1]))
                    if abs(lines[0] - lines[1]) == 1 and words and words <= gained:
                        self._matched[candidate], record.joins = record, (*record.joins, candidate)

    def find_copies(self, records: Sequence[Offered]) -> None:
        """Among the records that match nothing: those that are given twice, as when a file and its backup both are."""
        for record in _unmatched(records):
            record.is_copy = record.values in self._by_values
        if (unmatched := _unmatched(records)) and self._matched and records[0].file != records[-1].file:
            candidates = list(self._matched)
            for pair in _ranked_pairs(unmatched, candidates):
                record, candidate = unmatched[pair.number], candidates[pair.place]
                other = self._matched[candidate]
                if other.file != record.file:
                    is_uncorrected = other.text == candidate.forms[-1]
                    record.is_copy |= is_uncorrected or is_slight_edit(words_of(record.text), words_of(other.text))

    def _free(self, candidates: Iterable[Delivered]) -> list[Delivered]:
        return [candidate for candidate in candidates if candidate not in self._matched]

    def _pair(self, record: Offered, candidate: Delivered) -> None:
        record.match, self._matched[candidate] = candidate, record
        self._by_values.setdefault(record.values, candidate)

    def _may_stand_for(self, record: Offered, candidate: Delivered, likeness: int) -> bool:
        """Not while another that is free is more like the record: by over a word, or at all if this one has landed."""
        most, likeliest = self._likeliest.get(record, (0, candidate))
        is_outdone = most >= likeness if candidate.has_landed else most > likeness + ONE_WORD
        if is_outdone and likeliest is not candidate and likeliest not in self._matched:
            return False
        # Values that already stand for one record stand for a second only if that was delivered as much like them.
        other = self._by_values.get(record.values)
        if other is None:
            return True
        words = words_of(record.text)
        return shared(words, words_of(candidate.forms[0])) >= shared(words, words_of(other.forms[0]))

    def _take_words(self, candidate: Delivered, words: Words) -> bool:
        """Whether these words are mostly ones of a reject that its match and its other parts have left over."""
        unused = self._unused_words.get(candidate)
        if unused is None:
            unused = Counter(words_of(candidate.forms[-1])) - Counter(words_of(self._matched[candidate].text))
        if is_part := is_mostly_within(words, unused):
            self._unused_words[candidate] = unused - Counter(words)
        return is_part


def _unmatched(records: Iterable[Offered]) -> list[Offered]:
    return [record for record in records if record.is_unmatched]


def _ranked_pairs(records: Sequence[Offered], candidates: Sequence[Delivered]) -> list[Pair]:
    return ranked_pairs([Edited(record.text, record.is_readable) for record in records], candidates)
