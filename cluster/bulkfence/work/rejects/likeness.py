"""How alike records are, going by their words and whatever their quotes and delimiters."""

import bisect
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bulkfence import liveness
from bulkfence.sizes import KIB

Words = tuple[bytes, ...]

_JSON_KEY = re.compile(rb'"[^"]*"\s*:')
_WORD = re.compile(rb"-?[\w\x80-\xff]+(?:[-./:@][\w\x80-\xff]+)*")
_COMPARED_BYTES = 16 * KIB
_MOST_COMPARED = 8
"""How many of the records that have one word are tried. This keeps the time linear."""


def words_of(record: bytes) -> Words:
    """A date or a number is one word. The keys of JSON are none, since all records have them."""
    record = record[:_COMPARED_BYTES]
    return tuple(_WORD.findall(_JSON_KEY.sub(b" ", record) if record.startswith(b"{") else record))


def shared(words: Words, other: Words) -> int:
    return len(set(words).intersection(other))


def is_mostly_within(part: Words, whole: Counter[bytes]) -> bool:
    return 2 * (Counter(part) & whole).total() > len(part)


class Alike(NamedTuple):
    place: int
    shared_words: int
    is_only_user: bool
    """Whether no other record has one of those words."""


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
        """Those that have half of the words, or the only use of one.

        Rare words lead the search, and where there are none, the records that differ in one word. Of many such, only
        those around the place `near` are tried.
        """
        distinct = set(words)
        by_rarity = sorted(filter(None, map(self._holders.get, distinct)), key=lambda places: (len(places), places[0]))
        only_users = {places[0] for places in by_rarity if len(places) == 1} if len(self._records) > 1 else set()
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
            count = len(distinct & other)
            if 2 * count >= min(len(distinct), len(other)) or place in only_users:
                yield Alike(place, count, place in only_users)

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
