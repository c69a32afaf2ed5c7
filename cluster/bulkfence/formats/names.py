"""Matching a source's field names to a table's columns."""

import functools
import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from bulkfence.errors import Refused
from bulkfence.tables.definition import MAX_NAME_LENGTH, Column
from bulkfence.tables.lineage import LINEAGE_COLUMNS

_LINEAGE_NAMES = {column.name for column in LINEAGE_COLUMNS}


@functools.lru_cache(maxsize=1 << 14)
def loosely(name: str) -> str:
    """A name without letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", name).casefold()


def _tidied(name: str) -> str:
    """A name without letter case, and with the spaces that `usable_names` leaves."""
    return " ".join(name.split()).lower()


def _is_usable(name: str) -> bool:
    return 0 < len(name) < 100 and name.isprintable()


def are_distinct(names: Collection[str]) -> bool:
    """Whether `NameMatcher` finds the same column for each name, whichever of the others come with it."""
    return len({loosely(name) for name in names if _is_usable(name)}) == len(names)


def is_wildcard(source: str, column: str) -> bool:
    """Whether an entry of --map is like `after.*=*`."""
    return column == "*" and source.endswith(".*")


def wildcard_prefix(renames: Mapping[str, str]) -> str:
    """The `after.` of `after.*=*`, or nothing."""
    return next((source[:-1] for source, column in renames.items() if is_wildcard(source, column)), "")


def mapped_columns(renames: Mapping[str, str]) -> list[str]:
    """The columns that --map names."""
    return [column for source, column in renames.items() if not is_wildcard(source, column)]


class Wanted(NamedTuple):
    """A name in a source, and the column that it fills."""

    source: str
    column: str
    is_named: bool
    """Whether --map names it. Otherwise it follows from the column's name."""


def wanted_names(columns: Iterable[str], renames: Mapping[str, str]) -> list[Wanted]:
    """The names that fill these columns, with those that --map gives last."""
    own, prefix = {column.lower(): column for column in columns}, wildcard_prefix(renames)
    named = [Wanted(source, own[column.lower()], True) for source, column in renames.items() if column.lower() in own]
    taken = {wanted.column for wanted in named}
    others = (column for column in own.values() if column not in taken)
    return [
        *(Wanted(column if column.lower() in _LINEAGE_NAMES else prefix + column, column, False) for column in others),
        *named,
    ]


class NameMatcher:
    """Finds the column for each of a source's names.

    Letter case, spaces and underscores do not count, unless they are all that tells two names apart.
    """

    def __init__(self, columns: Sequence[Column], renames: Mapping[str, str]) -> None:
        wanted = wanted_names((column.name for column in columns), renames)
        self._learn({source: column for source, column, _ in wanted})

    @classmethod
    def of(cls, names: Mapping[str, str]) -> "NameMatcher":
        """One that matches the keys of `names`, and gives their values."""
        matcher = cls((), {})
        matcher._learn(names)
        return matcher

    def _learn(self, names: Mapping[str, str]) -> None:
        self._passes = [
            (spell, {spell(source): column for source, column in names.items()})
            for spell in (str, str.lower, _tidied, loosely)
        ]

    def count(self, names: Sequence[str]) -> int:
        """How many columns these names would fill."""
        spell, known = self._passes[-1]
        return len({spell(name) for name in names} & known.keys())

    def is_ambiguous(self, names: Sequence[str]) -> bool:
        """Whether two of the names match one column equally well, so that `match` would refuse them."""
        try:
            self.match(names, "")
        except Refused:
            return True
        return False

    def match(self, names: Sequence[str], url: str) -> tuple[str | None, ...]:
        """The column that each field fills."""
        columns: list[str | None] = [None] * len(names)
        if len({name.lower() for name in names if _is_usable(name)}) < len(names):
            known = self._passes[1][1]
            names = [new if new.lower() in known else old for old, new in zip(names, usable_names(names), strict=True)]
        for spell, known in self._passes:
            taken, claimed = set(columns), dict[str, str]()
            for index, name in enumerate(names):
                column = known.get(spell(name))
                if column is None or columns[index] is not None or column in taken:
                    continue
                if column in claimed:
                    raise Refused(
                        f'{url} has two fields for column {column}: "{claimed[column]}" and "{name}". '
                        f'To take the second, pass --map "{usable_names(names)[index]}={column}".'
                    )
                columns[index], claimed[column] = column, name
        return tuple(columns)


def usable_names(names: Sequence[str]) -> list[str]:
    """Column names for a header's fields: an unnamed third is column_3, and a second price is price_2."""
    usable: list[str] = []
    for place, name in enumerate(names, 1):
        base = "".join(filter(str.isprintable, " ".join(name.split())))[: MAX_NAME_LENGTH - 5] or f"column_{place}"
        taken = {earlier.lower() for earlier in usable}
        candidates = itertools.chain([base], (f"{base}_{number}" for number in itertools.count(2)))
        usable.append(next(candidate for candidate in candidates if candidate.lower() not in taken))
    return usable


def column_names(names: Iterable[str], renames: Mapping[str, str]) -> list[str]:
    """What a source's fields are called after --map, in a table that is inferred from them."""
    renamed, prefix = {source.lower(): column for source, column in renames.items()}, wildcard_prefix(renames).lower()
    return [
        renamed.get(name.lower(), name[len(prefix) :] if name.lower().startswith(prefix) else name) for name in names
    ]


def source_names(columns: Iterable[str], renames: Mapping[str, str]) -> list[str]:
    """What the fields that fill these columns are called in a source: the inverse of --map."""
    columns = list(columns)
    sources = {column.lower(): source for source, column, _ in wanted_names(columns, renames)}
    return [sources[column.lower()] for column in columns]


def unmatched(names: Iterable[str], filled: Iterable[str | None]) -> tuple[str, ...]:
    """The names for which `NameMatcher.match` found no column."""
    return tuple(name for name, column in zip(names, filled, strict=True) if column is None)
