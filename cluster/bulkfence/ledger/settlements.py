"""Which later commits have dealt with the rejects of a table's loads."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from bulkfence.ledger.commits import Commit
from bulkfence.ledger.loads import LoadFolder
from bulkfence.ledger.manifests import Manifest


@dataclass(frozen=True)
class Removal:
    """An undo, a replace or the swap of a changed file. It takes out a load's rows, and so settles its rejects."""

    load_id: str
    number: int
    """Its place among the table's commits. An undo has 0, since its load counts as never made."""
    source: str | None = None
    """For a swap, the name of the one file that it is about."""


class Revisions:
    """The commits of a history that bear on earlier ones. Those that were undone bear on nothing."""

    def __init__(self, commits: Sequence[Commit]) -> None:
        standing = [commit for commit in commits if not commit.undone_by]
        self._replaces = [commit for commit in standing if commit.replaces]
        self._resubmits: dict[str, list[Commit]] = defaultdict(list)
        self._swaps: dict[str, list[Removal]] = defaultdict(list)
        families: dict[str, list[Commit]] = defaultdict(list)
        for commit in commits:
            if commit.error_tables or commit.resubmits:
                families[commit.resubmits or commit.generation].append(commit)
        firsts = [commit for commit in commits if commit.generation in families]
        numbers = [first.number for first in firsts]
        for commit in standing:
            if commit.resubmits:
                self._resubmits[commit.resubmits].append(commit)
            for naming in (naming for namings in commit.replaces_files for naming in namings):
                named = firsts[bisect.bisect_left(numbers, naming.since) : bisect.bisect_right(numbers, naming.until)]
                for earlier in (member for first in named for member in families[first.generation]):
                    if earlier.number < commit.number:
                        self._swaps[earlier.generation].append(Removal(commit.load_id, commit.number, naming.name))

    def resubmits_of(self, generation: str) -> list[Commit]:
        """The rest of a first load's family, oldest first."""
        return self._resubmits.get(generation, [])

    def removals_of(self, commit: Commit) -> list[Removal]:
        """For a load with rejects or a resubmit: what has taken out its rows, oldest first."""
        if commit.undone_by:
            return [Removal(commit.undone_by, 0)]
        later = bisect.bisect_right(self._replaces, commit.number, key=lambda replace: replace.number)
        replaces = [Removal(replace.load_id, replace.number) for replace in self._replaces[later : later + 1]]
        return sorted([*self._swaps.get(commit.generation, ()), *replaces], key=lambda removal: removal.number)


def took_all(folder: LoadFolder, resubmit: Manifest, load: Manifest, error_table: int) -> bool:
    """Whether the counts show that a resubmit without corrections took all of a load's rows of one error table."""
    report, read = load.report, resubmit.report.read
    if resubmit.report.resubmits != report.load_id:
        return False
    if read == report.input_rejected + report.rejected:
        return True
    if read == (report.input_rejected if error_table == 1 else report.rejected):
        name = "/input.bad" if error_table == 1 else "/sql.bad"
        with suppress(FileNotFoundError):
            return all(source.file.url.endswith(name) for source in folder.plan(resubmit.generation).sources)
    return False
