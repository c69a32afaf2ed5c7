"""Matching a source's field names to a table's columns."""

import functools
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from bulkfence.errors import Refused
from bulkfence.tables.definition import MAX_NAME_LENGTH, Column


@functools.lru_cache(maxsize=1 << 14)
def loosely(name: str) -> str:
    """A name without letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", name).casefold()


class NameMatcher:
    """Finds the column for each of a source's names.

    Letter case, spaces and underscores do not count, unless they are all that tells two names apart.
    """

    def __init__(self, columns: Sequence[Column], renames: Mapping[str, str]) -> None:
        own = {column.name.lower(): column.name for column in columns}
        mapped = {source: own[target.lower()] for source, target in renames.items() if target.lower() in own}
        names = {name: name for name in own.values() if name not in mapped.values()} | mapped
        self._passes = [
            (spell, {spell(source): column for source, column in names.items()}) for spell in (str, str.lower, loosely)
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
        if len({name.lower() for name in names if 0 < len(name) < 100 and name.isprintable()}) < len(names):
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
    renamed = {source.lower(): column for source, column in renames.items()}
    return [renamed.get(name.lower(), name) for name in names]


def source_names(columns: Iterable[str], renames: Mapping[str, str]) -> list[str]:
    """What the fields that fill these columns are called in a source: the inverse of --map."""
    renamed = {column.lower(): source for source, column in renames.items()}
    return [renamed.get(column.lower(), column) for column in columns]


def unmatched(names: Iterable[str], filled: Iterable[str | None]) -> tuple[str, ...]:
    """The names for which `NameMatcher.match` found no column."""
    return tuple(name for name, column in zip(names, filled, strict=True) if column is None)
