"""How alike records are, going by their words and whatever their quotes and delimiters."""

import bisect
import functools
import itertools
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bulkfence import liveness
from bulkfence.sizes import KIB

Words = tuple[bytes, ...]

_JSON_KEY = re.compile(rb'"[^"]*"\s*:')
_WORD = re.compile(rb"-?[\w\x80-\xff]+(?:[-./:@][\w\x80-\xff]+)*")
_SMALL_NUMBER_DIGITS = 3
_COMPARED_BYTES = 16 * KIB
_MOST_COMPARED = 8
"""How many of the records that have one word are tried. This keeps the time linear."""


def words_of(record: bytes) -> Words:
    """A date or a number is one word. The keys of JSON are none, since all records have them."""
    record = record[:_COMPARED_BYTES]
    return tuple(_WORD.findall(_JSON_KEY.sub(b" ", record) if record.startswith(b"{") else record))


def shared(words: Words, other: Words) -> int:
    return len(set(words).intersection(other))


def count_words(record: bytes) -> int:
    """All of them, also in a record that is too long to compare whole."""
    return len(words_of(record)) + sum(1 for _ in _WORD.finditer(record, _COMPARED_BYTES))


def likeness(words: Words, other: Words) -> int:
    """Two for each word that they share. Small numbers meet by chance, so one in another place counts half."""
    stayed = list(itertools.compress(words, _in_place(words, other)))
    moved = set(words).intersection(other).difference(stayed)
    return 2 * (len(stayed) + len(moved)) - sum(map(_is_small_number, moved))


def words_in_place(words: Words, other: Words) -> int:
    return sum(_in_place(words, other))


def is_slight_edit(words: Words, earlier: Words) -> bool:
    """Whether a record has all the words of an earlier one but for one, or a quarter, and is not mostly new."""
    stayed = Counter(itertools.compress(earlier, _in_place(earlier, words)))
    moved = (Counter(words) & Counter(earlier)) - stayed
    kept = stayed.total() + sum(count for word, count in moved.items() if not _is_small_number(word))
    return kept > 0 and len(earlier) - kept <= max(1, len(earlier) // 4) and len(words) <= 2 * kept + 1


def _is_small_number(word: bytes) -> bool:
    return len(word) <= _SMALL_NUMBER_DIGITS and word.isdigit()


def _in_place(words: Words, other: Words) -> list[bool]:
    """For each word, whether the other record has it as far from the start, or from the end."""
    if len(words) == len(other):
        return list(map(operator.eq, words, other))
    padding = (b"",) * len(words)
    aligned = zip(words, (*other, *padding), (*padding, *other)[len(other) :], strict=False)
    return [word in (from_start, from_end) for word, from_start, from_end in aligned]


def is_mostly_within(part: Words, whole: Counter[bytes]) -> bool:
    return 2 * (Counter(part) & whole).total() > len(part)


class Alike(NamedTuple):
    place: int
    has_half: bool
    """Whether it has half of the words."""
    is_only_user: bool
    """Whether it has one of them that no other record has."""


class WordIndex:
    """Finds, among some records, those that another may be an edited form of."""

    def __init__(self, records: Sequence[Words]) -> None:
        self._records = records
        self._holders: dict[bytes, list[int]] = defaultdict(list)
        for place, words in enumerate(records):
            liveness.beat()
            for word in set(words):
                self._holders[word].append(place)

    def alike(self, words: Words, near: int) -> Iterator[Alike]:
        """Some of those that have any of the words.

        Rare words lead the search, and where there are none, the records that differ in one word. Of many such, only
        those around the place `near` are tried.
        """
        distinct = set(words)
        by_rarity = sorted(filter(None, map(self._holders.get, distinct)), key=lambda places: (len(places), places[0]))
        only_users = {places[0] for places in by_rarity if len(places) == 1}
        tried = set(only_users)
        if by_rarity and len(by_rarity[0]) > _MOST_COMPARED:
            for key in _but_for_one(words):
                tried.update(_around(self._by_all_but_one.get(key, []), near))
        for places in by_rarity:
            if (tried and len(places) > _MOST_COMPARED) or len(tried) > _MOST_COMPARED:
                break
            tried.update(_around(places, near))
        for place in tried:
            other = set(self._records[place])
            yield Alike(place, 2 * len(distinct & other) >= min(len(distinct), len(other)), place in only_users)

    @functools.cached_property
    def _by_all_but_one(self) -> dict[int, list[int]]:
        places: dict[int, list[int]] = defaultdict(list)
        for place, words in enumerate(self._records):
            liveness.beat()
            for key in _but_for_one(words):
                places[key].append(place)
        return places


def _but_for_one(words: Words) -> list[int]:
    """For each word, a hash of all the others in their places."""
    hashes = [hash(b"%d %b" % placed) for placed in enumerate(words)]
    whole = sum(hashes)
    return [whole - part for part in hashes]


def _around(places: list[int], near: int) -> list[int]:
    start = max(min(bisect.bisect_left(places, near) - _MOST_COMPARED // 2, len(places) - _MOST_COMPARED), 0)
    return places[start : start + _MOST_COMPARED]
