"""The few shapes of SQL from which the queries for DML are put together."""

from collections.abc import Iterable, Mapping

Rule = tuple[str, int | str]
"""A condition, and what comes of it."""


def first_of(rules: Iterable[Rule], otherwise: int | str) -> str:
    """What comes of the first rule whose condition holds."""
    branches = " ".join(f"WHEN {condition} THEN {outcome}" for condition, outcome in rules)
    return f"CASE {branches} ELSE {otherwise} END" if branches else str(otherwise)


def switch(subject: str, choices: Mapping[int, str], otherwise: str) -> str:
    """The choice for the subject's value."""
    branches = " ".join(f"WHEN {value} THEN {sql}" for value, sql in choices.items() if sql != otherwise)
    return f"CASE {subject} {branches} ELSE {otherwise} END" if branches else otherwise


class Layers:
    """A query that is built from the inside out, so that each layer can use what those below it define."""

    def __init__(self, sql: str, names: Iterable[str]) -> None:
        """`names` are the query's columns that a layer may define anew."""
        self.sql, self._names = sql, set(names)

    def define(self, columns: Mapping[str, str]) -> None:
        """Add a layer that keeps all columns, and adds or replaces these."""
        changed = [f"{sql} AS {name}" for name, sql in columns.items() if name in self._names and sql != name]
        added = [f"{sql} AS {name}" for name, sql in columns.items() if name not in self._names]
        if changed or added:
            star = f"* REPLACE ({', '.join(changed)})" if changed else "*"
            self.sql = f"SELECT {', '.join([star, *added])} FROM ({self.sql})"
            self._names |= columns.keys()
